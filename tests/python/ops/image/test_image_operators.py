"""ConvTranspose, the pools and their inverses, the image norms, and the operators on regions."""

import numpy as np
import pytest

from graphs import assert_close, check, floats, ints, load, make_model, normal, run
from oracles import agree, by_evaluator, by_onnx_runtime, channels_last, refused, zeros


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((1, 32, 20), (32, 16, 16), "strides = [8], pads = [4, 4]"),
        ((2, 6, 9), (6, 1, 3), "strides = [2], pads = [1, 1], output_padding = [1], group = 6"),
        ((2, 3, 9), (3, 2, 2), "strides = [5], output_padding = [3]"),
        ((1, 3, 9), (3, 2, 3), "pads = [5, 3], dilations = [2]"),
        ((1, 3, 9), (3, 2, 4), "strides = [2], pads = [7, 6]"),
        ((1, 4, 5), (4, 1, 3), "group = 4"),
        ((2, 4, 5, 6), (4, 3, 3, 4), "strides = [2, 3], pads = [1, 0, 2, 1], group = 2"),
        ((1, 2, 4, 5), (2, 3, 3, 2), "strides = [2, 3], dilations = [3, 2]"),
        ((1, 2, 4, 5), (2, 3, 3, 4), 'strides = [2, 3], auto_pad = "SAME_UPPER"'),
        ((1, 2, 4, 5), (2, 3, 3, 4), 'strides = [2, 3], auto_pad = "SAME_LOWER"'),
        ((1, 2, 4, 5), (2, 3, 3, 3), "strides = [2, 2], output_shape = [8, 12]"),
        ((1, 2, 3, 2, 3), (2, 2, 2, 3, 1), "strides = [2, 1, 2]"),
    ],
)
def test_conv_transpose(image, filters, attributes, device):
    groups = int(attributes.partition("group = ")[2] or 1)
    constants = {"w": normal(*filters), "b": normal(filters[1] * groups)}
    body = f"y = ConvTranspose<{attributes}>(x, w, b)"
    agree(by_onnx_runtime, body, {"x": normal(*image)}, constants, device)
    counts = check(body, {"x": normal(*image)}, constants, device)
    assert counts == {"ConvTranspose": 1}


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 9), "kernel_shape = [3], dilations = [2], pads = [1, 2]"),
        ((2, 3, 6, 7), "kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1"),
        ((1, 2, 3, 4, 5), 'kernel_shape = [2, 2, 3], auto_pad = "SAME_LOWER"'),
    ],
)
def test_max_pool_gives_the_first_maximum(shape, attributes, order, dtype, device):
    x = (np.abs(normal(*shape)) * 2 + 1).round().astype(dtype)
    body = f"y, i = MaxPool<{attributes}, storage_order = {order}>(x)"
    agree(by_onnx_runtime, body, {"x": x}, device=device, outputs="y i")


def test_max_pool_indices_of_special_values(device):
    x = floats([[[-np.inf, -np.inf, 1, np.nan, 5]]])
    body = "m, y = MaxPool<kernel_shape = [2], pads = [1, 0]>(x)"
    np.testing.assert_array_equal(run(body, {"x": x}, device=device), [[[0, 0, 2, 3, 3]]])


def test_unpooling_undoes_pooling(device):
    x = normal(2, 3, 5, 7)
    window = "kernel_shape = [2, 2], strides = [2, 2]"
    body = f"p, i = MaxPool<{window}>(x) s = Shape(x) y = MaxUnpool<{window}>(p, i, s)"
    found = run(body, {"x": x}, device=device, shapes="free")
    assert np.count_nonzero(found) == 2 * 3 * 2 * 3
    np.testing.assert_array_equal(found[found != 0], x[found != 0])


@pytest.mark.parametrize(("dilation", "last"), [(1, 1), (2, 0.5)])
def test_overhang_counts_only_in_a_dilated_average(dilation, last, device):
    body = f"""y = AveragePool<kernel_shape = [2], strides = [4], dilations = [{dilation}],
                               ceil_mode = 1, count_include_pad = 1>(x)"""
    found = run(body, {"x": np.ones((1, 1, 5), np.float32)}, device=device)
    np.testing.assert_array_equal(found, [[[1, last]]])


