"""The operators of torch.nn."""

import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph, Operand
from tenon.torch._translations.indexing import strict_indices
from tenon.torch._translations.reductions import corrected, moments
from tenon.torch._translations.table import translates, working_type


@translates("mm", "bmm", "mv", "dot")
def multiply(graph: Graph, out: Tensor, left: Tensor, right: Tensor) -> str:
    return graph.add("MatMul", left, right)


@translates("addmm")
def linear(
    graph: Graph,
    out: Tensor,
    bias: Tensor,
    left: Tensor,
    right: Tensor,
    beta: float = 1,
    alpha: float = 1,
) -> str:
    return graph.add("Gemm", left, right, bias, alpha=float(alpha), beta=float(beta))


def _per_axis(values: list[int], image: Tensor) -> list[int]:
    return list(values) * (image.ndim - 2) if len(values) == 1 else list(values)


@translates("convolution")
def convolution(
    graph: Graph,
    out: Tensor,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    is_transposed: bool,
    output_padding: list[int],
    groups: int,
) -> str:
    window = {
        "strides": _per_axis(strides, x),
        "pads": _per_axis(pads, x) * 2,
        "dilations": _per_axis(dilations, x),
        "group": groups,
    }
    if is_transposed:
        return graph.add(
            "ConvTranspose", x, filters, bias, output_padding=_per_axis(output_padding, x), **window
        )
    return graph.add("Conv", x, filters, bias, **window)


def _pool_window(
    x: Tensor, kernel: list[int], strides: list[int], pads: list[int], ceil_mode: bool
) -> dict[str, Any]:
    if x.ndim != 4:
        raise UnsupportedFormError("without a batch")
    return {
        "kernel_shape": _per_axis(kernel, x),
        "strides": _per_axis(strides or kernel, x),
        "pads": _per_axis(pads or [0], x) * 2,
        "ceil_mode": int(ceil_mode),
    }


@translates("max_pool2d_with_indices")
def max_pool(
    graph: Graph,
    out: Any,
    x: Tensor,
    kernel: list[int],
    strides: Any = (),
    pads: Any = (),
    dilations: Any = (1,),
    ceil_mode: bool = False,
) -> list[str]:
    window = _pool_window(x, kernel, strides, pads, ceil_mode) | {
        "dilations": _per_axis(dilations, x)
    }
    # Apart, so that the places are found only if they are read. PyTorch counts them in each plane.
    places = graph.add_many("MaxPool", 2, x, **window)[1]
    return [
        graph.add("MaxPool", x, **window),
        graph.add("Mod", places, graph.cast(x.shape[2] * x.shape[3], torch.int64)),
    ]


