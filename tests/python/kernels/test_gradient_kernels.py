"""The kernels of backward passes, at sizes that fill and overhang their tiles."""

import ml_dtypes
import numpy as np
import pytest

import tenon
from gradient_graphs import RANDOM, gradient_node, gradients_of, run, signed, with_domains
from graphs import assert_close, ints, make_model
from tenon import steps_run


def assert_as_exact_as_the_type(body, inputs, constants, dtype, device):
    """The result and the gradients, against float64 on the same rounded inputs."""
    narrow = {name: value.astype(dtype) for name, value in inputs.items()}
    wide = {name: value.astype(np.float64) for name, value in narrow.items()}
    found, expected = (
        run(body, values, "y", constants, place) + gradients_of(body, values, constants, place)
        for values, place in [(narrow, device), (wide, "cpu")]
    )
    tolerance = max(2 * float(ml_dtypes.finfo(dtype).eps), 1e-5)
    for ours, truth in zip(found, expected, strict=True):
        assert np.linalg.norm(ours.astype(np.float64) - truth) <= tolerance * np.linalg.norm(truth)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(301, 768), (3, 5001), (70, 7)])
@pytest.mark.parametrize("norm", ["LayerNormalization(x, s, b)", "RMSNormalization(x, s)"])
def test_gradient_of_a_large_norm(norm, shape, dtype, device):
    inputs = {"x": 3 + signed(*shape), "s": signed(shape[1]), "b": signed(shape[1])}
    assert_as_exact_as_the_type(f"n = {norm} y = Mul(n, n)", inputs, {}, dtype, device)


@pytest.mark.parametrize("transposed", [0, 1])
def test_gradient_of_a_large_product(transposed, target):
    inputs = {"x": signed(523, 530), "w": signed(*[517, 530][:: 1 if transposed else -1])}
    narrow = {name: value.astype(np.float32) for name, value in inputs.items()}
    body = f"y = Gemm<transB = {transposed}>(x, w) loss = Mul(y, y) {gradient_node(inputs)}"
    of_x, of_w = run(body, narrow, "d_x d_w", device=target)
    x, w = inputs["x"], inputs["w"].T if transposed else inputs["w"]
    assert_close(of_x, 2 * x @ w @ w.T)
    assert_close(of_w.T if transposed else of_w, 2 * x.T @ (x @ w))


@pytest.mark.parametrize("rows", [2, 70, 500])
def test_gradient_of_a_large_embedding(rows, device):
    constants = {"i": RANDOM.integers(rows, size=(9, 250))}
    assert_as_exact_as_the_type(
        "y = Gather(x, i)", {"x": signed(rows, 40)}, constants, np.float32, device
    )


CONVOLUTIONS = [
    ("pads = [1, 1, 1, 1]", (3, 24, 13, 11), (136, 24, 3, 3)),
    ("strides = [2, 2], pads = [3, 3, 3, 3]", (2, 3, 37, 30), (20, 3, 7, 7)),
    ("strides = [2, 2]", (2, 72, 9, 8), (40, 72, 1, 1)),
    ("group = 1", (2, 64, 9, 8), (40, 64, 1, 1)),
    ("group = 3, dilations = [2], pads = [0, 3]", (2, 30, 400), (9, 10, 4)),
    ("group = 40, strides = [1, 2], pads = [1, 1, 1, 1]", (3, 40, 17, 19), (40, 1, 3, 3)),
    ("group = 5, pads = [2, 0, 2, 0]", (2, 5, 17, 9), (5, 1, 5, 1)),
    ("group = 16, strides = [2, 3], pads = [1, 1, 0, 2]", (2, 16, 9, 10), (16, 1, 3, 3)),
    ("group = 24, pads = [3, 3, 3, 3]", (2, 24, 9, 14), (24, 1, 7, 7)),
    ("group = 8, pads = [4, 0]", (3, 8, 70), (8, 1, 5)),
    ("group = 4", (2, 8, 9, 9), (12, 2, 2, 3)),
    ("pads = [1, 0, 1, 0, 1, 1]", (2, 8, 4, 5, 6), (16, 8, 3, 2, 3)),
]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("window", "image", "filters"), CONVOLUTIONS)
def test_gradients_of_a_convolution(window, image, filters, dtype, target):
    inputs = {"x": signed(*image), "w": signed(*filters)}
    assert_as_exact_as_the_type(f"y = Conv<{window}>(x, w)", inputs, {}, dtype, target)


