"""Options for loading a model, and for running it."""

import copy
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tenon import _core, errors
from tenon._arrays import Array, element_type_of
from tenon._custom import Operator
from tenon.adapters import LoraAdapter
from tenon.devices import OrtEpDevice, OrtExecutionProviderDevicePolicy
from tenon.ort_value import OrtValue
from tenon.providers import ProviderOptions, Providers, get_available_providers


class GraphOptimizationLevel(enum.IntEnum):
    """Tenon has two levels: none for ORT_DISABLE_ALL, and all for any other."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted, and changes nothing: a run takes its steps in order."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Accepted, and changes nothing."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """ONNX Runtime's session options. Setting one that is not listed here is an error."""

    #: CPU threads for one run. 0 takes all that the affinity mask and the cgroup quota allow.
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    #: From 3 (errors only) upwards, Tenon gives no warnings.
    log_severity_level: int = -1

    # These tune ONNX Runtime's own machinery. They are accepted, and change nothing.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_verbosity_level: int = 0
    logid: str = ""
    execution_order: ExecutionOrder = field(default=ExecutionOrder.DEFAULT, kw_only=True)

    #: Off, the session takes the threads of `set_global_thread_pool_sizes`.
    use_per_session_threads: bool = field(default=True, kw_only=True)
    #: Where to write the simplified model, as ordinary ONNX.
    optimized_model_filepath: str | os.PathLike[str] = field(default="", kw_only=True)
    #: Times each step of each run, until `InferenceSession.end_profiling`.
    enable_profiling: bool = field(default=False, kw_only=True)
    profile_file_prefix: str = field(default="onnxruntime_profile_", kw_only=True)

    #: Tenon's own. It lets a CPU with AMX or AVX-512 BF16 do float32 matmuls in bfloat16.
    use_bfloat16: bool = field(default=False, kw_only=True)
    #: Tenon's own. An encoder on the CPU skips padded tokens, and gives zeros for their rows.
    zero_padding: bool = field(default=False, kw_only=True)
    #: Tenon's own. "float16" or "bfloat16" runs a float32 model in mixed precision on the GPU.
    precision: str = field(default="as_stored", kw_only=True)
    #: Tenon's own. The most bytes of the host's memory for the weights and all runs in flight.
    memory_limit: int | None = field(default=None, kw_only=True)

    _config_entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _operators: list[Operator] = field(default_factory=list, init=False, repr=False)
    _operator_libraries: list[str] = field(default_factory=list, init=False, repr=False)
    _axis_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _axis_sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _external_files: dict[str, Array] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _providers: list[tuple[str, ProviderOptions]] = field(
        default_factory=list, init=False, repr=False
    )
    _prefers_gpu: bool = field(default=False, init=False, repr=False)
    _cancels_load: bool = field(default=False, init=False, repr=False)

    def register_operator(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        domain: str = "",
        output_types: Sequence[DTypeLike] = (),
    ) -> None:
        """Makes `function` the operator of this name, for the sessions that get these options.

        Args:
            name: The nodes' `op_type`.
            function: Takes the inputs as arrays, with None for one that is left out, and the
                attributes as keywords. Returns an array, or a tuple of them.
            domain: The nodes' domain.
            output_types: One for each output. By default each has the first input's type.
        """
        if not (isinstance(name, str) and isinstance(domain, str) and callable(function)):
            raise errors.InvalidArgument("an operator needs a name, a domain and a function")
        if not isinstance(output_types, list | tuple):
            raise errors.InvalidArgument(f"output_types must be a list, as in [{output_types!r}]")
        types = [element_type_of(dtype) for dtype in output_types]
        self._operators.append(Operator(domain, name, function, types))

    def register_custom_ops_library(self, path: str | os.PathLike[str], /) -> None:
        """Adds the operators of a native library that was written for ONNX Runtime."""
        # This reports a wrong file at once.
        _core.Settings().add_operator_library(path)
        if os.fspath(path) not in self._operator_libraries:
            self._operator_libraries.append(os.fspath(path))

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fixes the size of the inputs' free axes of this name."""
        self._axis_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Fixes the size of the inputs' free axes with this denotation, such as "DATA_BATCH"."""
        self._axis_sizes_by_denotation[denotation] = size

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Gives a tensor to take the place of the file's initialiser of this name."""
        if not isinstance(value, OrtValue):
            raise errors.InvalidArgument(f"the initialiser {name!r} must be an OrtValue")
        if name in self._initializers:
            raise errors.InvalidArgument(f"the initialiser {name!r} is given twice")
        self._initializers[name] = value

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        """Like `add_initializer`, for several."""
        if len(names) != len(values):
            raise errors.InvalidArgument("there must be one value for each name")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        """Gives the contents of files of external data."""
        if not len(names) == len(buffers) == len(lengths):
            raise errors.InvalidArgument("there must be one buffer and one length for each name")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            data = np.frombuffer(buffer, np.uint8)
            if not 0 <= length <= data.size:
                raise errors.InvalidArgument(f"{name!r} has {data.size} bytes, not {length}")
            self._external_files[name] = data[:length]

    def add_provider(self, name: str, options: Mapping[str, Any], /) -> None:
        """For the sessions that are given no `providers`."""
        self._providers.append((name, dict(options)))

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, Any], /
    ) -> None:
        """Like `add_provider`, with the provider of the first device."""
        if not devices:
            raise errors.InvalidArgument("no device is given")
        self.add_provider(devices[0].ep_name, options)

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        """Chooses the device of a session that has no providers."""
        self._prefers_gpu = policy in (policy.PREFER_GPU, policy.MAX_PERFORMANCE)

    def has_providers(self) -> bool:
        """Whether a provider was added, or the policy prefers the GPU."""
        return bool(self._providers) or self._prefers_gpu

    def _provider_wishes(self) -> Providers:
        if self._prefers_gpu and not self._providers:
            return get_available_providers()
        return list(self._providers)

    def set_load_cancellation_flag(self, cancel: bool, /) -> None:
        """Makes a load fail. It is looked at when the load starts and when it ends."""
        self._cancels_load = cancel

    def _stop_if_canceled(self) -> None:
        if self._cancels_load:
            raise errors.ModelLoadCanceled("the loading of the model was canceled")

    def _snapshot(self) -> "SessionOptions":
        """A copy with lists and dicts of its own."""
        snapshot = SessionOptions()
        for each in fields(SessionOptions):
            setattr(snapshot, each.name, copy.copy(getattr(self, each.name)))
        return snapshot

    def add_session_config_entry(self, key: str, value: str) -> None:
        """An entry that would change results is honoured, or refused at load."""
        self._config_entries[key] = str(value)

    def get_session_config_entry(self, key: str) -> str:
        """It is an error if the key was not added."""
        if key not in self._config_entries:
            raise errors.Misuse(f"SessionOptions does not have configuration with key: {key}")
        return self._config_entries[key]


