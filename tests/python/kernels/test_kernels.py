"""The fast kernels against the reference ones, on every instruction set and on the GPU.

Sizes sit on both sides of the kernels' tiles, panels and blocks.
"""

import ml_dtypes
import numpy as np
import pytest

from graphs import assert_close, check, floats, ints, normal, reference_outputs, run


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        *[(1, 1, 1), (1, 400, 70), (5, 3, 17), (6, 16, 64), (7, 33, 65), (13, 385, 129)],
        *[(49, 800, 200), (300, 40, 9), (270, 390, 530), (4, 0, 5), (0, 4, 5), (3, 4, 0)],
        *[(1, 800, 1100), (1, 0, 70), (23, 777, 1)],
    ],
)
def test_matmul_with_epilogue(target, rows, depth, columns, constant):
    inputs = {"x": normal(rows, depth), "r": normal(rows, columns)}
    constants = {"b": normal(columns)}
    (constants if constant else inputs)["w"] = normal(depth, columns)
    check("p = MatMul(x, w) q = Add(p, b) s = Add(q, r) y = Relu(s)", inputs, constants, target)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        *[((7,), (7,)), ((7,), (7, 5)), ((3, 7), (7,)), ((7,), (2, 3, 7, 5)), ((2, 3, 7), (7,))],
        *[((2, 3, 4, 7), (3, 7, 5)), ((2, 1, 4, 7), (1, 3, 7, 70)), ((4, 7), (6, 7, 1))],
        *[((5, 1, 1), (5, 1, 1)), ((70000, 2, 2), (70000, 2, 2))],
    ],
)
def test_batched_matmul(target, left, right):
    x, w = normal(*left), normal(*right)
    assert_close(run("y = MatMul(x, w)", {"x": x, "w": w}, device=target), x @ w)


@pytest.mark.parametrize("left", ["0, 1, 2", "0, 2, 1", "1, 0, 2", "2, 1, 0"])
@pytest.mark.parametrize("right", ["0, 1, 2", "0, 2, 1", "1, 0, 2", "1, 2, 0"])
def test_matmul_of_views(target, left, right):
    body = f"""a = Transpose<perm = [{left}]>(x) b = Transpose<perm = [{right}]>(w)
               c = Slice(a, last, end, first, back) d = Slice(b, one, far, third)
               y = MatMul(c, d)"""
    constants = {"last": [-1], "end": [-99], "first": [0], "back": [-1], "one": [1], "far": [99]}
    constants = {name: ints(value) for name, value in {**constants, "third": [2]}.items()}
    check(body, {"x": normal(19, 19, 19), "w": normal(19, 19, 19)}, constants, target)


@pytest.mark.parametrize("activation", ["Tanh", "Sigmoid", "Gelu", "Erf"])
def test_gemm_with_function(target, activation):
    body = f"p = Gemm<transB = 1, alpha = 0.1, beta = 2.0>(x, w, b) y = {activation}(p)"
    counts = check(body, {"x": normal(9, 50)}, {"w": normal(77, 50), "b": normal(77)}, target)
    assert counts == {"MatMul": 1}


