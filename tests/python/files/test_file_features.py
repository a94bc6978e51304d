"""Model-local functions, sparse tensors, and stamps that are newer than Tenon."""

import warnings

import numpy as np
import onnx.parser
import pytest
from onnx import AttributeProto, helper, numpy_helper

import tenon
from graphs import assert_close, floats, ints, load, make_model, normal, operators_run
from tenon import errors

X = floats([[-1, 2], [3, -4]])


def with_functions(body, *functions, opset=20):
    header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    model = make_model(body, {"x": X})
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.functions.extend(onnx.parser.parse_function(header + text) for text in functions)
    return model


def result_of(model, device="cpu"):
    return load(model, device).run(None, {"x": X})[0]


def leaky(slope):
    return np.where(X < 0, X * np.float32(slope), X)


@pytest.mark.parametrize(
    ("call", "declaration", "slope"),
    [("<slope = 0.5>", "slope", 0.5), ("", "slope: float = 0.25", 0.25), ("", "slope", 0.01)],
)
def test_attribute_passes_through_nested_calls(call, declaration, slope, device):
    model = with_functions(
        f"y = local.Outer{call}(x)",
        f"Outer<{declaration}>(a) => (b) {{ b = local.Inner<k: float = @slope>(a) }}",
        "Inner<k>(x) => (y) { y = LeakyRelu<alpha: float = @k>(x) }",
    )
    assert_close(result_of(model, device), leaky(slope))


def test_calls_have_their_own_names_and_are_fused():
    model = with_functions("t = local.F(x) y = local.F(t)", "F(y) => (x) { t = Neg(y) x = Abs(t) }")
    assert sum(operators_run(load(model)).values()) == 1
    assert_close(result_of(model), np.abs(X))


def test_function_has_its_own_opset():
    model = with_functions("y = local.F(x)", "F(a) => (b) { b = Softmax<axis = 0>(a) }", opset=11)
    assert_close(result_of(model), np.exp(X) / np.exp(X).sum())


def test_inputs_and_outputs_may_be_left_out():
    model = with_functions(
        'top = Constant<value_float = 1.0>() t = local.F(x) y = local.F(t, "", top)',
        "F(a, low, high) => (b, c) { b = Clip(a, low, high) c = Neg(a) }",
    )
    assert_close(result_of(model), np.minimum(X, 1))


def test_overloads():
    model = with_functions(
        "t = local.F(x) y = local.F(t)", "F(a) => (b) { b = Abs(a) }", "F(a) => (b) { b = Neg(a) }"
    )
    model.functions[1].overload = model.graph.node[1].overload = "negate"
    assert_close(result_of(model), -np.abs(X))


def test_reference_inside_a_subgraph():
    model = with_functions(
        "y = local.F<k = 0.5>(x)",
        """F<k>(a) => (b) { b = Scan(a) <num_scan_inputs = 1,
            body = g (row) => (out) { out = LeakyRelu<alpha: float = @k>(row) }> }""",
    )
    assert_close(result_of(model), leaky(0.5))


def test_graph_that_is_passed_to_a_function_reads_the_caller():
    model = with_functions(
        "w = Abs(x) y = local.Rows(x) <step = g (row) => (out) { out = MatMul(row, w) }>",
        "Rows<step>(a) => (b) { w = Neg(a) b = Scan<num_scan_inputs = 1>(w) }",
    )
    reference = AttributeProto(name="body", ref_attr_name="step", type=AttributeProto.GRAPH)
    model.functions[0].node[1].attribute.append(reference)
    assert_close(result_of(model), -X @ np.abs(X))


def chain(length, calls=1):
    steps = ["b = local.F{0}(a)", "t = local.F{0}(a) b = local.F{0}(t)"][calls - 1]
    functions = [f"F{n}(a) => (b) {{ {steps.format(n + 1)} }}" for n in range(length)]
    return [*functions, f"F{length}(a) => (b) {{ b = Neg(a) }}"]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["F0(a) => (b) { b = local.G(a) }", "G(a) => (b) { b = local.F0(a) }"], "calls itself"),
        (chain(2000), "nested more than 100 deep"),
        (chain(60, calls=2), "more than 1000000 nodes"),
        (chain(0) * 2, "defined twice"),
        (["F0(a) => (b) { b = Add(a, x) }"], 'nothing defines "x"'),
        (["F0(a, c) => (b) { b = Add(a, c) }"], 'F0 "y": Add "b": input 1 is missing'),
        (["F0(a, b) => (b) { c = Neg(a) }"], "an input that the call leaves out"),
        (["F0() => (b) { b = Constant<value_int = 1>() }"], "takes 0 inputs, and is given 1"),
    ],
)
def test_invalid_function_is_refused(functions, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        load(with_functions("y = local.F0(x)", *functions))


def test_only_functions_that_are_called_need_known_operators():
    functions = ["F(a) => (b) { b = Neg(a) }", "G(a) => (b) { b = Unheard(a) }"]
    assert_close(result_of(with_functions("y = local.F(x)", *functions)), -X)
    with pytest.raises(errors.NotImplemented, match=r'(?s)"Unheard".*"local.H"'):
        load(with_functions("t = local.G(x) y = local.H(t)", *functions))


def sparse(values, indices, shape=(2, 3)):
    values, indices = numpy_helper.from_array(values, "w"), numpy_helper.from_array(ints(indices))
    return helper.make_sparse_tensor(values, indices, shape)


def with_sparse(tensor, as_node=False):
    model = make_model("y = Identity(w)", {})
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=tensor))
    else:
        model.graph.sparse_initializer.append(tensor)
    return model


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize(
    ("values", "rest"),
    [(floats([7, 8]), 0), (np.array([7, 8], np.int8), 0), (np.array(["a", "b"], object), "")],
)
def test_sparse_tensor(values, rest, indices, as_node):
    (y,) = load(with_sparse(sparse(values, indices), as_node)).run(None, {})
    assert y.dtype == values.dtype
    assert y.tolist() == [[rest, values[0], rest], [rest, rest, values[1]]]


def test_sparse_tensor_without_values():
    assert load(with_sparse(sparse(floats([]), []))).run(None, {})[0].tolist() == [[0] * 3] * 2


@pytest.mark.parametrize("indices", [[6], [-1], [[0, 3]], [[0, 0, 0]], [0, 1]])
def test_bad_sparse_indices_are_refused(indices):
    with pytest.raises(errors.InvalidGraph, match="sparse tensor"):
        load(with_sparse(sparse(floats([1]), indices)))


def test_newer_ir_version_loads_quietly():
    model = make_model("y = Neg(x)", {"x": X}, opset=onnx.defs.onnx_opset_version())
    model.ir_version = 99
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(result_of(model), -X)


def test_newer_opsets_load_with_one_warning():
    model = make_model("t = Neg(x) y = Abs(t)", {"x": normal(2)}, opset=99)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 77))
    with pytest.warns(RuntimeWarning, match="opset 99 of ai.onnx .* opset 77 of") as caught:
        load(model)
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tenon.InferenceSession(
            model.SerializeToString(), tenon.SessionOptions(log_severity_level=3)
        )
