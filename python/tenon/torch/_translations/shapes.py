"""Views, copies, and tensors that are made from nothing."""

import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph, Operand
from tenon.torch._sizes import expression_of, is_dense, memory_order
from tenon.torch._translations.table import rewrites, translates


@translates(
    "view", "_unsafe_view", "squeeze", "unsqueeze", "view_copy", "squeeze_copy", "unsqueeze_copy"
)
def reshape(graph: Graph, out: Tensor, x: Operand, how: Any = None) -> str:
    if isinstance(how, torch.dtype):
        raise UnsupportedFormError
    return graph.reshape(x, out.shape)


@translates("alias", "lift_fresh_copy", "clone")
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
    return graph.transpose(x, [axis % max(out.ndim, 1) for axis in order])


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
    x: Tensor,
    axis: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> str:
    if [*map(expression_of, out.shape)] == [*map(expression_of, x.shape)]:
        return graph.read(x)
    bounds = [0 if start is None else start, 2**63 - 1 if end is None else end, axis, step]
    # The reshape tells Tenon the size in the terms that PyTorch has found for it.
    return graph.reshape(
        graph.add("Slice", x, *(graph.sizes([each]) for each in bounds)), out.shape
    )


@translates("select")
def select(graph: Graph, out: Tensor, x: Tensor, axis: int, index: Any) -> str:
    start = index + x.shape[axis] if index < 0 else index
    return str(cut(graph, out, x, axis, start, start + 1))


@translates("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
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
    if x.ndim == 0 or not axes:
        return graph.read(x)
    bounds = [[-1] * len(axes), [-(2**63)] * len(axes), axes, [-1] * len(axes)]
    return graph.add("Slice", x, *map(graph.sizes, bounds))


@translates("constant_pad_nd")
def pad(graph: Graph, out: Tensor, x: Tensor, amounts: list[Any], value: Any = 0) -> str:
    if not amounts:
        return graph.read(x)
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
    counted = graph.count_to(out.shape[0])
    if len(bounds) > 1:
        dtype = torch.float64 if out.is_floating_point() else torch.int64
        step = graph.cast(bounds[2] if len(bounds) > 2 else 1, dtype)
        counted = graph.add(
            "Add", graph.add("Mul", graph.cast(counted, dtype), step), graph.cast(bounds[0], dtype)
        )
    return graph.cast(counted, out.dtype)


@translates("linspace", "logspace", is_value_only=True)
def require_floats(graph: Graph, out: Tensor, *_args: Any, **_placement: Any) -> Any:
    """PyTorch's decompositions round integers otherwise than its kernels do."""
    if not out.is_floating_point():
        raise UnsupportedFormError(f"on {out.dtype}")
    return NotImplemented


@rewrites("select_scatter")
def replace_item(x: Tensor, item: Tensor, axis: int, index: Any) -> Tensor:
    start = index + x.shape[axis] if index < 0 else index
    return x.slice_scatter(item.unsqueeze(axis), axis, start, start + 1)


@rewrites("slice_scatter")
def replace_slice(
    x: Tensor, part: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    part = part.to(x.dtype)
    aten = torch.ops.aten
    if step != 1:
        places = aten.slice(torch.arange(x.shape[axis], device=x.device), 0, start, end, step)
        return x.index_copy(axis, places, part)
    before = aten.slice(x, axis, 0, start or 0)
    return torch.cat(
        [before, part, aten.slice(x, axis, before.shape[axis] + part.shape[axis])], axis
    )


def _places_of(shape: list[Any], strides: list[Any], like: Tensor) -> Tensor:
    """For each element of a view, how far it lies from the first."""
    places = torch.zeros((), dtype=torch.int64, device=like.device)
    for size, stride in zip(shape, strides, strict=True):
        places = places[..., None] + torch.arange(size, device=like.device) * stride
    return places


@rewrites("unfold", "unfold_copy")
def windows(x: Tensor, axis: int, size: Any, step: Any) -> Tensor:
    if x.ndim == 0:
        return x.reshape(1)[:size]
    axis %= x.ndim
    places = _places_of([(x.shape[axis] - size) // step + 1, size], [step, 1], x)
    return (
        x.index_select(axis, places.flatten()).unflatten(axis, places.shape).movedim(axis + 1, -1)
    )


def _diagonal_places(x: Tensor, offset: int, first: int, second: int) -> tuple[Tensor, Tensor]:
    rows, columns = x.shape[first] + min(offset, 0), x.shape[second] - max(offset, 0)
    places = torch.arange(max(min(rows, columns), 0), device=x.device)
    return places + max(-offset, 0), places + max(offset, 0)


@rewrites("diagonal", "diagonal_copy")
def diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    rows, columns = _diagonal_places(x, offset, first, second)
    return x.movedim((first, second), (-2, -1))[..., rows, columns]


@rewrites("diagonal_scatter")
def replace_diagonal(
    x: Tensor, values: Tensor, offset: int = 0, first: int = 0, second: int = 1
) -> Tensor:
    rows, columns = _diagonal_places(x, offset, first, second)
    result = x.movedim((first, second), (-2, -1)).clone()
    result[..., rows, columns] = values
    return result.movedim((-2, -1), (first, second))


@translates("as_strided")
def require_own_storage(
    graph: Graph, out: Tensor, x: Tensor, _sizes: Any, _strides: Any, offset: Any = None
) -> Any:
    """The view may reach elements of its storage that `x` has not, or in no known place."""
    last = sum((size - 1) * stride for size, stride in zip(out.shape, out.stride(), strict=True))
    if not is_dense(x) or offset is not None or last >= x.numel():
        raise UnsupportedFormError("on a part of a storage")
    return NotImplemented


@rewrites("as_strided")
def restride(x: Tensor, sizes: list[Any], strides: list[Any], _offset: None = None) -> Tensor:
    flat = x.permute(memory_order(x)).reshape(math.prod(x.shape))
    return flat.index_select(0, _places_of(sizes, strides, x).flatten()).reshape(sizes)