CONVOLUTIONS = {
    "stem": ((2, 3, 21, 23), (20, 3, 7, 7), "strides = [2, 2], pads = [3, 3, 3, 3]"),
    "pointwise": ((2, 40, 9, 9), (70, 40, 1, 1), "group = 1"),
    "strided pointwise": ((1, 16, 9, 10), (16, 16, 1, 1), "strides = [2, 2]"),
    "deep": ((1, 100, 6, 6), (9, 100, 3, 3), "pads = [0, 1, 2, 0]"),
    "dilated": ((1, 32, 13, 12), (32, 32, 3, 3), "dilations = [2, 3], pads = [2, 3, 2, 3]"),
    "winograd of 4": ((2, 32, 17, 14), (80, 32, 3, 3), "pads = [1, 1, 1, 1]"),
    "winograd in chunks": ((3, 32, 42, 45), (32, 32, 3, 3), "pads = [0, 2, 1, 0]"),
    "winograd of 2": ((1, 48, 7, 7), (32, 48, 3, 3), "pads = [1, 1, 1, 1]"),
    "winograd in groups": ((2, 51, 13, 14), (57, 17, 3, 3), "group = 3, pads = [1, 1, 1, 1]"),
    "winograd of a volume": ((2, 16, 37, 9, 14), (24, 16, 3, 3, 3), "pads = [1, 1, 1, 1, 1, 1]"),
    "winograd of a small volume": ((3, 34, 5, 6, 7), (32, 17, 2, 3, 3), "group = 2"),
    "winograd of planes": ((1, 20, 5, 13, 12), (16, 20, 1, 3, 3), "pads = [0, 1, 0, 0, 2, 1]"),
    "winograd of deep filters": ((2, 16, 3, 8, 8), (16, 16, 5, 3, 3), "pads = [6, 1, 1, 2, 1, 1]"),
    "winograd of 4, dilated": (
        (2, 16, 33, 47),
        (20, 16, 3, 3),
        "dilations = [2, 3], pads = [2, 3, 1, 0]",
    ),
    "winograd of 2, dilated": (
        (1, 32, 27, 31),
        (16, 32, 3, 3),
        "dilations = [6, 6], pads = [6, 6, 6, 6]",
    ),
    "a depth multiplier": ((2, 19, 40, 21), (38, 1, 3, 3), "group = 19, pads = [1, 1, 1, 1]"),
    "a multiplier of few channels": ((1, 3, 9, 70), (6, 1, 5, 5), "group = 3, strides = [2, 1]"),
    "groups of three": ((1, 33, 30, 31), (33, 3, 3, 3), "group = 11, strides = [2, 2]"),
    "groups that merge": ((2, 40, 50), (20, 2, 7), "group = 20, pads = [3, 3]"),
    "winograd of 7 taps": ((2, 19, 2500), (21, 19, 7), "pads = [1, 1]"),
    "winograd of 4 taps": ((9, 16, 41), (16, 16, 4), "pads = [3, 0]"),
    "winograd of 5 taps": ((1, 32, 99), (70, 32, 5), "dilations = [2], pads = [4, 4]"),
    "winograd in pieces": (
        (3, 34, 1900),
        (32, 17, 11),
        "group = 2, dilations = [5], pads = [9, 30]",
    ),
    "far dilated": ((1, 16, 50), (16, 16, 5), "dilations = [256], pads = [1024, 0]"),
    "long rows": ((2, 8, 2, 3300), (3, 8, 2, 3), "pads = [1, 2, 0, 1]"),
    "one filter": ((2, 21, 300), (1, 21, 20), "pads = [3, 3]"),
    "groups of 2": ((2, 18, 5, 9), (18, 2, 3, 3), "group = 9, pads = [1, 1, 1, 1]"),
    "groups of 4": ((1, 36, 9, 9), (36, 4, 3, 3), "group = 9, strides = [2, 2]"),
    "groups of 8": ((1, 24, 70), (24, 8, 3), "group = 3, pads = [1, 1]"),
    "depthwise of 5": ((1, 19, 9, 61), (19, 1, 5, 5), "group = 19, pads = [2, 2, 2, 2]"),
    "depthwise of 3, halving": ((1, 32, 9, 16), (32, 1, 3, 3), "group = 32, strides = [2, 2]"),
    "depthwise of 5, halving": (
        (1, 17, 130),
        (17, 1, 5),
        "group = 17, strides = [2], pads = [1, 2]",
    ),
    "depthwise of 7": ((2, 16, 7, 7), (16, 1, 7, 7), "group = 16, pads = [3, 3, 3, 3]"),
    "depthwise dilated": ((1, 18, 40), (18, 1, 3), "group = 18, dilations = [3], pads = [6, 0]"),
    "depthwise of few": ((1, 3, 4, 5, 9), (3, 1, 2, 3, 3), "group = 3, pads = [1, 1, 1, 1, 1, 1]"),
    "grouped": ((2, 12, 8, 8), (18, 4, 3, 2), 'group = 3, auto_pad = "SAME_LOWER"'),
    "depthwise": (
        (2, 21, 9, 8),
        (21, 1, 3, 3),
        "group = 21, strides = [2, 1], pads = [1, 1, 1, 1]",
    ),
    "depthwise doubled": ((1, 4, 6, 6), (8, 1, 3, 3), "group = 4"),
    "one axis": ((2, 5, 50), (7, 5, 4), 'strides = [3], auto_pad = "SAME_UPPER"'),
    "three axes": ((1, 3, 5, 6, 7), (4, 3, 2, 3, 3), "pads = [1, 0, 1, 0, 1, 1]"),
    "no images": ((0, 3, 5, 5), (4, 3, 3, 3), "group = 1"),
}


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_with_epilogue(target, name, constant):
    image, filters, attributes = CONVOLUTIONS[name]
    inputs = {"x": normal(*image)}
    constants = {"b": normal(filters[0]), "low": floats(-1), "high": floats(6)}
    (constants if constant else inputs)["w"] = normal(*filters) / np.float32(4)
    convolve = f"c = Conv<{attributes}>(x, w, b)"
    inputs["r"] = normal(*reference_outputs(convolve, inputs, constants, outputs="c")[0].shape)
    check(f"{convolve} s = Add(c, r) y = Clip(s, low, high)", inputs, constants, target)
    check(f"{convolve} y = Gelu(c)", inputs, constants, target)


