"""Models from Keras's own export, on TensorFlow, against Keras. Their weights are seeded."""

import os
import subprocess
import sys
import venv
import zlib
from pathlib import Path

import pytest

from programs import ROOT
from recordings import assert_reproduces, saved_runs
from runtimes import in_tenon
from zoo.model_cache import cached

pytestmark = pytest.mark.models

REQUIREMENTS = ROOT / "requirements" / "keras.txt"
SCRIPT = Path(__file__).with_name("keras_export.py")


def install_keras(folder):
    """TensorFlow restricts the versions of NumPy and protobuf, so it is kept apart."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    subprocess.check_call([*pip, "install", "--quiet", "--no-compile", "-r", REQUIREMENTS])


def keras_python():
    name = f"keras-environment-{zlib.crc32(REQUIREMENTS.read_bytes()):08x}"
    return cached(name, install_keras) / "bin" / "python"


@pytest.fixture(scope="module")
def exports():
    requirements = zlib.crc32(REQUIREMENTS.read_bytes())

    def export(folder):
        settings = {"PYTHONPATH": str(ROOT), "KERAS_BACKEND": "tensorflow"}
        subprocess.check_call([keras_python(), SCRIPT, folder], env=os.environ | settings)

    return cached(f"keras-{zlib.crc32(SCRIPT.read_bytes(), requirements):08x}", export)


@pytest.mark.parametrize("name", ["cnn", "lstm", "masked_bidirectional_lstm"])
def test_keras(device, exports, name):
    compute = in_tenon(device, exports / name / "model.onnx")
    assert_reproduces(compute, saved_runs(exports / name), f"Keras {name}")
