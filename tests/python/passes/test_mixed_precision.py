"""The `precision` option: float32 files in a half type on the GPU, against float64."""

import ml_dtypes
import numpy as np
import pytest

import tenon
from graphs import floats, ints, load, make_model, normal, operators_run, reference_outputs
from microsoft_graphs import model_of
from quantized_values import codes

pytestmark = pytest.mark.usefixtures("gpu")

LOWEST = floats(np.finfo(np.float32).min)
#: NumPy's type, ONNX's number for it, and the error of one rounding.
HALVES = {"float16": (np.float16, 10, 2**-11), "bfloat16": (ml_dtypes.bfloat16, 16, 2**-8)}


@pytest.fixture(params=HALVES)
def precision(request):
    return request.param


def load_mixed(model, precision):
    providers = [("CUDAExecutionProvider", {"precision": precision, "use_tf32": 0})]
    return tenon.InferenceSession(model.SerializeToString(), None, providers, device="cuda")


def error_of(found, expected):
    assert (found.dtype, found.shape) == (np.float32, expected.shape)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def errors(body, inputs, constants, precision, **form):
    """Of each output, counted in roundings of the half type."""
    found = load_mixed(make_model(body, inputs, constants, **form), precision).run(None, inputs)
    expected = reference_outputs(body.replace("to = 1>", "to = 11>"), inputs, constants, **form)
    return [error_of(*pair) / HALVES[precision][2] for pair in zip(found, expected, strict=True)]


def assert_rounded(*arguments, **form):
    """It is as exact as the half type allows, and did not stay float32."""
    for error in errors(*arguments, **form):
        assert 0.05 < error < 5


def weights(*shape):
    return normal(*shape) / np.float32(shape[0] ** 0.5)


def operators_of_export(body, inputs, constants, precision):
    """What runs for the same graph in the half type, with a cast at each end."""
    dtype, number, _ = HALVES[precision]
    outer = {f"{name}_" if x.dtype == np.float32 else name: x for name, x in inputs.items()}
    casts = "".join(f"{name[:-1]} = Cast<to = {number}>({name}) " for name in outer if "_" in name)
    halves = {
        name: x.astype(dtype) if x.dtype == np.float32 else x for name, x in constants.items()
    }
    model = make_model(f"{casts} {body} out = Cast<to = 1>(y)", outer, halves, outputs="out")
    return operators_run(load(model, "cuda"))


def encoder():
    body = """e = Gather(table, ids)  s = Add(e, places)  h = LayerNormalization(s, g, b)
        qp = MatMul(h, wq)  qb = Add(qp, b)  qs = Reshape(qb, heads)
        kp = MatMul(h, wk)  kb = Add(kp, tiny)  ks = Reshape(kb, heads)
        vp = MatMul(h, wv)  vb = Add(vp, b)  vs = Reshape(vb, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(qs)  k = Transpose<perm = [0, 2, 3, 1]>(ks)
        v = Transpose<perm = [0, 2, 1, 3]>(vs)
        p = MatMul(q, k)  d = Div(p, eight)  w = Softmax(d)  a = MatMul(w, v)
        t = Transpose<perm = [0, 2, 1, 3]>(a)  j = Reshape(t, joined)
        o = MatMul(j, wo)  ob = Add(o, b)  r = Add(ob, h)  n = LayerNormalization(r, g, b)
        u = MatMul(n, up)  f = Gelu(u)  l = MatMul(f, down)  z = Add(l, n)
        y = LayerNormalization(z, g, b)"""
    constants = {name: weights(64, 64) for name in ("wq", "wk", "wv", "wo")}
    constants |= {"table": normal(50, 64), "places": normal(12, 64), "eight": floats(8)}
    constants |= {"g": 1 + normal(64) / 8, "b": normal(64) / 8, "tiny": normal(64) / 1e9}
    constants |= {"up": weights(64, 128), "down": weights(128, 64)}
    constants |= {"heads": ints([2, 12, 2, 32]), "joined": ints([2, 12, 64])}
    return body, {"ids": np.arange(24).reshape(2, 12)}, constants


