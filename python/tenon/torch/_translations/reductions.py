"""Operators that work along axes."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._translations.table import rewrites, translates, working_type

Axes = int | list[int] | None


def _listed(x: Tensor, axes: Axes) -> list[int]:
    if x.ndim == 0:
        return []
    return [axes] if isinstance(axes, int) else list(axes or range(x.ndim))


def _reduce(
    name: str,
    graph: Graph,
    out: Tensor,
    x: Tensor,
    axes: Axes = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> str:
    values = graph.cast(x, out.dtype)
    return graph.add(name, values, graph.sizes(_listed(x, axes)), keepdims=int(keepdim))


_REDUCTIONS = {
    "sum": "Sum",
    "mean": "Mean",
    "prod": "Prod",
    "amax": "Max",
    "amin": "Min",
}
for _aten, _onnx in _REDUCTIONS.items():
    translates(_aten)(functools.partial(_reduce, f"Reduce{_onnx}"))


@rewrites("any")
def is_any_true(x: Tensor, axes: Axes = None, keepdim: bool = False) -> Tensor:
    is_true = x.bool()
    found = is_true if axes == [] else is_true.sum(axes, keepdim, dtype=torch.int64) > 0
    return found.to(torch.uint8 if x.dtype == torch.uint8 else torch.bool)


@rewrites("all", "_is_all_true")
def are_all_true(x: Tensor, axes: Axes = None, keepdim: bool = False) -> Tensor:
    found = ~is_any_true(x.logical_not(), axes, keepdim)
    return found.to(torch.uint8 if x.dtype == torch.uint8 else torch.bool)


def _on_lists(translation: Any) -> Any:
    """PyTorch takes a scalar for a list of one. The translation is given that list."""

    @functools.wraps(translation)
    def translate(graph: Graph, out: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.ndim > 0:
            return translation(graph, out, x, *args, **kwargs)
        listed = x.new_empty(1)
        graph.hold(listed, graph.reshape(x, [1]))
        values = translation(graph, out, listed, *args, **kwargs)
        return [
            graph.reshape(each, []) for each in ([values] if isinstance(values, str) else values)
        ]

    return translate


def _place_of(
    name: str, graph: Graph, out: Tensor, x: Tensor, axis: int | None = None, keepdim: bool = False
) -> str:
    values = graph.cast(x, torch.uint8) if x.dtype == torch.bool else x
    values = graph.reshape(values, [x.numel()]) if axis is None else values
    return graph.reshape(graph.add(f"Arg{name}", values, axis=axis or 0), out.shape)


def _extreme(
    name: str, graph: Graph, out: Any, x: Tensor, axis: int | None = None, keepdim: bool = False
) -> Any:
    if axis is None:
        return _reduce(f"Reduce{name}", graph, out, x)
    # Along an axis, the first of those that tie takes all the gradient.
    values = graph.cast(x, torch.uint8) if x.dtype == torch.bool else x
    places = graph.add(f"Arg{name}", values, axis=axis)
    return [
        graph.reshape(each, out[0].shape)
        for each in (graph.add("GatherElements", x, places, axis=axis), places)
    ]


for _onnx in ("Max", "Min"):
    translates(_onnx.lower())(_on_lists(functools.partial(_extreme, _onnx)))
    translates(f"arg{_onnx.lower()}")(_on_lists(functools.partial(_place_of, _onnx)))


def corrected(graph: Graph, variance: str, dtype: torch.dtype, count: Any, correction: Any) -> str:
    size = graph.cast(count, dtype)
    freedom = graph.add("Relu", graph.add("Sub", size, graph.cast(correction, dtype)))
    return graph.add("Mul", variance, graph.add("Div", size, freedom))


@translates("var_mean")
def variance_and_mean(
    graph: Graph,
    out: Any,
    x: Tensor,
    axes: Axes = None,
    correction: Any = None,
    keepdim: bool = False,
) -> list[str]:
    dtype = working_type(x.dtype)
    values = graph.cast(x, dtype)
    reduced = _listed(x, axes)
    mean = graph.add("ReduceMean", values, graph.sizes(reduced))
    centered = graph.add("Sub", values, mean)
    variance = graph.add("ReduceMean", graph.add("Mul", centered, centered), graph.sizes(reduced))
    count = math.prod(x.shape[axis] for axis in reduced)
    variance = corrected(graph, variance, dtype, count, 1 if correction is None else correction)
    return [graph.cast(graph.reshape(each, out[0].shape), x.dtype) for each in (variance, mean)]


@translates("var")
def variance(
    graph: Graph,
    out: Tensor,
    x: Tensor,
    axes: Axes = None,
    correction: Any = None,
    keepdim: bool = False,
) -> str:
    return str(variance_and_mean(graph, [out], x, axes, correction)[0])


@translates("linalg_vector_norm")
def vector_norm(
    graph: Graph,
    out: Tensor,
    x: Tensor,
    order: float = 2,
    axes: Axes = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Any:
    if order == 0 and graph.varies(x):
        raise UnsupportedFormError("of order 0, with a gradient")
    if order not in (1, 2):
        return NotImplemented
    wide = working_type(out.dtype)
    name = "ReduceL1" if order == 1 else "ReduceSumSquare"
    norm = graph.add(
        name, graph.cast(x, wide), graph.sizes(_listed(x, axes)), keepdims=int(keepdim)
    )
    # Relu changes no value, and makes the gradient at 0 be 0, as PyTorch has it.
    return graph.cast(norm if order == 1 else graph.add("Sqrt", graph.add("Relu", norm)), out.dtype)


@rewrites("linalg_vector_norm")
def norm_of_any_order(
    x: Tensor, order: float = 2, axes: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    sizes = x.to(working_type(dtype or x.dtype)).abs()
    axes = _listed(x, axes)
    if order == 0:
        norm = (sizes != 0).sum(axes, keepdim)
    elif math.isinf(order):
        norm = sizes.amax(axes, keepdim) if order > 0 else sizes.amin(axes, keepdim)
    else:
        # An element of 0 has no gradient, and nor has a norm of 0.
        total = torch.where(sizes == 0, sizes.detach(), sizes).pow(order).sum(axes, keepdim)
        norm = torch.where(total == 0, total.detach(), total).pow(1 / order)
    return norm.to(dtype or x.dtype)


@rewrites("std_mean")
def deviation_and_mean(x: Tensor, axes: Axes = None, **options: Any) -> tuple[Tensor, Tensor]:
    """The relu changes no value, and makes the gradient at 0 be 0."""
    spread, mean = torch.var_mean(x.to(working_type(x.dtype)), axes, **options)
    return spread.relu().sqrt().to(x.dtype), mean.to(x.dtype)


@rewrites("std")
def deviation(x: Tensor, axes: Axes = None, **options: Any) -> Tensor:
    return deviation_and_mean(x, axes, **options)[0]


@rewrites("logsumexp")
def log_sum_exp(x: Tensor, axes: list[int], keepdim: bool = False) -> Tensor:
    dtype = torch.result_type(x, 1.0)
    wide = x.to(working_type(dtype))
    largest = wide.detach().amax(axes, keepdim=True) if x.numel() > 0 else wide.new_zeros(())
    shift = largest.masked_fill(largest.isinf(), 0)
    result = (wide - shift).exp().sum(axes, keepdim=True).log() + shift
    return (result if keepdim else result.squeeze(_listed(x, axes))).to(dtype)


@rewrites("_cdist_forward", "_euclidean_dist")
def distances(left: Tensor, right: Tensor, order: float | None = None, mode: Any = None) -> Any:
    """PyTorch's own takes the matmul for many rows."""
    is_large = order == 2 and (
        mode == 1 or (not mode and max(left.shape[-2], right.shape[-2]) > 25)
    )
    if order is None or is_large:
        squares = left.square().sum(-1)[..., None] + right.square().sum(-1)[..., None, :]
        return (squares - 2 * left @ right.mT).relu().sqrt()
    if order not in (1, 2):
        return NotImplemented
    return torch.linalg.vector_norm(left[..., None, :] - right[..., None, :, :], order, -1)


