"""Every operator of the standard runs with every type that its schema allows.

Each example, a node case of the onnx package or a recipe, runs once in its own types, which other
tests check, and then with one type parameter changed. Both runs get values that both types hold,
so the results must agree. A parameter and type that no example reaches is a failure.
"""

from collections import defaultdict

import ml_dtypes
import numpy as np
import onnx
import pytest

from graphs import load
from retyping import convert, dtype_named, is_float, is_integer, schema_of
from tenon import errors
from type_recipes import (
    examples_from_node_cases,
    examples_of_optional_inputs,
    examples_to_retype,
    examples_with_results,
)

#: Gradient cannot stand alone in a graph. test_gradients.py has it.
SCHEMAS = {s.name: s for s in onnx.defs.get_all_schemas() if s.name != "Gradient"}

#: The parameters of these name the same elements, in and out of a container.
CONTAINERS = ("Sequence", "Optional")
SATURATING = {"QuantizeLinear", "QLinearMatMul", "QLinearConv"}
INTERPOLATING = {"Resize", "Upsample", "GridSample"}
#: The types that an example changes from, best first. A result in a narrower one may have wrapped.
BASES = ["tensor(float)", "tensor(double)", "tensor(int64)", "tensor(int32)"]


def by_operator(examples):
    groups = defaultdict(list)
    for example in examples:
        groups[example.model.graph.node[0].op_type].append(example)
    return groups


@pytest.fixture(scope="module")
def examples():
    """By operator. The recipes to retype take the place of node cases."""
    found = [*examples_of_optional_inputs(), *examples_from_node_cases()]
    return by_operator(found) | by_operator(examples_to_retype())


@pytest.fixture(scope="module")
def results():
    return list(examples_with_results())


def run(example, device="cpu"):
    return load(example.model, device, threads=1).run(None, example.feed)


def tolerance_of(*dtypes):
    """Relative to the largest result. Narrow floats are only moved or rounded once."""
    steps = [float(ml_dtypes.finfo(d).eps) for d in dtypes if is_float(d) and d.itemsize > 1]
    return 4 * max([1e-6, *steps])


def assert_agrees(found, base, name, dtype=None, tolerance=0):
    """`found` is `base`, in `dtype` if the output's type was changed."""
    if isinstance(base, list):
        for item, base_item in zip(found, base, strict=True):
            assert_agrees(item, base_item, name, dtype, tolerance)
        return
    if not isinstance(base, np.ndarray):
        assert found == base
        return
    interpolates = name in INTERPOLATING and dtype is not None and dtype.kind in "iuc"
    if dtype is not None and (name in SATURATING or (interpolates and is_integer(dtype))):
        limits = (ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo)(dtype)
        base = np.clip(base.astype(np.float64), float(limits.min), float(limits.max))
    expected = base if dtype is None else convert(base, dtype)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if interpolates and is_integer(dtype):
        # One of the two whole numbers around the real one.
        assert (np.abs(found - base) <= 1 + 1e-4).all()
    elif interpolates or is_float(expected.dtype):
        expected = expected.astype(np.complex128)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found.astype(np.complex128), expected, 0, tolerance * scale)
    else:
        assert found.tolist() == expected.tolist()


def changes_of(schema):
    """Each set of parameters that change together, with each element type that they may take."""
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    groups = [{parameter} for parameter, names in allowed.items() if len(names) > 1]
    if any(word in schema.name for word in CONTAINERS):
        groups = [{p for p in allowed if len(allowed[p]) > 2}, *(g for g in groups if g == {"I"})]
    for group in groups:
        names = {name for parameter in group for name in allowed[parameter] if "map" not in name}
        for dtype in sorted({dtype_named(name) for name in names}, key=str):
            yield group, dtype


def best_bases(examples, parameters):
    for base in BASES:
        chosen = [e for e in examples if any(p in parameters and base in t for p, t in e.types())]
        if chosen:
            return chosen
    return examples


def keeps_its_meaning(example, parameters, dtype):
    """False where `dtype` needs other attributes, or the attributes have no meaning for it."""
    node = example.model.graph.node[0]
    name = node.op_type
    if name in ("BitCast", "LabelEncoder", "Pack", "Unpack", "CategoryMapper", "CastMap"):
        return False
    if name in ("Col2Im", "OneHotEncoder", "TfIdfVectorizer") or name.endswith("Classifier"):
        return dtype.kind != "O"
    if name == "Imputer":
        return is_float(dtype)
    if name == "Attention":
        return dtype.kind != "b"
    if name == "FlexAttention":
        # Its subgraphs compute in the types that they were written for.
        return not any(attribute.HasField("g") for attribute in node.attribute)
    if name == "LinearAttention":
        # Without a first state, the last one takes the query's type.
        return "past_state" in node.input
    if name == "Resize" and dtype.kind == "c":
        return all(attribute.name != "extrapolation_value" for attribute in node.attribute)
    if name in INTERPOLATING and dtype.kind in "bO":
        return example.text("mode", "linear" if name == "GridSample" else "nearest") == "nearest"
    if name.startswith("Scatter") and parameters == {"T"} and dtype.kind in "bcO":
        sensible = {"b": ["max", "min"], "c": ["add"], "O": []}[dtype.kind]
        return example.text("reduction", "none") in ["none", *sensible]
    return True


def has_no_number(result):
    return (
        isinstance(result, np.ndarray) and is_float(result.dtype) and not np.isfinite(result).all()
    )


def check_change(example, parameters, dtype, allowed, device):
    """Returns the parameters and types that it has checked."""
    plain, twin = example.retyped(parameters, dtype)
    types = {pair for pair in twin.types() if pair[0] in parameters}
    if not types <= allowed or types <= example.types():
        return set()
    try:
        base = run(plain)
    except errors.InvalidArgument:
        # The nearest values make no sense here, as when an index goes out of range.
        return set()
    if not is_float(dtype) and any(map(has_no_number, base)):
        return set()
    name = schema_of(example.model).name
    tolerance = tolerance_of(dtype, *(dtype_named(old) for _, old in example.types()))
    outputs = zip(twin.model.graph.output, plain.model.graph.output, strict=True)
    changes = [None if new.type == old.type else dtype for new, old in outputs]
    for form in (twin, twin.with_weights()):
        for found, expected, changed in zip(run(form, device), base, changes, strict=True):
            assert_agrees(found, expected, name, changed, tolerance)
    return types


@pytest.mark.parametrize("name", sorted(SCHEMAS))
def test_every_type(name, examples, results, device):
    schema = SCHEMAS[name]
    allowed = {(c.type_param_str, t) for c in schema.type_constraints for t in c.allowed_type_strs}
    covered = set()
    for example, expected in results:
        if example.model.graph.node[0].op_type == name:
            assert_agrees(run(example, device)[0], expected, name)
            covered |= example.types()
    for example in examples[name]:
        run(example, device)
        covered |= example.types()
    for parameters, dtype in changes_of(schema):
        for example in best_bases(examples[name], parameters):
            if not keeps_its_meaning(example, parameters, dtype):
                continue
            try:
                covered |= check_change(example, parameters, dtype, allowed, device)
            except Exception as error:
                raise AssertionError(
                    f"{example.model.graph.name}: {parameters} as {dtype}"
                ) from error
    assert not allowed - covered, f"no example has {sorted(allowed - covered)}"
