"""Resize, Upsample, and the operators that sample an image at computed points."""

import numpy as np
import pytest

from graphs import floats, ints, normal, run
from oracles import agree, by_evaluator, by_onnx_runtime, channels_last, refused, zeros

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
MODES = [
    'mode = "linear"',
    'mode = "linear", antialias = 1',
    'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1',
    'mode = "cubic", antialias = 1',
    'nearest_mode = "round_prefer_floor"',
    'nearest_mode = "ceil"',
]


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("mode", MODES)
def test_resize_modes(mode, mapping, device):
    resize = f'y = Resize<{mode}, coordinate_transformation_mode = "{mapping}">'
    image = normal(2, 9, 8, 32)
    scales = {"s": floats([1, 1, 1.4142, 0.1371])}
    agree(by_evaluator, f'{resize}(x, "", s)', {"x": image}, scales, device)
    body = channels_last(f'{resize}(x, "", "", s)')
    agree(by_evaluator, body, {"image": image}, {"s": ints([2, 9, 1, 64])}, device)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_resize_some_axes(policy, device):
    attributes = f'mode = "linear", axes = [-1, 0], keep_aspect_ratio_policy = "{policy}"'
    body = f'y = Resize<{attributes}>(x, "", "", s)'
    agree(by_evaluator, body, {"x": normal(5, 3, 7)}, {"s": ints([10, 4])}, device)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop_and_resize(mode, device):
    body = f"""y = Resize<mode = "{mode}", coordinate_transformation_mode = "tf_crop_and_resize",
                          extrapolation_value = 7.0>(x, r, "", s)"""
    constants = {"r": floats([0, 0.9, -0.3, 1, 0.2, 1.1]), "s": ints([2, 5, 9])}
    agree(by_evaluator, body, {"x": normal(2, 6, 7)}, constants, device)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)'),
        (9, "y = Upsample(x, up)"),
        (10, "y = Resize(x, mixed)"),
        (10, 'y = Resize<mode = "linear">(x, mixed)'),
        (11, 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, up)'),
        (11, "y = Resize(x, none, none, sizes)"),
    ],
)
def test_old_opsets(opset, body, device):
    constants = {
        "up": floats([1, 1, 3, 1.25]),
        "mixed": floats([1, 1, 0.75, 2.5]),
        "none": floats([]),
        "sizes": ints([1, 2, 4, 16]),
    }
    agree(by_onnx_runtime, body, {"x": normal(1, 2, 8, 8)}, constants, device, opset=opset)


def test_upsample_of_opset_1():
    x = normal(1, 1, 2, 2)
    found = run("y = Upsample<height_scale = 2.0, width_scale = 3.0>(x)", {"x": x}, opset=1)
    np.testing.assert_array_equal(found, x.repeat(2, 2).repeat(3, 3))


