"""int8 and float8 GEMMs in each of their tiles, against the graph as it is written."""

import ml_dtypes
import numpy as np
import pytest

from graphs import (
    assert_close,
    floats,
    load,
    load_on_reference_kernels,
    make_model,
    normal,
    operators_run,
)
from quantized_values import codes, scales
from tenon import _core

FLOAT8 = ml_dtypes.float8_e4m3fn
TILES = ["64x64", "64x128", "128x64", "128x128", "128x256"]


@pytest.fixture
def hopper(gpu):
    description = _core.device_status(_core.DeviceKind.cuda).description
    if "sm_90" not in description:
        pytest.skip("float8 GEMMs need sm_90")
    return gpu


@pytest.fixture(params=TILES)
def tile(request, monkeypatch):
    monkeypatch.setenv("TENON_GPU_TILE", request.param)


def results(model, feed, device):
    session = load(model, device)
    found = session.run(None, feed)[0]
    return found, load_on_reference_kernels(model).run(None, feed)[0], operators_run(session)


@pytest.mark.parametrize(
    ("channels", "filters", "side", "form"),
    [
        (3, 64, 7, "strides = [2, 2], pads = [3, 3, 3, 3]"),
        (2, 20, 3, "dilations = [2, 3], pads = [1, 4, 0, 2]"),
        (24, 70, 3, "pads = [1, 1, 1, 1]"),
        (64, 272, 3, "pads = [0, 1, 2, 1], strides = [1, 2]"),
        (144, 128, 1, "strides = [2, 2]"),
        (256, 33, 1, "group = 1"),
    ],
)
@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 0), (np.uint8, 131), (np.int8, -128)])
def test_integer_sums_are_exact(channels, filters, side, form, dtype, zero, tile, gpu):
    feed = {"x": codes(dtype, 2, channels, 11, 13)}
    constants = {"w": codes(np.int8, filters, channels, side, side), "z": dtype(zero)}
    model = make_model(f"y = ConvInteger<{form}>(x, w, z)", feed, constants)
    found, expected, operators = results(model, feed, gpu)
    assert "QuantizedConv" in operators
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("filters", [272, 40, 7])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_residual_block(filters, dtype, tile, gpu):
    feed = {"x": codes(dtype, 40, 32, 9, 9), "r": codes(dtype, 40, filters, 9, 9)}
    constants = {"w": codes(np.int8, filters, 32, 3, 3), "t": scales(filters) / 60}
    constants |= {"s": floats(0.07), "u": floats(0.11), "z": dtype(17), "b": normal(filters)}
    body = """a = DequantizeLinear(x, s, z) v = DequantizeLinear<axis = 0>(w, t)
        c = Conv<pads = [1, 1, 1, 1]>(a, v, b) q = QuantizeLinear(c, u, z)
        d = DequantizeLinear(q, u, z) e = DequantizeLinear(r, s, z)
        f = Add(d, e) g = Relu(f) y = QuantizeLinear(g, u, z)"""
    found, expected, operators = results(make_model(body, feed, constants), feed, gpu)
    assert operators == {"QuantizedConv": 1}
    difference = np.abs(found.astype(int) - expected)
    assert difference.max() <= 1
    assert difference.mean() < 1e-3


def layer(real, byte, depth, columns, name="w"):
    """Scales that are powers of two, so that a half type holds the operands exactly."""
    weights = normal(depth, columns) * 30
    return {
        name: weights.clip(-127, 127).astype(byte),
        f"{name}_scale": (2.0 ** np.round(normal(columns) - 10)).astype(real),
        f"{name}_bias": normal(columns).astype(real),
        "s": real(2.0**-5),
        "z": np.zeros((), byte),
    }


ROUNDED = "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)"


def dense(name, result):
    return f"""{name}_real = DequantizeLinear({name}, {name}_scale)
        {name}_sums = MatMul(a, {name}_real) {result} = Add({name}_sums, {name}_bias)"""


