"""replace_onnxruntime(). It changes its process for good, so each test starts another."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import ort_models
import tenon
from graphs import make_model, normal

RUNS_ON_TENON = """
    import numpy as np
    import onnxruntime as ort
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile

    assert ort.InferenceSession is InferenceSession is tenon.InferenceSession
    assert (ort.capi._pybind_state.Fail, NoSuchFile) == (tenon.errors.Fail, tenon.errors.NoSuchFile)
    (y,) = ort.InferenceSession("affine.onnx").run(["y"], {"x": np.float32([[1, 2, 3]])})
    assert y.tolist() == [[22.5, -22]] and tenon.steps_run().on_device > 0
    assert ort.__version__ == "1.30.0" and tenon.__version__ != ort.__version__
"""
NOT_LOADED = """
    assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""


@pytest.fixture
def python(tmp_path):
    onnx.save(ort_models.affine(), tmp_path / "affine.onnx")

    def run(*parts, first="import tenon; tenon.replace_onnxruntime()", flags=(), **settings):
        code = "\n".join([first, *map(textwrap.dedent, parts)])
        command = [sys.executable, *flags, "-c", code]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result

    return run


def test_with_onnx_runtime_installed(python):
    assert python("tenon.replace_onnxruntime()", RUNS_ON_TENON, NOT_LOADED).stderr == ""


def test_without_it(python, tmp_path):
    packages = tmp_path / "packages"
    packages.mkdir()
    for module in (tenon, np, ml_dtypes):
        folder = Path(module.__file__).parent
        (packages / folder.name).symlink_to(folder)
    first = """import importlib.metadata, importlib.util, tenon
assert importlib.util.find_spec("onnxruntime") is None
tenon.replace_onnxruntime()"""
    found_by_probes = """
        assert importlib.util.find_spec("onnxruntime") is not None
        assert importlib.metadata.version("onnxruntime") == "1.30.0"
        assert importlib.util.find_spec("onnxruntime.quantization") is None
        assert not hasattr(ort.capi._pybind_state, "quantize_matmul_4bits")
    """
    python(RUNS_ON_TENON, found_by_probes, first=first, flags=["-S"], PYTHONPATH=str(packages))


def test_too_late_is_reported(python):
    first = "import onnxruntime.quantization, tenon; tenon.replace_onnxruntime()"
    assert "ONNX Runtime is imported already" in python(RUNS_ON_TENON, first=first).stderr


def test_backend(python):
    python("""
        import numpy as np, onnx, onnxruntime.backend as backend
        assert backend.supports_device("CPU")
        y, _ = backend.run(onnx.load("affine.onnx"), np.float32([[1, 2, 3]]))
        assert y.tolist() == [[22.5, -22]] and tenon.steps_run().on_device > 0
    """)


def test_its_quantizer_calibrates_on_tenon(python, tmp_path):
    """The same script writes the same model on both runtimes. Its numbers are small integers."""
    x = np.arange(64, dtype=np.float32).reshape(2, 32) % 7
    model = make_model(
        "p = MatMul(x, w) y = Relu(p)", {"x": x}, {"w": np.round(4 * normal(32, 16))}
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    script = """
        import hashlib, numpy as np, tenon
        from onnxruntime import quantization
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits

        class Reader(quantization.CalibrationDataReader):
            samples = iter([{"x": np.load("x.npy")}])

            def get_next(self):
                return next(self.samples, None)

        quantization.quantize_static("model.onnx", "small.onnx", Reader())
        print(tenon.steps_run().on_device > 0, callable(quantize_matmul_4bits))
        print(hashlib.sha256(open("small.onnx", "rb").read()).hexdigest())
    """
    ours = python(script, RUNS_ON_TENON).stdout.splitlines()
    theirs = python(script, first="").stdout.splitlines()
    assert (ours[0], theirs[0]) == ("True True", "False True")
    assert ours[1] == theirs[1]


def test_set_seed(python, tmp_path):
    onnx.save(make_model("y = RandomNormal<shape = [4]>()", {}), tmp_path / "random.onnx")
    python("""
        import onnxruntime as ort

        def draws(seed):
            ort.set_seed(seed)
            session = ort.InferenceSession("random.onnx")
            return [session.run(None, {})[0].tolist() for _ in range(2)]

        first = draws(1)
        assert first == draws(1) != draws(2) and first[0] != first[1]
    """)
