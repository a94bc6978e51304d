"""How a session describes its inputs and outputs."""

from dataclasses import dataclass

from tenon import _core
from tenon._core import Container


@dataclass(frozen=True)
class NodeArg:
    """An input or output. Each axis is a size, the name of a free axis, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def describe(info: _core.ValueInfo) -> NodeArg:
    wrapping = info.wrapping
    text = "sparse_" * info.is_sparse + tensor_type_name(info.type)
    if wrapping.container in (Container.map, Container.sequence_of_maps):
        text = f"map({wrapping.key_type.name},{text})"
    if wrapping.container in (Container.sequence, Container.sequence_of_maps):
        text = f"seq({text})"
    if wrapping.is_optional:
        text = f"optional({text})"
    axes = info.shape if wrapping.container is Container.none else None
    shape = [(axis.name or None) if axis.size is None else axis.size for axis in axes or []]
    return NodeArg(info.name, text, shape)


def tensor_type_name(element: _core.ElementType) -> str:
    return f"tensor({_core.type_name(element)})"
