"""What a fast kernel could lose by a shortcut. kernels/test_hard_data.py has the general rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from graphs import floats, ints, load, make_model, normal, run

PADS = "pads = [1, 1, 1, 1]"


def test_softmax_keeps_small_weights(target):
    body = "p = Softmax(x) y = Log(p)"
    x = floats([[0, -70], [0, -87], [0, -95]])
    assert_allclose(run(body, {"x": x}, device=target), x, rtol=1e-5)


def test_attention_keeps_small_weights(target):
    feed = {"q": floats([[[[1]]]]), "k": floats([[[[0], [-80]]]]), "v": floats([[[[0], [1e35]]]])}
    found = run("y = Attention(q, k, v)", feed, device=target, opset=23)
    assert_allclose(found, np.exp(-80) * 1e35, rtol=1e-5)


def test_a_product_keeps_denormals(target):
    body = "e = Exp(x) s = MatMul(e, w) y = Log(s)"
    found = run(body, {"x": floats([[-90, -90]])}, {"w": floats([[1], [1]])}, target)
    assert_allclose(found, -89.307, rtol=1e-5)


@pytest.mark.parametrize("spike", [1e4, 1e6, 1e8, np.inf, np.nan])
def test_a_pixel_reaches_only_its_windows(target, spike):
    x = np.ones((1, 16, 16, 16), np.float32)
    x[..., 4, 4] = spike
    mean = {"w": np.full((16, 16, 3, 3), 1 / 144, np.float32)}
    expected = np.ones((1, 16, 14, 14))
    expected[..., 2:5, 2:5] = (8 + spike) / 9
    assert_allclose(run("y = Conv(x, w)", {"x": x}, mean, target), expected, rtol=1e-5)


@pytest.mark.parametrize("window", [(3, 3), (7,)])
def test_a_window_of_zeros_gives_the_bias(target, window):
    x = normal(1, 32, *[40] * len(window))
    x[..., 13:27] = 0
    constants = {"w": normal(32, 32, *window), "b": normal(32)}
    found = run("y = Conv(x, w, b)", {"x": x}, constants, target)[..., 13 : 28 - window[-1]]
    assert (np.moveaxis(found, 1, -1) == constants["b"]).all()


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_counts_are_exact(target, share):
    x = floats(np.random.default_rng(0).random((1, 32, 16, 16)) < share)
    x[0, 0, 5, 5] = 1
    ones = {"w": np.ones((32, 32, 3, 3), np.float32)}
    found = run(f"c = Conv<{PADS}>(x, w) y = Cast<to = 7>(c)", {"x": x}, ones, target)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0].sum(0), 1), (3, 3))
    assert_array_equal(found[0, 7], windows.sum((2, 3)))
    assert share > 0 or (found[0, 7] > 0).sum() == 9


def test_a_transposed_convolution_does_not_spread_nan(target):
    feed, taps = {"x": floats([[[np.nan, 1]]])}, {"w": floats([[[1, 1, 1]]])}
    found = run("y = ConvTranspose<strides = [2]>(x, w)", feed, taps, target)
    assert_array_equal(found, [[[np.nan, np.nan, np.nan, 1, 1]]])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("hidden", ["k", "v"])
@pytest.mark.parametrize("queries", [1, 130])
def test_a_masked_key_has_no_effect(device, dtype, hidden, queries):
    sizes = {"q": queries, "k": 140, "v": 140}
    feed = {name: normal(1, 2, size, 64).astype(dtype) for name, size in sizes.items()}
    feed["mask"] = np.broadcast_to(np.arange(140) != 77, (queries, 140)).copy()
    session = load(make_model("y = Attention(q, k, v, mask)", feed, opset=23), device)
    expected = session.run(None, feed)[0]
    feed[hidden][:, :, 77] = np.nan
    assert_allclose(
        session.run(None, feed)[0], expected, atol=2e-3 if dtype == np.float16 else 1e-5
    )


def test_a_cumulative_product_overflows_only_where_its_result_does(device):
    x = np.ones(4096)
    x[[0, 2000, 2001, 2002]] = [1e-300, 1e200, 1e200, 1e-100]
    found = run("y = CumProd(x, a)", {"x": x}, {"a": ints(0)}, device, opset=26)
    assert_allclose(found, np.cumprod(x), rtol=1e-12)


ONE = floats([[[1, 2]]])
THREE = floats([1, 2, 3])


@pytest.mark.parametrize("shapes", ["fixed", "free"])
@pytest.mark.parametrize(
    ("body", "x", "p", "opset"),
    [
        ("y = BatchNormalization(x, p, p, p, p)", ONE, THREE, 15),
        ("y = InstanceNormalization(x, p, p)", ONE, THREE, 15),
        ("y = GroupNormalization<num_groups = 1>(x, p, p)", ONE, THREE, 21),
        ("y = LayerNormalization(x, p)", floats([[1], [2]]), THREE, 17),
        ("y = RMSNormalization(x, p)", floats([[1], [2]]), THREE, 23),
        ("y = QuantizeLinear(x, p)", ONE, THREE, 19),
        ("y = DequantizeLinear(x, p)", ONE.astype(np.int8), THREE, 19),
        ("y = Gemm(x, x, p)", floats([[1]]), THREE, 13),
        ("y = Conv(x, x, p)", ONE, THREE, 13),
        ("y = ConvTranspose(x, x, p)", ONE, THREE, 13),
        ("y = Clip(x, p)", floats([1]), THREE, 13),
        ("y = ms.BiasGelu(x, p)", floats([[1], [2]]), THREE, 17),
        ("y = ms.FastGelu(x, p)", floats([[1], [2]]), THREE, 17),
        ("y = ms.SkipLayerNormalization(x, x, p)", floats([[[1], [2]]]), THREE, 17),
        ("y = ms.SkipLayerNormalization(x, p, two)", ONE, floats([[[1, 2]] * 3]), 17),
        ("y = ml.Scaler<offset = [1., 2., 3.], scale = [1., 2., 3.]>(x)", floats([[1]]), THREE, 17),
        ("y = ml.Imputer<imputed_value_floats = [1., 2., 3.]>(x)", floats([[1]]), THREE, 17),
    ],
)
def test_parameters_do_not_widen_the_data(body, x, p, opset, shapes):
    body = body.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.")
    model = make_model(body, {"x": x}, {"p": p, "two": floats([1, 2])}, opset=opset, shapes=shapes)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    with pytest.raises((tenon.errors.InvalidGraph, tenon.errors.InvalidArgument)):
        load(model).run(None, {"x": x})
