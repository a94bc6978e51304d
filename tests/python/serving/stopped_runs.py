"""One run in a fresh process, under a memory limit, and stopped if it takes too long."""

import ctypes
import multiprocessing
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from probes import status_bytes

import tenon

M_MMAP_THRESHOLD = -3


def bytes_in(value):
    if isinstance(value, np.ndarray):
        # A string has its place in a list, and its text.
        return value.size * (32 if value.dtype.hasobject else value.itemsize)
    if isinstance(value, dict):
        return 32 * len(value)
    return sum(map(bytes_in, value)) if isinstance(value, list) else 0


@dataclass
class Outcome:
    error: str
    #: CPU time of the whole run, and from the request to stop it.
    seconds: float
    lag: float
    #: How far resident memory rose, apart from Python's copies of strings and maps.
    peak: int


def copied_bytes(value):
    if isinstance(value, np.ndarray):
        return 3 * bytes_in(value) if value.dtype.hasobject else 0
    return sum(map(copied_bytes, value)) if isinstance(value, list) else 4 * bytes_in(value)


def run_until_stopped(model, feed, limit, seconds):
    # A run that cannot be stopped ends with its process.
    signal.alarm(20)
    session = tenon.InferenceSession(model, tenon.SessionOptions(1, memory_limit=limit))
    options, ended, stops = tenon.RunOptions(), threading.Event(), []
    # Otherwise malloc keeps freed blocks, which are not the run's.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**20)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    anonymous, of_files = status_bytes("RssAnon"), status_bytes("RssFile")
    start = time.process_time()

    def stop():
        while not ended.wait(0.001) and time.process_time() < start + seconds:
            pass
        stops.append(time.process_time())
        options.terminate = True

    thread = threading.Thread(target=stop)
    thread.start()
    try:
        outputs, message = session.run(None, feed, options), ""
    except tenon.errors.Error as error:
        outputs, message = [], str(error)
    end = time.process_time()
    ended.set()
    thread.join()
    peak = status_bytes("VmHWM") - anonymous - max(of_files, status_bytes("RssFile"))
    return Outcome(
        message, end - start, end - stops[0], peak - copied_bytes([*feed.values(), outputs])
    )


def measure(model, feed, limit, seconds):
    """A child of the test's own process would inherit its heap, whose holes blur the peak."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tenon", "tenon.training"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(
            run_until_stopped, model.SerializeToString(), feed, limit, seconds
        ).result()
