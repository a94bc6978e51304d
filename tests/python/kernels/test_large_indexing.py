"""Scatters, sorts and running totals at the sizes where the GPU changes kernels, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

from graphs import assert_close, ints, load, make_model, normal, run
from tenon.errors import InvalidArgument

COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def whole_numbers(low, high, shape, dtype=np.int64):
    return np.random.default_rng(high).integers(low, high, shape).astype(dtype)


def runner(body, inputs, device, outputs="y"):
    """One session for inputs of any size, as a function."""
    session = load(make_model(body, inputs, outputs=outputs, shapes="free"), device)
    return lambda **feed: session.run(None, feed)


def scattered(data, places, updates, reduction):
    """`places` indexes the data. Floats are combined in float64, in row-major order."""
    result = data.astype(np.float64 if data.dtype.kind == "f" else data.dtype)
    if reduction == "none":
        result[places] = updates
    elif reduction == "mean":
        counts = np.ones(data.shape, np.int64)
        np.add.at(counts, places, 1)
        np.add.at(result, places, updates)
        result = result / counts if data.dtype.kind == "f" else result // counts
    else:
        COMBINERS[reduction].at(result, places, updates)
    return result.astype(data.dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
@pytest.mark.parametrize("reduction", ["none", "mean", *COMBINERS])
def test_scatter_of_elements_that_meet(reduction, dtype, device):
    """The values fill a float64, so only the right order gives the right bits."""
    body = f'y = ScatterElements<axis = 1, reduction = "{reduction}">(x, i, u)'
    like = np.zeros((1, 1, 1), dtype)
    scatter = runner(body, {"x": like, "i": like.astype(np.int64), "u": like}, device)
    for rivals, size in [(1, 4), (8, 3), (9, 5), (700, 900), (3000, 1000), (20, 200_000)]:
        x = (4 * normal(3, size, 4)).astype(dtype)
        i = whole_numbers(-size, size, (2, rivals, 3))
        u = (normal(*i.shape) * np.float64(np.pi)).astype(dtype)
        first, _, last = np.indices(i.shape)
        expected = scattered(x, (first, i, last), u, reduction)
        np.testing.assert_array_equal(scatter(x=x, i=i, u=u)[0], expected)


@pytest.mark.parametrize("tuples", [(2, 3), (5, 40), (3, 500)])
@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [
        ("none", np.float16),
        ("none", np.complex128),
        ("add", np.float32),
        ("add", np.complex64),
        ("mul", np.complex128),
        ("add", np.bool_),
        ("max", np.uint64),
    ],
)
def test_scatter_of_slices_that_meet(reduction, dtype, tuples, device):
    def values(*shape):
        numbers = whole_numbers(-2, 3, shape)
        return (np.exp(1j * numbers) if np.dtype(dtype).kind == "c" else numbers).astype(dtype)

    x, u = values(6, 7, 33), values(*tuples, 33)
    i = whole_numbers(-6, 6, (*tuples, 2), np.int32)
    body = f'y = ScatterND<reduction = "{reduction}">(x, i, u)'
    found = run(body, {"x": x, "i": i, "u": u}, device=device)
    expected = scattered(x, (i[..., 0], i[..., 1]), u, reduction)
    if found.dtype.kind == "c":
        np.testing.assert_allclose(found, expected, atol=1e-4)
    else:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("tokens", [1, 5, 300])
def test_scatter_into_a_cache(tokens, device):
    cache, fresh = normal(2, 3, 400, 64), normal(2, 3, tokens, 64)
    inputs = {"cache": cache, "fresh": fresh, "starts": ints([100, 7])}
    found = run("y = TensorScatter(cache, fresh, starts)", inputs, device=device, opset=24)
    for row, start in enumerate(inputs["starts"]):
        cache[row, :, start : start + tokens] = fresh[row]
    np.testing.assert_array_equal(found, cache)


@pytest.mark.parametrize(("count", "reduction"), [(3, "none"), (50, "none"), (50, "add")])
def test_scatter_reports_an_index_out_of_range(count, reduction, device):
    inputs = {"x": normal(10), "i": np.arange(count) % 10, "u": normal(count)}
    scatter = runner(f'y = ScatterElements<reduction = "{reduction}">(x, i, u)', inputs, device)
    bad = np.where(np.arange(count) == 2, -11, inputs["i"])
    with pytest.raises(InvalidArgument, match="index -11 is out of range for an axis of size 10"):
        scatter(**inputs | {"i": bad})
    assert_close(scatter(**inputs)[0], scattered(*inputs.values(), reduction))


#: Rows, their length, and how many to take.
SORTS = [
    (700, 1, 1),
    (333, 8, 2),
    (50, 60, 60),
    (3, 1024, 1024),
    (2, 1025, 256),
    (2, 3100, 257),
    (2, 5000, 1500),
    (3, 7001, 7001),
    (2, 128_256, 1),
    (2, 128_256, 50),
]


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float64, np.int8, np.uint64])
def test_top_k_of_any_length(dtype, largest, device):
    body = f"values, y = TopK<largest = {largest}>(x, k)"
    top_k = runner(body, {"x": np.zeros((1, 1), dtype), "k": ints([1])}, device, "values y")
    for rows, length, count in SORTS:
        numbers = (30 * normal(rows, length)).round().clip(-128, 127)
        x = (abs(numbers) if dtype == np.uint64 else numbers).astype(dtype)
        keys = x.astype(np.float64)
        expected = np.argsort(-keys if largest else keys, kind="stable")[:, :count]
        values, indices = top_k(x=x, k=ints([count]))
        np.testing.assert_array_equal(indices, expected)
        np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("last", [0, 1])
def test_arg_max_of_a_long_row(last, device):
    x = normal(3, 1_100_000).round().clip(-2, 2)
    x[1, [5000, 900_000]] = np.nan
    x[2] = -np.inf
    body = f"y = ArgMax<axis = 1, keepdims = 0, select_last_index = {last}>(x)"
    expected = x.shape[1] - 1 - x[:, ::-1].argmax(1) if last else x.argmax(1)
    np.testing.assert_array_equal(run(body, {"x": x}, device=device), expected)


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_running_sums_of_any_length(dtype, exclusive, reverse, device):
    body = f"y = CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, axis)"
    accumulate = runner(body, {"x": np.zeros((1, 1), dtype), "axis": ints(1)}, device)
    order = slice(None, None, -1 if reverse else 1)
    for shape in [(99, 1), (101, 3), (7, 33), (3, 257), (9000, 300), (2, 300_001)]:
        x = (100 * normal(*shape)).astype(dtype)
        totals = x[:, order].astype(np.float64).cumsum(1)[:, order] - exclusive * x
        assert_close(accumulate(x=x, axis=ints(1))[0], totals, 1e-7)


def test_long_running_products_and_logarithms(device):
    x = 1 + normal(2, 5000) / 100
    found = run("y = CumProd(x, axis)", {"x": x}, {"axis": ints(1)}, device, opset=26)
    assert_close(found, x.astype(np.float64).cumprod(1), 1e-7)
    x[0, :300] = -np.inf
    found = run("y = LogCumSumExp<axis = 1>(x)", {"x": x}, device=device, opset=29)
    assert_close(found, np.logaddexp.accumulate(x.astype(np.float64), 1), 1e-7)
