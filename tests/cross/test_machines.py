"""On each machine: the C++ tests, the Python tests' small models, and a real model."""

import os
import re
import sys
from collections import Counter

import numpy as np
import pytest

from case_files import Failure, read_results
from graphs import assert_close
from programs import ROOT
from real_model import minilm_feed, minilm_file
from targets import HOST, MACHINES, WEB, execute, needs

#: The tests whose runs are replayed: those of operators, rewrites and fast kernels.
RECORDED = ["faults", "files/test_errors.py", "kernels", "ops", "passes"]
#: Of the largest value. x86's own instruction sets, with and without FMA, are as far apart.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}
#: These models let a CPU with byte products round their inputs, and have that test's tolerance.
MAY_ROUND = "test_only_level_4_rounds"
NOT_IMPLEMENTED = 4
#: A cross build has none of these libraries, and says so.
LEFT_OUT = re.compile("RE2|utf8proc|this build cannot decode|decoding .* needs")


@pytest.fixture(params=[pytest.param(m, id=m.name, marks=needs(m.target)) for m in MACHINES])
def machine(request):
    return request.param


def test_cpp_tests(machine):
    # The kernels for the GPU are compiled by `make test`.
    left_out = ["*Compile*"]
    if machine is WEB:
        # It has no threads.
        left_out += ["ThreadPool.Wakes*", "Concurrency.*", "*Callers*", "*Threads*"]
    report = machine.run("tenon_tests", f"--gtest_filter=-{':'.join(left_out)}")
    passed = int(re.search(r"PASSED +\] (\d+)", report)[1])
    print(f"\n{machine.name}: {passed} C++ tests passed")
    assert passed > 20


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    file = tmp_path_factory.mktemp("replay") / "cases"
    folders = [str(ROOT / "tests" / "cross"), *sys.path]
    tests = [f"tests/python/{name}" for name in RECORDED]
    execute(
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "record_runs",
        f"--record={file}",
        *tests,
        # Its models are the standard's again.
        "--ignore=tests/python/ops/test_open_shapes.py",
        cwd=ROOT,
        settings={"PYTHONPATH": os.pathsep.join(folders)},
    )
    return file


def replay(machine, cases):
    file = cases.with_name(machine.name)
    description = machine.run("tenon_replay", cases, file)
    assert description.strip().endswith(machine.instruction_set or "")
    return read_results(file)


@pytest.fixture(scope="module")
def host_results(cases):
    return replay(HOST, cases)


def assert_same(found, expected, tolerances):
    assert type(found) is type(expected), found if isinstance(found, Failure) else expected
    if isinstance(expected, Failure):
        assert found.code == expected.code, found.message
    elif isinstance(expected, list):
        for item, expected_item in zip(found, expected, strict=True):
            assert_same(item, expected_item, tolerances)
    elif expected is not None:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.name in tolerances:
            assert_close(found, expected, tolerances[expected.dtype.name])
        elif expected.dtype.name.startswith("float"):
            np.testing.assert_array_equal(found.astype(float), expected.astype(float))
        else:
            np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_small_models(machine, cases, host_results):
    results = replay(machine, cases)
    assert results.keys() == host_results.keys()
    tally = Counter()
    differences = []
    for name, expected in host_results.items():
        found = results[name]
        if isinstance(found, Failure) and LEFT_OUT.search(found.message):
            assert found.code == NOT_IMPLEMENTED
            tally["need a library that is left out"] += 1
            continue
        try:
            assert_same(found, expected, {"float32": 0.01} if MAY_ROUND in name else TOLERANCES)
            tally["fail alike" if isinstance(expected, Failure) else "agree"] += 1
        except AssertionError as error:
            differences.append(f"{name}: {' '.join(str(error).split())[:400]}")
    print(
        f"\n{machine.name}: of {len(results)} runs,",
        ", ".join(f"{n} {w}" for w, n in tally.items()),
    )
    assert not differences, "\n".join(differences)
    assert tally["agree"] > 4000


def test_real_model(machine, tmp_path):
    if machine is WEB:
        pytest.skip("test_web.py runs it, through the package")
    folder = tmp_path / "größe 模型 🪚"
    folder.mkdir()
    (folder / "модель.onnx").symlink_to(minilm_file())
    np.savez(folder / "είσοδος.npz", **minilm_feed())

    def hidden_state(where):
        output = folder / where.name
        where.run(
            "tenon", "run", folder / "модель.onnx", "-i", folder / "είσοδος.npz", "-o", output
        )
        return np.load(output / "last_hidden_state.npy")

    found, expected = hidden_state(machine), hidden_state(HOST)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    print(f"\n{machine.name}: MiniLM differs by {error:.1e}")
    assert_close(found, expected)
