"""The attention operators of com.microsoft, against ONNX Runtime."""

import numpy as np
import pytest

from graphs import assert_close, floats, ints, load, normal
from microsoft_graphs import SHAPES, compare, int32, model_of, ours, theirs
from tenon.errors import Error


def padding_mask(form, queries, keys):
    """For a batch of 2. Every query keeps some key, even under causality."""
    keep = normal(2, queries, keys) > -0.3
    keep[..., 0] = True
    return int32(
        {
            "lengths": [2, keys + 3],
            "ranges": [keys - 1, keys, 0, 0],
            "cumulative": [1, keys, 0, queries, 2 * queries, 0, keys, 2 * keys],
            "keys": keep[:, 0],
            "pairs": keep,
        }[form]
    )


PROJECTION = {"w": normal(10, 36) / 3, "b": normal(36)}


@pytest.mark.parametrize("form", ["lengths", "ranges", "cumulative", "keys", "pairs"])
@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize(
    "attributes", ["scale = 0.0", "unidirectional = 1", "scale = 0.7, mask_filter_value = -1.5"]
)
def test_attention(attributes, past, form, device):
    inputs = {"x": normal(2, 4, 10), "m": padding_mask(form, 4, 4 + past)}
    inputs |= {"past": normal(2, 2, 3, past, 4), "extra": normal(1, 3, 4, 4 + past)}
    for more in ("past", "past, extra") if not past else ("past",):
        more = more if past else more.replace("past", '""')
        body = f"y, present = ms.Attention<num_heads = 3, {attributes}>(x, w, b, m, {more})"
        compare(body, inputs, device, PROJECTION, "y present")


def test_attention_with_padding_on_the_left_and_narrow_values(device):
    inputs = {"x": normal(2, 4, 10), "m": int32([4, 3, 2, 1])}
    body = "y = ms.Attention<num_heads = 3, qkv_hidden_sizes = [15, 15, 6]>(x, w, b, m)"
    compare(body, inputs, device, PROJECTION)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_row_of_nothing_but_padding_is_as_if_it_had_none(dtype, device):
    inputs = {"x": normal(2, 4, 10), **PROJECTION}
    (expected,) = theirs("y = ms.Attention<num_heads = 3>(x, w, b)", inputs)
    inputs = {name: array.astype(dtype) for name, array in inputs.items()}
    for mask in (int32([0, -1]), np.zeros((2, 4), np.int32)):
        (found,) = ours("y = ms.Attention<num_heads = 3>(x, w, b, m)", inputs | {"m": mask}, device)
        # A score that is near -10000 keeps three decimals in float32.
        assert_close(found, expected, 3e-3)


def test_attention_with_a_mask_over_positions(device):
    square = int32(normal(2, 1, 9, 9) > -0.3) | np.eye(9, dtype=np.int32)
    inputs = {"x": normal(2, 4, 10), "past": normal(2, 2, 3, 2, 4)}
    body = "y, present = ms.Attention<num_heads = 3>(x, w, b, m, past)"
    expected = theirs(body, inputs | {"m": square[:, 0, 2:6, :6]}, PROJECTION)
    assert_close(ours(body, inputs | {"m": square}, device, PROJECTION)[0], expected[0])


def test_attention_with_a_cache_of_fixed_size(device):
    x, cache = normal(2, 2, 10), normal(2, 2, 3, 7, 4)
    plain = 'y, present = ms.Attention<num_heads = 3, unidirectional = 1>(x, w, b, "", past)'
    body = plain.replace("past)", 'past, "", n)').replace(">", ", past_present_share_buffer = 1>")
    inputs = {"x": x, "past": cache, "n": int32([0])}
    session = load(model_of(body, inputs, PROJECTION, "y present"), device)
    for used in (0, 3, 5):
        y, present = theirs(plain, {"x": x, "past": cache[..., :used, :]}, PROJECTION, "y present")
        found = session.run(None, inputs | {"n": int32([used])})
        assert_close(found[0], y)
        assert_close(found[1], np.concatenate([present, cache[..., used + 2 :, :]], 3))


