"""Sequences, maps and optionals: as inputs and outputs, and their operators."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from graphs import assert_close, floats, ints, load, make_model, normal, operators_run
from tenon import errors


def tensor(element=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_type_proto(element, shape)


sequence = helper.make_sequence_type_proto
optional = helper.make_optional_type_proto
NAMES = helper.make_map_type_proto(TensorProto.STRING, tensor())
COUNTS = helper.make_map_type_proto(TensorProto.INT64, tensor(TensorProto.INT64))


def taking(declared, body="y = Identity(x)", **form):
    model = make_model(body, {}, **form)
    model.graph.input.append(helper.make_value_info("x", declared))
    return model


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return [plain(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("declared", "name", "value"),
    [
        (sequence(tensor()), "seq(tensor(float))", [floats([1, 2]), floats(3)]),
        (sequence(tensor()), "seq(tensor(float))", []),
        (sequence(tensor(TensorProto.STRING)), "seq(tensor(string))", [np.array(["é"], object)]),
        (
            sequence(tensor(TensorProto.BFLOAT16)),
            "seq(tensor(bfloat16))",
            [np.ones(2, ml_dtypes.bfloat16)],
        ),
        (NAMES, "map(string,tensor(float))", {"b": 1.5, "a": 2.0}),
        (NAMES, "map(string,tensor(float))", {}),
        (sequence(COUNTS), "seq(map(int64,tensor(int64)))", [{2**40: 1}, {}, {3: 4}]),
        (optional(tensor()), "optional(tensor(float))", floats([1])),
        (optional(tensor()), "optional(tensor(float))", None),
        (optional(sequence(tensor())), "optional(seq(tensor(float)))", [floats([1])]),
    ],
)
def test_value_passes_through(declared, name, value):
    session = load(taking(declared))
    assert session.get_inputs()[0].type == session.get_outputs()[0].type == name
    assert plain(session.run(None, {"x": value})) == plain([value])


def test_items_of_an_output_are_copies():
    x = floats([1])
    session = load(make_model("y = SequenceConstruct(x, x)", {"x": x}))
    ((first, second),) = session.run(None, {"x": x})
    assert not np.shares_memory(first, x)
    assert not np.shares_memory(first, second)


def test_optional_input_may_be_left_out():
    session = load(taking(optional(tensor()), "y = OptionalHasElement(x)"))
    assert not session.run(None, {})[0]
    assert session.run(["y"], {"x": [1.0]})[0]
    with pytest.raises(errors.InvalidArgument, match="its input holds nothing"):
        load(taking(optional(tensor()), "y = OptionalGetElement(x)")).run(None, {})


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        (sequence(tensor()), floats([1]), "has ndarray where it needs a list"),
        (sequence(tensor()), None, "needs a list"),
        (sequence(tensor()), [floats([1]), ints([1])], r"Item 1 is int64\[1\]. Convert it"),
        (sequence(tensor()), [None], "is None"),
        (sequence(NAMES), [floats([1])], "needs a dict"),
        (NAMES, {1: 1.0}, "has the key 1"),
        (NAMES, {"a": "b"}, "not an array"),
        (NAMES, {"a": [1.0, 2.0]}, "a map cannot have"),
        (COUNTS, {1.5: 1}, "has the key 1.5"),
        (optional(tensor(shape=[2])), floats([1]), "Axis 0 must be 2"),
    ],
)
def test_wrong_value_is_refused(declared, value, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        load(taking(declared)).run(None, {"x": value})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(x)", "must be a tensor"),
        ("y = SequenceInsert(x, n)", "a sequence of float32 cannot hold int64"),
        ("y = SequenceLength(n)", "it takes a sequence, not int64"),
        ("y = SequenceConstruct(x)", "must be a tensor"),
        ("y = Optional()", "needs an input"),
    ],
)
def test_wrong_type_is_refused_at_load(body, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        load(taking(sequence(tensor()), body, constants={"n": ints(0)}))


def test_sequence_of_sequences_is_refused():
    with pytest.raises(errors.NotImplemented, match="nested in this way"):
        load(taking(sequence(sequence(tensor()))))


@pytest.mark.parametrize(
    ("body", "length", "position", "expected"),
    [
        ("y = SequenceInsert(x, k, n)", 2, -2, [9, 0, 1]),
        ("y = SequenceInsert(x, k, n)", 2, 2, [0, 1, 9]),
        ("y = SequenceInsert(x, k, n)", 2, 3, None),
        ("y = SequenceErase(x, n)", 3, -3, [1, 2]),
        ("y = SequenceErase(x, n)", 2, 2, None),
        ("y = SequenceErase(x)", 0, 0, None),
        ("y = SequenceAt(x, n)", 2, -1, 1),
        ("y = SequenceAt(x, n)", 2, -3, None),
    ],
)
def test_positions(body, length, position, expected):
    constants = {"k": floats(9), "n": np.int32(position)}
    session = load(taking(sequence(tensor()), body, constants=constants))
    inputs = {"x": [floats(item) for item in range(length)]}
    if expected is None:
        with pytest.raises(errors.InvalidArgument, match="out of range for a sequence"):
            session.run(None, inputs)
    else:
        np.testing.assert_array_equal(session.run(None, inputs)[0], expected)


@pytest.mark.parametrize(
    ("split", "keepdims", "cuts"),
    [(None, 1, 5), (None, 0, 5), (2, 0, [2, 4]), (9, 1, 1), ([1, 0, 4], 1, [1, 1])],
)
def test_split_to_sequence(split, keepdims, cuts, device):
    x = normal(2, 5, 3)
    expected = np.split(x, cuts, axis=1)
    if split is None and not keepdims:
        expected = [part[:, 0] for part in expected]
    constants = {"last": ints(-1)} | ({} if split is None else {"s": ints(split)})
    inputs = "x" if split is None else "x, s"
    body = (
        f"y = SplitToSequence<axis = -2, keepdims = {keepdims}>({inputs}) z = SequenceAt(y, last)"
    )
    (parts,) = load(make_model(body, {"x": x}, constants), device).run(None, {"x": x})
    assert plain(parts) == plain(expected)

    session = load(make_model(body, {"x": x}, constants, outputs="z"), device)
    assert "SplitToSequence" not in operators_run(session)
    assert_close(session.run(None, {"x": x})[0], expected[-1])


@pytest.mark.parametrize("split", [0, -1, [2, 2], [6, -1], [[5]]])
def test_bad_split_is_refused(split):
    inputs = {"x": normal(5), "s": ints(split)}
    with pytest.raises(errors.InvalidArgument, match="split"):
        load(make_model("y = SplitToSequence(x, s)", inputs)).run(None, inputs)


@pytest.mark.parametrize(("axis", "stacks"), [(0, 0), (-1, 0), (1, 1), (-1, 1), (-3, 1)])
def test_concat_from_sequence(axis, stacks, device):
    a, b = normal(2, 3), normal(2, 3)
    expected = (np.stack if stacks else np.concatenate)([a, b], axis)
    body = f"y = ConcatFromSequence<axis = {axis}, new_axis = {stacks}>(x)"
    assert_close(load(taking(sequence(tensor()), body)).run(None, {"x": [a, b]})[0], expected)

    session = load(make_model("x = SequenceConstruct(a, b) " + body, {"a": a, "b": b}), device)
    assert "ConcatFromSequence" not in operators_run(session)
    assert_close(session.run(None, {"a": a, "b": b})[0], expected)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [([], "is empty"), ([(2, 3), (2, 4)], "cannot join"), ([(2, 3), (2,)], "cannot join")],
)
def test_bad_concat_is_refused(shapes, message):
    session = load(taking(sequence(tensor()), "y = ConcatFromSequence<axis = 0>(x)"))
    with pytest.raises(errors.InvalidArgument, match=message):
        session.run(None, {"x": [normal(*shape) for shape in shapes]})


def test_command(tmp_path):
    def tenon(*arguments):
        command = [sys.executable, "-m", "tenon", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)

    onnx.save(taking(sequence(tensor(shape=[3])), opset=99), tmp_path / "takes.onnx")
    onnx.save(make_model("y = SplitToSequence(x)", {"x": normal(2)}), tmp_path / "gives.onnx")
    np.save(tmp_path / "x.npy", normal(2))
    inspected = tenon("inspect", "takes.onnx")
    assert "x  sequence of float32[3]" in inspected.stdout
    assert inspected.stderr.startswith("tenon: warning: the model uses opset 99")
    assert "a .npy file cannot hold" in tenon("run", "takes.onnx", "-i", "x.npy").stderr
    assert tenon("run", "gives.onnx", "-i", "x.npy").stdout.startswith("y  a sequence of 2")
    assert "a .npy file cannot hold" in tenon("run", "gives.onnx", "-i", "x.npy", "-o", "o").stderr
    assert not (tmp_path / "o").exists()
