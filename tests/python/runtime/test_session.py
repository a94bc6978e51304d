"""The Python interface, beside ONNX Runtime's."""

import os
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import tenon
from graphs import assert_close, floats, ints, load, make_model, normal

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"


@pytest.fixture
def model():
    """y = relu(x @ w) and n = -x, with a free batch."""
    body = "p = MatMul(x, w) y = Relu(p) n = Neg(x)"
    return make_model(body, {"x": normal(1, 64)}, {"w": normal(64, 32)}, "y n", shapes="batch")


@pytest.fixture
def model_file(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_descriptions_match_onnx_runtime():
    inputs = [
        helper.make_tensor_value_info("a", TensorProto.FLOAT, ["batch", None, 3]),
        helper.make_tensor_value_info("b", TensorProto.DOUBLE, []),
        helper.make_tensor_value_info("c", TensorProto.BOOL, None),
        helper.make_tensor_value_info("d", TensorProto.INT64, [2]),
    ]
    outputs = [
        helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", "length", None]),
        helper.make_tensor_value_info("z", TensorProto.INT64, None),
    ]
    model = make_model("y = Relu(a) z = Neg(d)", {}, {"d": ints([1, 2])}, outputs="")
    model.graph.input.extend(inputs)
    model.graph.output.extend(outputs)
    ours = tenon.InferenceSession(model.SerializeToString())
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), providers=[CPU])
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        described = [
            [(a.name, a.type, a.shape) for a in getattr(s, method)()] for s in (ours, theirs)
        ]
        assert described[0] == described[1]
    assert ours.get_providers() == theirs.get_providers()


@pytest.mark.parametrize("names", [None, [], ["n"], ["n", "y"]])
@pytest.mark.parametrize("source", [str, lambda path: path, lambda path: path.read_bytes()])
def test_run_matches_onnx_runtime(model_file, source, names):
    feed = {"x": normal(5, 64)}
    ours = tenon.InferenceSession(source(model_file), providers=[CPU]).run(names, feed)
    theirs = onnxruntime.InferenceSession(source(model_file), providers=[CPU]).run(names, feed)
    for found, expected in zip(ours, theirs, strict=True):
        assert found.dtype == expected.dtype
        assert_close(found, expected)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        unaligned,
        lambda x: x.astype(">f4"),
        lambda x: x.repeat(2, 1)[:, ::2],
    ],
)
def test_any_form_of_array_is_read(model, disguise):
    x = normal(3, 64)
    np.testing.assert_array_equal(load(model).run(["n"], {"x": disguise(x)})[0], -x)


def test_arrays_cross_without_copies():
    x = normal(1000, 1000)
    x.flags.writeable = False
    session = load(make_model("y = Neg(x)", {"x": x}))
    # NumPy reports its allocations to tracemalloc, and the library's own are not traced.
    tracemalloc.start()
    (y,) = session.run(None, {"x": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 100
    del session
    assert y.flags.writeable
    np.testing.assert_array_equal(y, -x)


def test_outputs_share_memory_with_nothing(device):
    x = normal(4)
    body = "a = Identity(x) b = Neg(x) c = Identity(b) d = Identity(k) e = Flatten(b)"
    session = load(make_model(body, {"x": x}, {"k": floats([1, 2])}, "a b c d e"), device)
    arrays = [x, *session.run(None, {"x": x}), *session.run(None, {"x": x})]
    for index, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in arrays[:index])
    np.testing.assert_array_equal(arrays[3], -x)


def test_initializer_listed_as_input_is_a_default(device):
    x = floats([1, 2])
    session = load(make_model("y = Add(x, b)", {"x": x, "b": x}, {"b": floats([10, 20])}), device)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], [11, 22])
    np.testing.assert_array_equal(session.run(None, {"x": x, "b": x})[0], [2, 4])


