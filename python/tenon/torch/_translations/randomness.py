"""Random draws. They follow from the call's seed, so the backward pass can make them again."""

import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._translations.table import rewrites, translates, working_type

_WORD_BITS = 32


def _refuse_generator(options: dict[str, Any]) -> None:
    if options.get("generator") is not None:
        raise UnsupportedFormError("with a generator")


def _bits(graph: Graph, like: Tensor, count: int) -> str:
    words = graph.cast(graph.add_random("RandomWords", graph.shape(like.shape)), torch.int64)
    return graph.add("BitwiseAnd", words, graph.cast(2**count - 1, torch.int64))


def _fractions(graph: Graph, like: Tensor, dtype: torch.dtype) -> str:
    """From 0 up to 1, with only the bits that `dtype` holds, so that none rounds to 1."""
    bits = min(1 - round(math.log2(torch.finfo(dtype).eps)), _WORD_BITS - 1)
    wide = working_type(dtype)
    return graph.add(
        "Mul", graph.cast(_bits(graph, like, bits), wide), graph.cast(2.0**-bits, wide)
    )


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


@translates("normal_functional")
def normal_like(graph: Graph, out: Tensor, _like: Any, *moments: Any, **options: Any) -> Any:
    return normal(graph, out, *moments, **options)


@translates("normal")
def normal(
    graph: Graph,
    out: Tensor,
    mean: Any = 0.0,
    deviation: Any = 1.0,
    _size: Any = None,
    **options: Any,
) -> str:
    """By the Box-Muller transform."""
    _refuse_generator(options)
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
    chance = like if chance is None else chance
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


@translates("randint")
def integers(graph: Graph, out: Tensor, *arguments: Any, **options: Any) -> str:
    """Its arguments are the high bound and the shape, with the low bound before them or not."""
    _refuse_generator(options)
    low, high = (0, *arguments[:-1])[-2:]
    # 62 bits, so that taking the remainder favours no number noticeably.
    upper, lower = (_bits(graph, out, _WORD_BITS - 1) for _ in range(2))
    shifted = graph.add("Mul", upper, graph.cast(2 ** (_WORD_BITS - 1), torch.int64))
    drawn = graph.add("Mod", graph.add("Add", shifted, lower), graph.cast(high - low, torch.int64))
    return graph.cast(graph.add("Add", drawn, graph.cast(low, torch.int64)), out.dtype)


@translates("randint_like")
def integers_like(graph: Graph, out: Tensor, _like: Tensor, *bounds: Any, **options: Any) -> Any:
    return integers(graph, out, *bounds, out.shape, **options)


@rewrites("randperm")
def permutation(count: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    _refuse_generator(options)
    keys = torch.randint(2**62, [count], device=options.get("device"))
    return keys.argsort().to(dtype or torch.int64)


@rewrites("exponential")
def exponential(like: Tensor, rate: float = 1, **options: Any) -> Tensor:
    """Never 0, so that its logarithm is finite."""
    _refuse_generator(options)
    fractions = torch.rand_like(like, dtype=working_type(like.dtype))
    drawn = -torch.log1p(-fractions.clamp(min=2**-_WORD_BITS)) / rate
    return drawn.to(like.dtype).clamp(min=torch.finfo(like.dtype).tiny)


@rewrites("multinomial")
def categories(weights: Tensor, count: Any, replacement: bool = False, **options: Any) -> Tensor:
    """Each category waits for a time whose rate is its weight, and the first ones win."""
    _refuse_generator(options)
    weights = weights.detach().to(working_type(weights.dtype))
    is_valid = (weights >= 0).all() & weights.isfinite().all() & (weights.sum(-1) > 0).all()
    torch._assert_async(is_valid, "multinomial's weights must be finite, and from 0 up, not all 0")
    if replacement and count != 1:
        ends = weights.double().cumsum(-1)
        points = ends.new_empty(*ends.shape[:-1], count).uniform_() * ends[..., -1:]
        return torch.searchsorted(ends, points, right=True)
    return (weights / torch.empty_like(weights).exponential_()).topk(count).indices
