"""Sizes that change from call to call. A capture knows them as symbols."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

#: A number, or a SymPy expression of the symbols.
Size = Any
Bindings = dict[Any, int]


def expression_of(size: Any) -> Size:
    """For an int or a torch.SymInt."""
    if not isinstance(size, torch.SymInt):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_number else expression


def evaluate(size: Size, bindings: Bindings) -> Any:
    return size.subs(bindings) if isinstance(size, sympy.Basic) else size


class Symbols:
    """Axes that have one size in the captured call share a symbol."""

    def __init__(self) -> None:
        self.environment = ShapeEnv(
            allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False
        )
        self._by_size: dict[int, torch.SymInt] = {}

    def free(self, size: int) -> Any:
        # PyTorch treats sizes 0 and 1 apart from all others.
        if size < 2:
            return size
        if size not in self._by_size:
            source = ConstantSource(f"size{len(self._by_size)}")
            symbol = self.environment.create_symbol(size, source, DimDynamic.DYNAMIC)
            self._by_size[size] = self.environment.create_symintnode(symbol, hint=size)
        return self._by_size[size]

    def conditions(self) -> list[Any]:
        """What the code took for granted of the symbols, as it chose its way."""
        return [guard.expr for guard in self.environment.guards]


def bind(
    patterns: Sequence[Sequence[Size]], conditions: list[Any], shapes: Sequence[Sequence[int]]
) -> Bindings | None:
    """The symbols' values, or None if the capture does not hold for these shapes."""
    bindings: Bindings = {}
    for pattern, shape in zip(patterns, shapes, strict=True):
        for expected, size in zip(pattern, shape, strict=True):
            is_free = not isinstance(expected, int)
            if size != (bindings.setdefault(expected, max(size, 2)) if is_free else expected):
                return None
    return bindings if all(evaluate(each, bindings) for each in conditions) else None
