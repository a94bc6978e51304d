"""Operators that pad, repeat, scatter, sort and select, against NumPy."""

import itertools

import numpy as np
import pytest

from graphs import check, floats, ints, load, make_model, normal, run
from tenon.errors import Error

equal = np.testing.assert_array_equal


def run_all(body, inputs, outputs, device="cpu", threads=0, **form):
    model = make_model(body, inputs, outputs=outputs, **form)
    return load(model, device, threads=threads).run(None, inputs)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_padding_of_any_width(device, mode):
    x = normal(1, 4, 3)
    model = make_model(f'y = Pad<mode = "{mode}">(x, pads)', {"x": x, "pads": ints([0] * 6)})
    session = load(model, device)
    for before, after in itertools.product([-1, 0, 2, 3, 4, 11], repeat=2):
        cut = x[:, max(-before, 0) : 4 + min(after, 0)]
        expected = np.pad(cut, [(2, 0), (max(before, 0), max(after, 0)), (1, 7)], mode)
        equal(session.run(None, {"x": x, "pads": ints([2, before, 1, 0, after, 7])})[0], expected)


@pytest.mark.parametrize(
    ("length", "pads", "size"), [(3, [-5, 4], 2), (3, [4, -5], 2), (0, [1, 2], 3)]
)
def test_padding_that_keeps_nothing(device, length, pads, size):
    inputs = {"x": normal(length), "pads": ints(pads), "value": floats(7)}
    equal(run("y = Pad(x, pads, value)", inputs, device=device), np.full(size, 7))


@pytest.mark.parametrize(("opset", "name"), [(1, "paddings"), (2, "pads")])
def test_padding_by_attributes(opset, name):
    x = normal(2, 3)
    found = run(f"y = Pad<{name} = [1, 0, 0, 2], value = 1.5>(x)", {"x": x}, opset=opset)
    equal(found, np.pad(x, [(1, 0), (0, 2)], constant_values=1.5))


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
def test_tile_along_an_axis_in_opset_1(shapes):
    x = normal(2, 3)
    found = run(
        "y = Tile(x, n, axis)", {"x": x, "n": floats(3), "axis": floats(1)}, opset=1, shapes=shapes
    )
    equal(found, np.tile(x, [1, 3]))


def test_split_by_floats_in_opset_1():
    x = normal(5)
    equal(run("a, y = Split(x, s)", {"x": x, "s": floats([2, 3])}, opset=1), x[2:])


@pytest.mark.parametrize("k", [-(2**63), -2, 0, 1, 2**63 - 1])
def test_diagonals_at_any_distance(device, k):
    x = normal(2, 3, 4)
    near = np.clip(k, -9, 9)
    equal(run("y = Trilu(x, k)", {"x": x, "k": ints(k)}, device=device), np.triu(x, near))
    equal(
        run("y = Trilu<upper = 0>(x, k)", {"x": x, "k": ints(k)}, device=device), np.tril(x, near)
    )
    equal(run(f"y = EyeLike<k = {k}>(x)", {"x": x[0]}, device=device), np.eye(3, 4, near))


@pytest.mark.parametrize(("opset", "last"), [(9, 0), (11, 1)])
def test_one_hot_counts_from_the_end_since_opset_11(device, opset, last):
    inputs = {"x": floats([1.9, -1, 2, -3]), "depth": floats([2]), "values": ints([0, 1])}
    found = run("y = OneHot(x, depth, values)", inputs, device=device, opset=opset)
    equal(found, [[0, 1], [0, last], [0, 0], [0, 0]])


UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint64", "bool"])
@pytest.mark.parametrize("reduction", UFUNCS)
def test_scatter_reduces_in_index_order(device, reduction, dtype):
    random = np.random.default_rng(0)
    x, u = (np.abs(2 * normal(rows, 70)).round(1).astype(dtype) for rows in (90, 900))
    if x.dtype.kind == "f":
        u[5, 5] = np.nan
    i = random.integers(-90, 90, (900, 1))
    expected = x.copy()
    UFUNCS[reduction].at(expected, i[:, 0], u)
    body = f"""y = ScatterND<reduction = "{reduction}">(x, i, u) s = Shape(u) wide = Expand(i, s)
               z = ScatterElements<reduction = "{reduction}">(x, wide, u)"""
    for found in run_all(body, {"x": x, "i": i, "u": u}, "y z", device, threads=3):
        equal(found, expected, strict=True)


