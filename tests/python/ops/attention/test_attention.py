"""The standard's attention operators, where the onnx package's cases leave off."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphs import assert_close, ints, load, make_model, normal, operators_run, run
from tenon.errors import Error

SHAPES = ["fixed", "free", "unknown"]


def wide(arrays):
    return {n: a.astype(np.float64) if a.dtype.kind in "fV" else a for n, a in arrays.items()}


def model_of(body, inputs, constants=None, outputs="y", opset=29, **form):
    model = make_model(body, inputs, constants, outputs, opset, **form)
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    return model


def compare(body, inputs, device, outputs="y", tolerance=1e-5, **form):
    """Checks against the onnx package's evaluator in float64, and returns the results."""
    results = load(model_of(body, inputs, None, outputs, **form), device).run(None, inputs)
    exact = wide(inputs)
    expected = ReferenceEvaluator(model_of(body, exact, None, outputs, **form)).run(None, exact)
    for found, wanted in zip(results, expected, strict=True):
        assert_close(found, wanted, tolerance)
    return results


def heads(queries=3, keys=5, batch=2):
    return {
        "q": normal(batch, 4, queries, 6),
        "k": normal(batch, 2, keys, 6),
        "v": normal(batch, 2, keys, 7),
    }


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (3, 5), (6, 4)])
@pytest.mark.parametrize("cache", ["none", "past", "lengths"])
@pytest.mark.parametrize(
    "sight",
    [
        "is_causal = 0",
        "is_causal = 1",
        "is_causal = 1, left_window_size = 1, right_window_size = 2",
        "left_window_size = 0",
        "right_window_size = 1",
        f"left_window_size = {2**63 - 1}, right_window_size = {2**63 - 1}",
    ],
)
def test_which_keys_a_query_sees(sight, cache, queries, keys, device):
    inputs = heads(queries, keys)
    inputs["m"] = normal(2, 1, queries, keys) > -0.5
    more = {"none": "", "past": ", pk, pv", "lengths": ', "", "", n'}[cache]
    if cache == "past":
        inputs |= {"pk": normal(2, 2, 2, 6), "pv": normal(2, 2, 2, 7)}
    if cache == "lengths":
        inputs["n"] = ints([2, keys])
    for mode in range(1, 4):
        attributes = f"{sight}, softcap = 1.5, qk_matmul_output_mode = {mode}"
        body = f"y, a, b, s = Attention<{attributes}>(q, k, v, m{more})"
        compare(body, inputs, device, "y a b s")


def test_the_first_scores_come_before_the_cap(device):
    inputs = heads()
    body = "a, b, c, y = Attention<softcap = 0.5, scale = -2.0>(q, k, v)"
    expected = -2 * inputs["q"] @ inputs["k"].repeat(2, axis=1).swapaxes(2, 3)
    assert_close(run(body, inputs, device=device, opset=24), expected)


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("mask", [(5,), (3, 5), (4, 1, 5), (2, 1, 3, 2), (3, 1)])
def test_heads_side_by_side(mask, shapes, device):
    inputs = {"q": normal(2, 3, 24), "k": normal(2, 5, 12), "v": normal(2, 5, 14)}
    body = "y, a, b = Attention<q_num_heads = 4, kv_num_heads = 2>(q, k, v, m)"
    compare(body, inputs | {"m": normal(*mask)}, device, "y a b", shapes=shapes)


def test_opset_23_broadcasts_a_mask_over_the_keys(device):
    inputs = heads()
    found = run("y = Attention(q, k, v, m)", inputs | {"m": normal(3, 1)}, device=device, opset=23)
    assert_close(found, compare("y = Attention(q, k, v)", inputs, device)[0])