@pytest.mark.parametrize("kind", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1,"])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 19, 11, 12), "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"),
        (
            (1, 64, 8, 7),
            "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 0, 1], ceil_mode = 1",
        ),
        ((2, 3, 20), "kernel_shape = [3], dilations = [2]"),
        ((1, 2, 5, 5, 5), 'kernel_shape = [2, 3, 2], auto_pad = "SAME_UPPER"'),
    ],
)
def test_pooling(target, kind, shape, attributes):
    check(f"y = {kind} {attributes}>(x)", {"x": normal(*shape)}, device=target)


ATTENTION = """kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) t = Mul(s, scale)
               u = Add(t, mask) p = Softmax(u) y = MatMul(p, v)"""


@pytest.mark.parametrize("mask_axes", [(), (0, 3), (2, 3), (0, 1, 2, 3), (2,)])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "value_depth"),
    [(1, 1, 1, 1), (5, 17, 8, 3), (100, 70, 64, 64), (25, 130, 33, 150), (3, 0, 4, 4)],
)
def test_attention(target, queries, keys, depth, value_depth, mask_axes):
    mask_shape = [size if i in mask_axes else 1 for i, size in enumerate((2, 2, queries, keys))]
    inputs = {
        "q": normal(2, 2, queries, depth),
        "k": normal(2, 1, keys, depth),
        "v": normal(2, 1, keys, value_depth),
        "mask": normal(*mask_shape),
    }
    counts = check(ATTENTION, inputs, {"scale": floats(0.2)}, target)
    assert counts["FusedAttention"] == 1


@pytest.mark.parametrize("guarded", [True, False])
def test_attention_with_whole_rows_masked(target, guarded):
    mask = np.zeros((4, 40), np.float32)
    mask[1] = -np.inf
    mask[2, :35] = -np.inf
    mask[3] = np.finfo(np.float32).min
    inputs = {name: normal(1, 1, 4 if name == "q" else 40, 8) for name in "qkv"} | {"mask": mask}
    guard = "n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v)"
    body = ATTENTION.replace("y = MatMul(p, v)", guard) if guarded else ATTENTION
    constants = {"scale": floats(0.5), "zero": floats(0)}
    assert check(body, inputs, constants, target) == {"Transpose": 1, "FusedAttention": 1}
    masked_row = run(body, inputs, constants, target)[0, 0, 1]
    np.testing.assert_array_equal(masked_row, 0 if guarded else np.nan)


