"""The CPU's kernels for each element type and layout, on extreme values, against the reference."""

import ml_dtypes
import numpy as np
import pytest

from graphs import assert_close, check, load, load_on_reference_kernels, make_model, normal, run
from zoo.operator_cases import TYPES, cases_of, families

#: Several tiles and tasks, and a multiple of no vector's length.
ELEMENTS = 20_011
#: Their other inputs are places, or say how large the result is.
ORDINARY_DATA = {"Range", "OneHot", "GridSample"}
#: A sum of extremes depends on its order.
SUMS = (
    "Reduce",
    "Cum",
    "Scatter",
    "Conv",
    "MatMul",
    "Col2Im",
    "Average",
    "GlobalAverage",
    "Resize",
)
NORMS = ("Normalization", "LRN", "oftmax")


def extremes_of(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        return [
            0.0,
            -0.0,
            1,
            -1,
            0.5,
            -2.5,
            300,
            2.0**40,
            info.max,
            info.min,
            np.inf,
            -np.inf,
            np.nan,
        ]
    info = np.iinfo(dtype)
    return [0, 1, 2, info.max, info.max - 1, info.min, info.min + 1, max(info.min, -1)]


def with_extremes(case):
    dtype = np.dtype(TYPES[case.type])
    sums = case.operator != "ReduceMax" and (
        case.operator.startswith(SUMS) or case.operator.endswith(NORMS)
    )
    if dtype.kind == "b" or case.operator in ORDINARY_DATA or (sums and dtype.kind == "f"):
        return case.feed
    generator = np.random.default_rng(2)
    has_places = case.operator.startswith(("Gather", "Scatter"))
    feed = dict(case.feed)
    for name, x in feed.items():
        if x.dtype == dtype and not (has_places and name == "x1"):
            extremes = generator.choice(np.array(extremes_of(dtype), dtype), x.shape)
            feed[name] = np.where(generator.random(x.shape) < 0.1, extremes, x)
    return feed


@pytest.mark.parametrize("operator", families())
def test_an_operator_matches_the_reference(operator, instruction_set):
    cases = [case for kind in TYPES for case in cases_of(operator, kind, ELEMENTS)]
    assert cases
    for case in cases:
        feed = with_extremes(case)
        expected = load_on_reference_kernels(case.model).run(None, feed)
        results = load(case.model, threads=2).run(None, feed)
        for found, wanted in zip(results, expected, strict=True):
            label = f"{case.type}, {case.form}"
            if found.dtype.kind == "f":
                error = 256 * np.finfo(found.dtype).eps
                np.testing.assert_allclose(found, wanted, error, error, err_msg=label, strict=True)
            else:
                np.testing.assert_array_equal(found, wanted, label, strict=True)


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 20, 13, 11), (37, 20, 3, 3), "pads = [1, 2, 0, 1], strides = [2, 1]"),
        ((3, 12, 50), (6, 4, 5), "group = 3, dilations = [3], pads = [9, 4]"),
        ((1, 2, 5, 6, 7), (3, 2, 2, 3, 2), "pads = [1, 0, 1, 0, 1, 1], strides = [1, 2, 3]"),
    ],
)
def test_a_float64_convolution(image, filters, attributes, instruction_set):
    generator = np.random.default_rng(0)
    inputs = {"x": generator.standard_normal(image)}
    weights = {"w": generator.standard_normal(filters), "b": generator.standard_normal(filters[0])}
    model = make_model(f"c = Conv<{attributes}>(x, w, b) y = Relu(c)", inputs, weights)
    (expected,) = load_on_reference_kernels(model).run(None, inputs)
    assert_close(load(model, threads=3).run(None, inputs)[0], expected, 1e-14)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize(
    "sides",
    [(2, 301), (3, 301), (4, 301), (5, 77), (17, 35), (300, 270), (21, 3072), (1024, 1024)],
)
def test_transposing_each_width(sides, dtype):
    for shape in (sides, sides[::-1]):
        x = (np.arange(2 * np.prod(shape)) % 251).astype(dtype).reshape(2, *shape)
        np.testing.assert_array_equal(
            run("y = Transpose<perm = [0, 2, 1]>(x)", {"x": x}), x.swapaxes(1, 2)
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_remainder_is_exact_where_the_quotient_is_nearly_whole(dtype):
    generator = np.random.default_rng(0)
    divisors = generator.uniform(-9, 9, 6000).astype(dtype)
    multiples = divisors * generator.integers(-(10**6), 10**6, 6000).astype(dtype)
    x = np.nextafter(multiples, multiples * generator.integers(0, 3, 6000).astype(dtype))
    found = run("y = Mod<fmod = 1>(x, d)", {"x": x, "d": divisors})
    assert found.tobytes() == np.fmod(x, divisors).tobytes()


@pytest.mark.parametrize("channels", [1, 2, 3, 5, 24])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(3, 1, 1), (5, 1, 2), (3, 2, 3), (9, 1, 1), (3, 1, 12)]
)
def test_depthwise_windows(channels, size, stride, dilation):
    pads = [1, size // 2 * dilation, 1, 1]
    window = f"strides = [1, {stride}], dilations = [1, {dilation}], pads = {pads}"
    body = f"c = Conv<group = {channels}, {window}>(x, w, b) y = Relu(c)"
    check(
        body,
        {"x": normal(2, channels, 5, 151)},
        {"w": normal(channels, 1, 3, size), "b": normal(channels)},
    )


@pytest.mark.parametrize("width", [5, 96, 130, 300, 700, 3000])
@pytest.mark.parametrize(
    "body",
    [
        "p = Mul(x, row) s = Add(p, row) y = Relu(s)",
        "p = Mul(column, x) y = Add(row, p)",
        "p = Mul(x, x) s = Add(x, p) h = HardSigmoid(s) y = Mul(h, row)",
        "s = Add(x, column) y = HardSwish(s)",
        "e = Exp(column) q = Div(x, e) m = Max(q, column) y = Mul(m, e)",
    ],
)
def test_a_scale_and_a_shift_for_each_channel(body, width):
    check(body, {"x": normal(7, width)}, {"row": normal(width), "column": normal(7, 1)})


@pytest.mark.parametrize("kinds", [3, 500, 10**6])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_unique_of_few_kinds_and_of_many(kinds, dtype):
    x = np.random.default_rng(0).integers(-kinds, kinds, 9000).astype(dtype)
    if dtype is np.float32:
        x[::7], x[1::50] = np.nan, -0.0
    model = make_model("y, i, j, n = Unique(x)", {"x": x}, outputs="y i j n")
    for found, expected in zip(
        load(model).run(None, {"x": x}), np.unique(x, True, True, True), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def test_tanh_keeps_the_digits_of_float64(instruction_set):
    sizes = np.concatenate([np.geomspace(1e-300, 400, 4000), np.linspace(0, 2, 4000), [np.inf]])
    x = np.concatenate([sizes, -sizes])
    found = run("y = Tanh(x)", {"x": x})
    np.testing.assert_array_max_ulp(found, np.tanh(x.astype(np.longdouble)).astype(np.float64), 2)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(x))


@pytest.mark.parametrize("name", ["Sin", "Cos"])
def test_waves_keep_the_digits_of_float64(name, instruction_set):
    near_zeros = np.arange(25_000) * (np.pi / 2)
    sizes = [np.geomspace(1e-310, 1e300, 4000), np.linspace(0, 40, 40_000), near_zeros]
    x = np.concatenate([*sizes, *[-each for each in sizes]])
    found = run(f"y = {name}(x)", {"x": x})
    expected = getattr(np, name.lower())(x.astype(np.longdouble)).astype(np.float64)
    np.testing.assert_array_max_ulp(found, expected, 3)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.parametrize("bits", [20, 51, 52, 62])
def test_int64_quotients_are_exact_beside_whole_numbers(bits, instruction_set):
    generator = np.random.default_rng(0)
    divisors = generator.integers(1, 2 ** generator.integers(1, bits, 5000))
    x = generator.integers(2, 2**bits, 5000) // divisors * divisors - generator.integers(0, 2, 5000)
    x = np.abs(x)
    for sign in (1, -1):
        inputs = {"x": sign * x, "d": divisors}
        np.testing.assert_array_equal(run("y = Div(x, d)", inputs), sign * (x // divisors))
        np.testing.assert_array_equal(run("y = Mod(x, d)", inputs), sign * x % divisors)


@pytest.mark.parametrize(
    "body",
    [
        "y = And(a, b)",
        "y = Xor(a, b)",
        "y = Equal(a, b)",
        "n = Not(a) y = Or(n, b)",
        "y = Where(a, b, a)",
    ],
)
def test_any_byte_but_zero_is_true(body, instruction_set):
    given = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 128]), (2, 3001))
    found = run(body, dict(zip("ab", given.view(bool), strict=True)))
    expected = run(body, dict(zip("ab", given != 0, strict=True)))
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(5003, 3), (2, 700, 15), (70_001, 2)])
@pytest.mark.parametrize("name", ["ReduceMean", "ReduceMax"])
def test_reducing_a_few_long_columns(name, shape):
    check(f"y = {name}<axes = [-2]>(x)", {"x": normal(*shape)}, opset=17)


