"""The quantised operators of com.microsoft, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

from graphs import assert_close, floats, ints, load, normal
from microsoft_graphs import model_of
from quantized_values import REFUSED, codes, scales
from tenon import errors

BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def run(body, inputs, constants=None, device="cpu", **form):
    return load(model_of(body, inputs, constants, **form), device).run(None, inputs)[0]


def check(body, inputs, constants, device, tolerance=1e-5, outputs="y"):
    """A code may differ by one where a tie falls the other way, but only a few of them."""
    model = model_of(body, inputs, constants, outputs=outputs)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    everything = {**inputs, **constants}
    general = model_of(body, everything, outputs=outputs, shapes="unknown")
    for form, feed in ((model, inputs), (general, everything)):
        for found, wanted in zip(load(form, device).run(None, feed), expected, strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                assert_close(found, wanted, tolerance)
            else:
                distance = np.abs(found.astype(int) - wanted)
                assert distance.max() <= 1
                assert distance.mean() < 0.02


def parameters(dtype):
    middle = 128 if dtype == np.uint8 else 0
    steps = {"u": 3, "v": -7, "w": 11}
    zero_points = {name: np.array(middle + step, dtype) for name, step in steps.items()}
    return {"s": floats(0.0213), "t": floats(0.0137), "o": floats(0.0311), **zero_points}


@BYTES
@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, s, u, b, t, v, o, w)",
        "QLinearMul(x, s, u, b, t, v, o, w)",
        "QLinearSigmoid(x, s, u, t, w)",
        "QLinearLeakyRelu<alpha=0.2>(x, s, u, o, w)",
        "QLinearSoftmax<opset=13, axis=1>(x, s, u, p, w)",
        "QLinearSoftmax<opset=11, axis=3>(x, s, u, p, w)",
        "QLinearConcat<axis=-2>(o, w, x, s, u, x, t, v)",
        "QLinearWhere(c, x, s, u, b, t, v, o, w)",
        "QLinearGlobalAveragePool(x, s, u, p, w)",
        "QLinearGlobalAveragePool<channels_last=1>(x, s, u, p, w)",
        "QLinearAveragePool<kernel_shape=[2, 3], pads=[1, 1, 1, 1]>(x, s, u, o, w)",
        "QLinearAveragePool<kernel_shape=[3, 2], strides=[2, 1], channels_last=1>(x, s, u, o, w)",
        "DequantizeLinear(x, s, u)",
        "QuantizeLinear(f, s, u)",
    ],
)
def test_layers(node, dtype, device):
    inputs = {"x": codes(dtype, 3, 8, 6, 7), "b": codes(dtype, 6, 1), "c": normal(7) > 0}
    constants = {**parameters(dtype), "p": floats(1 / 256)}
    check("y = ms." + node, {**inputs, "f": normal(40)}, constants, device)


def test_zero_points_may_be_left_out(device):
    inputs = {"x": np.int8([1, -100, 100]), "b": np.int8([7])}
    body = 'y = ms.QLinearAdd(x, s, "", b, s, "", o)'
    found = run(body, inputs, {"s": floats(2), "o": floats(1)}, device)
    assert found.tolist() == [16, -128, 127]


def test_reduce_mean(device):
    """ONNX Runtime has its schema and no kernel."""
    x, constants = codes(np.int8, 4, 5, 6), parameters(np.int8)
    body = "y = ms.QLinearReduceMean<axes=[1], keepdims=0>(x, s, u, o, w)"
    mean = (x - 3.0).mean(1) * constants["s"] / constants["o"]
    np.testing.assert_array_equal(run(body, {"x": x}, constants, device), np.rint(mean) + 11)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_convolution(channels_last, device):
    body = f"""y = ms.QLinearConv<channels_last={channels_last}, pads=[1, 0, 1, 0]>
                   (x, s, u, f, k, v, big, w, b)"""
    constants = {"f": codes(np.uint8, 5, 6, 3, 2), "k": scales(5), "big": floats(0.7)}
    constants |= {"b": codes(np.int16, 5).astype(np.int32), **parameters(np.uint8)}
    check(body, {"x": codes(np.uint8, 2, 6, 7, 6)}, constants, device)


@pytest.mark.parametrize(
    "node",
    [
        "MatMulIntegerToFloat(a, b, s, t)",
        "MatMulIntegerToFloat(a, b, s, k, u, z, f)",
        "DynamicQuantizeMatMul(x, b, t)",
        "DynamicQuantizeMatMul(x, b, k, z, f)",
        "QGemm<alpha=0.5>(m, s, u, b, k, z, c)",
        "QGemm<transA=1, transB=1>(m, s, u, b, t, v, c, big, w)",
    ],
)
def test_products(node, device):
    inputs = {"a": codes(np.uint8, 2, 5, 24), "m": codes(np.uint8, 24, 24), "x": normal(3, 5, 24)}
    constants = {"b": codes(np.uint8, 24, 24)[::-1], "k": scales(24), "z": codes(np.uint8, 24)}
    constants |= {"f": normal(24), "c": codes(np.int16, 24).astype(np.int32), "big": floats(0.2)}
    check("y = ms." + node, inputs, constants | parameters(np.uint8), device)


@pytest.mark.parametrize(
    ("bits", "zero_points", "extra"),
    [
        (4, None, ""),
        (4, np.uint8, ', "", c'),
        (4, np.float32, ""),
        (4, None, ', "", g, c'),
        (2, np.uint8, ""),
        (8, None, ""),
        (8, np.uint8, ""),
    ],
)
def test_matmul_of_few_bits(bits, zero_points, extra, device):
    constants = {"b": codes(np.uint8, 13, 3, 2 * bits), "s": scales(39), "c": normal(13)}
    constants["g"] = np.arange(41, dtype=np.int32) % 3
    packed = codes(np.uint8, 13, -(-3 * bits // 8))
    constants["z"] = normal(39) if zero_points == np.float32 else packed
    operands = "a, b, s" + (", z" if zero_points else "") + extra
    body = f"y = ms.MatMulNBits<K=41, N=13, bits={bits}, block_size=16>({operands})"
    check(body, {"a": normal(2, 5, 41)}, constants, device)


def test_group_indices_choose_zero_points(device):
    """ONNX Runtime drops packed zero points when there are group indices."""
    constants = {"b": np.zeros((1, 2, 8), np.uint8), "s": floats([-1, -10]), "z": np.uint8([0x21])}
    constants["g"] = np.arange(32, dtype=np.int32) % 2
    body = "y = ms.MatMulNBits<K=32, N=1, block_size=16>(a, b, s, z, g)"
    found = run(body, {"a": np.eye(32, dtype=np.float32)}, constants, device)
    assert found.ravel().tolist() == [1, 20] * 16


def test_matmul_of_no_weights(device):
    constants = {"b": codes(np.uint8, 0, 2, 8), "s": scales(0), "c": normal(3)}
    body = 'y = ms.MatMulNBits<K=32, N=3, block_size=16>(a, b, s, "", "", c)'
    assert run(body, {"a": normal(1, 32)}, constants, device).tolist() == [constants["c"].tolist()]


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("dtype", "attributes", "table", "blocks", "zero_points"),
    [
        (ml_dtypes.int4, "gather_axis=0, quantize_axis=1", (9, 40), (9, 3), (9, 3)),
        (ml_dtypes.uint4, "gather_axis=1, quantize_axis=0", (32, 9, 2), (2, 9, 2), (2, 9, 2)),
        (ml_dtypes.int4, "gather_axis=1, quantize_axis=1", (3, 40), (3, 3), (3, 3)),
        (np.uint8, "bits=4", (9, 24), (9, 3), (9, 2)),
        (np.uint8, "bits=2", (9, 12), (9, 3), (9, 1)),
        (np.uint8, "bits=8", (9, 48), (9, 3), (9, 3)),
    ],
)
def test_gather_blocks(dtype, attributes, table, blocks, zero_points, has_zero_points, device):
    constants = {"d": codes(dtype, *table), "s": scales(*blocks), "z": codes(dtype, *zero_points)}
    operands = "d, i, s, z" if has_zero_points else "d, i, s"
    body = f"y = ms.GatherBlockQuantized<block_size=16, {attributes}>({operands})"
    check(body, {"i": ints([[0, 8, -1], [3, -9, 3]])}, constants, device)
    with pytest.raises(errors.InvalidArgument, match="out of range"):
        run(body, {"i": ints([40])}, constants, device)


def test_gather_float_codes_with_one_scale(device):
    table = normal(5, 6).astype(ml_dtypes.float8_e4m3fn)
    body = "y = ms.GatherBlockQuantized<block_size=0>(d, i, s)"
    found = run(body, {"i": ints([4, 1])}, {"d": table, "s": floats([[3]])}, device)
    np.testing.assert_array_equal(found, table[[4, 1]].astype(np.float32) * 3)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("MatMulNBits<K=32, N=3, block_size=16>(a, b, s)", "must have 48 elements"),
        ("MatMulNBits<K=32, N=2, block_size=16>(a, b, a)", "must have 4 elements"),
        ("MatMulNBits<K=32, N=2, block_size=16>(a, b, s, b)", "must have 2 elements"),
        ('MatMulNBits<K=32, N=2, block_size=16>(a, b, s, "", g)', "index 2 is out of range"),
        ("MatMulNBits<K=32, N=2, block_size=0>(a, b, s)", "describe no matrix"),
        ("GatherBlockQuantized<quantize_axis=2>(b, g, s)", "must have the shape"),
        ("QLinearGlobalAveragePool(b, k)", "input 3 is missing"),
        ("QLinearSigmoid(a, s)", "int8 or uint8"),
    ],
)
def test_refusals(node, message):
    inputs = {"a": normal(1, 32), "b": codes(np.uint8, 2, 2, 8), "s": scales(2, 2)}
    with pytest.raises(REFUSED, match=message):
        run("y = ms." + node, {**inputs, "g": np.arange(32, dtype=np.int32), "k": floats(1)})


@pytest.mark.parametrize("per_column", [False, True])
def test_attention(per_column, device):
    body = """y, p = ms.QAttention<num_heads=2, unidirectional=1>
                       (x, f, b, s, k, m, u, z, past)"""
    inputs = {"x": codes(np.uint8, 2, 3, 16), "past": normal(2, 2, 2, 4, 8)}
    inputs["m"] = np.int32([[1] * 7, [1] * 6 + [0]])
    shape = [48][:per_column]
    constants = {"f": codes(np.uint8, 16, 48), "k": scales(*shape) / 9, "b": normal(48)}
    constants |= {"z": codes(np.uint8, *shape), **parameters(np.uint8)}
    check(body, inputs, constants, device, outputs="y p")


@pytest.mark.parametrize("shape", [(2,), (2, 20)])
def test_lstm(shape, device):
    """ONNX Runtime also rounds the input and each state to 8 bits, so it is only near."""
    attributes = '<hidden_size=5, direction="bidirectional">'
    body = f'y, h, c = ms.DynamicQuantizeLSTM{attributes}(x, w, r, b, "", "", "", "", s, z, s, z)'
    inputs = {"x": normal(4, 3, 6)}
    constants = {"w": codes(np.uint8, 2, 6, 20), "r": codes(np.uint8, 2, 5, 20), "b": normal(2, 40)}
    constants |= {"s": scales(*shape) / 20, "z": np.full(shape, 120, np.uint8)}
    check(body, inputs, constants, device, 0.02, "y h c")

    scale = constants["s"].reshape(2, 1, -1)
    real = {name: ((constants[name] - floats(120)) * scale).transpose(0, 2, 1) for name in "wr"}
    exact = run(f"y = LSTM{attributes}(x, w, r, b)", inputs, constants | real, device)
    assert_close(run(body, inputs, constants, device), exact)
