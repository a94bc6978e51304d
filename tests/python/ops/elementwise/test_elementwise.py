"""Element-wise operators where the standard's own cases do not reach: extremes and old opsets."""

import numpy as np
import pytest

from graphs import assert_close, floats, ints, normal, run
from tenon.errors import Error

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
SPECIAL = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan]


def softplus(x):
    return np.logaddexp(x, 0)


def elu(x):
    return np.where(x < 0, np.expm1(x), x)


FUNCTIONS = {
    **{
        name: getattr(np, name.lower())
        for name in ["Sin", "Cos", "Tan", "Sinh", "Cosh", "Log", "Log1p", "Expm1", "Sign"]
    },
    **{
        f"A{name}": getattr(np, f"arc{name}")
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    "Softplus": softplus,
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Elu": elu,
    "Celu<alpha = 2.0>": lambda x: np.where(x < 0, 2 * elu(x / 2), x),
    "Selu<alpha = 1.0, gamma = 0.5>": lambda x: elu(x) / 2,
    "ThresholdedRelu": lambda x: np.where(x > 1, x, 0),
    "Shrink<bias = 0.25>": lambda x: np.where(np.abs(x) > 0.5, x - np.sign(x) / 4, 0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_accurate_at_every_magnitude(target, name):
    sizes = np.geomspace(1e-45, 3e38, 5000)
    x = floats([*sizes, *-sizes, *np.linspace(-3, 3, 6001), *np.arange(6000) * np.pi / 2, *SPECIAL])
    with np.errstate(all="ignore"):
        expected = floats(FUNCTIONS[name](x.astype(np.float64)))
    found = run(f"y = {name}(x)", {"x": x}, device=target, opset=29)
    np.testing.assert_allclose(found, expected, rtol=6e-7, atol=2e-43)


@pytest.mark.parametrize("name", ["Expm1", "Log1p", "Sin", "Tan", "Asinh"])
def test_zero_keeps_its_sign(target, name):
    found = run(f"y = {name}(x)", {"x": floats([0, -0.0])}, device=target, opset=29)
    np.testing.assert_array_equal(np.signbit(found), [False, True])


def extremes(dtype):
    limits = np.iinfo(dtype)
    small = [n for n in (-64, -7, -1, 0, 1, 3, 7, 8, 31, 32, 63, 64) if n >= limits.min]
    return np.array([limits.min, limits.max, limits.max - 1, *small], dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("node", "function"),
    [
        ("Mod(a, b)", np.mod),
        ("Mod<fmod = 1>(a, b)", np.fmod),
        ("BitwiseAnd(a, b)", np.bitwise_and),
        ("BitwiseOr(a, b)", np.bitwise_or),
        ("BitwiseXor(a, b)", np.bitwise_xor),
        ('BitShift<direction = "LEFT">(a, b)', np.left_shift),
        ('BitShift<direction = "RIGHT">(a, b)', np.right_shift),
        ("BitwiseNot(a)", lambda a, b: ~a),
        ("Sign(a)", lambda a, b: np.sign(a)),
        ("PRelu(a, a)", lambda a, b: np.where(a < 0, a * a, a)),
        ("Shrink<lambd = 1.5>(a)", lambda a, b: np.where((a > 1) | (a < -1), a, 0)),
    ],
)
def test_integer_extremes(device, dtype, node, function):
    a, b = extremes(dtype)[:, None], extremes(dtype)
    with np.errstate(all="ignore"):
        expected = function(a, b)
    found = run(f"y = {node}", {"a": a, "b": b}, device=device, opset=28)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("fmod", "function"), [(0, np.mod), (1, np.fmod)])
def test_remainder_of_floats(device, dtype, fmod, function):
    b = np.array([*SPECIAL, 5.5, -5.5, 0.1, 60000], dtype)
    with np.errstate(all="ignore"):
        expected = function(b[:, None], b)
    found = run(f"y = Mod<fmod = {fmod}>(a, b)", {"a": b[:, None], "b": b}, device=device, opset=28)
    np.testing.assert_array_equal(found, expected, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
@pytest.mark.parametrize(("opset", "slope_shape"), [(6, (3, 1)), (7, (3,))])
def test_slopes_went_by_channel_before_opset_7(opset, slope_shape, shapes):
    x, slope = normal(2, 3, 3), normal(3)
    found = run("y = PRelu(x, slope)", {"x": x}, {"slope": slope}, opset=opset, shapes=shapes)
    np.testing.assert_array_equal(found, np.where(x < 0, x * slope.reshape(slope_shape), x))


def test_selu_had_other_defaults_in_opset_1():
    found = run("y = Selu(x)", {"x": floats([-np.inf, 1])}, opset=1)
    assert_close(found, floats([-1.6732 * 1.0507, 1.0507]), 1e-7)


def test_erf_took_integers_in_opset_9():
    found = run("y = Erf(x)", {"x": ints([-9, -1, 0, 9])}, opset=9)
    np.testing.assert_array_equal(found, ints([-1, 0, 0, 1]), strict=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('BitShift<direction = "UP">(n, n)', "LEFT or RIGHT"),
        ("BitwiseAnd(x, x)", "takes integers"),
        ("Mod<fmod = 2>(x, x)", "0 or 1"),
        ("Mod(x, n)", "one type"),
        ("Atan(n)", "takes floats"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(Error, match=message):
        run(f"y = {node}", {"x": normal(2), "n": ints([1, 2])})
