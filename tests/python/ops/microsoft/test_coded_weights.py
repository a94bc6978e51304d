"""Quantised experts, and weights in FP4, FP8, bitsandbytes' and GGUF's formats."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import tenon
from graphs import assert_close, floats, ints, normal
from microsoft_graphs import compare, model_of, ours, theirs

FP4 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)


def random_bytes(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)


def quantized_layer(name, outputs, inputs, bits, block):
    blocks = (inputs // block,) if block else ()
    return {
        name: random_bytes(4, outputs, inputs * bits // 8),
        name + "s": (1 + abs(normal(4, outputs, *blocks))) / 2 ** (bits + 2),
        name + "b": normal(4, outputs),
        name + "z": random_bytes(4, outputs, -(-inputs // block * bits // 8))
        if block
        else random_bytes(4, outputs * bits // 8),
    }


@pytest.mark.parametrize(("bits", "block"), [(2, 0), (2, 16), (4, 0), (4, 16), (8, 0)])
@pytest.mark.parametrize("rest", ["", ', "", "", "", uz, dz', ', "", "", "", "", "", "", w'])
@pytest.mark.parametrize("tokens", [1, 19])
def test_quantized_experts(bits, block, rest, tokens, device):
    options = f'k = 2, expert_weight_bits = {bits}, activation_type = "swiglu", swiglu_fusion = 1'
    options += ", activation_alpha = 1.702, activation_beta = 1.0, swiglu_limit = 7.0"
    options += ", normalize_routing_weights = 1"
    options += f", block_size = {block}" if block else ""
    constants = quantized_layer("u", 256, 64, bits, block) | quantized_layer(
        "d", 64, 128, bits, block
    )
    feed = {"x": normal(tokens, 64), "r": normal(tokens, 4), "w": abs(normal(tokens, 4))}
    body = f"y = ms.QMoE<{options}>(x, r, u, us, ub, d, ds, db{rest})"
    assert_close(ours(body, feed, device, constants)[0], theirs(body, feed, constants)[0], 1e-4)


def test_experts_in_blocks_of_bytes(device):
    """ONNX Runtime rounds the tokens to int8 for these, so its MoE of floats is the oracle."""
    constants = quantized_layer("u", 128, 64, 8, 16) | quantized_layer("d", 64, 128, 8, 16)
    feed = {"x": normal(19, 64), "r": normal(19, 4)}
    options = "k = 2, normalize_routing_weights = 1"
    node = f"ms.QMoE<{options}, expert_weight_bits = 8, block_size = 16>"
    body = f"y = {node}(x, r, u, us, ub, d, ds, db)"
    found = ours(body, feed, device, constants)[0]
    for name in "ud":
        constants[name] = (floats(constants[name]) - 128) * np.repeat(constants[name + "s"], 16, 2)
    assert_close(found, theirs(f"y = ms.MoE<{options}>(x, r, u, ub, d, db)", feed, constants)[0])


def test_experts_stay_quantized_on_the_cpu(tmp_path):
    constants = quantized_layer("u", 128, 64, 4, 32) | quantized_layer("d", 64, 128, 4, 32)
    body = "y = ms.QMoE<k = 2, block_size = 32>(x, r, u, us, ub, d, ds, db)"
    model = model_of(body, {"x": normal(3, 64), "r": normal(3, 4)}, constants)
    onnx.save(model, tmp_path / "model.onnx")
    assert tenon.inspect(tmp_path / "model.onnx").cost.weight_bytes < 2 * model.ByteSize()


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("columns", "depth", "block"), [(8, 64, 64), (5, 21, 16)])
def test_bitsandbytes(kind, columns, depth, block, device):
    count = columns * depth
    constants = {"w": random_bytes(-(-count // 2)), "s": abs(normal(-(-count // block)))}
    options = f"K = {depth}, N = {columns}, block_size = {block}, quant_type = {kind}"
    body = f"y = ms.MatMulBnb4<{options}>(x, w, s)"
    compare(body, {"x": normal(2, 3, depth)}, device, constants)


@pytest.mark.parametrize("has_zero_points", [0, 1])
def test_fpq4(has_zero_points, device):
    scales, pairs, zero_points = normal(3, 2, 1), random_bytes(3, 2, 16), random_bytes(3, 2, 1) % 16
    parts = [scales.view(np.uint8), *[zero_points] * has_zero_points, pairs]
    constants = {"w": np.concatenate(parts, 2).ravel(), "n": ints([50, 3])}
    x = normal(4, 50)
    body = f"y = ms.MatMulFpQ4<blk_quant_type = {has_zero_points}>(x, w, n)"
    quants = np.concatenate([pairs & 15, pairs >> 4], 2).astype(np.float32)
    weights = ((quants - (zero_points if has_zero_points else 8)) * scales).reshape(3, 64)
    assert_close(ours(body, {"x": x}, device, constants)[0], x @ weights[:, :50].T)


def test_fp4_blocks(device):
    scales = (1 + abs(normal(6, 4))).astype(ml_dtypes.float8_e4m3fn)
    constants = {
        "w": random_bytes(6, 32),
        "s": scales.view(np.uint8),
        "g": floats(0.25),
        "b": normal(6),
    }
    x = normal(3, 64)
    found = ours(
        'y = ms.MatMulBlockQuantizedFp4Weight(x, w, s, g, "", b)', {"x": x}, device, constants
    )
    weights = FP4[nibbles(constants["w"])] * np.repeat(scales.astype(np.float32), 16, 1) / 4
    assert_close(found[0], x @ weights.T + constants["b"])


def test_fp8_blocks(device):
    constants = {"w": normal(6, 80).astype(ml_dtypes.float8_e4m3fn), "s": normal(6, 3)}
    x = normal(3, 80)
    body = "y = ms.MatMulBlockQuantizedFp8Weight<block_size = 32>(x, w, s)"
    weights = constants["w"].astype(np.float32) * np.repeat(constants["s"], 32, 1)[:, :80]
    assert_close(ours(body, {"x": x}, device, constants)[0], x @ weights.T)


@pytest.mark.parametrize(
    ("number", "size"), [(0, 128), (1, 64), (2, 18), (6, 22), (8, 34), (20, 18)]
)
def test_packed_rows(number, size, device):
    """`size` bytes hold 32 values. No byte is so large that a float would not be finite."""
    body = f"y = ms.GatherPacked<packed_type = {number}, K = 64, output_dtype = 1>(w, i)"
    compare(body, {"i": ints([[4, 1], [-1, 9]])}, device, {"w": random_bytes(5, 2 * size) % 64})