@pytest.mark.parametrize("byte", [np.int8, FLOAT8])
@pytest.mark.parametrize(("real", "tolerance"), [(np.float32, 1e-3), (np.float16, 2e-3)])
@pytest.mark.parametrize(("depth", "columns"), [(40, 50), (2500, 272)])
def test_a_layer_with_a_residual(byte, real, tolerance, depth, columns, tile, request):
    device = request.getfixturevalue("hopper" if byte is FLOAT8 else "gpu")
    feed = {"x": normal(2, 75, depth).astype(real), "r": normal(2, 75, columns).astype(real)}
    body = f"{ROUNDED} {dense('w', 'h')} y = Add(h, r)"
    model = make_model(body, feed, layer(real, byte, depth, columns))
    found, expected, operators = results(model, feed, device)
    assert operators["QuantizedMatMul"] == 1
    assert "Add" not in operators
    assert_close(found, expected, tolerance)


def test_a_long_float8_sum_keeps_its_digits(tile, hopper):
    feed = {"x": np.abs(normal(130, 16384))}
    constants = layer(np.float32, FLOAT8, 16384, 64)
    constants["w"] = np.abs(constants["w"])
    model = make_model(f"{ROUNDED} {dense('w', 'y')}", feed, constants)
    found, expected, _ = results(model, feed, hopper)
    np.testing.assert_allclose(found, expected, rtol=2e-3)


def test_an_activation_and_a_float8_result(tile, hopper):
    feed = {"x": normal(200, 256)}
    body = (
        f"{ROUNDED} {dense('w', 'h')} g = Gelu(h) p = QuantizeLinear(g, s, z) y = Cast<to = 1>(p)"
    )
    model = make_model(body, feed, layer(np.float32, FLOAT8, 256, 320))
    found, expected, operators = results(model, feed, hopper)
    assert "Gelu" not in operators
    # A result near a tie may take the next code.
    np.testing.assert_allclose(found, expected, rtol=0.13, atol=0.05)
    assert (found != expected).mean() < 0.02


@pytest.mark.parametrize("byte", [np.int8, FLOAT8])
def test_layers_that_share_an_input_are_one(byte, request):
    device = request.getfixturevalue("hopper" if byte is FLOAT8 else "gpu")
    feed = {"x": normal(70, 96).astype(np.float16)}
    constants = layer(np.float16, byte, 96, 48) | layer(np.float16, byte, 96, 48, "v")
    body = f"{ROUNDED} {dense('w', 'h')} {dense('v', 'g')} y = Sub(h, g)"
    found, expected, operators = results(make_model(body, feed, constants), feed, device)
    assert operators["QuantizedMatMul"] == 1
    assert_close(found, expected, 2e-3)


@pytest.mark.parametrize(
    ("form", "is_fused"), [("pads = [1, 1, 1, 1]", True), ("strides = [9, 9]", False)]
)
def test_a_float8_convolution(form, is_fused, hopper):
    feed = {"x": normal(2, 40, 12, 12)}
    constants = {
        "w": normal(24, 40, 3, 3).astype(FLOAT8),
        "s": floats(0.03),
        "z": np.zeros((), FLOAT8),
    }
    model = make_model(
        f"{ROUNDED} v = DequantizeLinear(w, s) y = Conv<{form}>(a, v)", feed, constants
    )
    found, expected, operators = results(model, feed, hopper)
    assert ("QuantizedConv" in operators) == is_fused
    assert_close(found, expected, 1e-3)


def test_every_float8_code_converts_both_ways(gpu):
    every = np.arange(256, dtype=np.uint8).view(FLOAT8).astype(np.float32)
    between = (every[:-1] + every[1:]) / 2
    feed = {"x": np.concatenate([every, between, floats([464, 465, -1e9, np.inf, 1e-9])])}
    for saturate in (0, 1):
        body = f"c = Cast<to = 17, saturate = {saturate}>(x) y = Cast<to = 1>(c)"
        found, expected, _ = results(make_model(body, feed), feed, gpu)
        np.testing.assert_array_equal(found, expected)
