"""The caller's floating-point mode, and denormal numbers."""

import contextlib
import ctypes
import platform
import time

import numpy as np
import pytest
from model_kinds import KINDS, network_to_train, save, weights
from probes import bits_of

import tenon
from graphs import floats, load, make_model, normal
from tenon.training import Trainer

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it knows x86's MXCSR")

TINY = np.float32(2.0**-135)
FLAGS = 0x3F
#: Values of MXCSR.
MODES = {"upward": 0x5F80, "towards zero": 0x7F80, "flushing": 0x9FC0, "trapping": 0x1900}


def environment():
    """glibc's fenv_t, whose last word is MXCSR."""
    words = (ctypes.c_uint32 * 8)()
    ctypes.CDLL(None).fegetenv(words)
    return words


@contextlib.contextmanager
def in_mode(name):
    saved, changed = environment(), environment()
    changed[7] = MODES[name]
    ctypes.CDLL(None).fesetenv(changed)
    try:
        yield
        found = environment()[7]
    finally:
        ctypes.CDLL(None).fesetenv(saved)
    assert found & ~FLAGS == MODES[name]


def with_entry(model, value, threads=3):
    options = tenon.SessionOptions(threads)
    if value is not None:
        options.add_session_config_entry("session.set_denormal_as_zero", value)
    return tenon.InferenceSession(model.SerializeToString(), options)


def result_of(body, x, constants=None, entry=None):
    return with_entry(make_model(body, {"x": x}, constants), entry).run(None, {"x": x})[0]


@pytest.mark.parametrize("mode", MODES)
class TestTheCallersMode:
    @pytest.mark.parametrize("kind", KINDS)
    def test_is_left_as_found_and_changes_no_result(self, device, kind, mode):
        model, feed = KINDS[kind]()
        expected = bits_of(load(model, device, threads=3).run(None, feed))
        with in_mode(mode):
            session = load(model, device, threads=3)
            found = session.run(None, feed)
            with pytest.raises(tenon.errors.InvalidArgument):
                session.run(None, {})
        assert bits_of(found) == expected

    def test_does_not_reach_infinities_and_denormals(self, mode):
        feed = {"x": floats([0, -1, 3e38, TINY])}
        model = make_model("a = Log(x) b = Add(x, x) y = Concat<axis=0>(a, b)", feed)
        with in_mode(mode):
            found = load(model).run(None, feed)[0]
        np.testing.assert_array_equal(found[[0, 1, 6, 7]], [-np.inf, np.nan, np.inf, 2 * TINY])

    def test_in_training_and_conversion(self, tmp_path, mode):
        model, feed = network_to_train()
        path = save(tmp_path, model, feed)

        def results():
            trainer = Trainer(path)
            trainer.step(feed)
            tenon.convert(path, tmp_path / "out.onnx", quantize="int8")
            return bits_of(trainer.weights().values()), (tmp_path / "out.onnx").read_bytes()

        expected = results()
        with in_mode(mode):
            found = results()
        assert found == expected


@pytest.mark.usefixtures("instruction_set")
class TestDenormals:
    @pytest.mark.parametrize(
        ("body", "expected"),
        [
            ("y = Transpose(x)", TINY),
            ("y = Add(x, x)", 2 * TINY),
            ("y = Relu(x)", TINY),
            ("y = ReduceSum(x)", 64 * TINY),
            ("y = Div(x, x)", 1),
            ("y = Sign(x)", 1),
            ("y = Ceil(x)", 1),
            ("y = Cast<to=9>(x)", 1),
            ("y = Cast<to=11>(x)", TINY),
            ("s = Add(x, x) y = Sqrt(s)", 2.0**-67),
            ("y = Log(x)", np.log(TINY)),
            ("l = Log(x) y = Exp(l)", TINY),
        ],
    )
    def test_are_kept(self, body, expected):
        found = result_of(body, np.full(64, TINY))
        np.testing.assert_allclose(found.astype(np.float64), np.float64(expected), rtol=1e-4)

    def test_a_result_may_underflow_gradually(self):
        assert (result_of("y = Mul(x, x)", np.full(64, 2.0**-70, np.float32)) == 2.0**-140).all()

    @pytest.mark.parametrize("entry", [None, "0", "1"])
    @pytest.mark.parametrize("body", ["y = MatMul(x, w)", "y = Mul(x, one)"])
    def test_in_products_on_every_thread(self, body, entry):
        constants = {"w": floats(np.eye(256)), "one": floats(np.ones(256))}
        found = result_of(body, np.full((2048, 256), TINY), constants, entry)
        assert (found == (0 if entry == "1" else TINY)).all()

    def test_flushing_reaches_every_step_and_no_other_session(self):
        x = np.full((2048, 256), TINY)
        assert (result_of("y = Log(x)", x, entry="1") == -np.inf).all()
        assert not result_of("y = Add(x, x)", x, entry="1").any()
        assert (result_of("y = Add(x, x)", x) == 2 * TINY).all()
        assert x[0, 0] + x[0, 0] > 0

    @pytest.mark.parametrize("entry", [None, "1"])
    def test_those_of_float16_are_normal_in_float32(self, entry):
        x = np.full((8, 64), 2.0**-24, np.float16)
        constants = {"w": np.eye(64, dtype=np.float16), "one": np.ones(64, np.float16)}
        for body in ["y = MatMul(x, w)", "y = Mul(x, one)"]:
            np.testing.assert_array_equal(result_of(body, x, constants, entry), x)

    @pytest.mark.parametrize("kind", KINDS)
    def test_flushing_leaves_ordinary_numbers_alone(self, kind):
        model, feed = KINDS[kind]()
        kept, *others = (
            bits_of(with_entry(model, entry).run(None, feed)) for entry in ("0", "1", None)
        )
        assert others == [kept, kept]


def test_the_gpu_keeps_denormals(gpu):
    feed = {"x": np.full(64, TINY)}
    found = load(make_model("y = Mul(x, two)", feed, {"two": floats(2)}), gpu).run(None, feed)[0]
    assert (found == 2 * TINY).all()


STEPS = {
    "y = MatMul(x, w)": {"w": (64, 64)},
    "y = Conv(x, w)": {"w": (32, 32, 3, 3)},
    "y = Conv<group=32>(x, w)": {"w": (32, 1, 3, 3)},
    "y = AveragePool<kernel_shape=[2,2]>(x)": {},
    "y = LayerNormalization(x, w)": {"w": (64,)},
    "y = Softmax(x)": {},
    "t = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)": {},
    "y = Mul(x, w)": {"w": (64,)},
    "y = Add(x, x)": {},
    "y = Gelu(x)": {},
    "y = Tanh(x)": {},
    "y = Sigmoid(x)": {},
    "y = ReduceMean(x)": {},
}


@pytest.mark.parametrize("body", STEPS)
def test_flushed_denormals_cause_no_large_slowdown(body):
    """A processor that is slow on them takes 20 to 100 times as long."""
    x = normal(1, 32, 32, 64)
    constants = {name: weights(*shape) for name, shape in STEPS[body].items()}
    session = with_entry(make_model(body, {"x": x}, constants), "1", threads=1)

    def seconds(feed):
        start = time.thread_time()
        session.run(None, feed)
        return time.thread_time() - start

    feeds = [{"x": x}, {"x": x * TINY}]
    ordinary, denormal = np.min([[seconds(feed) for feed in feeds] for _ in range(20)], axis=0)
    assert denormal < 4 * ordinary
