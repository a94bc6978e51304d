"""nn.TransformerEncoder in evaluation. Eager PyTorch packs a padded batch, and so gives zeros at the
padding. Under Dynamo it does not, so a mean over all positions would differ.

Dynamo is given a function of its own for that forward(). Other back ends get the usual one by it.
"""

import contextlib
import contextvars
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_is_wanted = contextvars.ContextVar("is_wanted", default=False)
_original = nn.TransformerEncoder.forward
#: A copy, since Dynamo would substitute the original again.
_usual_forward = types.FunctionType(
    _original.__code__, _original.__globals__, argdefs=_original.__defaults__
)


@contextlib.contextmanager
def as_in_eager() -> Iterator[None]:
    token = _is_wanted.set(True)
    try:
        yield
    finally:
        _is_wanted.reset(token)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_for_tenon() -> bool:
    return _is_wanted.get()


def _would_pack(encoder: Any, x: Tensor) -> bool:
    first = encoder.layers[0]
    trains = torch.is_grad_enabled() and any(
        each.requires_grad for each in (x, *first.parameters())
    )
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and getattr(encoder, "mask_check", True)
        and x.ndim == 3
        and not (first.training or trains or torch.is_autocast_enabled())
    )


@torch.compiler.substitute_in_graph(_original)  # type: ignore[untyped-decorator]
def _forward(
    self: Any,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    result = _usual_forward(self, src, mask, src_key_padding_mask, is_causal)
    if src_key_padding_mask is None or mask is not None or not _is_for_tenon():
        return result
    if not _would_pack(self, src):
        return result
    is_padding = src_key_padding_mask.bool()
    is_at_ends = (is_padding[:, 1:] | ~is_padding[:, :-1]).all()
    blank = torch.zeros_like(result) if self.norm is None else self.norm(torch.zeros_like(result))
    return torch.where((is_padding & is_at_ends)[..., None], blank, result)
