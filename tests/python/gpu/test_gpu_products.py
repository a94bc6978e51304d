"""Matmuls and convolutions on the GPU's tensor cores: every kernel, tile and epilogue."""

import ml_dtypes
import numpy as np
import pytest

import tenon
from graphs import assert_close, load, make_model, normal, operators_run, reference_outputs

# Each is an ulp of the result, or the effect of TF32's operands.
TOLERANCES = {np.float16: 1e-3, ml_dtypes.bfloat16: 8e-3, np.float32: 1e-3}
TILES = ["", "64x64", "64x128", "128x64", "128x128", "128x256", "64x64/8", "64x64/3", "64x64/2"]


@pytest.fixture(params=["", "sm_80", "sm_75"])
def any_card(request, gpu, monkeypatch):
    monkeypatch.setenv("TENON_GPU_ISA", request.param)


@pytest.fixture(params=TILES)
def any_tile(request, gpu, monkeypatch):
    monkeypatch.setenv("TENON_GPU_TILE", request.param)


def check(body, inputs, constants, dtype=np.float16, **form):
    """Against float64, on operands that are exact in `dtype`."""

    def stored(arrays, wanted):
        return {
            name: array.astype(dtype).astype(wanted) if array.dtype == np.float32 else array
            for name, array in arrays.items()
        }

    model = make_model(body, stored(inputs, dtype), stored(constants, dtype), opset=22, **form)
    session = load(model, "cuda", use_tf32=True)
    results = session.run(None, stored(inputs, dtype))
    expected = reference_outputs(
        body, stored(inputs, np.float32), stored(constants, np.float32), opset=22, **form
    )
    for found, wanted in zip(results, expected, strict=True):
        assert_close(found, wanted, TOLERANCES[dtype])
    return operators_run(session)


def check_linear(rows, depth, columns, activation="Identity", dtype=np.float16):
    check(
        f"p = MatMul(x, w) q = Add(p, b) s = Add(q, r) y = {activation}(s)",
        {"x": normal(rows, depth), "r": normal(rows, columns)},
        {"w": normal(depth, columns) / np.float32(depth**0.5), "b": normal(columns)},
        dtype,
    )


def check_conv(image, filters, attributes="", dtype=np.float16):
    body = f"c = Conv<{attributes}>(x, w, b)" if attributes else "c = Conv(x, w, b)"
    inputs = {"x": normal(*image)}
    weights = normal(*filters) / np.float32(np.prod(filters[1:]) ** 0.5)
    constants = {"w": weights, "b": normal(filters[0])}
    shape = reference_outputs(body, inputs, constants, outputs="c")[0].shape
    check(body + " s = Add(c, r) y = Relu(s)", inputs | {"r": normal(*shape)}, constants, dtype)


