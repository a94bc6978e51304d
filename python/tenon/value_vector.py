"""A list of values, as ONNX Runtime's training code and PyTorch's back end for it pass them."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from tenon import errors
from tenon.devices import OrtDevice
from tenon.ort_value import OrtValue, value_at


class OrtValueVector(list[OrtValue]):
    """A list of `OrtValue`, for `InferenceSession.run_with_ortvaluevector`."""

    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        """Appends an `OrtValue`, or a tensor that speaks DLPack."""
        if not isinstance(value, OrtValue):
            value = OrtValue.from_dlpack(value)
        self.append(value._viewed_as(bool) if is_bool_tensor else value)

    def push_back_batch(
        self,
        torch_tensors: Sequence[object],
        data_ptrs: Sequence[int],
        element_types: Sequence[DTypeLike],
        shapes: Sequence[Sequence[int]],
        devices: Sequence[OrtDevice],
    ) -> None:
        """Appends values over the memory at `data_ptrs`, and keeps their tensors alive."""
        rows = zip(torch_tensors, data_ptrs, element_types, shapes, devices, strict=True)
        for owner, address, element_type, shape, device in rows:
            value = value_at(device._name, device.device_id(), element_type, shape, address)
            value._owner = owner
            self.append(value)

    def reserve(self, size: int, /) -> None:
        """Changes nothing: a list grows by itself."""

    def shrink_to_fit(self) -> None:
        """Changes nothing; see `reserve`."""

    def element_type_at(self, index: int) -> int:
        """ONNX's number for the element type of one value."""
        return self[index].element_type()

    def dlpack_at(self, index: int, /) -> Any:
        """A DLPack capsule that shares one value's memory."""
        return self[index].__dlpack__()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        """A capsule for each value, or what `to_tensor` makes of it."""
        if not all(value.is_tensor() for value in self):
            raise errors.InvalidArgument("only tensors can be shared through DLPack")
        capsules = [value.__dlpack__() for value in self]
        return capsules if to_tensor is None else [to_tensor(capsule) for capsule in capsules]