def convolutions():
    body = """c = Conv<pads = [1, 1, 1, 1]>(x, w1, b)  r = Relu(c)
        m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        d = Conv<pads = [1, 1, 1, 1]>(m, w2, b)  a = Add(d, m)  h = Relu(a)
        p = GlobalAveragePool(h)  e = Conv(p, w3)  s = Sigmoid(e)  t = Mul(h, s)
        u = Resize(t, "", "", sizes)  k = Concat<axis = 1>(u, r)  o = GlobalAveragePool(k)
        f = Flatten(o)  y = MatMul(f, w4)"""
    constants = {"w1": normal(16, 3, 3, 3) / 5, "w2": normal(16, 16, 3, 3) / 12, "b": normal(16)}
    constants |= {"w3": normal(16, 16, 1, 1) / 4, "w4": weights(32, 10)}
    return body, {"x": normal(2, 3, 12, 12)}, constants | {"sizes": ints([2, 16, 12, 12])}


@pytest.mark.parametrize("network", [encoder, convolutions])
def test_runs_like_an_export_in_that_type(network, precision):
    parts = network()
    assert_rounded(*parts, precision)
    found = operators_run(load_mixed(make_model(*parts), precision))
    assert found == operators_of_export(*parts, precision)


def test_a_shape_needs_no_cast(precision):
    body = """p = MatMul(x, w)  r = Reshape(p, rows)  q = MatMul(r, w)  s = Shape(q)
              t = MatMul(q, w)  y = Reshape(t, s)"""
    inputs, constants = {"x": normal(6, 16), "rows": ints([3, 2, 16])}, {"w": weights(16, 16)}
    found = operators_run(load_mixed(make_model(body, inputs, constants), precision))
    assert (found["Shape"], found["FusedElementwise"]) == (1, 2)


def test_batch_norm_folds_before_rounding(precision):
    # Neither the filters nor the variances fit float16, but what they come to together does.
    body = "c = Conv(x, w)  n = BatchNormalization(c, g, b, m, v)  y = Relu(n)"
    constants = {"w": normal(8, 4, 3, 3) * 1e5, "g": normal(8), "b": normal(8)}
    constants |= {"m": normal(8) * 1e5, "v": floats([36e10] * 8)}
    inputs = {"x": normal(2, 4, 9, 9)}
    assert_rounded(body, inputs, constants, precision)
    session = load_mixed(make_model(body, inputs, constants), precision)
    assert operators_run(session) == {"Conv": 1, "FusedElementwise": 2}


SCORES = "q = MatMul(x, w)  k = Transpose<perm = [0, 2, 1]>(q)  p = MatMul(x, k) "


@pytest.mark.parametrize(
    "masking",
    [
        "s = Add(p, given)",
        "s = Add(p, fixed)",
        "m = Where(hidden, lowest, zero)  s = Add(p, m)",
        "f = Cast<to = 1>(counts)  m = Mul(f, lowest)  s = Add(p, m)",
        "s = Where(hidden, lowest, p)",
        "m = Add(p, given)  s = Add(m, zero)",
    ],
)
def test_masks_give_no_nan(masking, precision):
    hidden = normal(2, 16, 16) > 0
    hidden[..., 0] = False
    hidden[:, -1] = True
    mask = hidden * LOWEST
    inputs = {"x": normal(2, 16, 32) / 2, "given": mask, "hidden": hidden, "counts": ints(hidden)}
    constants = {"w": weights(32, 32), "fixed": mask, "lowest": LOWEST, "zero": floats(0)}
    body = f"{SCORES} {masking} a = Softmax(s)  y = MatMul(a, q)"
    model = make_model(body, inputs, constants)
    (found,) = load_mixed(model, precision).run(None, inputs)
    (expected,) = load(model).run(None, inputs)
    assert np.isfinite(found).all()
    assert error_of(found[:, :-1], expected[:, :-1]) < 5 * HALVES[precision][2]