@pytest.mark.parametrize("sizes", [(1, 8, 8), (77, 1000, 328), (300, 72, 520), (9000, 16, 600)])
def test_every_tile_of_a_matmul(any_tile, sizes):
    check_linear(*sizes)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_every_tile_of_a_convolution(any_tile, dtype):
    check_conv((3, 72, 9, 11), (136, 72, 3, 3), "pads=[1,1,1,1]", dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("sizes", [(130, 264, 136), (5, 37, 19)])
def test_matmul_types(any_card, dtype, sizes):
    check_linear(*sizes, dtype=dtype)


@pytest.mark.parametrize(
    "activation", ["Relu", "Tanh", "Sigmoid", "Gelu", 'Gelu<approximate="tanh">']
)
def test_activations(any_card, activation):
    check_linear(70, 64, 72, activation)


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid", "Gelu", 'Gelu<approximate="tanh">'])
def test_an_epilogue_is_right_for_every_float16(gpu, activation):
    """The sums are exactly the inputs, so each result may be off only by its last bit."""
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = np.zeros((values.size, 8), np.float16)
    x[:, 0] = np.where(np.isinf(values), np.nan, values)
    body = f"p = MatMul(x, w) y = {activation}(p)"
    weights = np.eye(8, dtype=np.float32)
    model = make_model(body, {"x": x}, {"w": weights.astype(np.float16)})
    found = load(model, gpu).run(None, {"x": x})[0]
    with np.errstate(invalid="ignore"):
        expected = reference_outputs(body, {"x": x.astype(np.float32)}, {"w": weights})[0]
    np.testing.assert_allclose(found, expected, rtol=2**-10, atol=2**-24)


@pytest.mark.parametrize("start", [0, 1, 8])
def test_operands_that_are_slices(any_card, start):
    check(
        "a = Slice(x, start, end, one) p = MatMul(a, w) "
        "flat = Slice(r, start, last) b = Reshape(flat, shape) y = Add(p, b)",
        {"x": normal(40, 96), "r": normal(1000)},
        {"w": normal(64, 16) / 8, "one": np.array([1]), "shape": np.array([40, 16])}
        | {
            "start": np.array([start]),
            "end": np.array([start + 64]),
            "last": np.array([start + 640]),
        },
    )


CONVOLUTIONS = {
    "stem": ((2, 3, 37, 41), (64, 3, 7, 7), "strides=[2,2], pads=[3,3,3,3]"),
    "pointwise": ((2, 64, 7, 7), (256, 64, 1, 1), ""),
    "strided pointwise": ((2, 64, 14, 13), (80, 64, 1, 1), "strides=[2,2]"),
    "strided": ((5, 32, 14, 15), (40, 32, 3, 3), "strides=[2,3], pads=[1,0,0,2]"),
    "dilated": ((1, 48, 20, 9), (24, 48, 3, 2), "dilations=[4,2], pads=[4,3,2,1]"),
    "one pixel": ((3, 64, 3, 3), (16, 64, 3, 3), ""),
    "large": ((2, 32, 70, 70), (8, 32, 3, 3), "pads=[1,1,1,1]"),
    "patches": ((2, 3, 32, 48), (72, 3, 16, 16), "strides=[16,16]"),
    "odd channels": ((2, 37, 8, 8), (19, 37, 3, 3), "pads=[1,1,1,1]"),
    "padded channels": ((2, 37, 8, 8), (24, 37, 3, 3), "pads=[1,1,1,1]"),
    "line": ((2, 40, 300), (32, 40, 5), "pads=[6,6], dilations=[3]"),
    "far taps": ((1, 32, 500), (8, 32, 3), "pads=[200,200], dilations=[200]"),
    "volume": ((2, 8, 5, 6, 7), (16, 8, 3, 2, 3), "pads=[1,0,1,1,1,0], strides=[2,1,1]"),
    "groups": ((2, 24, 9, 9), (36, 6, 3, 3), "group=4, pads=[1,1,1,1]"),
    "depthwise": ((2, 24, 9, 10), (24, 1, 3, 3), "group=24, pads=[1,1,1,1], strides=[2,1]"),
    "odd depthwise": ((2, 5, 30), (5, 1, 4), "group=5, pads=[3,0], dilations=[2]"),
    "multiplier": ((1, 4, 6, 6), (8, 1, 3, 3), "group=4"),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(any_card, name, dtype):
    check_conv(*CONVOLUTIONS[name], dtype=dtype)


def test_products_of_one_operand_merge(gpu):
    counts = check(
        "p = MatMul(x, u) a = Add(p, b) q = MatMul(x, v) c = Sigmoid(q) d = MatMul(x, w)",
        {"x": normal(2, 9, 32)},
        {"u": normal(32, 16), "v": normal(32, 24) / 8, "w": normal(32, 8), "b": normal(16)},
        outputs="a c d",
    )
    assert counts["MatMul"] == 1


@pytest.mark.parametrize(
    "second",
    [
        "b = MatMul(x, odd)",
        "b = MatMul(z, v)",
        "b = MatMul(x, z)",
        "p = MatMul(x, v) b = Add(p, z)",
    ],
)
def test_other_products_stay_apart(gpu, second):
    constants = {"u": normal(16, 16), "v": normal(16, 16), "odd": normal(16, 5)}
    inputs = {"x": normal(16, 16), "z": normal(16, 16)}
    assert check("a = MatMul(x, u) " + second, inputs, constants, outputs="a b")["MatMul"] == 2


def test_a_tile_that_does_not_exist(monkeypatch):
    monkeypatch.setenv("TENON_GPU_TILE", "32x32")
    with pytest.raises(tenon.errors.InvalidArgument, match='TENON_GPU_TILE is "32x32"'):
        load(make_model("y = Neg(x)", {"x": normal(1)}), "cuda")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 3, 37, 41), (24, 3, 7, 7), "strides=[2,2], pads=[3,3,3,3]"),
        ((3, 16, 19, 17), (96, 16, 1, 1), ""),
        ((2, 58, 9, 14), (58, 58, 1, 1), ""),
        ((2, 36, 9, 14), (7, 36, 3, 3), "dilations=[2,3], pads=[2,0,1,3]"),
        ((2, 48, 9, 14), (36, 16, 3, 3), "group=3, pads=[1,1,1,1]"),
        ((2, 5, 9, 14), (10, 1, 3, 3), "group=5, strides=[2,1]"),
        ((2, 1, 300), (70, 1, 10), "strides=[5]"),
        ((2, 3, 32, 48), (136, 3, 16, 16), "strides=[16,16]"),
        ((2, 3, 30, 42), (136, 3, 14, 14), "strides=[14,14]"),
        ((2, 64, 3, 6, 7), (72, 64, 3, 3, 3), "strides=[2,1,2], pads=[1,1,1,1,1,1]"),
        ((40, 72, 28, 29), (72, 1, 3, 3), "group=72, pads=[1,1,1,1]"),
        ((2, 90, 14, 15), (90, 1, 9, 9), "group=90, strides=[2,2], pads=[4,4,4,4]"),
        ((2, 7, 16, 21), (7, 1, 5, 5), "group=7, dilations=[2,2], pads=[4,4,4,4]"),
        ((2, 24, 50), (24, 1, 31), "group=24, pads=[15,15]"),
    ],
)
def test_few_channels_patches_and_volumes(gpu, image, filters, attributes, dtype):
    check_conv(image, filters, attributes, dtype)
