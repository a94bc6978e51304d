"""Every encoding that protobuf allows for a model gives that model. The onnx package judges."""

import random
import struct

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, TensorProto, TypeProto, helper, numpy_helper

import tenon
from graphs import floats, ints, load, make_model, normal
from tenon import errors

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)


def varint(number, spare_bytes=0):
    number %= 2**64
    digits = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    digits += [0] * min(spare_bytes, 10 - len(digits))
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])


def tag(number, wire):
    return varint(number << 3 | wire)


def delimited(number, payload):
    return tag(number, DELIMITED) + varint(len(payload)) + payload


def group(number, payload):
    return tag(number, GROUP_START) + payload + tag(number, GROUP_END)


UNKNOWN_FIELDS = [
    tag(100, VARINT) + varint(-1),
    tag(101, FIXED64) + bytes(8),
    tag(2**29 - 1, FIXED32) + bytes(4),
    delimited(19500, b"reserved"),
    delimited(102, b"\xff"),
    group(103, delimited(1, b"\xff") + group(7, tag(2, VARINT) + b"\1")),
]


class Scrambler:
    """Writes a message in one of its many encodings, with the named liberties."""

    def __init__(self, seed, liberties):
        self.random = random.Random(seed)
        self.liberties = liberties

    def takes(self, liberty):
        return liberty in self.liberties and self.random.random() < 0.6

    def encode(self, message):
        return b"".join(self.records(message))

    def records(self, message):
        lists = [self.field_records(field, value) for field, value in message.ListFields()]
        if self.takes("unknown"):
            lists.insert(self.random.randint(0, len(lists)), [self.random.choice(UNKNOWN_FIELDS)])
        # The records of one field keep their order.
        turns = [index for index, records in enumerate(lists) for _ in records]
        if self.takes("order"):
            self.random.shuffle(turns)
        return [lists[index].pop(0) for index in turns]

    def field_records(self, field, value):
        is_list = not hasattr(value, "ListFields") and not np.isscalar(value)
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            if is_list:
                return [delimited(field.number, self.encode(item)) for item in value]
            records = self.records(value)
            cut = self.random.randint(0, len(records))
            pieces = [records[:cut], records[cut:]] if self.takes("pieces") else [records]
            own = [delimited(field.number, b"".join(piece)) for piece in pieces]
            return self.overridden(field) + own
        if not is_list:
            return [*self.overridden(field), self.scalar(field, value)]
        records, values = [], list(value)
        while values:
            count = self.random.choice([1, 2, len(values)]) if self.takes("packing") else 0
            if count and not isinstance(values[0], str | bytes):
                payload = b"".join(self.payload(field, item)[1] for item in values[:count])
                records += [delimited(field.number, b""), delimited(field.number, payload)]
            else:
                records += [self.scalar(field, item) for item in values[: max(count, 1)]]
            values = values[max(count, 1) :]
        return records

    def overridden(self, field):
        """An earlier value of the field, or of another member of its oneof."""
        if not self.takes("repeats"):
            return []
        if field.containing_oneof:
            field = self.random.choice([f for f in field.containing_oneof.fields if f != field])
            if field.type == FieldDescriptor.TYPE_MESSAGE:
                return [delimited(field.number, b"")]
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            return []
        is_text = field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)
        return [self.scalar(field, b"earlier" if is_text else 1)]

    def payload(self, field, value):
        if isinstance(value, str | bytes):
            data = value.encode() if isinstance(value, str) else value
            return DELIMITED, varint(len(data), self.takes("long numbers")) + data
        if field.type == FieldDescriptor.TYPE_FLOAT:
            return FIXED32, struct.pack("<f", value)
        if field.type == FieldDescriptor.TYPE_DOUBLE:
            return FIXED64, struct.pack("<d", value)
        if field.type == FieldDescriptor.TYPE_INT32 and self.takes("long numbers"):
            value %= 2**32
        return VARINT, varint(value, 9 * self.takes("long numbers"))

    def scalar(self, field, value):
        wire, data = self.payload(field, value)
        return tag(field.number, wire) + data


def listed(name, array):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor(name, element_type, array.shape, array.ravel())


