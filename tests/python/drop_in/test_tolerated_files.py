"""Files outside the standard that ONNX Runtime runs. Each must give its result."""

import warnings

import numpy as np
import onnxruntime
import onnxruntime.datasets
import pytest
from onnx import helper, numpy_helper

from graphs import assert_close, floats, ints, load, make_model, normal
from microsoft_graphs import compare, int32, model_of, ours, theirs
from tenon import _core
from write_operator_page import LEFT


def on_both(model, feed, device):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]
    found = load(model, device).run(None, feed)[0]
    assert found.dtype == expected.dtype
    assert_close(found, expected)
    return found.tolist()


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


HUGE_WINDOW = "kernel_shape = [1280, 1280], strides = [1280, 1280], ceil_mode = 1"
SLICE = {"a": ints([-1]), "b": ints([2**63 - 1]), "c": ints([0]), "d": ints([-1])}
ROWS = [
    (f"y = AveragePool<{HUGE_WINDOW}>(x)", {"x": ramp(1, 2, 7, 7)}, {}, [[[[24]], [[73]]]]),
    (
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
        {"x": floats([[[[1]]]])},
        {},
        [[[[1]]]],
    ),
    ("y = ReduceSum<keepdims = 0>(x, a)", {"x": ramp(2, 2)}, {"a": ints([1, -1])}, [1, 5]),
    ("y = Slice(x, a, b, c, d)", {"x": ramp(3)}, SLICE, [2, 1, 0]),
    (
        "k = Constant<value_float = 12.0>() k = Constant<value_float = 2.0>() y = Mul(x, k)",
        {"x": floats([1])},
        {},
        [2],
    ),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shapes", ["fixed", "free"])
@pytest.mark.parametrize(("body", "feed", "constants", "expected"), ROWS)
def test_a_small_graph(body, feed, constants, expected, shapes, device):
    assert on_both(make_model(body, feed, constants, shapes=shapes), feed, device) == expected


@pytest.mark.parametrize("shapes", ["free", "unknown"])
def test_an_empty_operand_of_other_sizes(shapes, device):
    feed = {"e": ramp(0, 0), "x": ramp(2, 3)}
    model = make_model("y = Concat<axis = 0>(e, x)", feed, shapes=shapes)
    assert on_both(model, feed, device) == feed["x"].tolist()


@pytest.mark.parametrize("operator", ["AveragePool", "MaxPool", "LpPool"])
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    ("kernel", "stride", "pad"), [(6, 4, 0), (7, 7, 1), (9, 8, 1), (40, 40, 0)]
)
def test_windows_larger_than_the_input(operator, ceil_mode, kernel, stride, pad, device):
    window = f"kernel_shape = [{kernel}, 2], strides = [{stride}, 2], pads = [{pad}, 0, {pad}, 0]"
    feed = {"x": normal(2, 3, 4, 5)}
    model = make_model(f"y = {operator}<{window}, ceil_mode = {ceil_mode}>(x)", feed)
    assert on_both(model, feed, device)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_opset_that_is_not_imported(device):
    feed = {"x": floats([-1, 1])}
    model = make_model("y = Relu(x)", feed)
    model.opset_import[0].CopyFrom(helper.make_opsetid("com.microsoft", 1))
    assert on_both(model, feed, device) == [0, 1]


@pytest.mark.parametrize(
    "body",
    [
        "h = LayerNormalization<epsion = 0.5>(x, s) y = LayerNormalization<epsion = 0.5>(h, s)",
        "y = Add<__origin = 1>(x, s)",
    ],
)
def test_an_attribute_that_is_ignored(body, device):
    feed = {"x": normal(2, 4), "s": normal(4)}
    with pytest.warns(RuntimeWarning, match="epsion|__origin") as caught:
        on_both(make_model(body, feed), feed, device)
    assert len(caught) == 1


def test_an_initializer_that_is_stored_twice(device):
    feed = {"x": floats([1, 2])}
    model = make_model("y = Mul(x, w)", feed, {"w": floats([5, 5])})
    model.graph.initializer.append(helper.make_tensor("w", 1, [2], [3, 4]))
    both_ways = numpy_helper.from_array(floats([3, 4]), "w")
    both_ways.float_data.extend([3, 4])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert on_both(model, feed, device) == [3, 8]
        model.graph.initializer[1].CopyFrom(both_ways)
        assert load(model, device).run(None, feed)[0].tolist() == [3, 8]


