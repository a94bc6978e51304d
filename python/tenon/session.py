"""A loaded model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tenon import _core, errors
from tenon._arrays import as_input, as_output
from tenon._containers import as_container
from tenon._custom import raise_with_cause
from tenon.io_binding import IOBinding
from tenon.node_arg import NodeArg, describe
from tenon.options import GraphOptimizationLevel, RunOptions, SessionOptions
from tenon.providers import ProviderOptions, Providers, choose_placement, precision_named

_ERRORS_ONLY = 3


class InferenceSession:
    """Loads an ONNX model and runs it. `run` may be called from many threads at once.

    Args:
        path_or_bytes: The model's file, or its bytes.
        sess_options: Threads and optimisation.
        providers: ONNX Runtime's provider names, each alone or paired with its options. If the
            GPU is named and cannot be used, Tenon warns once and runs on the CPU.
        provider_options: The options of each provider. The GPU's are `device_id`, `use_tf32`,
            `precision`, `gpu_mem_limit`, `enable_cuda_graph` and `user_compute_stream`.
        device: "cpu", "cuda" or "cuda:N". Unlike `providers`, it fails if it cannot be had.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        *,
        device: str | None = None,
    ) -> None:
        self._sess_options = sess_options or SessionOptions()
        quiet = self._sess_options.log_severity_level >= _ERRORS_ONLY
        placement = choose_placement(device, providers, provider_options, quiet)
        self._providers = placement.providers

        level = int(self._sess_options.graph_optimization_level)
        options = _core.Options()
        options.device = placement.device
        options.device_id = placement.device_id
        options.use_tf32 = placement.use_tf32
        precision = precision_named(self._sess_options.precision)
        options.precision = precision if placement.precision is None else placement.precision
        options.gpu_mem_limit = placement.gpu_mem_limit
        options.use_cuda_graphs = placement.use_cuda_graphs
        if placement.stream is not None:
            options.set_cuda_stream(placement.stream)
        options.threads = self._sess_options.intra_op_num_threads
        options.use_bfloat16 = self._sess_options.use_bfloat16
        options.optimize = level != GraphOptimizationLevel.ORT_DISABLE_ALL
        # The library only borrows these, which lets Python collect a cycle that runs through one.
        self._operators = tuple(self._sess_options._operators)
        for operator in self._operators:
            options.add_custom_operator(operator)
        self._session = _load(path_or_bytes, options)
        for message in [] if quiet else self._session.warnings():
            warnings.warn(message, RuntimeWarning, stacklevel=2)

        inputs = self._session.inputs() + self._session.optional_inputs()
        self._input_types = {info.name: info.type for info in inputs}
        self._containers = {info.name: info for info in inputs if not info.wrapping.is_plain()}
        self._output_names = [info.name for info in self._session.outputs()]
        self._output_types = {info.name: info.type for info in self._session.outputs()}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them if `output_names` is None or empty.

        A sequence is a list, a map is a dict, and an empty optional is None.
        Contiguous arrays are read in place, and the GIL is released while the model runs.
        """
        if run_options is not None and not isinstance(run_options, RunOptions):
            raise errors.InvalidArgument("run_options must be a tenon.RunOptions")
        try:
            results = self._session.run_arrays(output_names, input_feed)
            return self._convert_and_run(output_names, input_feed) if results is None else results
        except errors.Fail as failure:
            raise_with_cause(failure)

    def _convert_and_run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise errors.InvalidArgument(f"output_names must be a list, as in [{output_names!r}]")
        if not isinstance(input_feed, Mapping):
            raise errors.InvalidArgument("input_feed must map the inputs' names to arrays")
        values: list[object] = []
        types: list[_core.ElementType | None] = []
        for name, value in input_feed.items():
            if name in self._containers:
                values.append(as_container(self._containers[name], value))
                types.append(None)
            else:
                array, element = as_input(name, value, self._input_types.get(name))
                values.append(array)
                types.append(element)
        results = self._session.run(list(input_feed), values, types, output_names or None)
        return [
            as_output(result, self._output_types[name])
            for name, result in zip(output_names or self._output_names, results, strict=True)
        ]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound memory, with no copy of what is already on the session's device."""
        if iobinding._session is not self:
            raise errors.InvalidArgument("the binding belongs to another session")
        try:
            if run_options is None or run_options._waits:
                iobinding._binding.run()
            else:
                iobinding._binding.start()
        except errors.Fail as failure:
            raise_with_cause(failure)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return [describe(info) for info in self._session.inputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default value in the file."""
        return [describe(info) for info in self._session.optional_inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [describe(info) for info in self._session.outputs()]

    def get_providers(self) -> list[str]:
        """The providers in use. The first is where the model runs."""
        return list(self._providers)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options


def _load(model: str | bytes | os.PathLike[str], options: _core.Options) -> _core.Session:
    if isinstance(model, bytes):
        return _core.Session.from_bytes(model, options)
    if isinstance(model, str | os.PathLike):
        return _core.Session.from_path(model, options)
    raise TypeError(f"a model is given as a path or as bytes, not as {type(model).__name__}")
