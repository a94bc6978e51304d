"""The float operators of com.microsoft, against ONNX Runtime or, where it has no kernel, NumPy."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from graphs import assert_close, floats, ints, load, make_model, normal, operators_run
from tenon.errors import Error

SHAPES = ["fixed", "free", "unknown"]


def int32(value):
    return np.array(value, np.int32)


def model_of(body, inputs, constants=None, outputs="y", shapes="fixed"):
    model = make_model(
        body.replace("ms.", "com.microsoft."), inputs, constants, outputs, 21, shapes
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def ours(body, inputs, device, constants=None, outputs="y", shapes="fixed"):
    return load(model_of(body, inputs, constants, outputs, shapes), device).run(None, inputs)


def theirs(body, inputs, constants=None, outputs="y"):
    model = model_of(body, inputs, constants, outputs)
    for output in model.graph.output:
        # ONNX Runtime cannot infer the type of this one.
        if output.name == "scores":
            output.type.tensor_type.elem_type = TensorProto.FLOAT
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def compare(body, inputs, device, constants=None, outputs="y"):
    expected = theirs(body, inputs, constants, outputs)
    for shapes in SHAPES:
        results = ours(body, inputs, device, constants, outputs, shapes)
        for found, wanted in zip(results, expected, strict=True):
            assert found.dtype == wanted.dtype
            assert_close(found, wanted)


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


def test_causal_queries_stand_at_the_last_keys(device):
    q, k = normal(2, 3, 4), normal(2, 5, 4)
    body = "y, nk, nv = ms.MultiHeadAttention<num_heads = 1, unidirectional = 1>(q, k, k)"
    with_past = body.replace("k)", 'k, "", "", "", past, past)')
    (expected,) = theirs(with_past, {"q": q, "k": k[:, 2:], "past": k[:, None, :2]})
    assert_close(ours(body, {"q": q, "k": k}, device)[0], expected)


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


VECTORS = {"g": normal(6), "b": normal(6), "c": normal(6)}


@pytest.mark.parametrize("skip", [(2, 3, 6), (1, 3, 6), (3, 6)])
@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("y = ms.SkipLayerNormalization(x, s, g)", "y"),
        ("y, m, v, t = ms.SkipLayerNormalization<epsilon = 0.5>(x, s, g, b, c)", "y m v t"),
        ('y, "", "", t = ms.SkipLayerNormalization(x, s, g, "", c)', "y t"),
        ("y = ms.SkipSimplifiedLayerNormalization(x, s, g)", "y"),
        ("y, m, v, t = ms.SkipSimplifiedLayerNormalization<epsilon = 0.5>(x, s, g, c)", "y m v t"),
    ],
)
def test_skip_norms(body, outputs, skip, device):
    compare(body, {"x": normal(2, 3, 6), "s": normal(*skip)}, device, VECTORS, outputs)


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("y = SimplifiedLayerNormalization(x, g)", "y"),
        ("y, v = SimplifiedLayerNormalization<axis = 1, epsilon = 0.5>(x, plane)", "y v"),
        ("y = ms.Gelu(x)", "y"),
        ("y = ms.BiasGelu(x, b)", "y"),
        ("y = ms.FastGelu(x)", "y"),
        ("y = ms.FastGelu(x, b)", "y"),
        ("y = ms.QuickGelu(x)", "y"),
        ("y = ms.QuickGelu<alpha = 1.0>(x)", "y"),
    ],
)
def test_norms_and_activations(body, outputs, device):
    compare(body, {"x": normal(2, 3, 6)}, device, VECTORS | {"plane": normal(3, 6)}, outputs)


def test_quick_gelu_in_float64(device):
    (found,) = ours("y = ms.QuickGelu(x)", {"x": np.array([-1.0, 0, 1])}, device)
    assert_close(found, np.array([-0.154204, 0, 0.845796]))


def test_skip_norm_of_large_close_values(device):
    inputs = {"x": floats([[[0, 1, 2, 3]]]), "s": floats([[[40000] * 4]]), "g": floats([1] * 4)}
    (found,) = ours("y = ms.SkipLayerNormalization<epsilon = 1e-5>(x, s, g)", inputs, device)
    assert_close(found[0, 0], floats([-1.341635, -0.447212, 0.447212, 1.341635]))


def test_simplified_norm_sums_halves_in_float32(device):
    inputs = {"x": np.full(1024, 10000, np.float16), "g": np.ones(1024, np.float16)}
    y, inverse = ours("y, v = SimplifiedLayerNormalization(x, g)", inputs, device, outputs="y v")
    np.testing.assert_array_equal(y, 1)
    assert_close(inverse, floats([1e-4]))


@pytest.mark.parametrize(
    "arguments",
    [
        "ids, kinds, words, places, segments, g, b, mask",
        'ids, "", words, places, "", g, b',
        'ids, kinds, words, places, segments, g, b, "", positions',
    ],
)
def test_embedding(arguments, device):
    inputs = {"ids": int32([[7, 0, 2], [1, 1, 8]]), "kinds": int32([[0, 0, 1], [1, 0, 1]])}
    inputs |= {"mask": int32([[1, 1, 0], [1, 0, 0]]), "positions": int32([[4, 0, 2]])}
    tables = {"words": normal(9, 6), "places": normal(5, 6), "segments": normal(2, 6)}
    body = f"y, index, sum = ms.EmbedLayerNormalization({arguments})"
    compare(body, inputs, device, VECTORS | tables, "y index sum")


def test_bias_skip_and_activation_join_the_products():
    body = """a = MatMul(x, w) h = ms.BiasGelu(a, b) m = MatMul(h, w)
              y = ms.SkipLayerNormalization(m, x, g, b, c)"""
    model = model_of(body, {"x": normal(2, 3, 6)}, VECTORS | {"w": normal(6, 6)}, shapes="batch")
    assert operators_run(load(model)) == {"MatMul": 2, "LayerNormalization": 1}


@pytest.mark.parametrize(
    ("attributes", "left", "right"),
    [
        ("alpha = 0.5", (2, 3, 4), (4, 5)),
        ("transA = 1, transB = 1", (2, 4, 3), (5, 4)),
        ("transA = 1, alpha = -2.0", (4,), (2, 4, 5)),
        ("transB = 1", (3, 4), (4,)),
        ("transBatchA = 1", (3, 2, 6, 4), (2, 6, 4, 5)),
        ("transBatchA = 1, transBatchB = 1, transB = 1", (3, 2, 6, 4), (5, 2, 6, 4)),
        ("transBatchA = 1, transA = 1", (4, 2, 3), (2, 4, 5)),
    ],
)
def test_fused_matmul(attributes, left, right, device):
    body = f"y = ms.FusedMatMul<{attributes}>(a, b)"
    compare(body, {"a": normal(*left), "b": normal(*right)}, device)
    compare(body, {"a": normal(*left)}, device, {"b": normal(*right)})


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *[(name, {}) for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")],
        *[(name, {"alpha": 0.3}) for name in ("LeakyRelu", "Elu", "ThresholdedRelu")],
        *[
            (name, {"alpha": 0.3, "beta": 0.6})
            for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")
        ],
        ("Selu", {"alpha": 0.3, "gamma": 1.5}),
    ],
)
def test_fused_gemm(name, parameters, device):
    more = "".join(f", activation_{key} = {value}" for key, value in parameters.items())
    attributes = f'alpha = 0.5, beta = 2.0, transA = 1, transB = 1, activation = "{name}"{more}'
    weights = {"w": normal(6, 4), "b": normal(6)}
    compare(f"y = ms.FusedGemm<{attributes}>(x, w, b)", {"x": normal(4, 3)}, device, weights)


@pytest.mark.parametrize("more", ["", ", b", ", b, z"])
@pytest.mark.parametrize(
    "activation",
    [
        '"Relu"',
        '"Tanh"',
        '"Sigmoid"',
        '"LeakyRelu", activation_params = [0.2]',
        '"Clip", activation_params = [-0.5, 2.0]',
        '"HardSigmoid", activation_params = [0.3, 0.4]',
    ],
)
def test_fused_conv(activation, more, device):
    inputs = {"x": normal(2, 4, 5, 5), "z": normal(2, 6, 3, 3)}
    attributes = f"group = 2, pads = [1, 1, 1, 1], strides = [2, 2], activation = {activation}"
    weights = {"w": normal(6, 2, 3, 3), "b": normal(6)}
    compare(f"y = ms.FusedConv<{attributes}>(x, w{more})", inputs, device, weights)


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
@pytest.mark.parametrize(("last", "silu"), [(1, 1), (0, 0)])
def test_group_norm(last, silu, dtype, tolerance, shapes, device):
    x = normal(2, 6, 3, 4).astype(dtype)
    groups = x.reshape(2, 3, -1).astype(np.float64)
    groups = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.25)
    expected = groups.reshape(x.shape) * VECTORS["g"][:, None, None] + VECTORS["b"][:, None, None]
    expected = expected / (1 + np.exp(-expected)) if silu else expected
    order = (0, 2, 3, 1) if last else (0, 1, 2, 3)
    attributes = f"groups = 3, epsilon = 0.25, channels_last = {last}, activation = {silu}"
    body = f"y = ms.GroupNorm<{attributes}>(x, g, b)"
    (found,) = ours(body, {"x": x.transpose(order)}, device, VECTORS, shapes=shapes)
    assert found.dtype == dtype
    assert_close(found, expected.transpose(order), tolerance)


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
    "ids": int32([[0, 12]]),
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
        ('EmbedLayerNormalization(ids, "", w, w, "", b, b)', "index 12 is out of range"),
        ('EmbedLayerNormalization(ids, ids, w, w, "", b, b)', "come together"),
        ("SkipLayerNormalization(x, x, b)", "does not fit"),
        ("FusedMatMul<transBatchB = 1>(x, w)", "3 axes or more"),
        ('FusedGemm<activation = "Loop">(x, w)', "no activation"),
        ("GroupNorm<groups = 2, activation = 2>(cache, b, b)", "must be 0"),
    ],
)
def test_refusals(body, message, shapes, device):
    with pytest.raises(Error, match=message):
        ours(f"y = ms.{body}", REFUSED, device, shapes=shapes)
