"""Operators in the layouts that have paths of their own on the GPU, against the CPU."""

import ml_dtypes
import numpy as np
import pytest

from graphs import assert_close, ints, load, make_model, normal, operators_run, reference_outputs
from tenon import errors


def on_both(body, feed, constants=None):
    model = make_model(body, feed, constants, opset=22)
    return [load(model, each).run(None, feed)[0] for each in ("cuda", "cpu")]


LAYOUTS = [
    ((70001,), 0),
    ((9, 700), 1),
    ((700, 3), 1),
    ((700, 45), 0),
    ((3001, 3), 0),
    ((2, 3, 501), 1),
]


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS, ids=str)
@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.int8, np.uint32, np.int64]
)
def test_arg_max_with_ties_and_nan(shape, axis, dtype, gpu):
    x = np.round(2 * normal(*shape))
    if not np.issubdtype(dtype, np.integer):
        x = np.select([x > 6, x < -6], [np.nan, -np.inf], x)
    else:
        x = x.astype(np.int64)
    for name, last in [("ArgMax", 0), ("ArgMax", 1), ("ArgMin", 0), ("ArgMin", 1)]:
        body = f"y = {name}<axis = {axis}, select_last_index = {last}>(x)"
        np.testing.assert_array_equal(*on_both(body, {"x": x.astype(dtype)}))


@pytest.mark.parametrize("count", [1, 10, 32])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("rises", [False, True])
def test_the_first_few_of_long_rows(count, dtype, rises, gpu):
    x = np.round(5 * normal(3, 40007))
    feed = {"x": (np.sort(x) if rises else x).astype(dtype)}
    np.testing.assert_array_equal(*on_both("v, y = TopK(x, k)", feed, {"k": ints([count])}))


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS, ids=str)
@pytest.mark.parametrize("form", ["exclusive = 0", "exclusive = 1, reverse = 1"])
def test_running_totals(shape, axis, form, gpu):
    feed = {"x": (9 * normal(*shape)).astype(np.int32)}
    np.testing.assert_array_equal(*on_both(f"y = CumSum<{form}>(x, a)", feed, {"a": ints(axis)}))


@pytest.mark.parametrize(
    ("shape", "axis"), [((530001, 3), 1), ((1, 3, 530001), 1), ((1, 20, 1001), 1)], ids=str
)
@pytest.mark.parametrize("name", ["ReduceMax", "ReduceL2"])
def test_many_short_reductions(shape, axis, name, gpu):
    assert_close(*on_both(f"y = {name}(x, a)", {"x": normal(*shape)}, {"a": ints([axis])}))


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_softmax(name, axis, gpu):
    x = 3 * normal(4, 20001)
    x[0, 5], x[1, :9], x[2, 7] = 40, -np.inf, np.nan
    feed = {"x": x if axis == 1 else x.T.copy()}
    found, expected = on_both(f"y = {name}<axis = {axis}>(x)", feed)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize(("offset", "scale"), [(1000, 1), (0, 1e25)])
def test_an_instance_norm_of_large_planes(offset, scale, gpu):
    feed = {"x": normal(2, 3, 130, 131) * np.float32(scale) + offset}
    body, constants = "y = InstanceNormalization(x, s, b)", {"s": normal(3), "b": normal(3)}
    found, _ = on_both(body, feed, constants)
    assert_close(found, reference_outputs(body, feed, constants)[0])


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "form",
    [
        "kernel_shape = [2, 2], strides = [2, 2]",
        "kernel_shape = [5, 3], strides = [1, 2], pads = [2, 0, 1, 1], ceil_mode = 1",
        "kernel_shape = [3, 2], dilations = [1, 3], pads = [1, 1, 1, 0]",
    ],
)
def test_pools_of_planes(name, form, gpu):
    assert_close(*on_both(f"y = {name}<{form}>(x)", {"x": normal(2, 3, 37, 50)}))


@pytest.mark.parametrize("channels", [1, 3, 16])
def test_a_max_pool_of_bytes(channels, gpu):
    feed = {"x": (50 * normal(2, 19, 20, channels)).astype(np.int8)}
    body = """t = Transpose<perm = [0, 3, 1, 2]>(x)
        y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(t)"""
    np.testing.assert_array_equal(*on_both(body, feed))


@pytest.mark.parametrize(
    "indices",
    [
        np.arange(3)[:, None] + np.arange(6),
        np.arange(7, 0, -3),
        [-1, -2],
        [2, 2],
        [0, 1, 3],
        [0, -1, 1],
    ],
    ids=str,
)
def test_a_gather_of_constant_indices(indices, gpu):
    body = "g = Gather<axis = 1>(x, i) y = Neg(g)"
    np.testing.assert_array_equal(*on_both(body, {"x": normal(2, 8, 5)}, {"i": ints(indices)}))


