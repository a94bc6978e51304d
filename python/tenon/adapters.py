"""LoRA adapters: tensors that take the place of a model's default inputs for some runs."""

import os
from collections.abc import Mapping

from tenon import _core
from tenon._arrays import as_input, as_output
from tenon.ort_value import OrtValue


class AdapterFormat:
    """The contents of an `.onnx_adapter` file, to read or to write."""

    def __init__(self) -> None:
        """Starts with no parameters, and with both versions at 0."""
        self._adapter_version = 0
        self._model_version = 0
        self._parameters: dict[str, OrtValue] = {}

    @staticmethod
    def read_adapter(file_path: str | os.PathLike[str]) -> "AdapterFormat":
        """Reads the whole file, which may be deleted afterwards."""
        adapter = AdapterFormat()
        adapter._adapter_version, adapter._model_version, typed = _core.read_adapter(file_path)
        for name, (array, element) in typed.items():
            adapter._parameters[name] = OrtValue.ortvalue_from_numpy(as_output(array, element))
        return adapter

    def export_adapter(self, file_path: str | os.PathLike[str]) -> None:
        """Writes the file. A failure leaves an old one whole."""
        typed = {
            name: as_input(name, value._on_host(), None) for name, value in self._parameters.items()
        }
        _core.write_adapter(file_path, self._adapter_version, self._model_version, typed)

    def get_format_version(self) -> int:
        """The only version of the format is 1."""
        return 1

    def get_adapter_version(self) -> int:
        """A number that the adapter's author chose."""
        return self._adapter_version

    def set_adapter_version(self, adapter_version: int) -> None:
        """It is stored, and has no other effect."""
        self._adapter_version = adapter_version

    def get_model_version(self) -> int:
        """The version of the model that the adapter is meant for."""
        return self._model_version

    def set_model_version(self, model_version: int) -> None:
        """It is stored, and is not checked against a model."""
        self._model_version = model_version

    def get_parameters(self) -> dict[str, OrtValue]:
        """The tensors, by the names of the inputs that they feed."""
        return dict(self._parameters)

    def set_parameters(self, params: Mapping[str, OrtValue]) -> None:
        """Replaces all the tensors. Their memory is shared, not copied."""
        self._parameters = dict(params)


class LoraAdapter:
    """An adapter for `RunOptions.add_active_adapter`."""

    def __init__(self) -> None:
        """Starts with no parameters."""
        self._parameters: dict[str, OrtValue] = {}

    def Load(self, file_path: str | os.PathLike[str], /) -> None:
        """Takes the parameters of an `.onnx_adapter` file."""
        self._parameters = AdapterFormat.read_adapter(file_path).get_parameters()
