"""Which parts of an accelerated module Dynamo is asked to capture."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import _dynamo, nn

from tenon.torch._dynamo import Compiled, is_from_capture, noting_breaks, reason_for_failure
from tenon.torch._encoder import as_in_eager, find_encoders
from tenon.torch._fallbacks import Fallbacks
from tenon.torch._program import has_saved_tensor_hooks

#: A first call may install hooks or fill a cache, in ways that later ones need not.
_TRIES_AS_A_WHOLE = 2
#: So many sizes of images each get a capture of their own. One for all sizes takes up to 30
#: times as long to make, since Dynamo must simplify the formulas of every stride and window.
_FIXED_IMAGE_SIZES = 3


def _call_forward(module: nn.Module, args: Any, kwargs: Any) -> Any:
    return module.forward(*args, **kwargs)


def _call_with_hooks(module: nn.Module, args: Any, kwargs: Any) -> Any:
    return module._call_impl(*args, **kwargs)


def _tensors_among(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [] if isinstance(value, nn.Parameter) else [value]
    parts = value.values() if isinstance(value, Mapping) else value
    is_container = isinstance(value, Mapping | list | tuple)
    return [each for part in parts for each in _tensors_among(part)] if is_container else []


class Capture:
    """Calls a module through Dynamo: as one graph for as long as that works, and else in parts."""

    def __init__(self, module: nn.Module, is_strict: bool, is_lent: bool = False) -> None:
        entry = _call_with_hooks if is_lent else _call_forward
        self._module = module
        self._is_strict = is_strict
        self._fallbacks = Fallbacks(is_strict)
        self._whole = Compiled(entry, is_strict, is_whole=True)
        self._in_parts = Compiled(entry, is_strict, is_whole=False)
        self._encoders = find_encoders(module)
        self._failures = 0
        self._image_sizes: set[tuple[Any, ...]] = set()
        self._breaks: dict[str, None] = {}
        #: For each module inside, what stands in for its call; None if it is not worth a graph.
        self._lent: dict[nn.Module, Callable[..., Any] | None] = {}
        # One that is lent is called only while all that is inside it is lent too.
        self._is_lending = is_lent

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def run(self, args: Any, kwargs: Any) -> Any:
        self._free_sizes(_tensors_among([*args, *kwargs.values()]))
        with self._fallbacks.gathering(), as_in_eager(self._encoders):
            breaks: dict[str, None] = {}
            if self._failures < _TRIES_AS_A_WHOLE:
                try:
                    return self._whole(self._module, args, kwargs)
                except Exception as error:
                    if not is_from_capture(error):
                        raise
                    breaks[reason_for_failure(error)] = None
                self._fallbacks.tell(breaks)
            with self.lending(), noting_breaks(breaks):
                result = self._in_parts(self._module, args, kwargs)
            # Only now, since a call that raises an error says nothing of later ones.
            self._failures += 1
            self._breaks |= breaks
            self._fallbacks.tell(self._breaks)
            return result

    def _free_sizes(self, tensors: list[torch.Tensor]) -> None:
        """So that a new length or a short batch needs no new capture."""
        if len(self._image_sizes) <= _FIXED_IMAGE_SIZES:
            self._image_sizes.add(tuple(each.shape[1:] for each in tensors if each.ndim > 3))
        fixes_images = len(self._image_sizes) <= _FIXED_IMAGE_SIZES
        for tensor in tensors:
            _dynamo.maybe_mark_dynamic(tensor, list(range(tensor.ndim if tensor.ndim < 4 else 1)))
            if tensor.ndim > 3 and fixes_images:
                _dynamo.mark_static(tensor, list(range(1, tensor.ndim)))

    @contextlib.contextmanager
    def lending(self) -> Iterator[None]:
        """Meanwhile, each module inside is captured by itself if plain Python calls it.

        Dynamo gives up a function whose loop it cannot follow, and with it the torch.nn layers
        that it calls. A method other than forward() is not captured at all.
        """
        if self._is_lending:
            yield
            return
        self._lent = {
            part: self._lent[part] if part in self._lent else self._stand_in_for(part)
            for part in _modules_in(self._module)
        }
        tables = []
        for part, call in self._lent.items():
            if call is not None and vars(part).setdefault("_compiled_call_impl", call) is call:
                tables.append(vars(part))
        self._is_lending = True
        try:
            yield
        finally:
            self._is_lending = False
            for table in tables:
                table.pop("_compiled_call_impl", None)

    def _stand_in_for(self, part: nn.Module) -> Callable[..., Any] | None:
        if not any(each.ndim > 1 for each in part.parameters()):
            return None
        capture = Capture(part, self._is_strict, is_lent=True)

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def run(args: Any, kwargs: Any) -> Any:
            # Checkpointing repeats a call in the backward pass, when nothing is lent any more.
            if has_saved_tensor_hooks():
                return part._call_impl(*args, **kwargs)
            with self._fallbacks.gathering():
                return capture.run(args, kwargs)

        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return part._call_impl(*args, **kwargs)
            return run(args, kwargs)

        _dynamo.eval_frame.skip_code(call.__code__)
        return call


def _modules_in(module: nn.Module) -> list[nn.Module]:
    """Like module.modules() without the first, which takes several times as long."""
    found = [module]
    seen = {module, None}
    for parent in found:
        for child in parent._modules.values():
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found[1:]
