"""How much of a model Tenon runs, by the work of its matmuls, convolutions and attention."""

import contextlib
import contextvars
import math
import traceback
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tenon.torch import _fallbacks
from tenon.torch._errors import listed
from tenon.torch._nodes import place_in, tensors_in

#: For each matmul, which of its arguments has K as its last axis.
_LEFT_OPERANDS = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "vdot", "matmul", "linear", "_int_mm"], 0),
    **dict.fromkeys(["_scaled_mm", "_grouped_mm", "transformers.grouped_mm_fallback"], 0),
    **dict.fromkeys(["addmm", "addmv", "addbmm", "baddbmm", "_addmm_activation"], 1),
}
_CONVOLUTIONS = ("convolution", "_convolution", "conv1d", "conv2d", "conv3d")
#: Each multiplies every row of its first argument by all of its matrices.
_LAYERS = (
    *("rnn_tanh", "rnn_relu", "gru", "lstm", "_cudnn_rnn", "mkldnn_rnn_layer"),
    *("_transformer_encoder_layer_fwd", "_native_multi_head_attention"),
)


@dataclass
class Report:
    """The forward passes inside a `report()` block. Work is counted in floating-point operations.

    Args:
        in_tenon: The work that Tenon did.
        in_pytorch: The work that PyTorch did, for each operator and the line that called it.
        reasons: Why PyTorch ran parts of the model, whether they hold such work or not.
    """

    in_tenon: int = 0
    in_pytorch: Counter[str] = field(default_factory=Counter)
    reasons: list[str] = field(default_factory=list)

    @property
    def share(self) -> float:
        """The part of the work that Tenon did, from 0 to 1."""
        total = self.in_tenon + self.in_pytorch.total()
        return self.in_tenon / total if total else float(not self.reasons)

    def __str__(self) -> str:
        text = f"Tenon ran {self.share:.1%} of the work of matmuls, convolutions and attention."
        if self.in_pytorch:
            lines = (f"{work:.3g} in {what}" for what, work in self.in_pytorch.most_common())
            text += f"\nPyTorch ran these operations:{listed(lines)}"
        if self.reasons:
            text += f"\nPyTorch ran:{listed(self.reasons)}"
        return text


current_report: contextvars.ContextVar[Report | None] = contextvars.ContextVar("", default=None)


@contextlib.contextmanager
def report() -> Iterator[Report]:
    """Counts what Tenon and PyTorch each run inside the block. It slows PyTorch's part down."""
    found = Report()
    reasons: _fallbacks.Reasons = {}
    report_token = current_report.set(found)
    reasons_token = _fallbacks.for_report.set(reasons)
    try:
        with _Counting(found):
            yield found
    finally:
        _fallbacks.for_report.reset(reasons_token)
        current_report.reset(report_token)
        found.reasons = list(reasons)


def is_in_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def operations_of(name: str, args: Any, result: Any) -> Any:
    """For an operator's name. Sizes may be symbolic."""
    if name in _LEFT_OPERANDS:
        return 2 * result.numel() * args[_LEFT_OPERANDS[name]].shape[-1]
    if name in _CONVOLUTIONS:
        is_transposed = len(args) > 6 and args[6] is True
        return 2 * (args[0] if is_transposed else result).numel() * math.prod(args[1].shape[1:])
    if "scaled_dot_product" in name:
        query, key, value = args[:3]
        return 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])
    if name in _LAYERS:
        weights = sum(each.numel() for each in tensors_in(args[1:]) if each.ndim == 2)
        return 2 * args[0].numel() // args[0].size(-1) * weights
    return 0


class _Counting(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, found: Report) -> None:
        super().__init__()
        self._report = found

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or Dynamo would capture nothing under this mode."""
        return True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(func, torch._ops.OpOverload) and not is_in_backward_pass():
            name = func.name().partition(".")[0].replace("::", ".").removeprefix("aten.")
            if work := operations_of(name, args, result):
                stack = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_stack()]
                self._report.in_pytorch[f"{name}, at {place_in(stack)}"] += work
        return result
