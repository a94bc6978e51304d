"""Options for loading a model."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import DTypeLike

from tenon import errors
from tenon._arrays import element_type_of
from tenon._custom import Operator


class GraphOptimizationLevel(enum.IntEnum):
    """Tenon has two levels: none for ORT_DISABLE_ALL, and all for any other."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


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

    #: Tenon's own. It lets a CPU with AMX or AVX-512 BF16 do float32 matmuls in bfloat16.
    use_bfloat16: bool = field(default=False, kw_only=True)
    #: Tenon's own. "float16" or "bfloat16" runs a float32 model in mixed precision on the GPU.
    precision: str = field(default="as_stored", kw_only=True)

    _config_entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _operators: list[Operator] = field(default_factory=list, init=False, repr=False)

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

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry. None has any effect."""
        self._config_entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._config_entries:
            raise errors.InvalidArgument(f"the session options have no entry {key!r}")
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
    _config_entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._config_entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._config_entries:
            raise errors.InvalidArgument(f"the run options have no entry {key!r}")
        return self._config_entries[key]

    @property
    def _waits(self) -> bool:
        return self._config_entries.get("disable_synchronize_execution_providers") != "1"
