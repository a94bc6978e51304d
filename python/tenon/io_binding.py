"""A session's inputs and outputs, tied to memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from tenon import _core, errors
from tenon._arrays import Array
from tenon.ort_value import OrtValue, location_of, value_at
from tenon.value_vector import OrtValueVector

if TYPE_CHECKING:
    from tenon.session import InferenceSession


class IOBinding:
    """For `InferenceSession.run_with_iobinding`. It serves one thread at a time.

    Bind a cache's past and present to one buffer, and it grows in place.
    """

    def __init__(self, session: "InferenceSession") -> None:
        """Starts with nothing bound. `session.io_binding()` does the same."""
        # It owns the Python operators that the library only borrows.
        self._session = session
        self._loaded = session._session
        self._binding = _core.Binding(self._loaded)
        # These keep the memory alive. An output that each run allocates is None.
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | None] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Binds an array, and keeps it alive. Each run reads what it then holds."""
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The row-major memory at `buffer_ptr` must outlive the runs."""
        self.bind_ortvalue_input(
            name, value_at(device_type, device_id, element_type, shape, buffer_ptr)
        )

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds a value, and keeps it alive."""
        self._binding.bind_input(name, ortvalue._tensor)
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output on that device."""
        if buffer_ptr is None:
            self._binding.bind_output(name, location_of(device_type, device_id))
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise errors.InvalidArgument("buffer_ptr needs element_type and shape")
        else:
            value = value_at(device_type, device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run writes the output into this value."""
        ortvalue._require_writable()
        self._binding.bind_output(name, ortvalue._tensor)
        self._outputs[name] = ortvalue

    def clear_binding_inputs(self) -> None:
        """Unbinds all the inputs."""
        self._binding.clear_inputs()
        self._inputs.clear()

    def _bind_only_own_inputs(self) -> None:
        """Undoes what a run has bound for its adapters."""
        self._binding.clear_inputs()
        for name, value in self._inputs.items():
            self._binding.bind_input(name, value._tensor)

    def clear_binding_outputs(self) -> None:
        """Unbinds all the outputs."""
        self._binding.clear_outputs()
        self._outputs.clear()

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        results = self._binding.outputs()
        values = []
        for index, (name, bound) in enumerate(self._outputs.items()):
            if bound is None and index >= len(results):
                raise errors.InvalidArgument(f'output "{name}" has no value before a run')
            values.append(OrtValue(results[index]) if bound is None else bound)
        return values

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        """The values of `get_outputs`, in ONNX Runtime's own kind of list."""
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of `get_outputs`, as arrays."""
        self.synchronize_outputs()
        return [value.numpy() for value in self.get_outputs()]

    def synchronize_inputs(self) -> None:
        """Waits for all the work on the inputs' GPU, on whatever stream."""
        locations = (value._tensor.location() for value in self._inputs.values())
        for location in {(at.device, at.device_id): at for at in locations}.values():
            _core.synchronize_device(location)

    def synchronize_outputs(self) -> None:
        """Waits for the runs so far, and raises any error that their kernels found."""
        self._binding.synchronize()
