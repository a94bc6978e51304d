"""The fused operators of com.microsoft, against ONNX Runtime or, where it has none, NumPy."""

import numpy as np
import pytest

from graphs import assert_close, floats, load, make_model, normal, operators_run
from microsoft_graphs import SHAPES, compare, int32, model_of, ours, theirs
from tenon.errors import Error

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


def test_the_domain_need_not_be_imported():
    inputs = {"x": normal(3)}
    model = make_model("y = com.microsoft.Gelu(x)", inputs)
    assert_close(load(model).run(None, inputs)[0], theirs("y = ms.Gelu(x)", inputs)[0])


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('EmbedLayerNormalization(ids, "", w, w, "", b, b)', "index 12 is out of range"),
        ('EmbedLayerNormalization(ids, ids, w, w, "", b, b)', "come together"),
        ("SkipLayerNormalization(x, x, b)", "does not fit"),
        ("FusedMatMul<transBatchB = 1>(x, w)", "3 axes or more"),
        ('FusedGemm<activation = "Loop">(x, w)', "no activation"),
        ("GroupNorm<groups = 2, activation = 2>(image, b, b)", "must be 0"),
    ],
)
def test_refusals(body, message, shapes, device):
    inputs = {"x": normal(2, 4, 12), "w": normal(12, 36), "b": normal(36), "ids": int32([[0, 12]])}
    inputs["image"] = normal(2, 3, 5, 4)
    with pytest.raises(Error, match=message):
        ours(f"y = ms.{body}", inputs, device, shapes=shapes)
