"""Views, concats and pads that move into the steps around them, and what must stay apart."""

import numpy as np
import pytest

import tenon
from graphs import assert_close, ints, load, make_model, normal
from random_moves import check_random_moves


@pytest.mark.parametrize("seed", range(150))
def test_a_random_graph_of_moves(gpu, seed):
    check_random_moves(gpu, seed)


def count_steps(body, inputs, constants, outputs="y", tolerance=4e-3, shapes="batch"):
    """Checks a float16 graph against the plain one on the CPU, and counts its steps on the GPU."""
    inputs, constants = (
        {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in arrays.items()}
        for arrays in (inputs, constants)
    )
    model = make_model(body, inputs, constants, outputs, shapes=shapes)
    session = load(model, "cuda")
    before = tenon.steps_run()
    results = session.run(None, inputs)
    steps = sum(tenon.steps_run()) - sum(before)
    for found, wanted in zip(results, load(model, optimize=False).run(None, inputs), strict=True):
        assert_close(found, wanted, tolerance)
    return steps


def filters(*shape):
    return normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)


def test_rope_from_its_parts_is_one_step(gpu):
    body = """a, b = Split<axis=-1, num_outputs=2>(x) n = Neg(b) turned = Concat<axis=-1>(n, a)
        p = Mul(x, cosines) q = Mul(turned, sines) y = Add(p, q)"""
    tables = {"cosines": normal(9, 32), "sines": normal(9, 32)}
    assert count_steps(body, {"x": normal(2, 3, 9, 32)}, tables) == 1


@pytest.mark.parametrize("rows", [6000, 6001])
def test_a_large_program_with_factors_for_each_image(gpu, rows):
    body = "c = Concat<axis=2>(x, z) s = Mul(c, g) t = Add(s, b) y = Mul(t, r)"
    inputs = {"x": normal(3, rows, 24), "z": normal(3, rows, 40), "g": normal(3, 1, 64)}
    assert count_steps(body, inputs | {"r": normal(3, rows, 1)}, {"b": normal(64)}) == 1


def test_a_long_concat_is_one_step_with_its_reader(gpu):
    parts = {f"x{number}": normal(5, 8 + number % 3 * 8) for number in range(50)}
    width = sum(part.shape[1] for part in parts.values())
    body = f"c = Concat<axis=1>({', '.join(parts)}) s = Mul(c, g) y = Relu(s)"
    assert count_steps(body, parts, {"g": normal(width)}) == 1


@pytest.mark.parametrize("channels", [8, 12, 58, 64])
@pytest.mark.parametrize("batch", [1, 3])
def test_windows_read_and_write_parts_of_images(gpu, channels, batch):
    """The first convolution reads the input's planes, and the last step turns the result."""
    body = f"""t = Conv<pads=[1,1,1,1]>(x, first) a, b = Split<axis=1, num_outputs=2>(t)
        d = Conv<pads=[1,1,1,1], group={channels}>(a, depthwise)
        p = MaxPool<pads=[1,1,1,1], kernel_shape=[3,3]>(b)
        e = Conv<pads=[1,1,1,1]>(d, plain) s = Add(e, b)
        c = Concat<axis=1>(d, p, s) y = Conv(c, last)"""
    constants = {
        "first": filters(2 * channels, 3, 3, 3),
        "depthwise": filters(channels, 1, 3, 3),
        "plain": filters(channels, channels, 3, 3),
        "last": filters(16, 3 * channels, 1, 1),
    }
    assert count_steps(body, {"x": normal(batch, 3, 9, 11)}, constants) == 6


def test_a_copy_stays_where_its_result_is_changed(gpu):
    body = "a = Neg(x) s = ScatterND(a, places, rows) t = Abs(s) y = Add(t, a)"
    count_steps(body, {"x": normal(4, 16), "rows": normal(1, 16)}, {"places": ints([[2]])})


