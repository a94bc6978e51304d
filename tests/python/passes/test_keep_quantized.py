"""Quantised values stay bytes through what only moves them, and no result changes by a bit."""

import numpy as np
import pytest

from graphs import floats, ints, load, load_on_reference_kernels, make_model, operators_run

#: More than a table's worth, and no multiple of a vector.
SHAPE = (2, 8, 13, 10)


def check(body, dtype, outputs="y"):
    """Returns the node counts. `x` has bytes, and `d` their values."""
    info = np.iinfo(dtype)
    generator = np.random.default_rng(0)
    feed = {name: generator.integers(info.min, info.max + 1, SHAPE, dtype) for name in "xw"}
    constants = {
        "s": floats(0.037),
        "t": floats(0.011),
        "z": dtype(100),
        "u": dtype(7),
        "flat": ints([2, -1]),
        "zoom": floats([1, 1, 2, 2]),
        "box": floats([0, 0, -1, 0, 1, 1, 2, 1]),
    }
    model = make_model(f"d = DequantizeLinear(x, s, z) {body}", feed, constants, outputs)
    session = load(model)
    expected = load_on_reference_kernels(model).run(None, feed)
    for found, wanted in zip(session.run(None, feed), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    return operators_run(session)


both_signs = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


@both_signs
@pytest.mark.parametrize(
    "mover",
    [
        "Transpose<perm = [0, 2, 3, 1]>(d)",
        "Reshape(d, flat)",
        "DepthToSpace<blocksize = 2>(d)",
        'Resize(d, "", zoom)',
        "Concat<axis = 1>(d, d)",
    ],
)
def test_a_pair_around_a_move_cancels(mover, dtype):
    counts = check(f"m = {mover} y = QuantizeLinear(m, s, z)", dtype)
    assert "FusedElementwise" not in counts


@both_signs
def test_each_part_of_a_split_stays_quantized(dtype):
    body = """a, b = Split<axis = 1, num_outputs = 2>(d)
              y = QuantizeLinear(a, s, z) k = QuantizeLinear(b, s, z)"""
    assert check(body, dtype, "y k") == {"Split": 1}


@both_signs
@pytest.mark.parametrize(
    "body",
    [
        "y = QuantizeLinear(d, t, z)",
        "y = QuantizeLinear(d, s, u)",
        "e = DequantizeLinear(w, t, u) m = Concat<axis = 2>(d, e) y = QuantizeLinear(m, s, z)",
        """m = Resize<coordinate_transformation_mode = "tf_crop_and_resize",
                      extrapolation_value = 1.5>(d, box, zoom) y = QuantizeLinear(m, s, z)""",
        "m = Transpose(d) q = QuantizeLinear(m, t, u) r = DequantizeLinear(q, t, u) y = Add(r, m)",
    ],
)
def test_other_values_are_converted(body, dtype):
    assert "FusedElementwise" in check(body, dtype)


@both_signs
@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(q)",
        "y = DequantizeLinear(q, s, u)",
        """e = DequantizeLinear(q, s, u) f = DequantizeLinear(w, t, z) a = Add(e, f)
                b = QuantizeLinear(a, s, z) c = DequantizeLinear(b, s, z) n = Mul(c, c)
                y = QuantizeLinear(n, s, u)""",
    ],
)
def test_an_activation_in_parts_is_one_step(tail, dtype):
    body = """g = HardSigmoid(d) h = QuantizeLinear(g, t, u) i = DequantizeLinear(h, t, u)
              p = Mul(d, i) q = QuantizeLinear(p, s, u)"""
    counts = check(f"{body} {tail}", dtype)
    assert sum(counts.values()) - counts.get("Identity", 0) == 1
