"""Random draws. They follow from the call's seed, so the backward pass can make them again."""

import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._translations.table import translates, working_type

_WORD_BITS = 32


def _refuse_generator(options: dict[str, Any]) -> None:
    if options.get("generator") is not None:
        raise UnsupportedFormError("with a generator")


def _fractions(graph: Graph, like: Tensor, dtype: torch.dtype) -> str:
    """From 0 up to 1, with only the bits that `dtype` holds, so that none rounds to 1."""
    bits = min(1 - round(math.log2(torch.finfo(dtype).eps)), _WORD_BITS - 1)
    words = graph.cast(graph.add_random("RandomWords", graph.shape(like.shape)), torch.int64)
    kept = graph.add("BitwiseAnd", words, graph.cast(2**bits - 1, torch.int64))
    wide = working_type(dtype)
    return graph.add("Mul", graph.cast(kept, wide), graph.cast(2.0**-bits, wide))


def _stretched(graph: Graph, out: Tensor, values: str, factor: Any, start: Any) -> str:
    wide = working_type(out.dtype)
    scaled = graph.add("Mul", values, graph.cast(factor, wide))
    return graph.cast(graph.add("Add", scaled, graph.cast(start, wide)), out.dtype)


@translates("uniform")
def uniform(
    graph: Graph, out: Tensor, _like: Any, low: float = 0, high: float = 1, **options: Any
) -> str:
    _refuse_generator(options)
    return _stretched(graph, out, _fractions(graph, out, out.dtype), high - low, low)


@translates("normal")
def normal(graph: Graph, out: Tensor, *arguments: Any, **options: Any) -> str:
    """By the Box-Muller transform."""
    _refuse_generator(options)
    # The form that works in place starts with its own tensor, and the others with the mean.
    given = arguments[1:] if arguments[0] is out else arguments
    mean, deviation = (*given, *(0.0, 1.0)[len(given) :])[:2]
    wide = working_type(out.dtype)
    above_zero = graph.add("Sub", graph.cast(1, wide), _fractions(graph, out, wide))
    squared = graph.add("Mul", graph.add("Log", above_zero), graph.cast(-2, wide))
    angle = graph.add("Mul", _fractions(graph, out, wide), graph.cast(2 * math.pi, wide))
    standard = graph.add("Mul", graph.add("Sqrt", squared), graph.add("Cos", angle))
    return graph.stop_gradient(_stretched(graph, out, standard, deviation, mean))


@translates("rand", "rand_like")
def standard_uniform(graph: Graph, out: Tensor, like: Any, **options: Any) -> Any:
    return uniform(graph, out, like, **options)


@translates("randn", "randn_like")
def standard_normal(graph: Graph, out: Tensor, _like: Any, **options: Any) -> Any:
    return normal(graph, out, 0.0, **options)


@translates("bernoulli")
def bernoulli(graph: Graph, out: Tensor, like: Tensor, chance: Any = None, **options: Any) -> str:
    _refuse_generator(options)
    if chance is None:
        chance = 0.5 if like is out else like
    is_drawn = graph.add(
        "Less", _fractions(graph, out, torch.float32), graph.cast(chance, torch.float32)
    )
    return graph.cast(is_drawn, out.dtype)


@translates("native_dropout")
def dropout(graph: Graph, out: Any, x: Tensor, ratio: float, is_training: bool | None) -> str:
    return (
        graph.read(x)
        if is_training is False
        else graph.add_random("Dropout", x, ratio=float(ratio))
    )