V = {"s": floats([0.5, 1, 2, -1, 3, 0.1]), "b": floats([1, 0, -2, 4, 5, 6])}


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (18, "y = LpPool<kernel_shape = [2, 3], strides = [3, 2], ceil_mode = 1, p = 3>(x)"),
        (11, "y = LpPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1], p = 1>(x)"),
        (11, "y = GlobalLpPool<p = 4>(x)"),
        (11, "y = InstanceNormalization<epsilon = 0.1>(x, s, b)"),
        (21, "y = GroupNormalization<num_groups = 2>(x, s, b)"),
        (13, "y = MeanVarianceNormalization<axes = [1, 3]>(x)"),
        (13, "y = LpNormalization<axis = 1, p = 1>(x)"),
        (13, "y = LpNormalization<axis = -2>(x)"),
        (13, "y = LRN<size = 3, alpha = 0.7, beta = 0.6, bias = 2.0>(x)"),
        (13, "y = LRN<size = 15, alpha = 0.7>(x)"),
        (13, "y = SpaceToDepth<blocksize = 2>(x)"),
        (13, "c = Concat<axis = 1>(x, x) y = DepthToSpace<blocksize = 2>(c)"),
        (13, 'c = Concat<axis = 1>(x, x) y = DepthToSpace<blocksize = 2, mode = "CRD">(c)'),
        (18, "t = Constant<value_ints = [9, 3]>() y = CenterCropPad<axes = [-1, 1]>(x, t)"),
    ],
)
def test_in_either_layout(opset, body, device):
    x = normal(2, 6, 4, 6)
    agree(by_onnx_runtime, body, {"x": x}, V, device, opset=opset)
    agree(by_onnx_runtime, channels_last(body), {"image": x}, V, device, opset=opset)


def test_lrn_of_even_size(device):
    agree(by_evaluator, "y = LRN<size = 4, alpha = 0.9>(x)", {"x": normal(2, 7, 3)}, device=device)


def test_lp_pool_of_opset_1_takes_a_float():
    found = run("y = GlobalLpPool<p = 0.5>(x)", {"x": floats([[[4, -9]]])}, opset=1)
    assert_close(found, floats([[[25]]]))


def test_group_norm_of_opset_18_scales_by_group(device):
    x, s, b = normal(2, 6, 5), floats([2, 3]), floats([1, -1])
    body = "y = GroupNormalization<num_groups = 2>(x, s, b)"
    found = run(body, {"x": x}, {"s": s, "b": b}, device, opset=18)
    assert_close(found, run(body, {"x": x}, {"s": s.repeat(3), "b": b.repeat(3)}, opset=21))


@pytest.mark.parametrize("layout", [lambda body: f"x = Identity(image) {body}", channels_last])
@pytest.mark.parametrize(
    "body",
    [
        "y = InstanceNormalization(x, s, b)",
        "y = GroupNormalization<num_groups = 1>(x, s, b)",
        "y = MeanVarianceNormalization(x)",
        "y, m, v = BatchNormalization<training_mode = 1>(x, s, b, s, s)",
    ],
)
def test_norms_of_large_close_values(body, layout, device):
    x = np.tile(floats([[40000, 40001], [40002, 40003]]), (1, 2, 1, 1))
    found = run(layout(body), {"image": x}, {"s": floats([1, 1]), "b": zeros(2)}, device, opset=21)
    assert_close(found[0, 1].ravel(), floats([-1.341635, -0.447212, 0.447212, 1.341635]))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = InstanceNormalization(x, s, b)", 1),
        ("y = MeanVarianceNormalization<axes = [2]>(x)", 1),
        ("y = LpNormalization(x)", 1 / 32),
        ("y = GlobalLpPool(x)", 32000),
        ("y = LpPool<kernel_shape = [1024]>(x)", 32000),
    ],
)
def test_half_precision_sums_do_not_overflow(body, expected, device):
    x = np.tile(np.float16([1000, -1000]), (1, 1, 512))
    found = run(body, {"x": x}, {"s": np.float16([1]), "b": np.float16([0])}, device)
    np.testing.assert_array_equal(np.abs(found), expected)


def test_lp_norm_of_extremes(device):
    found = run("y = LpNormalization(x)", {"x": floats([[3e30, 4e30], [3e-30, 4e-30], [0, 0]])})
    assert_close(found, floats([[0.6, 0.8], [0.6, 0.8], [0, 0]]))


