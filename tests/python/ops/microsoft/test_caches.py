"""The caches of com.microsoft's attention: windowed, quantised and paged."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

from graphs import assert_close, floats, load, normal, softmax
from microsoft_graphs import compare, int32, model_of, ours, theirs

HEADS = "num_heads = 4, kv_num_heads = 2"


def tokens(batch, length):
    return {
        "q": normal(batch, length, 64),
        "k": normal(batch, length, 32),
        "v": normal(batch, length, 32),
    }


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize("steps", [[3, 1, 1, 1, 1, 1, 1, 1, 1], [11, 1, 5, 1], [2, 9, 3]])
@pytest.mark.parametrize("rotates", [0, 1])
def test_a_windowed_cache_over_many_steps(capacity, steps, rotates, device):
    options = f"{HEADS}, local_window_size = 4, sliding_window_cache = 1, do_rotary = {rotates}"
    body = f"y, a, b = ms.GroupQueryAttention<{options}>(q, k, v, pk, pv, l, t, c, s)"
    tables = {"c": np.cos(normal(32, 8)), "s": np.sin(normal(32, 8))}
    empty = np.zeros((1, 2, capacity, 16), np.float32)
    our_cache = their_cache = {"pk": empty, "pv": empty}
    for total, count in zip(np.cumsum(steps), steps, strict=True):
        feed = tokens(1, count) | {"l": int32([total - 1]), "t": int32(total)}
        found = ours(body, feed | our_cache, device, tables, "y a b", "free")
        expected = theirs(body, feed | their_cache, tables, "y a b")
        assert_close(found[0], expected[0])
        stride = capacity - 3
        kept = total - max(-((capacity - total) // stride), 0) * stride
        assert_close(found[1][:, :, :kept], expected[1][:, :, :kept])
        our_cache, their_cache = ({"pk": a, "pv": b} for _, a, b in (found, expected))


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("past", "length"), [(0, 5), (5, 1), (4, 3)])
def test_a_quantized_cache(bits, kind, past, length, device):
    options = (
        f'{HEADS}, k_quant_type = "{kind}", v_quant_type = "{kind}", kv_cache_bit_width = {bits}'
    )
    inputs = 'q, k, v, pk, pv, l, t, "", "", "", "", "", ks, vs'
    body = f"y, a, b = ms.GroupQueryAttention<{options}>({inputs})"
    shape = (1,) if kind == "PER_TENSOR" else (1, 2, 1, 16)
    scales = {name: (1 + abs(normal(*shape))) * 2.0 ** (2 - bits) for name in ("ks", "vs")}
    cache = np.random.default_rng(0).integers(0, 256, (2, 1, 2, 8, 2 * bits), np.uint8)
    cache[:, :, :, past:] = 0
    cache = cache.view(np.int8) if bits == 8 else cache
    total = past + length
    feed = tokens(1, length) | {
        "pk": cache[0],
        "pv": cache[1],
        "l": int32([total - 1]),
        "t": int32(total),
    }
    found = ours(body, feed, device, scales, "y a b")
    expected = theirs(body, feed, scales, "y a b")
    assert_close(found[0], expected[0], 1e-4)
    for mine, other in zip(found[1:], expected[1:], strict=True):
        np.testing.assert_array_equal(mine[:, :, :total], other[:, :, :total])


@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize("more", ["", ", softcap = 2.0", ", local_window_size = 2"])
def test_the_scores_as_an_output(stage, more, device):
    node = f"ms.GroupQueryAttention<{HEADS}, qk_output = {stage}{more}>"
    body = f"y, a, b, qk = {node}(q, k, v, pk, pv, l, t)"
    feed = tokens(1, 3) | {"pk": normal(1, 2, 2, 16), "pv": normal(1, 2, 2, 16)}
    compare(body, feed | {"l": int32([4]), "t": int32(5)}, device, outputs="y a b qk")


def causal_attention(queries, keys, values, window):
    """Of [tokens, heads, size]. The queries are the last tokens."""
    keys, values = (np.repeat(each, 2, 1) for each in (keys, values))
    scores = np.einsum("qhd,khd->hqk", queries, keys) / 4
    back = np.arange(len(keys) - len(queries), len(keys))[:, None] - np.arange(len(keys))
    scores[:, (back < 0) | (back >= window)] = -np.inf
    return np.einsum("hqk,khd->qhd", softmax(scores), values).reshape(len(queries), 64)


@pytest.mark.parametrize("window", [1000, 3])
@pytest.mark.parametrize("cache_type", [np.float32, np.int8, float8_e4m3fn])
def test_paged_attention_over_ragged_steps(window, cache_type, device):
    """Three requests share the pages, and mix prompts with single tokens."""
    options = f"{HEADS}, local_window_size = {window}"
    scales = ""
    if cache_type is not np.float32:
        options += ', k_quant_type = "PER_TENSOR", v_quant_type = "PER_TENSOR"'
        scales = ', "", "", "", "", "", "", s, s'
    body = f"y, a, b = ms.PagedAttention<{options}>(q, k, v, pk, pv, o, p, table{scales})"
    table = int32([[7, 2, 4], [0, 5, 8], [3, 6, 1]])
    # Every type of cache holds these exactly.
    history = {name: np.round(normal(3, 12, 2, 16) * 2).clip(-6, 6) / 2 for name in "kv"}
    cache = dict.fromkeys(("pk", "pv"), np.zeros((9, 4, 2, 16), cache_type))
    past = int32([0, 0, 0])
    session = None
    for counts in ([5, 2, 2], [1, 1, 6], [1, 0, 1], [4, 4, 1]):
        offsets = int32([0, *np.cumsum(counts)])
        feed = {"q": normal(offsets[-1], 64), "o": offsets, "p": past, "table": table} | cache
        for name, rows in history.items():
            new = [rows[row, past[row] : past[row] + count] for row, count in enumerate(counts)]
            feed[name] = np.concatenate(new).reshape(-1, 32)
        session = session or load(
            model_of(body, feed, {"s": floats([0.5])}, "y a b", "free"), device
        )
        found, cache["pk"], cache["pv"] = session.run(None, feed)
        past = past + int32(counts)
        for row in np.flatnonzero(counts):
            own = slice(offsets[row], offsets[row + 1])
            seen = [history[name][row, : past[row]] for name in "kv"]
            assert_close(
                found[own], causal_attention(feed["q"][own].reshape(-1, 4, 16), *seen, window)
            )


def test_one_token_with_a_shared_buffer(device):
    node = "ms.DecoderMaskedMultiHeadAttention<num_heads = 2, past_present_share_buffer = 1>"
    body = f'y, a, b = {node}(q, k, v, m, "", pk, pv, n)'
    feed = {name: normal(2, 1, 64) for name in "qkv"} | {"m": int32([[1, 0, 1, 1], [1] * 4])}
    feed |= {"pk": normal(2, 2, 6, 32), "pv": normal(2, 2, 6, 32), "n": int32([3])}
    keys, values = (
        np.concatenate([feed["p" + name][:, :, :3], feed[name].reshape(2, 2, 1, 32)], 2)
        for name in "kv"
    )
    scores = np.einsum("bhd,bhkd->bhk", feed["q"].reshape(2, 2, 32), keys) / np.sqrt(32)
    expected = np.einsum("bhk,bhkd->bhd", softmax(scores - 1e4 * (1 - feed["m"][:, None])), values)
    found = ours(body, feed, device, outputs="y a b")
    assert_close(found[0], expected.reshape(2, 1, 64))
    assert_close(found[1][:, :, :4], keys)


def test_one_token_across(device):
    node = "ms.DecoderMaskedMultiHeadAttention<num_heads = 2, output_qk = 1>"
    feed = {"q": normal(2, 1, 64), "k": normal(2, 2, 5, 32), "v": normal(2, 2, 5, 32)}
    compare(f'y, "", "", scores = {node}(q, k, v)', feed, device, outputs="y scores")


def test_packed_tokens_attend_as_padded_ones(device):
    feed = {"x": normal(3, 5, 16), "n": int32([2, 5, 3])}
    constants = {"w": normal(16, 48) / 4, "b": normal(48)}
    expected = theirs("y = ms.Attention<num_heads = 2>(x, w, b, n)", feed, constants)[0]
    expected *= (np.arange(5) < feed["n"][:, None])[..., None]
    for layer in (
        "h = ms.PackedAttention<num_heads = 2>(p, w, b, places, offsets)",
        """all = MatMul(p, w) q, k, v = Split<axis = 1, num_outputs = 3>(all)
           h = ms.PackedMultiHeadAttention<num_heads = 2>(q, k, v, b, places, offsets)""",
    ):
        body = f"""p, places, offsets, most = ms.RemovePadding(x, n) {layer}
                   y = ms.RestorePadding(h, places)"""
        assert_close(ours(body, feed, device, constants)[0], expected)
