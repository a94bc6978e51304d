"""Axes that are short or lie across memory, at each size where a kernel changes its way."""

import numpy as np
import pytest

from graphs import assert_close, check, floats, ints, load, make_model, normal, run

NUMBERS = [np.float32, np.float64, np.int64, np.int32, np.uint8]
SLABS = [
    (700, 2, 1),
    (301, 48, 1),
    (301, 49, 1),
    (70, 193, 1),
    (3, 4097, 1),
    (1, 300_001, 1),
    (333, 4, 8),
    (90, 60, 5),
    (2, 70_001, 3),
    (3, 21, 1030),
    (1, 4200, 70),
]


def small_numbers(dtype, *shape):
    """With many ties, and with sums that are exact."""
    return np.random.default_rng(0).integers(0, 50, shape).astype(dtype)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_reducing_the_middle_axis(dtype, instruction_set):
    for shape in SLABS:
        x = small_numbers(dtype, *shape)
        body = "a = ReduceMax(x, axes) b = ReduceMin(x, axes) y = ReduceSum(x, axes)"
        model = make_model(body, {"x": x}, {"axes": ints([1])}, "a b y")
        for found, name in zip(
            load(model, threads=3).run(None, {"x": x}), ["max", "min", "sum"], strict=True
        ):
            expected = getattr(x.astype(np.int64), name)(1, keepdims=True).astype(dtype)
            np.testing.assert_array_equal(found, expected, f"{name} of {shape}")


@pytest.mark.parametrize("shape", SLABS)
def test_a_program_that_a_sum_reads_gives_the_bits_of_its_own_step(shape):
    inputs = {"x": normal(*shape), "row": normal(*shape[1:]), "column": normal(shape[0], 1, 1)}
    body = "d = Sub(x, row) p = Mul(d, column) y = ReduceMean(p, axes)"
    constants = {"axes": ints([1])}
    check(body, inputs, constants)
    apart = load(make_model(body, inputs, constants, "y p")).run(None, inputs)[0]
    np.testing.assert_array_equal(run(body, inputs, constants), apart)


@pytest.mark.parametrize("shape", SLABS)
def test_a_slab_has_the_same_sum_alone(shape):
    x = normal(*shape)
    sums = [run("y = ReduceSum(x, axes)", {"x": each}, {"axes": ints([1])}) for each in (x, x[-1:])]
    np.testing.assert_array_equal(sums[0][-1:], sums[1])


@pytest.mark.parametrize("axes", [[0, 2], [0, 2, 4], [1, 3, 4], [0, 3]])
@pytest.mark.parametrize("name", ["ReduceMean", "ReduceMax"])
def test_reducing_axes_that_lie_apart(name, axes):
    check(f"y = {name}(x, axes)", {"x": normal(5, 7, 9, 3, 11)}, {"axes": ints(axes)})


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_picking_along_the_middle_axis(dtype, last, instruction_set):
    for shape in [*SLABS, (130, 128, 1), (130, 129, 1), (2, 5, 16)]:
        x = small_numbers(dtype, *shape)
        if x.dtype.kind == "f":
            x.flat[::97] = np.nan
        for name in ("ArgMax", "ArgMin"):
            pick = getattr(np, name.lower())
            expected = shape[1] - 1 - pick(x[:, ::-1], 1) if last else pick(x, 1)
            found = run(
                f"y = {name}<axis = 1, keepdims = 0, select_last_index = {last}>(x)", {"x": x}
            )
            np.testing.assert_array_equal(found, expected, f"{name} of {shape}")


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_the_first_few_of_hard_rows(dtype, largest, instruction_set):
    for length, count in [
        (3, 2),
        (32, 5),
        (33, 5),
        (64, 16),
        (65, 16),
        (65, 32),
        (1001, 6),
        (1001, 32),
    ]:
        rising = np.arange(length) * 250 // length
        # Every 64th falls in one group, so that the first bar is far too low.
        in_one_group = np.where(np.arange(length) % 64 < 1, 255, rising)
        rows = [
            rising,
            rising[::-1],
            0 * rising,
            in_one_group,
            rising % 2,
            *small_numbers(int, 9, length),
        ]
        x = np.array(rows).astype(dtype)
        if x.dtype.kind == "f":
            x[-1, ::3], x[-2, 1:], x[2, ::2] = np.nan, np.nan, -0.0
        keys = np.nan_to_num(x.astype(np.float64), nan=np.inf)
        expected = np.argsort(-keys if largest else keys, kind="stable")[:, :count]
        found = run(f"v, y = TopK<largest = {largest}>(x, k)", {"x": x}, {"k": ints([count])})
        np.testing.assert_array_equal(found, expected, f"{count} of {length}")


