"""RNN, GRU and LSTM."""

import numpy as np
import pytest

from graphs import assert_close, check, load, make_model, normal, operators_run
from oracles import agree, by_evaluator, by_onnx_runtime, refused, zeros
from tenon.errors import InvalidArgument

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(name, attributes="", direction="bidirectional", steps=5, batch=3, size=7, layout=0):
    """The body, inputs, constants and outputs of a layer with every optional input."""
    ways = 2 if direction == "bidirectional" else 1
    rows = GATES[name] * size
    state = (batch, ways, size) if layout else (ways, batch, size)
    inputs = {
        "x": normal(*((batch, steps) if layout else (steps, batch)), 4),
        "n": np.int32([max(steps - 2 * row, min(steps, 1)) for row in range(batch)]),
        "h": normal(*state),
        "c": normal(*state),
    }
    constants = {
        "w": normal(ways, rows, 4) / 2,
        "r": normal(ways, rows, size) / np.float32(size) ** 0.5 / 2,
        "b": normal(ways, 2 * rows) / 2,
        "p": normal(ways, 3 * size),
    }
    outputs, rest = ("y yh yc", ", c, p") if name == "LSTM" else ("y yh", "")
    listed = [f'hidden_size = {size}, direction = "{direction}", layout = {layout}', attributes]
    call = f"{name}<{', '.join(filter(None, listed))}>(x, w, r, b, n, h{rest})"
    return f"{outputs.replace(' ', ', ')} = {call}", inputs, constants, outputs


VARIANTS = [
    ("RNN", ""),
    ("RNN", "clip = 0.5"),
    ("GRU", "clip = 1.0"),
    ("GRU", "linear_before_reset = 1"),
    ("LSTM", ""),
    ("LSTM", "input_forget = 1, clip = 0.75"),
]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("name", "attributes"), VARIANTS)
def test_agrees_with_onnx_runtime(name, attributes, direction, device):
    body, inputs, constants, outputs = layer(name, attributes, direction)
    agree(by_onnx_runtime, body, inputs, constants, device, outputs=outputs)


@pytest.mark.parametrize(("batch", "size"), [(1, 400), (13, 70)])
@pytest.mark.parametrize(("name", "attributes"), VARIANTS)
def test_kernels_equal_the_reference(name, attributes, batch, size, target):
    body, inputs, constants, outputs = layer(name, attributes, batch=batch, size=size, steps=4)
    check(body, inputs, constants, target, outputs=outputs)


@pytest.mark.parametrize(("batch", "size"), [(2, 128), (3, 301), (27, 300)])
@pytest.mark.parametrize(("name", "attributes"), VARIANTS)
def test_sizes_where_the_gpu_changes_kernels(name, attributes, batch, size, device):
    body, inputs, constants, outputs = layer(name, attributes, batch=batch, size=size)
    check(body, inputs, constants, device, outputs=outputs)


@pytest.mark.parametrize("size", [7, 200])
@pytest.mark.parametrize("length", [-1, 6])
def test_a_length_out_of_range_is_reported(length, size, device):
    body, inputs, constants, outputs = layer("LSTM", size=size)
    session = load(make_model(body, inputs, constants, outputs), device)
    with pytest.raises(InvalidArgument, match=f"length is {length}, and the input has 5 steps"):
        session.run(None, inputs | {"n": np.int32([1, length, 1])})


@pytest.mark.parametrize("name", GATES)
def test_batch_first(name, device):
    body, inputs, constants, outputs = layer(name, layout=1)
    found = load(make_model(body, inputs, constants, outputs), device).run(None, inputs)
    inputs = {key: value if key == "n" else value.swapaxes(0, 1) for key, value in inputs.items()}
    model = make_model(body.replace("layout = 1", "layout = 0"), inputs, constants, outputs)
    every, *finals = by_onnx_runtime(model, inputs)
    expected = [every.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)]
    for result, wanted in zip(found, expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("RNN", 'activations = ["Relu", "Softsign"]'),
        (
            "GRU",
            """activations = ["HardSigmoid", "Elu", "Sigmoid", "ThresholdedRelu"],
               activation_alpha = [0.3, 0.7, 0.1], activation_beta = [0.4]""",
        ),
        (
            "LSTM",
            """activations = ["Sigmoid", "LeakyRelu", "ScaledTanh", "Tanh", "Softplus", "Affine"],
               activation_alpha = [0.2, 1.5, 0.5], activation_beta = [0.6, 0.1]""",
        ),
    ],
)
def test_activations(name, attributes, device):
    body, inputs, constants, outputs = layer(name, attributes)
    agree(by_onnx_runtime, body, inputs, constants, device, outputs=outputs)


@pytest.mark.parametrize("opset", [1, 7])
def test_only_what_is_required(opset, device):
    _, inputs, constants, _ = layer("LSTM", direction="forward")
    form = {"inputs": {"x": inputs["x"]}, "constants": constants}
    expected = by_evaluator(make_model("a, y = LSTM(x, w, r)", **form), form["inputs"])[0]
    model = make_model('"", y = LSTM(x, w, r)', **form, opset=opset)
    assert_close(load(model, device).run(None, form["inputs"])[0], expected)


def test_half_precision_keeps_its_state_in_float32(device):
    body, inputs, constants, outputs = layer("LSTM", steps=50)

    def results(dtype):
        feed, weights = (
            {key: x if key == "n" else x.astype(np.float16).astype(dtype) for key, x in d.items()}
            for d in (inputs, constants)
        )
        return load(make_model(body, feed, weights, outputs), device).run(None, feed)

    for half, single in zip(results(np.float16), results(np.float32), strict=True):
        np.testing.assert_array_equal(half, single.astype(np.float16), strict=True)


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 2), (3, 0)])
def test_without_steps_the_state_stays(name, steps, batch, device):
    body, inputs, constants, outputs = layer(name, steps=steps, batch=batch)
    inputs["n"][:] = 0
    every, hidden, *_ = load(make_model(body, inputs, constants, outputs), device).run(None, inputs)
    np.testing.assert_array_equal(every, zeros(steps, 2, batch, 7), strict=True)
    np.testing.assert_array_equal(hidden, inputs["h"])


def test_weights_are_arranged_at_load():
    body, inputs, constants, outputs = layer("GRU")
    session = load(make_model(body, inputs, constants, outputs, shapes="free"))
    assert operators_run(session) == {"MatMul": 1, "Recurrence": 1}


@pytest.mark.parametrize(
    ("message", "attributes", "changed"),
    [
        ("length is 6", "", {"n": np.int32([1, 6, 1])}),
        ("length is -1", "", {"n": np.int32([1, -1, 1])}),
        ("sequence lengths must", "", {"n": np.int32([1])}),
        ("input weights must", "", {"w": zeros(1, 28, 4)}),
        ("recurrence weights must", "", {"r": zeros(2, 28, 8)}),
        ("bias must", "", {"b": zeros(2, 28)}),
        ("hidden state must", "", {"h": zeros(2, 1, 7)}),
        ("cell state must", "", {"c": zeros(2, 3)}),
        ("peepholes must", "", {"p": zeros(2, 7)}),
        ("3 axes", "", {"x": zeros(5, 4)}),
        ("cannot multiply", "", {"x": zeros(5, 3, 9)}),
        ("needs 6", 'activations = ["Tanh"]', {}),
        ("no activation", 'activations = ["Swish"]', {}),
        ("clip is -1", "clip = -1.0", {}),
    ],
)
def test_refusals(message, attributes, changed):
    body, inputs, constants, outputs = layer("LSTM", attributes)
    refused(message, body, inputs | constants | changed, outputs=outputs)