@pytest.mark.parametrize(
    ("opset", "attributes", "axes"),
    [(6, "is_test = 0", (0, 2)), (7, "spatial = 0", (0,)), (9, "epsilon = 1e-5", (0, 2))],
)
def test_batch_norm_trains_in_old_opsets(opset, attributes, axes, device):
    x = normal(5, 3, 4)
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    p = np.abs(normal(*mean.shape))
    body = f"y, m, v, sm, sv = BatchNormalization<momentum = 0.75, {attributes}>(x, p, p, p, p)"
    model = make_model(body, {"x": x}, {"p": p.squeeze()}, "y m v sm sv", opset, "unknown")
    y, *statistics = load(model, device).run(None, {"x": x})
    assert_close(y, (x - mean) / np.sqrt(variance + 1e-5) * p + p)
    expected = [0.75 * p + 0.25 * mean, 0.75 * p + 0.25 * variance, mean, variance]
    for found, wanted in zip(statistics, expected, strict=True):
        assert_close(found, wanted.squeeze())


def test_batch_norm_by_activation(device):
    body = "y = BatchNormalization<spatial = 0>(x, p, p, p, p)"
    constants = {"p": np.abs(normal(3, 4))}
    agree(by_onnx_runtime, body, {"x": normal(2, 3, 4)}, constants, device, opset=7)


def test_col2im(device):
    body = "y = Col2Im<strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 1]>(x, s, k)"
    constants = {"s": ints([5, 6]), "k": ints([3, 2])}
    agree(by_evaluator, body, {"x": normal(2, 18, 15)}, constants, device)


@pytest.mark.parametrize("dilation", [1, 2, 3, 6])
@pytest.mark.parametrize("stride", [1, 2, 4, 9])
@pytest.mark.parametrize(("taps", "windows"), [(5, 7), (7, 2), (1, 4), (3, 1)])
def test_col2im_adds_every_overlap(taps, windows, stride, dilation, device):
    x = normal(1, 2, taps, windows)
    places = np.arange(taps)[:, None] * dilation + np.arange(windows) * stride
    expected = np.zeros((1, 2, places.max() + 1), np.float32)
    np.add.at(expected, (..., places), x)
    body = f"y = Col2Im<strides = [{stride}], dilations = [{dilation}]>(x, s, k)"
    constants = {"s": ints(expected.shape[2:]), "k": ints([taps])}
    assert_close(run(body, {"x": x.reshape(1, -1, windows)}, constants, device), expected)


def test_blocks_of_other_types():
    constants = {"s": ints([3]), "k": ints([2]), "t": ints([4])}
    for columns, expected in [
        (np.complex64([[1, 2j], [3, 4]]), [1, 3 + 2j, 4]),
        (np.array([[False, True], [True, False]]), [False, True, False]),
    ]:
        assert run("y = Col2Im(x, s, k)", {"x": columns[None]}, constants).tolist() == [[expected]]
    words = np.array([[["a"], ["b"]]], object)
    found = run("y = Col2Im<strides = [2]>(x, s, k)", {"x": words}, constants)
    assert found.tolist() == [[["a", "b", ""]]]
    found = run("y = CenterCropPad(x, t)", {"x": words[0, :, 0]}, constants)
    assert found.tolist() == ["", "a", "b", ""]


BOXES = floats([[1, 2, 14, 11], [-9, -4, 6.5, 30], [3.3, 3.3, 3.4, 3.4], [40, 40, 50, 50]])


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("ratio", [0, 3])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, ratio, opset, device):
    body = f"""y = RoiAlign<mode = "{mode}", sampling_ratio = {ratio}, spatial_scale = 0.5,
                            output_height = 2, output_width = 3>(x, r, i)"""
    inputs = {"x": normal(2, 3, 7, 8), "r": BOXES, "i": ints([1, 0, 1, 0])}
    agree(by_onnx_runtime, body, inputs, device=device, opset=opset)


def test_a_vast_region_takes_no_time():
    inputs = {"x": np.ones((1, 1, 4, 4)), "r": np.float64([[-1e9, 0, 1e9, 2]]), "i": ints([0])}
    np.testing.assert_allclose(run("y = RoiAlign(x, r, i)", inputs), 6 / 2e9)