@pytest.mark.parametrize(
    ("keys", "values", "mask", "tolerance"),
    [
        (np.float64, np.float64, np.int8, 1e-7),
        (np.float32, np.float64, np.uint64, 1e-6),
        (np.float16, np.float32, np.float16, 1e-3),
        (np.float32, np.float16, np.float64, 1e-6),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, np.bool_, 1e-2),
    ],
)
def test_mixed_types(keys, values, mask, tolerance, device):
    inputs = {n: a.astype(values if n == "v" else keys) for n, a in heads().items()}
    inputs["m"] = (np.arange(15).reshape(3, 5) % 3).astype(mask)
    y, k, v, s = compare("y, a, b, s = Attention(q, k, v, m)", inputs, device, "y a b s", tolerance)
    assert [y.dtype, k.dtype, v.dtype, s.dtype] == [keys, keys, values, keys]


def test_half_precision_scores_do_not_overflow(device):
    q = np.full((1, 1, 2, 64), 200, np.float16)
    np.testing.assert_array_equal(
        run("y = Attention(q, q, q)", {"q": q}, None, device, opset=23), q
    )


def test_a_query_whose_keys_are_all_masked_gives_zeros(device):
    inputs = heads() | {"m": np.arange(15).reshape(3, 5) >= 5}
    found = run("y = Attention(q, k, v, m)", inputs, device=device, opset=24)
    np.testing.assert_array_equal(found[:, :, 0], 0)
    assert np.isfinite(found).all()


def test_what_lies_past_a_length_is_never_used(device):
    inputs = heads() | {"n": ints([3, 0])}
    body = 'y = Attention(q, k, v, "", "", "", n)'
    (expected,) = compare(body, inputs, device)
    inputs["k"][:, :, 3:] = inputs["v"][:, :, 3:] = np.nan
    np.testing.assert_array_equal(run(body, inputs, device=device, opset=24), expected)


@pytest.mark.parametrize(("queries", "keys", "batch"), [(0, 5, 2), (3, 0, 2), (3, 5, 0)])
def test_attention_of_nothing(queries, keys, batch, device):
    inputs = heads(queries, keys, batch) | {"m": normal(queries, keys)}
    body = "y, a, b, s = Attention<qk_matmul_output_mode = 3, is_causal = 1>(q, k, v, m)"
    y, a, _, s = load(model_of(body, inputs, None, "y a b s"), device).run(None, inputs)
    np.testing.assert_array_equal(y, np.zeros((batch, 4, queries, 7), np.float32), strict=True)
    np.testing.assert_array_equal(a, inputs["k"])
    assert s.shape == (batch, 4, queries, keys)


@pytest.mark.parametrize("shapes", SHAPES)
def test_flex_attention_reads_values_from_around_it(shapes, device):
    inputs = heads() | {"bias": normal(4, 3, 5), "keep": normal(5)}
    body = """y = ai.onnx.preview.FlexAttention<
                  score_mod = first (s) => (t) { t = Add(s, bias) },
                  prob_mod = second (p) => (r) { r = Mul(p, keep) }>(q, k, v)"""
    q, k, v, bias, keep = wide(inputs).values()
    weights = np.exp(q @ k.repeat(2, axis=1).swapaxes(2, 3) / np.sqrt(6) + bias)
    expected = weights / weights.sum(-1, keepdims=True) * keep @ v.repeat(2, axis=1)
    found = load(model_of(body, inputs, shapes=shapes), device).run(None, inputs)[0]
    assert_close(found, expected)


def test_plain_flex_attention_forms_no_scores():
    session = load(model_of("y = ai.onnx.preview.FlexAttention(q, k, v)", heads()))
    assert operators_run(session) == {"Attention": 1}


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (2, 5, 24), (2, 3, 1, 8), (2, 3, 0, 8)])
def test_rotary_embedding(shape, shapes, device):
    tokens = shape[-2]
    for interleaved, turned in itertools.product([0, 1], [2, 6, 8]):
        tables = {"x": normal(*shape), "c": normal(9, turned // 2), "s": normal(9, turned // 2)}
        attributes = f"interleaved = {interleaved}, rotary_embedding_dim = {turned}, num_heads = 3"
        positions = np.arange(2 * tokens).reshape(2, tokens) * 5 % 9
        body = f"y = RotaryEmbedding<{attributes}>(x, c, s, p)"
        compare(body, tables | {"p": positions}, device, shapes=shapes)
        tables |= {"c": tables["c"][positions[:1]], "s": tables["s"][positions[:1]]}
        compare(body.replace(", p)", ")"), tables, device, shapes=shapes)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_, np.complex64, object])
