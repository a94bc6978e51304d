"""Both sides of DLPack's protocol for Python, as the array API standard has it."""

from typing import Any, NamedTuple

from tenon import _core, errors

_VERSION = (1, 1)
# DLDeviceType.
_CPU = 1
_CUDA = 2
_CUDA_MANAGED = 13
# The flags of DLManagedTensorVersioned.
_READ_ONLY = 1
_IS_COPIED = 2
#: CUDA's default stream, with which Tenon's own streams keep their order.
_DEFAULT_STREAM = 1
#: The consumer asks for no synchronisation.
_NO_STREAM = -1


class Request(NamedTuple):
    """The arguments of `__dlpack__`."""

    stream: int | None
    max_version: tuple[int, int] | None
    device: tuple[int, int] | None
    copy: bool | None


class _UnknownTypeError(errors.NotImplemented, BufferError):
    """The protocol asks for a BufferError."""


def device_of(location: _core.Location) -> tuple[int, int]:
    return _CUDA if location.device is _core.DeviceKind.cuda else _CPU, location.device_id


def consume(source: Any) -> tuple[_core.DeviceTensor, bool]:
    """The memory of a capsule or of its producer, and whether that may be written to."""
    capsule = source
    if hasattr(source, "__dlpack__"):
        is_on_gpu = source.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
        stream = {"stream": _DEFAULT_STREAM} if is_on_gpu else {}
        try:
            capsule = source.__dlpack__(max_version=_VERSION, **stream)
        except TypeError:
            # A producer from before DLPack 1.0.
            capsule = source.__dlpack__(**stream)
    is_writable = not _core.dlpack_flags(capsule) & _READ_ONLY
    return _core.DeviceTensor.from_dlpack(capsule), is_writable


def produce(tensor: _core.DeviceTensor, owner: object, is_writable: bool, request: Request) -> Any:
    """A capsule. `owner` keeps the tensor's memory alive."""
    own = device_of(tensor.location())
    wanted = own if request.device is None else (request.device[0], request.device[1])
    if wanted != own and (request.copy is False or wanted[0] not in (_CPU, _CUDA)):
        raise BufferError(f"the value is on the DLPack device {own}, and is asked for on {wanted}")
    if request.stream != _NO_STREAM:
        _core.synchronize_device(tensor.location())
    flags = 0 if is_writable else _READ_ONLY
    if request.copy or wanted != own:
        owner = tensor = _copy_on(tensor, wanted)
        flags = _IS_COPIED
    try:
        capsule = tensor.to_dlpack(owner).__dlpack__(max_version=request.max_version)
    except errors.NotImplemented as error:
        raise _UnknownTypeError(str(error)) from None
    if not _core.set_dlpack_flags(capsule, flags) and flags == _READ_ONLY:
        raise BufferError("the value is read-only, which only DLPack 1.0 or newer can say")
    return capsule


def _copy_on(tensor: _core.DeviceTensor, device: tuple[int, int]) -> _core.DeviceTensor:
    kind = _core.DeviceKind.cuda if device[0] == _CUDA else _core.DeviceKind.cpu
    copy = _core.DeviceTensor(tensor.type(), tensor.shape(), _core.Location(kind, device[1]))
    copy.copy_from(tensor)
    return copy
