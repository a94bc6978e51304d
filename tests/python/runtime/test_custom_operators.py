"""Operators that the user registers."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import tenon
from graphs import floats, ints, make_model
from programs import ROOT
from tenon import errors

X = floats([1, -2, 3])


def load_with(function, model="y = my.Op(x)", device="cpu", **registration):
    model = make_model(model, {"x": X}) if isinstance(model, str) else model
    options = tenon.SessionOptions()
    options.register_operator("Op", function, domain="my", **registration)
    return tenon.InferenceSession(model.SerializeToString(), options, device=device)


def test_operator_between_others(device):
    body = "a = Neg(x) b = my.Op<times = 2>(a) y = Abs(b)"
    session = load_with(lambda x, times: np.tile(x, times), body, device)
    assert session.run(None, {"x": X})[0].tolist() == [1, 2, 3] * 2


def test_every_kind_of_attribute():
    seen = {}

    def remember(x, absent, last, **attributes):
        seen.update(attributes, absent=absent)
        return last

    simple = {"i": 1, "f": 0.5, "s": "é", "ii": [1, 2], "ff": [0.25], "ss": ["a", "b"]}
    large = np.arange(3000).astype(ml_dtypes.bfloat16)
    tensors = {"t": numpy_helper.from_array(large), "tt": [numpy_helper.from_array(ints([4]))]}
    model = make_model('y = my.Op(x, "", x)', {"x": X})
    model.graph.node[0].attribute.extend(
        helper.make_attribute(*a) for a in (simple | tensors).items()
    )
    load_with(remember, model).run(None, {"x": X})
    np.testing.assert_array_equal(seen.pop("t"), large, strict=True)
    assert [item.tolist() for item in seen.pop("tt")] == [[4]]
    assert seen == simple | {"absent": None}


def test_outputs_of_other_types():
    model = make_model("y, z = my.Op(x)", {"x": X}, outputs="y z")
    session = load_with(lambda x: (x.argmax(), x.astype(str)), model, output_types=[np.int64, str])
    assert [output.type for output in session.get_outputs()] == ["tensor(int64)", "tensor(string)"]
    y, z = session.run(None, {"x": X})
    assert (y, z.tolist()) == (2, ["1.0", "-2.0", "3.0"])


def test_function_may_keep_and_change_its_arrays():
    kept = []

    def double(x):
        x *= 2
        kept.append(x)
        return x[::-1]

    x = X.copy()
    (y,) = load_with(double).run(None, {"x": x})
    kept[0][:] = 0
    assert (x.tolist(), y.tolist()) == ([1, -2, 3], [6, -4, 2])


def test_in_a_subgraph_and_from_many_threads():
    body = "y = Scan(x) <num_scan_inputs = 1, body = g (a) => (b) { b = my.Op(a) }>"
    session = load_with(np.square, body)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: session.run(None, {"x": X * n})[0][2], range(50))
    assert list(results) == [9 * n * n for n in range(50)]


def test_exception_names_the_node_and_keeps_its_traceback():
    session = load_with(lambda x: x + {}["key"] if x[0] > 0 else x)
    with pytest.raises(errors.Fail, match='Op "y": its function raised KeyError') as caught:
        session.run(None, {"x": X})
    assert isinstance(caught.value.__cause__, KeyError)
    assert session.run(None, {"x": -X})[0].tolist() == [-1, 2, -3]


def test_interrupt_passes_through():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_with(interrupted).run(None, {"x": X})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: None, "output 0 must be an array, not NoneType"),
        (lambda x: (), "the node has 1 outputs, and its function returned 0"),
        (
            lambda x: x.astype(np.float64),
            r"returned float64\[3\] for output 0, which must be float32",
        ),
        (lambda: X, "raised TypeError"),
    ],
)
def test_wrong_result_is_refused(function, message):
    with pytest.raises(errors.Fail, match=message):
        load_with(function).run(None, {"x": X})


def test_wrong_registration_is_refused():
    with pytest.raises(errors.InvalidArgument, match="a function"):
        load_with(None)
    with pytest.raises(errors.InvalidArgument, match="must be a list"):
        load_with(abs, output_types=np.float32)
    with pytest.raises(errors.InvalidArgument, match="no element type"):
        load_with(abs, output_types=["datetime64"])
    with pytest.raises(errors.InvalidGraph, match="register it with the type of output 0"):
        load_with(abs, "y = my.Op()")
    options = load_with(abs).get_session_options()
    options.register_operator("Op", abs, domain="my")
    with pytest.raises(errors.InvalidArgument, match="registered twice"):
        tenon.InferenceSession(make_model("y = Neg(x)", {"x": X}).SerializeToString(), options)


def test_registration_holds_for_its_options_alone():
    load_with(abs)
    with pytest.raises(errors.NotImplemented, match=r'"my\.Op"'):
        tenon.InferenceSession(make_model("y = my.Op(x)", {"x": X}).SerializeToString())


def test_cycle_through_the_function_is_collected():
    class Owner:
        def compute(self, x):
            return x

    owner = Owner()
    owner.session = load_with(owner.compute)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_example():
    script = ROOT / "examples" / "custom_operator.py"
    assert subprocess.check_output([sys.executable, script], text=True) == "[1. 2. 3. 3.]\n"
