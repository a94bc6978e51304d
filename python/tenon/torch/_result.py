"""What forward() returns, of whatever classes, with holes for its tensors."""

import io
import pickle
import types
from collections.abc import Sequence
from typing import Any

import torch

from tenon.torch._sizes import Bindings, evaluate

_SHARED = (type, types.FunctionType, torch.nn.Module)
_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class ResultTemplate:
    """Pickling walks any object, such as a key/value cache, and loading makes a fresh one."""

    def __init__(self, result: Any) -> None:
        #: The result's tensors. The capture takes them away.
        self.tensors: list[torch.Tensor] = []
        self._sizes: list[tuple[Any, Any]] = []
        self._shared: list[Any] = []
        name = self._name

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> tuple[int, int] | None:
                return name(value)

        file = io.BytesIO()
        Pickler(file).dump(result)
        self._pickled = file.getvalue()

    def _name(self, value: Any) -> tuple[int, int] | None:
        if isinstance(value, torch.Tensor):
            return 0, _place_in(self.tensors, value)
        if isinstance(value, _SHARED):
            return 1, _place_in(self._shared, value)
        if type(value) in _SYMBOLIC:
            return 2, _place_in(self._sizes, (_SYMBOLIC[type(value)], value.node.expr))
        return None

    def fill(self, tensors: Sequence[torch.Tensor], bindings: Bindings) -> Any:
        sizes = [kind(evaluate(size, bindings)) for kind, size in self._sizes]
        unpickler = _Unpickler(io.BytesIO(self._pickled))
        unpickler.tables = (tensors, self._shared, sizes)
        return unpickler.load()


class _Unpickler(pickle.Unpickler):
    tables: tuple[Sequence[Any], ...]

    def persistent_load(self, name: tuple[int, int]) -> Any:
        table, place = name
        return self.tables[table][place]


def _place_in(values: list[Any], value: Any) -> int:
    for place, known in enumerate(values):
        if known is value:
            return place
    values.append(value)
    return len(values) - 1
