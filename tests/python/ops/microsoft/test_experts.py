"""com.microsoft.MoE, against ONNX Runtime and, for what its CPU kernel lacks, NumPy."""

import numpy as np
import pytest

from graphs import assert_close, normal
from microsoft_graphs import compare, ours, theirs
from tenon.errors import Error

EXPERTS, WIDTH, INNER = 5, 6, 10


def layers(fused=False):
    first = 2 * INNER if fused else INNER
    return {
        "w1": normal(EXPERTS, first, WIDTH),
        "b1": normal(EXPERTS, first),
        "w2": normal(EXPERTS, WIDTH, INNER),
        "b2": normal(EXPERTS, WIDTH),
        "w3": normal(EXPERTS, INNER, WIDTH),
        "b3": normal(EXPERTS, INNER),
    }


def tokens(count=12):
    return {"x": normal(count, WIDTH), "r": normal(count, EXPERTS)}


@pytest.mark.parametrize("routing", ["k = 1", "k = 2", "k = 3, normalize_routing_weights = 1"])
@pytest.mark.parametrize(
    "activation",
    [
        '"relu"',
        '"gelu"',
        '"silu"',
        '"identity"',
        '"swiglu", swiglu_fusion = 1',
        '"swiglu", swiglu_fusion = 1, swiglu_limit = 1.5, activation_alpha = 1.7, '
        "activation_beta = 1.0",
    ],
)
def test_agrees_with_onnx_runtime(activation, routing, device):
    weights = layers("swiglu" in activation)
    inputs = {"x": normal(2, 6, WIDTH), "r": normal(12, EXPERTS)}
    body = f"y = ms.MoE<{routing}, activation_type = {activation}>(x, r, w1, b1, w2, b2)"
    compare(body, inputs, device, weights)
    compare(body.replace("b1", '""').replace(", b2", ""), inputs | weights, device)


def test_weights_in_the_older_shapes(device):
    weights = {"w1": normal(EXPERTS, WIDTH, INNER), "w2": normal(EXPERTS, INNER, WIDTH)}
    body, inputs = 'y = ms.MoE<k = 2>(x, r, w1, "", w2)', tokens()
    (expected,) = theirs(body, inputs, weights)
    assert_close(ours(body, inputs, device, weights, shapes="batch")[0], expected)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def best_two(logits):
    shares = np.exp(logits) / np.exp(logits).sum()
    return [(expert, shares[expert]) for expert in np.argsort(-logits)[:2]]


def sparse_mixer(logits):
    left = list(np.argsort(-logits))
    for _ in range(2):
        best = logits[left[0]]
        near = [x for x in logits[left] if best - x <= 0.02 * max(abs(x), best)]
        yield left.pop(0), 1 / np.exp(np.array(near) - best).sum()


def mixture(inputs, weights, activate, route=best_two):
    """`activate` takes the sums of the first layer and of the third."""
    w1, b1, w2, b2, w3, b3 = (array.astype(np.float64) for array in weights.values())
    rows = zip(inputs["x"], inputs["r"].astype(np.float64), strict=True)
    return np.array(
        [
            sum(
                share * (w2[e] @ activate(w1[e] @ x + b1[e], w3[e] @ x + b3[e]) + b2[e])
                for e, share in route(logits)
            )
            for x, logits in rows
        ]
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
@pytest.mark.parametrize(
    ("activation", "third", "activate"),
    [
        ('"relu2"', False, lambda a, _: np.maximum(a, 0) ** 2),
        ('"silu"', True, lambda a, b: a * sigmoid(a) * b),
        ('"swiglu", activation_beta = 0.5', True, lambda a, b: a * sigmoid(a) * (b + 0.5)),
        (
            '"swiglu", swiglu_limit = 1.0, swiglu_limit_after_activation = 1',
            True,
            lambda a, b: np.minimum(a * sigmoid(a), 1) * np.clip(b, -1, 1),
        ),
        ('"swiglu", swiglu_fusion = 2', False, lambda a, _: (a * sigmoid(a))[:INNER] * a[INNER:]),
        ('"geglu", swiglu_fusion = 1', False, lambda a, _: gelu(a[::2]) * a[1::2]),
    ],
)
def test_gates(activation, third, activate, dtype, tolerance, device):
    weights = {name: array.astype(dtype) for name, array in layers("fusion" in activation).items()}
    inputs = {name: array.astype(dtype) for name, array in tokens().items()}
    arguments = "x, r, w1, b1, w2, b2" + (", w3, b3" if third else "")
    body = f"y = ms.MoE<k = 2, activation_type = {activation}>({arguments})"
    (found,) = ours(body, inputs, device, weights)
    assert_close(found, mixture(inputs, weights, activate), tolerance)


def test_sparse_mixer(device):
    weights, inputs = layers(), tokens()
    # So close that some rivals are within the margin, and some are not.
    inputs["r"] = inputs["r"] / 40 + 1
    body = "y = ms.MoE<k = 2, use_sparse_mixer = 1>(x, r, w1, b1, w2, b2)"
    expected = mixture(inputs, weights, lambda a, _: np.maximum(a, 0), sparse_mixer)
    assert_close(ours(body, inputs, device, weights)[0], expected)


def test_an_expert_that_no_token_chose_is_not_run(device):
    weights, inputs = layers(), tokens()
    inputs["r"][:, 3] = -9
    weights["w1"][3] = weights["w2"][3] = np.nan
    expected = mixture(inputs, weights, lambda a, _: np.maximum(a, 0))
    assert_close(
        ours("y = ms.MoE<k = 2>(x, r, w1, b1, w2, b2)", inputs, device, weights)[0], expected
    )


def test_no_tokens(device):
    assert ours("y = ms.MoE(x, r, w1, b1, w2)", tokens(0), device, layers())[0].shape == (0, WIDTH)


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("MoE<k = 6>(x, r, w1, b1, w2)", "only 5 experts"),
        ("MoE<k = 0>(x, r, w1, b1, w2)", "at least 1"),
        ("MoE(x, x, w1, b1, w2)", "router_probs must have the shape"),
        ("MoE(x, r, w1, b2, w2)", "fc1_experts_bias must have the shape"),
        ("MoE(x, r, w1)", "input 4 is missing"),
        ('MoE(x, r, w1, b1, w2, b2, "", b3)', "needs fc3_experts_weights"),
        ('MoE<activation_type = "tanh">(x, r, w1, b1, w2)', "no activation"),
        ('MoE<activation_type = "swiglu">(x, r, w1, b1, w2)', "gated activation needs"),
        ("MoE<use_sparse_mixer = 1>(x, r, w1, b1, w2)", "chooses 2"),
    ],
)
def test_refusals(body, message, shapes, device):
    with pytest.raises(Error, match=message):
        ours(f"y = ms.{body}", tokens(), device, layers(), shapes=shapes)