@dataclass(slots=True)
class RunOptions:
    """ONNX Runtime's run options. Of the entries, one has an effect.

    With "disable_synchronize_execution_providers" at "1", `run_with_iobinding` may return while the
    GPU still works on the session's `user_compute_stream`.
    """

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    #: Accepted. A run computes every output, and returns those that are asked for.
    only_execute_path_to_fetches: bool = field(default=False, kw_only=True)
    _config_entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _adapters: list[LoraAdapter] = field(default_factory=list, init=False, repr=False)
    _stop: _core.StopFlag = field(
        default_factory=_core.StopFlag, init=False, repr=False, compare=False
    )

    @property
    def terminate(self) -> bool:
        """While it is set, the runs that have these options fail. Any thread may set it."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_active_adapter(self, adapter: LoraAdapter, /) -> None:
        """Its parameters become further inputs of each run that has these options."""
        if not isinstance(adapter, LoraAdapter):
            raise errors.InvalidArgument(f"the adapter must be a LoraAdapter, not {adapter!r}")
        self._adapters.append(adapter)

    def _adapted(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """`feed` with the parameters of the adapters."""
        adapted = dict(feed)
        for adapter in self._adapters:
            adapted.update(adapter._parameters)
        return adapted

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Any key is accepted."""
        self._config_entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """It is an error if the key was not added."""
        if key not in self._config_entries:
            raise errors.InvalidArgument(f"the run options have no entry {key!r}")
        return self._config_entries[key]

    @property
    def _waits(self) -> bool:
        return self._config_entries.get("disable_synchronize_execution_providers") != "1"