@pytest.mark.parametrize(
    ("rest", "extra"),
    [
        (
            "g = MatMul(h, big)  r = Relu(g)  y = MatMul(r, w)",
            {"big": lambda: normal(64, 64) * 1e6},
        ),
        ("g = MatMul(h, tiny)  y = MatMul(g, w)", {"tiny": lambda: normal(64, 64) * 1e-9}),
        ("g = Mul(h, big)  y = MatMul(g, w)", {"big": lambda: floats(1e6)}),
        ("g = Add(h, shift)  e = Exp(g)  y = MatMul(e, w)", {"shift": lambda: floats(12)}),
        (
            """g = Mul(h, k)  s = Mul(g, g)  t = ReduceSum(s, last)  r = Sqrt(t)  d = Div(g, r)
               y = MatMul(d, w)""",
            {"k": lambda: floats(512), "last": lambda: ints([-1])},
        ),
        (
            """g = Mul(h, k)  s = Pow(g, two)  t = ReduceSum(s, last)  r = Reciprocal(t)
               d = Mul(s, r)  y = MatMul(d, w)""",
            {"k": lambda: floats(512), "two": lambda: floats(2), "last": lambda: ints([-1])},
        ),
        ("g = Mul(h, k)  s = Softmax(g)  y = Log(s)", {"k": lambda: floats(8)}),
        (
            "z = Sub(h, h)  e = Add(z, eps)  d = Div(z, e)  y = Add(d, h)",
            {"eps": lambda: floats(1e-12)},
        ),
    ],
)
def test_what_float16_cannot_hold_stays_float32(rest, extra):
    constants = {"w": weights(64, 64), **{name: make() for name, make in extra.items()}}
    (error,) = errors(f"h = MatMul(x, w)  {rest}", {"x": normal(5, 64)}, constants, "float16")
    # Rounding a number near 12 costs its exponential 8 roundings.
    assert 0.05 < error < 10


def test_raw_inputs_are_scaled_in_float32(precision):
    constants = {"mean": floats(1e4), "k": floats(1e5), "w": weights(64, 8)}
    body = "c = Sub(x, mean)  d = Div(c, k)  e = Tanh(d)  y = MatMul(e, w)"
    assert_rounded(body, {"x": normal(5, 64) * 1e5}, constants, precision)


@pytest.mark.parametrize("positions", ["Cast<to = 1>(counts)", "Identity(reals)"])
@pytest.mark.parametrize("angles", ["MatMul", "Mul"])
def test_rotary_angles_keep_their_digits(positions, angles, precision):
    counts = np.arange(100001, 100009)[:, None]
    inputs = {"x": normal(8, 32), "counts": counts, "reals": floats(counts)}
    constants = {"w": weights(32, 32), "rates": floats([2.0 ** -np.arange(16)])}
    body = f"""p = {positions}  a = {angles}(p, rates)  b = Concat<axis = 1>(a, a)  c = Cos(b)
               q = MatMul(x, w)  r = Mul(q, c)  y = MatMul(r, w)"""
    assert_rounded(body, inputs, constants, precision)


def test_indices_and_sizes_are_exact(precision):
    # The half types have no 4099, and would make 1.00045 a 1.
    body = """h = MatMul(x, w)  z = Sub(h, h)  p = Add(z, place)  y = Cast<to = 7>(p)
              f = MatMul(x, picks)  i = ArgMax<axis = 1>(f)  r = Resize(h, "", scales)"""
    inputs = {"x": floats([[1, 0]]), "scales": floats([1, 1.00045])}
    constants = {
        "w": normal(2, 5000),
        "place": floats(4099),
        "picks": floats([[1, 1.0001], [0, 0]]),
    }
    model = make_model(body, inputs, constants, outputs="y i r")
    places, index, resized = load_mixed(model, precision).run(None, inputs)
    assert (places == 4099).all()
    assert index.item() == 1
    assert (resized.dtype, resized.shape) == (np.float32, (1, 5002))


def test_a_cache_comes_back_unrounded(precision):
    body = """k = MatMul(x, w)  present = Concat<axis = 0>(past, k)  t = Transpose(present)
              y = MatMul(x, t)"""
    inputs = {"x": normal(1, 32), "past": normal(7, 32)}
    model = make_model(body, inputs, {"w": weights(32, 32)}, outputs="present y")
    present, _ = load_mixed(model, precision).run(None, inputs)
    np.testing.assert_array_equal(present[:7], inputs["past"])


