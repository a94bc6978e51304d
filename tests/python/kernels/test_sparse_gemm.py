"""Matmuls and convolutions skip the zeros of their activations, which must change no bit."""

import ml_dtypes
import numpy as np
import pytest

from graphs import assert_close, check, load, make_model, normal, run

pytestmark = pytest.mark.usefixtures("instruction_set")


def mostly_zeros(*shape):
    return np.maximum(normal(*shape) - 0.6, 0)


def weights(*shape, exact_in=np.float32):
    return (normal(*shape) / 16).astype(exact_in).astype(np.float32)


def check_against_dense(body, inputs, constants):
    """The least float stands in for each zero. Its products with small weights round to zero."""
    check(body, inputs, constants)
    session = load(make_model(body, inputs, constants))
    filled = inputs | {"x": np.where(inputs["x"] == 0, np.float32(1e-45), inputs["x"])}
    np.testing.assert_array_equal(session.run(None, inputs)[0], session.run(None, filled)[0])


@pytest.mark.parametrize("exact_in", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("rows", "k", "columns"),
    [
        *[(1, 800, 1100), (2, 64, 128), (7, 33, 65), (13, 385, 129), (49, 1000, 200)],
        *[(270, 390, 530), (300, 47, 100), (5, 2500, 90), (31, 96, 40), (9, 130, 113)],
    ],
)
def test_matmul_with_epilogue(rows, k, columns, exact_in):
    inputs = {"x": mostly_zeros(rows, k), "r": normal(rows, columns)}
    constants = {"w": weights(k, columns, exact_in=exact_in), "b": normal(columns)}
    for last in ("Relu", "Gelu"):
        body = f"p = MatMul(x, w) q = Add(p, b) s = Add(q, r) y = {last}(s)"
        check_against_dense(body, inputs, constants)


def test_rows_and_channels_of_nothing_but_zeros():
    x = mostly_zeros(40, 900)
    x[::3], x[:, 100:600], x[7] = 0, 0, normal(900)
    constants = {"w": weights(900, 140), "b": normal(140)}
    check_against_dense("p = MatMul(x, w) y = Add(p, b)", {"x": x}, constants)


CONVOLUTIONS = {
    "pointwise": ((2, 96, 9, 9), (150, 96, 1, 1), "group = 1"),
    "strided": ((1, 48, 15, 17), (130, 48, 3, 3), "strides = [2, 2], pads = [1, 1, 1, 1]"),
    "grouped": ((1, 128, 9, 9), (256, 64, 3, 3), "group = 2, strides = [2, 2]"),
    "clipped": ((1, 64, 8, 8), (128, 64, 3, 3), "dilations = [6, 6], pads = [6, 6, 6, 6]"),
    "of a signal": ((3, 70, 50), (100, 70, 2), "pads = [1, 0]"),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    image, filters, attributes = CONVOLUTIONS[name]
    constants = {"w": weights(*filters), "b": normal(filters[0])}
    check_against_dense(f"y = Conv<{attributes}>(x, w, b)", {"x": mostly_zeros(*image)}, constants)


@pytest.mark.parametrize("exact_in", [np.float32, np.float16])
@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "y = Conv(x, w)"])
def test_zero_times_a_weight_that_is_not_finite_is_nan(body, value, exact_in):
    x, w = mostly_zeros(30, 300), weights(300, 256, exact_in=exact_in)
    x[:, 299], w[299, 255] = 0, value
    if "Conv" in body:
        found = run(body, {"x": x.T[None].copy()}, {"w": w.T[..., None].copy()})[0].T
    else:
        found = run(body, {"x": x}, {"w": w})
    assert np.isnan(found[:, 255]).all()
    assert np.isfinite(found[:, :255]).all()


def test_an_activation_that_is_not_finite_keeps_to_its_row():
    x, w = mostly_zeros(30, 300), normal(300, 256)
    x[3, 7], x[20, 299] = np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj", x, w, dtype=np.float64)
    assert_close(run("y = MatMul(x, w)", {"x": x}, {"w": w}), expected)
