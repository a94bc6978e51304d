"""Watches a module's code run on fake tensors, and writes each operator into a Graph.

It listens below autocast and autograd, so it sees the casts that autocast adds, and composite
operators in the parts that eager PyTorch would run.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
)
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import UNKNOWN, Graph
from tenon.torch._translations import RESHAPES, TRANSLATIONS, Translation
from tenon.torch._translations.attention import record_attention
from tenon.torch._translations.recurrent import CELLS, record_layers

aten = torch.ops.aten

_PRODUCTS = (torch.nn.functional.linear, torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
#: What these do would happen to the fakes alone.
_HIDDEN_EFFECTS = {
    torch.Tensor.register_hook: "register_hook() on a tensor",
    torch.Tensor.retain_grad: "retain_grad()",
    torch.Tensor.backward: "backward()",
    torch.autograd.backward: "backward()",
    torch.Tensor.data.__set__: "an assignment to a tensor's .data",
}
_SIZE_QUERIES = (aten.size.default, aten.stride.default, aten.numel.default, aten.dim.default)

#: The code cannot go on after one of these.
DEPENDS_ON_DATA = (DataDependentOutputException, DynamicOutputShapeException)


@functools.cache
def _decompositions() -> Any:
    return torch._decomp.core_aten_decompositions().materialize()


def _tensors_in(value: Any) -> list[Any]:
    return [each for each in pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def _keeps_places(tensor: Any, sizes: Any, strides: Any, storage_offset: Any = None) -> bool:
    """For as_strided_(), with which a pool calls its [batch, channels, 1, 1] channels-last."""
    return (
        storage_offset is None
        and list(sizes) == list(tensor.shape)
        and all(
            size == 1 or old == new
            for size, old, new in zip(sizes, tensor.stride(), strides, strict=True)
        )
    )


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, graph: Graph, module: torch.nn.Module, adopt: Callable[[torch.Tensor], FakeTensor]
    ) -> None:
        """`adopt` gives the fake for a real tensor that the code has from elsewhere."""
        super().__init__()
        self.graph = graph
        #: What cannot be captured, each with the places where it was met.
        self.problems: dict[str, list[str]] = {}
        self._adopt = adopt
        #: The values that are known to lie from 0 up to 1, and to be false.
        self._fractions: set[str] = set()
        self._falsehoods: set[str] = set()
        self._trains = torch.is_grad_enabled()
        self._paths = {
            id(part): path or type(part).__name__ for path, part in module.named_modules()
        }

    def place(self) -> str:
        """The innermost module whose code is running."""
        frame = inspect.currentframe()
        while frame is not None:
            if frame.f_code.co_name == "forward" and id(frame.f_locals.get("self")) in self._paths:
                return str(self._paths[id(frame.f_locals["self"])])
            frame = frame.f_back
        return "a hook"

    def complain(self, problem: str) -> None:
        self.problems.setdefault(problem, []).append(self.place())

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim" or func in _SIZE_QUERIES:
            return func(*args, **kwargs)
        if func is aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
            return self._lift(args[0])
        args, kwargs = pytree.tree_map_only(torch.Tensor, self._as_fake, (args, kwargs))
        name = func.overloadpacket.__name__
        is_in_place = name.endswith("_") and not name.endswith("__")
        plain_name = name[:-1] if is_in_place else name
        if (
            func is aten._local_scalar_dense.default
            and self.graph.stored(args[0]) in self._falsehoods
        ):
            return False
        if func is aten.as_strided_.default and _keeps_places(*args, **kwargs):
            return func(*args, **kwargs)
        translation = TRANSLATIONS.get(plain_name) if func.namespace == "aten" else None
        if translation is None:
            with self:
                decomposition = _decompositions().get(func, func.decompose)
                parts = decomposition(*args, **kwargs)
            if parts is not NotImplemented:
                return parts

        target = kwargs.get("out")
        target_shape = None if target is None else target.shape
        try:
            # Without it, some operators work out their shapes in C++, which fixes the sizes.
            with enable_python_dispatcher():
                result = func(*args, **kwargs)
        except DataDependentOutputException:
            self.complain("Python code that reads a tensor's elements, as item() and `if` do")
            raise
        except DynamicOutputShapeException:
            self.complain(f"the operator {func}, whose result's shape depends on data")
            raise
        if not _tensors_in(result) and not func._schema.is_mutable:
            return result
        self.graph.place = self.place()
        try:
            if translation is None or (target is not None and target.shape != target_shape):
                raise UnsupportedFormError
            kwargs = {name: value for name, value in kwargs.items() if name != "out"}
            translate = _bound(translation, self.graph, result, args, kwargs)
            if torch.Tag.inplace_view in func.tags:
                if self.graph.is_shared(result):
                    raise UnsupportedFormError("on an input, or on a tensor that has views")
                self._hold(result, translate())
            elif is_in_place or target is not None:
                self._write(result, translate())
            elif func.is_view:
                self._hold_views(result, args[0], translate, plain_name in RESHAPES)
            else:
                self._hold(result, translate())
                self._note_certainties(func, args, result)
        except UnsupportedFormError as error:
            # The rest of the code still runs, so that all such operators are listed at once.
            self.complain(f"the operator {func} {error}".strip())
            self._hold(result, [UNKNOWN] * len(_tensors_in(result)))
        return result

    def _note_certainties(self, func: Any, args: Any, result: Any) -> None:
        """Many models ask `if torch.rand([]) < layerdrop` even where that is 0."""
        if func is aten.rand.default:
            self._fractions.add(self.graph.stored(result))
        elif (
            func is aten.lt.Scalar
            and self.graph.stored(args[0]) in self._fractions
            and args[1] <= 0
        ):
            self._falsehoods.add(self.graph.stored(result))

    def _as_fake(self, tensor: torch.Tensor) -> FakeTensor:
        if not isinstance(tensor, FakeTensor):
            return self._adopt(tensor)
        if not self.graph.knows(tensor):
            self.complain("a tensor that no operator made, such as one left by an earlier capture")
            self.graph.hold(tensor, UNKNOWN)
        return tensor

    def _lift(self, tensor: torch.Tensor) -> FakeTensor:
        """torch.tensor() makes a real tensor, whose elements are part of the code."""
        with torch.utils._python_dispatch._disable_current_modes():
            values = tensor.tolist()
        fake = aten.lift_fresh.default(tensor)
        self.graph.hold(
            fake, self.graph.reshape(self.graph.constant(values, fake.dtype), fake.shape)
        )
        return fake

    def _without_gradient(self) -> bool:
        return self._trains and not torch.is_grad_enabled()

    def _hold(self, result: Any, values: Any) -> None:
        """A translation gives nothing for the last results, if only a backward pass reads them."""
        values = [values] if isinstance(values, str) else list(values)
        for index, tensor in enumerate(_tensors_in(result)):
            value = values[index] if index < len(values) else UNKNOWN
            stops = self._without_gradient() and value != UNKNOWN
            self.graph.hold(tensor, self.graph.stop_gradient(value) if stops else value)

    def _hold_views(
        self, result: Any, base: FakeTensor, translate: Callable[..., Any], keeps_order: bool
    ) -> None:
        stops = self._without_gradient()
        translate_once = functools.cache(translate)

        def look(index: int, value: str) -> str:
            values = translate_once(value)
            value = values if isinstance(values, str) else values[index]
            return self.graph.stop_gradient(value) if stops else value

        for index, view in enumerate(_tensors_in(result)):
            self.graph.hold_view(view, base, functools.partial(look, index), keeps_order)

    def _write(self, tensor: FakeTensor, value: str) -> None:
        if self._without_gradient() and tensor.requires_grad:
            raise UnsupportedFormError("under no_grad, on a tensor that requires a gradient")
        self.graph.write(
            tensor, self.graph.stop_gradient(value) if self._without_gradient() else value
        )


def _bound(
    translation: Translation, graph: Graph, result: Any, args: Any, kwargs: dict[str, Any]
) -> Callable[..., Any]:
    """The translation of one call. A view's may be given another value for its first argument."""
    try:
        inspect.signature(translation).bind(graph, result, *args, **kwargs)
    except TypeError:
        raise UnsupportedFormError from None
    return lambda *first: translation(graph, result, *first, *args[len(first) :], **kwargs)


class FunctionWatcher(TorchFunctionMode):  # type: ignore[misc]
    """Sees the few things that must be known before PyTorch has taken them apart."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.scaled_dot_product_attention:
            result = record_attention(self._recorder.graph, *args, **kwargs)
            if result is not None:
                return result
        if func in CELLS:
            return record_layers(self._recorder.graph, CELLS[func], *args)
        if func in _HIDDEN_EFFECTS:
            self._recorder.complain(_HIDDEN_EFFECTS[func])
            return None
        if func in _PRODUCTS:
            # In PyTorch 2.11, their C++ forms fix the sizes.
            with enable_python_dispatcher():
                return func(*args, **kwargs)
        return func(*args, **kwargs)
