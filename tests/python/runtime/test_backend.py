"""tenon.backend, beyond the suite that test_standard.py runs through it."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import helper, numpy_helper

from graphs import assert_close, floats, make_model
from tenon import backend, errors

X = floats([[1, 2], [3, 4]])


def test_forms_of_inputs_and_outputs(device):
    model = make_model("y = Sub(x, w)", {"x": X, "w": X})
    model.graph.initializer.append(numpy_helper.from_array(2 * X, "w"))
    prepared = backend.prepare(model, device.upper())
    for inputs in (X, [X], {"x": X}):
        assert_close(prepared.run(inputs)["y"], -X)
    assert_close(backend.run_model(model, [X, X], device.upper())[0], 0 * X)
    with pytest.raises(errors.InvalidArgument, match="3 inputs were given"):
        prepared.run([X, X, X])


def test_run_node():
    clip = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_close(backend.run_node(clip, [X, floats(2)])[0], np.minimum(X, 2))
    softmax = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    assert_close(backend.run_node(softmax, [X], opset_version=11).y, np.exp(X) / np.exp(X).sum())
    assert_close(backend.run_node(softmax, {"x": X}).y, np.exp(X) / np.exp(X).sum(0))
    length = helper.make_node("SequenceLength", ["x"], ["y"])
    assert backend.run_node(length, [[X, X[0], X]]).y == 3
    with pytest.raises(errors.InvalidArgument, match="the node takes 2"):
        backend.run_node(clip, [X])


def test_supported_devices(device):
    assert backend.supports_device(device.upper())
    assert not any(map(backend.supports_device, ["TPU", "CUDA:99", "CUDA:first"]))


def test_package_does_not_import_onnx():
    script = "import sys, tenon; print('onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
