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
from command import tenon_command
from graphs import make_model, normal
from programs import output_of

RUNS_ON_TENON = """
    import numpy as np
    import onnxruntime as ort
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile

    assert ort.InferenceSession is InferenceSession is tenon.InferenceSession
    assert (ort.capi._pybind_state.Fail, NoSuchFile) == (tenon.errors.Fail, tenon.errors.NoSuchFile)
    (y,) = ort.InferenceSession("affine.onnx").run(["y"], {"x": np.float32([[1, 2, 3]])})
    assert y.tolist() == [[22.5, -22]] and tenon.steps_run().on_device > 0
    assert ort.__version__ == "1.32.0" and tenon.__version__ != ort.__version__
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
        assert importlib.metadata.version("onnxruntime") == "1.32.0"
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


def test_names_that_other_packages_import(python):
    python("""
        import numpy as np, onnxruntime as ort, onnxruntime.backend.backend as backend
        from onnxruntime.capi._pybind_state import OrtValueVector

        assert backend.OnnxRuntimeBackend.supports_device("CPU")
        feeds, fetches = OrtValueVector(), OrtValueVector()
        feeds.push_back(ort.OrtValue.ortvalue_from_numpy(np.float32([[1, 2, 3]])))
        host = ort.OrtDevice.make("cpu", 0)
        session = ort.InferenceSession("affine.onnx")
        session.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["y"], fetches, [host])
        assert fetches[0].numpy().tolist() == [[22.5, -22]]

        binding = ort.capi._pybind_state.SessionIOBinding(session._sess)
        binding.bind_input("x", host, np.float32, [1, 3], feeds[0]._get_c_value().data_ptr())
        binding.bind_output("y", host)
        session._sess.run_with_iobinding(binding, None)
        assert binding.get_outputs()[0].numpy().tolist() == [[22.5, -22]]
    """)


WORKER = """
import multiprocessing, subprocess, sys
import numpy as np

def work():
    import onnxruntime as ort

    session = ort.InferenceSession("affine.onnx")
    (y,) = session.run(["y"], {"x": np.float32([[1, 2, 3]])})
    return type(session).__module__.partition(".")[0], y.tolist()

if __name__ == "__main__":
    if sys.argv[1] == "subprocess":
        subprocess.run([sys.executable, __file__, "here"], check=True)
    elif sys.argv[1] == "here":
        print(*work())
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            print(*pool.apply(work))
"""
ON_TENON = "tenon [[22.5, -22.0]]\n"


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver", "subprocess"])
def test_it_holds_in_child_processes(start, python, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    script = f"""
        import runpy, sys
        sys.argv = ["worker.py", "{start}"]
        runpy.run_path("worker.py", run_name="__main__")
    """
    assert python(script).stdout == ON_TENON


@pytest.mark.parametrize("program", [["worker.py"], ["-m", "worker"]])
@pytest.mark.parametrize("start", ["here", "spawn"])
def test_a_script_runs_unchanged(program, start, python, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    assert tenon_command(*program, start, cwd=tmp_path) == ON_TENON
    plain = output_of(sys.executable, *program, start, cwd=tmp_path)
    assert plain == ON_TENON.replace("tenon", "onnxruntime")


def test_a_script_keeps_its_status_and_its_arguments(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys; print(sys.argv[1:], file=sys.stderr); sys.exit(7)"
    )
    assert tenon_command(tmp_path / "script.py", "--help", status=7) == "['--help']\n"
    assert "no such file" in tenon_command(tmp_path / "absent.py", status=1)


def test_a_child_that_needs_no_runtime_loads_none(python):
    child = "import sys; assert not {'tenon', 'numpy'} & set(sys.modules)"
    python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)")


def test_its_optimizer_writes_the_same_file(python, tmp_path):
    body = "h = MatMul(x, w) p = Add(h, b) y = Relu(p)"
    model = make_model(body, {"x": normal(2, 8)}, {"w": normal(8, 4), "b": normal(4)})
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "model.onnx")
    script = """
        import onnx, onnxruntime as ort
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = "optimized.onnx"
        ort.InferenceSession("model.onnx", options)
        print([node.op_type for node in onnx.load("optimized.onnx").graph.node])
    """
    assert python(script).stdout == python(script, first="").stdout == "['FusedGemm']\n"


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
