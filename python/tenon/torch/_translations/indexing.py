"""Operators that pick or place elements by index."""

import functools
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._translations.table import translates


def strict_indices(graph: Graph, indices: Tensor, size: Any, allowed: int | None = None) -> str:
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
    if padding < 0 or not table.requires_grad:
        return rows
    is_padding = graph.add("Equal", checked, graph.cast(padding, torch.int64))
    return graph.add(
        "Where", graph.reshape(is_padding, [*indices.shape, 1]), graph.stop_gradient(rows), rows
    )


@translates("index_select")
def index_select(graph: Graph, out: Tensor, x: Tensor, axis: int, indices: Tensor) -> str:
    return graph.reshape(
        graph.add("Gather", x, strict_indices(graph, indices, x.shape[axis]), axis=axis), out.shape
    )


@translates("gather")
def gather(
    graph: Graph, out: Tensor, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool = False
) -> str:
    return graph.add("GatherElements", x, strict_indices(graph, indices, x.shape[axis]), axis=axis)


def _scatter(
    reduction: str, graph: Graph, out: Tensor, x: Tensor, axis: int, indices: Tensor, source: Any
) -> str:
    if isinstance(source, Tensor) and source.ndim > 0:
        source = graph.add("Slice", source, graph.sizes([0] * x.ndim), graph.shape(indices.shape))
    updates = graph.add("Expand", graph.cast(source, x.dtype), graph.shape(indices.shape))
    checked = strict_indices(graph, indices, x.shape[axis])
    return graph.add("ScatterElements", x, checked, updates, axis=axis, reduction=reduction)


translates("scatter")(functools.partial(_scatter, "none"))
translates("scatter_add")(functools.partial(_scatter, "add"))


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
        self.data = graph.add("Transpose", x, perm=self.order)

        # The indices' axes stay in place if the indexed ones are neighbours, and go first if not.
        before = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
        gathered = shape + [x.shape[axis] for axis in rest]
        numbers = list(range(len(gathered)))
        self.result_order = (
            numbers[len(shape) :][:before] + numbers[: len(shape)] + numbers[len(shape) + before :]
        )
        self.result_shape = [gathered[axis] for axis in self.result_order]


def _transposed(graph: Graph, value: str, order: list[int], undo: bool = False) -> str:
    order = [order.index(axis) for axis in range(len(order))] if undo else order
    return value if order == sorted(order) else graph.add("Transpose", value, perm=order)


@translates("index", "_unsafe_index")
def index(graph: Graph, out: Tensor, x: Tensor, indices: list[Tensor | None]) -> str:
    indexing = _Indexing(graph, x, indices)
    return _transposed(
        graph, graph.add("GatherND", indexing.data, indexing.tuples), indexing.result_order
    )


@translates("index_put")
def index_put(
    graph: Graph,
    out: Tensor,
    x: Tensor,
    indices: list[Any],
    values: Tensor,
    accumulate: bool = False,
) -> str:
    mask = indices[0]
    if len(indices) == 1 and mask.dtype == torch.bool and values.ndim == 0 and not accumulate:
        aligned = graph.reshape(mask, [*mask.shape, *[1] * (x.ndim - mask.ndim)])
        return graph.add("Where", aligned, graph.cast(values, x.dtype), x)
    indexing = _Indexing(graph, x, indices)
    updates = graph.add("Expand", graph.cast(values, x.dtype), graph.shape(indexing.result_shape))
    updates = _transposed(
        graph, graph.reshape(updates, indexing.result_shape), indexing.result_order, undo=True
    )
    result = graph.add(
        "ScatterND",
        indexing.data,
        indexing.tuples,
        updates,
        reduction="add" if accumulate else "none",
    )
    return _transposed(graph, result, indexing.order, undo=True)