def test_scatter_keeps_the_last_of_duplicates_and_leaves_its_input_alone(device):
    body = "a = Neg(x) y = ScatterElements(a, i, u) z = Neg(a)"
    inputs = {"x": floats([1, 2]), "i": ints([0, -2, 0]), "u": floats([5, 6, 7])}
    equal(run_all(body, inputs, "y z", device), [[7, -2], [1, 2]])


def test_scatter_sums_halves_in_a_wider_type(device):
    inputs = {"x": np.zeros(1, "f2"), "i": ints([0] * 5000), "u": np.ones(5000, "f2")}
    equal(run('y = ScatterElements<reduction = "add">(x, i, u)', inputs, device=device), 5000)


@pytest.mark.parametrize(
    ("dtype", "values", "mean"),
    [
        ("int8", [-128, -128, -127], -128),
        ("int64", [2**63 - 1, 2**63 - 1, 2**63 - 2], 2**63 - 2),
        ("int64", [-1, 0, 0], -1),
        ("uint64", [2**64 - 1] * 3, 2**64 - 1),
        ("float64", [1.5e308] * 2, 1.5e308),
        ("float64", [1.5e308, 1.5e308, -np.inf], -np.inf),
    ],
)
def test_scatter_mean_cannot_overflow(dtype, values, mean):
    values = np.array(values, dtype)
    inputs = {"x": values[:1], "i": ints([0] * (len(values) - 1)), "u": values[1:]}
    found = run('y = ScatterElements<reduction = "mean">(x, i, u)', inputs, opset=29)
    assert found.tolist() == [mean]


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [0, 1, 7, 300, 3000])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_top_k_is_stable(target, dtype, k, largest):
    x = (5 * normal(3000, 5)).round().astype(dtype)
    keys = x.astype(np.float64)
    if x.dtype.kind == "f":
        x[[3, 2000], 1] = np.nan
        x[[9, 2500], 2] = [np.inf, -np.inf]
        keys = np.nan_to_num(x.astype(np.float64), nan=1e9, posinf=1e8, neginf=-1e8)
    order = np.argsort(-keys if largest else keys, 0, kind="stable")[:k]
    body = f"v, i = TopK<axis = 0, largest = {largest}>(x, k)"
    values, indices = run_all(body, {"x": x, "k": ints([k])}, "v i", target)
    equal(indices, order)
    equal(values, np.take_along_axis(x, order, 0))