@pytest.mark.parametrize("given", [1, [1], [1, 2], [[1], [2]]])
def test_an_input_that_is_declared_with_no_axes(given, device):
    model = make_model("y = Add(x, x)", {"x": floats(0)})
    assert on_both(model, {"x": floats(given)}, device) == (2 * floats(given)).tolist()


@pytest.mark.parametrize("shapes", ["fixed", "free"])
def test_the_size_that_a_scale_gives(shapes, device):
    sizes = {}
    for length, wanted in [(11, 13), (7, 9), (3, 10), (13, 11), (49, 1 + 49 * 2), (10, 7)]:
        feed = {"x": ramp(length)}
        scale = {"s": floats([wanted / length])}
        model = make_model('y = Resize(x, "", s)', feed, scale, shapes=shapes)
        sizes[length] = len(on_both(model, feed, device))
    assert sizes[11] == 12


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("Affine<alpha = 2.0, beta = 1.0>", [[[[1, 3]]]]),
        ("ImageScaler<scale = 2.0, bias = [1.0]>", [[[[1, 3]]]]),
        ("Scale<scale = 3.0>", [[[[0, 3]]]]),
        ("Crop<border = [1, 0, 0, 0]>", [[[[1]]]]),
        ("ScaledTanh<alpha = 2.0, beta = 0.5>", None),
        ("ParametricSoftplus<alpha = 2.0, beta = 0.5>", None),
    ],
)
def test_operators_older_than_opset_10(node, expected, device):
    feed = {"x": ramp(1, 1, 1, 2)}
    found = on_both(make_model(f"y = {node}(x)", feed, opset=8), feed, device)
    assert expected in (found, None)


def test_dynamic_slice(device):
    feed = {"x": ramp(3, 4), "a": ints([1]), "b": ints([3]), "c": ints([1])}
    model = make_model("y = DynamicSlice(x, a, b, c)", feed, opset=9)
    assert on_both(model, feed, device) == [[1, 2], [5, 6], [9, 10]]


def test_a_cache_of_the_size_of_the_window(device):
    window = "local_window_size = 2, sliding_window_cache = 1"
    node = f"ms.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, {window}>"
    zeros = np.zeros((1, 1, 8), np.float32)
    feed = {"q": zeros, "k": zeros, "v": zeros + 3, "pk": np.zeros((1, 1, 2, 8), np.float32)}
    feed |= {"pv": feed["pk"] + 1, "l": int32([1]), "t": int32(2)}
    found = ours(f"y, a, b = {node}(q, k, v, pk, pv, l, t)", feed, device)[0]
    assert found.ravel().tolist() == [2] * 8


def test_a_causal_convolution_of_com_microsoft(device):
    feed = {"x": floats([[[1, 2, 3]]]), "w": floats([[[1, 1]]])}
    assert ours("y, s = ms.CausalConvWithState(x, w)", feed, device)[0].tolist() == [[[1, 3, 5]]]


@pytest.mark.parametrize("operator", ["SkipSimplifiedLayerNormalization", "SkipLayerNormalization"])
def test_a_sum_beyond_float16(operator, device):
    feed = {"x": np.float16([[[40000, 40000, 20000, 0]]]), "g": np.ones(4, np.float16)}
    body = f"y = ms.{operator}(x, x, g)"
    found = ours(body, feed, device)[0]
    assert np.isfinite(found).all()
    assert_close(found, theirs(body, feed)[0], 2e-3)


def test_unidirectional_attention_with_more_keys_than_queries(device):
    feed = {"q": normal(2, 3, 8), "k": normal(2, 5, 8), "v": normal(2, 5, 8)}
    compare("y = ms.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, v)", feed, device)


