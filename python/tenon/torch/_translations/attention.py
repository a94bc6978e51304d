"""Attention, and the fused layers that torch.nn uses in evaluation."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tenon.torch._graph import OWN_DOMAIN, Graph
from tenon.torch._translations.table import rewrites, translates

_KEY_PADDING_MASK = 1


@translates("scaled_dot_product_attention")
def attention(
    graph: Graph,
    out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if query.ndim != 4 or key.shape != value.shape or key.shape[:-2] != query.shape[:-2]:
        return NotImplemented
    bias = None
    if mask is not None and mask.dtype == torch.bool:
        bias = graph.add(
            "Where", mask, graph.cast(0, query.dtype), graph.cast(-math.inf, query.dtype)
        )
    elif mask is not None:
        bias = graph.cast(mask, query.dtype)
    attributes = {
        "scale": float(int(query.shape[3]) ** -0.5 if scale is None else scale),
        "is_causal": int(bool(is_causal)),
    }
    if dropout > 0:
        return graph.add_random(
            "Attention", query, key, value, bias, ratio=float(dropout), **attributes
        )
    return graph.add(f"{OWN_DOMAIN}.Attention", query, key, value, bias, **attributes)


@rewrites("scaled_dot_product_attention")
def attention_of_any_shapes(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Gives all three one batch, one number of heads and one head size."""
    if enable_gqa:
        key, value = (
            each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value)
        )
    batch = torch.broadcast_shapes(*(each.shape[:-2] for each in (query, key, value)))
    head_size = max(query.shape[-1], value.shape[-1])

    def as_four_axes(x: Tensor, heads: Any) -> Tensor:
        x = x.expand(*batch[:-1], heads, *x.shape[-2:])
        return x.reshape(math.prod(batch[:-1]), *x.shape[-3:])

    query_rows, value_columns = query.shape[-2], value.shape[-1]
    scale = int(query.shape[-1]) ** -0.5 if scale is None else scale
    query, key, value = [
        as_four_axes(functional.pad(each, (0, head_size - each.shape[-1])), (batch or [1])[-1])
        if each.shape[-1] != head_size
        else as_four_axes(each, (batch or [1])[-1])
        for each in (query, key, value)
    ]
    if mask is not None and len(batch) > 2 and mask.ndim > 3:
        mask = as_four_axes(mask, mask.shape[-3])
    result = functional.scaled_dot_product_attention(
        query, key, value, mask, dropout, is_causal, scale=scale
    )
    return result[..., :value_columns].reshape(*batch, query_rows, value_columns)


@rewrites("_native_multi_head_attention", is_value_only=True)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    weights: Tensor,
    biases: Tensor,
    out_weights: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> list[Tensor]:
    """Any element of the mask that is not 0 hides its key."""
    query, key, value = (
        functional.linear(*each).unflatten(2, (heads, -1)).transpose(1, 2)
        for each in zip((query, key, value), weights.chunk(3), biases.chunk(3), strict=True)
    )
    if mask is not None:
        mask = mask[:, None, None].bool() if mask_type == _KEY_PADDING_MASK else mask.bool()
    more = []
    if needs_weights:
        scores = query @ key.mT * int(query.shape[3]) ** -0.5
        shares = (scores if mask is None else scores.masked_fill(mask, -math.inf)).softmax(3)
        attended = shares @ value
        more = [shares.mean(1) if averages_weights else shares]
    else:
        shown = None if mask is None else ~mask
        attended = functional.scaled_dot_product_attention(query, key, value, shown)
    return [functional.linear(attended.transpose(1, 2).flatten(2), out_weights, out_bias), *more]


@rewrites("_transformer_encoder_layer_fwd", is_value_only=True)
def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norms_first, epsilon) = rest[:4], rest[4:7]
    norms, layers = (rest[7:9], rest[9:11]), (rest[11:13], rest[13:15])
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        options = (mask, False, False, mask_type)
        return multi_head_attention(y, y, y, width, heads, *projections, *options)[0]

    def feed_forward(y: Tensor) -> Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *layers[0])), *layers[1])

    for block, (scale, bias) in zip((attend, feed_forward), norms, strict=True):
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], scale, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, bias, epsilon)
    return x
