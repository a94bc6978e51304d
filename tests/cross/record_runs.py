"""A pytest plugin that writes the small models which the tests run, with their inputs, as cases."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

import case_files
import tenon

#: An emulator is some fifty times slower, so larger cases are left out.
MOST_BYTES = 400_000
MOST_RUNS_OF_A_TEST = 40
#: A test that runs once for each of these is recorded with sse4 alone.
OTHER_PLACES = {
    "baseline",
    "avx2",
    "avx512",
    "cuda",
    "avx2_vnni",
    "avx512_vnni",
    "avx512_bf16",
    "amx",
}

_names_by_run = {}


def pytest_addoption(parser):
    parser.addoption("--record", type=Path, help="the file of cases to write")


def pytest_collection_modifyitems(items):
    def places(item):
        values = item.callspec.params.values() if hasattr(item, "callspec") else []
        return {value for value in values if isinstance(value, str)}

    items[:] = [item for item in items if not places(item) & OTHER_PLACES]


@pytest.fixture(autouse=True)
def _recording(request, monkeypatch):
    plain_run = tenon.InferenceSession.run
    runs = []

    def run(session, names, feed, *rest, **options):
        results = []
        try:
            results = plain_run(session, names, feed, *rest, **options)
            return results
        finally:
            size = sum(each.nbytes for each in results if isinstance(each, np.ndarray))
            if session._model_bytes and size < MOST_BYTES and len(runs) < MOST_RUNS_OF_A_TEST:
                # Some tests give what is no tensor at all.
                with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
                    runs.append(case_files.encode_run(session._model_bytes, feed))

    monkeypatch.setattr(tenon.InferenceSession, "run", run)
    yield
    for index, each in enumerate(runs):
        if len(each) < MOST_BYTES:
            _names_by_run.setdefault(each, f"{request.node.nodeid} #{index}")


def pytest_sessionfinish(session):
    runs = {name: run for run, name in _names_by_run.items()}
    case_files.write_cases(session.config.getoption("--record"), runs)
