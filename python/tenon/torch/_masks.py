"""Finds the causal part of an attention's mask, so that the kernels skip what it hides.

While it is compiled, Transformers spells a mask out, where eager PyTorch would pass `is_causal`. A
term of the mask that is made from sizes alone is followed as a formula of an element's indices.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import fx

from tenon.torch._sizes import expression_of

aten = torch.ops.aten

_MASK, _IS_CAUSAL = 3, 5
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge")},
    "eq": sympy.Eq,
    "ne": sympy.Ne,
}
_CONJUNCTIONS = ("bitwise_and", "logical_and")


class _NoFormulaError(Exception):
    pass


def simplify_masks(graph: fx.Graph) -> None:
    """Gives attention nodes other arguments that mean the same, as `meta["simpler_args"]`."""
    simplified: dict[fx.Node, tuple[fx.Node | None, bool]] = {}
    target = torch.ops.tenon.scaled_dot_product_attention.default
    for node in graph.find_nodes(op="call_function", target=target):
        args: list[Any] = [*node.args, *(None, 0.0, False)[len(node.args) - _MASK :]]
        mask = args[_MASK]
        if mask is not None and mask.meta["val"].dtype == torch.bool and _is_whole(mask, node):
            if mask not in simplified:
                simplified[mask] = _simplify(mask, node)
            args[_MASK], is_causal = simplified[mask]
            args[_IS_CAUSAL] = args[_IS_CAUSAL] or is_causal
            node.meta["simpler_args"] = tuple(args)


def _is_whole(mask: fx.Node, attention: fx.Node) -> bool:
    """It has an element for each query and key, so its indices are theirs."""
    query, key = attention.args[:2]
    return _shape_of(mask)[-2:] == [_shape_of(query)[-2], _shape_of(key)[-2]]


def _simplify(mask: fx.Node, attention: fx.Node) -> tuple[fx.Node | None, bool]:
    indices = [sympy.Dummy(integer=True, nonnegative=True) for _ in _shape_of(mask)]
    query, key = indices[-2:]
    rest, is_causal = None, False
    for term in _terms_of(mask):
        try:
            formula = _broadcast_element(term, indices)
        except (_NoFormulaError, TypeError):
            formula = None
        if isinstance(formula, sympy.Rel) and formula.canonical == (key <= query).canonical:
            is_causal = True
        elif formula is not sympy.true:
            rest = term if rest is None else _add_conjunction(rest, term, attention)
    return rest, is_causal


def _add_conjunction(left: fx.Node, right: fx.Node, before: fx.Node) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(aten.logical_and.default, (left, right))
    node.meta = {"val": left.meta["val"] & right.meta["val"], "member": before.meta["member"]}
    return node


def _name_of(node: fx.Node) -> str:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return str(node.target.overloadpacket.__name__) if is_operator else ""


def _shape_of(node: fx.Node) -> list[Any]:
    return [expression_of(size) for size in node.meta["val"].shape]


def _terms_of(mask: fx.Node) -> list[fx.Node]:
    """Their conjunction is the mask, once it is broadcast."""
    name = _name_of(mask)
    operands = mask.args[:1] if name == "expand" else mask.args if name in _CONJUNCTIONS else ()
    are_masks = all(isinstance(each, fx.Node) for each in operands) and all(
        each.meta["val"].dtype == torch.bool for each in operands
    )
    return (
        [term for each in operands for term in _terms_of(each)]
        if operands and are_masks
        else [mask]
    )


def _broadcast_element(operand: Any, indices: Sequence[Any]) -> Any:
    value = operand.meta["val"] if isinstance(operand, fx.Node) else operand
    if not isinstance(value, torch.Tensor):
        return sympy.S(expression_of(value))
    shape = _shape_of(operand)
    own = indices[len(indices) - len(shape) :]
    return _element(operand, [0 if size == 1 else at for size, at in zip(shape, own, strict=True)])


def _element(node: fx.Node, indices: list[Any]) -> Any:
    name, args, dtype = _name_of(node), node.args, node.meta["val"].dtype
    if dtype not in (torch.bool, torch.int64):
        raise _NoFormulaError
    if name == "arange" and len(args) < 3:
        return (_broadcast_element(args[0], []) if len(args) == 2 else 0) + sympy.S(indices[0])
    if name in ("ones", "new_ones") and dtype == torch.bool:
        return sympy.true
    if name in _OPERATORS and len(args) == 2 and not node.kwargs:
        return _OPERATORS[name](*(_broadcast_element(each, indices) for each in args))
    if name in ("expand", "alias", "clone"):
        return _broadcast_element(args[0], indices)
    if name == "unsqueeze":
        axis = args[1] % len(indices)
        return _element(args[0], indices[:axis] + indices[axis + 1 :])
    if name == "slice" and len(args) == 4 and isinstance(args[2], int) and args[2] >= 0:
        return _element(args[0], _moved(indices, args[1], args[2]))
    if name == "index" and None not in args[1] and len(args[1]) == len(_shape_of(args[0])):
        places = [_broadcast_element(each, indices) for each in args[1]]
        if all(each.is_nonnegative for each in places):
            return _element(args[0], places)
    if name == "cat" and len(args[0]) == 2:
        return _continued_element(args[0][0], args[0][1], args[1] if len(args) > 1 else 0, indices)
    if name == "cumsum":
        anywhere = [sympy.Dummy(integer=True, nonnegative=True) for _ in indices]
        if _element(args[0], anywhere) is sympy.false:
            return sympy.S.Zero
    raise _NoFormulaError


def _moved(indices: list[Any], axis: int, shift: Any) -> list[Any]:
    moved = list(indices)
    moved[axis] += shift
    return moved


def _continued_element(first: fx.Node, second: fx.Node, axis: int, indices: list[Any]) -> Any:
    """For one element that is put before others, if their formula holds for it too."""
    start = _moved(indices, axis, -indices[axis])
    if _shape_of(first)[axis] != 1 or _element(first, start) != _element(
        second, _moved(start, axis, -1)
    ):
        raise _NoFormulaError
    return _element(second, _moved(indices, axis, -1))
