"""How a session describes its inputs and outputs."""

from dataclasses import dataclass

from tenon import _core

_ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or output. Each axis is a size, the name of a free axis, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def describe(info: _core.ValueInfo) -> NodeArg:
    element = _ONNX_NAMES.get(info.type.name, info.type.name)
    shape = [(axis.name or None) if axis.size is None else axis.size for axis in info.shape or []]
    return NodeArg(info.name, f"tensor({element})", shape)