@pytest.mark.parametrize(("window", "image", "filters"), CONVOLUTIONS)
def test_gradients_of_a_convolution_in_tf32(window, image, filters, gpu):
    # TF32 holds small integers and the sums of their products exactly.
    x, w = (RANDOM.integers(-2, 3, shape).astype(np.float32) for shape in (image, filters))
    inputs = {"x": x, "w": w}
    body = f"y = Conv<{window}>(x, w) loss = Abs(y) {gradient_node(inputs)}"
    model = with_domains(make_model(body, inputs, None, "d_x d_w", 24))
    session = tenon.InferenceSession(model.SerializeToString(), device=gpu)
    for found, expected in zip(
        session.run(None, inputs), run(body, inputs, "d_x d_w"), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(5, 24, 31, 17), (700, 13), (3, 520, 2)])
def test_gradients_of_a_large_batch_norm(shape, dtype, target):
    inputs = {"x": 30 + signed(*shape), "s": signed(shape[1]), "b": signed(shape[1])}
    body = "n = BatchNormalization<training_mode = 1>(x, s, b, b, b) y = Mul(n, n)"
    assert_as_exact_as_the_type(body, inputs, {}, dtype, target)


def test_a_batch_norms_variance_survives_a_large_mean_and_a_stray_first_row(target):
    x = (40000 + signed(9000, 8)).astype(np.float32)
    x[0, :4] = 41000
    body = "n, m, y = BatchNormalization<training_mode = 1, momentum = 0.0>(x, s, s, s, s)"
    (variance,) = run(body, {"x": x}, constants={"s": np.ones(8, np.float32)}, device=target)
    np.testing.assert_allclose(variance, x.astype(np.float64).var(0), rtol=1e-4)


@pytest.mark.parametrize("channels", [3, 72])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]",
        "kernel_shape = [2, 3], strides = [3, 1], dilations = [1, 2], ceil_mode = 1",
    ],
)
def test_the_first_of_a_pools_ties_takes_the_gradient(window, channels, device):
    x = RANDOM.integers(3, size=(2, channels, 10, 9)).astype(np.float32)
    x[0, 0, 4:6, 4] = np.nan
    x[1, 1] = -np.inf
    (places,) = run(f"a, y = MaxPool<{window}>(x)", {"x": x})
    body = f"loss = MaxPool<{window}>(x) {gradient_node(['x'])}"
    (found,) = run(body, {"x": x}, "d_x", device=device)
    np.testing.assert_array_equal(found.ravel(), np.bincount(places.ravel(), minlength=x.size))


@pytest.mark.parametrize("mask", ["none", "causal", "padding", "triangle", "causal raised padding"])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "dtype", "ratio"),
    [
        (128, 128, 64, ml_dtypes.bfloat16, 0.1),
        (150, 201, 64, np.float16, 0.0),
        (200, 72, 32, np.float16, 0.5),
        (77, 77, 128, ml_dtypes.bfloat16, 0.1),
        (70, 300, 64, np.float32, 0.1),
        (290, 270, 32, np.float32, 0.0),
        (33, 65, 128, np.float32, 0.5),
    ],
)
def test_attention_kernels_of_the_gpu(queries, keys, depth, dtype, ratio, mask, gpu):
    before = steps_run().on_host
    assert_attention_is_exact(queries, keys, depth, dtype, ratio, mask, gpu)
    assert steps_run().on_host == before


@pytest.mark.parametrize("mask", ["none", "causal", "padding", "triangle", "causal raised padding"])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "ratio"), [(70, 263, 5, 0.1), (261, 259, 3, 0.0), (9, 3, 72, 0.5)]
)
def test_attention_kernels_of_the_cpu(queries, keys, depth, ratio, mask, instruction_set):
    assert_attention_is_exact(queries, keys, depth, np.float32, ratio, mask, "cpu")


def assert_attention_is_exact(queries, keys, depth, dtype, ratio, mask, device):
    sizes = {"q": queries, "k": keys, "v": keys}
    inputs = {name: signed(2, size, 3, depth) for name, size in sizes.items()}
    body = " ".join(f"{name}t = Transpose<perm = [0, 2, 1, 3]>({name})" for name in sizes)
    padding = np.where(
        np.arange(keys) < [[[[keys]]], [[[keys // 3]]]], signed(keys).round(), -np.inf
    )
    triangle = np.where(np.tri(queries, keys, -2), 0, -np.inf)
    constants = {
        "m": padding + 96 * ("raised" in mask) if "padding" in mask else triangle,
        "seed": ints(3),
    }
    operands = ["qt, kt, vt", '""' if mask in ("none", "causal") else "mask"] + ["seed"] * (
        ratio > 0
    )
    body += f""" mask = CastLike(m, q)
        y = ai.tenon.Attention<scale = 0.125, is_causal = {int("causal" in mask)}, ratio = {ratio},
                               site = 1>({", ".join(operands)})"""
    assert_as_exact_as_the_type(body, inputs, constants, dtype, device)
