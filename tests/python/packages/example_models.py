"""For each page of the manual, the model that its examples take for granted."""

import numpy as np
import onnx

from graphs import make_model, normal

#: The names of the input and of the output, where they are not "input" and "output".
NAMES = {
    "binding": ("x", "y"),
    "cpp": ("image", "scores"),
    "python": ("input_ids", "logits"),
    "training": ("pixels", "logits"),
}


def classifier(page):
    source, result = NAMES.get(page, ("input", "output"))
    body = f"h = MatMul({source}, first) r = Relu(h) {result} = MatMul(r, second)"
    weights = {"first": normal(3, 64), "second": normal(64, 4)}
    return make_model(body, {source: normal(1, 3)}, weights, outputs=result, shapes="batch")


def with_operator(call):
    model = make_model(f"y = com.example.{call}(x)", {"x": normal(5)})
    model.opset_import.add(domain="com.example", version=1)
    return model


def save_files(model):
    """Into the working folder, under every name that an example uses."""
    for name in ("model", "half"):
        onnx.save(model, f"{name}.onnx")
    for name in ("example", "image"):
        np.save(name, normal(1, 3))
    np.savez("images", normal(20, 3))