@pytest.mark.parametrize("special", [0, np.nan, -np.inf])
@pytest.mark.parametrize("place", [0, 4096, 100_002])
def test_the_least_and_the_largest_together(place, special, instruction_set):
    x = normal(100_003)
    x[place] = special
    body = "a = ReduceMin(x) b = ReduceMax(x) c = ReduceMax(z) d = ReduceMin(x)"
    inputs = {"x": x, "z": normal(100_003)}
    found = load(make_model(body, inputs, outputs="a b c d"), threads=3).run(None, inputs)
    np.testing.assert_array_equal(np.ravel(found), [x.min(), x.max(), inputs["z"].max(), x.min()])


@pytest.mark.parametrize("rows", [1, 3, 16])
@pytest.mark.parametrize("depth", [40, 1000])
@pytest.mark.parametrize("order", ["0, 1, 2", "0, 2, 1"])
def test_a_few_rows_have_the_bits_that_they_have_among_many(rows, depth, order, instruction_set):
    body = f"t = Transpose<perm = [{order}]>(b) y = MatMul(a, t)"
    a = normal(2, 40, depth)
    b = normal(2, depth, 301).transpose([int(axis) for axis in order.split(",")]).copy()
    found = run(body, {"a": a[:, :rows].copy(), "b": b})
    np.testing.assert_array_equal(found, run(body, {"a": a, "b": b})[:, :rows])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(
    "shapes", [[(50, 3, 5), (50, 5, 7)], [(2, 1, 40, 30), (3, 30, 9)], [(4, 0), (0, 3)]]
)
def test_integer_matmuls_wrap(shapes, dtype):
    generator, info = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (generator.integers(info.min, info.max, shape, dtype) for shape in shapes)
    np.testing.assert_array_equal(run("y = MatMul(a, b)", {"a": a, "b": b}), a @ b)


