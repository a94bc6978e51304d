"""ONNX's backend interface. This module alone needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tenon import _core, errors
from tenon.session import InferenceSession


class BackendRep(base.BackendRep):
    """A loaded model."""

    def __init__(self, session: InferenceSession) -> None:
        """Wraps a session. `prepare` does that for you."""
        self.session = session
        self._required = [argument.name for argument in session.get_inputs()]
        self._optional = [argument.name for argument in session.get_overridable_initializers()]
        names = [argument.name for argument in session.get_outputs()]
        self._outputs = base.namedtupledict("Outputs", names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the order of the inputs, a dict, or the array of a single input.

        The result can be indexed by position or by name.
        """
        takes_map = [each.type[:4] for each in self.session.get_inputs()] == ["map("]
        if not isinstance(inputs, Mapping) or (takes_map and self._required[0] not in inputs):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = self._required + self._optional
            if len(values) > len(names):
                raise errors.InvalidArgument(
                    f"{len(values)} inputs were given, and the model takes {len(names)}"
                )
            inputs = dict(zip(names, values, strict=False))
        return self._outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    """The module's functions are this class's methods."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """A device is "CPU", "CUDA" or "CUDA:N"."""
        kind, _, number = device.upper().partition(":")
        if kind != "CUDA" or not (number or "0").isdecimal():
            return kind == "CPU"
        return _core.device_status(_core.DeviceKind.cuda, int(number or "0")).usable

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads a ModelProto, a path or bytes.

        `sess_options` and `providers` go to InferenceSession, and other keywords are ignored.
        The GPU multiplies in full float32 unless `providers` says otherwise.
        """
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        providers = kwargs.get("providers", [("CUDAExecutionProvider", {"use_tf32": 0})])
        place = "cpu" if device.upper().partition(":")[0] == "CPU" else device.lower()
        return BackendRep(
            InferenceSession(source, kwargs.get("sess_options"), providers, device=place)
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at `opset_version` or else at the newest opset of its domain.

        `inputs` is a dict, or a list with a value for each input that the node names.
        """
        if not isinstance(inputs, Mapping):
            names = [name for name in node.input if name]
            if len(inputs) != len(names):
                raise errors.InvalidArgument(
                    f"{len(inputs)} inputs were given, and the node takes {len(names)}"
                )
            inputs = dict(zip(names, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _type_of(name, value)) for name, value in inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        versions = {"": onnx.defs.onnx_opset_version(), node.domain: _newest_opset(node)}
        versions[node.domain] = kwargs.get("opset_version", versions[node.domain])
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        model = helper.make_model(graph, opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(inputs)


def _newest_opset(node: onnx.NodeProto) -> int:
    if not onnx.defs.has(node.op_type, node.domain):
        return 1
    return int(onnx.defs.get_schema(node.op_type, domain=node.domain).since_version)


def _type_of(name: str, value: Any) -> onnx.TypeProto:
    """A list stands for a sequence, and a dict for a map."""
    if value is None or (isinstance(value, list | dict) and not value):
        raise errors.InvalidArgument(f'input "{name}" is {value!r}, which tells no type')
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_element_type_of(name, value[0]))
    return _element_type_of(name, value, with_shape=True)


def _element_type_of(name: str, value: Any, with_shape: bool = False) -> onnx.TypeProto:
    if isinstance(value, dict):
        key, item = next(iter(value.items()))
        key_type = _type_of(name, key).tensor_type.elem_type
        return helper.make_map_type_proto(key_type, _type_of(name, item))
    array = np.asarray(value)
    is_text = array.dtype.kind in "OSUT"
    element = onnx.TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_type_proto(element, array.shape if with_shape else None)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
