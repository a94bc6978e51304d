"""Operators that work along axes."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._translations.table import translates, working_type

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
    "any": "Max",
    "all": "Min",
}
for _aten, _onnx in _REDUCTIONS.items():
    translates(_aten)(functools.partial(_reduce, f"Reduce{_onnx}"))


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
    places = graph.add(f"Arg{name}", x, axis=axis)
    return [
        graph.reshape(each, out[0].shape)
        for each in (graph.add("GatherElements", x, places, axis=axis), places)
    ]


for _onnx in ("Max", "Min"):
    translates(_onnx.lower())(functools.partial(_extreme, _onnx))
    translates(f"arg{_onnx.lower()}")(functools.partial(_place_of, _onnx))


def corrected(graph: Graph, variance: str, dtype: torch.dtype, count: Any, correction: Any) -> str:
    size = graph.cast(count, dtype)
    return graph.add(
        "Mul",
        variance,
        graph.add("Div", size, graph.add("Sub", size, graph.cast(correction, dtype))),
    )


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
) -> str:
    if order not in (1, 2):
        raise UnsupportedFormError(f"of order {order}")
    wide = working_type(out.dtype)
    name = "ReduceL1" if order == 1 else "ReduceSumSquare"
    norm = graph.add(
        name, graph.cast(x, wide), graph.sizes(_listed(x, axes)), keepdims=int(keepdim)
    )
    # Relu changes no value, and makes the gradient at 0 be 0, as PyTorch has it.
    return graph.cast(norm if order == 1 else graph.add("Sqrt", graph.add("Relu", norm)), out.dtype)


@translates("cumsum")
def cumulative_sum(graph: Graph, out: Tensor, x: Tensor, axis: int, dtype: Any = None) -> str:
    return graph.add("CumSum", graph.cast(x, out.dtype), graph.cast(axis, torch.int64))


@translates("topk")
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
def sort(
    graph: Graph, out: Any, x: Tensor, axis: int = -1, descending: bool = False, **named: Any
) -> Any:
    axis = named.get("dim", axis)
    return top_k(graph, out, x, x.shape[axis], axis, descending)


@translates("_softmax")
def softmax(graph: Graph, out: Tensor, x: Tensor, axis: int, _widens: bool) -> str:
    return graph.add("Softmax", graph.cast(x, out.dtype), axis=axis)


@translates("_log_softmax")
def log_softmax(graph: Graph, out: Tensor, x: Tensor, axis: int, _widens: bool) -> str:
    return graph.add("LogSoftmax", graph.cast(x, out.dtype), axis=axis)
