"""A model, or its file, as a function from named inputs to a list of outputs."""

import functools

import onnx
import onnxruntime

from graphs import load


def in_tenon(device, model):
    return functools.partial(load(model, device).run, None)


def in_ort(model):
    """It runs the graph as written, since rewrites change the answers of quantised models."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    # Without this, sums of 8-bit products saturate on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return functools.partial(onnxruntime.InferenceSession(source, options).run, None)
