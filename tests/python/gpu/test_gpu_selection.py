"""What a detector or a speech model needs gives the CPU's results without leaving the GPU."""

import numpy as np
import pytest

import tenon
from graphs import assert_close, floats, ints, load, make_model, normal


def on_both(body, feed, constants=None, outputs="y"):
    model = make_model(body, feed, constants, outputs, opset=22, shapes="free")
    assert tenon.host_nodes(model.SerializeToString()) == []
    return zip(*(load(model, each).run(None, feed) for each in ("cuda", "cpu")), strict=True)


def assert_same(body, feed, constants=None, outputs="y"):
    for found, expected in on_both(body, feed, constants, outputs):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (2048,), (3, 1, 2731), (5, 7, 9, 31)], ids=str)
@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.bool_])
def test_nonzero(shape, dtype, gpu):
    x = np.round(normal(*shape))
    x = np.where(x > 1, np.nan, x) if np.dtype(dtype).kind == "f" else x
    assert_same("y = NonZero(x)", {"x": np.asarray(x).astype(dtype)})


def test_the_count_changes_between_runs(gpu):
    session = load(make_model("y = NonZero(x)", {"x": normal(40, 70)}), gpu)
    for bar in [0, 9, -9, 1, 0, 1]:
        x = np.maximum(normal(40, 70) - bar, 0)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], np.nonzero(x))


@pytest.mark.parametrize("length", [0, 1, 700, 5000])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(length, dtype, is_sorted, gpu):
    x = np.round(30 * normal(length))
    x = np.where(x > 50, np.nan, x) if np.dtype(dtype).kind == "f" else x
    body = f"y, first, inverse, count = Unique<sorted = {is_sorted}>(x)"
    assert_same(body, {"x": x.astype(dtype)}, outputs="y first inverse count")


@pytest.mark.parametrize(("count", "most"), [(0, 5), (9, 0), (300, 300), (1500, 2**62), (900, 70)])
@pytest.mark.parametrize(("centered", "least"), [(0, []), (1, [0.3])])
def test_suppression(count, most, centered, least, gpu):
    corners = 20 * normal(2, count, 2)
    sides = 3 + 4 * np.abs(normal(2, count, 2))
    boxes = np.concatenate([corners, sides if centered else corners - sides], -1)
    scores = np.round(normal(2, 3, count), 1)
    scores[scores < -2] = np.nan
    assert_same(
        f"y = NonMaxSuppression<center_point_box={centered}>(boxes, scores, most, overlap, least)",
        {"boxes": boxes, "scores": scores},
        {"most": ints([most]), "overlap": floats([0.2]), "least": floats(least)},
    )


@pytest.mark.parametrize("form", ['mode = "avg"', 'mode = "max"', "sampling_ratio = 2"])
@pytest.mark.parametrize(("dtype", "channels"), [(np.float32, 5), (np.float16, 16)])
def test_roi_align(form, dtype, channels, gpu):
    corners = np.concatenate([10 + 12 * normal(9, 4), floats([[-900, -40, 5000, 70]])])
    feed = {"x": normal(2, channels, 13, 17).astype(dtype), "r": corners.astype(dtype)}
    body = (
        f"y = RoiAlign<output_height = 3, output_width = 4, spatial_scale = 0.5, {form}>(x, r, i)"
    )
    for found, expected in on_both(body, feed, {"i": ints([0, 1] * 5)}):
        assert_close(found, expected, 1e-3 if dtype == np.float16 else 1e-6)


# One table, two factors, three, a prime's own table, and Bluestein's alone and beside a factor.
@pytest.mark.parametrize("length", [2, 63, 400, 8192, 127, 521, 2 * 523])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 1), (1, 0, 0), (2, 0, 0), (2, 1, 0), (2, 1, 1)]
)
def test_dft(length, parts, inverse, onesided, gpu):
    body = f"y = DFT<inverse = {inverse}, onesided = {onesided}>(x, length, axis)"
    constants = {"length": ints(length), "axis": ints(0)}
    x = normal(max(length * 7 // 8, 2), 2, parts).astype(np.float64)
    for found, expected in on_both(body, {"x": x}, constants):
        assert_close(found, expected, 1e-12)


@pytest.mark.parametrize("parts", [1, 2])
def test_stft_with_a_window_that_is_an_input(parts, gpu):
    feed = {"x": normal(2, 3000, parts), "window": normal(1200)}
    body = f"y = STFT<onesided = {2 - parts}>(x, step, window)"
    for found, expected in on_both(body, feed, {"step": ints(500)}):
        assert_close(found, expected, 1e-6)


@pytest.mark.parametrize("name", ["RandomUniformLike", "RandomNormalLike", "Bernoulli"])
def test_seeded_draws(name, gpu):
    for found, expected in on_both(f"y = {name}<seed = 3.0>(x)", {"x": np.abs(normal(7, 301))}):
        assert_close(found, expected, 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64, np.int8])
@pytest.mark.parametrize("largest", [0, 1])
def test_a_long_sort(dtype, largest, gpu):
    feed = {"x": (40 * normal(3, 5003)).astype(dtype)}
    assert_same(f"v, y = TopK<largest = {largest}>(x, k)", feed, {"k": ints([4000])})


@pytest.mark.parametrize("reduction", ["add", "max"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_scatter_in_which_thousands_meet(reduction, dtype, gpu):
    places = np.minimum(np.abs(normal(6000, 1) ** 3), 20).astype(np.int64)
    feed = {"x": normal(21, 3).astype(dtype), "i": places, "u": (9 * normal(6000, 3)).astype(dtype)}
    model = make_model(f'y = ScatterND<reduction = "{reduction}">(x, i, u)', feed)
    session = load(model, gpu)
    (found,) = session.run(None, feed)
    assert_close(found, load(model).run(None, feed)[0])
    np.testing.assert_array_equal(found, session.run(None, feed)[0])