@pytest.mark.parametrize(
    ("nearest_mode", "rounded"),
    [
        ("floor", lambda top, bottom: top // bottom),
        ("ceil", lambda top, bottom: -(-top // bottom)),
        ("round_prefer_ceil", lambda top, bottom: (2 * top + bottom) // (2 * bottom)),
        ("round_prefer_floor", lambda top, bottom: -((bottom - 2 * top) // (2 * bottom))),
    ],
)
def test_every_tie_is_exact(nearest_mode, rounded):
    for size in (7, 10, 20, 49):
        for count in range(1, 40):
            top = (2 * np.arange(count) + 1) * size - count
            expected = rounded(top, 2 * count).clip(0, size - 1)
            resize = f'y = Resize<nearest_mode = "{nearest_mode}">'
            x = {"x": np.arange(size)}
            by_size = run(f'{resize}(x, "", "", s)', x, {"s": ints([count])})
            by_scale = run(f'{resize}(x, "", s)', x, {"s": floats([count / size])})
            np.testing.assert_array_equal(by_size, expected)
            # The size is rounded down from the product in float32, which may fall just short.
            kept = int(np.float32(size) * np.float32(count / size))
            np.testing.assert_array_equal(by_scale, expected[:kept])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.float16, np.float64])
def test_resize_rounds_and_saturates(dtype, device):
    x = np.array([0, 0, 127, 127, 0, 100, 3], dtype) * (2 if dtype == np.uint8 else 1)
    body = 'y = Resize<mode = "cubic">(x, "", s)'
    agree(by_evaluator, body, {"x": x}, {"s": floats([3])}, device, tolerance=1e-3)


def test_resize_strings_and_complex_numbers():
    scales = {"s": floats([2])}
    found = run('y = Resize(x, "", s)', {"x": np.array(["a", "bc"], object)}, scales)
    assert found.tolist() == ["a", "a", "bc", "bc"]
    found = run('y = Resize<mode = "linear">(x, "", s)', {"x": np.complex64([0, 4 + 8j])}, scales)
    np.testing.assert_array_equal(found, [0, 1 + 2j, 3 + 6j, 4 + 8j])


def test_an_infinity_stays_where_it_has_weight(device):
    body = 'y = Resize<mode = "linear", coordinate_transformation_mode = "asymmetric">(x, "", s)'
    found = run(body, {"x": floats([1, np.inf, 2])}, {"s": floats([2])}, device)
    np.testing.assert_array_equal(found, [1, np.inf, np.inf, np.inf, 2, 2])


def test_resize_of_nothing(device):
    body = 'y = Resize<mode = "linear">(x, "", s)'
    assert run(body, {"x": normal(0, 3)}, {"s": floats([2, 2])}, device).shape == (0, 6)
    assert run(body, {"x": normal(2, 3)}, {"s": floats([2, 0.1])}, device).shape == (4, 0)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, padding, align, device):
    attributes = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {align}'
    body = f"y = GridSample<{attributes}>(x, g)"
    inputs = {"x": normal(2, 3, 5, 6), "g": 2 * normal(2, 4, 7, 2)}
    agree(by_onnx_runtime, body, inputs, device=device)
    for shape in [(5,), (2, 3, 4)]:
        grid = np.tanh(normal(1, *[2] * len(shape), len(shape)))
        agree(by_evaluator, body, {"x": normal(1, 2, *shape), "g": grid}, device=device)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_wild_grids_stay_in_the_image(mode, padding, device):
    wild = floats([np.nan, np.inf, -np.inf, 1e30, -3e9])
    grid = np.stack(np.meshgrid(wild, wild), -1)[None]
    body = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}">(x, g)'
    found = run(body, {"x": np.ones((1, 1, 3, 1), np.float32), "g": grid}, None, device, opset=16)
    np.testing.assert_allclose(found[0, 0, 3:, 3:], padding != "zeros", atol=1e-6)


def test_grid_sample_of_other_types():
    grid = floats([[[-1], [0], [9]]])
    body = 'y = GridSample<mode = "{}", align_corners = 1>(x, g)'
    found = run(body.format("nearest"), {"x": np.array([[["a", "b", "c"]]], object), "g": grid})
    assert found.tolist() == [[["a", "b", ""]]]
    found = run(body.format("linear"), {"x": np.int8([[[-8, 1]]]), "g": grid})
    np.testing.assert_array_equal(found, np.int8([[[-8, -3, 0]]]), strict=True)


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("size", [(2, 1, 3, 4), (1, 1, 2, 3, 4)])
def test_affine_grid(size, align, device):
    theta = normal(size[0], len(size) - 2, len(size) - 1)
    body = f"y = AffineGrid<align_corners = {align}>(t, s)"
    agree(by_evaluator, body, {"t": theta}, {"s": ints(size)}, device)


def test_deformable_convolution(device):
    body = """y = DeformConv<group = 2, offset_group = 3, strides = [2, 1], dilations = [1, 2],
                             pads = [1, 0, 0, 2]>(x, w, o, b, m)"""
    inputs = {"x": normal(2, 6, 6, 5), "o": 2 * normal(2, 36, 3, 5), "m": normal(2, 18, 3, 5)}
    agree(by_onnx_runtime, body, inputs, {"w": normal(4, 3, 3, 2), "b": normal(4)}, device)


@pytest.mark.parametrize("spatial", [(7,), (4, 5, 3)])
def test_deformable_convolution_by_whole_pixels(spatial, device):
    """An offset of one pixel along the first axis reads what a shifted input holds."""
    axes = len(spatial)
    x, w = normal(1, 2, *spatial), normal(3, 2, *[2] * axes)
    offsets = zeros(1, 2**axes * axes, *[size - 1 for size in spatial])
    offsets[:, ::axes] = 1
    shifted = np.concatenate([x[:, :, 1:], 0 * x[:, :, :1]], 2)
    found = run("y = DeformConv(x, w, o)", {"x": x, "w": w, "o": offsets}, device=device)
    np.testing.assert_allclose(found, run("y = Conv(x, w)", {"x": shifted, "w": w}), atol=1e-5)


@pytest.mark.parametrize(
    ("message", "body", "inputs"),
    [
        ("either scales or sizes", "y = Resize(x)", {}),
        ("not both", 'y = Resize(x, "", s, t)', {"s": floats([1] * 4), "t": ints([1] * 4)}),
        ("scales must have the shape", 'y = Resize(x, "", s)', {"s": floats([2, 2])}),
        ("must be above 0", 'y = Resize(x, "", s)', {"s": floats([1, 1, -1, 1])}),
        ("must be above 0", 'y = Resize(x, "", s)', {"s": floats([1, 1, np.nan, 1])}),
        ("cannot resize axis 3", 'y = Resize(x, "", "", s)', {"s": ints([1, 1, 1, -1])}),
        ("axis twice", 'y = Resize<axes = [3, -1]>(x, "", s)', {"s": floats([2, 2])}),
        ("must be one of", 'y = Resize<mode = "area">(x, "", s)', {"s": floats([1] * 4)}),
        ("does not fit", "y = GridSample(x, g)", {"g": zeros(1, 2, 2, 3)}),
        ("theta must have", "y = AffineGrid(x, s)", {"s": ints([1, 1, 2, 2])}),
        ("offsets must have", "y = DeformConv(x, x, x)", {}),
    ],
)
def test_refusals(message, body, inputs):
    refused(message, body, {"x": zeros(1, 2, 3, 3), **inputs})
