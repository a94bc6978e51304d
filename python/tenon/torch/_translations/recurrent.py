"""nn.RNN, nn.GRU and nn.LSTM, which are taken whole, before PyTorch unrolls their steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph


class Cell(NamedTuple):
    operator: str
    #: PyTorch's number for each of ONNX's gates.
    gates: tuple[int, ...]
    function: str | None = None


CELLS = {
    torch.rnn_tanh: Cell("RNN", (0,), "Tanh"),
    torch.rnn_relu: Cell("RNN", (0,), "Relu"),
    torch.gru: Cell("GRU", (1, 0, 2)),
    torch.lstm: Cell("LSTM", (0, 3, 1, 2)),
}


def record_layers(
    graph: Graph, cell: Cell, x: Tensor, first: Any, *rest: Any
) -> tuple[Tensor, ...]:
    """Returns all the last layer's hidden states, and each kind of final state."""
    weights, has_biases, layers, dropout, is_training, is_bidirectional, batch_first = rest
    if not isinstance(has_biases, bool):
        raise UnsupportedFormError("with a recurrent layer on a packed sequence")
    directions = 2 if is_bidirectional else 1
    each = 4 if has_biases else 2
    if len(weights) != each * directions * layers:
        raise UnsupportedFormError("with an LSTM that has a proj_size")
    initial = [first] if isinstance(first, Tensor) else list(first)
    x = x.transpose(0, 1) if batch_first else x
    finals = []
    for layer in range(layers):
        if layer > 0 and dropout > 0 and is_training:
            x = torch.nn.functional.dropout(x, dropout)
        own = weights[layer * each * directions :][: each * directions]
        stacks = [
            torch.stack([_reordered(part, cell) for part in own[kind::each]])
            for kind in range(each)
        ]
        states = [state[layer * directions : (layer + 1) * directions] for state in initial]
        hidden, *final = _record_layer(graph, cell, x, stacks, states)
        x = hidden.transpose(1, 2).flatten(2)
        finals.append(final)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))


def _reordered(weights: Tensor, cell: Cell) -> Tensor:
    gates = weights.chunk(len(cell.gates))
    return torch.cat([gates[number] for number in cell.gates])


def _record_layer(
    graph: Graph, cell: Cell, x: Tensor, stacks: Sequence[Tensor], states: Sequence[Tensor]
) -> list[Tensor]:
    dtype = stacks[0].dtype
    x, *states = (each.to(dtype, copy=True) for each in (x, *states))
    directions = stacks[0].shape[0]
    attributes: dict[str, Any] = {"direction": "forward" if directions == 1 else "bidirectional"}
    if cell.function is not None:
        attributes["activations"] = [cell.function] * directions
    if cell.operator == "GRU":
        attributes["linear_before_reset"] = 1
    biases = torch.cat(stacks[2:], 1) if len(stacks) > 2 else None
    values = graph.add_many(
        cell.operator, 1 + len(states), x, *stacks[:2], biases, None, *states, **attributes
    )
    shapes = [(x.shape[0], *states[0].shape), *(each.shape for each in states)]
    return [
        graph.result_of(value, shape, dtype, [x, *stacks, *states])
        for value, shape in zip(values, shapes, strict=True)
    ]