@pytest.mark.parametrize("turned", [2, 4])
def test_attention_with_rotation(turned, device):
    inputs = {"x": normal(2, 4, 10), "past": normal(2, 2, 3, 2, 4)}
    angles = np.arange(6)[:, None] / 10000 ** (np.arange(0, turned, 2) / turned)
    tables = {"c": floats(np.cos(angles)), "s": floats(np.sin(angles)), "p": ints([2])}
    tables |= {"pk": inputs["past"][0], "pv": inputs["past"][1]}
    attributes = f"num_heads = 3, rotary_embedding_dim = {turned}"
    parts = f"""m = MatMul(x, w) a = Add(m, b) q, k, v = Split<axis = 2, num_outputs = 3>(a)
                rq = ms.RotaryEmbedding<{attributes}>(q, p, c, s)
                rk = ms.RotaryEmbedding<{attributes}>(k, p, c, s)
                y, nk, nv = ms.MultiHeadAttention<num_heads = 3>(rq, rk, v, "", "", "", pk, pv)"""
    y, *present = theirs(parts, inputs, PROJECTION | tables, "y nk nv")
    body = f'y, present = ms.Attention<{attributes}, do_rotary = 1>(x, w, b, "", past)'
    found = ours(body, inputs, device, PROJECTION, "y present")
    assert_close(found[0], y)
    assert_close(found[1], np.stack(present))


@pytest.mark.parametrize("form", ["lengths", "cumulative", "keys", "pairs"])
@pytest.mark.parametrize(
    ("causal", "queries", "keys", "past"),
    [(0, 3, 5, 0), (1, 1, 5, 0), (1, 3, 3, 0), (0, 3, 3, 2), (1, 3, 3, 2), (1, 1, 1, 4)],
)
def test_multi_head_attention(causal, queries, keys, past, form, device):
    inputs = {"q": normal(2, queries, 12), "k": normal(2, keys, 12), "v": normal(2, keys, 12)}
    inputs |= {"m": padding_mask(form, queries, past + keys), "b": normal(36)}
    inputs |= {"extra": normal(2, 1, queries, past + keys)}
    inputs |= {"pk": normal(2, 3, past, 4), "pv": normal(2, 3, past, 4)}
    for extra in ("extra", '""'):
        body = f"""y, nk, nv = ms.MultiHeadAttention<num_heads = 3, unidirectional = {causal}>
                   (q, k, v, b, m, {extra}{", pk, pv" if past else ""})"""
        compare(body, inputs, device, outputs="y nk nv")


def test_multi_head_attention_gives_its_scores(device):
    inputs = {
        "q": normal(2, 3, 12),
        "k": normal(2, 3, 12),
        "v": normal(2, 3, 6),
        "m": int32([2, 3]),
    }
    body = """y, nk, nv, scores = ms.MultiHeadAttention<num_heads = 3, unidirectional = 1>
              (q, k, v, "", m)"""
    expected = theirs(body, inputs, outputs="y scores")
    for found, wanted in zip(ours(body, inputs, device, outputs="y scores"), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


def test_keys_that_come_as_heads_have_had_their_bias(device):
    inputs = {"q": normal(2, 3, 12), "k": normal(2, 3, 5, 4), "v": normal(2, 3, 5, 4)}
    compare(
        "y = ms.MultiHeadAttention<num_heads = 3>(q, k, v, b)", inputs, device, {"b": normal(36)}
    )


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("arguments", ['qkv, "", "", b', 'q, kv, "", b'])
def test_packed_heads(arguments, shapes, device):
    qkv = normal(2, 5, 3, 3, 4)
    apart = {name: qkv[:, :, :, part].reshape(2, 5, 12) for part, name in enumerate("qkv")}
    bias = {"b": normal(36)}
    (expected,) = theirs("y = ms.MultiHeadAttention<num_heads = 3>(q, k, v, b)", apart, bias)
    inputs = {"qkv": qkv, "kv": qkv[:, :, :, 1:], "q": apart["q"]}
    body = f"y = ms.MultiHeadAttention<num_heads = 3>({arguments})"
    assert_close(ours(body, inputs, device, bias, shapes=shapes)[0], expected)


@pytest.mark.parametrize("beams", ["", ", beams"])
def test_multi_head_attention_with_a_cache_of_fixed_size(beams, device):
    inputs = {name: normal(4, 1, 12) for name in "qkv"}
    inputs |= {"pk": normal(4, 3, 6, 4), "pv": normal(4, 3, 6, 4), "n": int32([3])}
    inputs["beams"] = int32(normal(2, 2, 6) > 0)
    body = (
        f'y, nk, nv = ms.MultiHeadAttention<num_heads = 3>(q, k, v, "", "", "", pk, pv, n{beams})'
    )
    compare(body, inputs, device, outputs="y nk nv")


@pytest.mark.parametrize("positions", [[2], [[0, 3, 8], [1, 1, 4]]])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 16), 4, "scale = 1.0"),
        ((2, 3, 16), 4, "interleaved = 1, num_heads = 2"),
        ((2, 3, 16), 2, "num_heads = 2, rotary_embedding_dim = 4"),
        ((2, 2, 3, 8), 3, "interleaved = 1, num_heads = 2, rotary_embedding_dim = 6"),
        ((2, 2, 3, 8), 4, "is_packed_batching = 1"),
    ],
)
def test_rotary_embedding(shape, pairs, attributes, positions, device):
    tables = {"c": normal(9, pairs), "s": normal(9, pairs)}
    inputs = {"x": normal(*shape), "p": ints(positions)}
    compare(f"y = ms.RotaryEmbedding<{attributes}>(x, p, c, s)", inputs, device, tables)


