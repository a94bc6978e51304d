"""Sizes and numbers that change from call to call. Dynamo knows them as symbols."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch

#: A number, or a SymPy expression of the symbols.
Size = Any
Bindings = dict[Any, Any]

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression_of(value: Any) -> Size:
    """What is not symbolic stays as it is."""
    if not isinstance(value, SYMBOLIC):
        return value
    expression = value.node.expr
    return expression if expression.free_symbols else _number_of(expression)


def is_symbolic(size: Size) -> bool:
    return isinstance(size, sympy.Basic)


def symbols_in(sizes: Sequence[Size]) -> set[Any]:
    return {symbol for size in sizes if is_symbolic(size) for symbol in size.free_symbols}


def evaluate(size: Size, bindings: Bindings) -> Any:
    return _number_of(size.xreplace(bindings)) if is_symbolic(size) else size


def bind(patterns: Sequence[Size], values: Sequence[Any]) -> Bindings:
    pairs = zip(patterns, values, strict=True)
    return {pattern: sympy.S(value) for pattern, value in pairs if is_symbolic(pattern)}


def _number_of(expression: Any) -> int | float | bool:
    if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
        return bool(expression)
    return int(expression) if expression.is_Integer else float(expression)


def hint_of(size: Any) -> int:
    """Its value in the call that is being captured. Asking for this adds no guard."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """Its axes, from the longest stride to the shortest. One that has no say keeps its place."""
    strides = [hint_of(stride) for stride in tensor.stride()]
    moving = [axis for axis, size in enumerate(tensor.shape) if hint_of(size) > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(ranked) if axis in moving else axis for axis in range(tensor.ndim))


def inverse_of(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def dense_strides(shape: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    strides = [1] * len(shape)
    for outer, inner in reversed(list(itertools.pairwise(order))):
        strides[outer] = strides[inner] * shape[inner]
    return tuple(strides)


def same_places(shape: Sequence[int], strides: Sequence[int], others: Sequence[int]) -> bool:
    axes = zip(shape, strides, others, strict=True)
    return 0 in shape or all(size == 1 or stride == other for size, stride, other in axes)


def is_dense(tensor: torch.Tensor) -> bool:
    """It has no gaps and no overlaps, in the call that is being captured."""
    shape, strides = (list(map(hint_of, each)) for each in (tensor.shape, tensor.stride()))
    return same_places(shape, strides, dense_strides(shape, memory_order(tensor)))
