"""The matmul of a mixture of experts: consecutive groups of rows, each with its own matrix."""

from typing import Any

import torch
from torch import Tensor

from tenon.torch._graph import Graph
from tenon.torch._translations.table import rewrites, translates

_NAMES = ("_grouped_mm", "transformers.grouped_mm_fallback")


def _is_by_rows(rows: Tensor, matrices: Tensor, ends: Tensor | None, *rest: Any) -> bool:
    return rows.ndim == 2 and matrices.ndim == 3 and ends is not None and not any(rest)


@translates(*_NAMES)
def multiply_without_gradient(graph: Graph, out: Tensor, *args: Any) -> Any:
    """It reads no matrix that has no rows, which matters while a text is generated."""
    if any(map(graph.varies, args)) or not _is_by_rows(*args):
        return NotImplemented
    rows, matrices, ends = args[:3]
    numbers = graph.reshape(graph.count_to(rows.shape[0]), [rows.shape[0], 1])
    is_past = graph.add("GreaterOrEqual", numbers, graph.cast(ends, torch.int64))
    groups = graph.add("ReduceSum", graph.cast(is_past, torch.int64), graph.sizes([1]))
    choices = graph.add("Min", groups, graph.cast(matrices.shape[0] - 1, torch.int64))
    products = graph.reshape(graph.add("GroupedMatMul", rows, matrices, choices), out.shape)
    return graph.add(
        "Where", graph.add("Equal", groups, choices), products, graph.cast(0, out.dtype)
    )


@rewrites(*_NAMES)
def multiply_in_tiles(rows: Tensor, matrices: Tensor, ends: Tensor, *rest: Any) -> Any:
    """One batched matmul, so that no shape depends on data.

    Each group is padded to whole tiles, which are as tall as the mean group. However the rows are
    shared out, twice as many tiles as groups hold them.
    """
    if not _is_by_rows(rows, matrices, ends, *rest):
        return NotImplemented
    count, groups = rows.shape[0], matrices.shape[0]
    height = (count + groups - 1) // groups
    ends = ends.long()
    starts = torch.cat([ends.new_zeros(1), ends[:-1]])
    tile_counts = (ends - starts + height - 1) // height
    tile_ends = tile_counts.cumsum(0)
    # How far each group's rows move.
    shifts = (tile_ends - tile_counts) * height - starts

    tiles = torch.arange(2 * groups, device=rows.device)
    owners = (tiles[:, None] >= tile_ends).sum(1)
    # Padding gets no gradient. It is spread out, since a gradient is slow to gather at one place.
    owners = torch.where(owners < groups, owners, tiles % groups)
    slots = tiles[:, None] * height + torch.arange(height, device=rows.device)
    sources = (slots - shifts[owners, None]) % count
    padded = rows.index_select(0, sources.flatten()).unflatten(0, sources.shape)
    products = torch.bmm(padded, matrices.index_select(0, owners))

    numbers = torch.arange(count, device=rows.device)
    own_groups = (numbers[:, None] >= ends).sum(1)
    places = numbers + shifts[own_groups.clamp(max=groups - 1)]
    is_in_group = own_groups < groups
    picked = products.flatten(0, 1).index_select(0, torch.where(is_in_group, places, numbers))
    return torch.where(is_in_group[:, None], picked, 0)
