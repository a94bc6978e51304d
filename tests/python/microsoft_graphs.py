"""Small models with operators of com.microsoft, which their text writes as `ms.Name`."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from graphs import assert_close, load, make_model

SHAPES = ["fixed", "free", "unknown"]


def int32(value):
    return np.array(value, np.int32)


def model_of(body, inputs, constants=None, outputs="y", shapes="fixed"):
    model = make_model(
        body.replace("ms.", "com.microsoft."), inputs, constants, outputs, 21, shapes
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def ours(body, inputs, device, constants=None, outputs="y", shapes="fixed"):
    return load(model_of(body, inputs, constants, outputs, shapes), device).run(None, inputs)


def theirs(body, inputs, constants=None, outputs="y"):
    model = model_of(body, inputs, constants, outputs)
    for output in model.graph.output:
        # ONNX Runtime cannot infer the type of this one.
        if output.name == "scores":
            output.type.tensor_type.elem_type = TensorProto.FLOAT
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def compare(body, inputs, device, constants=None, outputs="y"):
    expected = theirs(body, inputs, constants, outputs)
    for shapes in SHAPES:
        results = ours(body, inputs, device, constants, outputs, shapes)
        for found, wanted in zip(results, expected, strict=True):
            assert found.dtype == wanted.dtype
            assert_close(found, wanted)
