"""The operators of torch.nn."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph, Operand
from tenon.torch._translations.indexing import strict_indices
from tenon.torch._translations.reductions import corrected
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
    axes: int, x: Tensor, kernel: list[int], strides: list[int], pads: list[int], ceil_mode: bool
) -> dict[str, Any]:
    if x.ndim != axes + 2:
        raise UnsupportedFormError("without a batch")
    return {
        "kernel_shape": _per_axis(kernel, x),
        "strides": _per_axis(strides or kernel, x),
        "pads": _per_axis(pads or [0], x) * 2,
        "ceil_mode": int(ceil_mode),
    }


def max_pool(
    axes: int,
    graph: Graph,
    out: Any,
    x: Tensor,
    kernel: list[int],
    strides: Any = (),
    pads: Any = (),
    dilations: Any = (1,),
    ceil_mode: bool = False,
) -> list[str]:
    window = _pool_window(axes, x, kernel, strides, pads, ceil_mode) | {
        "dilations": _per_axis(dilations, x)
    }
    # Apart, so that the places are found only if they are read. PyTorch counts them in each plane.
    places = graph.add_many("MaxPool", 2, x, **window)[1]
    return [
        graph.add("MaxPool", x, **window),
        graph.add("Mod", places, graph.cast(math.prod(x.shape[2:]), torch.int64)),
    ]


def average_pool(
    axes: int,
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
        **_pool_window(axes, x, kernel, strides, pads, ceil_mode),
    )


for _axes in (2, 3):
    translates(f"max_pool{_axes}d_with_indices")(functools.partial(max_pool, _axes))
    translates(f"avg_pool{_axes}d")(functools.partial(average_pool, _axes))


@translates("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(graph: Graph, out: Tensor, x: Tensor, sizes: list[int]) -> str:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if any(whole % size != 0 for whole, size in pairs):
        raise UnsupportedFormError("with windows that overlap")
    return average_pool(len(sizes), graph, out, x, [int(whole // size) for whole, size in pairs])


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


def _scale_and_bias(
    graph: Graph, scale: Any, bias: Any, dtype: torch.dtype, channels: int
) -> list[str]:
    """Ones and zeros stand in for those that the layer lacks."""
    shape = graph.shape([channels])
    return [
        graph.add("Expand", graph.cast(plain if given is None else given, dtype), shape)
        for given, plain in ((scale, 1), (bias, 0))
    ]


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
    parameters = _scale_and_bias(graph, scale, bias, dtype, channels)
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
    parameters = _scale_and_bias(graph, scale, bias, dtype, x.shape[1])
    if not is_training:
        kept = (graph.cast(each, dtype) for each in (kept_mean, kept_variance))
        return graph.add("BatchNormalization", x, *parameters, *kept, epsilon=float(epsilon))

    # With no momentum of its own, it gives the batch's statistics.
    zero = graph.cast(0, dtype)
    result, mean, variance = graph.add_many(
        "BatchNormalization",
        3,
        x,
        *parameters,
        zero,
        zero,
        epsilon=float(epsilon),
        momentum=0.0,
        training_mode=1,
    )

    def update(kept: Tensor, current: str) -> None:
        change = graph.add("Sub", graph.stop_gradient(current), graph.cast(kept, dtype))
        moved = graph.add(
            "Add", graph.cast(kept, dtype), graph.add("Mul", change, graph.cast(momentum, dtype))
        )
        graph.write(kept, graph.cast(moved, kept.dtype))

    if kept_mean is not None:
        count = math.prod([x.shape[0], *x.shape[2:]])
        update(kept_mean, mean)
        update(kept_variance, corrected(graph, variance, dtype, count, 1))
    return result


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


def _resize(graph: Graph, out: Tensor, x: Tensor, scales: Any, **method: Any) -> str:
    """A scale that is given decides where pixels fall, and not the ratio of the sizes."""
    if any(scale is not None and scale != int(scale) for scale in scales):
        if None in scales:
            raise UnsupportedFormError("with a fractional scale for only some axes")
        factors = graph.constant([1.0, 1.0, *scales], torch.float32)
        return graph.reshape(graph.add("Resize", x, None, factors, **method), out.shape)
    return graph.add("Resize", x, None, None, graph.shape(out.shape), **method)


@translates("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
def upsample_nearest(graph: Graph, out: Tensor, x: Tensor, _sizes: Any, *scales: Any) -> str:
    method = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize(graph, out, x, scales, **method)


def _interpolate(
    mode: str, graph: Graph, out: Tensor, x: Tensor, _sizes: Any, aligns_corners: bool, *scales: Any
) -> str:
    mapping = "align_corners" if aligns_corners else "half_pixel"
    scales = () if aligns_corners else scales
    return _resize(graph, out, x, scales, mode=mode, coordinate_transformation_mode=mapping)


translates("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")(
    functools.partial(_interpolate, "linear")
)
translates("upsample_bicubic2d")(functools.partial(_interpolate, "cubic"))
