"""The examples, and the ways to install the package."""

import os
import socket
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import floats, make_model

ROOT = Path(__file__).parents[2]


def output_of(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def rank_sentences(**environment):
    script = ROOT / "examples" / "rank_sentences.py"
    return output_of(sys.executable, script, env=os.environ | environment)


def test_ranking_with_no_network(tmp_path):
    # A port of our own that nothing listens on stands in for an unreachable hub.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        output = rank_sentences(HF_ENDPOINT=endpoint, HF_HUB_CACHE=str(tmp_path))
    assert output.startswith("No network")
    assert "mortise and tenon" in output.split("\n1. ")[1].splitlines()[0]
    assert "Latency: " in output


@pytest.mark.models
def test_ranking_with_minilm():
    output = rank_sentences()
    assert output.startswith("Model: Xenova/all-MiniLM-L6-v2")
    best_two = output.split("\n3. ")[0]
    assert "mortise and tenon" in best_two
    assert "Glue and clamp" in best_two


@pytest.mark.models
def test_predicting_with_a_pipeline():
    output = output_of(sys.executable, ROOT / "examples" / "predict_with_pipeline.py")
    assert output.startswith("class_0, with a probability of 0.9")
    assert output.endswith("45 of 45 agree with scikit-learn\n")


@pytest.fixture
def classifier(tmp_path):
    x = floats([[1, 5, 2]])
    onnx.save(make_model("y = Softmax(x)", {"x": x}), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    return tmp_path / "model.onnx", tmp_path / "x.npy"


def test_cpp_example(classifier):
    program = ROOT / "build" / "test" / "bin" / "classify"
    if not program.exists():
        pytest.skip("the C++ example is not built; `make test` builds it")
    assert output_of(program, *classifier) == "class 1\n"


@pytest.mark.models
@pytest.mark.parametrize("source", [str(ROOT), f"git+file://{ROOT}"], ids=["folder", "git"])
def test_pip_install_into_a_clean_environment(source, classifier, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    output_of(programs / "pip", "install", "--quiet", source, cwd=tmp_path)
    model, example = classifier
    assert "float32[1,3]" in output_of(
        programs / "tenon", "run", model, "-i", example, cwd=tmp_path
    )
    script = f"import tenon; print(tenon.InferenceSession({str(model)!r}).get_inputs()[0].name)"
    assert output_of(programs / "python", "-c", script, cwd=tmp_path) == "x\n"
    script = "import ctypes, tenon; print(ctypes.CDLL(tenon.library_path()).OrtGetApiBase() != 0)"
    assert output_of(programs / "python", "-c", script, cwd=tmp_path) == "True\n"
