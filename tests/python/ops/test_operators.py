"""Operators at old opsets, and with shapes that depend on data."""

import numpy as np
import onnxruntime
import pytest

from graphs import assert_close, floats, ints, load, make_model, normal, run


@pytest.mark.parametrize("shapes", ["fixed", "free", "unknown"])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax<axis = 1>(x)"),
        (11, "y = LogSoftmax(x)"),
        (11, "y = Softmax<axis = 3>(x)"),
        (9, "y = Slice<starts = [1, -3], ends = [99, -1], axes = [1, 3]>(x)"),
        (10, "y = Clip<min = -0.5, max = 0.25>(x)"),
        (11, "a = Unsqueeze<axes = [0, -1]>(x) y = Squeeze<axes = [0]>(a)"),
        (11, "a, y = Split<axis = 1, split = [1, 2]>(x)"),
        (11, "y = ReduceSum<axes = [1, 3], keepdims = 0>(x)"),
        (9, "y = BatchNormalization(x, v, v, v, v)"),
        (13, "y = GlobalAveragePool(x)"),
        (13, "y = Transpose(x)"),
        (13, "y = MaxPool<kernel_shape = [2, 2], strides = [3, 2], ceil_mode = 1>(x)"),
        (13, 'y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], auto_pad = "VALID">(x)'),
    ],
)
def test_agrees_with_onnx_runtime(opset, body, shapes, device):
    inputs = {"x": normal(2, 3, 4, 5)}
    model = make_model(body, inputs, {"v": floats([0.5, 1, 2])}, opset=opset, shapes=shapes)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]
    assert_close(load(model, device).run(None, inputs)[0], expected)


def test_broadcast_along_an_axis_before_opset_7():
    x, b = normal(2, 3, 4), normal(3)
    found = run("y = Add<broadcast = 1, axis = 1>(x, b)", {"x": x, "b": b}, opset=6)
    np.testing.assert_array_equal(found, x + b[:, None])


def test_cast_by_name_before_opset_6():
    found = run('y = Cast<to = "INT32">(x)', {"x": floats([1.9, -1.9])}, opset=5)
    np.testing.assert_array_equal(found, np.array([1, -1], np.int32), strict=True)


def test_shapes_may_depend_on_data(device):
    body = """longest = ReduceMax<keepdims = 0>(lengths) steps = Range(zero, longest, one)
              end = Shape(steps) cut = Slice(x, start, end) y = Neg(cut)"""
    x = normal(9, 2)
    constants = {"zero": ints(0), "one": ints(1), "start": ints([0])}
    model = make_model(body, {"x": x, "lengths": ints([1, 1])}, constants, "y steps")
    session = load(model, device)
    for lengths in ([3, 5], [7, 2], [0, 0], [3, 5]):
        y, steps = session.run(None, {"x": x, "lengths": ints(lengths)})
        np.testing.assert_array_equal(y, -x[: max(lengths)])
        np.testing.assert_array_equal(steps, np.arange(max(lengths)))


def test_axes_with_one_name_may_differ():
    inputs = {"a": normal(2, 3), "b": normal(5, 3)}
    body = "c = Concat<axis = 0>(a, b) y = Shape(c)"
    np.testing.assert_array_equal(run(body, inputs, shapes="batch"), [7, 3])


def test_zero_in_a_computed_shape_copies_the_size():
    inputs = {"x": normal(2, 3), "like": normal(0, 3)}
    body = "s = Shape(like) r = Reshape(x, s) y = Shape(r)"
    np.testing.assert_array_equal(run(body, inputs, shapes="free"), [2, 3])


def test_float_to_integer_is_defined_everywhere(device):
    x = floats([np.nan, np.inf, -np.inf, 1e30, -2.9])
    found = run("y = Cast<to = 7>(x)", {"x": x}, device=device)
    np.testing.assert_array_equal(found, [0, 2**63 - 1, -(2**63), 2**63 - 1, -2])
