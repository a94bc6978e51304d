"""The standard's quantised operators, against NumPy and the onnx package's evaluator."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

from graphs import floats, ints, load, make_model, normal, operators_run, run
from quantized_values import REFUSED, codes, scales


def check(body, inputs, constants=None, device="cpu", opset=25, outputs="y"):
    """Exactly the evaluator's result, whatever is constant and whatever is known of the shapes."""
    everything = {**inputs, **(constants or {})}
    model = make_model(body, inputs, constants, outputs, opset)
    expected = ReferenceEvaluator(model).run(None, inputs)
    forms = [(model, inputs)]
    for shapes in ("free", "unknown"):
        forms.append((make_model(body, everything, None, outputs, opset, shapes), everything))
    for form, feed in forms:
        for found, wanted in zip(load(form, device).run(None, feed), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, ml_dtypes.int4, ml_dtypes.uint2])
@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ("axis=1", ()),
        ("axis=7", (1,)),
        ("axis=1", (6,)),
        ("axis=-1", (5,)),
        ("axis=1, block_size=2", (3, 3, 5)),
        ("axis=-1, block_size=2", (3, 6, 3)),
        ("axis=0, block_size=8", (1, 6, 5)),
    ],
)
def test_granularities(dtype, attributes, shape, device):
    body = f"q = QuantizeLinear<{attributes}>(x, s, z)  y = DequantizeLinear<{attributes}>(q, s, z)"
    constants = {"s": scales(*shape), "z": codes(dtype, *shape)}
    check(body, {"x": normal(3, 6, 5)}, constants, device, outputs="q y")


def test_ties_and_extremes(device):
    x = floats([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -1e30, np.inf, -np.inf])
    constants = {"s": floats(1), "z": np.array(3, np.uint8)}
    found = run("y = QuantizeLinear(x, s, z)", {"x": x}, constants, device, opset=10)
    assert found.tolist() == [3, 5, 5, 3, 1, 255, 0, 255, 0]


def test_precision_of_the_division(device):
    inputs = {"x": floats([2049, 4099])}
    constants = {"s": np.array(1, np.float16), "z": np.array(0, np.int16)}
    for attribute, expected in (("", [2048, 4100]), ("<precision=1>", [2049, 4099])):
        body = f"y = QuantizeLinear{attribute}(x, s, z)"
        assert run(body, inputs, constants, device, opset=23).tolist() == expected


def test_one_scale_fuses_with_its_neighbours():
    body = "d = DequantizeLinear(x, s, z)  r = Relu(d)  y = QuantizeLinear(r, s, z)"
    model = make_model(body, {"x": codes(np.int8, 9)}, {"s": floats([2]), "z": codes(np.int8)})
    assert operators_run(load(model)) == {"FusedElementwise": 1}


@pytest.mark.parametrize("x", [normal(5, 7), np.abs(normal(9)), -np.abs(normal(9)), normal()])
def test_dynamic_quantization(x, device):
    check("y, s, z = DynamicQuantizeLinear(x)", {"x": np.asarray(x)}, None, device, 11, "y s z")


@pytest.mark.parametrize("size", [0, 4])
def test_dynamic_quantization_of_nothing(size, device):
    inputs = {"x": np.zeros(size, np.float32)}
    model = make_model("y, s, z = DynamicQuantizeLinear(x)", inputs, outputs="y s z")
    assert [part.tolist() for part in load(model, device).run(None, inputs)] == [[0] * size, 1, 0]


@pytest.mark.parametrize(
    ("left", "left_zero", "right", "right_zero"),
    [
        ((7, 401), (), (401, 83), (83,)),
        ((5, 9), (5,), (9, 130), (1,)),
        ((2, 3, 6, 17), (2, 3, 6, 1), (3, 17, 33), (3, 1, 33)),
        ((9,), (), (9, 4), ()),
        ((3, 0), (), (0, 4), ()),
        ((0, 3), (), (3, 4), (4,)),
    ],
)
def test_matmul_integer(left, left_zero, right, right_zero, target):
    a, b = codes(np.uint8, *left), codes(np.int8, *right)
    constants = {"b": b, "u": codes(np.uint8, *left_zero), "v": codes(np.int8, *right_zero)}
    rows = constants["u"][:, None] if len(left_zero) == 1 else constants["u"]
    expected = (a.astype(np.int32) - rows) @ (b.astype(np.int32) - constants["v"])
    body = "y = MatMulInteger(a, b, u, v)"
    np.testing.assert_array_equal(run(body, {"a": a}, constants, target), expected, strict=True)
    found = run(body, {"a": a, **constants}, None, target, shapes="unknown")
    np.testing.assert_array_equal(found, expected, strict=True)


