"""Each rewrite fires on its pattern and not on a near miss, and never changes a result."""

import numpy as np
import pytest

from graphs import check, floats, ints, load, make_model, normal, operators_run, run

NUMBERS = {
    name: floats(value)
    for name, value in {
        "zero": 0,
        "half": 0.5,
        "one": 1,
        "two": 2,
        "three": 3,
        "epsilon": 1e-5,
        "root2": np.sqrt(2),
        "inverse_root2": np.sqrt(0.5),
        "slope": np.sqrt(2 / np.pi),
        "cubic": 0.044715,
    }.items()
}

LAYER_NORM = """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = Pow(d, two)
                v = ReduceMean<axes = [-1]>(s) e = Add(v, epsilon) r = Sqrt(e) n = Div(d, r)
                a = Mul(n, g) y = Add(a, b)"""


def check_norm(body, scale_shape=(6,), **form):
    constants = NUMBERS | {"g": normal(*scale_shape), "b": normal(6)}
    return check(body, {"x": normal(6, 6, 6)}, constants, opset=17, **form)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("Pow(d, two)", "Mul(d, d)"),
        ("[-1]", "[2, 1]"),
        ("n = Div(d, r)", "i = Reciprocal(r) n = Mul(i, d)"),
        ("n = Div(d, r)", "twin = Sub(x, m) n = Div(twin, r)"),
        ("Mul(n, g)", "Mul(g, n)"),
    ],
)
def test_layer_norm_is_recognized(old, new):
    assert check_norm(LAYER_NORM.replace(old, new), shapes="batch") == {"LayerNormalization": 1}


def test_rms_norm_is_recognized():
    assert check_norm(LAYER_NORM.replace("Sub(x, m)", "Identity(x)")) == {"RMSNormalization": 1}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("axes = [-1]", "axes = [-1], keepdims = 0"),
        ("[-1]", "[1]"),
        ("[-1]", "[0, 2]"),
        ("m = ReduceMean<axes = [-1]>", "m = ReduceMean<axes = [1, 2]>"),
        ("Sub(x, m)", "Sub(m, x)"),
        ("Pow(d, two)", "Pow(x, two)"),
        ("Pow(d, two)", "Abs(d)"),
        ("Div(d, r)", "Div(x, r)"),
        ("v = ReduceMean", "v = ReduceMax"),
    ],
)
def test_look_alike_is_no_layer_norm(old, new):
    assert "LayerNormalization" not in check_norm(LAYER_NORM.replace(old, new))


@pytest.mark.parametrize("scale_shape", [(6, 1), (2, 1, 1, 6)])
def test_scale_that_is_not_by_column_stays_outside_the_norm(scale_shape):
    assert check_norm(LAYER_NORM, scale_shape) == {"LayerNormalization": 1, "FusedElementwise": 1}


GATE = "a = Div(x, root2) b = Erf(a) g = Add(b, one)"
TANH_GATE = "a = Mul(p, cubic) b = Add(x, a) c = Mul(b, slope) d = Tanh(c) g = Add(one, d)"
HORNER_GATE = """a = Mul(x, cubic) q = Mul(a, x) b = Add(one, q) s = Mul(x, slope) c = Mul(s, b)
                 d = Tanh(c) g = Add(one, d) h = Mul(x, half) y = Mul(h, g)"""


def fuses_into_matmul(activation):
    """Only a recognised activation leaves nothing beside the product."""
    constants = NUMBERS | {"w": normal(5, 7)}
    return check(f"x = MatMul(i, w) {activation}", {"i": normal(3, 5)}, constants) == {"MatMul": 1}


