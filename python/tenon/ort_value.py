"""A value of a model's, such as a tensor that lives on the GPU."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tenon import _core, _dlpack, errors
from tenon._arrays import Array, dtype_of, element_type_of
from tenon.devices import OrtDevice, OrtMemoryInfo
from tenon.node_arg import describe, tensor_type_name
from tenon.sparse import SparseTensor

_HOST = _core.Location(_core.DeviceKind.cpu, 0)


def location_of(device_type: str | OrtDevice, device_id: int) -> _core.Location:
    if isinstance(device_type, OrtDevice):
        return location_of(device_type._name, device_type.device_id())
    if device_type not in ("cpu", "cuda"):
        raise errors.InvalidArgument(f'device_type is {device_type!r}; it must be "cpu" or "cuda"')
    return _core.Location(_core.DeviceKind[device_type], device_id)


def element_type_from(element_type: DTypeLike | int) -> _core.ElementType:
    """From a NumPy type, or from ONNX's number for one."""
    if not isinstance(element_type, int):
        return element_type_of(element_type)
    try:
        return _core.ElementType(element_type)
    except ValueError:
        raise errors.InvalidArgument(f"{element_type} is not an element type") from None


class OrtValue:
    """A tensor of numbers on the host or on a GPU. The class methods make one."""

    _is_bindable = True
    _is_read_only = False

    def __init__(self, tensor: _core.DeviceTensor, owner: object = None) -> None:
        """For the package itself. Use `ortvalue_from_numpy` or another class method."""
        self._tensor = tensor
        self._owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        location = self._tensor.location()
        return self.ortvalue_from_numpy, (self.numpy(), location.device.name, location.device_id)

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: Array,
        /,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """On the CPU it shares a contiguous array's memory."""
        array = np.asarray(numpy_obj)
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        element = element_type_of(array.dtype)
        shared = cls(
            _core.DeviceTensor.borrow(element, array.shape, array.ctypes.data, _HOST), array
        )
        if location_of(device_type, device_id).device is _core.DeviceKind.cpu:
            return shared
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(shared)
        return value

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits as another type of the same width, such as bfloat16."""
        dtype = dtype_of(element_type_from(onnx_element_type))
        if dtype.itemsize != data.itemsize or dtype.hasobject:
            raise errors.InvalidArgument(f"an array of {data.dtype} cannot stand for {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        """Its elements are left unset. `memory_info` takes the place of the device."""
        if memory_info is not None:
            device_type, device_id = memory_info._device_type, memory_info.device_id
        location = location_of(device_type, device_id)
        return cls(_core.DeviceTensor(element_type_from(element_type), shape, location))

    @staticmethod
    def ort_value_from_sparse_tensor(sparse_tensor: SparseTensor) -> "OrtValue":
        """For an input that the model declares as sparse."""
        element = element_type_of(sparse_tensor.values().dtype)
        return _HostValue(sparse_tensor, sparse_tensor.data_type(), element)

    def as_sparse_tensor(self) -> SparseTensor:
        """It is an error unless `is_sparse_tensor`."""
        raise errors.Misuse(f"the value is {self.data_type()}, not a sparse tensor")

    def _get_c_value(self) -> "OrtValue":
        """ONNX Runtime wraps a native object, and some packages ask for that."""
        return self

    _ortvalue = property(_get_c_value)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of a contiguous tensor of PyTorch, CuPy, JAX or NumPy."""
        tensor, is_writable = _dlpack.consume(data)
        value = cls(tensor)
        value._is_read_only = not is_writable
        return value

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        request = _dlpack.Request(stream, max_version, dl_device, copy)
        return _dlpack.produce(self._tensor, self, self._is_writable(), request)

    def to_dlpack(self) -> Any:
        """A DLPack capsule that shares the memory."""
        return self.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self._tensor.location())

    def numpy(self) -> Array:
        """A copy on the host."""
        array = np.empty(self.shape(), dtype_of(self._tensor.type()))
        OrtValue.ortvalue_from_numpy(array).update_inplace(self)
        return array

    def _on_host(self) -> Any:
        """As `run` takes it. It shares the memory if it can, and lives no longer than the value."""
        size = self._tensor.byte_size()
        if self.device_name() != "cpu" or size == 0:
            return self.numpy()
        memory = memoryview((ctypes.c_char * size).from_address(self.data_ptr()))
        return (
            np.frombuffer(memory, np.uint8)
            .view(dtype_of(self._tensor.type()))
            .reshape(self.shape())
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an OrtValue becomes an array only by a copy; use numpy.from_dlpack")
        return np.asarray(self.numpy(), dtype)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Copies new elements of the same type and shape in. The address stays."""
        source = data if isinstance(data, OrtValue) else OrtValue.ortvalue_from_numpy(data)
        self._require_writable()
        self._tensor.copy_from(source._tensor)

    def _viewed_as(self, element_type: DTypeLike) -> "OrtValue":
        """The same memory, for a type of the same width."""
        where = self._tensor.location()
        view = value_at(
            where.device.name, where.device_id, element_type, self.shape(), self.data_ptr()
        )
        if view.tensor_size_in_bytes() != self.tensor_size_in_bytes():
            raise errors.InvalidArgument(f"a {self.data_type()} cannot stand for {element_type}")
        view._owner = self
        view._is_read_only = not self._is_writable()
        return view

    def _is_writable(self) -> bool:
        if isinstance(self._owner, np.ndarray):
            return self._owner.flags.writeable
        return not self._is_read_only

    def _require_writable(self) -> None:
        if not self._is_writable():
            raise errors.InvalidArgument("the value shares an array that is read-only")

    def data_ptr(self) -> int:
        """The address of its elements, on its device."""
        return self._tensor.address()

    def device_name(self) -> str:
        """Either "cpu" or "cuda"."""
        return self._tensor.location().device.name

    def shape(self) -> list[int]:
        """The size of each axis."""
        return self._tensor.shape()

    def data_type(self) -> str:
        """As in "tensor(float)"."""
        return tensor_type_name(self._tensor.type())

    def element_type(self) -> int:
        """ONNX's number for it."""
        return int(self._tensor.type().value)

    def tensor_size_in_bytes(self) -> int:
        """What its elements take."""
        return self._tensor.byte_size()

    def has_value(self) -> bool:
        """Always true."""
        return True

    def is_tensor(self) -> bool:
        """Always true."""
        return True

    def is_sparse_tensor(self) -> bool:
        """Whether it holds a `SparseTensor`."""
        return False

    def is_tensor_sequence(self) -> bool:
        """Always false."""
        return False


class _HostValue(OrtValue):
    """Strings, a sparse tensor, a sequence, a map or an empty optional."""

    _is_bindable = False

    def __init__(self, content: Any, type_name: str, element: _core.ElementType) -> None:
        self._content = content
        self._type_name = type_name
        self._element = element
        self._owner = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _HostValue, (self._content, self._type_name, self._element)

    def __getattr__(self, name: str) -> Any:
        if name == "_tensor":
            raise errors.InvalidArgument(f"the value is {self._type_name}, not a tensor of numbers")
        raise AttributeError(name)

    def _on_host(self) -> Any:
        return self._content

    def numpy(self) -> Array:
        return np.array(self._content) if self.is_tensor() else super().numpy()

    def shape(self) -> list[int]:
        return list(self._content.shape) if self.is_tensor() else super().shape()

    def device_name(self) -> str:
        return "cpu"

    def data_type(self) -> str:
        return self._type_name

    def element_type(self) -> int:
        return int(self._element.value)

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return isinstance(self._content, SparseTensor)

    def as_sparse_tensor(self) -> SparseTensor:
        return self._content if self.is_sparse_tensor() else super().as_sparse_tensor()

    def is_tensor_sequence(self) -> bool:
        return self._type_name.startswith("seq(tensor")


def value_at(
    device_type: str | OrtDevice,
    device_id: int,
    element_type: DTypeLike | int,
    shape: Sequence[int],
    address: int,
) -> OrtValue:
    location = location_of(device_type, device_id)
    return OrtValue(
        _core.DeviceTensor.borrow(element_type_from(element_type), shape, address, location)
    )


def wrap_output(output: Any, info: _core.ValueInfo) -> OrtValue:
    """From what `run` returned for it."""
    if isinstance(output, np.ndarray) and not output.dtype.hasobject:
        return OrtValue.ortvalue_from_numpy(output)
    type_name = describe(info).type
    if info.wrapping.is_optional:
        type_name = type_name.removeprefix("optional(").removesuffix(")")
    return _HostValue(output, type_name, info.type)


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    """Between any devices. It waits for the copies."""
    if len(src) != len(dst):
        raise errors.InvalidArgument("src and dst must have one length")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
