"""Sequences, maps and optionals on their way to the library."""

from collections.abc import Mapping

from tenon import errors
from tenon._arrays import as_input
from tenon._core import Container, ValueInfo


def as_container(info: ValueInfo, value: object) -> object:
    """The value of an input that is no plain tensor, in the form that the library takes."""
    container = info.wrapping.container
    if value is None and info.wrapping.is_optional:
        return None
    if container is Container.none:
        return as_input(info.name, value, info.type)
    if container is Container.map:
        return _as_map(info, value)
    if not isinstance(value, list | tuple):
        raise _misfit(info, value, "a list")
    if container is Container.sequence:
        return [as_input(info.name, item, info.type) for item in value]
    return [_as_map(info, item) for item in value]


def _as_map(info: ValueInfo, value: object) -> object:
    if not isinstance(value, Mapping):
        raise _misfit(info, value, "a dict")
    key_type = info.wrapping.key_type
    # NumPy would quietly turn 1.5 or "1" into the key 1.
    is_text = key_type.name == "string"
    for key in value:
        if not (isinstance(key, str | bytes) if is_text else hasattr(key, "__index__")):
            # The second line has the words that programs for ONNX Runtime look for.
            raise errors.Misuse(
                f'input "{info.name}" has the key {key!r}, but the model takes '
                f"{info.description()}\nUnexpected key type  {type(key)}, it cannot be linked to "
                f"C type {'std::string' if is_text else 'int64_t'}"
            )
    return {
        "keys": as_input(info.name, list(value), key_type),
        "values": as_input(info.name, list(value.values()), info.type),
    }


def _misfit(info: ValueInfo, value: object, wanted: str) -> errors.InvalidArgument:
    return errors.InvalidArgument(
        f'input "{info.name}" has {type(value).__name__} where it needs {wanted}; '
        f"the model takes {info.description()}"
    )
