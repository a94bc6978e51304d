"""The blocks of docs/deploying.md run as they stand."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import tenon_command
from graphs import assert_close, load, make_model, normal
from manual import BLOCK, text_of
from programs import ROOT

GUIDE = text_of("deploying")


def follow_the_steps():
    scope = {}
    for language, code in BLOCK.findall(GUIDE.partition("## 2.")[2]):
        if language == "python":
            exec(code, scope)
        for line in code.splitlines() if language == "sh" else []:
            tenon_command(*shlex.split(line.removeprefix("tenon ")))
    original = load("model.onnx")
    feed = {original.get_inputs()[0].name: np.load("samples.npz")["arr_0"]}
    assert_close(scope["outputs"][0], original.run(None, feed)[0], 0.05)
    np.testing.assert_array_equal(np.load(next(Path("results").iterdir())), scope["outputs"][0])
    assert "MatMulInteger" in [node.op_type for node in onnx.load("fast.onnx").graph.node]


def test_the_steps_after_the_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = normal(100, 64)
    np.savez("samples.npz", samples)
    model = make_model("y = MatMul(x, w)", {"x": samples}, {"w": normal(64, 10)}, shapes="batch")
    onnx.save(model, "model.onnx")
    follow_the_steps()


@pytest.mark.models
@pytest.mark.parametrize("framework", ["PyTorch", "Keras", "scikit-learn"])
def test_from_the_export_on(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "tests" / "python" / "whole_models")
    from test_keras_models import keras_python

    _, code = BLOCK.search(GUIDE.partition(f"### {framework}")[2]).groups()
    python = keras_python() if framework == "Keras" else sys.executable
    subprocess.check_call([python, "-c", code], env=os.environ | {"KERAS_BACKEND": "tensorflow"})
    follow_the_steps()