@pytest.fixture
def rich_model():
    """It has every kind of message that Tenon reads."""
    body = """a = MatMul(x, w) b = local.F<k = 0.5>(a) t = Transpose<perm = [1, 0]>(b)
              c = Constant<value = float[2] {1, -2}>() f = Constant<value_floats = [3.0, 4.0]>()
              y = If(flag) <then_branch = g () => (float[40,2] r) { r = Sum(t, c, f, s) },
                            else_branch = g () => (float[40,2] r) { r = Neg(t) }>
              z = SequenceAt(items, zero) e = Optional<type = float[3]>() h = OptionalHasElement(e)
              i = Identity(small) j = Identity(wide) k = Identity(words) l = Identity(exact)"""
    inputs = {"x": normal(2, 30), "flag": np.array(True)}
    model = make_model(body, inputs, {"zero": ints(0)}, "y z h i j k l", shapes="batch")
    graph = model.graph
    graph.input.append(helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, [1]))
    graph.initializer.extend(
        [
            listed("w", normal(30, 40)),
            listed("small", np.array([-3, 100], np.int8)),
            listed("wide", ints([-(2**40), 5])),
            listed("exact", np.array([0.1, -7])),
            helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b""]),
        ]
    )
    sparse = helper.make_sparse_tensor(listed("s", floats([9])), listed("", ints([1])), [2])
    graph.sparse_initializer.append(sparse)
    model.opset_import.append(helper.make_opsetid("local", 1))
    function = """<domain: "local", opset_import: ["": 20]>
                  F<k: float = 0.1>(p) => (q) { q = LeakyRelu<alpha: float = @k>(p) }"""
    model.functions.append(onnx.parser.parse_function(function))
    helper.set_model_props(model, {"author": "nobody"})
    return model, inputs | {"items": [floats([7])]}


def behaviour_of(source, inputs):
    session = load(source)
    arguments = session.get_inputs() + session.get_outputs()
    return (
        [(each.name, each.type, each.shape) for each in arguments],
        session.get_modelmeta().custom_metadata_map,
        [(each.dtype, each.tolist()) for each in session.run(None, inputs)],
    )


def parsed(data):
    model = ModelProto.FromString(data)
    model.DiscardUnknownFields()
    return model


LIBERTIES = ["order", "packing", "pieces", "repeats", "unknown", "long numbers"]


@pytest.mark.parametrize("liberties", [[each] for each in LIBERTIES] + [LIBERTIES], ids=str)
def test_any_encoding_gives_the_same_model(rich_model, liberties, tmp_path):
    model, inputs = rich_model
    expected = behaviour_of(model, inputs)
    for seed in range(8):
        data = Scrambler(seed, liberties).encode(model)
        assert data != model.SerializeToString()
        assert parsed(data) == model
        assert behaviour_of(data, inputs) == expected
    (tmp_path / "m.onnx").write_bytes(data)
    assert behaviour_of(tmp_path / "m.onnx", inputs) == expected
    tenon.convert(tmp_path / "m.onnx", tmp_path / "out.onnx")
    assert behaviour_of(tmp_path / "out.onnx", inputs) == expected


def test_two_files_joined_are_one_model():
    first, second = make_model("a = Abs(x)", {"x": normal(2)}, outputs=""), ModelProto()
    second.graph.CopyFrom(make_model("y = Neg(a)", {}).graph)
    joined = first.SerializeToString() + second.SerializeToString()
    assert len(parsed(joined).graph.node) == 2
    np.testing.assert_array_equal(load(joined).run(None, {"x": floats([-1, 2])})[0], [-1, -2])


def test_alternative_that_was_overridden_leaves_nothing():
    """The tensor type comes twice, but its first shape is lost to the sequence in between."""
    tensor = TypeProto(tensor_type={"elem_type": TensorProto.FLOAT})
    types = [helper.make_tensor_type_proto(TensorProto.FLOAT, [5]), TypeProto(sequence_type={})]
    declared = b"".join(each.SerializeToString() for each in [*types, tensor])
    data = make_model("y = Neg(x)", {}).SerializeToString()
    data += delimited(7, delimited(11, delimited(1, b"x") + delimited(2, declared)))
    assert parsed(data).graph.input[0].type == tensor
    assert load(data).run(None, {"x": normal(2, 3)})[0].shape == (2, 3)


