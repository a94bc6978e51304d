"""The threads of `run_async`."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


@functools.cache
def _executor(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), "tenon")


def start(job: Callable[[], object]) -> None:
    """The interpreter waits for the job before it exits. An exception from it is logged."""
    _executor(os.getpid()).submit(job).add_done_callback(Future.result)