def test_quantized_attention_ignores_do_rotary(device):
    feed = {"x": (normal(1, 3, 64) * 20 + 128).astype(np.uint8)}
    constants = {"w": (normal(64, 192) * 10).astype(np.int8), "b": normal(192), "s": floats(0.02)}
    body = "y = ms.QAttention<num_heads = 2, do_rotary = 1>(x, w, b, s, s)"
    with pytest.warns(RuntimeWarning, match="do_rotary"):
        found = ours(body, feed, device, constants)[0]
    assert_close(found, theirs(body, feed, constants)[0], 1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rope_with_a_wider_cache(device):
    feed = {"x": normal(1, 3, 16), "p": ints([[0, 2, 3]]), "c": normal(6, 4), "s": normal(6, 4)}
    body = "y = ms.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(x, p, c, s)"
    compare(body, feed, device)


def test_two_bit_weights_in_groups(device):
    """ONNX Runtime reads these as if they had four bits, and so beyond their end."""
    values = np.random.default_rng(0).integers(0, 4, (4, 32))
    packed = (values.reshape(4, 2, 4, 4) << [0, 2, 4, 6]).sum(-1).astype(np.uint8)
    groups, scales, x = int32([1, 0] * 16), normal(4, 2), normal(3, 32)
    body = 'y = ms.MatMulNBits<K = 32, N = 4, bits = 2, block_size = 16>(x, w, s, "", g)'
    found = ours(body, {"x": x}, device, {"w": packed, "s": scales, "g": groups})[0]
    assert_close(found, x @ ((values - 2) * scales[:, groups]).T)


def test_the_sparse_mixer_is_never_silent(device):
    """ONNX Runtime's CPU provider ignores the attribute, and its CUDA provider does not."""
    feed = {"x": normal(3, 16), "r": normal(3, 4), "u": normal(4, 16, 16), "d": normal(4, 16, 16)}
    model = model_of('y = ms.MoE<k = 2, use_sparse_mixer = 1>(x, r, u, "", d)', feed)
    with pytest.warns(RuntimeWarning, match="sparse mixer"):
        load(model, device)


def test_a_quantized_average_counts_what_overhangs(device):
    window = "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"
    body = (
        f"y = ms.QLinearAveragePool<{window}, ceil_mode = 1, count_include_pad = 1>(x, s, z, s, z)"
    )
    feed = {"x": (ramp(1, 1, 4, 4) * 9).astype(np.uint8)}
    compare(body, feed, device, {"s": floats(0.5), "z": np.uint8(0)})


def test_the_scale_of_the_columns_comes_first(device):
    feed = {"a": ramp(2, 4).astype(np.uint8), "b": ramp(4, 3).astype(np.uint8)}
    feed |= {"columns": floats([1, 2, 3]), "single": floats([0.5])}
    compare("y = ms.MatMulIntegerToFloat(a, b, columns, single)", feed, device)


def test_each_operator_of_onnxruntime_runs_or_is_listed_as_left():
    native = onnxruntime.capi._pybind_state
    known = {(each.domain or "ai.onnx", each.name) for each in native.get_all_operator_schema()}
    known -= {(each.domain, each.name) for each in _core.supported_operators()}
    missing = {name for domain, name in known if domain != "com.ms.internal.nhwc"}
    assert missing == set(" ".join(LEFT.values()).split())
    assert not missing & {each.op_name for each in native.get_all_opkernel_def()}


def test_its_own_sample_has_too_many_coefficients():
    path, feed = onnxruntime.datasets.get_example("logreg_iris.onnx"), {"float_input": normal(3, 2)}
    with pytest.warns(RuntimeWarning, match="only 6 of its 12 coefficients"):
        labels, chances = load(path).run(None, feed)
    expected = onnxruntime.InferenceSession(path).run(None, feed)
    assert labels.tolist() == expected[0].tolist()
    assert chances == [pytest.approx(row, rel=1e-4) for row in expected[1]]


def test_dynamic_quantization_of_halves(device):
    feed = {"x": np.float16([-1, 0, 0.5, 254])}
    model = make_model("y, s, z = DynamicQuantizeLinear(x)", feed, outputs="y s")
    quants, scale = load(model, device).run(None, feed)
    assert (quants.tolist(), scale.dtype, scale) == ([0, 1, 1, 255], np.float16, 1)


def test_a_norm_of_halves_by_floats(device):
    feed = {"x": normal(2, 8).astype(np.float16)}
    model = make_model("y = LayerNormalization(x, s)", feed, {"s": normal(8)}, opset=12)
    assert on_both(model, feed, device)


def test_cross_attention_ignores_what_describes_a_past(device):
    feed = {"q": normal(2, 1, 64), "k": normal(2, 2, 5, 32), "v": normal(2, 2, 5, 32)}
    feed |= {"n": int32([3]), "beams": np.zeros((2, 1, 8), np.int32)}
    compare(
        'y = ms.MultiHeadAttention<num_heads = 2>(q, k, v, "", "", "", "", "", n, beams)',
        feed,
        device,
    )