@pytest.mark.parametrize(
    ("left", "right"), [((50, 4, 4), (50, 4, 4)), ((2, 1, 64, 9), (3, 9, 1))], ids=str
)
def test_a_batch_of_tiny_matrices(left, right, gpu):
    assert_close(*on_both("y = MatMul(a, b)", {"a": normal(*left), "b": normal(*right)}))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_odd_numbers_of_channels(dtype, gpu):
    shapes = {"grow": (54, 35, 1, 1), "each": (54, 1, 3, 3), "squeeze": (5, 54, 1, 1)}
    shapes |= {
        "excite": (54, 5, 1, 1),
        "shrink": (35, 54, 1, 1),
        "bias": (54,),
        "slope": (54, 1, 1),
    }
    shapes["last"] = (21, 210, 1, 1)
    constants = {name: (normal(*shape) / 5).astype(dtype) for name, shape in shapes.items()}
    # A further channel of zeros would make this quotient NaN.
    body = """a = Conv(x, grow, bias) b = PRelu(a, slope) m = Abs(b) n = Div(m, m) o = Mul(b, n)
        c = Conv<group = 54, pads = [1, 1, 1, 1]>(o, each) d = GlobalAveragePool(c)
        e = Conv(d, squeeze) f = Relu(e) g = Conv(f, excite) h = Sigmoid(g) i = Mul(c, h)
        j = Conv(i, shrink) k = Add(j, x) l = Concat<axis = 1>(k, x, x, x, x, x)
        y = Conv(l, last)"""
    found, expected = on_both(body, {"x": normal(2, 35, 6, 7).astype(dtype)}, constants)
    assert np.isfinite(expected).all()
    assert_close(found, expected, 3e-3 if dtype == np.float16 else 1e-5)


def mask_of(kind, queries, keys):
    query, key = np.arange(queries)[:, None], np.arange(keys)
    lengths = ints([keys, 70, 0])[:, None, None]
    return {
        "causal": (key <= query)[None],
        "window": (np.abs(key - query) < 200)[None],
        "padding": key < lengths,
        "left padding": (key <= query) & (key >= keys - lengths),
        "stripes": ((key // 128 + query // 128) % 2 == 0)[None],
    }[kind][:, None]


@pytest.mark.parametrize("kind", ["causal", "window", "padding", "left padding", "stripes"])
@pytest.mark.parametrize("length", [768, 601])
def test_attention_under_a_mask_that_hides_whole_tiles(kind, length, gpu):
    feed = {name: normal(3, 16, length, 64).astype(np.float16) for name in "qkv"}
    sees = mask_of(kind, length, length)
    feed["m"] = np.where(sees, 0, np.finfo(np.float16).min).astype(np.float16)
    body = """t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) r = Mul(s, scale)
        a = Add(r, m) p = Softmax(a) y = MatMul(p, v)"""
    assert_close(*on_both(body, feed, {"scale": np.float16(0.125)}), 3e-3)


@pytest.mark.parametrize("order", ["0, 1, 2, 3", "0, 3, 1, 2"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_resize_of_halves(order, mode, gpu):
    body = f't = Transpose<perm = [{order}]>(x) y = Resize<mode = "{mode}">(t, , , sizes)'
    feed = {"x": normal(2, 16, 9, 16).astype(np.float16)}
    assert_close(*on_both(body, feed, {"sizes": ints([2, 16, 23, 24])}), 1e-3)


RANGES = {
    "zero": ints(0),
    "one": ints(1),
    "two": ints(2),
    "last": ints([-1]),
    "taps": ints([0, 1, 2]),
}
ROWS = "n = Size(like) r = Range(zero, n, two) rows = Unsqueeze(r, last)"


@pytest.mark.parametrize(
    "gather",
    [
        "i = Add(rows, taps) y = Gather<axis = -2>(x, i)",
        """both = Max(rows, taps) s = Shape(both) a = Expand(rows, s) b = Expand(taps, s)
        c = Unsqueeze(a, last) d = Unsqueeze(b, last) i = Concat<axis = -1>(c, d)
        y = GatherND(x, i)""",
    ],
)
def test_indices_that_are_made_of_ranges(gather, gpu):
    feed = {"x": normal(7, 9, 4), "like": normal(7)}
    model = make_model(f"{ROWS} {gather}", feed, RANGES, shapes="free")
    session = load(model, gpu)
    assert "StridedGather" in operators_run(session)
    for length in (7, 1, 0):
        feed["like"] = normal(length)
        np.testing.assert_array_equal(session.run(None, feed)[0], load(model).run(None, feed)[0])
    with pytest.raises(errors.InvalidArgument, match="out of range"):
        session.run(None, feed | {"like": normal(9)})