@pytest.mark.parametrize("shift", range(8))
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64"])
def test_unaligned_weights(dtype, shift, tmp_path):
    x, w = (normal(2, 64) * 2).round().astype(dtype), (normal(64, 64) * 2).round().astype(dtype)
    model = make_model("y = MatMul(x, w) z = Add(w, w) g = Gather(w, i)", {"x": x, "i": ints([3])},
                       {"w": w}, "y z g")  # fmt: skip
    model.producer_name = "p" * (shift + 1)
    onnx.save(model, tmp_path / "m.onnx")
    found = load(tmp_path / "m.onnx").run(None, {"x": x, "i": ints([3])})
    for result, expected in zip(found, [x @ w, w + w, w[[3]]], strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("seed", range(4))
def test_kind_of_an_attribute_picks_its_field(seed):
    """A writer for proto3 may leave a zero out, and another may write every field."""
    model = make_model("a = LeakyRelu(x) y = Softmax(a)", {"x": normal(2, 3)})
    alpha = AttributeProto(name="alpha", type=AttributeProto.FLOAT, f=0.5, i=0, s=b"", t={})
    model.graph.node[0].attribute.append(alpha)
    model.graph.node[1].attribute.append(AttributeProto(name="axis", type=AttributeProto.INT))
    plain = make_model(
        "a = LeakyRelu<alpha = 0.5>(x) y = Softmax<axis = 0>(a)", {"x": normal(2, 3)}
    )
    inputs = {"x": normal(2, 3)}
    data = Scrambler(seed, ["order"]).encode(model)
    assert behaviour_of(data, inputs) == behaviour_of(plain, inputs)


def test_raw_data_comes_before_a_list():
    tensor = numpy_helper.from_array(normal(2000), "y")
    encoded = tensor.SerializeToString() + delimited(4, bytes(8000))
    data = make_model("", {}).SerializeToString() + delimited(7, delimited(5, encoded))
    expected = numpy_helper.to_array(parsed(data).graph.initializer[0])
    np.testing.assert_array_equal(load(data).run(None, {})[0], expected)


def test_tensor_file_in_any_encoding(tmp_path):
    onnx.save(make_model("y = Neg(x)", {"x": normal(2, 3)}), tmp_path / "m.onnx")
    array = normal(2, 3)
    for seed in range(8):
        (tmp_path / "x.pb").write_bytes(Scrambler(seed, LIBERTIES).encode(listed("x", array)))
        found = tenon.read_inputs(tmp_path / "m.onnx", tmp_path / "x.pb")
        np.testing.assert_array_equal(found["x"], array)


def with_attribute_bytes(damage):
    """They are the second attribute of a further node."""
    node = delimited(5, delimited(1, b"a")) + delimited(5, damage)
    return make_model("y = Neg(x)", {}).SerializeToString() + delimited(7, delimited(1, node))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (b"\0\0", "0 is no field's tag"),
        (tag(100, 6), "806 is no field's tag"),
        (tag(3, VARINT) + b"\x80", "a number does not end"),
        (tag(3, VARINT) + b"\x80" * 10 + b"\0", "a number does not end"),
        (tag(2, FIXED32) + b"abc", "a field needs 4 bytes, and 3 are left"),
        (tag(1, DELIMITED) + varint(2**32 + 1) + b"a", "needs 4294967297 bytes"),
        (tag(100, GROUP_START), "a group does not end"),
        (tag(100, GROUP_END), "a group ends that has not begun"),
        (tag(100, GROUP_START) + tag(101, GROUP_END), "a group ends that has not begun"),
        (delimited(7, b"abcde"), "floats has the wrong encoding"),
        (delimited(8, b"\1\x80"), "ints has the wrong encoding"),
    ],
)
def test_what_protobuf_refuses_is_refused_with_its_place(damage, reason):
    data = with_attribute_bytes(damage)
    with pytest.raises(DecodeError):
        parsed(data)
    place = r"at byte \d+, in graph\.node\[0\]\.attribute\[1\]: .*"
    with pytest.raises(errors.InvalidProtobuf, match=place + reason):
        load(data)


def test_known_field_of_another_wire_type_is_refused():
    """Protobuf would skip it as unknown, and the node would quietly take its default."""
    with pytest.raises(errors.InvalidProtobuf, match="f has the wrong encoding"):
        load(with_attribute_bytes(tag(2, VARINT) + b"\1"))
