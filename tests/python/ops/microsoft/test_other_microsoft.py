"""The operators of com.microsoft outside language models, and those of com.microsoft.nchwc."""

import numpy as np
import onnx
import onnxruntime
import pytest

from graphs import assert_close, floats, ints, load, make_model, normal
from microsoft_graphs import compare, int32, ours, theirs


def octets(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


#: Each with its inputs, which are named a, b, c and so on.
CASES = [
    ("y = ms.ExpandDims", [normal(2, 3), int32(-2)]),
    ("y = ms.GatherND", [normal(2, 3, 4), int32([[1, 2], [0, 1]])]),
    ('y = ms.GridSample<padding_mode = "border">', [normal(1, 2, 4, 5), normal(1, 3, 3, 2)]),
    ('y = ms.GridSample<mode = "bicubic">', [normal(1, 2, 4, 5), normal(1, 3, 3, 2)]),
    ("y = ms.Trilu<upper = 0>", [normal(2, 4, 5), ints(1)]),
    ("y = ms.Pad", [normal(2, 3), ints([[1, 0, 0, 2]]), floats([7])]),
    ("y = ms.Range", [int32([2]), int32([9])]),
    ("y, z, w = ms.Unique", [floats([2, 1, 1, 3, 4, 3])]),
    ("y = ms.MatMulInteger16", [np.int16(normal(2, 3) * 900), np.int16(normal(3, 4) * 900)]),
    ("y = ms.TransposeMatMul<transA = 1, alpha = 0.5>", [normal(3, 2), normal(3, 4)]),
    ("y = ms.SampleOp", [normal(3)]),
    ("y = ms.Inverse", [normal(2, 4, 4) + 3 * np.eye(4, dtype=np.float32)]),
    ("y = ms.Inverse", [floats([[0, 2], [4, 0]])]),
    ("y = ms.MurmurHash3", [int32([[0, 3], [-1, 77]])]),
    ("y = ms.MurmurHash3<positive = 0, seed = 42>", [ints([0, -(2**40)])]),
    (
        "y = ms.MurmurHash3<seed = 7>",
        [np.array(["", "a", "ab", "abc", "mortise", "t\u00e9non"], object)],
    ),
    ("y = ms.UnfoldTensor<dim = 1, size = 3, step = 2>", [normal(2, 8, 3)]),
    ("y = ms.DynamicTimeWarping", [normal(1, 6, 11)]),
    ("y = ms.NGramRepeatBlock<ngram_size = 2>", [ints([[1, 2, 1], [0, 3, 3]]), normal(2, 5)]),
    (
        "y, z = ms.BifurcationDetector",
        [ints([1, 5, 3, 4]), ints([2]), ints([0]), ints([1, 5, 3, 9, 2])],
    ),
    ("y, z = ms.BifurcationDetector", [ints([1, 5, 3, 4, 3, 6]), ints([2, 5, 3]), ints([0])]),
    ("y = ms.NhwcMaxPool<kernel_shape = [2, 3], pads = [1, 0, 0, 1]>", [octets(2, 5, 6, 3)]),
    (
        "y = ms.ConvTransposeWithDynamicPads<strides = [2, 2]>",
        [normal(1, 2, 3, 4), normal(2, 3, 3, 3), ints([1, 0, 0, 2])],
    ),
    (
        "y = ms.WordConvEmbedding",
        [
            int32([[1, 2, 3, 4, 2], [3, 1, 0, 0, 0]]),
            normal(4, 1, 3, 6),
            normal(4),
            normal(5, 6),
        ],
    ),
    (
        "y = ms.MaxpoolWithMask<kernel_shape = [2, 2], strides = [2, 2]>",
        [normal(1, 2, 4, 6), int32([[[[1, 1, 1, 1, 1, 0]] * 4]])],
    ),
    *[
        (
            f'y = ms.CropAndResize<mode = "{mode}", extrapolation_value = 9.0>',
            [
                normal(2, 3, 6, 7),
                floats([[0.1, 0.2, 0.9, 0.7], [1.1, -0.2, 0.3, 0.8]]),
                int32([1, 0]),
                int32(size),
            ],
        )
        for mode in ("bilinear", "nearest")
        for size in ([3, 4], [1, 2])
    ],
]


@pytest.mark.filterwarnings("ignore:.*MaxpoolWithMask")
@pytest.mark.parametrize(("node", "inputs"), CASES)
def test_against_onnxruntime(node, inputs, device):
    feed = dict(zip("abcd", inputs, strict=False))
    outputs = node.partition(" =")[0].replace(",", "")
    compare(f"{node}({', '.join(feed)})", feed, device, None, outputs)


def test_quantized_embeddings(device):
    tables = {
        "w": octets(9, 8),
        "p": octets(6, 8),
        "t": octets(2, 8),
        "g": octets(8),
        "b": octets(8)[::-1],
    }
    tables |= {"s": floats(0.01), "z": np.uint8(120)}
    feed = {
        "x": int32([[1, 8, 3], [4, 0, 0]]),
        "kinds": int32([[0, 0, 1], [0, 1, 1]]),
        "m": int32([[1, 1, 1], [1, 0, 0]]),
    }
    inputs = "x, kinds, w, p, t, g, b, m" + ", s" * 5 + ", z" * 5
    body = f"y, n = ms.QEmbedLayerNormalization({inputs})"
    compare(body, feed, device, tables, "y n")


@pytest.mark.parametrize(
    ("direction", "count"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)]
)
@pytest.mark.parametrize("has_layer", [False, True])
def test_an_lstm_with_attention(direction, count, has_layer, device):
    shapes = {"w": (16, 3 + (2 if has_layer else 6)), "r": (16, 4), "b": (32,), "p": (12,)}
    shapes |= {"qw": (4, 5), "mw": (6, 5), "v": (5,), "aw": (10, 2)}
    constants = {name: normal(count, *shape) / 2 for name, shape in shapes.items()}
    feed = {"x": normal(4, 2, 3), "n": int32([4, 2]), "m": normal(2, 3, 6), "mn": int32([2, 3])}
    inputs = 'x, w, r, b, n, "", "", p, qw, mw, v, m, mn' + ", aw" * has_layer
    body = f'y, h, c = ms.AttnLSTM<hidden_size = 4, direction = "{direction}">({inputs})'
    compare(body, feed, device, constants, "y h c")


