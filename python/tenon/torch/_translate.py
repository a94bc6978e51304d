"""One node of a traced graph, as nodes of ONNX, with eager PyTorch's gradient.

A decomposition's derivative may differ from its operator's at a kink. So an operator that has no
translation is decomposed in one of three ways:

- if no gradient flows through it, for its value alone;
- if it is element-wise, for its value, with slopes that are traced from PyTorch's own formula;
- if it is known to have no kink, as it is.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._nodes import name_of, tensors_in
from tenon.torch._report import operations_of
from tenon.torch._sizes import SYMBOLIC
from tenon.torch._trace import trace_function
from tenon.torch._translations import table

#: A chain of decompositions that is longer than this goes round in a circle.
_DEEPEST = 12


def value_of(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def name_of_operator(node: fx.Node) -> str:
    """Without its overload, and with its namespace if that is not ATen's or Tenon's."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return name_of(node)
    name: str = node.target.overloadpacket.__name__
    namespace = node.target.namespace
    return name if namespace in ("aten", "tenon") else f"{namespace}.{name}"


def add_node(graph: Graph, node: fx.Node, depth: int = 0) -> None:
    result, name = value_of(node), name_of_operator(node)
    args, kwargs = fx.map_arg((node.meta.get("simpler_args", node.args), node.kwargs), value_of)
    if isinstance(result, (int, float, *SYMBOLIC)) and name != "_local_scalar_dense":
        return
    if node.target is operator.getitem:
        graph.hold_same(result, args[0][args[1]])
    elif node.op == "get_attr":
        graph.hold(result, graph.tensor(getattr(node.graph.owning_module, node.target)))
    else:
        before = graph.operations
        values = _Operator(graph, node.target, name, result, args, kwargs, depth).translate()
        graph.hold_all(tensors_in(result), values)
        if not isinstance(work := operations_of(name, args, result), int) or work:
            graph.operations = before + work


@functools.cache
def _pytorchs_decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **torch._decomp.decomposition_table,
        **torch._decomp.core_aten_decompositions().materialize(),
    }


class _Operator:
    def __init__(
        self, graph: Graph, target: Any, name: str, result: Any, args: Any, kwargs: Any, depth: int
    ) -> None:
        self._graph = graph
        self._target = target
        self._name = name
        self._result = result
        self._args = args
        self._kwargs = kwargs
        self._depth = depth
        self._leaves, self._structure = pytree.tree_flatten((args, kwargs))

    def translate(self) -> Any:
        name = self._name
        if self._depth > _DEEPEST or not isinstance(self._target, torch._ops.OpOverload):
            raise UnsupportedFormError
        is_known = name in table.TRANSLATIONS or name in table.REWRITES or name in table.SMOOTH
        is_exact = is_known and table.VALUE_ONLY.isdisjoint([name, self._target.__name__])
        if is_exact or not any(map(self._graph.varies, tensors_in(self._leaves))):
            return self._value()
        if name in table.LOSSES and self._named_arguments()["reduction"] != 0:
            return self._expand(self._reduce_loss)
        is_elementwise = torch.Tag.pointwise in self._target.tags or name in table.ELEMENTWISE
        if not is_elementwise and name not in table.LOSSES:
            raise UnsupportedFormError("with a gradient")
        return self._with_pytorchs_slopes()

    def _value(self) -> Any:
        if self._name in table.TRANSLATIONS:
            translation = table.TRANSLATIONS[self._name]
            values = _call(translation, self._graph, self._result, *self._args, **self._kwargs)
            if values is not NotImplemented:
                return values
        parts = table.REWRITES.get(self._name) or _pytorchs_decompositions().get(self._target)
        if parts is None:
            raise UnsupportedFormError(f"(by way of {self._name})" if self._depth else "")
        return self._expand(parts)

    def _expand(self, function: Callable[..., Any]) -> list[str]:
        """The values of what `function` gives for the operator's arguments."""
        kinds = (Tensor, *SYMBOLIC)
        places = [place for place, each in enumerate(self._leaves) if isinstance(each, kinds)]
        operands = [self._leaves[place] for place in places]

        def call(*fakes: Any) -> list[Tensor]:
            leaves = list(self._leaves)
            for place, fake in zip(places, fakes, strict=True):
                leaves[place] = fake
            args, kwargs = pytree.tree_unflatten(leaves, self._structure)
            # FX's lists cannot be changed, and some decompositions do that.
            args = [list(each) if isinstance(each, list) else each for each in args]
            result = _call(function, *args, **kwargs)
            if result is NotImplemented:
                raise UnsupportedFormError("with these arguments")
            return tensors_in(result)

        *nodes, last = trace_function(call, operands).graph.nodes
        for node, operand in zip(nodes, operands, strict=False):
            if isinstance(operand, Tensor):
                self._graph.hold_same(value_of(node), operand)
        for node in nodes[len(operands) :]:
            add_node(self._graph, node, self._depth + 1)
        return [self._graph.read_or_unknown(value_of(node)) for node in last.args[0]]

    def _named_arguments(self, args: Any = None, kwargs: Any = None) -> dict[str, Any]:
        schema = self._target._schema.arguments
        given = zip(schema, self._args if args is None else args, strict=False)
        return {
            **{each.name: each.default_value for each in schema},
            **{each.name: value for each, value in given},
            **(self._kwargs if kwargs is None else kwargs),
        }

    def _reduce_loss(self, *args: Any, **kwargs: Any) -> Tensor:
        named = self._named_arguments(args, kwargs)
        losses = self._target(*(named | {"reduction": 0}).values())
        return losses.mean() if named["reduction"] == 1 else losses.sum()

    def _with_pytorchs_slopes(self) -> str:
        graph, result = self._graph, tensors_in(self._result)[0]
        dtype = table.working_type(result.dtype)
        places = [
            place
            for place, each in enumerate(self._leaves)
            if isinstance(each, Tensor) and graph.varies(each)
        ]
        operands = [self._leaves[place] for place in places]
        values = [graph.read(each) for each in operands]

        def slopes_of(*args: Any, **kwargs: Any) -> Any:
            leaves = pytree.tree_leaves((args, kwargs))
            floats = [each for each in tensors_in(leaves) if each.is_floating_point()]
            wide = [
                each.to(dtype) if any(each is one for one in floats) else each for each in leaves
            ]
            for place in places:
                wide[place] = wide[place].expand(result.shape).clone().requires_grad_()
            args, kwargs = pytree.tree_unflatten(wide, self._structure)
            y = tensors_in(self._target(*args, **kwargs))[0]
            varied = [wide[place] for place in places]
            return torch.autograd.grad(y, varied, torch.ones_like(y), materialize_grads=True)

        try:
            for operand, value in zip(operands, values, strict=True):
                graph.hold(operand, graph.stop_gradient(value))
            found = self._value()
            slopes = self._expand(slopes_of)
        finally:
            for operand, value in zip(operands, values, strict=True):
                graph.hold(operand, value)
        terms = [
            graph.add("Mul", graph.cast(value, dtype), slope)
            for value, slope in zip(values, slopes, strict=True)
        ]
        surrogate = graph.cast(
            functools.reduce(functools.partial(graph.add, "Add"), terms), result.dtype
        )
        value = found if isinstance(found, str) else found[0]
        return graph.with_gradient_of(value, surrogate)


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError:
            raise UnsupportedFormError("with these arguments") from None
        raise