def held_by(dtype, *shape):
    return normal(*shape).astype(dtype).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rows", [1, 2, 7, 300])
@pytest.mark.parametrize("transposes", [0, 1])
def test_weights_that_a_half_type_holds_give_the_same_bits(
    dtype, rows, transposes, instruction_set
):
    weights = held_by(dtype, 450, 203)
    weights[3, :3] = [np.inf, 2.0**-24, -0.0]
    # One weight that needs float32, far from the corner, keeps the whole matrix so.
    wider = weights.copy()
    wider[-1, -1] = 1 + 2.0**-20
    x = normal(rows, 450)
    body = f"p = Gemm<transB = {transposes}>(x, w, b) y = Relu(p)"
    found, expected = (
        run(body, {"x": x}, {"w": w.T.copy() if transposes else w, "b": np.ones(203, np.float32)})
        for w in (weights, wider)
    )
    np.testing.assert_array_equal(found[:, :-1], expected[:, :-1])
    picks_the_last = np.eye(1, 450, 449, np.float32)
    assert run("y = MatMul(x, w)", {"x": picks_the_last}, {"w": wider})[0, -1] == wider[-1, -1]


def every_kind_of_float():
    sizes = [np.geomspace(1e-44, 3e38, 9000), np.linspace(0, 2, 9001), np.linspace(70, 95, 999)]
    x = np.concatenate([*sizes, [np.inf, np.nan]]).astype(np.float32)
    return np.concatenate([x, -x])


def assert_within_ulps(found, expected, ulps):
    with np.errstate(all="ignore"):
        expected = expected.astype(np.float32)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    np.testing.assert_array_max_ulp(found[is_finite], expected[is_finite], ulps)
    np.testing.assert_array_equal(np.signbit(found[is_finite]), np.signbit(expected[is_finite]))


@pytest.mark.parametrize("name", ["Tan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"])
def test_a_function_keeps_the_digits_of_float32(name, instruction_set):
    x = every_kind_of_float()
    with np.errstate(all="ignore"):
        expected = getattr(np, name.lower().replace("a", "arc", name[0] == "A"))(x.astype(float))
    assert_within_ulps(run(f"y = {name}(x)", {"x": x}), expected, 4)


def test_a_power_keeps_the_digits_of_float32(instruction_set):
    exponents = [0, -0.0, 1, -1, 2, 3, -3, 0.5, -0.75, 41, 1e-30, 1e30, np.inf, -np.inf, np.nan]
    x, p = np.meshgrid(every_kind_of_float(), np.float32(exponents))
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(float), p.astype(float))
    assert_within_ulps(run("y = Pow(x, p)", {"x": x, "p": p}), expected, 1)
    wholes = np.arange(200, dtype=np.float32)
    cubes = run("y = Pow(x, p)", {"x": wholes, "p": np.float32([3])})
    np.testing.assert_array_equal(cubes, wholes * wholes * wholes)