@pytest.mark.parametrize("axis", [1, -2, -1])
@pytest.mark.parametrize(
    ("mode", "starts"), [("linear", None), ("linear", [2, 0]), ("circular", [3, 9])]
)
def test_tensor_scatter(mode, starts, axis, dtype, device):
    cache = np.arange(128).reshape(2, 4, 4, 4)
    update = -cache.take([0, 1], axis) % 3
    cache, update = (
        a.astype(str).astype(object) if dtype is object else a.astype(dtype)
        for a in (cache, update)
    )
    inputs = {"cache": cache, "update": update} | ({"at": ints(starts)} if starts else {})
    expected = cache.copy()
    for row, start in enumerate(starts or [0, 0]):
        places = (start + np.arange(2)) % 4
        np.moveaxis(expected, axis, 1)[row, places] = np.moveaxis(update, axis, 1)[row]
    body = f'y = TensorScatter<mode = "{mode}", axis = {axis}>({", ".join(inputs)})'
    found = run(body, inputs, device=device, opset=24, shapes="unknown")
    np.testing.assert_array_equal(found, expected, strict=True)


def linear_inputs(query_heads, key_heads, value_heads, depth, width, tokens=5):
    states = value_heads or key_heads
    return {
        "q": normal(2, tokens, query_heads * depth),
        "k": normal(2, tokens, key_heads * depth) / np.float32(depth**0.5),
        "v": normal(2, tokens, states * width),
        "state": normal(2, states, depth, width),
        "decay": -abs(normal(2, tokens, states * depth)),
        "beta": abs(normal(2, tokens, states)) / 2,
    }


@pytest.mark.parametrize(
    "sizes",
    [
        (4, 2, 0, 5, 3),
        (2, 2, 6, 16, 70),
        (1, 1, 0, 33, 149),
        (2, 1, 0, 128, 9),
        (1, 1, 2, 130, 5),
        (2, 1, 0, 260, 3),
    ],
)
@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention(rule, sizes, target):
    inputs = linear_inputs(*sizes)
    counts = "q_num_heads = {}, kv_num_heads = {}, v_num_heads = {}".format(*sizes)
    gates = ("decay" if "gated" in rule else '""') + (", beta" if "delta" in rule else "")
    body = (
        f'y, last, all = LinearAttention<{counts}, update_rule = "{rule}">(q, k, v, state, {gates})'
    )
    found = compare(body, inputs, target, "y last all", shapes="unknown")
    # With constant inputs the node is folded, which the reference kernel does.
    folded = load(model_of(body, {}, inputs, "y last all")).run(None, {})
    for fast, plain in zip(found, folded, strict=True):
        assert_close(fast, plain)


def test_linear_attention_is_the_same_in_pieces_and_on_any_threads():
    inputs = linear_inputs(2, 2, 0, 64, 128, tokens=40)
    body = (
        "y, last = LinearAttention<q_num_heads = 2, kv_num_heads = 2>(q, k, v, state, decay, beta)"
    )
    model = model_of(body, inputs, None, "y last", shapes="free")
    whole, last = load(model, threads=3).run(None, inputs)
    session, state = load(model, threads=1), inputs["state"]
    for piece in (slice(0, 1), slice(1, 1), slice(1, 40)):
        feed = {name: array[:, piece] for name, array in inputs.items()} | {"state": state}
        y, state = session.run(None, feed)
        np.testing.assert_array_equal(y, whole[:, piece])
    np.testing.assert_array_equal(state, last)


