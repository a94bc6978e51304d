"""Models from Keras's own export, on TensorFlow, against Keras. Their weights are seeded."""

from pathlib import Path

import pytest

from recordings import assert_reproduces, saved_runs
from runtimes import in_tenon
from zoo.environments import keras_exports

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def exports():
    return keras_exports(Path(__file__).with_name("keras_export.py"))


@pytest.mark.parametrize("name", ["cnn", "lstm", "masked_bidirectional_lstm"])
def test_keras(device, exports, name):
    compute = in_tenon(device, exports / name / "model.onnx")
    assert_reproduces(compute, saved_runs(exports / name), f"Keras {name}")