def test_int32_products_wrap(target):
    a, b = codes(np.int32, 9, 500), codes(np.int32, 500, 70)
    np.testing.assert_array_equal(run("y = MatMul(a, b)", {"a": a}, {"b": b}, target), a @ b)


@pytest.mark.parametrize(
    ("attributes", "image", "filters"),
    [
        ("pads=[1, 1, 1, 1]", (1, 32, 7, 8), (32, 32, 3, 3)),
        ("group=20, pads=[1, 0, 2, 1], strides=[2, 1]", (2, 20, 6, 5), (20, 1, 3, 3)),
        ("group=2, dilations=[2], pads=[2, 1]", (2, 6, 11), (10, 3, 3)),
    ],
)
def test_convolutions(attributes, image, filters, target):
    x, w = codes(np.uint8, *image), codes(np.int8, *filters)
    u, v = codes(np.uint8), codes(np.int8, filters[0])
    per_filter = (-1, *[1] * (len(image) - 2))
    exact = {"x": x - np.float64(u), "w": w - v.reshape(*per_filter, 1).astype(np.float64)}
    sums = run(f"y = Conv<{attributes}>(x, w)", exact).astype(np.int32)
    body = f"y = ConvInteger<{attributes}>(x, w, u, v)"
    found = run(body, {"x": x}, {"w": w, "u": u, "v": v}, target)
    np.testing.assert_array_equal(found, sums, strict=True)

    bias, s, t = codes(np.int16, filters[0]).astype(np.int32), scales(), scales(filters[0])
    scaled = (sums + bias.reshape(per_filter)).astype(np.float32) * (s * t / 2).reshape(per_filter)
    inputs = {"x": x, "s": s, "u": u, "w": w, "t": t, "v": v, "o": floats(2), "b": bias}
    body = f"y = QLinearConv<{attributes}>(x, s, u, w, t, v, o, u, b)"
    found = run(body, inputs, None, target, shapes="unknown")
    np.testing.assert_array_equal(found, np.clip(np.rint(scaled) + u, 0, 255))


@pytest.mark.parametrize(
    "grouping", ["bits=1", "bits=5", "radix=3, group_size=5", "radix=255, group_size=7"]
)
@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize("shape", [(2, 19, 3), (2, 0, 3), (0, 4, 1)])
def test_pack_and_unpack(grouping, word, shape):
    body = f"""p = Pack<axis=1, output_type={word}, {grouping}>(x)
               y = Unpack<axis=-2, {grouping}>(p, n)"""
    radix = {"bits=1": 2, "bits=5": 32, "radix=3, group_size=5": 3}.get(grouping, 255)
    x = codes(np.uint8, *shape) % radix
    check(body, {"x": x}, {"n": ints(shape[1])}, opset=29, outputs="p y")


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_packed_formats(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    # Enough random blocks to meet every row of the largest codebook.
    blocks = 800 if "iq1" in name else 250
    body = f'y = DequantizePacked<format="{name}", shape=[{blocks}, {elements}]>(x)'
    with np.errstate(all="ignore"):
        check(body, {}, {"x": codes(np.uint8, blocks * size)}, opset=29)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = QuantizeLinear<axis=0>(f, v)", r"must be one number or have the shape \[2\]"),
        ("y = QuantizeLinear<axis=2>(f, v)", "axis 2 is out of range"),
        ("y = QuantizeLinear<block_size=2>(f, f)", r"have the shape \[2,2\]"),
        ("y = QuantizeLinear<output_dtype=1>(f, v)", "cannot quantise to float32"),
        ("y = DequantizeLinear(f, v)", "cannot dequantise float32"),
        ("y = MatMulInteger(u, f)", "int8 or uint8"),
        ("y = MatMulInteger(u, u)", "cannot multiply"),
        ("y = ConvInteger(u, u)", "spatial"),
        ("y = Pack<bits=9>(u)", "from 1 to 8"),
        ("y = Pack<radix=3>(u)", "either bits"),
        ("y = Pack<radix=256, group_size=8>(u)", "must fit in int64"),
        ("y = Unpack<bits=4>(u, n)", "does not hold rows of 9 codes"),
        ('y = DequantizePacked<format="q4_0", shape=[32]>(u)', "not a packed format"),
        ('y = DequantizePacked<format="gguf:q4_0", shape=[32]>(u)', r"needs uint8\[18\]"),
    ],
)
@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
def test_refusals(body, message, shapes):
    inputs = {"f": normal(2, 3), "v": scales(3), "u": codes(np.uint8, 2, 3), "n": ints(9)}
    with pytest.raises(REFUSED, match=message):
        run(body, inputs, opset=29, shapes=shapes)
