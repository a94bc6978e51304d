"""The kernels for 8-bit codes, for weights of a few bits and for bfloat16, and their rewrites."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tenon
from conftest import EXTENSIONS, INSTRUCTION_SETS, force_instruction_set
from graphs import assert_close, floats, load, make_model, normal, operators_run, run
from microsoft_graphs import model_of
from quantized_values import codes, scales

SIGNS = pytest.mark.parametrize(
    ("left", "right"),
    [(np.uint8, np.int8), (np.int8, np.int8), (np.uint8, np.uint8), (np.int8, np.uint8)],
)


@pytest.fixture(params=[*INSTRUCTION_SETS, *EXTENSIONS, "cuda", "cuda-sm_75"])
def kernels(request, monkeypatch):
    """The device, set to each of its kinds of kernel in turn."""
    device, _, architecture = request.param.partition("-")
    if device != "cuda":
        force_instruction_set(request.param, monkeypatch)
        return "cpu"
    monkeypatch.setenv("TENON_GPU_ISA", architecture)
    return request.getfixturevalue("gpu")


def run_fused(device, model, inputs, operators):
    """The first output, which must not depend on the number of threads."""
    session = load(model, device, threads=3)
    assert operators_run(session) == operators
    found = session.run(None, inputs)[0]
    np.testing.assert_array_equal(found, load(model, device, threads=1).run(None, inputs)[0])
    return found


@SIGNS
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1, 1), (2, 67, 17), (3, 64, 48), (17, 130, 65), (35, 2051, 33), (203, 24, 200)],
)
def test_sums_are_exact(kernels, left, right, rows, depth, columns):
    a, b = codes(left, rows, depth), codes(right, depth, columns)
    constants = {"b": b, "u": codes(left), "v": codes(right, columns)}
    model = make_model("y = MatMulInteger(a, b, u, v)", {"a": a}, constants)
    expected = (a.astype(np.int32) - constants["u"]) @ (b.astype(np.int32) - constants["v"])
    found = run_fused(kernels, model, {"a": a}, {"QuantizedMatMul": 1})
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("channels", "groups", "stride"), [(128, 1, 1), (128, 2, 1), (24, 2, 1), (6, 1, 1), (64, 1, 2)]
)
def test_codes_that_need_no_packing(extensions, channels, groups, stride):
    x, u = codes(np.uint8, 1, channels, 631), codes(np.uint8)
    w = codes(np.int8, 70, channels // groups, 1)
    attributes = f"group = {groups}, strides = [{stride}]"
    expected = run(f"y = Conv<{attributes}>(x, w)", {"x": x - np.float64(u), "w": np.float64(w)})
    found = run(f"y = ConvInteger<{attributes}>(x, w, u)", {"x": x}, {"w": w, "u": u})
    np.testing.assert_array_equal(found, expected)


@SIGNS
def test_extreme_codes_do_not_saturate(kernels, left, right):
    ends = [[np.iinfo(dtype).min, np.iinfo(dtype).max] for dtype in (left, right)]
    a = np.repeat(np.array(ends[0], left)[:, None], 40000, axis=1)
    b = np.repeat(np.array(ends[1], right)[None], 40000, axis=0)
    for u in ends[0]:
        found = run(
            "y = MatMulInteger(a, b, u)", {"a": a}, {"b": b, "u": np.array(u, left)}, kernels
        )
        np.testing.assert_array_equal(found, (a.astype(np.int32) - u) @ b.astype(np.int32))


CONVOLUTIONS = {
    "stem": ((2, 3, 21, 23), (20, 3, 7, 7), "strides = [2, 2], pads = [3, 3, 3, 3]"),
    "pointwise": ((2, 40, 9, 9), (70, 40, 1, 1), "strides = [1, 2]"),
    "deep": ((1, 100, 6, 6), (9, 100, 3, 3), "pads = [0, 1, 2, 0]"),
    "grouped": ((2, 12, 8, 8), (18, 4, 3, 2), "group = 3, dilations = [2, 1], pads = [1, 1, 0, 0]"),
    "depthwise": ((2, 37, 9, 60), (37, 1, 3, 3), "group = 37, pads = [1, 1, 1, 1]"),
    "whole vectors": ((3, 32, 7, 5), (24, 32, 3, 3), "strides = [2, 1], pads = [1, 1, 1, 1]"),
    "whole words": ((2, 24, 9, 7), (24, 1, 3, 3), "group = 24, pads = [1, 0, 1, 2]"),
    "strided words": (
        (2, 8, 7, 12),
        (8, 1, 2, 5),
        "group = 8, strides = [1, 2], dilations = [2, 1]",
    ),
    "words in a line": ((3, 8, 30), (8, 1, 4), "group = 8, pads = [3, 1]"),
    "wide depthwise": ((2, 130, 5, 150), (130, 1, 5, 5), "group = 130, pads = [2, 2, 2, 2]"),
    "small depthwise": ((5, 80, 3, 7), (80, 1, 3, 3), "group = 80, pads = [4, 1, 0, 9]"),
    "sparse depthwise": (
        (1, 20, 6, 300),
        (20, 1, 4, 3),
        "group = 20, strides = [2, 9], dilations = [1, 40], pads = [1, 50, 1, 7]",
    ),
    "depthwise volume": (
        (2, 17, 4, 5, 6),
        (17, 1, 3, 3, 2),
        "group = 17, pads = [1, 1, 1, 1, 1, 0], strides = [1, 2, 2]",
    ),
    "volume": (
        (2, 5, 4, 5, 6),
        (6, 5, 2, 3, 2),
        "pads = [1, 0, 1, 0, 1, 1], dilations = [2, 1, 2]",
    ),
    "four axes": ((1, 3, 3, 4, 3, 4), (5, 3, 2, 2, 2, 3), "pads = [1, 0, 1, 0, 0, 1, 0, 1]"),
    "long depthwise": ((1, 2, 400), (2, 1, 300), "group = 2"),
}


@SIGNS
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_sums_are_exact(kernels, left, right, name):
    image, filters, attributes = CONVOLUTIONS[name]
    x, w, u, v = codes(left, *image), codes(right, *filters), codes(left), codes(right, filters[0])
    centered = {"x": x - np.float64(u), "w": (w.T - v.astype(np.float64)).T}
    expected = run(f"y = Conv<{attributes}>(x, w)", centered)
    inputs = {"x": x, "u": u}
    model = make_model(f"y = ConvInteger<{attributes}>(x, w, u, v)", inputs, {"w": w, "v": v})
    found = run_fused(kernels, model, inputs, {"Reshape": 1, "QuantizedConv": 1})
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("image", "filters"), [((2, 32, 13, 18), 80), ((1, 1024, 7, 6), 32)])
def test_winograd_sums_are_exact(kernels, dtype, image, filters):
    x, w = codes(dtype, *image), codes(np.int8, filters, image[1], 3, 3)
    # The largest sums that there can be.
    x[0, :, :4], w[0], u = np.iinfo(dtype).max, -128, np.array(np.iinfo(dtype).min, dtype)
    centered = {"x": x - np.float64(u), "w": w.astype(np.float64)}
    expected = run("y = Conv<pads = [1, 2, 1, 0]>(x, w)", centered)
    model = make_model("y = ConvInteger<pads = [1, 2, 1, 0]>(x, w, u)", {"x": x}, {"w": w, "u": u})
    np.testing.assert_array_equal(
        run_fused(kernels, model, {"x": x}, {"QuantizedConv": 1}), expected
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("zero", ["min", "max"])
@pytest.mark.parametrize(
    ("image", "filters"),
    # The largest sum of 96 channels still fits the 26 bits of a large tile, and of 128 does not.
    [((2, 32, 21, 30), 80), ((1, 96, 27, 23), 32), ((1, 128, 24, 24), 48), ((1, 64, 7, 301), 144)],
)
def test_large_winograd_tiles_are_exact(kernels, dtype, zero, image, filters):
    limits = np.iinfo(dtype)
    x, w = codes(dtype, *image), codes(np.int8, filters, image[1], 3, 3)
    x[0, :, :, :6], x[0, :, :, 6:9], w[0], w[1] = limits.max, limits.min, -128, 127
    # Extremes at random reach the largest transformed values.
    x[0, :, :, 9:] = np.where(x[0, :, :, 9:] % 2, limits.max, limits.min)
    w[2:8] = np.where(w[2:8] % 2, 127, -128)
    u = np.array(getattr(limits, zero), dtype)
    centered = {"x": x - np.float64(u), "w": w.astype(np.float64)}
    expected = run("y = Conv<pads = [1, 2, 1, 0]>(x, w)", centered)
    model = make_model("y = ConvInteger<pads = [1, 2, 1, 0]>(x, w, u)", {"x": x}, {"w": w, "u": u})
    np.testing.assert_array_equal(
        run_fused(kernels, model, {"x": x}, {"QuantizedConv": 1}), expected
    )


@SIGNS
@pytest.mark.parametrize("channels", [3, 64, 100])
def test_depthwise_sums_without_zero_points(kernels, left, right, channels):
    x, w = codes(left, 2, channels, 9, 20), codes(right, channels, 1, 3, 3)
    attributes = f"group = {channels}, pads = [1, 1, 1, 1]"
    expected = run(f"y = Conv<{attributes}>(x, w)", {"x": np.float64(x), "w": np.float64(w)})
    found = run(f"y = ConvInteger<{attributes}>(x, w)", {"x": x}, {"w": w}, kernels)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("shape", [(2, 70, 13, 15), (1, 2, 9, 401), (1, 600, 6, 7)])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_max_pool_of_bytes(kernels, dtype, shape, stride):
    body = f"y = MaxPool<kernel_shape = [3, 2], strides = [2, {stride}], pads = [2, 1, 1, 1]>(x)"
    x = codes(dtype, *shape)
    expected = run(body, {"x": np.float32(x)}).astype(dtype)
    np.testing.assert_array_equal(run(body, {"x": x}, device=kernels), expected, strict=True)


@pytest.mark.parametrize("odd_one", [1e9, -np.inf, np.nan])
@pytest.mark.parametrize(("side", "groups"), [(1, 1), (3, 1), (3, 96)])
def test_extremes_of_a_quantized_convolution(extensions, side, groups, odd_one):
    body = f"""s = ConvInteger<group = {groups}>(x, w) f = Cast<to = 1>(s) m = Mul(f, scale)
               y = Add(m, r) low = ReduceMin(y) high = ReduceMax(y)"""
    inputs = {"x": codes(np.uint8, 1, 96, 40 + side, 44 + side), "r": normal(1, 96, 41, 45)}
    inputs["r"][0, 95, 40, 44] = odd_one
    constants = {"w": codes(np.int8, 96, 96 // groups, side, side), "scale": floats(0.01)}
    model = make_model(body, inputs, constants, outputs="y low high")
    for threads in (1, 3):
        y, low, high = load(model, threads=threads).run(None, inputs)
        np.testing.assert_array_equal([low.item(), high.item()], [y.min(), y.max()])


@pytest.mark.parametrize("columns", [190, 1000], ids=["narrow", "large"])
def test_sums_that_fill_a_gpu(kernels, columns):
    a, b = codes(np.uint8, 6001, 272), codes(np.int8, 272, columns)
    constants = {"b": b, "u": codes(np.uint8), "v": codes(np.int8, columns)}
    model = make_model("y = MatMulInteger(a, b, u, v)", {"a": a}, constants)
    expected = (a - np.float64(constants["u"])) @ (b - constants["v"].astype(np.float64))
    found = load(model, kernels).run(None, {"a": a})[0]
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(("filters", "groups"), [(64, 1), (128, 1), (64, 64)])
def test_convolutions_that_fill_a_gpu(gpu, filters, groups):
    inputs = {"x": codes(np.uint8, 31, 64, 41, 39)}
    constants = {"w": codes(np.int8, filters, 64 // groups, 3, 3), "u": codes(np.uint8)}
    body = f"y = ConvInteger<pads = [1, 1, 1, 1], group = {groups}>(x, w, u)"
    assert np.array_equal(run(body, inputs, constants, gpu), run(body, inputs, constants))


def layer(dtype, groups=1, residual=None, channels=37):
    """Inputs and constants of a quantised layer. With such scales, every step is exact."""
    image = (2, channels, 5, 6)
    middle = 128 if dtype == np.uint8 else 0
    inputs = {"x": codes(dtype, *image), "r": codes(dtype, *(residual or image))}
    constants = {
        "w": codes(np.int8, channels, channels // groups, 3, 3),
        "k": floats(2.0 ** -(9 + np.arange(channels) % 3)),
        "zeros": np.zeros(channels, np.int8),
        "b": codes(np.int8, channels).astype(np.float32) / 16,
        "c": codes(np.int8, channels, 1, 1).astype(np.float32) / 16,
        "sums": codes(np.int16, channels).astype(np.int32),
        **{name: floats(2.0**power) for name, power in {"s": -5, "t": -4, "o": -3}.items()},
        **{name: np.array(middle + step, dtype) for name, step in {"u": 3, "v": -7}.items()},
    }
    return inputs, constants


PRODUCT = """d = DequantizeLinear(x, s, u)  e = DequantizeLinear<axis = 0>(w, k, zeros)
             p = Conv<pads = [1, 1, 1, 1], group = GROUPS>(d, e, b) """
ROUNDED = "q = QuantizeLinear(p, t, v)  f = DequantizeLinear(q, o, u) "
RESIDUAL = "g = DequantizeLinear(r, o, v) "
WHOLE_BLOCK = f"{ROUNDED} {RESIDUAL} a = Add(f, g)  h = Relu(a)  y = QuantizeLinear(h, o, v)"


def assert_as_evaluator(device, model, inputs, operators):
    expected = ReferenceEvaluator(model).run(None, inputs)[0]
    np.testing.assert_array_equal(
        run_fused(device, model, inputs, operators), expected, strict=True
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("channels", "groups"), [(37, 1), (37, 37), (32, 1), (32, 32)])
@pytest.mark.parametrize(
    "rest",
    [
        "y = Identity(p)",
        "y = QuantizeLinear(p, t, v)",
        "h = Clip(p, s, o)  y = QuantizeLinear(h, s, v)",
        f"{RESIDUAL} y = Add(g, p)",
        f"{RESIDUAL} a = Add(p, g)  y = QuantizeLinear(a, o, u)",
        WHOLE_BLOCK,
    ],
)
def test_layers_become_one_step(kernels, dtype, channels, groups, rest):
    inputs, constants = layer(dtype, groups, channels=channels)
    model = make_model(PRODUCT.replace("GROUPS", str(groups)) + rest, inputs, constants)
    assert_as_evaluator(kernels, model, inputs, {"QuantizedConv": 1})


def test_residual_of_floats(kernels):
    for channels in (32, 37):
        inputs, constants = layer(np.uint8, channels=channels)
        inputs["r"] = inputs["r"].astype(np.float32) / 8
        rest = "a = Add(p, r)  y = QuantizeLinear(a, o, u)"
        model = make_model(PRODUCT.replace("GROUPS", "1") + rest, inputs, constants)
        assert_as_evaluator(kernels, model, inputs, {"QuantizedConv": 1})


def test_operator_form_becomes_one_step(kernels):
    inputs, constants = layer(np.uint8)
    body = "y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, u, w, k, zeros, t, v, sums)"
    model = make_model(body, inputs, constants)
    assert_as_evaluator(kernels, model, inputs, {"QuantizedConv": 1})


def test_function_before_codes(kernels):
    inputs, constants = layer(np.uint8)
    rest = f"{RESIDUAL} a = Add(p, g)  h = Tanh(a)  y = QuantizeLinear(h, s, v)"
    model = make_model(PRODUCT.replace("GROUPS", "1") + rest, inputs, constants)
    assert_as_evaluator(kernels, model, inputs, {"QuantizedConv": 1})


@pytest.mark.parametrize(("image", "residual"), [(2, (1, 37, 1, 6)), (1, (2, 37, 5, 6))])
def test_residual_that_broadcasts_in_a_run(device, image, residual):
    inputs, constants = layer(np.int8, residual=residual)
    inputs["x"] = inputs["x"][:image]
    body = PRODUCT.replace("GROUPS", "1") + WHOLE_BLOCK
    model = make_model(body, inputs, constants, shapes="free")
    assert_as_evaluator(device, model, inputs, {"QuantizedConv": 1})


@pytest.mark.parametrize(
    "rest",
    [
        f"{ROUNDED} y = Add(f, c)",
        f"{ROUNDED} y = Mul(f, c)",
        f"{ROUNDED} {RESIDUAL} a = Add(f, g)  y = Add(a, c)",
        f"{ROUNDED} {RESIDUAL} a = Add(f, g)  y = Add(a, f)",
        "y = Mul(p, c)",
        "y = QuantizeLinear<axis = 1>(p, k, zeros)",
        f"h = Relu(p) q = QuantizeLinear(h, t, v) f = DequantizeLinear(q, o, u) {RESIDUAL}"
        "y = Add(f, g)",
    ],
)
def test_near_misses_after_a_product(device, rest):
    inputs, constants = layer(np.uint8)
    model = make_model(PRODUCT.replace("GROUPS", "1") + rest, inputs, constants)
    session = load(model, device)
    assert len(operators_run(session)) == 2
    expected = ReferenceEvaluator(model).run(None, inputs)[0]
    np.testing.assert_array_equal(session.run(None, inputs)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("image", "weights"),
    [("(x, s, u)", "<axis = 1>(w, k, zeros)"), ("<axis = 1>(x, k, zeros)", "(w, s)")],
)
def test_scales_along_the_depth_stay_floats(image, weights):
    inputs, constants = layer(np.int8)
    body = f"d = DequantizeLinear{image}  e = DequantizeLinear{weights}  y = Conv(d, e)"
    model = make_model(body, inputs, constants)
    session = load(model)
    assert "Conv" in operators_run(session)
    assert_close(session.run(None, inputs)[0], ReferenceEvaluator(model).run(None, inputs)[0])


def test_dynamic_matmul_takes_its_scales_in(kernels):
    body = """q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z, v)  f = Cast<to = 1>(p)
              t = Mul(s, k)  m = Mul(f, t)  a = Add(m, b)  y = Add(a, x)"""
    constants = {"w": codes(np.int8, 70, 70), "v": codes(np.int8), "k": scales(70), "b": normal(70)}
    inputs = {"x": normal(2, 9, 70)}
    model = make_model(body, inputs, constants)
    session = load(model, kernels)
    assert operators_run(session)["QuantizedMatMul"] == 1
    assert_close(session.run(None, inputs)[0], ReferenceEvaluator(model).run(None, inputs)[0], 1e-6)


def block_model(x, columns, bits, block, level, has_zeros):
    """The model, and its weights as floats."""
    depth = x.shape[-1]
    blocks = -(-depth // block)
    values = codes(np.uint8, columns, blocks, block) % np.uint16(2**bits)
    stream = values[..., None] >> np.arange(bits) & 1
    packed = np.packbits(stream.reshape(columns, blocks, -1), axis=-1, bitorder="little")
    zeros = 2 ** (bits - 1) + normal(columns, blocks) * has_zeros
    constants = {"w": packed, "s": scales(columns, blocks), "z": zeros, "b": normal(columns)}
    body = f"""p = ms.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block},
                                  accuracy_level={level}>(x, w, s{", z" * has_zeros})
               a = Add(p, b)  y = Relu(a)"""
    weights = (values - np.float64(zeros[..., None])) * constants["s"][..., None]
    weights = weights.reshape(columns, -1)[:, :depth].T
    return model_of(body, {"x": x}, constants), np.maximum(x @ weights + constants["b"], 0)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 256, 210), (3, 41, 9), (23, 900, 83)])
@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"),
    [(4, 32, False), (4, 16, True), (4, 128, True), (8, 16, False), (8, 64, True), (2, 32, False)],
)
def test_block_matmul(kernels, level, rows, depth, columns, bits, block, has_zeros):
    # Whole numbers, with 127 among any 16 in a row, lose nothing when they are rounded to 8 bits.
    x = np.maximum(codes(np.int8, rows, depth), -127).astype(np.float32)
    x[:, ::16] = 127
    x *= 2.0 ** (np.arange(depth) // 128 % 3)
    model, expected = block_model(x, columns, bits, block, level, has_zeros)
    assert_close(run_fused(kernels, model, {"x": x}, {"BlockMatMul": 1}), expected)


def test_block_matmul_of_a_long_prompt(extensions, monkeypatch):
    monkeypatch.setenv("TENON_AMX_FLOAT32", "1")
    x = normal(200, 900)
    model, expected = block_model(x, 300, 4, 32, 0, True)
    assert_close(run_fused("cpu", model, {"x": x}, {"BlockMatMul": 1}), expected)


@pytest.mark.parametrize(("level", "tolerance"), [(0, 1e-5), (1, 1e-5), (3, 1e-5), (4, 1e-2)])
def test_only_level_4_rounds(kernels, level, tolerance):
    x = normal(6, 320)
    x[1] = 0
    x[2] *= 1e-42
    x[3, 5] = np.nan
    model, expected = block_model(x, 70, 4, 32, level, False)
    assert_close(run_fused(kernels, model, {"x": x}, {"BlockMatMul": 1}), expected, tolerance)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 1), (7, 65, 49), (130, 500, 200)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_bfloat16_option(extensions, rows, depth, columns, transposed):
    x, w, b, r = normal(rows, depth), normal(depth, columns), normal(columns), normal(rows, columns)
    body = f"p = Gemm<transB = {transposed}>(x, w, b)  a = Add(p, r)  y = Relu(a)"
    model = make_model(body, {"x": x, "r": r}, {"w": w.T if transposed else w, "b": b})
    options = tenon.SessionOptions(use_bfloat16=True)
    found = tenon.InferenceSession(model.SerializeToString(), options).run(None, {"x": x, "r": r})
    if extensions in ("avx512_bf16", "amx"):
        x, w = (array.astype(ml_dtypes.bfloat16) for array in (x, w))
    assert_close(found[0], np.maximum(x.astype(np.float64) @ w.astype(np.float64) + b + r, 0))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("view", ["Identity", "Transpose"])
def test_an_activation_of_bytes_is_the_same_from_a_table(dtype, view, instruction_set):
    body = f"""v = {view}(x) d = DequantizeLinear(v, s, z) g = Sigmoid(d)
        q = QuantizeLinear(g, t, z) e = DequantizeLinear(q, t, z)
        m = Mul(d, e) y = QuantizeLinear(m, s, z)"""
    constants = {"s": np.float32(0.05), "t": np.float32(0.01), "z": np.array(7, dtype)}
    every = np.arange(256).astype(dtype)
    places = np.random.default_rng(0).integers(0, 256, (101, 103))
    # So few elements are computed one by one.
    values = run(body, {"x": every}, constants)
    expected = values[places.T if view == "Transpose" else places]
    np.testing.assert_array_equal(run(body, {"x": every[places]}, constants), expected)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("zeros", ["", ", z"])
@pytest.mark.parametrize(("axis", "depth"), [(0, 96), (1, 96), (0, 70)])
def test_blocked_weights_stay_quantised(dtype, zeros, axis, depth, device):
    generator = np.random.default_rng(0)
    limits = ml_dtypes.iinfo(dtype)
    quants, zero = (
        generator.integers(limits.min, limits.max + 1, (rows, 24)) for rows in (depth, 3)
    )
    scales = generator.uniform(0.5, 1, (3, 24)).astype(np.float32)
    weights = (quants - zero.repeat(32, 0)[:depth] * bool(zeros)) * scales.repeat(32, 0)[:depth]
    constants = {"q": quants.astype(dtype), "s": scales, "z": zero.astype(dtype)}
    constants = {name: np.moveaxis(array, 0, axis).copy() for name, array in constants.items()}
    body = f"""d = DequantizeLinear<axis = {axis}, block_size = 32>(q, s{zeros})
        w = {"Transpose" if axis else "Identity"}(d) y = MatMul(x, w) u = Neg(w)"""
    inputs = {"x": normal(5, depth)}
    session = load(make_model(body, inputs, constants, outputs="y u"), device)
    product, negated = session.run(None, inputs)
    assert "BlockMatMul" in operators_run(session)
    assert_close(product, inputs["x"] @ weights)
    np.testing.assert_array_equal(negated, -weights.astype(np.float32))
