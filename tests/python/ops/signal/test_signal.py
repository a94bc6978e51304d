"""Fourier transforms, windows and the mel matrix."""

import numpy as np
import pytest

from graphs import assert_close, floats, ints, load, make_model, normal, run
from oracles import agree, by_evaluator, by_onnx_runtime, refused, zeros


def as_pairs(values):
    return np.stack([values.real, values.imag], -1)


@pytest.mark.parametrize("length", [*range(1, 33), 58, 400, 529, 1024, 1009, 100_003])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-6)])
def test_every_kind_of_length(length, dtype, tolerance):
    x = normal(2, length, 2).astype(dtype)
    values = x[..., 0].astype(np.float64) + 1j * x[..., 1]
    for attributes, parts, expected in [
        ("inverse = 0", x, as_pairs(np.fft.fft(values))),
        ("inverse = 1", x, as_pairs(np.fft.ifft(values))),
        ("onesided = 1", x[..., :1], as_pairs(np.fft.rfft(values.real))),
        ("inverse = 1, onesided = 1", x, np.fft.irfft(values, length)[..., None]),
    ]:
        found = run(f"y = DFT<{attributes}>(x, n)", {"x": parts}, {"n": ints(length)})
        assert found.dtype == dtype
        assert_close(found, expected, tolerance)


@pytest.mark.parametrize("length", [3, 8])
@pytest.mark.parametrize("axis", [0, 1, -2])
@pytest.mark.parametrize("attributes", ["inverse = 0", "inverse = 1, onesided = 1"])
def test_lengths_and_axes(attributes, axis, length, device):
    constants = {"n": ints(length), "a": ints(axis % 4)}
    body = f"y = DFT<{attributes}>(x, n, a)"
    expected = by_evaluator(make_model(body, {"x": (x := normal(4, 5, 6, 2))}, constants), {"x": x})
    found = run(body, {"x": x, "a": ints(axis)}, {"n": ints(length)}, device, shapes="unknown")
    assert_close(found, expected[0])


def test_default_axis_of_opset_17(device):
    agree(by_evaluator, "y = DFT(x)", {"x": normal(2, 3, 4, 1)}, device=device, opset=17)


@pytest.mark.parametrize("rest", ['"", n', "w", "w, n"])
@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(parts, onesided, rest, device):
    constants = {"s": ints(3), "w": normal(10), "n": ints(10)}
    body = f"y = STFT<onesided = {onesided}>(x, s, {rest})"
    x = normal(2, 24, parts)
    values = x[..., 0] + (1j * x[..., 1] if parts == 2 else 0)
    frames = np.lib.stride_tricks.sliding_window_view(values, 10, 1)[:, ::3]
    expected = np.fft.fft(frames * (constants["w"] if "w" in rest else 1))
    found = run(body, {"x": x}, constants, device, shapes="free")
    assert_close(found, as_pairs(expected[..., :6] if onesided else expected))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("length", "step"), [(1, 1), (9, 12), (400, 160), (1030, 500)])
def test_stft_of_short_and_long_frames(length, step, dtype, device):
    """The GPU multiplies by a table, up to a frame length of 1024."""
    x, window = normal(2, 3000).astype(dtype), normal(length).astype(dtype)
    frames = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), length, 1)[:, ::step]
    found = run("y = STFT(x, s, w)", {"x": x}, {"s": ints(step), "w": window}, device)
    assert found.dtype == dtype
    assert_close(found, as_pairs(np.fft.rfft(frames * window)), 16 * np.finfo(dtype).eps)


def test_stft_of_a_signal_without_a_last_axis():
    constants = {"s": ints(4), "w": normal(8)}
    agree(by_onnx_runtime, "y = STFT(x, s, w)", {"x": normal(2, 30)}, constants)


def test_real_bins_have_no_rounding_error_in_their_imaginary_part():
    found = run("y = DFT<onesided = 1>(x)", {"x": normal(50, 58, 1)})
    real, imaginary = found[:, [0, -1]].T
    np.testing.assert_array_equal(imaginary, np.where(real < 0, np.finfo(np.float32).tiny, 0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_phase_as_pytorch_exports_it(dtype, device):
    body = """s = STFT(x, step, "", length) re = Gather<axis = 3>(s, first)
              im = Gather<axis = 3>(s, second) slope = Div(im, re) angle = Atan(slope)
              above = Greater(im, zero) left = Less(re, zero) up = Add(angle, pi)
              down = Sub(angle, pi) turned = Where(above, up, down)
              y = Where(left, turned, angle)"""
    constants = {"step": ints(20), "length": ints(20), "first": ints(0), "second": ints(1)}
    constants |= {"zero": dtype(0), "pi": dtype(np.pi)}
    x = normal(1, 400, 1).astype(dtype)
    expected = np.angle(np.fft.rfft(x.reshape(1, 20, 20).astype(np.float64)))
    assert_close(run(body, {"x": x}, constants, device), expected)


def test_threads_do_not_change_a_transform():
    inputs = {"x": normal(300, 100, 2)}
    model = make_model("y = DFT(x)", inputs)
    alone, shared = (load(model, threads=count).run(None, inputs)[0] for count in (1, 3))
    np.testing.assert_array_equal(alone, shared)


def test_an_empty_batch():
    assert run("y = DFT<onesided = 1>(x)", {"x": zeros(0, 6, 1)}).shape == (0, 4, 2)


@pytest.mark.parametrize("size", [0, 1, 2, 9])
@pytest.mark.parametrize(
    ("name", "window"), [("Hann", np.hanning), ("Hamming", np.hamming), ("Blackman", np.blackman)]
)
def test_windows(name, window, size, device):
    for periodic, expected in [(0, window(size)), (1, window(size + 1)[:size])]:
        body = f"y = {name}Window<periodic = {periodic}, output_datatype = 11>(n)"
        found = run(body, {"n": np.array(size, np.int32)}, device=device, opset=29)
        np.testing.assert_allclose(found, expected, atol=1e-15, strict=True)


MEL = {"m": ints(40), "n": ints(512), "r": ints(16000), "lo": floats(20), "hi": floats(8000)}


def test_mel_matrix(device):
    agree(by_evaluator, "y = MelWeightMatrix(m, n, r, lo, hi)", {}, MEL, device)


@pytest.mark.parametrize(
    ("message", "body", "inputs"),
    [
        ("axis of 1 .real. or 2", "y = DFT(z)", {"z": zeros(2, 3)}),
        ("before the last", 'y = DFT(x, "", a)', {"a": ints(-1)}),
        ("one positive number", "y = DFT(x, a)", {"a": ints(0)}),
        ("needs a real input", "y = DFT<onesided = 1>(x)", {}),
        ("too short", "y = DFT(z)", {"z": zeros(2, 0, 1)}),
        ("frame_step", "y = STFT(x, a)", {"a": ints(0)}),
        ("cannot cut frames of 9", 'y = STFT(x, a, "", a)', {"a": ints(9)}),
        ("window must have", "y = STFT(x, a, w, a)", {"a": ints(4), "w": zeros(3)}),
        ("must not be negative", "y = HannWindow(a)", {"a": ints(-1)}),
        ("does not fit a sample rate", "y = MelWeightMatrix(m, n, m, lo, hi)", MEL),
    ],
)
def test_refusals(message, body, inputs):
    refused(message, body, {"x": zeros(1, 8, 2), **inputs})
