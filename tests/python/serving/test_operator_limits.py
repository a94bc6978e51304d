"""The memory limit and `terminate` hold inside each operator."""

import ctypes
import os
import pickle
import re
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tenon
from graphs import floats, ints, make_model, normal
from large_examples import bytes_in, large_examples
from probes import status_bytes
from tenon import _core

MB = 2**20
SIZE = 32 * MB
#: For what the limit does not count: the plan, and each thread's scratch.
SPARE = 6 * MB
LAG = 0.1
M_MMAP_THRESHOLD = -3

#: These read no tensor, or stand in no graph by themselves.
NOT_LARGE = {"Constant", "DictVectorizer", "Gradient", "SequenceEmpty"}
OPERATORS = sorted(
    {
        each.name
        for each in _core.supported_operators()
        if each.domain != "com.microsoft" or each.form != _core.Form.expanded
    }
    - NOT_LARGE
    | {"MatMulNBits"}
)


def in_child(work):
    """A child has a peak of its own, and can be given up on."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(20)
            os.write(writer, pickle.dumps(work()))
        except Exception as error:
            os.write(writer, pickle.dumps(error))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    assert os.waitpid(child, 0)[1] == 0, "it crashed, or could not be stopped"
    if isinstance(result := pickle.loads(answer), Exception):
        raise result
    return result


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


def run_until_stopped(session, feed, seconds):
    options, ended, stops = tenon.RunOptions(), threading.Event(), []
    # Otherwise malloc keeps freed blocks, which are not the run's.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, MB)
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
    return Outcome(message, end - start, end - stops[0], peak - copied_bytes([*feed.values(), outputs]))


def measure(model, feed, limit, seconds):
    def work():
        options = tenon.SessionOptions(1, memory_limit=limit)
        session = tenon.InferenceSession(model.SerializeToString(), options)
        return run_until_stopped(session, feed, seconds)

    return in_child(work)


def check(label, model, feed, limits, most_seconds=0.3):
    """The limits let a run fail early, late, and as a rule not at all."""
    for limit in limits:
        outcome = measure(model, feed, limit, most_seconds)
        assert re.search("^$|memory_limit|terminate|stopped", outcome.error), label
        assert outcome.peak < limit + SPARE, f"{label}: {outcome} under {limit}"
        assert outcome.lag < LAG, f"{label}: {outcome}"
    for share in (0.1, 0.5) if outcome.seconds > LAG / 2 else ():
        stopped = measure(model, feed, None, share * outcome.seconds)
        assert stopped.lag < LAG, f"{label}: {stopped}"


@pytest.mark.parametrize("is_thorough", [False, pytest.param(True, marks=pytest.mark.models)])
@pytest.mark.parametrize("operator", OPERATORS)
def test_each_operator(operator, is_thorough):
    count = 0
    for count, (label, model, feed) in enumerate(large_examples(operator, SIZE, is_thorough), 1):
        check(f"{count}. {label}", model, feed, [SIZE // 8, SIZE * 3 // 2, SIZE * 6])
    assert count > 0


def test_a_cubic_resize_is_refused_before_it_takes_its_memory():
    feed = {"x": normal(1, 1, 1, 1000)}
    model = make_model('y = Resize<mode = "cubic">(x, "", s)', feed, {"s": floats([1, 1, 1, 8000])})
    outcome = measure(model, feed, 64 * MB, 10)
    assert "memory_limit" in outcome.error
    assert outcome.peak < 64 * MB


def test_a_cubic_grid_sample_takes_only_its_result():
    feed = {"x": normal(1, 3, 1080, 1920), "grid": normal(1, 1080, 1920, 2)}
    outcome = measure(make_model('y = GridSample<mode = "cubic">(x, grid)', feed), feed, None, 10)
    assert not outcome.error
    assert outcome.peak < feed["x"].nbytes + SPARE


@pytest.mark.parametrize("operator", ["NonMaxSuppression", "Det"])
def test_a_long_search_stops(operator):
    corners = 1000 * normal(1, 60000, 2)
    body, feed = {
        "Det": ("y = Det(x)", {"x": normal(2000, 2000)}),
        "NonMaxSuppression": (
            "y = NonMaxSuppression(b, s, n)",
            {"b": np.concatenate([corners, corners + 1], 2), "s": normal(1, 1, 60000), "n": ints(60000)},
        ),
    }[operator]
    outcome = measure(make_model(body, feed), feed, None, 0.2)
    assert re.search("terminate|stopped", outcome.error)
    assert outcome.lag < LAG
