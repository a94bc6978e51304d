"""Small models, written in ONNX's text syntax, and the ways to check them."""

import os
from unittest import mock

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import tenon

_generator = np.random.default_rng(0)


def reseed():
    _generator.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return _generator.standard_normal(shape).astype(np.float32)


def floats(value):
    return np.array(value, np.float32)


def ints(value):
    return np.array(value, np.int64)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def make_model(body, inputs, constants=None, outputs="y", opset=20, shapes="fixed"):
    """A model whose inputs are like the given arrays.

    `shapes` says how much of their shapes it declares: "fixed", "free" (only the rank), "batch"
    (all but the first axis) or "unknown".
    """
    graph = onnx.parser.parse_graph(f"test () => () {{ {body} }}")
    for name, array in inputs.items():
        shape = {
            "fixed": array.shape,
            "free": [f"{name}_{axis}" for axis in range(array.ndim)],
            "batch": ["batch", *array.shape[1:]][: array.ndim],
            "unknown": None,
        }[shapes]
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
    for name, array in (constants or {}).items():
        graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs.split())
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def load(model, device="cpu", optimize=True, threads=0, use_tf32=False):
    options = tenon.SessionOptions(intra_op_num_threads=threads)
    if not optimize:
        options.graph_optimization_level = tenon.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    providers = [("CUDAExecutionProvider", {"use_tf32": use_tf32})]
    return tenon.InferenceSession(source, options, providers, device=device)


def load_on_reference_kernels(model):
    with mock.patch.dict(os.environ, TENON_REFERENCE_KERNELS="1"):
        return load(model, optimize=False)


def run(body, inputs, constants=None, device="cpu", **form):
    """The first output."""
    return load(make_model(body, inputs, constants, **form), device).run(None, inputs)[0]


def operators_run(session):
    """Node counts by operator, after rewriting."""
    return session._session.run_operators()


def assert_close(found, expected, tolerance=1e-5):
    """Every element is within `tolerance` of the largest finite expected value."""
    assert found.shape == expected.shape
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
        return
    expected = expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found.astype(np.float64), expected, rtol=0, atol=tolerance * scale)


def _as_float64(arrays):
    return {
        name: array.astype(np.float64) if array.dtype == np.float32 else array
        for name, array in (arrays or {}).items()
    }


def reference_outputs(body, inputs, constants=None, **form):
    """The plain graph in float64, on the reference kernels."""
    inputs = _as_float64(inputs)
    model = make_model(body, inputs, _as_float64(constants), **form)
    return load_on_reference_kernels(model).run(None, inputs)


def check(body, inputs, constants=None, device="cpu", **form):
    """Checks the rewritten float32 graph against the reference, and returns its node counts.

    It must also give the same bits on one thread as on three.
    """
    model = make_model(body, inputs, constants, **form)
    session = load(model, device, threads=3)
    results = session.run(None, inputs)
    expected = reference_outputs(body, inputs, constants, **form)
    alone = load(model, device, threads=1).run(None, inputs)
    for found, wanted, repeated in zip(results, expected, alone, strict=True):
        assert_close(found, wanted)
        np.testing.assert_array_equal(found, repeated)
    return operators_run(session)