def test_max_roi_pool(device):
    inputs = {"x": normal(2, 3, 7, 8), "r": np.hstack([floats([[1], [0], [1], [0]]), BOXES])}
    body = "y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, r)"
    agree(by_onnx_runtime, body, inputs, device=device)


@pytest.mark.parametrize("centered", [0, 1])
@pytest.mark.parametrize("rest", ["", ", most", ", most, overlap", ", most, overlap, least"])
def test_non_max_suppression(centered, rest, device):
    inputs = {"b": np.abs(normal(2, 60, 4)), "s": normal(2, 3, 60).round(1)}
    constants = {"most": ints([9]), "overlap": floats([0.2]), "least": floats([0.5])}
    body = f"y = NonMaxSuppression<center_point_box = {centered}>(b, s{rest})"
    agree(by_onnx_runtime, body, inputs, constants, device)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = ConvTranspose<strides = [2, 2]>(x, w)", (0, 1, 8, 8)),
        ("m, y = MaxPool<kernel_shape = [2, 2]>(x)", (0, 6, 3, 3)),
        ("y = InstanceNormalization(x, s, b)", (0, 6, 4, 4)),
        ("y = SpaceToDepth<blocksize = 2>(x)", (0, 24, 2, 2)),
        ("y = RoiAlign(x, r, i)", (0, 6, 1, 1)),
    ],
)
def test_empty_batches(body, shape, device):
    constants = {**V, "w": normal(6, 1, 2, 2), "r": zeros(0, 4), "i": ints([])}
    assert run(body, {"x": zeros(0, 6, 4, 4)}, constants, device).shape == shape


@pytest.mark.parametrize(
    ("message", "body", "inputs"),
    [
        ("do not fit", "y = ConvTranspose(x, w)", {"w": zeros(3, 1, 2, 2)}),
        ("in 3 group", "y = ConvTranspose<group = 3>(x, w)", {"w": zeros(2, 1, 2, 2)}),
        ("bias must", "y = ConvTranspose(x, w, b)", {"w": zeros(2, 1, 2, 2), "b": zeros(2)}),
        (
            "nothing",
            "y = ConvTranspose<pads = [9, 0, 0, 0]>(x, w)",
            {"w": zeros(2, 1, 2, 2)},
        ),
        ("strides is", "y = ConvTranspose<strides = [0, 1]>(x, w)", {"w": zeros(2, 1, 2, 2)}),
        ("scale must", "y = InstanceNormalization(x, s, s)", {"s": zeros(3)}),
        ("into 3 groups", "y = GroupNormalization<num_groups = 3>(x, s, s)", {"s": zeros(2)}),
        ("only in training", "a, y = BatchNormalization(x, s, s, s, s)", {"s": zeros(2)}),
        ("must be 1 or 2", "y = LpNormalization<p = 3>(x)", {}),
        ("must be positive", "y = GlobalLpPool<p = 0>(x)", {}),
        ("at least 1", "y = LRN<size = 0>(x)", {}),
        ("no multiple of 4", "y = DepthToSpace<blocksize = 2>(x)", {}),
        ("no multiple of 2", "y = SpaceToDepth<blocksize = 2>(x)", {}),
        ("size of -1", "y = CenterCropPad<axes = [0]>(x, s)", {"s": ints([-1])}),
        (
            "index 99",
            "y = MaxUnpool<kernel_shape = [1, 1]>(x, i)",
            {"i": np.full((1, 2, 3, 3), 99)},
        ),
        ("does not hold", "y = Col2Im(c, s, s)", {"c": zeros(1, 2, 3), "s": ints([2])}),
        ("image 1 of", "y = RoiAlign(x, r, i)", {"r": zeros(1, 4), "i": ints([1])}),
        ("coordinate nan", "y = RoiAlign(x, r, i)", {"r": zeros(1, 4) + np.nan, "i": ints([0])}),
        ("image -1 of", "y = MaxRoiPool<pooled_shape = [1, 1]>(x, r)", {"r": zeros(1, 5) - 1}),
        ("boxes must", "y = NonMaxSuppression(b, s)", {"b": zeros(1, 2, 4), "s": zeros(1, 1, 3)}),
    ],
)
def test_refusals(message, body, inputs):
    refused(message, body, {"x": zeros(1, 2, 3, 3), **inputs}, opset=21)