REFUSED = {
    "x": normal(2, 4, 12),
    "w": normal(12, 36),
    "odd": normal(12, 35),
    "b": normal(36),
    "m": int32([1, 2, 3]),
    "n": int32([2]),
    "cache": normal(2, 3, 5, 4),
    "past": normal(2, 2, 3, 5, 4),
    "square": np.ones((2, 1, 3, 3), np.int32),
    "beams": np.full((1, 2, 5), 2, np.int32),
    "one": int32([1]),
}


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Attention(x, w, b)", "num_heads"),
        ("Attention<num_heads = 5>(x, w, b)", "into 5 heads"),
        ("Attention<num_heads = 3>(x, odd)", "cannot cut 35 columns"),
        ("Attention<num_heads = 3, qkv_hidden_sizes = [21, 21, -6]>(x, w)", "cannot cut 36"),
        ("Attention<num_heads = 3>(x, w, b, m)", "does not fit a batch of 2"),
        ("Attention<num_heads = 3>(x, w, b, square)", "does not fit a batch of 2"),
        ('Attention<num_heads = 3>(x, w, b, "", cache)', "past must have the shape"),
        ('Attention<num_heads = 3>(x, w, b, "", "", cache)', "attention_bias must broadcast"),
        (
            'Attention<num_heads = 3, past_present_share_buffer = 1>(x, w, b, "", past)',
            "needs past_",
        ),
        (
            'Attention<num_heads = 3, past_present_share_buffer = 1>(x, w, b, "", past, "", n)',
            "must fit in a cache of 5",
        ),
        ("Attention<num_heads = 3, do_rotary = 1, rotary_embedding_dim = 6>(x, w)", "in pairs"),
        ("MultiHeadAttention<num_heads = 3>(x)", "a query with no key"),
        ("MultiHeadAttention<num_heads = 3>(x, x)", "a key with no value"),
        ('MultiHeadAttention<num_heads = 3>(x, "", x)', "no key"),
        ("MultiHeadAttention<num_heads = 3>(x, x, cache)", "do not fit"),
        ("MultiHeadAttention<num_heads = 3>(x, x, x, w)", "bias must have the shape"),
        ('MultiHeadAttention<num_heads = 3>(x, x, x, b, "", "", cache)', "come together"),
        (
            'MultiHeadAttention<num_heads = 3>(x, x, x, b, "", "", cache, cache, one, beams)',
            "index 2 is out of range",
        ),
        ("RotaryEmbedding(x, m, w, w)", "cannot cut a width of 12"),
    ],
)
def test_refusals(body, message, shapes, device):
    with pytest.raises(Error, match=message):
        ours(f"y = ms.{body}", REFUSED, device, shapes=shapes)
