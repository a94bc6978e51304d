"""The standard's node cases again, with no shape declared: as they are, and with empty tensors."""

import contextlib
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from graphs import load
from standard_cases import all_cases
from tenon import errors

RANDOM = {"Bernoulli", "Dropout", "RandomNormalLike", "RandomUniformLike"}

#: With no batch, these contradict another input or an attribute. The evaluator does not notice.
NEED_A_BATCH = {"AffineGrid", "DeformConv", "SplitToSequence", "TensorScatter"}

#: The evaluator turns no words into one empty word, as if some had been dropped.
UNSETTLED = {"StringNormalizer"}


def cases_by_operator():
    groups = defaultdict(list)
    for name, case in all_cases().items():
        inputs, _ = case.data_sets[0]
        nodes = case.model.graph.node
        is_plain = all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        is_small = is_plain and inputs and all(value.size < 5000 for value in inputs)
        if name.startswith("node/") and len(nodes) == 1 and is_small and "expanded" not in name:
            groups[nodes[0].op_type].append(case)
    return {name: cases for name, cases in groups.items() if name not in RANDOM}


CASES = cases_by_operator()


def without_shapes(case):
    """The model, and its first inputs by name."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value in [*model.graph.input, *model.graph.output]:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    names = [value.name for value in model.graph.input]
    return model, dict(zip(names, case.data_sets[0][0], strict=True))


def assert_same(found, expected):
    if isinstance(found, list):
        for item, expected_item in zip(found, expected, strict=True):
            assert_same(item, expected_item)
    elif found.dtype == object:
        assert (found.shape, found.tolist()) == (expected.shape, expected.tolist())
    else:
        wide = np.complex128 if found.dtype.kind == "c" else np.float64
        expected = np.asarray(expected).astype(wide)
        np.testing.assert_allclose(found.astype(wide), expected, 1e-3, 1e-6, strict=True)


def emptied(array, size, axes):
    """Without the elements along those of its first `axes` axes that have this size."""
    cuts = [slice(0) if length == size else slice(None) for length in array.shape[:axes]]
    return array[(*cuts, ...)]


@pytest.mark.parametrize("operator", CASES)
def test_ranks_need_not_be_known_at_load(operator):
    for case in CASES[operator]:
        model, feed = without_shapes(case)
        assert_same(load(model).run(None, feed), load(case.model).run(None, feed))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("operator", CASES)
def test_empty_tensors(operator, device):
    """A batch may be empty. Any other empty axis gives the right result or a clear error."""
    for case in CASES[operator][:3]:
        model, full = without_shapes(case)
        session = load(model, device)
        shape = next(iter(full.values())).shape
        batches = [(size, 1) for size in shape[:1] if len(shape) > 1]
        for size, axes in batches + [(size, None) for size in set(shape)]:
            feed = {
                name: emptied(value, size, axes) if value.ndim > 1 or not axes else value
                for name, value in full.items()
            }
            found = expected = None
            with contextlib.suppress(errors.InvalidArgument):
                found = session.run(None, feed)
            with contextlib.suppress(Exception):
                expected = ReferenceEvaluator(model).run(None, feed)
            if expected is not None and axes and operator not in NEED_A_BATCH:
                assert found is not None
            if expected is not None and found is not None and operator not in UNSETTLED:
                assert_same(found, expected)
