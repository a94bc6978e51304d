"""The onnx package's node cases, for the operators and types that docs/operators.md lists."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tenon
from graphs import load

_PAGE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
OPERATORS = set(re.findall(r"`([A-Z]\w+)`", _PAGE.split("\n## ")[1]))
TYPES = {
    getattr(TensorProto, name)
    for name in [
        *["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL"],
        *(f"{kind}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)),
    ]
}

#: The limits that the page states. Their cases must be refused, not answered wrongly.
REFUSED = re.compile(r"maxpool_with_argmax|batchnorm_\w*training_mode|training_dropout")

#: This case divides by what a last, partial window would hold beyond the padding. PyTorch and ONNX
#: Runtime do not, and nor does Tenon, so ONNX Runtime gives the expected value here.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def is_covered(case):
    graph = case.model.graph
    casts = [
        attribute.i for node in graph.node for attribute in node.attribute if attribute.name == "to"
    ]
    types = [value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]]
    known = all(node.op_type in OPERATORS and not node.domain for node in graph.node)
    return known and TYPES.issuperset(types + casts)


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in collect_testcases(None) if is_covered(case)}


def test_every_listed_operator_has_a_case():
    tested = {node.op_type for case in CASES.values() for node in case.model.graph.node}
    assert tested == OPERATORS


def check_case(case, device, as_constants):
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        names = [value.name for value in model.graph.input]
        feed = dict(zip(names, map(as_array, inputs), strict=True))
        if case.name == DISPUTED:
            outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
        if as_constants:
            del model.graph.input[:]
            model.graph.initializer.extend(numpy_helper.from_array(feed.pop(n), n) for n in names)
        results = load(model, device).run(None, feed)
        for found, expected in zip(results, map(as_array, outputs), strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(found, expected)
            else:
                # The suite's own runner allows bfloat16 two units in the last place.
                rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(
                    found.astype(np.float64), expected.astype(np.float64), rtol, case.atol
                )


@pytest.mark.parametrize("name", [name for name in CASES if not REFUSED.search(name)])
def test_node_case(name, device):
    check_case(CASES[name], device, as_constants=False)


@pytest.mark.parametrize("name", [name for name in CASES if not REFUSED.search(name)])
def test_node_case_folded_at_load(name):
    check_case(CASES[name], "cpu", as_constants=True)


@pytest.mark.parametrize("name", [name for name in CASES if REFUSED.search(name)])
def test_stated_limit_is_refused(name):
    with pytest.raises(tenon.errors.NotImplemented, match="not supported"):
        load(CASES[name].model)