@pytest.mark.parametrize("length", [1, 7, 64, 100, 3000])
@pytest.mark.parametrize(
    "node",
    [
        *["Softmax(x)", "LogSoftmax(x)", "Softmax<axis = 0>(x)", "RMSNormalization(x, g)"],
        *["LayerNormalization(x, g, b)", "LayerNormalization<axis = 0>(x, g)"],
        "LayerNormalization(x, x, b)",
    ],
)
def test_rows(target, node, length):
    constants = {"g": normal(length), "b": normal(length)}
    check(f"y = {node}", {"x": 3 * normal(33, length)}, constants, target, opset=23)


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min"])
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2]])
@pytest.mark.parametrize("shape", [(3, 70, 300), (5000, 2, 3), (2, 0, 3), (2, 4500, 19)])
def test_reductions(target, kind, axes, shape):
    check(f"y = Reduce{kind}(x, axes)", {"x": normal(*shape) + 1}, {"axes": ints(axes)}, target)


@pytest.mark.parametrize("kind", ["Max", "Min"])
@pytest.mark.parametrize("odd", [9, -9, np.nan])
def test_extreme_of_a_long_row(target, kind, odd):
    x = normal(70001)
    x[-1] = odd
    check(f"y = Reduce{kind}(x)", {"x": x}, device=target)


@pytest.mark.parametrize("axes", [[0], [0, 1]])
def test_long_sums_do_not_drift(target, axes):
    x = np.full((2_000_000, 2), 0.1, np.float32)
    check("y = ReduceMean(x, axes)", {"x": x}, {"axes": ints(axes)}, target)


SPECIAL = [0, -0.0, 0.5, 1.5, 2.5, -2.5, 1e-30, -1e-30, 88.7, 89, -100, 200, 1e30, -1e30]


@pytest.mark.parametrize(
    ("function", "absolute"),
    [
        *[(name, 1e-37) for name in ["Exp", "Log", "Sqrt", "Tanh", "Erf", "Sigmoid", "Relu"]],
        *[(name, 0) for name in ["Abs", "Neg", "Floor", "Ceil", "Round"]],
        *[(name, 1e-7) for name in ["Sin", "Cos", "Gelu", 'Gelu<approximate = "tanh">', "Swish"]],
    ],
)
def test_function_is_accurate_everywhere(target, function, absolute):
    values = [*np.linspace(-12, 12, 20001), *SPECIAL, np.inf, -np.inf, np.nan]
    inputs = {"x": floats(values)}
    with np.errstate(over="ignore"):
        expected = floats(reference_outputs(f"y = {function}(x)", inputs, opset=24)[0])
    found = run(f"y = {function}(x)", inputs, device=target, opset=24)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=absolute)


def test_program_over_strided_and_broadcast_inputs(target):
    body = """t = Transpose<perm = [2, 0, 1]>(x) a = Mul(t, row) b = Sub(a, column) c = Less(b, t)
              d = Or(c, flags) e = Where(d, b, t) f = Max(e, row) g = Abs(f) y = Pow(g, column)"""
    inputs = {"x": normal(9, 31, 40), "row": normal(31), "column": np.abs(normal(40, 1, 1))}
    check(body, inputs | {"flags": normal(9, 1) > 1}, device=target, outputs="y d")


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float16, np.int64])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0), (1, 0, 2, 3)])
def test_transpose(target, order, dtype):
    x = (100 * np.abs(normal(2, 3, 19, 301))).astype(dtype)
    found = run(f"y = Transpose<perm = {list(order)}>(x)", {"x": x}, device=target)
    np.testing.assert_array_equal(found, x.transpose(order))


