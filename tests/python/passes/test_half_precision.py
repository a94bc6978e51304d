"""float16 and bfloat16, which the CPU widens to run on its float32 kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from graphs import assert_close, ints, normal, reference_outputs, run

pytestmark = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def assert_same_bits(found, expected):
    """But any NaN is as good as another."""
    is_nan = np.isnan(expected.astype(np.float32))
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(np.isnan(found.astype(np.float32)), is_nan)
    assert found[~is_nan].tobytes() == expected[~is_nan].tobytes()


def test_every_value_widens_exactly(device, dtype):
    x = every_value(dtype)
    assert_same_bits(run("y = Cast<to = 1>(x)", {"x": x}, device=device), x.astype(np.float32))


def test_narrowing_at_and_beside_every_tie(device, dtype):
    with np.errstate(all="ignore"):
        values = every_value(dtype).astype(np.float64)
        ties = np.append((values[:-1] + values[1:]) / 2, [65520, 3.4e38]).astype(np.float32)
        x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
        x = x.astype(np.float32)
        expected = x.astype(dtype)
    body = f"y = Cast<to = {helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>(x)"
    assert_same_bits(run(body, {"x": x}, device=device), expected)


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm = [0, 1, 3, 2]>(x) p = MatMul(x, t) y = Relu(p)",
        "s = Slice(x, last, first, rows, back) y = MatMul(s, w)",
        "s = Slice(x, last, first, batch, back) p = MatMul(s, w) y = Add(p, x)",
        "s = Slice(x, last, last, columns) t = Slice(w, last, last, batch) y = MatMul(s, t)",
        """q = Transpose<perm = [0, 2, 1, 3]>(x) k = Transpose<perm = [0, 2, 3, 1]>(x)
           s = MatMul(q, k) p = Softmax(s) o = MatMul(p, q)
           y = Transpose<perm = [0, 2, 1, 3]>(o)""",
        "y = ReduceMean(x, rows)",
        "y = MaxPool<kernel_shape = [2, 3]>(x)",
        "t = Transpose<perm = [1, 0, 2, 3]>(x) s = Slice(t, last, first, columns, back) y = Abs(s)",
    ],
)
def test_operands_of_any_layout(device, dtype, body):
    inputs = {"x": (normal(3, 4, 21, 20) / 4).astype(dtype), "w": normal(20, 20).astype(dtype)}
    numbers = {"last": -1, "first": -99, "back": -1, "batch": 0, "rows": 2, "columns": 3}
    constants = {name: ints([number]) for name, number in numbers.items()}
    exact = {name: array.astype(np.float64) for name, array in inputs.items()}
    (expected,) = reference_outputs(body, exact, constants)
    found = run(body, inputs, constants, device)
    assert_close(found, expected, 2 * float(ml_dtypes.finfo(dtype).eps))


def test_the_cpu_stays_in_float32_between_steps(dtype):
    inputs = {"x": normal(5, 20).astype(dtype)}
    constants = {"w": normal(20, 20).astype(dtype), "b": normal(20).astype(dtype)}
    body = """p = MatMul(x, w)  a = Add(p, b)  t = Transpose(a)  s = Softmax(t)  u = Transpose(s)
              y = MatMul(u, w)"""
    widened = [
        {name: array.astype(np.float32) for name, array in arrays.items()}
        for arrays in (inputs, constants)
    ]
    assert_same_bits(run(body, inputs, constants), run(body, *widened).astype(dtype))


def test_a_cast_in_the_file_still_rounds(dtype):
    x, w = normal(5, 20), np.eye(20, dtype=dtype)
    number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    body = f"h = Cast<to = {number}>(x)  p = MatMul(h, w)  y = Cast<to = 1>(p)"
    assert_same_bits(run(body, {"x": x}, {"w": w}), x.astype(dtype).astype(np.float32))