@pytest.mark.parametrize(
    "activation",
    [
        f"{GATE} h = Mul(x, g) y = Mul(h, half)",
        f"{GATE} h = Mul(x, half) y = Mul(h, g)",
        f"{GATE} h = Mul(half, g) y = Mul(x, h)",
        f"{GATE} h = Mul(x, g) y = Div(h, two)",
        f"{GATE.replace('Div(x, root2)', 'Mul(inverse_root2, x)')} h = Mul(x, g) y = Mul(h, half)",
        f"p = Pow(x, three) {TANH_GATE} h = Mul(x, half) y = Mul(h, g)",
        f"q = Mul(x, x) p = Mul(x, q) {TANH_GATE} h = Mul(x, g) y = Mul(half, h)",
        HORNER_GATE,
        "s = Sigmoid(x) y = Mul(s, x)",
    ],
)
def test_activation_is_recognized(activation):
    assert fuses_into_matmul(activation)


@pytest.mark.parametrize(
    "activation",
    [
        f"{GATE} h = Mul(x, g) y = Mul(h, two)",
        f"{GATE} h = Mul(a, g) y = Mul(h, half)",
        f"{GATE.replace('root2', 'two')} h = Mul(x, g) y = Mul(h, half)",
        f"{GATE.replace('one', 'two')} h = Mul(x, g) y = Mul(h, half)",
        f"{GATE.replace('Div(x, root2)', 'Div(root2, x)')} h = Mul(x, g) y = Mul(h, half)",
        f"p = Pow(x, two) {TANH_GATE} h = Mul(x, half) y = Mul(h, g)",
        HORNER_GATE.replace("Add(one, q)", "Add(x, q)"),
        HORNER_GATE.replace("Mul(a, x)", "Mul(a, s0)").replace("a =", "s0 = Abs(x) a ="),
        HORNER_GATE.replace("Mul(a, x)", "Mul(a, a)"),
        "t = Mul(x, two) s = Sigmoid(t) y = Mul(s, x)",
    ],
)
def test_look_alike_is_no_activation(activation):
    assert not fuses_into_matmul(activation)


def check_reshaped_matmul(rest, shape, bias_shape, **form):
    constants = {"w": normal(5, 4), "s": ints(shape), "b": normal(*bias_shape)}
    body = f"p = MatMul(x, w) r = Reshape(p, s) {rest}"
    return check(body, {"x": normal(8, 5)}, constants, **form)


@pytest.mark.parametrize("bias_shape", [(4,), (1, 1, 4), ()])
@pytest.mark.parametrize(
    "rest", ["a = Add(b, r) y = Relu(a)", "m = Mul(r, b) a = Add(m, b) y = Gelu(a)"]
)
def test_an_epilogue_joins_its_matmul_across_a_reshape(rest, bias_shape):
    assert check_reshaped_matmul(rest, [2, -1, 4], bias_shape) == {"MatMul": 1, "Reshape": 1}


@pytest.mark.parametrize(
    ("shape", "bias_shape"),
    [([4, 8], (8,)), ([2, 4, 4], (4, 1)), ([2, 4, 4], (4, 4)), ([2, 4, 4], (1, 1, 1, 4))],
)
def test_a_sum_that_is_not_by_column_stays_after_the_reshape(shape, bias_shape):
    assert check_reshaped_matmul("y = Add(r, b)", shape, bias_shape)["FusedElementwise"] == 1


def test_a_reshape_with_another_reader_keeps_its_bias():
    counts = check_reshaped_matmul("y = Add(r, b)", [2, 4, 4], (4,), outputs="y r")
    assert counts["FusedElementwise"] == 1


SOFTMAX = """m = ReduceMax(x, axes) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, axes) y = Div(e, s)
             l = Log(s) z = Sub(d, l)"""


def check_softmax(body, output):
    constants = {"axes": ints([1]), "other": ints([0]), "both": ints([0, 1])}
    return check(body, {"x": normal(4, 4)}, constants, outputs=output)


def test_softmax_is_recognized():
    assert check_softmax(SOFTMAX, "y") == {"Softmax": 1}
    assert check_softmax(SOFTMAX, "z") == {"LogSoftmax": 1}


