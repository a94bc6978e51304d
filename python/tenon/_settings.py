"""SessionOptions in the library's terms."""

import numbers
import os

from tenon import _core, errors
from tenon._arrays import as_input
from tenon.environment import defaults
from tenon.options import GraphOptimizationLevel, SessionOptions
from tenon.providers import choose_placement


def options_for(sess_options: SessionOptions | None, device: str = "cpu") -> _core.Options:
    """For the calls that make no session. The result borrows as that of `settings_for` does."""
    sess_options = sess_options or SessionOptions()
    placement = choose_placement(device, None, None, True, sess_options.precision)
    settings = settings_for(sess_options, placement)
    settings.apply_entries()
    return settings.options


def settings_for(options: SessionOptions, placement: _core.Options) -> _core.Settings:
    """The result borrows from `options`: its operators for good, and its arrays until the load."""
    settings = _core.Settings()
    settings.options = placement
    own = settings.options
    has_threads = options.use_per_session_threads
    own.threads = options.intra_op_num_threads if has_threads else defaults.threads
    own.use_bfloat16 = options.use_bfloat16
    own.zero_padding = options.zero_padding
    own.memory_limit = checked_limit(options.memory_limit)
    own.optimize = int(options.graph_optimization_level) != GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.entries = options._config_entries
    settings.optimized_model = os.fspath(options.optimized_model_filepath)
    settings.fix_axes(options._axis_sizes, options._axis_sizes_by_denotation)
    for name, value in options._initializers.items():
        settings.add_initializer(name, as_input(name, value._on_host(), None))
    for name, data in options._external_files.items():
        settings.add_external_file(name, data.ctypes.data, data.size)
    # Borrowing them lets Python collect a cycle that runs through one.
    for operator in options._operators:
        own.add_custom_operator(operator)
    for path in options._operator_libraries:
        settings.add_operator_library(path)
    return settings


def checked_limit(limit: object) -> int | None:
    if limit is None:
        return None
    if not isinstance(limit, numbers.Integral) or not 0 < int(limit) < 2**63:
        raise errors.InvalidArgument(
            f"memory_limit is {limit!r}; it must be a positive number of bytes"
        )
    return int(limit)
