"""Views, copies, and tensors that are made from nothing.

A view may be translated again on another value, so it knows its first argument only as an Operand.
"""

from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph, Operand
from tenon.torch._translations.table import translates

#: The views that keep all elements in their order.
RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "detach", "lift_fresh")


@translates("view", "_unsafe_view", "squeeze", "unsqueeze")
def reshape(graph: Graph, out: Tensor, x: Operand, how: Any = None) -> str:
    if isinstance(how, torch.dtype):
        raise UnsupportedFormError
    return graph.reshape(x, out.shape)


@translates("alias", "lift_fresh", "lift_fresh_copy", "clone")
def same(graph: Graph, out: Tensor, x: Operand, memory_format: Any = None) -> str:
    return graph.read(x)


@translates("detach")
def detach(graph: Graph, out: Tensor, x: Operand) -> str:
    return graph.stop_gradient(x)


@translates("_to_copy")
def convert(graph: Graph, out: Tensor, x: Tensor, **_placement: Any) -> str:
    return graph.cast(x, out.dtype)


@translates("permute")
def permute(graph: Graph, out: Tensor, x: Operand, order: list[int]) -> str:
    return (
        graph.add("Transpose", x, perm=[axis % out.ndim for axis in order])
        if out.ndim > 1
        else graph.read(x)
    )


@translates("transpose", "t")
def transpose(graph: Graph, out: Tensor, x: Operand, first: int = 0, second: int = -1) -> str:
    order = list(range(max(out.ndim, 1)))
    order[first], order[second] = order[second], order[first]
    return str(permute(graph, out, x, order))


@translates("expand")
def expand(graph: Graph, out: Tensor, x: Operand, _sizes: Any, implicit: bool = False) -> str:
    return graph.add("Expand", x, graph.shape(out.shape))


@translates("slice")
def cut(
    graph: Graph,
    out: Tensor,
    x: Operand,
    axis: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> str:
    bounds = [0 if start is None else start, 2**63 - 1 if end is None else end, axis, step]
    # The reshape tells Tenon the size in the terms that PyTorch has found for it.
    return graph.reshape(
        graph.add("Slice", x, *(graph.sizes([each]) for each in bounds)), out.shape
    )


@translates("select")
def select(graph: Graph, out: Tensor, x: Operand, axis: int, index: Any) -> str:
    end = 2**63 - 1 if index == -1 else index + 1
    return str(cut(graph, out, x, axis, index, end))


@translates("split", "split_with_sizes", "unsafe_split")
def split(graph: Graph, out: list[Tensor], x: Operand, _sizes: Any, axis: int = 0) -> list[str]:
    lengths = graph.shape([part.shape[axis] for part in out])
    return graph.add_many("Split", len(out), x, lengths, axis=axis)


@translates("unbind")
def unbind(graph: Graph, out: list[Tensor], x: Operand, axis: int = 0) -> list[str]:
    parts = graph.add_many("Split", len(out), x, graph.sizes([1] * len(out)), axis=axis)
    return [graph.reshape(part, like.shape) for part, like in zip(parts, out, strict=True)]


@translates("cat")
def concatenate(graph: Graph, out: Tensor, parts: list[Tensor], axis: int = 0) -> str:
    # A tensor of shape [0] may stand among those of any shape.
    kept = [graph.cast(each, out.dtype) for each in parts if each.ndim == out.ndim]
    return graph.add("Concat", *kept, axis=axis) if len(kept) > 1 else kept[0]


@translates("repeat")
def repeat(graph: Graph, out: Tensor, x: Tensor, counts: list[Any]) -> str:
    sizes = [1] * (out.ndim - x.ndim) + list(x.shape)
    spaced = graph.reshape(x, [each for size in sizes for each in (1, size)])
    pairs = [each for pair in zip(counts, sizes, strict=True) for each in pair]
    return graph.reshape(graph.add("Expand", spaced, graph.shape(pairs)), out.shape)


@translates("flip")
def flip(graph: Graph, out: Tensor, x: Tensor, axes: list[int]) -> str:
    bounds = [[-1] * len(axes), [-(2**63)] * len(axes), axes, [-1] * len(axes)]
    return graph.add("Slice", x, *map(graph.sizes, bounds))


@translates("constant_pad_nd")
def pad(graph: Graph, out: Tensor, x: Tensor, amounts: list[Any], value: Any = 0) -> str:
    axes = [-1 - index for index in range(len(amounts) // 2)]
    pads = graph.sizes([*amounts[::2], *amounts[1::2]])
    return graph.add("Pad", x, pads, graph.cast(value, x.dtype), graph.sizes(axes))


@translates("tril")
def lower_triangle(graph: Graph, out: Tensor, x: Tensor, diagonal: Any = 0) -> str:
    return graph.add("Trilu", x, graph.cast(diagonal, torch.int64), upper=0)


@translates("triu")
def upper_triangle(graph: Graph, out: Tensor, x: Tensor, diagonal: Any = 0) -> str:
    return graph.add("Trilu", x, graph.cast(diagonal, torch.int64), upper=1)


@translates(
    "empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"
)
@translates("zeros", "zeros_like", "new_zeros", "zero")
def zeros(graph: Graph, out: Tensor, *_sizes: Any, **_placement: Any) -> str:
    return graph.expand(0, out)


@translates("ones", "ones_like", "new_ones")
def ones(graph: Graph, out: Tensor, *_sizes: Any, **_placement: Any) -> str:
    return graph.expand(1, out)


@translates("full", "full_like", "new_full", "scalar_tensor", "fill")
def full(graph: Graph, out: Tensor, *arguments: Any, **_placement: Any) -> str:
    return graph.expand(arguments[-1], out)


@translates("copy")
def copy(
    graph: Graph, out: Tensor, _target: Tensor, source: Any, non_blocking: bool = False
) -> str:
    return graph.expand(source, out)


@translates("arange")
def arange(graph: Graph, out: Tensor, *bounds: Any, **_placement: Any) -> str:
    counted = graph.add("Range", *(graph.cast(each, torch.int64) for each in (0, out.shape[0], 1)))
    if len(bounds) > 1:
        dtype = torch.float64 if out.is_floating_point() else torch.int64
        step = graph.cast(bounds[2] if len(bounds) > 2 else 1, dtype)
        counted = graph.add(
            "Add", graph.add("Mul", graph.cast(counted, dtype), step), graph.cast(bounds[0], dtype)
        )
    return graph.cast(graph.reshape(counted, out.shape), out.dtype)