@pytest.mark.parametrize("channels", [1, 19])
def test_causal_convolution_is_the_same_in_pieces(channels, device):
    inputs = {"x": normal(2, channels, 12), "past": normal(2, channels, 6)}
    weights = {"w": normal(channels, 1, 4), "b": normal(channels)}
    body = 'y, next = CausalConvWithState<dilation = 2, activation = "silu">(x, w, b, past)'
    whole, last = compare(body, inputs | weights, device, "y next")
    session = load(model_of(body, inputs, weights, "y next", shapes="unknown"), device)
    state = inputs["past"]
    for piece in (slice(0, 1), slice(1, 1), slice(1, 12)):
        y, state = session.run(None, {"x": inputs["x"][..., piece], "past": state})
        assert_close(y, whole[..., piece])
    np.testing.assert_array_equal(state, last)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("sizes", [(3, 1, 1), (2, 0, 5), (7, 19, 70), (150, 400, 130)])
def test_grouped_matmul(sizes, constant, transposed, target):
    rows, depth, columns = sizes
    x, w, b = normal(rows, depth), normal(5, depth, columns), normal(5, columns)
    choices = np.random.default_rng(0).choice([0, 0, 1, 4], (rows, 3))
    # Nothing chooses these, so they must not be touched.
    w[2:4] = np.nan
    expected = np.einsum("md,gdc->mgc", x.astype(np.float64), w, optimize=True) + b
    expected = np.take_along_axis(expected, choices[..., None], 1)
    weights = {"w": w.swapaxes(1, 2).copy() if transposed else w, "b": b}
    inputs = {"x": x, "i": choices} | ({} if constant else weights)
    body = f"y = GroupedMatMul<transB = {transposed}>(x, w, i, b)"
    model = model_of(body, inputs, weights if constant else None)
    found = load(model, target, threads=3).run(None, inputs)[0]
    assert_close(found, expected)
    np.testing.assert_array_equal(found, load(model, target, threads=1).run(None, inputs)[0])


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3), (np.float32, 1e-5), (np.float64, 1e-12)],
)
def test_grouped_matmul_of_few_and_many_rows(dtype, tolerance, transposed, device):
    body = f"y = GroupedMatMul<transB = {transposed}>(x, w, i)"
    for rows, (depth, columns) in itertools.product([2, 64, 700], [(328, 136), (75, 67)]):
        x, w = normal(rows, depth).astype(dtype), normal(6, depth, columns).astype(dtype)
        choices = np.random.default_rng(0).choice([0, 0, 0, 2, 3, 5], (rows, 2))
        products = x.astype(np.float64) @ w.astype(np.float64)
        inputs = {"x": x, "w": w.swapaxes(1, 2).copy() if transposed else w, "i": choices}
        (found,) = load(model_of(body, inputs), device).run(None, inputs)
        assert_close(found, products[choices, np.arange(rows)[:, None]], tolerance)


@pytest.mark.parametrize("rows", [2, 100])
@pytest.mark.parametrize("choice", [-1, 3])
def test_grouped_matmul_reports_a_choice_out_of_range(choice, rows, device):
    inputs = {"x": normal(rows, 4), "w": normal(3, 4, 5), "i": np.ones((rows, 1), np.int64)}
    inputs["i"][1] = choice
    with pytest.raises(Error, match=f"index {choice} is out of range for an axis of size 3"):
        load(model_of("y = GroupedMatMul(x, w, i)", inputs), device).run(None, inputs)


