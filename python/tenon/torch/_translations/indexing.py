"""Operators that pick or place elements by index."""

import functools
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph, Operand
from tenon.torch._sizes import inverse_of
from tenon.torch._translations.surrogates import with_gradient_of
from tenon.torch._translations.table import rewrites, translates, working_type


def strict_indices(graph: Graph, indices: Operand, size: Any, allowed: int | None = None) -> str:
    """ONNX counts a negative index from the end. Here it is an error, unless it is `allowed`."""
    wide = graph.cast(indices, torch.int64)
    is_wrong = graph.add("Less", wide, graph.cast(0, torch.int64))
    if allowed is not None:
        is_wrong = graph.add(
            "And",
            is_wrong,
            graph.add("Not", graph.add("Equal", wide, graph.cast(allowed, torch.int64))),
        )
    return graph.add("Where", is_wrong, graph.cast(size, torch.int64), wide)


def _with_axis(graph: Graph, x: Tensor) -> str:
    """PyTorch lets a scalar stand for a list of one."""
    return graph.read(x) if x.ndim > 0 else graph.reshape(x, [1])


@translates("embedding")
def embedding(
    graph: Graph,
    out: Tensor,
    table: Tensor,
    indices: Tensor,
    padding: int = -1,
    by_frequency: bool = False,
    sparse: bool = False,
) -> str:
    if by_frequency or sparse:
        raise UnsupportedFormError("with sparse or scale_grad_by_freq")
    checked = strict_indices(graph, indices, table.shape[0])
    rows = graph.add("Gather", table, checked)
    if padding < 0 or not graph.varies(table):
        return rows
    is_padding = graph.add("Equal", checked, graph.cast(padding, torch.int64))
    return graph.add(
        "Where", graph.reshape(is_padding, [*indices.shape, 1]), graph.stop_gradient(rows), rows
    )


@translates("index_select")
def index_select(graph: Graph, out: Tensor, x: Tensor, axis: int, indices: Tensor) -> str:
    shape = x.shape or [1]
    checked = strict_indices(graph, indices, shape[axis])
    return graph.reshape(graph.add("Gather", _with_axis(graph, x), checked, axis=axis), out.shape)


@translates("gather")
def gather(
    graph: Graph, out: Tensor, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool = False
) -> str:
    if sparse_grad:
        raise UnsupportedFormError("with sparse_grad")
    if indices.numel() == 0:
        return graph.expand(0, out)
    checked = strict_indices(graph, _with_axis(graph, indices), (x.shape or [1])[axis])
    gathered = graph.add("GatherElements", _with_axis(graph, x), checked, axis=axis)
    return graph.reshape(gathered, out.shape)


def _place(
    graph: Graph, name: str, data: str, indices: str, updates: str, reduction: str, **axis: int
) -> str:
    """Of the updates that meet, the last one shows. PyTorch gives the gradient to all of them."""
    result = graph.add(name, data, indices, updates, reduction=reduction, **axis)
    if reduction != "none" or not graph.varies(updates):
        return result
    cleared = graph.add(name, data, indices, graph.stop_gradient(updates), **axis)
    surrogate = graph.add(name, cleared, indices, updates, reduction="add", **axis)
    return graph.with_gradient_of(result, surrogate)


def _scatter(
    reduction: str, graph: Graph, out: Tensor, x: Tensor, axis: int, indices: Tensor, source: Any
) -> str:
    if indices.numel() == 0:
        return graph.read(x)
    shape = graph.shape(indices.shape or [1])
    if isinstance(source, Tensor) and source.ndim > 0:
        source = graph.add("Slice", source, graph.sizes([0] * source.ndim), shape)
    updates = graph.add("Expand", graph.cast(source, x.dtype), shape)
    checked = strict_indices(graph, _with_axis(graph, indices), (x.shape or [1])[axis])
    data = _with_axis(graph, x)
    scattered = _place(graph, "ScatterElements", data, checked, updates, reduction, axis=axis)
    return graph.reshape(scattered, out.shape)


translates("scatter")(functools.partial(_scatter, "none"))
translates("scatter_add")(functools.partial(_scatter, "add"))


@translates("scatter_reduce")
def scatter_extreme_or_product(
    graph: Graph,
    out: Tensor,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Tensor,
    kind: str,
    include_self: bool = True,
) -> Any:
    varies = graph.varies(x) or graph.varies(source)
    if varies and kind == "prod":
        raise UnsupportedFormError("with prod and a gradient")
    if varies or kind in ("sum", "mean") or not include_self:
        return NotImplemented
    reduction = {"amax": "max", "amin": "min", "prod": "mul"}[kind]
    return _scatter(reduction, graph, out, x, axis, indices, source)


