"""What today's hybrid language models add to attention, against ONNX Runtime."""

import numpy as np
import pytest

from graphs import floats, ints, normal
from microsoft_graphs import compare, int32

RULES = ["linear", "gated", "delta", "gated_delta"]


def unit(*shape):
    vectors = normal(*shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def gates(rule, decay_shape, beta_shape):
    """Their names in a node, and their values."""
    feed = {"g": -abs(normal(*decay_shape))} if "gated" in rule else {}
    feed |= {"beta": 1 / (1 + np.exp(normal(*beta_shape)))} if "delta" in rule else {}
    return ", ".join(name if name in feed else '""' for name in ("g", "beta")), feed


@pytest.mark.parametrize(
    "options", ["", '<activation = "silu", dilation = 2>', "<channels_last = 1>"]
)
@pytest.mark.parametrize("length", [1, 2, 9])
def test_causal_conv(options, length, device):
    x, past = normal(2, 5, length), normal(2, 5, 6 if "dilation" in options else 3)
    if "channels_last" in options:
        x, past = x.swapaxes(1, 2).copy(), past.swapaxes(1, 2).copy()
    body = f"y, s = ms.CausalConvWithState{options}(x, w, b, p)"
    compare(body, {"x": x, "p": past}, device, {"w": normal(5, 1, 4), "b": normal(5)}, "y s")


@pytest.mark.parametrize("offsets", [[0, 1, 2, 3], [0, 5, 6, 8]])
def test_ragged_causal_conv(offsets, device):
    feed = {"x": normal(offsets[-1], 5), "o": int32(offsets), "p": normal(3, 5, 3)}
    constants = {"w": normal(5, 1, 4), "b": normal(5)}
    body = 'y, s = ms.VarlenCausalConvWithState<activation = "silu">(x, w, o, b, p)'
    compare(body, feed, device, constants, "y s")
    body = "y, s, u = ms.VarlenCausalConvWithState<state_update_capacity = 2>(x, w, o, b, p, c)"
    compare(body, feed | {"c": int32([2, 0, 1])}, device, constants, "y s u")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("queries", "keys", "values"), [(4, 2, 2), (2, 2, 4), (2, 4, 4)])
@pytest.mark.parametrize("length", [1, 7])
def test_linear_attention(rule, queries, keys, values, length, device):
    names, feed = gates(rule, (2, length, values), (2, length, values))
    feed |= {"q": normal(2, length, queries * 8), "v": normal(2, length, values * 4)}
    feed |= {"k": unit(2, length, keys, 8).reshape(2, length, -1), "p": normal(2, values, 8, 4)}
    options = f'q_num_heads = {queries}, kv_num_heads = {values}, update_rule = "{rule}"'
    compare(f"y, s = ms.LinearAttention<{options}>(q, k, v, p, {names})", feed, device, None, "y s")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("decay_shape", [(9, 4), (9, 4, 8)])
def test_gated_delta_net(rule, decay_shape, device):
    names, feed = gates(rule, decay_shape, (9, 4))
    feed |= {"q": normal(9, 2, 8), "k": unit(9, 2, 8), "v": normal(9, 4, 4)}
    feed |= {"o": int32([0, 5, 6, 9]), "p": normal(3, 4, 4, 8)}
    body = f'y, s = ms.GatedDeltaNet<update_rule = "{rule}">(q, k, v, o, {names}, p)'
    compare(body, feed, device, None, "y s")


@pytest.mark.parametrize("activation", ["softplus", "sigmoid"])
@pytest.mark.parametrize("size", [1, 1e-3])
def test_gated_delta_net_with_its_activations(activation, size, device):
    feed = {"x": normal(2, 3, 48) * floats(size), "g": normal(2, 3, 4), "beta": normal(2, 3, 4)}
    feed |= {"p": normal(2, 4, 4, 8), "a": normal(4), "b": normal(4)}
    options = f'gate_activation = "{activation}", beta_activation = "sigmoid", qk_l2_norm = 1'
    body = f'y, s = ms.GatedDeltaNet<{options}>(x, "", "", "", g, beta, p, a, b)'
    compare(body, feed, device, None, "y s")


def test_gated_delta_net_captures_its_updates(device):
    names, feed = gates("gated_delta", (7, 4), (7, 4))
    feed |= {"q": normal(7, 2, 8), "k": unit(7, 2, 8), "v": normal(7, 4, 4)}
    feed |= {"o": int32([0, 4, 7]), "p": normal(2, 4, 4, 8), "c": int32([2, 2])}
    body = (
        f'y, s, u = ms.GatedDeltaNet<state_update_capacity = 2>(q, k, v, o, {names}, p, "", "", c)'
    )
    compare(body, feed, device, None, "y s u")


