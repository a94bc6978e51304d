"""What holds for the whole process: logging, the seed, and where the library is."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tenon import _core, errors

#: Takes the severity, the category, the log's id, the place and the message.
LoggerCallback = Callable[[int, str, str, str, str], object]

_WARNING = 2
_FATAL = 4


@dataclass
class _Defaults:
    severity: int = _WARNING
    callback: LoggerCallback | None = None
    #: For sessions that give up threads of their own.
    threads: int = 0
    #: Is offered the model, the options and the disabled optimisers, and says if it wrote the file.
    optimized_model_writer: Callable[..., bool] | None = None


defaults = _Defaults()


def is_quiet(severity: int) -> bool:
    """Whether a session of this `log_severity_level` gives no warnings."""
    return (defaults.severity if severity < 0 else severity) > _WARNING


def warn(message: str, stacklevel: int) -> None:
    if defaults.callback is None:
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)
    else:
        defaults.callback(_WARNING, "onnxruntime", "Default", "tenon", message)


def set_default_logger_severity(severity: int, /) -> None:
    """From 3 (errors only) upwards, sessions without a level of their own give no warnings."""
    if not 0 <= severity <= _FATAL:
        raise errors.InvalidArgument(f"the severity is {severity}; it must be from 0 to {_FATAL}")
    defaults.severity = severity


def set_default_logger_callback(callback: LoggerCallback | None, severity: int = _WARNING) -> None:
    """Sends warnings to `callback` and not to Python's `warnings`. None undoes that."""
    if callback is not None:
        set_default_logger_severity(severity)
    defaults.callback = callback


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Changes nothing: Tenon logs only warnings."""


def enable_telemetry_events() -> None:
    """Changes nothing: Tenon sends no telemetry."""


def disable_telemetry_events() -> None:
    """Changes nothing: Tenon sends no telemetry."""


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """The threads of the sessions whose `use_per_session_threads` is off."""
    defaults.threads = intra_op_num_threads


def set_seed(seed: int, /) -> None:
    """Makes the random operators that have no seed of their own repeatable, from now on."""
    _core.set_random_seed(seed)


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Tenon finds NVIDIA's wheels by itself. A `directory` is searched as well."""
    if cuda and directory:
        _core.add_cuda_library_folders([str(Path(directory).resolve())])


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface Tenon has."""
    return _core.onnxruntime_version()


def get_build_info() -> str:
    """Tenon's version, and that of the interface, in a sentence."""
    return (
        f"Tenon {_core.version()} Build Info: the interface of ONNX Runtime {get_version_string()}"
    )


def has_collective_ops() -> bool:
    """Always false."""
    return False


def library_path() -> str:
    """Tenon's library, for other languages. Its folder has it as libonnxruntime.so.1 too."""
    return str(Path(_core.__file__).with_name("_ort") / "capi" / "libtenon.so")