def test_many_callers_get_the_bits_of_one(model, device):
    session = load(model, device, threads=4)
    # More shapes than the cache of plans holds.
    feeds = [{"x": normal(1 + 37 * (index % 40), 64)} for index in range(160)]
    alone = [session.run(["y"], feed)[0] for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda feed: session.run(["y"], feed)[0], feeds))
    for found, expected in zip(together, alone, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_gil_is_released_while_running():
    x = normal(1500, 1500)
    session = load(
        make_model("a = MatMul(x, x) b = MatMul(a, x) y = MatMul(b, x)", {"x": x}), threads=1
    )
    runner = threading.Thread(target=session.run, args=(None, {"x": x}))
    ticks = [time.perf_counter()]
    runner.start()
    while runner.is_alive():
        time.sleep(0.001)
        ticks.append(time.perf_counter())
    assert np.diff(ticks).max() < (ticks[-1] - ticks[0]) / 2


def test_loaded_model_does_not_read_its_file(model_file, device):
    session = load(model_file, device)
    feed = {"x": normal(2, 64)}
    model_file.write_bytes(b"")
    assert np.abs(session.run(["y"], feed)[0]).sum() > 0
    with open("/proc/self/maps") as maps:
        assert str(model_file) not in maps.read()


def test_idle_pool_sleeps(model):
    load(model, threads=4).run(None, {"x": normal(4000, 64)})
    time.sleep(0.3)
    start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - start < 0.03


def test_type_stubs_are_shipped():
    from tenon import _core

    folder = os.path.dirname(_core.__file__)
    assert {"py.typed", "_core.pyi"} <= set(os.listdir(folder))


def test_unknown_provider_warns_and_is_skipped(model_file):
    with pytest.warns(RuntimeWarning, match="no provider 'CoreMLExecutionProvider'"):
        session = tenon.InferenceSession(model_file, providers=["CoreMLExecutionProvider", CPU])
    assert session.get_providers() == [CPU]


@pytest.mark.usefixtures("no_gpu")
class TestWithoutGpu:
    def test_only_the_cpu_is_available(self):
        assert tenon.get_available_providers() == [CPU]

    def test_demanding_it_is_an_error(self, model_file):
        with pytest.raises(tenon.errors.EPFail, match=r"cannot use the GPU: .*(Install|Check|Run)"):
            tenon.InferenceSession(model_file, device="cuda")

    def test_wishing_for_it_warns_once(self, model_file, monkeypatch):
        monkeypatch.setattr(tenon.providers, "_warned", set())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tenon.InferenceSession(model_file, providers=[CUDA, CPU])
            session = tenon.InferenceSession(model_file, providers=[(CUDA, {"device_id": "0"})])
        (warning,) = caught
        assert "runs on the CPU: " in str(warning.message)
        assert warning.filename == __file__
        assert session.get_providers() == [CPU]
        assert session.run(["y"], {"x": normal(1, 64)})[0].shape == (1, 32)


@pytest.mark.usefixtures("gpu")
class TestWithGpu:
    def test_first_provider_decides(self, model_file):
        assert tenon.get_available_providers() == [CUDA, CPU]
        for wished, used in [([CUDA], [CUDA, CPU]), ([CPU, CUDA], [CPU]), (None, [CPU])]:
            assert tenon.InferenceSession(model_file, providers=wished).get_providers() == used

    def test_missing_card_is_named(self, model_file):
        with pytest.raises(tenon.errors.EPFail, match="there is no card 99"):
            tenon.InferenceSession(model_file, device="cuda:99")

    def test_tf32_is_on_unless_turned_off(self):
        x, w = normal(512, 512), normal(512, 512)
        model = make_model("y = MatMul(x, w)", {"x": x}, {"w": w}).SerializeToString()
        exact = x.astype(np.float64) @ w

        def error(**options):
            session = tenon.InferenceSession(model, None, [CUDA], [options])
            return np.linalg.norm(session.run(None, {"x": x})[0] - exact) / np.linalg.norm(exact)

        assert error(use_tf32="0") < 1e-6
        assert 1e-5 < error() < 1e-3