@rewrites("scatter_reduce")
def scatter_reduce(
    x: Tensor, axis: int, indices: Tensor, source: Tensor, kind: str, include_self: bool = True
) -> Tensor:
    if indices.numel() == 0:
        return x.clone()
    source = source[tuple(map(slice, indices.shape))].reshape(indices.shape)
    if kind in ("sum", "mean"):
        sums = (x if include_self else x.scatter(axis, indices, 0)).scatter_add(
            axis, indices, source
        )
        if kind == "sum":
            return sums
        counts = torch.full_like(x, include_self, dtype=torch.int64)
        counts = counts.scatter_add(axis, indices, torch.ones_like(indices)).clamp(min=1)
        return sums.div(counts, rounding_mode=None if x.is_floating_point() else "floor")

    start = x.detach()
    if not include_self:
        start = start.scatter(axis, indices, 1 if kind == "prod" else source.detach())
    result = start.scatter_reduce(axis, indices, source.detach(), kind)
    if kind == "prod" or not x.is_floating_point():
        return result
    # Those that tie share the gradient. PyTorch counts x among them even where it is left out.
    own_ties, ties = x == result, source == result.gather(axis, indices)
    counts = own_ties.to(x.dtype).scatter_add(axis, indices, ties.to(x.dtype))
    own = torch.where(own_ties, x if include_self else x.scatter(axis, indices, 0), 0)
    shared = own.scatter_add(axis, indices, torch.where(ties, source, 0)) / counts
    return with_gradient_of(result, shared)


class _Indexing:
    """x[indices], as a GatherND of x with the indexed axes first."""

    def __init__(self, graph: Graph, x: Tensor, indices: list[Tensor | None]) -> None:
        given = {axis: each for axis, each in enumerate(indices) if each is not None}
        if any(each.dtype in (torch.bool, torch.uint8) for each in given.values()):
            raise UnsupportedFormError("with a mask for an index")
        axes = list(given)
        rest = [axis for axis in range(x.ndim) if axis not in given]
        shape = list(torch.broadcast_shapes(*(each.shape for each in given.values())))
        columns = [
            graph.reshape(
                graph.add("Expand", graph.cast(each, torch.int64), graph.shape(shape)), [*shape, 1]
            )
            for each in given.values()
        ]
        self.tuples = graph.add("Concat", *columns, axis=-1)
        self.order = axes + rest
        self.data = graph.transpose(x, self.order)

        # The indices' axes stay in place if the indexed ones are neighbours, and go first if not.
        before = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
        gathered = shape + [x.shape[axis] for axis in rest]
        numbers = list(range(len(gathered)))
        self.result_order = (
            numbers[len(shape) :][:before] + numbers[: len(shape)] + numbers[len(shape) + before :]
        )
        self.result_shape = [gathered[axis] for axis in self.result_order]


@translates("index", "_unsafe_index")
def index(graph: Graph, out: Tensor, x: Tensor, indices: list[Tensor | None]) -> str:
    indexing = _Indexing(graph, x, indices)
    gathered = graph.add("GatherND", indexing.data, indexing.tuples)
    return graph.transpose(gathered, indexing.result_order)


@translates("index_put", "_unsafe_index_put")
def index_put(
    graph: Graph,
    out: Tensor,
    x: Tensor,
    indices: list[Any],
    values: Tensor,
    accumulate: bool = False,
) -> Any:
    if any(each is not None and each.dtype == torch.bool for each in indices):
        return NotImplemented
    indexing = _Indexing(graph, x, indices)
    updates = graph.add("Expand", graph.cast(values, x.dtype), graph.shape(indexing.result_shape))
    updates = graph.transpose(
        graph.reshape(updates, indexing.result_shape), inverse_of(indexing.result_order)
    )
    reduction = "add" if accumulate else "none"
    result = _place(graph, "ScatterND", indexing.data, indexing.tuples, updates, reduction)
    return graph.transpose(result, inverse_of(indexing.order))


@rewrites("index_put", "_unsafe_index_put")
def assign_through_mask(
    x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False
) -> Any:
    """x[mask] = values, where the mask may follow some colons."""
    (first, mask), *others = [each for each in enumerate(indices) if each[1] is not None]
    if others:
        return NotImplemented
    end = first + mask.ndim
    merged = x.flatten(first, end - 1) if mask.ndim > 0 else x.unsqueeze(first)
    while values.ndim > merged.ndim:
        values = values.squeeze(0)
    values = values.to(x.device, x.dtype)[(None,) * (merged.ndim - values.ndim)]
    chosen = mask.flatten().to(x.device)
    count = values.shape[first]
    if count != 1:
        torch._assert_async(chosen.sum() == count, "the values do not fit the mask that picks them")
        values = values.index_select(first, _ranks_of(chosen, count)) if count > 0 else merged
    aligned = chosen.reshape(-1, *[1] * (x.ndim - end))
    return torch.where(aligned, merged + values if accumulate else values, merged).reshape(x.shape)