@translates("avg_pool2d")
def average_pool(
    graph: Graph,
    out: Tensor,
    x: Tensor,
    kernel: list[int],
    strides: Any = (),
    pads: Any = (),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> str:
    if divisor is not None:
        raise UnsupportedFormError("with divisor_override")
    return graph.add(
        "AveragePool",
        x,
        count_include_pad=int(counts_padding),
        **_pool_window(x, kernel, strides, pads, ceil_mode),
    )


@translates("_adaptive_avg_pool2d")
def adaptive_average_pool(graph: Graph, out: Tensor, x: Tensor, sizes: list[int]) -> str:
    if any(whole % size != 0 for whole, size in zip(x.shape[-2:], sizes, strict=True)):
        raise UnsupportedFormError("with windows that overlap")
    return str(
        average_pool(
            graph,
            out,
            x,
            [int(whole // size) for whole, size in zip(x.shape[-2:], sizes, strict=True)],
        )
    )


def _norm_type(x: Tensor, scale: Tensor | None) -> torch.dtype:
    return x.dtype if scale is None else torch.promote_types(x.dtype, scale.dtype)


def _norm(
    graph: Graph, name: str, x: Tensor, shape: list[int], scale: Any, bias: Any, epsilon: float
) -> str:
    dtype = _norm_type(x, scale)
    ones = graph.add("Expand", graph.cast(1, dtype), graph.shape(shape))
    parameters = [ones if scale is None else graph.cast(scale, dtype)]
    parameters += [] if bias is None else [graph.cast(bias, dtype)]
    return graph.cast(
        graph.add(
            name, graph.cast(x, dtype), *parameters, axis=-len(shape), epsilon=float(epsilon)
        ),
        x.dtype,
    )


@translates("native_layer_norm")
def layer_norm(
    graph: Graph, out: Any, x: Tensor, shape: list[int], scale: Any, bias: Any, epsilon: float
) -> str:
    return _norm(graph, "LayerNormalization", x, shape, scale, bias, epsilon)


@translates("_fused_rms_norm")
def rms_norm(
    graph: Graph, out: Any, x: Tensor, shape: list[int], scale: Any, epsilon: float | None
) -> str:
    epsilon = torch.finfo(working_type(x.dtype)).eps if epsilon is None else epsilon
    return _norm(graph, "RMSNormalization", x, shape, scale, None, epsilon)


@translates("native_group_norm")
def group_norm(
    graph: Graph,
    out: Any,
    x: Tensor,
    scale: Any,
    bias: Any,
    _batch: Any,
    channels: int,
    _pixels: Any,
    groups: int,
    epsilon: float,
) -> str:
    dtype = _norm_type(x, scale)
    parameters = [
        graph.add(
            "Expand", graph.cast(plain if given is None else given, dtype), graph.shape([channels])
        )
        for given, plain in ((scale, 1), (bias, 0))
    ]
    result = graph.add(
        "GroupNormalization",
        graph.cast(x, dtype),
        *parameters,
        num_groups=groups,
        epsilon=float(epsilon),
    )
    return graph.cast(result, x.dtype)


@translates("native_batch_norm")
def batch_norm(
    graph: Graph,
    out: Any,
    x: Tensor,
    scale: Any,
    bias: Any,
    kept_mean: Any,
    kept_variance: Any,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> str:
    dtype = working_type(x.dtype)

    def by_channel(values: Tensor) -> str:
        return graph.reshape(graph.cast(values, dtype), [x.shape[1], *[1] * (x.ndim - 2)])

    def update(kept: Tensor, current: str) -> None:
        change = graph.add(
            "Sub", graph.reshape(graph.stop_gradient(current), kept.shape), graph.cast(kept, dtype)
        )
        moved = graph.add(
            "Add", graph.cast(kept, dtype), graph.add("Mul", change, graph.cast(momentum, dtype))
        )
        graph.write(kept, graph.cast(moved, kept.dtype))

    if is_training:
        axes = [0, *range(2, x.ndim)]
        mean, centered, variance = moments(graph, graph.cast(x, dtype), axes)
        if kept_mean is not None:
            update(kept_mean, mean)
            update(
                kept_variance,
                corrected(graph, variance, dtype, math.prod(x.shape[axis] for axis in axes), 1),
            )
    else:
        centered = graph.add("Sub", graph.cast(x, dtype), by_channel(kept_mean))
        variance = by_channel(kept_variance)
    deviation = graph.add("Sqrt", graph.add("Add", variance, graph.cast(epsilon, dtype)))
    factor = graph.add(
        "Div", graph.cast(1, dtype) if scale is None else by_channel(scale), deviation
    )
    result = graph.add("Mul", centered, factor)
    return graph.cast(
        result if bias is None else graph.add("Add", result, by_channel(bias)), x.dtype
    )


@translates("nll_loss_forward", "nll_loss2d_forward")
def likelihood_loss(
    graph: Graph, out: Any, x: Tensor, targets: Tensor, weights: Any, reduction: int, ignored: int
) -> str:
    classes = strict_indices(graph, targets, x.shape[min(x.ndim - 1, 1)], ignored)
    scores: Operand = x
    if x.ndim == 1:
        scores, classes = graph.reshape(x, [1, x.shape[0]]), graph.reshape(classes, [1])
    kind = ("none", "mean", "sum")[reduction]
    loss = graph.add(
        "NegativeLogLikelihoodLoss", scores, classes, weights, reduction=kind, ignore_index=ignored
    )
    return graph.reshape(loss, out[0].shape)


@translates("native_dropout")
def dropout(graph: Graph, out: Any, x: Tensor, ratio: float, is_training: bool | None) -> str:
    return (
        graph.read(x)
        if is_training is False
        else graph.add_random("Dropout", x, ratio=float(ratio))
    )


@translates("bernoulli")
def bernoulli(graph: Graph, out: Tensor, _like: Tensor, chance: Any, generator: None = None) -> str:
    if isinstance(chance, Tensor) or generator is not None:
        raise UnsupportedFormError("with a tensor of chances or a generator")
    ones = graph.add("Expand", graph.cast(1, torch.float32), graph.shape(out.shape))
    kept = graph.add_random("Dropout", ones, ratio=1 - float(chance))
    return graph.cast(graph.cast(kept, torch.bool), out.dtype)
