"""Small graphs with the standard's Gradient in them."""

import numpy as np
from onnx import helper

from graphs import load, make_model

TRAINING = "ai.onnx.preview.training"
RANDOM = np.random.default_rng(0)


def signed(*shape):
    return RANDOM.standard_normal(shape)


def with_domains(model):
    model.opset_import.extend(helper.make_opsetid(name, 1) for name in (TRAINING, "ai.tenon"))
    return model


def gradient_node(names, y="loss", prefix="d_"):
    listed = ", ".join(f'"{name}"' for name in names)
    results = ", ".join(prefix + name for name in names)
    return f'{results} = {TRAINING}.Gradient<xs = [{listed}], y = "{y}">({", ".join(names)})'


def run(body, inputs, outputs="y", constants=None, device="cpu", **form):
    model = with_domains(make_model(body, inputs, constants, outputs, opset=24, **form))
    return load(model, device).run(None, inputs)


def weighted(body, inputs, constants):
    """The body with a loss that weighs each element of y, and the constants that go with it."""
    (y,) = run(body, inputs, constants=constants)
    weights = np.random.default_rng(1).standard_normal(y.shape).astype(y.dtype)
    return f"{body} loss = Mul(y, weights) ", {**constants, "weights": weights}


def gradients_of(body, inputs, constants, device="cpu", shapes="fixed"):
    body, constants = weighted(body, inputs, constants)
    outputs = " ".join("d_" + name for name in inputs)
    return run(body + gradient_node(inputs), inputs, outputs, constants, device, shapes=shapes)