@pytest.mark.parametrize("condition", [False, True])
def test_branches(condition, precision):
    body = """h = MatMul(x, w)  e = Exp(shift)  big = Mul(h, e)
              y = If(c) <then_branch = a () => (t) { p = MatMul(h, w)  t = Relu(p) },
                         else_branch = b () => (u) { u = MatMul(big, w) }>"""
    inputs = {"x": normal(4, 32), "c": np.array(condition), "shift": floats(13)}
    assert_rounded(body, inputs, {"w": weights(32, 32)}, precision)


def test_a_loop_keeps_its_sums_in_float32(precision):
    body = """y = Loop(n, "", start) <body = b (i, c, total) => (d, next) {
                  d = Identity(c)  t = Tanh(total)  p = MatMul(t, w)  next = Add(total, p) }>"""
    # Each term is less than half a step of the half types at 5000.
    inputs = {"start": np.full((2, 16), 5000, np.float32), "n": ints(100)}
    model = make_model(body, inputs, {"w": np.abs(normal(16, 16)) / 16})
    (found,) = load_mixed(model, precision).run(None, inputs)
    (expected,) = load(model).run(None, inputs)
    assert 0.05 < error_of(found - 5000, expected - 5000) / HALVES[precision][2] < 5


def test_weights_of_few_bits(precision):
    constants = {"w": codes(np.uint8, 64, 2, 16), "s": normal(64, 2) / 32, "b": normal(64)}
    layer = "ms.MatMulNBits<K=64, N=64, bits=4, block_size=32>"
    inputs = {"x": normal(3, 64)}
    body = f"p = {layer}(x, w, s)  a = Add(p, b)  r = Relu(a)  y = {layer}(r, w, s)"
    model = model_of(body, inputs, constants)
    session = load_mixed(model, precision)
    assert operators_run(session) == {"BlockMatMul": 2, "FusedElementwise": 2}
    error = error_of(session.run(None, inputs)[0], load(model).run(None, inputs)[0])
    assert 0.05 < error / HALVES[precision][2] < 5


@pytest.mark.parametrize("operator", ["GroupQueryAttention", "MultiHeadAttention"])
def test_attention_operators(operator, precision):
    inputs = {"x": normal(1, 5, 64), "past": normal(1, 2, 3, 32), "bias": normal(1, 2, 5, 8)}
    inputs["bias"][..., 1] = LOWEST
    inputs |= {"last": np.int32([7]), "total": np.array(8, np.int32)}
    arguments = {
        "GroupQueryAttention": """<num_heads=2, kv_num_heads=2>
                                  (q, q, q, past, past, last, total, "", "", "", bias)""",
        "MultiHeadAttention": '<num_heads=2>(q, q, q, "", "", bias, past, past)',
    }
    body = f"q = MatMul(x, w)  y, k, v = ms.{operator}{arguments[operator]}"
    model = model_of(body, inputs, {"w": weights(64, 64)}, outputs="y k v")
    found = load_mixed(model, precision).run(None, inputs)
    for pair in zip(found, load(model).run(None, inputs), strict=True):
        assert 0.05 < error_of(*pair) / HALVES[precision][2] < 5


def test_a_graph_without_products_is_left_alone(precision):
    inputs = {"x": normal(4, 9), "i": ints([2, 0, 1, 1])}
    body = "g = Gather(table, i)  a = Add(x, g)  y = Softmax(a)"
    model = make_model(body, inputs, {"table": normal(3, 9)})
    found = load_mixed(model, precision).run(None, inputs)
    np.testing.assert_array_equal(found, load(model, "cuda").run(None, inputs))


def test_it_needs_optimisation():
    level = tenon.GraphOptimizationLevel.ORT_DISABLE_ALL
    options = tenon.SessionOptions(graph_optimization_level=level, precision="float16")
    with pytest.warns(RuntimeWarning, match="needs the graph to be optimised"):
        tenon.InferenceSession(make_model(*encoder()).SerializeToString(), options, device="cuda")
