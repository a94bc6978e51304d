"""The options that steer the GPU, on their way from Python and the command to the library."""

import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest

import tenon
from graphs import make_model, normal
from tenon import _core
from tenon.providers import CPU, CUDA, choose_placement


@pytest.fixture
def model_file(tmp_path):
    model = make_model("y = MatMul(x, w)", {"x": normal(3, 8)}, {"w": normal(8, 4)})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def placement(**options):
    return choose_placement("cuda", [(CUDA, options)], None, quiet=True)


def test_defaults():
    found = placement()
    assert found.precision is _core.Precision.as_stored
    assert (found.gpu_mem_limit, found.use_cuda_graphs) == (None, True)


@pytest.mark.parametrize(
    ("given", "limit"),
    [(1 << 30, 1 << 30), ("4096", 4096), (2e9, 2 * 10**9), (2**64 - 1, None), (str(2**63), None)],
)
def test_memory_limit(given, limit):
    assert placement(gpu_mem_limit=given).gpu_mem_limit == limit


@pytest.mark.parametrize("given", [0, "0", False, "False"])
def test_graphs_can_be_turned_off(given):
    assert not placement(enable_cuda_graph=given).use_cuda_graphs


@pytest.mark.parametrize("name", ["as_stored", "float16", "bfloat16"])
def test_precision_by_name(name):
    assert placement(precision=name).precision is _core.Precision[name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "half"}, "precision is 'half'; it must be \"float16\""),
        ({"precision": 16}, "precision is 16"),
        ({"gpu_mem_limit": 0}, "positive number of bytes"),
        ({"gpu_mem_limit": -1}, "gpu_mem_limit is '-1'"),
        ({"gpu_mem_limit": "2GB"}, "gpu_mem_limit is '2GB'"),
        ({"gpu_mem_limit": 2**64}, "positive number of bytes"),
        ({"enable_cuda_graph": "maybe"}, "enable_cuda_graph is 'maybe'; it must be 0 or 1"),
    ],
)
def test_wrong_provider_option(model_file, options, message):
    with pytest.raises(tenon.errors.InvalidArgument, match=message):
        tenon.InferenceSession(model_file, providers=[(CUDA, options)])


def test_wrong_session_option(model_file):
    with pytest.raises(tenon.errors.InvalidArgument, match="precision is 'fp16'"):
        tenon.InferenceSession(model_file, tenon.SessionOptions(precision="fp16"))


def test_library_checks_the_limit(model_file):
    settings = _core.Settings()
    settings.options.gpu_mem_limit = -5
    with pytest.raises(tenon.errors.InvalidArgument, match="gpu_mem_limit is -5"):
        _core.load(model_file, settings, None)


def test_precision_on_the_cpu_warns_and_changes_nothing(model_file):
    feed = {"x": normal(3, 8)}
    with pytest.warns(RuntimeWarning, match="precision option is for the GPU"):
        session = tenon.InferenceSession(model_file, tenon.SessionOptions(precision="float16"))
    expected = tenon.InferenceSession(model_file).run(None, feed)
    np.testing.assert_array_equal(session.run(None, feed), expected)


def test_provider_options_do_not_apply_to_the_cpu(model_file):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        session = tenon.InferenceSession(model_file, None, [CPU, (CUDA, {"precision": "float16"})])
    assert session.get_providers() == [CPU]


def bench(model_file, *flags):
    command = [sys.executable, "-m", "tenon", "bench", model_file, "--runs", "3", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_flags(model_file, device):
    flags = ["--precision", "float16", "--gpu-mem-limit", "1GiB", "--no-cuda-graphs"]
    result = bench(model_file, "--device", device, *flags)
    assert result.returncode == 0, result.stderr
    assert ("precision option is for the GPU" in result.stderr) == (device == "cpu")


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--precision", "half"), ("--gpu-mem-limit", "0"), ("--gpu-mem-limit", "much")],
)
def test_wrong_flag(model_file, flag, value):
    result = bench(model_file, flag, value)
    assert result.returncode == 2
    assert flag in result.stderr