BAD_INPUTS = heads() | {
    "flat": normal(2, 3, 24),
    "table": normal(9, 3),
    "stack": normal(2, 3, 5),
    "wide": normal(3, 6),
    "lengths": ints([1, 6]),
    "far": ints([[0, 1, 9]]),
    "choices": ints([[0]] * 8 + [[-1]]),
    "filters": normal(3, 1, 2),
}


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Attention(k, q, q)", "do not fit"),
        ("Attention(q, v, v)", "do not fit"),
        ("Attention(table, k, v)", "3 or 4 axes"),
        ("Attention(flat, flat, flat)", "need q_num_heads"),
        ("Attention<q_num_heads = 5, kv_num_heads = 1>(flat, flat, flat)", "into 5 heads"),
        ("Attention<q_num_heads = -1, kv_num_heads = 1>(flat, flat, flat)", "into -1 heads"),
        ("Attention<q_num_heads = 2>(q, k, v)", "the 2 heads"),
        ("Attention(q, k, v, wide)", "attn_mask must broadcast"),
        ('Attention(q, k, v, "", k)', "come together"),
        ('Attention(q, k, v, "", v, v)', "past_key must have the shape"),
        ('Attention(q, k, v, "", k, v, lengths)', "not both"),
        ('Attention(q, k, v, "", "", "", lengths)', "length is 6"),
        ("Attention<left_window_size = -2>(q, k, v)", "-1 or more"),
        ("Attention<qk_matmul_output_mode = 4>(q, k, v)", "from 0 to 3"),
        ("Attention<softmax_precision = 7>(q, k, v)", "not in int64"),
        (
            "ai.onnx.preview.FlexAttention<prob_mod = g (p) => (r) { r = Transpose(p) }>(q, k, v)",
            "prob_mod give must have the shape",
        ),
        ("RotaryEmbedding(q, table, table, far)", "index 9 is out of range"),
        ("RotaryEmbedding(q, table, wide, far)", "sin_cache must have the shape"),
        ("RotaryEmbedding(q, wide, wide, far)", "must be 3 wide"),
        ("RotaryEmbedding(v, table, table, far)", "in pairs"),
        ("RotaryEmbedding<rotary_embedding_dim = 8>(q, table, table, far)", "in pairs"),
        ("RotaryEmbedding(k, table, table, far)", "position_ids must broadcast"),
        ("RotaryEmbedding(flat, table, table, far)", "needs num_heads"),
        ("TensorScatter(k, k, lengths)", "out of range"),
        ("TensorScatter(k, v)", "update must have the shape"),
        ("TensorScatter<axis = 3>(k, v)", "longer than the cache"),
        ("TensorScatter(wide, wide)", "not be the first"),
        ('TensorScatter<mode = "ring">(k, k)', "linear or circular"),
        ("GroupedMatMul(table, stack, choices)", "index -1 is out of range"),
        ("GroupedMatMul(wide, stack, choices)", "input must have the shape"),
        ("GroupedMatMul(table, stack, far)", "group_indices must have the shape"),
        ("GroupedMatMul(table, stack, choices, wide)", "bias must have the shape"),
        ("LinearAttention<q_num_heads = 2, kv_num_heads = 2>(flat, flat, flat)", "needs decay"),
        (
            'LinearAttention<q_num_heads = 3, kv_num_heads = 2, update_rule = "linear">'
            "(flat, flat, flat)",
            "no multiple",
        ),
        (
            'LinearAttention<q_num_heads = 2, kv_num_heads = 2>(flat, flat, flat, "", flat, stack)',
            "beta must have the shape",
        ),
        ("CausalConvWithState(flat, stack)", "weight must have the shape"),
        ('CausalConvWithState(flat, filters, "", stack)', "past_state must have the shape"),
        ("CausalConvWithState<dilation = 0>(flat, filters)", "at least 1"),
        ('CausalConvWithState<activation = "relu">(flat, filters)', "none, silu or swish"),
        ('GeGLU<approximate = "fast">(q, q)', "none or tanh"),
    ],
)
def test_refusals(body, message, shapes, device):
    with pytest.raises(Error, match=message):
        load(model_of(f"y = {body}", BAD_INPUTS, shapes=shapes), device).run(None, BAD_INPUTS)


def test_a_gated_unit_does_not_broadcast():
    with pytest.raises(Error, match="one shape"):
        load(model_of("y = SwiGLU(a, b)", {"a": normal(2, 3), "b": normal(3)}))
