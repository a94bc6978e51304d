"""One call of a module: its tensors, and all else that decides what its code does."""

import enum
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from tenon.torch._errors import CaptureError

#: Values that a capture may take in, since a change of one can be seen.
PLAIN = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device)


class Key(NamedTuple):
    """Calls of one key differ only in their tensors' elements, and in their arguments' sizes."""

    arguments: tuple[Any, ...]
    modules: tuple[Any, ...]
    state: tuple[Any, ...]
    context: tuple[Any, ...]


class Call:
    def __init__(
        self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.module = module
        self.leaves, self.structure = pytree.tree_flatten((args, kwargs))
        self.arguments = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        self.shapes = tuple(tensor.shape for tensor in self.arguments)
        self.modules = _modules_in(module)
        held = [
            tensor
            for part in self.modules
            for table in (part._parameters, part._buffers)
            for tensor in table.values()
            if tensor is not None
        ]
        self.device = _device_of([*held[:1], *self.arguments])

        self.key = Key(
            (self.structure, *map(self._describe, self.leaves)),
            tuple((part, *part._forward_pre_hooks, *part._forward_hooks) for part in self.modules),
            tuple(
                (id(each), each.dtype, each.shape, each.requires_grad, each.is_cuda)
                for each in held
            ),
            _context(self.device),
        )

    def _describe(self, leaf: Any) -> tuple[Any, ...]:
        if isinstance(leaf, torch.Tensor):
            return (leaf.dtype, leaf.ndim, leaf.requires_grad, leaf.device)
        if not isinstance(leaf, PLAIN):
            problem = f"an argument is a {type(leaf).__name__}; pass tensors or plain values"
            raise CaptureError.listing(self.module, [problem])
        return (type(leaf), leaf)


def _modules_in(module: torch.nn.Module) -> list[torch.nn.Module]:
    """Like module.modules(), which takes several times as long."""
    found = [module]
    seen = {module, None}
    for parent in found:
        for child in parent._modules.values():
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found


def _device_of(tensors: list[torch.Tensor]) -> torch.device:
    return next((each.device for each in tensors if not each.is_cpu), torch.device("cpu"))


def _context(device: torch.device) -> tuple[Any, ...]:
    autocast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
    common = (device, torch.is_grad_enabled(), autocast, torch.get_default_dtype())
    if device.type != "cuda":
        return (*common, torch.get_num_threads())
    stream = torch.cuda.current_stream(device).cuda_stream
    precisions = (
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.cudnn.conv.fp32_precision,
    )
    return (*common, stream, *precisions)
