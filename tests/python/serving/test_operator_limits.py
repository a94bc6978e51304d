"""The memory limit and `terminate` hold inside each operator."""

import re

import numpy as np
import pytest
from large_examples import large_examples
from stopped_runs import measure

from graphs import floats, ints, make_model, normal
from tenon import _core

MB = 2**20
SIZE = 32 * MB
#: For what the limit does not count: the plan, and each thread's scratch.
SPARE = 6 * MB
LAG = 0.1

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


def measure_lag(*arguments):
    """A virtual machine may stall once on fresh pages. A loop that cannot stop is late again."""
    outcome = measure(*arguments)
    return outcome if outcome.lag < LAG else measure(*arguments)


def check(label, model, feed, limits, most_seconds=0.3):
    """The limits let a run fail early, late, and as a rule not at all."""
    for limit in limits:
        outcome = measure_lag(model, feed, limit, most_seconds)
        assert re.search("^$|memory_limit|terminate|stopped", outcome.error), label
        assert outcome.peak < limit + SPARE, f"{label}: {outcome} under {limit}"
        assert outcome.lag < LAG, f"{label}: {outcome}"
    for share in (0.1, 0.5) if outcome.seconds > LAG / 2 else ():
        stopped = measure_lag(model, feed, None, share * outcome.seconds)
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
            {
                "b": np.concatenate([corners, corners + 1], 2),
                "s": normal(1, 1, 60000),
                "n": ints(60000),
            },
        ),
    }[operator]
    outcome = measure(make_model(body, feed), feed, None, 0.2)
    assert re.search("terminate|stopped", outcome.error)
    assert outcome.lag < LAG
