"""A model of one operator, and the same model with one of its type parameters changed."""

import copy
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

#: The attributes that name the type of an output.
TYPE_ATTRIBUTES = ["to", "dtype", "output_dtype", "output_datatype", "output_type"]


def dtype_named(name):
    """For a type as a schema writes it, whatever is wrapped around the tensor."""
    element = name.rsplit("(", 1)[1].rstrip(")")
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(element.upper()))


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def name_of(value_type):
    """A TypeProto, as a schema writes it."""
    kind = value_type.WhichOneof("value")
    if kind == "tensor_type":
        return f"tensor({TensorProto.DataType.Name(value_type.tensor_type.elem_type).lower()})"
    if kind == "map_type":
        key = TensorProto.DataType.Name(value_type.map_type.key_type).lower()
        return f"map({key}, {name_of(value_type.map_type.value_type)[7:-1]})"
    word = "seq" if kind == "sequence_type" else "optional"
    return f"{word}({name_of(getattr(value_type, kind).elem_type)})"


def tensor_type_in(value_type):
    kind = value_type.WhichOneof("value")
    inner = getattr(value_type, kind)
    return inner if kind == "tensor_type" else tensor_type_in(inner.elem_type)


def is_integer(dtype):
    return "int" in dtype.name


def is_float(dtype):
    return "float" in dtype.name


def each(value, change):
    """Applies `change` to an array, or to those in a sequence or an optional."""
    if isinstance(value, list):
        return [change(item) for item in value]
    return None if value is None else change(value)


def nearest(array, dtype):
    """Numbers like these, of their own type, that `dtype` can hold too."""
    with np.errstate(all="ignore"):
        numbers = np.nan_to_num(array.astype(np.float64))
        if is_float(dtype):
            limits = ml_dtypes.finfo(dtype)
            held = np.clip(array.astype(np.float64), float(limits.min), float(limits.max))
            held = held if limits.bits > 8 else np.clip(numbers, limits.min, limits.max)
            return held.astype(dtype).astype(array.dtype)
        if is_float(array.dtype) and np.abs(numbers).max(initial=0) < 3:
            numbers = numbers * 2
        low, high = (0, 1) if dtype.kind == "b" else (0, 9)
        if is_integer(dtype):
            low, high = max(ml_dtypes.iinfo(dtype).min, -100), min(ml_dtypes.iinfo(dtype).max, 100)
        if is_integer(array.dtype) and dtype.name in ("int32", "int64"):
            low, high = -(2**31), 2**31 - 1
        numbers = np.abs(numbers) if low == 0 else numbers
        return (np.clip(np.rint(numbers), low, high) + 0.0).astype(array.dtype)


def convert(array, dtype):
    """The numbers in `dtype`. Zero is the empty string, since both are what operators fill with."""
    with np.errstate(all="ignore"):
        if dtype.kind == "O":
            return np.vectorize(lambda n: f"{int(n) or ''}", otypes=[object])(array)
        if dtype.kind == "c":
            return np.asarray(array.astype(np.float64) * (1 + 2j), dtype)
        wide = np.int64 if dtype.kind in "iu" else np.float64
        return array.astype(wide).astype(dtype)


def schema_of(model):
    node = model.graph.node[0]
    return onnx.defs.get_schema(node.op_type, domain=node.domain)


def bindings(model):
    """Each input and output of the graph, with the type parameter of its place in the node."""
    node, schema = model.graph.node[0], schema_of(model)
    for values, names, formals in (
        (model.graph.input, node.input, schema.inputs),
        (model.graph.output, node.output, schema.outputs),
    ):
        for value in values:
            # A value that only a branch reads is what that branch gives.
            if value.name not in names:
                yield value, schema.outputs[0].type_str
                continue
            place = min(list(names).index(value.name), len(formals) - 1)
            yield value, formals[place].type_str


@dataclass
class Example:
    """A graph of one node, and its inputs."""

    model: onnx.ModelProto
    feed: dict

    def types(self):
        return {(parameter, name_of(value.type)) for value, parameter in bindings(self.model)}

    def text(self, name, default):
        given = [a.s.decode() for a in self.model.graph.node[0].attribute if a.name == name]
        return given[0] if given else default

    def with_weights(self):
        """The same, with every plain tensor but the first as a constant."""
        model, feed = copy.deepcopy(self.model), dict(self.feed)
        for value in list(model.graph.input)[1:]:
            if value.type.HasField("tensor_type"):
                model.graph.initializer.append(
                    numpy_helper.from_array(feed.pop(value.name), value.name)
                )
                model.graph.input.remove(value)
        return Example(model, feed)

    def retyped(self, parameters, dtype):
        """This example on values that `dtype` holds, and its twin in `dtype`."""
        plain = Example(copy.deepcopy(self.model), dict(self.feed))
        twin = Example(copy.deepcopy(self.model), dict(self.feed))
        for value, parameter in bindings(twin.model):
            if parameter not in parameters:
                continue
            tensor_type_in(value.type).elem_type = number_of(dtype)
            if value.name in self.feed:
                plain.feed[value.name] = each(self.feed[value.name], lambda x: nearest(x, dtype))
                twin.feed[value.name] = each(plain.feed[value.name], lambda x: convert(x, dtype))
        if schema_of(self.model).outputs[0].type_str in parameters:
            _retype_attributes(plain.model.graph.node[0], twin.model.graph.node[0], dtype)
        _state_output_type(twin.model, parameters, dtype)
        return plain, twin


def _retype_attributes(plain, twin, dtype):
    for old, new in zip(plain.attribute, twin.attribute, strict=True):
        if old.HasField("t") and old.t.data_type == TensorProto.FLOAT:
            held = nearest(numpy_helper.to_array(old.t), dtype)
            old.t.CopyFrom(numpy_helper.from_array(held))
            new.t.CopyFrom(numpy_helper.from_array(convert(held, dtype)))
        for value in [*new.g.input, *new.g.output]:
            if tensor_type_in(value.type).elem_type == TensorProto.FLOAT:
                tensor_type_in(value.type).elem_type = number_of(dtype)


def _state_output_type(model, parameters, dtype):
    node, schema = model.graph.node[0], schema_of(model)
    follows_inputs = any(formal.type_str in parameters for formal in schema.inputs)
    changes_output = schema.outputs[0].type_str in parameters
    stated = [name for name in TYPE_ATTRIBUTES if name in schema.attributes and changes_output]
    if not follows_inputs and not changes_output and "stash_type" in schema.attributes:
        stated = ["stash_type"]
    if follows_inputs and not changes_output:
        # An output whose type would otherwise follow the input's keeps the one it had.
        stated = [name for name in ("dtype", "output_dtype") if name in schema.attributes]
        number = tensor_type_in(model.graph.output[0].type).elem_type
        dtype = helper.tensor_dtype_to_np_dtype(number)
    for name in stated:
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(name, number_of(dtype))])