@pytest.mark.parametrize("output", ["y", "z"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(x, axes)", "(x, other)"),
        ("axes)", "both)"),
        ("ReduceSum", "ReduceSum<keepdims = 0>"),
        ("ReduceSum", "ReduceMean"),
        ("Sub(x, m)", "Sub(m, x)"),
    ],
)
def test_look_alike_is_no_softmax(old, new, output):
    assert not {"Softmax", "LogSoftmax"} & set(check_softmax(SOFTMAX.replace(old, new), output))


ATTENTION = "s = MatMul(q, k) t = Div(s, two) u = Add(m, t) p = Softmax(u) y = MatMul(p, v)"


def check_attention(body, shape=(2, 3, 5, 5), mask_shape=(5,), **form):
    inputs = {name: normal(*shape) for name in "qkv"} | {"m": normal(*mask_shape)}
    return check(body, inputs, NUMBERS, shapes="free", **form)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("Add(m, t)", "Identity(t)"),
        ("s = MatMul(q, k)", "a = Mul(q, half) b = Mul(three, k) s = MatMul(a, b)"),
        ("y = MatMul(p, v)", "n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v)"),
    ],
)
@pytest.mark.parametrize("shape", [(5, 5), (3, 5, 5), (2, 3, 5, 5)])
def test_attention_is_recognized(old, new, shape):
    assert check_attention(ATTENTION.replace(old, new), shape) == {"FusedAttention": 1}


def test_mask_may_enlarge_the_scores(device):
    counts = check_attention(ATTENTION, (1, 5, 5), mask_shape=(2, 4, 1, 5), device=device)
    assert counts == {"FusedAttention": 1}


@pytest.mark.parametrize(
    ("old", "new", "outputs"),
    [
        ("Softmax(u)", "Softmax<axis = 2>(u)", "y"),
        ("Softmax(u)", "LogSoftmax(u)", "y"),
        ("MatMul(p, v)", "MatMul(v, p)", "y"),
        ("Div(s, two)", "Mul(s, m)", "y"),
        ("Div(s, two)", "Mul(s, zero)", "y"),
        ("Add(m, t)", "Sub(m, t)", "y"),
        ("y = MatMul(p, v)", "n = IsNaN(p) g = Where(n, one, p) y = MatMul(g, v)", "y"),
        ("", "", "y p"),
        ("", "", "y s"),
    ],
)
def test_look_alike_is_no_attention(old, new, outputs):
    assert "FusedAttention" not in check_attention(ATTENTION.replace(old, new), outputs=outputs)


def check_convolution(rest, constants=None, inputs=None, **form):
    statistics = {name: normal(4) for name in ["bias", "scale", "shift", "mean"]}
    statistics |= {"w": normal(4, 3, 3, 3), "variance": np.abs(normal(4))}
    body = f"c = Conv<pads = [1, 1, 1, 1]>(x, w, bias) {rest}"
    inputs = {"x": normal(2, 3, 4, 4)} | (inputs or {})
    return check(body, inputs, statistics | (constants or {}), **form)


BATCH_NORM = "n = BatchNormalization(c, scale, shift, mean, variance)"


@pytest.mark.parametrize("shapes", ["fixed", "batch", "free"])
def test_batch_norm_residual_and_relu_join_the_convolution(shapes, device):
    rest = f"{BATCH_NORM} s = Add(r, n) y = Relu(s)"
    inputs = {"r": normal(2, 4, 4, 4)}
    assert check_convolution(rest, inputs=inputs, shapes=shapes, device=device) == {"Conv": 1}


@pytest.mark.parametrize(
    ("rest", "outputs"),
    [
        # A vector meets the last axis, which is the width and not the channels.
        ("y = Mul(c, scale)", "y"),
        ("y = Add(c, shift)", "y"),
        ("a = Relu(c) y = BatchNormalization(a, scale, shift, mean, variance)", "y"),
        ("a = Relu(c) y = Tanh(a)", "y"),
        (BATCH_NORM, "n c"),
    ],
)
def test_what_must_not_join_the_convolution(rest, outputs):
    counts = check_convolution(rest, outputs=outputs)
    assert counts == {"Conv": 1, "FusedElementwise": 1}


