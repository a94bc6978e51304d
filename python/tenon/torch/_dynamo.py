"""Dynamo, set up so that a function does all that it does in eager PyTorch."""

import contextlib
import inspect
import itertools
import logging
import re
import time
import traceback
import types
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import _dynamo

from tenon.torch._backend import compile_graph
from tenon.torch._errors import CaptureError
from tenon.torch._fallbacks import reason_for_break
from tenon.torch._nodes import SizeFromDataError, require_known_sizes
from tenon.torch._whole_operators import RECURRENT, kept_whole

_SETTINGS = {
    # By default Dynamo misses a hook that is added later, and some changes of a parameter.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    # By default it draws NumPy's random numbers from PyTorch's generator.
    "use_numpy_random_stream": True,
    # A counter in an attribute must not need a capture for each value.
    "allow_unspec_int_on_nn_module": True,
    "allow_rnn": True,
    # By default a checkpointed function that so much as sets an attribute is left to PyTorch.
    "skip_fwd_side_effects_in_bwd_under_checkpoint": True,
    # It would cut the graph into a piece for each of DistributedDataParallel's buckets.
    "optimize_ddp": False,
    "recompile_limit": 32,
    # Models of one class, and all that use one decorator, share this.
    "accumulated_recompile_limit": 1 << 16,
}
#: A check of a tensor's elements reads a number, and that need not end the graph.
_WHOLE = {"capture_scalar_outputs": True}
#: Where Dynamo fails, PyTorch runs the code, and raises its own error if the fault is the user's.
_IN_PARTS = {"capture_scalar_outputs": False, "suppress_errors": True}
_CHANGED_GLOBAL_INTEGER = re.compile(r"(G\[\S+) == -?\d+(?![\d.])")
_copy_numbers = itertools.count()


class _Hints(list[Any]):
    """The methods for hints that Transformers adds to loggers. A set of them would not do, since
    PyTorch 2.11 writes this setting as JSON."""

    NAMES = ("warning_once", "info_once")

    def __contains__(self, method: object) -> bool:
        return getattr(method, "__name__", None) in self.NAMES


def _logging_settings() -> dict[str, Any]:
    """Messages wait for the end of the graph, where they would otherwise end it."""
    names = [
        name
        for name in ("debug", "info", "warning", *_Hints.NAMES)
        if hasattr(logging.Logger, name)
    ]
    methods = [getattr(logging.Logger, name) for name in names]
    settings: dict[str, Any] = {"reorderable_logging_functions": {warnings.warn, *methods}}
    # PyTorch 2.11 can only drop a logger's messages.
    can_wait = hasattr(_dynamo.variables.misc.DebuggingVariable, "create_reorderable")
    return settings if can_wait else settings | {"ignore_logging_functions": _Hints()}


class Compiled:
    """If `is_whole`, a call fails unless Dynamo captures it as one graph."""

    def __init__(self, function: Callable[..., Any], is_strict: bool, is_whole: bool) -> None:
        self._function = function
        self._is_strict = is_strict
        self._is_whole = is_whole
        self._compiled: Callable[..., Any] | None = None
        self._apply_settings: Any = None

    def __call__(self, *args: Any) -> Any:
        if self._compiled is None:
            settings = _SETTINGS | _logging_settings() | (_WHOLE if self._is_whole else _IN_PARTS)
            # config.patch() would take longer than a small model's step.
            self._apply_settings = _dynamo.config._make_closure_patcher(**settings)
            self._compiled = self._compile()
        restore_settings = self._apply_settings()
        try:
            with kept_whole(RECURRENT):
                return self._compiled(*args)
        finally:
            restore_settings()

    def _compile(self) -> Any:
        # Dynamo keeps its captures with a function's code, so each module gets a copy of that.
        name = f"{self._function.__name__}_{next(_copy_numbers)}"
        code = self._function.__code__.replace(co_name=name)
        weakref.finalize(self, _dynamo.eval_frame.remove_from_cache, code)
        is_strict, is_whole = self._is_strict, self._is_whole

        def tenon(graph: Any, examples: Any) -> Any:
            if is_whole:
                require_known_sizes(graph.graph)
            return compile_graph(graph, examples, options={"strict": is_strict})

        # After PyTorch 2.11, one model's captures need not count against another's limit.
        can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters
        return _dynamo.optimize(
            tenon,
            error_on_graph_break=is_whole,
            guard_fail_fn=_free_changed_integers,
            **({"isolate_recompiles": True} if can_isolate else {}),
        )(types.FunctionType(code, self._function.__globals__))


def _free_changed_integers(failure: Any) -> None:
    """Dynamo frees any other number that it sees change, but captures again for a global int."""
    config = torch.compiler.config
    for source in _CHANGED_GLOBAL_INTEGER.findall(failure.reason):
        pattern = re.escape(source) + "$"
        if pattern not in config.dynamic_sources.split(","):
            config.dynamic_sources += f",{pattern}"


def is_from_capture(error: Exception) -> bool:
    """Then none of the function's code has run. Such an error may be of any type."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    is_dynamos = isinstance(error, _dynamo.exc.TorchDynamoException)
    return is_dynamos or _dynamo.convert_frame.__file__ in files


def reason_for_failure(error: Exception) -> str:
    """For an error from a capture. A refusal by the back end is raised instead."""
    inner = getattr(error, "inner_exception", None)
    if isinstance(inner, CaptureError):
        raise inner from None
    if isinstance(inner, SizeFromDataError):
        return str(inner)
    description = str(error) if inner is None else f"{type(inner).__name__}: {inner}"
    return reason_for_break(description, getattr(error, "real_stack", None) or [])


@contextlib.contextmanager
def _without_advice() -> Iterator[None]:
    """Dynamo logs a page for some breaks, about settings that are not the user's to change here."""

    def is_no_advice(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING

    loggers = [_dynamo.convert_frame.log, _dynamo.variables.tensor.log]
    for logger in loggers:
        logger.addFilter(is_no_advice)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_no_advice)


@contextlib.contextmanager
def noting_breaks(reasons: dict[str, None]) -> Iterator[None]:
    """Dynamo tells a back end nothing of code from which it gets no graph."""
    start, known = time.time(), len(_dynamo.graph_break_reasons)
    with _without_advice():
        yield
    for each in _dynamo.graph_break_reasons[known:]:
        reasons[reason_for_break(each.reason, each.user_stack)] = None
    for each in _dynamo.utils.get_compilation_metrics():
        # A module inside tells of its own tries as a whole.
        is_own = each.co_filename.endswith("_capture.py") and each.co_name.startswith("_call_")
        if each.fail_reason and (each.start_time or 0) >= start and not is_own:
            file = each.fail_user_frame_filename or each.co_filename
            line = each.fail_user_frame_lineno or each.co_firstlineno
            frame = traceback.FrameSummary(file, line, each.co_name)
            reasons[reason_for_break(each.fail_reason, [frame])] = None
