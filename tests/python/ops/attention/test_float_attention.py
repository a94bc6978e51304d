"""Attention in float32, at the sizes where the GPU changes tiles, against NumPy in float64."""

import numpy as np
import pytest

from graphs import assert_close, ints, load, make_model, normal

#: Heads, key heads, queries, keys, depth and value depth.
SIZES = [
    (3, 3, 70, 128, 32, 32),
    (2, 2, 197, 197, 64, 64),
    (9, 3, 1, 2500, 64, 64),
    (6, 2, 45, 333, 80, 40),
    (2, 1, 100, 150, 128, 128),
    (1, 1, 33, 140, 256, 300),
    (4, 2, 40, 170, 21, 35),
    (1, 1, 5, 40, 260, 8),
    (70, 70, 130, 160, 16, 16),
]


@pytest.fixture(params=[False, True], ids=["float32", "tf32"])
def use_tf32(request):
    return request.param


def operands(heads, key_heads, queries, keys, depth, value_depth):
    return {
        "q": normal(2, heads, queries, depth),
        "k": normal(2, key_heads, keys, depth),
        "v": normal(2, key_heads, keys, value_depth),
    }


def attention(q, k, v, bias=0.0):
    """A query that sees no key gives zeros."""
    k, v = (x.astype(np.float64).repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias)
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)


def check(body, cases, device, use_tf32):
    """Each case is the inputs and the expected result. One session serves all."""
    model = make_model(body, cases[0][0], opset=25, shapes="free")
    session = load(model, device, use_tf32=use_tf32)
    for inputs, expected in cases:
        (found,) = session.run(None, inputs)
        assert_close(found, expected, 3e-3 if use_tf32 and device == "cuda" else 1e-5)
        np.testing.assert_array_equal(session.run(None, inputs)[0], found)


def test_every_key(device, use_tf32):
    cases = [(inputs, attention(**inputs)) for inputs in (operands(*sizes) for sizes in SIZES)]
    check("y = Attention(q, k, v)", cases, device, use_tf32)


def test_mask(device, use_tf32):
    cases = []
    for sizes in SIZES:
        inputs = operands(*sizes)
        mask = normal(2, 1, *sizes[2:4])
        mask[mask < -1] = -np.inf
        mask[0, 0, 0] = mask[1, :, :, :35] = -np.inf
        cases.append((inputs | {"m": mask}, attention(**inputs, bias=mask)))
    check("y = Attention(q, k, v, m)", cases, device, use_tf32)


@pytest.mark.parametrize("window", [-1, 50])
def test_causal_with_lengths(window, device, use_tf32):
    cases = []
    for sizes in SIZES:
        inputs = operands(*sizes)
        queries, keys = sizes[2:4]
        lengths = ints([keys, keys // 3])
        positions = lengths[:, None, None, None] - queries + np.arange(queries)[:, None]
        distances = positions - np.arange(keys)
        is_seen = (distances >= 0) & (distances <= (keys if window < 0 else window))
        expected = attention(**inputs, bias=np.where(is_seen, 0, -np.inf))
        inputs["k"][1, :, lengths[1] :] = inputs["v"][1, :, lengths[1] :] = np.nan
        cases.append((inputs | {"n": lengths}, expected))
    body = f'y = Attention<is_causal = 1, left_window_size = {window}>(q, k, v, "", "", "", n)'
    check(body, cases, device, use_tf32)
