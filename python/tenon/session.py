"""A loaded model."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from tenon import _background, _core, errors
from tenon._arrays import as_input, as_output
from tenon._containers import as_container
from tenon._custom import raise_with_cause
from tenon._native import NativeSession
from tenon._settings import settings_for
from tenon.devices import OrtDevice, OrtEpDevice, OrtMemoryInfo, device_of, memory_on
from tenon.environment import defaults, is_quiet, warn
from tenon.inspection import OrtEpAssignedSubgraph, assign_nodes
from tenon.io_binding import IOBinding
from tenon.metadata import ModelMetadata
from tenon.node_arg import NodeArg, describe
from tenon.options import RunOptions, SessionOptions
from tenon.ort_value import OrtValue, wrap_output
from tenon.providers import (
    CUDA,
    ProviderOptions,
    Providers,
    choose_placement,
    options_in_effect,
    pair_with_options,
)
from tenon.sparse import SparseTensor
from tenon.value_vector import OrtValueVector

#: What loading makes, and a pickle leaves out.
_LOADED = ("_session", "_trace", "_containers", "_placement")
_SAVE_FORMAT = "session.save_model_format"
_RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"
_OPTIONS_IN_A_MODEL = {
    "intra_op_num_threads",
    "inter_op_num_threads",
    "execution_mode",
    "graph_optimization_level",
    "enable_profiling",
}


class InferenceSession:
    """Loads an ONNX model and runs it. `run` may be called from many threads at once.

    A pickle holds the model's bytes if it was given as bytes, and otherwise its path.

    Args:
        path_or_bytes: The model's file, or its bytes.
        sess_options: Threads and optimisation.
        providers: ONNX Runtime's provider names, each alone or paired with its options. If the
            GPU is named and cannot be used, Tenon warns once and runs on the CPU.
        provider_options: The options of each provider. The GPU's are `device_id`, `use_tf32`,
            `precision`, `gpu_mem_limit`, `enable_cuda_graph` and `user_compute_stream`.
        device: "cpu", "cuda" or "cuda:N". Unlike `providers`, it fails if it cannot be had.
        kwargs: Such as `disabled_optimizers`. As in ONNX Runtime, any is accepted.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        *,
        device: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Loads a model from a path or from bytes, for the `providers` or the `device` given."""
        if not isinstance(path_or_bytes, bytes | str | os.PathLike):
            kind = type(path_or_bytes).__name__
            raise TypeError(f"a model is given as a path or as bytes, not as {kind}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a SessionOptions, not {sess_options!r}")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        # The working folder may have changed by the time that it is loaded again.
        self._folder = (
            os.getcwd() if self._model_path and not os.path.isabs(self._model_path) else ""
        )
        self._sess_options = sess_options or SessionOptions()
        # Later changes to the options are not for this session.
        self._sess_options_initial = self._sess_options._snapshot()
        wishes = pair_with_options(providers or [], provider_options)
        self._disabled_optimizers = set(kwargs.get("disabled_optimizers") or ())
        self._load(self._model_path, device, wishes or self._sess_options._provider_wishes())
        if os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1":
            self._take_options_from_model()

    def _take_options_from_model(self) -> None:
        config = json.loads(self.get_modelmeta().custom_metadata_map.get("ort_config", "{}"))
        if given := config.get("session_options"):
            self._sess_options = self._sess_options._snapshot()
            for name in given.keys() & _OPTIONS_IN_A_MODEL:
                setattr(
                    self._sess_options, name, type(getattr(self._sess_options, name))(given[name])
                )
            self._sess_options_initial = self._sess_options._snapshot()
            self._load_again(*self._wishes)

    @property
    def _sess(self) -> NativeSession:
        return NativeSession(self)

    def _load(self, path: str | None, device: str | None, wishes: Providers) -> None:
        options = self._sess_options_initial
        quiet = is_quiet(options.log_severity_level)
        placement = choose_placement(device, wishes, None, quiet, options.precision)
        trace = _core.Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._sess_options._stop_if_canceled()
        model = self._model_bytes if path is None else path
        settings = settings_for(options, placement)
        write = defaults.optimized_model_writer if options.optimized_model_filepath else None
        if write is not None and write(model, options, self._disabled_optimizers):
            settings.optimized_model = ""
            settings.entries = {k: v for k, v in settings.entries.items() if k != _SAVE_FORMAT}
        session = _core.load(model, settings, trace)
        self._sess_options._stop_if_canceled()
        for message in [] if quiet else session.warnings():
            warn(message, stacklevel=3)

        self._session = session
        self._trace = trace
        self._placement = placement
        self._wishes = (device, wishes)
        self._provider_options = options_in_effect(placement)
        self._providers = list(self._provider_options)
        inputs = session.inputs() + session.optional_inputs()
        self._input_types = {info.name: info.type for info in inputs}
        self._containers = {info.name: info for info in inputs if not info.wrapping.is_plain()}
        self._sparse_outputs = {info.name for info in session.outputs() if info.is_sparse}
        self._output_names = [info.name for info in session.outputs()]
        self._output_types = {info.name: info.type for info in session.outputs()}

    def _load_again(self, device: str | None, wishes: Providers) -> None:
        path = self._model_path and os.path.join(self._folder, self._model_path)
        # The first load wrote it.
        self._sess_options_initial.optimized_model_filepath = ""
        self._load(path, device, wishes)

    def __getstate__(self) -> dict[str, Any]:
        if self._provider_options.get(CUDA, {}).get("has_user_compute_stream") == "1":
            raise TypeError("a session that works on a CUDA stream of yours cannot be pickled")
        return {name: value for name, value in vars(self).items() if name not in _LOADED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load_again(*self._wishes)

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        """Loads the model again, for other providers. If that fails, the session is as it was."""
        wishes = pair_with_options(providers or [], provider_options)
        for name, _ in wishes:
            if not name.endswith("ExecutionProvider"):
                raise errors.Misuse(f"Unknown Provider Type: {name}")
        self._load_again(None, wishes)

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
        stop = None if run_options is None else _stop_flag_of(run_options)
        if run_options is not None and run_options._adapters:
            input_feed = run_options._adapted(input_feed)
        try:
            results = self._session.run_arrays(output_names, input_feed, stop, self._trace)
            if results is None:
                results = self._convert_and_run(output_names, input_feed, stop)
        except errors.Fail as failure:
            raise_with_cause(failure)
        except errors.InvalidArgument as error:
            self._note_missing_inputs(error, input_feed)
            raise
        if self._sparse_outputs:
            return [
                SparseTensor._from_dense(result) if name in self._sparse_outputs else result
                for name, result in zip(self._named(output_names), results, strict=True)
            ]
        return results

    def _note_missing_inputs(self, error: errors.InvalidArgument, feed: Mapping[str, Any]) -> None:
        """In the words that programs for ONNX Runtime look for."""
        if " is missing" in str(error):
            required = [
                each.name for each in self._session.inputs() if not each.wrapping.is_optional
            ]
            missing = [name for name in required if name not in feed]
            error.args = (
                f"{error}\nRequired inputs ({missing}) are missing from input feed ({list(feed)}).",
            )

    def _convert_and_run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        stop: _core.StopFlag | None,
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise errors.InvalidArgument(f"output_names must be a list, as in [{output_names!r}]")
        if not isinstance(input_feed, Mapping):
            raise errors.InvalidArgument("input_feed must map the inputs' names to arrays")
        values: list[object] = []
        types: list[_core.ElementType | None] = []
        for name, given in input_feed.items():
            value = given._on_host() if isinstance(given, OrtValue) else given
            value = value._dense() if isinstance(value, SparseTensor) else value
            if name in self._containers:
                values.append(as_container(self._containers[name], value))
                types.append(None)
            else:
                array, element = as_input(name, value, self._input_types.get(name))
                values.append(array)
                types.append(element)
        names = self._named(output_names)
        results = self._session.run(list(input_feed), values, types, names, stop, self._trace)
        return [
            as_output(result, self._output_types[name])
            for name, result in zip(names, results, strict=True)
        ]

    def _named(self, output_names: Sequence[str] | None) -> list[str]:
        return list(() if output_names is None else output_names) or self._output_names

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`. Inputs on the GPU are read there, and the outputs are on the host."""
        names = self._named(output_names)
        values = input_dict_ort_values.values()
        if not all(isinstance(value, OrtValue) for value in values):
            raise errors.InvalidArgument("each input must be an OrtValue; run() takes arrays")
        infos = {info.name: info for info in self._session.outputs()}
        can_bind = all(value._is_bindable for value in values) and all(
            name in infos and _is_bindable(infos[name]) for name in names
        )
        if not can_bind:
            results = self.run(output_names, input_dict_ort_values, run_options)
            return [
                wrap_output(result, infos[name])
                for name, result in zip(names, results, strict=True)
            ]
        binding = self.io_binding()
        for name, value in input_dict_ort_values.items():
            binding.bind_ortvalue_input(name, value)
        for name in names:
            binding.bind_output(name)
        self.run_with_iobinding(binding, run_options)
        outputs = dict(zip(dict.fromkeys(names), binding.get_outputs(), strict=True))
        return [outputs[name] for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`.

        The error is "" on success. The arrays must not change until then.
        """
        feed = dict(input_feed)

        def run_and_report() -> None:
            try:
                outputs = self.run(output_names, feed, run_options)
            except Exception as error:
                callback([], user_data, str(error) or repr(error))
            else:
                callback(outputs, user_data, "")

        _background.start(run_and_report)

    def io_binding(self) -> IOBinding:
        """A new binding, for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound memory, with no copy of what is already on the session's device."""
        if iobinding._loaded is not self._session:
            raise errors.InvalidArgument(
                "the binding belongs to another session, or was made before set_providers"
            )
        stop = None if run_options is None else _stop_flag_of(run_options)
        adapted = run_options._adapted({}) if run_options and run_options._adapters else {}
        try:
            for name, value in adapted.items():
                iobinding._binding.bind_input(name, value._tensor)
            if run_options is None or run_options._waits:
                iobinding._binding.run(stop, self._trace)
            else:
                iobinding._binding.start(stop, self._trace)
        except errors.Fail as failure:
            raise_with_cause(failure)
        finally:
            if adapted:
                iobinding._bind_only_own_inputs()

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Fills `fetches`: the values that it holds already, or else new ones on these devices."""
        binding = self.io_binding()
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for index, (name, device) in enumerate(zip(fetch_names, fetch_devices, strict=True)):
            if index < len(fetches):
                binding.bind_ortvalue_output(name, fetches[index])
            else:
                binding.bind_output(name, device._name, device.device_id())
        self.run_with_iobinding(binding, run_options)
        fetches[:] = binding.get_outputs()

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return [describe(info) for info in self._session.inputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default value in the file."""
        return [describe(info) for info in self._session.optional_inputs()]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which a run returns them."""
        return [describe(info) for info in self._session.outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about itself."""
        return ModelMetadata(*_core.metadata_of(self._session))

    def get_providers(self) -> list[str]:
        """The providers in use. The first is where the model runs."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options in effect, by provider."""
        return options_in_effect(self._placement)

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        """Which provider runs each node of the main graph. It reads the model again."""
        options = self._sess_options_initial
        if options._config_entries.get(_RECORD_ASSIGNMENT) != "1":
            raise errors.Fail(
                f"Session configuration entry '{_RECORD_ASSIGNMENT}' must be set to \"1\" first"
            )
        model = self._model_bytes or os.path.join(self._folder, self._model_path or "")
        return assign_nodes(model, options, self._providers[0])

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._sess_options

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """Where each input can be read without a copy."""
        return [self._memory_for(info) for info in self._session.inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        """Where each output is computed."""
        return [self._memory_for(info) for info in self._session.outputs()]

    def _memory_for(self, info: _core.ValueInfo) -> OrtMemoryInfo:
        if not _is_bindable(info):
            return memory_on("cpu", 0)
        return memory_on(self._placement.device.name, self._placement.device_id)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        """The device that reads each input."""
        return [device_of(self._providers[0]) for _ in self._session.inputs()]

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Allocates a value, and leaves its elements unset."""
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def end_profiling(self) -> str:
        """Writes the trace of `enable_profiling`, and returns its path. Without one it is ""."""
        return "" if self._trace is None else self._trace.end()

    def get_profiling_start_time_ns(self) -> int:
        """The trace's time 0, in nanoseconds since 1970."""
        return 0 if self._trace is None else self._trace.start_nanoseconds()

    def enable_fallback(self) -> None:
        """Changes nothing: a run that fails on the GPU raises, and is not tried on the CPU."""

    def disable_fallback(self) -> None:
        """Changes nothing; see `enable_fallback`."""

    def get_tuning_results(self) -> list[Any]:
        """Tenon does not tune."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """Changes nothing: Tenon does not tune."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Changes nothing: they are for other providers."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Changes nothing: a session drops its CUDA graphs by itself."""


def _stop_flag_of(run_options: RunOptions) -> _core.StopFlag:
    if not isinstance(run_options, RunOptions):
        raise errors.InvalidArgument("run_options must be a tenon.RunOptions")
    return run_options._stop


def _is_bindable(info: _core.ValueInfo) -> bool:
    return (
        info.wrapping.is_plain()
        and not info.is_sparse
        and info.type is not _core.ElementType.string
    )