def test_scale_does_not_pass_a_residual():
    rest = "s = Add(c, r) y = BatchNormalization(s, scale, shift, mean, variance)"
    assert "FusedElementwise" in check_convolution(rest, inputs={"r": normal(2, 4, 4, 4)})


@pytest.mark.parametrize(("rows", "residual"), [(3, (3, 7)), (3, (1, 7)), (3, (3, 1)), (1, (4, 7))])
def test_fused_residual_may_broadcast_in_a_run(rows, residual, device):
    inputs = {"x": normal(rows, 5), "r": normal(*residual)}
    body = "p = MatMul(x, w) s = Add(p, r) y = Relu(s)"
    assert check(body, inputs, {"w": normal(5, 7)}, device, shapes="free") == {"MatMul": 1}


def test_chain_with_a_diamond_is_one_program():
    body = "a = Mul(x, two) b = Exp(a) c = Neg(a) d = Add(b, c) y = Max(d, z)"
    assert check(body, {"x": normal(4, 5), "z": normal(5)}, NUMBERS) == {"FusedElementwise": 1}


def test_small_operand_is_not_recomputed_for_each_element():
    counts = check("e = Exp(z) y = Add(x, e)", {"x": normal(4, 5), "z": normal(5)})
    assert counts == {"FusedElementwise": 2}


def test_one_element_constant_still_adds_its_axes():
    assert run("y = Add(x, c)", {"x": normal(3)}, {"c": floats([[[2]]])}).shape == (1, 1, 3)


def test_constants_fold():
    body = "t = Transpose(w) e = Exp(t) y = MatMul(x, e)"
    assert check(body, {"x": normal(2, 4)}, {"w": normal(3, 4)}) == {"MatMul": 1}


@pytest.mark.parametrize(
    ("condition", "folds"),
    [([False] * 3, True), ([True], True), ([True, False, True], False), ([[[True]]] * 2, False)],
)
def test_a_choice_that_is_known_folds(condition, folds):
    inputs = {"a": normal(2, 3), "b": normal(2, 3)}
    counts = check("w = Where(c, a, b) y = Softmax(w)", inputs, {"c": np.array(condition)})
    assert (counts == {"Softmax": 1}) == folds


def test_huge_expansion_is_not_folded():
    constants = {"shape": ints([100_000, 100_000]), "start": ints([0, 0]), "end": ints([2, 2])}
    model = make_model("big = ConstantOfShape(shape) y = Slice(big, start, end)", {}, constants)
    session = load(model)
    assert "Expand" in operators_run(session)
    np.testing.assert_array_equal(session.run(None, {})[0], np.zeros((2, 2)))


def test_shape_arithmetic_becomes_one_node():
    body = """r = Relu(x) s = Shape(r) b = Gather(s, first) n = Gather(s, second) m = Mul(b, n)
              shape = Concat<axis = 0>(m, rest) y = Reshape(r, shape)"""
    constants = {"first": ints([0]), "second": ints([1]), "rest": ints([-1])}
    counts = check(body, {"x": normal(2, 3, 4)}, constants, shapes="free")
    assert counts == {"FusedElementwise": 1, "Sizes": 1, "Reshape": 1}


def test_nodes_that_differ_in_an_attribute_are_not_merged():
    body = """a = Softmax<axis = 0>(x) b = Softmax<axis = 1>(x) c = Softmax<axis = 0>(x)
              y = Sum(a, b, c)"""
    assert check(body, {"x": normal(3, 3)})["Softmax"] == 2


GROUP_NORM = """r = Reshape(x, grouped)  n = InstanceNormalization<epsilon = 0.1>(r, g, b)
                s = Shape(x)  y = Reshape(n, s)"""


