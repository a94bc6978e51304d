"""Strings, complex numbers and the narrow types: in files, in arrays, moved and cast."""

import gc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphs import floats, ints, load, make_model, run
from tenon import errors

FLOAT8 = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
NARROW_FLOATS = [*FLOAT8, "FLOAT6E2M3", "FLOAT6E3M2", "FLOAT4E2M1"]
NARROW_INTEGERS = ["INT4", "UINT4", "INT2", "UINT2"]
OPAQUE = ["STRING", "COMPLEX64", "COMPLEX128"]
RARE = [*NARROW_FLOATS, "FLOAT8E8M0", *NARROW_INTEGERS, *OPAQUE]


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def sample(name, *shape):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if name == "STRING":
        return np.vectorize(lambda n: f"wörd\0{n}" * (n % 4), otypes=[object])(numbers)
    if name.startswith("COMPLEX"):
        return np.asarray(numbers + 1j / (numbers + 1), dtype_of(name))
    return np.asarray(numbers % 5 + 1).astype(dtype_of(name))


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "Oc":
        assert found.tolist() == expected.tolist()
        return
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def cast(x, name, device="cpu", attributes=""):
    body = f"y = Cast<to={getattr(TensorProto, name)}{attributes}>(x)"
    return run(body, {"x": x}, device=device, opset=28)


@pytest.mark.parametrize("name", RARE)
def test_every_form_in_a_file(name, tmp_path):
    for count in (0, 1, 7, 20001):
        values = sample(name, count)
        raw = numpy_helper.from_array(values, "c")
        listed = helper.make_tensor("c", raw.data_type, [count], values)
        for tensor, external in ((raw, False), (listed, False), (raw, True)):
            model = make_model("y = Identity(c)", {}, opset=25)
            model.graph.initializer.append(tensor)
            path = tmp_path / "model.onnx"
            data = f"{count}.bin"
            onnx.save(model, path, save_as_external_data=external, location=data, size_threshold=0)
            assert_same(load(path).run(None, {})[0], values)


@pytest.mark.parametrize("name", RARE)
def test_too_few_values_in_a_file(name):
    model = make_model("y = Identity(c)", {}, {"c": sample(name, 8)})
    model.graph.initializer[0].dims[0] = 13
    with pytest.raises(errors.InvalidGraph, match="the file has"):
        load(model)


@pytest.mark.parametrize("name", RARE)
@pytest.mark.parametrize("constant", ["", "a", "a b", "a b i c"])
def test_movement(name, constant, device):
    arrays = {
        "a": sample(name, 40, 3),
        "b": sample(name, 3, 2),
        "i": ints([41, 0, -1, 7]),
        "c": np.array([[True], [False], [True]]),
    }
    constants = {key: arrays[key] for key in constant.split()}
    inputs = {key: array for key, array in arrays.items() if key not in constants}
    body = """t = Transpose(a)  j = Concat<axis=1>(t, b)  g = Gather<axis=1>(j, i)
              y = Where(c, g, fill)"""
    fill = sample(name, 4)[3:].reshape(())
    session = load(make_model(body, inputs, {**constants, "fill": fill}), device)
    gathered = np.concatenate([arrays["a"].T, arrays["b"]], 1)[:, arrays["i"]]
    gathered[1] = fill[()]
    for _ in range(2):
        assert_same(session.run(None, inputs)[0], gathered)


def test_strings_outlive_their_sources():
    body = """w = Constant<value_strings=["a long enough constant", "b"]>()
              v = Constant<value_string="b">()
              t = Cast<to=8>(x)  j = Concat<axis=0>(t, w)  e = Equal(j, v)  y = Where(e, s, j)"""
    inputs = {"x": floats([1.5, -2]), "s": np.array("other", object)}
    session = load(make_model(body, inputs))
    result = session.run(None, inputs)[0]
    del session, inputs
    gc.collect()
    assert result.tolist() == ["1.5", "-2", "a long enough constant", "other"]


@pytest.mark.parametrize(
    "given",
    [
        np.array([["é", ""]]),
        np.array([["é".encode(), b""]]),
        [["é", ""]],
        np.array([["é"], [""]]).T,
    ],
)
def test_kinds_of_string_array(given):
    session = load(make_model("y = Identity(x)", {"x": np.empty((1, 2), object)}))
    assert session.get_inputs()[0].type == "tensor(string)"
    assert_same(session.run(None, {"x": given})[0], np.array([["é", ""]], object))