@translates("cumprod", is_value_only=True)
@_on_lists
def cumulative_product(graph: Graph, out: Tensor, x: Tensor, axis: int, dtype: Any = None) -> str:
    return graph.add("CumProd", graph.cast(x, out.dtype), graph.cast(axis, torch.int64))


@rewrites("_safe_softmax")
def safe_softmax(x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    is_blind = (x == -math.inf).all(axis, keepdim=True)
    return x.masked_fill(is_blind, 0).softmax(axis, dtype=dtype).masked_fill(is_blind, 0)


@translates("cumsum")
@_on_lists
def cumulative_sum(graph: Graph, out: Tensor, x: Tensor, axis: int, dtype: Any = None) -> str:
    return graph.add("CumSum", graph.cast(x, out.dtype), graph.cast(axis, torch.int64))


@translates("topk")
@_on_lists
def top_k(
    graph: Graph,
    out: Any,
    x: Tensor,
    count: Any,
    axis: int = -1,
    largest: bool = True,
    _sorted: bool = True,
) -> list[str]:
    return graph.add_many("TopK", 2, x, graph.shape([count]), axis=axis, largest=int(largest))


@translates("sort")
@_on_lists
def sort(
    graph: Graph, out: Any, x: Tensor, axis: int = -1, descending: bool = False, **named: Any
) -> Any:
    axis = named.get("dim", axis)
    return top_k(graph, out, x, x.shape[axis], axis, descending)


@translates("_softmax")
@_on_lists
def softmax(graph: Graph, out: Tensor, x: Tensor, axis: int, _widens: bool) -> str:
    return graph.add("Softmax", graph.cast(x, out.dtype), axis=axis)


@translates("_log_softmax")
@_on_lists
def log_softmax(graph: Graph, out: Tensor, x: Tensor, axis: int, _widens: bool) -> str:
    return graph.add("LogSoftmax", graph.cast(x, out.dtype), axis=axis)
