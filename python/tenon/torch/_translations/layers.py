"""Matmuls, norms and losses."""

import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._graph import UNKNOWN, Graph, Operand
from tenon.torch._translations.indexing import strict_indices
from tenon.torch._translations.reductions import corrected
from tenon.torch._translations.surrogates import with_gradient_of
from tenon.torch._translations.table import rewrites, translates, working_type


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
    # A bias with a factor of 0 is not read, whatever it holds.
    beta, alpha = (each if out.is_floating_point() else int(each) for each in (beta, alpha))
    addend = None if beta == 0 else bias
    return graph.add("Gemm", left, right, addend, alpha=float(alpha), beta=float(beta))


@rewrites("baddbmm")
def batched_linear(
    bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    beta, alpha = (each if left.is_floating_point() else int(each) for each in (beta, alpha))
    product = left.bmm(right) * alpha
    if beta != 0:
        return product.add(bias, alpha=beta)
    return with_gradient_of(product, product + bias * 0)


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


@translates("_native_batch_norm_legit_no_training")
def frozen_batch_norm(graph: Graph, out: Any, x: Tensor, scale: Any, bias: Any, *rest: Any) -> str:
    *kept, _momentum, epsilon = rest
    dtype = working_type(x.dtype)
    parameters = _scale_and_bias(graph, scale, bias, dtype, x.shape[1])
    statistics = (graph.stop_gradient(graph.cast(each, dtype)) for each in kept)
    return graph.add("BatchNormalization", x, *parameters, *statistics, epsilon=float(epsilon))


@translates("_native_batch_norm_legit", "_native_batch_norm_legit_functional")
def batch_norm(graph: Graph, out: Any, x: Tensor, scale: Any, bias: Any, *rest: Any) -> list[str]:
    """The fourth and fifth results are the new running mean and variance, if there are such."""
    *kept, is_training, momentum, epsilon = rest
    if not is_training:
        result = frozen_batch_norm(graph, out, x, scale, bias, *kept, momentum, epsilon)
        return [result, UNKNOWN, UNKNOWN, *map(graph.read, kept)]

    # With no momentum of its own, it gives the batch's statistics.
    dtype = working_type(x.dtype)
    parameters = _scale_and_bias(graph, scale, bias, dtype, x.shape[1])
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

    def updated(old: Tensor, current: str) -> str:
        change = graph.add("Sub", graph.stop_gradient(current), graph.cast(old, dtype))
        step = graph.add("Mul", change, graph.cast(momentum, dtype))
        return graph.cast(graph.add("Add", graph.cast(old, dtype), step), old.dtype)

    unbiased = corrected(graph, variance, dtype, math.prod([x.shape[0], *x.shape[2:]]), 1)
    return [result, UNKNOWN, UNKNOWN, *map(updated, kept, (mean, unbiased))]


@rewrites("binary_cross_entropy", is_value_only=True)
def binary_cross_entropy(x: Tensor, targets: Tensor, *rest: Any) -> Any:
    """PyTorch's decomposition leaves out the check, which catches logits that are given for x."""
    are_chances = ((x >= 0) & (x <= 1) & (targets >= 0) & (targets <= 1)).all()
    torch._assert_async(are_chances, "all elements of input and target should be between 0 and 1")
    return torch._decomp.decompositions.binary_cross_entropy(x, targets, *rest)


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