@pytest.mark.parametrize("name", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("length", [1, 21, 256, 257, 5000])
def test_arg_picks_the_first_or_last_and_any_nan(target, name, length):
    x = normal(40, length).round()
    x[1, [length // 2, -1]] = np.nan
    x[2:5] = floats([[np.inf], [-np.inf], [np.nan]])
    pick = getattr(np, name.lower())
    body = f"""y = {name}<axis = 1, keepdims = 0>(x)
               z = {name}<axis = 1, keepdims = 0, select_last_index = 1>(x)"""
    equal(run_all(body, {"x": x}, "y z", target), [pick(x, 1), length - 1 - pick(x[:, ::-1], 1)])


def test_order_of_integers_past_53_bits(device):
    x = np.array([2**63, 2**63 + 1, 5, 2**63 + 1], np.uint64)
    body = "a = ArgMax(x) u = Unique(x) c = CumSum(x, axis)"
    found = run_all(body, {"x": x, "axis": ints(0)}, "a u c", device)
    assert [array.tolist() for array in found] == [[1], np.unique(x).tolist(), x.cumsum().tolist()]


def test_old_top_k_and_hardmax():
    x = normal(2, 3, 4)
    equal(run("y, i = TopK<k = 2>(x)", {"x": x}, opset=1), np.sort(x)[..., :-3:-1])
    equal(
        run("y = Hardmax(x)", {"x": x}, opset=11, shapes="unknown"),
        x == x.max((1, 2), keepdims=True),
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("flags", ["exclusive = 1", "reverse = 1", "exclusive = 1, reverse = 1"])
def test_running_totals(device, axis, flags):
    x = normal(30, 5, 200)
    body = f"y = CumSum<{flags}>(x, axis)"
    check(body, {"x": x}, {"axis": ints(axis)}, device)
    forward = np.flip(x, axis) if "reverse" in flags else x
    totals = forward.cumsum(axis, np.float64) - (forward if "exclusive" in flags else 0)
    expected = np.flip(totals, axis) if "reverse" in flags else totals
    np.testing.assert_allclose(
        run(body, {"x": x, "axis": ints(axis)}, device=device), expected, 1e-6, 1e-9
    )


def test_running_total_of_halves_does_not_stall(device):
    found = run("y = CumSum(x, axis)", {"x": np.ones(5000, "f2"), "axis": ints(0)}, device=device)
    equal(found, np.arange(1, 5001).astype("f2"))


@pytest.mark.parametrize(
    "x",
    [
        floats([0, np.nan, -0.0, 2, np.nan]),
        np.array([1j, 0, 1, 1j, 1 + 1j], np.complex64),
        np.array(["b", "", "a", "b"], object),
        np.array([[True, False], [True, True]]),
        normal(0, 3),
    ],
    ids=lambda x: str(x.dtype),
)
def test_selection_by_value(device, x):
    found = run_all(
        "n = NonZero(x) u, first, inverse, counts = Unique(x)",
        {"x": x},
        "n u first inverse counts",
        device,
    )
    expected = [np.array(np.nonzero(x)), *np.unique(x.ravel(), True, True, True)]
    for result, wanted in zip(found, expected, strict=True):
        equal(result, wanted)


@pytest.mark.parametrize(("value", "count"), [(0, 0), (2, 1)])
def test_nonzero_of_a_scalar_has_no_rows(value, count):
    assert run("y = NonZero(x)", {"x": floats(value)}).shape == (0, count)


def test_strings_are_padded_and_scattered(device):
    x = np.array([["a", "bb"], ["c", "d" * 40]], object)
    body = "p = Pad(x, pads) t = Trilu(x) s = ScatterElements(x, i, x)"
    found = run_all(
        body, {"x": x, "pads": ints([0, 1, -1, 0]), "i": ints([[1, 0], [0, 1]])}, "p t s", device
    )
    assert [array.tolist() for array in found] == [
        [["", "a", "bb"]],
        [["a", "bb"], ["", "d" * 40]],
        [["c", "bb"], ["a", "d" * 40]],
    ]


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
@pytest.mark.parametrize(
    ("node", "numbers", "message"),
    [
        ("Pad(x, n)", [1, 1], "takes 4 amounts"),
        ("Pad(x, n)", [-2, 0, -1, 0], "cuts more"),
        ("Pad(x, n)", [2**62, 0, 2**62, 0], "64 bits|too large|overflow"),
        ('Pad<mode = "edge">(x, n)', [-2, 0, 1, 0], "only a constant"),
        ('Pad<mode = "mirror">(x, n)', [0] * 4, "mode is"),
        ("Pad(x, n, x)", [0] * 4, "one value"),
        ("Tile(x, n)", [2], "cannot repeat"),
        ("Tile(x, n)", [-1, 0], "cannot repeat"),
        ("Trilu(n)", [1], "takes matrices"),
        ("Trilu(x, n)", [], "one integer"),
        ("EyeLike(n)", [1], "takes a matrix"),
        ("OneHot(x, n, n)", [1, 1], "depth"),
        ("OneHot(x, n, x)", [2], "list of two"),
        ("ReverseSequence(x, n)", [1, 3, 1], "out of range"),
        ("ReverseSequence(x, n)", [1, -1, 1], "out of range"),
        ("ReverseSequence(x, n)", [1, 1], "length for each"),
        ("ReverseSequence<time_axis = 1>(x, n)", [1, 1], "time_axis"),
        ("CumSum(x, n)", 2, "out of range"),
        ("CumSum(x, n)", [], "one number"),
        ("TopK(x, n)", [4], "cannot take"),
        ("TopK(x, n)", [-1], "cannot take"),
        ("ArgMax(n)", [], "no element"),
        ("ScatterElements(x, n, x)", [[0, 0, 2]] * 2, "index 2 is out of range"),
        ("ScatterElements(x, n, x)", [[0, 0]], "do not fit"),
        ("ScatterND(x, n, x)", [[0], [-3]], "index -3 is out of range"),
        ("ScatterND(x, n, x)", [[0, 0], [1, 1]], "do not fit"),
        ("ScatterND(x, n, x)", 0, "do not fit"),
        ('ScatterND<reduction = "sub">(x, n, x)', [[0], [1]], "reduction is"),
        ("Compress(x, n)", [1], "list of bool"),
        ("Unique<axis = 2>(x)", 0, "out of range"),
        ("Split<num_outputs = 2>(x)", 0, "num_outputs"),
    ],
)
def test_refusals(device, node, numbers, message, shapes):
    with pytest.raises(Error, match=message):
        run(f"y = {node}", {"x": normal(2, 3), "n": ints(numbers)}, device=device, shapes=shapes)
