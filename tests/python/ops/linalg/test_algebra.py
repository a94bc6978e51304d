"""Einsum, Det, the norm-like reductions, the losses and the optimisers."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphs import assert_close, floats, ints, load, make_model, normal, run
from tenon.errors import Error


def einsum(equation, arrays, **form):
    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    return run(f'y = Einsum<equation = "{equation}">({", ".join(inputs)})', inputs, **form)


@pytest.mark.parametrize("seed", range(200))
def test_random_einsum(device, seed):
    random = np.random.default_rng(seed)
    sizes = dict(
        zip("abcdZ", random.choice([0, 1, 2, 3, 7], 5, p=[0.04, *[0.24] * 4]), strict=True)
    )
    terms, arrays = [], []
    for _ in range(random.integers(1, 5)):
        letters = random.choice(list(sizes), random.integers(5)).tolist()
        own = {letter: 1 if random.random() < 0.1 else size for letter, size in sizes.items()}
        shape = [own[letter] for letter in letters]
        if seed % 4 == 0:
            place = random.integers(len(letters) + 1)
            letters.insert(place, "...")
            shape[place:place] = [[], [3], [2, 1], [2, 3]][random.integers(4)]
        terms.append("".join(letters))
        arrays.append(random.integers(-3, 4, shape).astype(["f4", "i8", "f8"][seed % 3]))
    equation = ", ".join(terms)
    if seed % 5 > 0:
        used = random.permutation([letter for letter in sizes if letter in equation])
        equation += " -> " + "".join(used[: random.integers(4)]) + ("..." if seed % 4 == 0 else "")
    shapes = ["fixed", "free", "unknown"][random.integers(3)]
    found = einsum(equation, arrays, device=device, shapes=shapes)
    np.testing.assert_array_equal(found, np.einsum(equation, *arrays), strict=True)


def test_einsum_of_halves_rounds_once(device):
    big, small = np.full((4, 4), 1000, "f2"), np.full((4, 4), 2**-12, "f2")
    assert_close(
        einsum("ij,jk,kl", [big, big, small], device=device), np.full((4, 4), 16e6 / 4096), 1e-3
    )
    assert_close(einsum("ij,k->", [big * 10, small[0]], device=device), np.array(16e4 / 1024), 1e-3)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "one term for each"),
        ("ijk,ij", "does not fit"),
        ("ijk...,ij", "does not fit"),
        ("i1,ij", "only letters"),
        ("......,ij", "only letters"),
        ("ij,ij->k", "no input has it"),
        ("ij,ij->ii", "twice"),
        ("ij,jk", "must have size 3"),
        ("ii,jk", "must have size 2"),
    ],
)
def test_einsum_refusals(equation, message):
    with pytest.raises(Error, match=message):
        einsum(equation, [normal(2, 3)] * 2)


@pytest.mark.parametrize(
    "x",
    [
        *[normal(3, 9, 9), normal(2, 0, 0), normal(0, 2, 2), floats([[0, 1], [1, 0]])],
        *[floats([[0, 1, 2], [0, 3, 4], [0, 5, 6]]), np.diag([1e200, 1e200, 1e-200, 1e-200])],
    ],
)
def test_determinant(device, x):
    assert_close(run("y = Det(x)", {"x": x}, device=device), np.linalg.det(x.astype(np.float64)))


def test_log_sum_exp_at_the_extremes(target):
    inf = np.inf
    x = floats([[1000, 1000], [-1000, -1001], [-inf, -inf], [inf, 0], [-inf, 3], [np.nan, inf]])
    body = "y = ReduceLogSumExp<keepdims = 0>(x, axes) z = LogCumSumExp<axis = 1>(x)"
    model = make_model(body, {"x": x}, {"axes": ints([1])}, "y z", opset=29)
    total, running = load(model, target).run(None, {"x": x})
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x, 1)
    np.testing.assert_allclose(running, expected, 1e-6)
    np.testing.assert_allclose(total, expected[:, 1], 1e-6)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("ReduceL2", np.full(400, 1000, "f2"), 20000),
        ("ReduceLogSum", np.full(400, 1000, "f2"), np.log(4e5)),
        ("ReduceL2", np.array([60000, 80000], "i4"), 100000),
        ("ReduceL1", ints([-(2**60), 1]), 2**60 + 1),
        ("ReduceSumSquare", ints([2**30, 1]), 2**60 + 1),
        ("ReduceLogSumExp", np.array([1000, 1000, 1000], "i4"), 1001),
    ],
)
def test_reductions_do_not_overflow_on_the_way(device, name, x, expected):
    found = run(f"y = {name}<axes = [0]>(x)", {"x": x}, device=device, opset=11)
    np.testing.assert_array_equal(found, np.array([expected], x.dtype), strict=True)


@pytest.mark.parametrize(
    ("name", "function"),
    [("L1", np.abs), ("L2", np.abs), ("SumSquare", np.square), ("LogSumExp", np.array)],
)
def test_reducing_no_axes_still_applies_the_function(name, function):
    x = normal(2, 3)
    assert_close(run(f"y = Reduce{name}<noop_with_empty_axes = 1>(x)", {"x": x}), function(x))


def test_an_ignored_target_adds_nothing_even_if_its_score_is_infinite(device):
    inputs = {"x": floats([[-np.inf, 0], [-1, -2]]), "t": ints([-100, 1]), "w": floats([3, 5])}
    body = "y = NegativeLogLikelihoodLoss<ignore_index = -100>(x, t, w)"
    assert run(body, inputs, device=device, shapes="unknown") == 2


def test_mean_loss_of_many_halves(device):
    inputs = {"x": np.zeros((100_000, 4), "f2"), "t": np.zeros(100_000, np.int32)}
    assert run("y = SoftmaxCrossEntropyLoss(x, t)", inputs, device=device) == np.float16(np.log(4))


@pytest.mark.parametrize(
    ("node", "targets", "message"),
    [
        ("SoftmaxCrossEntropyLoss(x, t)", [0, 3], "index 3 is out of range"),
        ("SoftmaxCrossEntropyLoss(x, t)", [0], "integer targets of that shape"),
        ("NegativeLogLikelihoodLoss(x, t, x)", [0, 0], "weight for each"),
        ('NegativeLogLikelihoodLoss<reduction = "max">(x, t)', [0, 0], "reduction is"),
        ("Det(x)", [], "square"),
    ],
)
def test_refusals(device, node, targets, message):
    with pytest.raises(Error, match=message):
        run(f"y = {node}", {"x": normal(2, 3), "t": ints(targets)}, device=device)


def training_model(body, inputs, outputs):
    model = make_model(body, inputs, outputs=outputs)
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview.training", 1))
    return model


@pytest.mark.parametrize("count", [0, 7])
@pytest.mark.parametrize(
    ("node", "states"),
    [
        ("Adagrad<decay_factor = 0.25, epsilon = 0.5, norm_coefficient = 0.125>", "h"),
        ("Adam<alpha = 0.5, beta = 0.75, epsilon = 0.25, norm_coefficient_post = 0.125>", "vh"),
        ('Momentum<alpha = 0.5, beta = 0.25, norm_coefficient = 0.125, mode = "standard">', "v"),
        ('Momentum<alpha = 0.5, beta = 0.25, norm_coefficient = 0.125, mode = "nesterov">', "v"),
    ],
)
def test_optimizer_step(device, node, states, count):
    inputs = {"r": floats(0.1), "t": ints(count)}
    inputs |= {f"{kind}{size}": np.abs(normal(size)) for kind in "xg" + states for size in (2, 5)}
    outputs = [f"new_{kind}{size}" for kind in "x" + states for size in (2, 5)]
    body = f"{', '.join(outputs)} = ai.onnx.preview.training.{node}({', '.join(inputs)})"
    model = training_model(body, inputs, " ".join(outputs))
    expected = ReferenceEvaluator(model).run(None, inputs)
    for found, wanted in zip(load(model, device).run(None, inputs), expected, strict=True):
        assert_close(found, wanted)


def test_optimizer_needs_whole_sets_of_inputs():
    inputs = {"r": floats(0.1), "t": ints(0), "x": normal(2)}
    model = training_model("y, v, h = ai.onnx.preview.training.Adam(r, t, x, x, x)", inputs, "y")
    with pytest.raises(Error, match="each tensor needs 4 inputs and 3 outputs"):
        load(model)
