"""Packages that were written for ONNX Runtime, unchanged, on it and on Tenon."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon
from graphs import assert_close, make_model, normal
from programs import NO_NETWORK, ROOT
from zoo.environments import client_python

pytestmark = pytest.mark.models

SCRIPT = Path(__file__).with_name("run_client.py")


def execute(*arguments, inside=(), **settings):
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths} | settings
    result = subprocess.run(
        [*inside, client_python(), *arguments], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture
def on_both(tmp_path):
    """Checks that Tenon did the work, and that it agrees with ONNX Runtime. Returns its results."""

    def compare(client, runtime="replaced", tolerance=1e-4):
        execute(SCRIPT, client, "ort", tmp_path)
        preload = {"LD_PRELOAD": tenon.library_path()} if runtime == "preloaded" else {}
        execute(SCRIPT, client, runtime, tmp_path, **preload)
        theirs, ours = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("ort", runtime))
        assert theirs.pop("steps") == 0
        assert ours.pop("steps") > 0
        for name, expected in theirs.items():
            if expected.dtype.kind == "f":
                assert_close(ours[name], expected, tolerance)
            else:
                np.testing.assert_array_equal(ours[name], expected)
        return ours

    return compare


def test_fastembed(on_both):
    assert on_both("fastembed")["embeddings"].shape == (3, 384)


def test_optimum_classifier(on_both):
    results = on_both("optimum_classifier")
    assert results["labels"][1:].tolist() == ["NEGATIVE", "POSITIVE"]
    np.testing.assert_array_equal(results["bound"], results["logits"])


def test_optimum_generation(on_both):
    results = on_both("optimum_generation")
    assert len(str(results["greedy"]).split()) > 15
    assert results["bound"] == results["greedy"]


def test_optimum_optimizes_and_quantizes(on_both):
    assert on_both("optimum_tools")["classes"].tolist() == [0, 1]


def test_optimum_fuses_as_much(on_both):
    assert on_both("optimum_fusions")["operators"].tolist().count("Attention") == 6


def test_piper(on_both):
    assert on_both("piper", tolerance=1e-3)["sound"].size > 40_000


def test_silero_vad(on_both):
    spans = on_both("silero_vad")["spans"]
    # The speech starts after a second.
    assert abs(spans[0, 0] - 16000) < 3000


def test_magika(on_both):
    assert on_both("magika")["labels"].tolist() == ["markdown", "toml", "cpp", "python"]


def test_rapidocr(on_both):
    assert on_both("rapidocr")["lines"].tolist() == ["Measure twice", "Cut once in 2026"]


def test_a_tokenizer_of_onnxruntime_extensions(on_both):
    results = on_both("extensions")
    np.testing.assert_array_equal(results["ids"], results["expected"])


def test_sherpa_onnx_finds_speech(on_both):
    start, length = on_both("sherpa_vad", "preloaded")["span"]
    assert abs(start - 16000) < 4000
    assert length > 30_000


def test_sherpa_onnx_speaks(on_both):
    assert on_both("sherpa_speech", "preloaded", tolerance=1e-3)["sound"].size > 30_000


def test_onnxruntime_genai(on_both):
    assert "Paris" in str(on_both("genai")["text"])


def test_ray_example(tmp_path):
    rows = normal(20_000, 6)
    model = make_model(
        "h = MatMul(x, w) y = Softmax(h)", {"x": rows}, {"w": normal(6, 3)}, shapes="batch"
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "model.onnx")
    np.save(tmp_path / "rows.npy", rows)
    execute(
        Path(__file__).with_name("on_ray_cluster.py"),
        tmp_path,
        # Ray asks the clouds' metadata addresses where it is, even with its statistics off.
        inside=NO_NETWORK,
        RAY_USAGE_STATS_ENABLED="0",
    )
    scored = np.load(tmp_path / "scored.npz")
    np.testing.assert_array_equal(scored["ids"], np.arange(len(rows)))
    (expected,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": rows})
    assert_close(scored["scores"], expected)