@pytest.mark.parametrize(
    "shape", [(2, 3, 300), (3, 70, 13), (1, 1024, 129), (301, 48, 1), (19, 49, 1)]
)
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
def test_a_softmax_along_the_middle_axis(name, shape, instruction_set):
    x = 5 * normal(*shape)
    x[:, 1] = -np.inf
    check(f"y = {name}<axis = 1>(x)", {"x": x})


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
def test_narrow_matmuls(dtype, order, instruction_set):
    for batch, rows, depth, columns in [
        (50, 3, 3, 3),
        (9, 1, 70, 1),
        (2, 37, 600, 1),
        (1, 21, 5000, 4),
        (3, 45, 7, 15),
    ]:
        a = small_numbers(dtype, batch, rows, depth)
        b = small_numbers(dtype, batch, depth, columns) % 7
        inputs = {"a": a, "b": b.transpose(order).copy()}
        found = run(f"t = Transpose<perm = {order}>(b) y = MatMul(a, t)", inputs)
        np.testing.assert_array_equal(found, a @ b)


def test_points_by_a_tiny_matrix(instruction_set):
    check("y = Gemm(x, w, b)", {"x": normal(1001, 3)}, {"w": normal(3, 3), "b": normal(3)})


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_permuting_short_axes(dtype, instruction_set):
    generator = np.random.default_rng(0)
    for _ in range(40):
        shape = [
            *generator.choice([1, 2, 3, 4, 5, 8, 15], generator.integers(1, 4)),
            generator.choice([7, 64, 131]),
        ]
        x = small_numbers(dtype, *generator.permutation(shape))
        order = generator.permutation(x.ndim).tolist()
        found = run(f"y = Transpose<perm = {order}>(x)", {"x": x})
        np.testing.assert_array_equal(found, x.transpose(order), f"{x.shape} by {order}")


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_gathering_the_same_columns_of_many_rows(dtype, instruction_set):
    x = small_numbers(dtype, 77, 301)
    places = np.random.default_rng(0).integers(-301, 301, 600)
    body = "y = Gather<axis = 1>(x, places)"
    np.testing.assert_array_equal(run(body, {"x": x, "places": places}), x[:, places])
    places[-1] = 301
    with pytest.raises(Exception, match="301"):
        run(body, {"x": x, "places": places})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scale", [0.25, 0.37, 1.5, 3])
def test_resizing_rows(mode, scale, instruction_set):
    body = f'y = Resize<mode = "{mode}">(x, , scales)'
    x, constants = normal(37, 1, 1, 400), {"scales": floats([1, 1, 1, scale])}
    check(body, {"x": x}, constants)
    np.testing.assert_array_equal(
        run(body, {"x": x}, constants)[:1], run(body, {"x": x[:1]}, constants)
    )


def test_a_shuffle_of_channels_is_the_same_in_either_layout():
    body = """
        c = Conv(x, w) s = Reshape(c, split) t = Transpose<perm = [0, 2, 1, 3, 4]>(s)
        r = Reshape(t, joined) y = Conv(r, w)"""
    constants = {
        "w": normal(24, 24, 1, 1),
        "split": ints([2, 3, 8, 9, 5]),
        "joined": ints([2, 24, 9, 5]),
    }
    check(body, {"x": normal(2, 24, 9, 5)}, constants)


def test_a_norm_of_close_values_keeps_their_distances(instruction_set):
    steps = np.random.default_rng(0).integers(0, 2, (9, 3001))
    x = (3e7 + 2 * steps).astype(np.float32)
    found = run("y = LayerNormalization(x, s)", {"x": x}, {"s": np.ones(3001, np.float32)})
    assert_close(found, (steps - steps.mean(1, keepdims=True)) / steps.std(1, keepdims=True))
