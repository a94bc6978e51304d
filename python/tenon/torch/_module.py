"""The accelerated twin of a module."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from tenon.torch._capture import Capture
from tenon.torch._errors import CaptureError

ModuleT = TypeVar("ModuleT")


def accelerate(module: ModuleT, *, strict: bool = False) -> ModuleT:
    """Returns the same module, with its forward and backward pass run by Tenon.

    The result is an instance of the module's class, and shares all its state with it. Calling
    `module` itself, which is also the result's `.module`, still runs PyTorch.

    Args:
        module: A `torch.nn.Module`.
        strict: Raise `CaptureError` at a call if Tenon cannot run all of it. Otherwise PyTorch runs
            those parts, and a `FallbackWarning` names them.
    """
    _require_plain_module(module)
    base: Any = type(module)
    capture = Capture(module, strict)

    @functools.wraps(base.forward)
    def forward(_self: object, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or torch.jit.is_tracing():
            return cast(Any, module).forward(*args, **kwargs)
        return capture.run(args, kwargs)

    # Where Dynamo meets this frame first, it would otherwise capture it for another back end.
    torch._dynamo.eval_frame.skip_code(cast(Any, forward).__code__)

    def refuse_replicas(_self: object) -> None:
        raise CaptureError(
            "DataParallel cannot copy an accelerated module; use DistributedDataParallel"
        )

    own_forward = _OwnForward(forward, capture)

    def reduce(_self: object, _protocol: int) -> tuple[Any, ...]:
        assigned = own_forward.assigned
        state = None if assigned is None else {"forward": assigned}
        return functools.partial(accelerate, strict=strict), (module,), state

    def restore(twin: Any, state: dict[str, Any]) -> None:
        twin.forward = state["forward"]

    members = {
        **{name: _lending(method, capture) for name, method in _own_methods(base).items()},
        "forward": own_forward,
        "_is_accelerated": True,
        "_replicate_for_data_parallel": refuse_replicas,
        "__module__": base.__module__,
        "__reduce_ex__": reduce,
        "__setstate__": restore,
        # Whatever else is made from the twin's class, such as a slice of a Sequential, is plain.
        "__new__": lambda _class, *args, **kwargs: base(*args, **kwargs),
    }
    if not hasattr(module, "module"):
        members["module"] = property(lambda _self: module)
    twin: Any = object.__new__(type(base)(base.__name__, (base,), members))
    object.__setattr__(twin, "__dict__", vars(module))
    return cast(ModuleT, twin)


class _OwnForward:
    """Trainers wrap or replace a model's forward() by assigning to it. That must not reach the
    original, whose attributes the twin shares, and its layers must stay accelerated."""

    def __init__(self, function: Callable[..., Any], capture: Capture) -> None:
        self._function = function
        self._capture = capture
        self._lending: Callable[..., Any] | None = None
        self.assigned: Callable[..., Any] | None = None

    def __get__(self, twin: object, _class: type | None = None) -> Callable[..., Any]:
        if twin is None:
            return self._function
        return self._lending or types.MethodType(self._function, twin)

    def __set__(self, twin: object, forward: Callable[..., Any]) -> None:
        self.assigned = forward
        if not isinstance(forward, types.MethodType):
            self._lending = _lending(forward, self._capture)
        elif forward.__func__ is self._function:
            self.__delete__(twin)
        else:
            function = _lending(forward.__func__, self._capture)
            self._lending = types.MethodType(function, forward.__self__)

    def __delete__(self, _twin: object) -> None:
        self.assigned = self._lending = None


def _own_methods(base: type) -> dict[str, Callable[..., Any]]:
    """The public methods that torch.nn.Module lacks, such as training_step() and generate()."""
    names = [name for name in dir(base) if name[0] != "_" and not hasattr(torch.nn.Module, name)]
    found = {name: inspect.getattr_static(base, name) for name in names}
    return {
        name: member
        for name, member in found.items()
        if inspect.isfunction(member) and (member.__code__.co_names or member.__closure__)
    }


def _lending(method: Callable[..., Any], capture: Capture) -> Callable[..., Any]:
    """The method runs as plain Python, and the modules that it calls are accelerated."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return method(*args, **kwargs)
        with capture.lending():
            return method(*args, **kwargs)

    return call


def _require_plain_module(module: object) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"accelerate() takes a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        raise CaptureError(
            f"this {type(module).__name__} wraps another forward(); accelerate first, then wrap"
        )
    if any(hasattr(type(part), "_is_accelerated") for part in module.modules()):
        raise CaptureError("the module, or a part of it, is accelerated already")