@rewrites("index_fill")
def index_fill(x: Tensor, axis: int, indices: Tensor, value: Any) -> Tensor:
    """An index that is given twice counts once in the value's gradient."""
    shape = x.shape or [1]
    blank = x.new_zeros(shape[axis], dtype=torch.bool)
    is_filled = blank.index_put((indices.flatten(),), blank.new_ones(()))
    aligned = is_filled.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    return x.reshape(shape).masked_fill(aligned, value).reshape(x.shape)


def _ranks_of(mask: Tensor, count: Any) -> Tensor:
    """For each true element of a list, how many come before it, and at most count - 1.

    The false ones are spread out, since a gradient is slow to gather at one place.
    """
    spread = torch.arange(mask.numel(), device=mask.device) % count
    return torch.where(mask, (mask.cumsum(0) - 1).clamp(max=count - 1), spread)


@rewrites("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    torch._assert_async(mask.sum() <= source.numel(), "masked_scatter's source is too short")
    if source.numel() == 0:
        return x.clone()
    picked = source.flatten().index_select(0, _ranks_of(mask.flatten(), source.numel()))
    return torch.where(mask, picked.reshape(x.shape), x)


@rewrites("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    includes_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    if by_frequency or sparse:
        return NotImplemented
    length, count = indices.shape[0], offsets.shape[0] - int(includes_last_offset)
    starts = indices.new_zeros(length + 1, dtype=torch.int64)
    starts = starts.index_add(0, offsets, torch.ones_like(offsets, dtype=torch.int64))
    # What belongs to no bag goes into a spare one.
    bags = (starts.cumsum(0)[:length] - 1).clamp(max=count).masked_fill(indices == padding, count)
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))[:count, None]
    rows = torch.embedding(table, indices).to(working_type(table.dtype))
    rows = rows if weights is None else rows * weights[:, None]
    blank = rows.new_zeros(count + 1, table.shape[1])
    if mode < 2:
        sums = blank.index_add(0, bags, rows)[:count]
        return (sums / sizes.clamp(min=1) if mode == 1 else sums).to(table.dtype)

    # The first of those that tie takes all the gradient.
    places = bags[:, None].expand_as(rows)
    largest = blank.scatter_reduce(0, places, rows.detach(), "amax", include_self=False)
    numbers = torch.arange(length, device=rows.device)[:, None]
    candidates = torch.where(rows < largest[bags], length, numbers)
    firsts = torch.full_like(blank, length, dtype=torch.int64)
    firsts = firsts.scatter_reduce(0, places, candidates, "amin")[:count]
    return torch.cat([rows, blank[:1]]).gather(0, firsts).to(table.dtype)


@rewrites("histc", is_value_only=True)
def histogram(x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    if low >= high:
        return NotImplemented
    x = x.flatten()
    wide = x.to(working_type(x.dtype) if x.is_floating_point() else torch.int64)
    places = ((wide - low) * bins).div(high - low, rounding_mode="trunc").long().clamp(max=bins - 1)
    places = torch.where((x >= low) & (x <= high), places, bins)
    counts = places.new_zeros(bins + 1).index_add(0, places, torch.ones_like(places))
    return counts[:bins].to(x.dtype)


@rewrites("searchsorted")
def search_sorted(
    bounds: Tensor,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    """By bisection, for all values at once."""
    if sorter is not None or not isinstance(values, Tensor):
        return NotImplemented
    length = bounds.shape[-1]
    found = torch.zeros_like(values, dtype=torch.int64)
    for power in reversed(range(int(length).bit_length())):
        tried = (found + 2**power).clamp(max=length)
        bound = bounds[tried - 1] if bounds.ndim == 1 else bounds.gather(-1, tried - 1)
        is_past = bound > values if right or side == "right" else bound >= values
        found = torch.where(is_past, found, tried)
    return found.int() if out_int32 else found


@rewrites("bucketize")
def bucketize(values: Any, bounds: Tensor, **options: bool) -> Any:
    return search_sorted(bounds, values, **options)


@rewrites("repeat_interleave")
def repeat_numbers(counts: Tensor, output_size: Any = None) -> Tensor:
    """Each number from 0 on, as often as its count says."""
    ends = counts.cumsum(0)
    is_valid = (counts.sum() == output_size) & (counts >= 0).all()
    torch._assert_async(is_valid, "the repeats do not add up to output_size")
    marks = ends.new_zeros(output_size + 1).index_add(
        0, ends.clamp(0, output_size), torch.ones_like(ends)
    )
    return marks[:output_size].cumsum(0).to(counts.dtype)