@pytest.mark.parametrize("name", [*OPAQUE, "INT4", "FLOAT8E5M2"])
@pytest.mark.parametrize("body", ["y = Add(x, x)", "y = MatMul(x, x)", "y = ReduceSum(x)"])
def test_arithmetic_is_refused(name, body):
    with pytest.raises((errors.InvalidArgument, errors.InvalidGraph), match=name.lower()):
        run(body, {"x": sample(name, 2, 2)})


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_every_narrow_float_and_every_tie(name, device):
    dtype = dtype_of(name)
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(np.uint8).view(dtype)
    assert_same(cast(codes, "FLOAT", device), codes.astype(np.float32))
    finite = np.unique(codes[np.isfinite(codes.astype(np.float32))].astype(np.float32))
    edges = np.concatenate([finite, (finite[1:] + finite[:-1]) / 2, finite[[0, -1]] * 1.04])
    x = np.concatenate([edges, np.nextafter(edges, 1e9), np.nextafter(edges, -1e9), edges * 1.125])
    x = np.append(x, [np.inf, -np.inf, -0.0, *[np.nan][: name in FLOAT8]]).astype(np.float32)
    assert_same(cast(x, name, device, ", saturate=0"), x.astype(dtype))
    assert_same(cast(x, name, device), np.clip(x, finite[0], finite[-1]).astype(dtype))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("", [2.0**-127, 2, 2, 4, 2.0**127, np.nan]),
        (', round_mode="down"', [2.0**-127, 1, 1, 4, 2.0**127, np.nan]),
        (', round_mode="nearest", saturate=0', [np.nan, 1, 2, 4, np.nan, np.nan]),
    ],
)
def test_cast_to_a_power_of_two(attributes, expected, device):
    found = cast(floats([0, 1.25, 1.5, 4, np.inf, np.nan]), "FLOAT8E8M0", device, attributes)
    assert_same(found.astype(np.float64), np.array(expected))


@pytest.mark.parametrize("name", NARROW_INTEGERS)
def test_narrow_integers_wrap(name, device):
    x = np.arange(-20, 20, dtype=np.int8)
    narrow = x.astype(dtype_of(name))
    assert_same(cast(x, name, device), narrow)
    assert_same(cast(narrow, "FLOAT16", device), narrow.astype(np.float16))


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        (floats([3.14, -0.0, 1000, 1e-5, 1e20]), ["3.14", "-0", "1000", "1e-05", "1e+20"]),
        (np.array([0.1 + 0.2, -np.inf, np.nan]), ["0.30000000000000004", "-INF", "NaN"]),
        (ints([-(2**63), 2**53 + 1]), [str(-(2**63)), str(2**53 + 1)]),
        (np.array([2**64 - 1], np.uint64), [str(2**64 - 1)]),
        (np.array([True, False]), ["1", "0"]),
        (np.array([0.5, -6], ml_dtypes.float4_e2m1fn), ["0.5", "-6"]),
    ],
)
def test_numbers_survive_as_text(numbers, texts):
    printed = cast(numbers, "STRING")
    assert printed.tolist() == texts
    read = run("y = CastLike(t, x)", {"t": printed, "x": numbers})
    assert read.dtype == numbers.dtype
    assert read.tobytes() == numbers.tobytes()


def test_reading_numbers():
    texts = np.array([" +1E2 ", "+iNf", "1e999", "-1e-999", ".5"], object)
    assert_same(cast(texts, "FLOAT"), floats([100, np.inf, np.inf, -0.0, 0.5]))
    assert cast(np.array(["100.5", "-7"], object), "INT8").tolist() == [100, -7]
    for text in ("", "1x", "+-1", "Hello"):
        with pytest.raises(errors.InvalidArgument, match="is not a number"):
            cast(np.array([text], object), "INT32")


def test_bit_cast(device):
    x = sample("COMPLEX64", 2, 3)
    found = run("t = Transpose(x)  y = BitCast<to=7>(t)", {"x": x}, device=device, opset=26)
    assert_same(found, x.view(np.int64).T)
    with pytest.raises((errors.InvalidArgument, errors.InvalidGraph), match="one width"):
        run("y = BitCast<to=2>(x)", {"x": sample("INT4", 2)}, opset=26)


@pytest.mark.parametrize(
    "name", ["INT8", "UINT8", "INT16", "UINT16", "INT32", "INT4", "FLOAT8E5M2"]
)
@pytest.mark.parametrize("extremes", [[], [3e9, -1e30, np.nan, np.inf]])
def test_small_types_in_a_chain(name, extremes, target):
    """float32 takes the SIMD kernels, and float64 the reference."""
    x = floats([*np.linspace(-70000, 70000, 601), *np.linspace(-9, 9, 73), *extremes])
    number = getattr(TensorProto, name)
    body = f"n = Cast<to={number}>(x)  f = Cast<to=1>(n)  i = Cast<to=6>(f)  y = Sub(k, i)"
    constants = {"k": np.array(2**31 - 5, np.int32)}
    expected = run(body, {"x": x.astype(np.float64)}, constants)
    assert_same(run(body, {"x": x}, constants, target), expected)
    assert_same(cast(x, name, target), cast(x.astype(np.float64), name))


@pytest.mark.parametrize("name", ["COMPLEX64", "COMPLEX128"])
def test_complex_products_in_a_scatter(name, device):
    inputs = {
        "x": np.array([1 + 2j, 5], dtype_of(name)),
        "u": np.array([1j, 3 - 1j], dtype_of(name)),
    }
    found = run(
        'y = ScatterElements<reduction="mul">(x, i, u)', inputs, {"i": ints([0, 0])}, device
    )
    assert found.tolist() == [(1 + 2j) * 1j * (3 - 1j), 5]
