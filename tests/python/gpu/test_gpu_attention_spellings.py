"""Attention as exporters spell it. Each spelling is one fused node, and each near miss is not."""

import numpy as np
import pytest

from graphs import assert_close, floats, ints, load, make_model, normal, operators_run

BATCH, HEADS, LENGTH = 4, 6, 19
SCORES = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t)"
MIXING = "p = Softmax(z) y = MatMul(p, v)"
MERGED = """q3 = Reshape(q, merged) k3 = Reshape(k, merged) v3 = Reshape(v, merged)
    t = Transpose<perm=[0,2,1]>(k3) s = MatMul(q3, t)"""
SPELLINGS = {
    "two biases": f"{SCORES} a = Add(s, bias) z = Add(a, padding) {MIXING}",
    "a scaled sum": f"{SCORES} a = Add(bias, s) z = Div(a, three) {MIXING}",
    "softcap": f"""{SCORES} a = Div(s, three) b = Tanh(a) c = Mul(b, three) z = Add(c, padding)
        {MIXING}""",
    "masked fill": f"{SCORES} a = Add(s, bias) z = Where(hidden, lowest, a) {MIXING}",
    "a wide softmax": f"""{SCORES} a = Cast<to=1>(s) b = Softmax(a) p = CastLike(b, v)
        y = MatMul(p, v)""",
    "windows": f"""{SCORES} a = Add(s, bias) b = Reshape(a, windows) c = Add(b, shifts)
        z = Reshape(c, square) {MIXING}""",
    "merged heads": f"""{MERGED} a = Reshape(s, square) z = Add(a, padding) p = Softmax(z)
        w = Reshape(p, flat) y = MatMul(w, v3)""",
    "five axes": """q5 = Reshape(q, five) k5 = Reshape(k, five) v5 = Reshape(v, five)
        t = Transpose<perm=[0,1,2,4,3]>(k5) s = MatMul(q5, t) z = Add(s, shifts)
        p = Softmax(z) y = MatMul(p, v5)""",
    "repeated heads": f"""k2 = Gather<axis=1>(k, two) v2 = Gather<axis=1>(v, two)
        ku = Unsqueeze(k2, axis) ke = Expand(ku, thrice) kr = Reshape(ke, heads)
        vu = Unsqueeze(v2, axis) ve = Expand(vu, thrice) vr = Reshape(ve, heads)
        t = Transpose<perm=[0,1,3,2]>(kr) s = MatMul(q, t) z = Add(s, bias)
        {MIXING.replace("p, v", "p, vr")}""",
}
NEAR_MISSES = {
    "a mild fill": f"{SCORES} z = Where(hidden, three, s) {MIXING}",
    "a bias after a fill": f"{SCORES} a = Where(hidden, lowest, s) z = Add(a, bias) {MIXING}",
    "other rows": f"""{SCORES} z = Reshape(s, long) p = Softmax(z) w = Reshape(p, square)
        y = MatMul(w, v)""",
    "a factor by key": f"{SCORES} z = Mul(s, bias) {MIXING}",
}


def count_fused(body, dtype, size):
    inputs = {name: normal(BATCH, HEADS, LENGTH, size) / np.float32(size**0.25) for name in "qkv"}
    hidden = normal(BATCH, 1, LENGTH, LENGTH) > 0.5
    hidden[0, 0, 3] = True
    inputs |= {"padding": floats(np.where(normal(BATCH, 1, 1, LENGTH) > 1, -1e4, 0))}
    inputs |= {"hidden": hidden}
    constants = {
        "bias": normal(HEADS, LENGTH, LENGTH),
        "shifts": normal(2, 1, LENGTH, LENGTH),
        "three": floats(3),
        "lowest": floats(np.finfo(dtype).min),
        "merged": ints([-1, LENGTH, size]),
        "heads": ints([-1, HEADS, LENGTH, size]),
        "five": ints([-1, 2, HEADS, LENGTH, size]),
        "square": ints([-1, HEADS, LENGTH, LENGTH]),
        "windows": ints([-1, 2, HEADS, LENGTH, LENGTH]),
        "flat": ints([-1, LENGTH, LENGTH]),
        "long": ints([-1, HEADS, LENGTH * LENGTH]),
        "two": ints([4, 1]),
        "axis": ints([2]),
        "thrice": ints([1, 1, 3, 1, 1]),
    }
    inputs, constants = (
        {name: x.astype(dtype) if x.dtype == np.float32 else x for name, x in arrays.items()}
        for arrays in (inputs, constants)
    )
    model = make_model(body, inputs, constants)
    session = load(model, "cuda")
    (expected,) = load(model, optimize=False).run(None, inputs)
    assert_close(session.run(None, inputs)[0], expected, 4e-3 if dtype == np.float16 else 1e-5)
    return operators_run(session).get("FusedAttention", 0)


@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 32), (np.float16, 30), (np.float32, 8)])
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling(gpu, name, dtype, size):
    assert count_fused(SPELLINGS[name], dtype, size) == 1


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss(gpu, name):
    assert count_fused(NEAR_MISSES[name], np.float32, 16) == 0
