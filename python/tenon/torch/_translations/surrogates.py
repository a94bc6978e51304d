"""For a rewrite whose value comes from one formula, and whose gradient from another."""

import torch
from torch import Tensor

from tenon.torch._graph import Graph
from tenon.torch._translations.table import translates


@torch.library.custom_op("tenon::with_gradient_of", mutates_args=())  # type: ignore[untyped-decorator]
def with_gradient_of(value: Tensor, surrogate: Tensor) -> Tensor:
    """Only tracing calls it. The two have one type and shape."""
    return value.clone()


with_gradient_of.register_fake(lambda value, _surrogate: torch.empty_like(value))


@translates("with_gradient_of")
def translate(graph: Graph, out: Tensor, value: Tensor, surrogate: Tensor) -> str:
    return graph.with_gradient_of(value, surrogate)