@pytest.mark.parametrize(
    "rest",
    [
        "y = HardSwish(c)",
        "s = Mul(c, g) a = Add(s, h) y = LeakyRelu(a)",
        "s = Mul(g, c) y = Sub(r, s)",
        "a = Add(c, r) s = Mul(a, g) y = Add(s, h)",
        "f = Flatten(c) y = Softsign(f)",
        "a = Cast<to=1>(c) d = Cast<to=1>(g) s = Div(a, d) y = CastLike(s, c)",
    ],
)
@pytest.mark.parametrize(
    ("x", "w", "groups"),
    [
        ((3, 5, 7, 128), (72, 128, 1, 1), 1),
        ((3, 5, 7, 24), (30, 24, 3, 3), 1),
        ((3, 5, 7, 8), (8, 1, 5, 5), 8),
        ((3, 5, 7, 24), (24, 30), 0),
    ],
)
def test_what_follows_a_gemm_joins_it(gpu, x, w, groups, rest):
    gemm = "c = MatMul(x, w)"
    if groups:
        window = f"group={groups}, pads={[w[-1] // 2] * 4}"
        gemm = f"""t = Transpose<perm=[0,3,1,2]>(x) p = Conv<{window}>(t, w)
            c = Transpose<perm=[0,2,3,1]>(p)"""
    columns = w[0] if groups else w[1]
    inputs = {"x": normal(*x), "r": normal(*x[:3], columns)}
    constants = {"w": filters(*w), "g": 2 + normal(columns) / 4, "h": normal(columns)}
    assert count_steps(f"{gemm} {rest}", inputs, constants) == 1


@pytest.mark.parametrize(("channels", "groups"), [(32, 8), (30, 1), (24, 24)])
def test_a_group_norm_takes_two_passes_with_its_activation(gpu, channels, groups):
    body = """t = Transpose<perm=[0,3,1,2]>(x) g = Reshape(t, grouped)
        n = InstanceNormalization(g, ones, zeros) whole = Shape(t) r = Reshape(n, whole)
        s = Mul(r, scale) b = Add(s, bias) gate = Sigmoid(b) z = Mul(b, gate)
        y = Transpose<perm=[0,2,3,1]>(z)"""
    constants = {
        "grouped": ints([0, groups, -1]),
        "ones": np.ones(groups, np.float32),
        "zeros": np.zeros(groups, np.float32),
        "scale": normal(channels, 1, 1),
        "bias": normal(channels, 1, 1),
    }
    assert count_steps(body, {"x": normal(3, 20, 33, channels) + 50}, constants) == 2


def test_nearest_upsampling_joins_its_reader(gpu):
    body = 'u = Resize(x, "", "", sizes) y = Add(u, r)'
    inputs = {"x": normal(2, 5, 4, 8), "r": normal(2, 5, 8, 16)}
    assert count_steps(body, inputs, {"sizes": ints([2, 5, 8, 16])}, shapes="fixed") == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(49, 32, 49), (16, 197, 17), (70, 64, 130), (1, 9, 1)])
@pytest.mark.parametrize("orders", [("0,2,1,3", "0,2,3,1"), ("0,2,3,1", "0,2,1,3")])
def test_batches_of_several_axes(gpu, dtype, sizes, orders):
    rows, depth, columns = sizes
    body = f"""l = Transpose<perm=[{orders[0]}]>(a) r = Transpose<perm=[{orders[1]}]>(b)
        y = MatMul(l, r)"""
    left, right = (
        normal(3, 2, rows, depth).astype(dtype),
        normal(3, 2, depth, columns).astype(dtype),
    )
    inputs = {
        name: np.ascontiguousarray(x.transpose(np.argsort(list(map(int, order.split(","))))))
        for name, x, order in zip("ab", (left, right), orders, strict=True)
    }
    (found,) = load(make_model(body, inputs), gpu).run(None, inputs)
    tolerance = {np.float16: 1e-3, np.float32: 1e-6, np.float64: 1e-14}[dtype]
    assert_close(found, left.astype(np.float64) @ right, tolerance)
