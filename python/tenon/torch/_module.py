"""The accelerated twin of a module, and which of its captures serves a call."""

import functools
import warnings
from typing import Any, TypeVar, cast

import torch

from tenon.torch._call import Call
from tenon.torch._capture import capture
from tenon.torch._errors import CaptureError
from tenon.torch._memory import Memory
from tenon.torch._program import Program

ModuleT = TypeVar("ModuleT")

_MOST_PROGRAMS = 32


class _Programs:
    """A module's programs, the most recently used first."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._programs: list[Program] = []
        self._memory = Memory()

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(self._module, args, kwargs)
        program = next((each for each in self._programs if each.serves(call)), None)
        if program is None:
            program = Program(capture(call, self._changing_axes(call)), self._memory)
        self._programs = [program, *(each for each in self._programs if each is not program)]
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs.pop()
            warnings.warn(
                f"Tenon has captured {type(self._module).__name__} over {_MOST_PROGRAMS} times. "
                "If an argument or an attribute is a number that keeps changing, make it a tensor.",
                stacklevel=2,
            )
        return program.run(call)

    def _changing_axes(self, call: Call) -> set[tuple[int, int]]:
        """Sizes are fixed until they are seen to change, since fixed ones make a better graph."""
        return {
            (argument, axis)
            for program in self._programs
            if program.capture.key.arguments == call.key.arguments
            for argument, shapes in enumerate(zip(program.capture.shapes, call.shapes, strict=True))
            for axis, (before, now) in enumerate(zip(*shapes, strict=True))
            if before != now
        }


def accelerate(module: ModuleT) -> ModuleT:
    """Returns the same module, with its forward and backward pass run by Tenon.

    The result is an instance of the module's class, and shares all its state with it. Calling
    `module` itself, which is also the result's `.module`, still runs PyTorch.
    """
    _require_plain_module(module)
    base: Any = type(module)
    programs = _Programs(module)

    @functools.wraps(base.forward)
    def forward(_self: object, /, *args: Any, **kwargs: Any) -> Any:
        return programs.run(args, kwargs)

    def refuse_replicas(_self: object) -> None:
        raise CaptureError(
            "DataParallel cannot copy an accelerated module; use DistributedDataParallel"
        )

    members = {
        "forward": forward,
        "_is_accelerated": True,
        "_replicate_for_data_parallel": refuse_replicas,
        "__module__": base.__module__,
        "__reduce_ex__": lambda _self, _protocol: (accelerate, (module,)),
        # Whatever else is made from the twin's class, such as a slice of a Sequential, is plain.
        "__new__": lambda _class, *args, **kwargs: base(*args, **kwargs),
    }
    if not hasattr(module, "module"):
        members["module"] = property(lambda _self: module)
    twin: Any = object.__new__(type(base)(base.__name__, (base,), members))
    object.__setattr__(twin, "__dict__", vars(module))
    return cast(ModuleT, twin)


def _require_plain_module(module: object) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"accelerate() takes a torch.nn.Module, not {type(module).__name__}")
    wrappers = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
    if isinstance(module, wrappers) or "forward" in vars(module):
        raise CaptureError(
            f"this {type(module).__name__} wraps another forward(); accelerate first, then wrap"
        )
    if any(hasattr(part, "_is_accelerated") for part in module.modules()):
        raise CaptureError("the module, or a part of it, is accelerated already")