#: Only ONNX Runtime's CUDA provider has these, so each comes with what it means.
FOR_DIFFUSION = [
    ("y = ms.BiasAdd(a, b, c)", "h = Add(a, b) y = Add(h, c)", [(2, 5, 8), (8,), (2, 5, 8)]),
    (
        "y = ms.BiasSplitGelu(a, b)",
        "h = Add(a, b) l, r = Split<axis = 2, num_outputs = 2>(h) g = Gelu(r) y = Mul(l, g)",
        [(2, 5, 8), (8,)],
    ),
    (
        "y = ms.GemmFastGelu(a, b, c)",
        "h = MatMul(a, b) y = ms.FastGelu(h, c)",
        [(2, 5, 8), (8, 3), (3,)],
    ),
    (
        "y = ms.NhwcConv<pads = [1, 0, 1, 2], group = 2>(a, b, c)",
        """x = Transpose<perm = [0, 3, 1, 2]>(a) w = Transpose<perm = [0, 3, 1, 2]>(b)
           h = Conv<pads = [1, 0, 1, 2], group = 2>(x, w, c)
           y = Transpose<perm = [0, 2, 3, 1]>(h)""",
        [(2, 5, 6, 4), (6, 3, 3, 2), (6,)],
    ),
    (
        "y = ms.SkipGroupNorm<groups = 2, activation = 1>(a, b, c, d, e)",
        """h = Sum(a, d, e) x = Transpose<perm = [0, 3, 1, 2]>(h)
           n = GroupNormalization<num_groups = 2>(x, b, c) s = Sigmoid(n) g = Mul(n, s)
           y = Transpose<perm = [0, 2, 3, 1]>(g)""",
        [(2, 3, 5, 8), (8,), (8,), (2, 3, 5, 8), (8,)],
    ),
]


@pytest.mark.parametrize(("body", "meaning", "shapes"), FOR_DIFFUSION)
def test_an_operator_of_the_diffusion_optimizer(body, meaning, shapes, device):
    feed = {name: normal(*shape) for name, shape in zip("abcde", shapes, strict=False)}
    assert_close(ours(body, feed, device)[0], theirs(meaning, feed)[0])


def test_relative_position_bias(device):
    """T5's buckets, of which these distances fill the exact ones and the first two others."""
    table = np.arange(16, dtype=np.float32).reshape(8, 2)
    body = "y = ms.RelativePositionBias<max_distance = 16>(t, n, n)"
    found = ours(body, {"n": ints(7)}, device, {"t": table})[0]
    assert found.shape == (1, 2, 7, 7)
    assert found[0, 1, 6, ::-1].tolist() == [8, 9, 10, 11, 12, 12, 13]


@pytest.mark.parametrize("channels", [16, 20, 32])
@pytest.mark.parametrize("suffix", [".onnx", ".ort"])
def test_a_model_that_onnxruntime_saved_in_blocks_of_channels(channels, suffix, tmp_path, device):
    body = f"""
        a = Conv<pads = [1, 1, 1, 1]>(x, first, bias) b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1], group = {channels}>(b, depthwise)
        d = MaxPool<kernel_shape = [2, 2]>(c)
        e = Conv(d, pointwise, bias) f = Add(e, d) g = HardSigmoid(f)
        h = Resize(g, "", scales) i = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(h)
        j = Conv<strides = [2, 2]>(i, full) k = GlobalAveragePool(j) l = GlobalMaxPool(j)
        y = Concat<axis = 1>(k, l) z = Transpose<perm = [0, 2, 3, 1]>(j)"""
    constants = {
        "first": normal(channels, 3, 3, 3),
        "bias": normal(channels),
        "scales": floats([1, 1, 2, 2]),
    }
    constants |= {
        "depthwise": normal(channels, 1, 3, 3) / 9,
        "pointwise": normal(channels, channels, 1, 1) / 5,
    }
    constants |= {"full": normal(24, channels, 3, 3)}
    feed = {"x": normal(2, 3, 11, 12)}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(tmp_path / f"saved{suffix}")
    model = onnx.shape_inference.infer_shapes(
        make_model(body, feed, constants, "y z", shapes="batch")
    )
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    found = load(options.optimized_model_filepath, device).run(None, feed)
    for mine, other in zip(found, expected, strict=True):
        assert_close(mine, other)
