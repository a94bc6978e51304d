"""Where it can, each test here runs on Tenon and on ONNX Runtime."""

import onnxruntime
import pytest

import ort_models
import tenon


@pytest.fixture(params=[tenon, onnxruntime], ids=["tenon", "ort"])
def ort(request):
    return request.param


@pytest.fixture(autouse=True)
def _models_here(tmp_path, monkeypatch):
    ort_models.save_all(tmp_path)
    monkeypatch.chdir(tmp_path)
