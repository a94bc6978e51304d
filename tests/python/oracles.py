"""Checks of one small model against another implementation."""

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import tenon
from graphs import assert_close, load, make_model


def by_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def by_evaluator(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def agree(oracle, body, inputs, constants=None, device="cpu", tolerance=1e-5, **form):
    """Checks the model with fixed and with unknown shapes, and with its constants as inputs."""
    constants = constants or {}
    model = make_model(body, inputs, constants, **form)
    expected = oracle(model, inputs)
    everything = inputs | constants
    for variant, feed in [
        (model, inputs),
        (make_model(body, inputs, constants, shapes="free", **form), inputs),
        (make_model(body, everything, shapes="unknown", **form), everything),
    ]:
        for found, wanted in zip(load(variant, device).run(None, feed), expected, strict=True):
            assert found.dtype == wanted.dtype
            assert_close(found, wanted, tolerance)


def refused(message, body, inputs, **form):
    """The model gives that error: at load if its shapes are fixed, and otherwise in the run."""
    errors = (tenon.errors.InvalidGraph, tenon.errors.InvalidArgument)
    for shapes in ("fixed", "unknown"):
        with pytest.raises(errors, match=message):
            load(make_model(body, inputs, shapes=shapes, **form)).run(None, inputs)


def channels_last(body, rank=4):
    """`body`, whose input x now comes from a pool of one pixel, and so lies channels-last."""
    return f"x = MaxPool<kernel_shape = {[1] * (rank - 2)}>(image) {body}"


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)