@pytest.mark.parametrize("shapes", ["fixed", "batch"])
@pytest.mark.parametrize(
    ("grouped", "back", "fires"),
    [
        ([0, 3, -1], "s", True),
        ([0, 4, -1], "s", False),
        ([1, 3, -1], "s", False),
        ([0, 3, -1], "other", False),
    ],
)
def test_group_norm(grouped, back, fires, shapes):
    constants = {"grouped": ints(grouped), "g": normal(grouped[1]), "b": normal(grouped[1])}
    constants["other"] = ints([2, 6, 5, 4])
    body = GROUP_NORM.replace("(n, s)", f"(n, {back})")
    counts = check(body, {"x": normal(2, 6, 4, 5)}, constants, shapes=shapes)
    assert ("GroupNormalization" in counts) == fires


@pytest.mark.parametrize(
    ("merged", "order", "restored", "fires"),
    [
        ("all, r, c", [0, 2, 1], "b, h, c, r", True),
        ("all, c, r", [0, 2, 1], "b, h, c, r", False),
        ("all, r, c", [1, 0, 2], "b, h, c, r", False),
        ("all, r, c", [0, 2, 1], "h, b, c, r", False),
        ("all, r, c", [0, 2, 1], "b, h, r, c", False),
    ],
)
@pytest.mark.parametrize("shapes", ["fixed", "free"])
def test_a_transpose_between_reshapes(device, merged, order, restored, fires, shapes):
    body = f"""
        b = Shape<end=1>(x) h = Shape<start=1, end=2>(x)
        r = Shape<start=2, end=3>(x) c = Shape<start=3>(x)
        first = Concat<axis=0>({merged}) second = Concat<axis=0>({restored})
        m = Reshape(x, first) t = Transpose<perm={order}>(m) y = Reshape(t, second)
    """
    counts = check(body, {"x": normal(2, 3, 4, 5)}, {"all": ints([-1])}, device, shapes=shapes)
    assert ("Reshape" not in counts) == fires


@pytest.mark.parametrize(
    ("start", "end", "step", "bound", "fires"),
    [
        ("zero", "size", "one", "zero", True),
        ("one", "size", "one", "zero", True),
        ("zero", "size", "one", "one", False),
        ("one", "below", "down", "zero", False),
    ],
)
def test_positions_that_pass_a_comparison(device, start, end, step, bound, fires):
    body = f"""
        size = Size(x) below = Neg(size) p = Range({start}, {end}, {step}) q = Unsqueeze(p, axes)
        seen = GreaterOrEqual(q, {bound}) y = Where(seen, x, fill)
    """
    constants = {"zero": ints(0), "one": ints(1), "down": ints(-1), "axes": ints([1])}
    counts = check(body, {"x": normal(70)}, constants | {"fill": floats(9)}, device, shapes="free")
    assert ("Range" not in counts) == fires


def test_work_on_an_expanded_value_stays_a_broadcast(device):
    body = "e = Expand(x, shape) s = Sigmoid(e) y = Mul(s, half) z = MatMul(y, w)"
    constants = {"shape": ints([2, 6, 5]), "half": floats(0.5), "w": normal(5, 3)}
    for shape in [(2, 1, 5), (6, 1), (1,)]:
        check(body, {"x": normal(*shape)}, constants, device, outputs="y z")


@pytest.mark.parametrize("rounds", [0, 3])
def test_a_loop_that_carries_its_weights(rounds):
    body = """y, last_w, last_v = Loop(n, "", x, w, v) <body = round (
                  int64 i, bool go, h, fixed, moving
              ) => (bool go_on, next, same, moved) {
                  go_on = Identity(go) same = Identity(fixed) moved = Neg(moving)
                  p = MatMul(h, fixed) s = Add(p, moving) next = Tanh(s) }>"""
    inputs = {"x": normal(2, 8), "n": ints(rounds)}
    check(body, inputs, {"w": normal(8, 8), "v": normal(8)}, outputs="y last_w last_v")