#: Each with the shapes of its inputs a, b, c and so on.
GATES = [
    ("y = ms.GatedAdd", [(2, 3, 8), (2, 3, 8), (2, 3, 1)]),
    ("y = ms.GatedRMSNorm", [(2, 3, 8), (4,), (2, 3, 8)]),
    ('y = ms.GatedRMSNorm<activation = "sigmoid", epsilon = 0.1>', [(3, 8), (8,), (3, 8)]),
    ("y, z = ms.LinearAttentionGate", [(2, 3, 4), (4,), (4,), (2, 3, 4)]),
    ("y = ms.ScaledSiLU<alpha = 0.5>", [(2, 5)]),
    ("y = ms.ScaledSiLU<alpha = 0.5>", [(2, 5), ()]),
    ("y, z = ms.EngramGate", [(2, 3, 4, 8), (2, 3, 4, 8), (2, 3, 8), (4, 8), (4, 8), (4, 8)]),
    ("y = ms.BranchwiseRMSNorm", [(2, 4, 8), (8,)]),
    ("y = ms.BranchwiseRMSNorm", [(2, 4, 8), (32,)]),
    ("y = ms.BranchwiseRMSNorm<num_branches = 4>", [(2, 32), (4, 8)]),
    ("y = ms.BranchwiseRMSNorm<num_branches = 4>", [(2, 32)]),
    ("y = ms.HyperConnectionPreMix<reduction_scale = 0.5>", [(2, 4, 8), (2, 4)]),
    ("y = ms.HyperConnectionPreMix", [(2, 4, 8), (2, 4, 8)]),
    ("y = ms.HyperConnectionPreMix<num_branches = 4>", [(2, 3, 32), (2, 3, 32)]),
    ("y = ms.HyperConnectionPostMix", [(2, 4, 8), (2, 8), (2, 4), (2, 4, 4)]),
    ("y = ms.HyperConnectionPostMix<num_branches = 4>", [(2, 32), (2, 8), (2, 4, 8)]),
]


@pytest.mark.parametrize(("node", "shapes"), GATES)
def test_a_gate(node, shapes, device):
    feed = {name: normal(*shape) for name, shape in zip("abcdef", shapes, strict=False)}
    outputs = node.partition(" =")[0].replace(",", "")
    compare(f"{node}({', '.join(feed)})", feed, device, None, outputs)


@pytest.mark.parametrize(
    "options", ["mrope_layout = 0", "mrope_layout = 1, interleaved = 1", "scale = 0.5"]
)
@pytest.mark.parametrize(
    ("shape", "more"),
    [
        ((2, 5, 32), ", num_heads = 2"),
        ((2, 3, 5, 24), ", num_heads = 3, rotary_embedding_dim = 16"),
    ],
)
def test_multimodal_rope(options, shape, more, device):
    feed = {"x": normal(*shape), "p": np.random.default_rng(0).integers(0, 9, (3, 2, 5))}
    body = f"y = ms.MRotaryEmbedding<mrope_section = [4, 2, 2], {options}{more}>(x, p, c, s)"
    compare(body, feed, device, {"c": normal(9, 8), "s": normal(9, 8)})


def test_the_group_router(device):
    options = "top_k = 3, n_group = 4, topk_group = 2, router_sentinel = -9.0"
    body = f"y = ms.MoEGroupRouter<{options}>(x, b)"
    compare(body, {"x": normal(2, 5, 16)}, device, {"b": normal(16)})


HASHES = {"m": ints([0x9E3779B97F4A7C1, -77777777777, 12345]), "sizes": ints([101, 7, 1009, 13])}
HASHING = "max_ngram_size = 3, n_head_per_ngram = 2, pad_id = 1, reset_on_eos = 1"


@pytest.mark.parametrize(
    "rest", ["", ", p", ", p, starts, eos", ', "", "", eos, segments', ', p, "", "", segments']
)
def test_ngram_hashes(rest, device):
    feed = {"x": ints([[5, 2, 9, 4, 4, 8], [2, 2, 7, 6, 2, 3]]), "p": ints([[3, 2], [8, 6]])}
    feed |= {"segments": int32([[0, 0, 0, 0, 1, 1], [0, 1, 1, 1, 1, 2]])}
    constants = HASHES | {"starts": ints([0, 200, 400, 2000]), "eos": ints(2)}
    compare(
        f"y, z = ms.NGramHashMapping<{HASHING}>(x, m, sizes{rest})", feed, device, constants, "y z"
    )


def test_ragged_ngram_hashes(device):
    feed = {"x": ints([5, 2, 9, 4, 4, 8, 7]), "o": int32([0, 4, 5, 7]), "c": int32([2, 2, 0])}
    feed |= {"p": ints([[3, 2], [8, 6], [4, 4]]), "segments": int32([0, 0, 1, 1, 3, 4, 4])}
    feed |= {"before": int32([[0, 0], [2, 3], [4, 4]])}
    node = f"ms.VarlenNGramHashMapping<{HASHING}, state_update_capacity = 2>"
    body = f'y, z, s, u = {node}(x, m, sizes, o, p, "", eos, segments, before, c)'
    compare(body, feed, device, HASHES | {"eos": ints(2)}, "y z s u")
