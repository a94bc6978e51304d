"""The onnx package's whole backend suite, through tenon.backend and at its own tolerances."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from programs import ROOT
from standard_cases import STORED_KINDS, all_cases, folder_with
from tenon import _core, backend, host_nodes, steps_run

CASES = all_cases()

_COIN = ("it expects the zeros and ones that NumPy's generator drew", "test_bernoulli")
_MASK = ("it expects the mask that NumPy's generator drew", "test_dropout")

#: The cases that depend on one particular random draw. Each has its reason, and the name of the
#: test in test_random.py that checks the distribution instead.
RANDOM = {
    "node/test_bernoulli": _COIN,
    "node/test_bernoulli_expanded": _COIN,
    "node/test_bernoulli_double": _COIN,
    "node/test_bernoulli_double_expanded": _COIN,
    "node/test_bernoulli_seed": _COIN,
    "node/test_bernoulli_seed_expanded": _COIN,
    "node/test_training_dropout": _MASK,
    "node/test_training_dropout_mask": _MASK,
    "node/test_training_dropout_default": _MASK,
    "node/test_training_dropout_default_mask": _MASK,
}

EXACT = [name for name in CASES if name not in RANDOM]

#: Where the true value is 0, these expect 1.9e-7, give or take 1e-7: the rounding of NumPy's FFT in
#: float32. The GPU transforms in float64, and is held to the true values at the same tolerances.
ROUNDED = ["node/test_dft_inverse", "node/test_dft_inverse_opset19"]


def with_true_values(case):
    ((inputs, (stored,)),) = case.data_sets
    signal = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    true = np.stack([signal.real, signal.imag], axis=-1).astype(stored.dtype)
    assert case.atol < np.abs(stored[np.abs(true) < 1e-12]).max() < 2 * case.atol
    np.testing.assert_allclose(true, stored, case.rtol, 2 * case.atol)
    return dataclasses.replace(case, data_sets=[(inputs, [true])])


def assert_same(found, expected, case, with_values=True):
    if expected is None:
        assert found is None
        return
    if isinstance(expected, list):
        assert isinstance(found, list)
        for item, expected_item in zip(found, expected, strict=True):
            assert_same(item, expected_item, case, with_values)
        return
    assert found.shape == expected.shape
    if expected.dtype.kind in "OU":
        assert found.tolist() == expected.tolist()
        return
    assert found.dtype == expected.dtype
    if with_values and expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    elif with_values:
        # The suite's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(found.astype(wide), expected.astype(wide), rtol, case.atol)


def check(case, device, with_values=True):
    """Returns where the case ran. The backend keeps TF32 off."""
    assert case.data_sets
    prepared = backend.prepare(case.model, device.upper())
    before = steps_run()
    for inputs, outputs in case.data_sets:
        assert_same(list(prepared.run(inputs)), outputs, case, with_values)
    after = steps_run()
    if after.on_host > before.on_host:
        return "wholly or partly on the host"
    if after.on_device > before.on_device:
        return "on the device, with no host step"
    return "with no step at all (shapes, constants, empty results)"


@pytest.mark.parametrize("name", EXACT)
def test_case(name, device, record_property):
    is_rounded = device == "cuda" and name in ROUNDED
    place = check(with_true_values(CASES[name]) if is_rounded else CASES[name], device)
    if device == "cuda":
        record_property("tally", f"ONNX {name.partition('/')[0]} cases on the GPU passed {place}")
        if place.startswith("on the device"):
            assert host_nodes(CASES[name].model.SerializeToString()) == []


@pytest.mark.parametrize("name", EXACT)
def test_case_folded_at_load(name):
    case = CASES[name]
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        feed = {}
        # Old files list their initialisers after the real inputs.
        for declared, value in zip(case.model.graph.input, inputs, strict=False):
            if declared.type.HasField("tensor_type"):
                model.graph.input.remove(declared)
                model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
            else:
                feed[declared.name] = value
        assert_same(list(backend.run_model(model, feed)), outputs, case)


@pytest.mark.parametrize("name", [name for name in RANDOM if name in CASES])
def test_random_case_has_the_right_types_and_shapes(name, device):
    check(CASES[name], device, with_values=False)


def test_few_cases_are_random_and_each_has_a_statistical_test():
    assert len(RANDOM) <= 15
    source = (Path(__file__).parent / "random" / "test_random.py").read_text()
    for _reason, test in RANDOM.values():
        assert f"def {test}(" in source


@pytest.mark.parametrize("kind", STORED_KINDS)
def test_stored_cases_are_present(kind):
    if folder_with(kind) is None:
        stop = pytest.fail if os.environ.get("TENON_REQUIRE_ALL_CASES") else pytest.skip
        stop(f"the {kind} cases are not here; scripts/fetch_pytorch_cases.py fetches them")
    assert any(name.startswith(kind) for name in CASES)


def test_every_operator_of_the_standard_is_there():
    standard = {(each.domain or "ai.onnx", each.name) for each in onnx.defs.get_all_schemas()}
    present = {(each.domain, each.name) for each in _core.supported_operators()}
    assert standard <= present


def test_operator_page_is_current():
    script = ROOT / "scripts" / "write_operator_page.py"
    result = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
