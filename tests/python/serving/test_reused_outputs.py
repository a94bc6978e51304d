"""A large output that the caller has dropped serves a later run, and no other does."""

import resource

import numpy as np

from graphs import load, make_model

ROWS = 10_000


def doubling():
    x = np.ones((ROWS, 1024), np.float32)
    return load(make_model("y = Add(x, x)", {"x": x}, shapes="batch"), threads=1), x


def test_a_run_faults_no_pages_in_while_its_output_grows():
    session, x = doubling()
    for _ in range(2):
        session.run(None, {"x": x[:-10]})
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for rows in range(ROWS - 10, ROWS):
        session.run(None, {"x": x[:rows]})
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 100


def test_an_output_that_is_held_stays_as_it_is():
    session, x = doubling()
    held = {}
    for number in range(12):
        (y,) = session.run(None, {"x": x[:100] * number})
        if number % 3 == 0:
            held[number] = y[50:]
    del session
    for number, part in held.items():
        np.testing.assert_array_equal(part, 2 * number)