@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(x, w) y = Relu(p)",
        "y = MaxPool<kernel_shape = [2, 2]>(x)",
        "y = ReduceMax(x)",
        "y = Softmax(x)",
        "y = Min(x, w)",
    ],
)
@pytest.mark.parametrize("position", [0, 17, 19])
def test_nan_is_never_lost(target, body, position):
    x = normal(1, 1, 20, 20)
    x[0, 0, 3, position] = np.nan
    assert np.isnan(run(body, {"x": x}, {"w": normal(20, 20)}, target)).any()
    check(body, {"x": x}, {"w": normal(20, 20)}, target)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 4e-3), (ml_dtypes.bfloat16, 3e-2)]
)
def test_other_float_types(device, dtype, tolerance):
    body = """c = Conv<pads = [1, 1, 1, 1]>(x, f) a = AveragePool<kernel_shape = [2, 2]>(c)
              n = LayerNormalization(a, g) s = MatMul(n, w) p = Softmax(s) o = MatMul(p, w)
              y = Gelu(o)"""
    arrays = {
        "x": normal(2, 3, 9, 9),
        "f": normal(4, 3, 3, 3),
        "g": normal(8),
        "w": normal(8, 8) / 3,
    }
    rounded = {name: array.astype(dtype) for name, array in arrays.items()}
    exact = {name: array.astype(np.float64) for name, array in rounded.items()}
    found = run(body, rounded, device=device)
    assert found.dtype == dtype
    assert_close(found, reference_outputs(body, exact)[0], tolerance)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_as_in_numpy(device, dtype):
    limits = np.iinfo(dtype)
    x = np.array([[limits.min, limits.max, 0], [7, 3, limits.max - 1]], dtype)
    body = """a = Mul(x, x) b = Add(a, x) t = Transpose(x) c = MatMul(b, t) d = ReduceMax(x)
              e = ReduceMin(x) f = Sub(d, e) y = Max(c, f) z = Div(x, x)"""
    expected = np.maximum((x * x + x) @ x.T, x.max(keepdims=True) - x.min(keepdims=True))
    np.testing.assert_array_equal(run(body, {"x": x}, device=device), expected)
    np.testing.assert_array_equal(run(body, {"x": x}, device=device, outputs="z"), x != 0)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("shape", [(50, 14, 2, 2), (3, 300, 3, 5), (2, 3, 2, 3), (1, 2, 700, 37)])
@pytest.mark.parametrize("order", [(0, 2, 1, 3), (1, 3, 0, 2), (3, 2, 1, 0), (0, 1, 2, 3)])
def test_copies_with_short_axes(device, dtype, shape, order):
    x = (50 * np.abs(normal(*shape))).astype(dtype)
    body = f"t = Transpose<perm = {list(order)}>(x)  y = Concat<axis = -1>(t, t)"
    expected = np.concatenate([x.transpose(order)] * 2, axis=-1)
    np.testing.assert_array_equal(run(body, {"x": x}, device=device), expected)


@pytest.mark.parametrize("length", [1, 2, 7, 24, 25])
def test_softmax_of_short_rows(target, length):
    x = 10 * normal(301, length)
    x[3, 0], x[4, -1], x[5] = np.nan, -np.inf, -np.inf
    check("y = Softmax(x)", {"x": x}, None, target)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("channels", [1, 2, 5, 35])
def test_resize_of_channels_last_images(target, mode, channels):
    body = f't = Transpose<perm = [0, 3, 1, 2]>(x)  y = Resize<mode = "{mode}">(t, "", "", sizes)'
    check(body, {"x": normal(2, 30, 9, channels)}, {"sizes": ints([2, channels, 17, 70])}, target)


@pytest.mark.parametrize("row", [1, 7, 200, 513])
@pytest.mark.parametrize(
    "body",
    [
        "h = HardSwish(x)  m = Mul(h, r)  y = Add(m, c)",
        "m = Mul(r, one)  a = Add(m, one)  y = Clip(a, least, one)",
        "m = Mul(x, one)  a = Add(m, least)  b = Clip(a, least, one)  y = Mul(b, m)",
        "e = Exp(r)  s = Sub(x, e)  y = Clip(s, one, least)",
    ],
)
def test_chains_with_repeated_operands(target, body, row):
    inputs = {"x": normal(11, row), "r": normal(row), "c": normal(11, 1), "one": floats(1.5)}
    check(body, inputs, {"least": floats(-0.5)}, target)
