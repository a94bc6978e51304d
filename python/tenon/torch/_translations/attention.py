"""scaled_dot_product_attention, which is taken whole, before PyTorch picks a kernel for it."""

import math

import torch
from torch import Tensor

from tenon.torch._graph import OWN_DOMAIN, Graph


def record_attention(
    graph: Graph,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Returns None for the rare shapes that are left to PyTorch's plain formula."""
    if query.ndim != 4 or key.ndim != 4 or key.shape != value.shape:
        return None
    batch, heads, _, depth = query.shape
    shares_heads = enable_gqa and heads != key.shape[1] and heads % key.shape[1] == 0
    if (
        key.shape[0] != batch
        or key.shape[3] != depth
        or (key.shape[1] != heads and not shares_heads)
    ):
        return None
    device = query.device.type
    if torch.is_autocast_enabled(device) and query.dtype != torch.float64:
        query, key, value = (
            each.to(torch.get_autocast_dtype(device)) for each in (query, key, value)
        )
    if shares_heads:
        key, value = (each.repeat_interleave(heads // each.shape[1], 1) for each in (key, value))

    operands = [query, key, value] if attn_mask is None else [query, key, value, attn_mask]
    if not all(map(graph.knows, operands)):
        return None

    mask = None
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        mask = graph.add(
            "Where", attn_mask, graph.cast(0, query.dtype), graph.cast(-math.inf, query.dtype)
        )
    elif attn_mask is not None:
        mask = graph.cast(attn_mask, query.dtype)
    attributes = {
        "scale": float(int(depth) ** -0.5 if scale is None else scale),
        "is_causal": int(bool(is_causal)),
    }
    if dropout_p > 0:
        attended = graph.add_random(
            "Attention", query, key, value, mask, ratio=float(dropout_p), **attributes
        )
    else:
        attended = graph.add(f"{OWN_DOMAIN}.Attention", query, key, value, mask, **attributes)
    return graph.result_of(attended, query.shape, query.dtype, operands)
