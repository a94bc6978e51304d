"""One-node models for the sweep of operators, over types, ranks, and short and long axes.

The element-wise ones come from Tenon's registry and the standard's schemas. The others come in
families that share their layouts. Each case has about a given number of elements.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from tenon import _core

OPSET = 22
TYPES = {
    "float": np.float32,
    "double": np.float64,
    "int64": np.int64,
    "int32": np.int32,
    "uint8": np.uint8,
    "bool": np.bool_,
}
#: The GPU is swept in this one too.
ALL_TYPES = {"float16": np.float16, **TYPES}
#: Larger arrays repeat so many draws, which is far quicker than drawing them all. It is a prime.
MOST_DRAWS = 1_000_003
Array = NDArray[Any]
#: Makes an array of the case's type.
Maker = Callable[..., Array]
#: A label, the inputs, and the attributes. An input in a list is a constant, and None is left out.
Form = tuple[str, list[Any], dict[str, Any]]


@dataclass
class Case:
    operator: str
    type: str
    form: str
    model: bytes
    feed: dict[str, Array]


def ints(*values: Any) -> list[Array]:
    return [np.array(values, np.int64)]


def places(limit: int, *shape: int) -> Array:
    return np.random.default_rng(1).integers(0, limit, shape)


def axis_layouts(n: int) -> dict[str, tuple[tuple[int, ...], int]]:
    side = math.isqrt(n)
    return {
        "one row": ((n,), 0),
        "rows": ((side, side), 1),
        "short rows": ((n // 3, 3), 1),
        "columns": ((side, side), 0),
        "few columns": ((n // 3, 3), 0),
        "short middle": ((1, 3, n // 3), 1),
    }


def image_layouts(n: int) -> dict[str, tuple[int, ...]]:
    return {f"{c} channels": (1, c, *[math.isqrt(n // c) // 4 * 4] * 2) for c in (1, 3, 64)}


def elementwise(name: str, new: Maker, n: int) -> Iterator[Form]:
    schema = onnx.defs.get_schema(name, OPSET)
    attributes: dict[str, dict[str, Any]] = {
        "BitShift": {"direction": "RIGHT"},
        "Mod": {"fmod": int(new().dtype.kind == "f")},
    }
    given = attributes.get(name, {})
    if name == "Cast":
        for target, dtype in TYPES.items():
            if dtype != new().dtype:
                yield (
                    f"to {target}",
                    [new(n)],
                    {"to": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))},
                )
    elif name == "Where":
        yield "whole", [places(2, n) > 0, new(n), new(n)], {}
    elif name == "Clip":
        yield "whole", [new(n), [new() // 2], [new()]], {}
    elif schema.max_input == 1:
        yield "whole", [new(n) + (name == "Acosh")], given
    else:
        yield "whole", [new(n), new(n)], given
        yield "by a scalar", [new(n), [new()]], given
        yield "by a short row", [new(n // 3, 3), new(3)], given
        yield "by a short column", [new(n // 3, 3), new(n // 3, 1)], given


def along_an_axis(name: str, new: Maker, n: int) -> Iterator[Form]:
    for label, (shape, axis) in axis_layouts(n).items():
        x = new(*shape)
        if name.startswith("Reduce"):
            yield label, [np.ones_like(x) if name == "ReduceProd" else x, ints(axis)], {}
        elif name == "CumSum":
            yield label, [x, [np.array(axis)]], {}
        elif name == "TopK":
            yield label, [x, ints(min(shape[axis] - 1, 10))], {"axis": axis}
        elif name == "Concat":
            yield label, [x, x], {"axis": axis}
        elif name == "Slice":
            yield label, [x, ints(1), ints(n), ints(axis)], {}
        elif name == "Pad":
            yield label, [x, ints(1, 1), None, ints(axis)], {}
        elif name == "Tile":
            yield label, [x, ints(*[1 + (each == axis) for each in range(len(shape))])], {}
        elif name == "Gather":
            yield label, [x, places(shape[axis], shape[axis])], {"axis": axis}
        elif name == "GatherElements":
            yield label, [x, places(shape[axis], *shape)], {"axis": axis}
        elif name == "ScatterElements":
            yield label, [x, places(shape[axis], *shape), x], {"axis": axis, "reduction": "add"}
        elif name == "Compress":
            yield label, [x, places(2, shape[axis]) > 0], {"axis": axis}
        else:
            yield label, [x], {"axis": axis}


def on_images(name: str, new: Maker, n: int) -> Iterator[Form]:
    for label, shape in image_layouts(n).items():
        x, channels = new(*shape), shape[1]
        if name.endswith("Pool") and not name.startswith("Global"):
            for size, stride in [(2, 2), (3, 1), (9, 1)]:
                window = {"kernel_shape": [size] * 2, "strides": [stride] * 2}
                yield f"{size}x{size}, {label}", [x], window | {"pads": [(size - 1) // 2] * 4}
        elif name == "Conv":
            yield label, [x, [new(8, channels, 3, 3)]], {"pads": [1] * 4}
            yield f"depthwise, {label}", [x, [new(channels, 1, 5, 5)]], {"group": channels}
        elif name == "ConvTranspose":
            yield label, [x, [new(channels, 4, 2, 2)]], {"strides": [2, 2]}
        elif name == "Resize":
            for mode in ("nearest", "linear"):
                yield (
                    f"{mode}, {label}",
                    [x, None, [np.array([1, 1, 2, 2], np.float32)]],
                    {"mode": mode},
                )
        elif name == "GridSample":
            grid = np.random.default_rng(1).uniform(-1, 1, (1, *shape[2:], 2))
            yield label, [x, grid.astype(x.dtype if x.dtype.kind == "f" else np.float32)], {}
        elif name == "Transpose":
            yield f"to last, {label}", [x], {"perm": [0, 2, 3, 1]}
            yield f"from last, {label}", [new(*shape[2:], channels)], {"perm": [2, 0, 1]}
        elif name.endswith("Normalization"):
            yield label, [x, *[[new(channels)]] * (4 if name[0] == "B" else 2)], {}
        else:
            attributes = {"LRN": {"size": 5}, "SpaceToDepth": {"blocksize": 2}}
            yield label, [x], attributes.get(name, {})


def others(name: str, new: Maker, n: int) -> Iterator[Form]:
    side = math.isqrt(n) // 3
    forms: dict[str, Callable[[], list[Form]]] = {
        "MatMul": lambda: [
            ("square", [new(side, side), new(side, side)], {}),
            ("by weights", [new(side, side), [new(side, side)]], {}),
            ("one row", [new(1, 3 * side), [new(3 * side, 3 * side)]], {}),
            ("many small", [new(n // 64, 4, 4), new(n // 64, 4, 4)], {}),
        ],
        "LayerNormalization": lambda: [
            (f"rows of {size}", [new(n // size, size), [new(size)]], {}) for size in (4, 500)
        ],
        "Range": lambda: [("whole", [new() * 0, new() * 0 + n, new() * 0 + 1], {})],
        "Expand": lambda: [("short rows", [new(n // 3, 1), ints(1, 3)], {})],
        "Trilu": lambda: [("square", [new(3 * side, 3 * side)], {})],
        "NonZero": lambda: [("square", [new(3 * side, 3 * side) * (places(2, 3 * side) > 0)], {})],
        "GatherND": lambda: [("elements", [new(side, side), places(side, n, 2)], {})],
        "ScatterND": lambda: [
            ("elements", [new(n), places(n, n, 1), new(n)], {"reduction": "add"})
        ],
        "OneHot": lambda: [("of 10", [places(10, n // 10), ints(10), [new(2)]], {})],
        "Col2Im": lambda: [
            ("3x3", [new(1, 9, side * side), ints(side + 2, side + 2), ints(3, 3)], {})
        ],
    }
    yield from forms[name]()


FAMILIES: dict[Callable[[str, Maker, int], Iterator[Form]], str] = {
    along_an_axis: """ReduceSum ReduceMean ReduceProd ReduceMax ReduceL2 ReduceLogSumExp ArgMax TopK
        CumSum Softmax LogSoftmax LpNormalization Concat Slice Pad Tile Gather GatherElements
        ScatterElements Compress""",
    on_images: """MaxPool AveragePool GlobalAveragePool GlobalMaxPool Conv ConvTranspose Resize
        GridSample Transpose BatchNormalization InstanceNormalization LRN SpaceToDepth""",
    others: """MatMul LayerNormalization Range Expand Trilu NonZero GatherND ScatterND OneHot
        Col2Im""",
}


@cache
def families() -> dict[str, Callable[[str, Maker, int], Iterator[Form]]]:
    formulas = {
        each.name: elementwise
        for each in _core.supported_operators()
        if each.form == _core.Form.elementwise and onnx.defs.has(each.name, OPSET)
    }
    return formulas | {name: family for family, names in FAMILIES.items() for name in names.split()}


def case_of(name: str, kind: str, form: Form) -> Case:
    label, inputs, attributes = form
    names = ["" if each is None else f"x{index}" for index, each in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feed = {key: np.asarray(each) for key, each in given.items() if key and type(each) is not list}
    outputs = ["y", "z"][: onnx.defs.get_schema(name, OPSET).min_output]
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, **attributes)],
        name,
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for key, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(key) for key in outputs],
        [
            numpy_helper.from_array(np.asarray(x[0]), key)
            for key, x in given.items()
            if type(x) is list
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
    return Case(name, kind, label, model.SerializeToString(), feed)


def cases_of(name: str, kind: str, elements: int) -> Iterator[Case]:
    """None if the standard does not give the operator that type."""
    generator = np.random.default_rng(0)
    dtype = np.dtype(ALL_TYPES[kind])

    def new(*shape: int) -> Array:
        count = min(math.prod(shape), MOST_DRAWS)
        if dtype.kind == "f":
            return np.resize(generator.uniform(0.1, 0.9, count).astype(dtype), shape)
        draws = generator.integers(dtype.kind != "b", 2 if dtype.kind == "b" else 7, count)
        return np.resize(draws.astype(dtype), shape)

    schema = onnx.defs.get_schema(name, OPSET)
    data = schema.inputs[{"Where": 1, "OneHot": 2}.get(name, 0)]
    if f"tensor({kind})" in data.types:
        for form in families()[name](name, new, elements):
            yield case_of(name, kind, form)
