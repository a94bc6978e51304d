"""nn.RNN, nn.GRU and nn.LSTM, which are taken whole, before PyTorch unrolls their steps."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._translations.table import rewrites, translates, working_type


class Cell(NamedTuple):
    operator: str
    #: PyTorch's number for each of ONNX's gates.
    gates: tuple[int, ...]
    function: str | None = None


_CELLS = {
    "rnn_tanh": Cell("RNN", (0,), "Tanh"),
    "rnn_relu": Cell("RNN", (0,), "Relu"),
    "gru": Cell("GRU", (1, 0, 2)),
    "lstm": Cell("LSTM", (0, 3, 1, 2)),
}


def _layers(cell: Cell, graph: Graph, out: Any, x: Tensor, first: Any, *rest: Any) -> list[str]:
    """Gives all the last layer's hidden states, and each kind of final state."""
    weights, has_biases, layers, dropout, is_training, is_bidirectional, batch_first = rest
    directions = 2 if is_bidirectional else 1
    kinds = 4 if has_biases else 2
    if len(weights) != kinds * directions * layers:
        raise UnsupportedFormError("with a proj_size")
    dtype = weights[0].dtype
    outer = [1, 0, 2] if batch_first else [0, 1, 2]
    shape = [out[0].shape[axis] for axis in outer]
    initial = [
        graph.add_many("Split", layers, graph.cast(each, dtype), num_outputs=layers)
        for each in ([first] if isinstance(first, Tensor) else first)
    ]
    hidden = graph.transpose(graph.cast(x, dtype), outer)
    finals = []
    for layer in range(layers):
        if layer > 0 and dropout > 0 and is_training:
            hidden = graph.add_random("Dropout", hidden, ratio=float(dropout))
        own = weights[layer * kinds * directions :][: kinds * directions]
        stacks = [_stacked(graph, cell, own[kind::kinds]) for kind in range(kinds)]
        states = [each[layer] for each in initial]
        hidden, *final = _layer(graph, cell, hidden, stacks, states, directions)
        hidden = graph.reshape(graph.transpose(hidden, [0, 2, 1, 3]), shape)
        finals.append(final)
    results = [
        graph.transpose(hidden, outer),
        *(graph.add("Concat", *each, axis=0) for each in zip(*finals, strict=True)),
    ]
    return [graph.cast(value, like.dtype) for value, like in zip(results, out, strict=True)]


def _stacked(graph: Graph, cell: Cell, directions: Sequence[Tensor]) -> str:
    """With the gates in ONNX's order."""
    count = len(cell.gates)
    split = [graph.add_many("Split", count, each, num_outputs=count) for each in directions]
    parts = [gates[number] for gates in split for number in cell.gates]
    return graph.reshape(graph.add("Concat", *parts, axis=0), [len(split), *directions[0].shape])


def _layer(
    graph: Graph, cell: Cell, x: str, stacks: list[str], states: list[str], directions: int
) -> list[str]:
    attributes: dict[str, Any] = {"direction": "forward" if directions == 1 else "bidirectional"}
    if cell.function is not None:
        attributes["activations"] = [cell.function] * directions
    if cell.operator == "GRU":
        attributes["linear_before_reset"] = 1
    biases = graph.add("Concat", *stacks[2:], axis=1) if len(stacks) > 2 else None
    return graph.add_many(
        cell.operator, 1 + len(states), x, *stacks[:2], biases, None, *states, **attributes
    )


@rewrites("_thnn_fused_lstm_cell")
def lstm_cell(own: Tensor, carried: Tensor, cell: Tensor, *biases: Any) -> tuple[Tensor, Tensor]:
    """nn.LSTMCell on a GPU, after its two matmuls."""
    parts = [own, carried, *(each for each in biases if each is not None)]
    gates: Any = sum(each.to(working_type(cell.dtype)) for each in parts)
    enter, forget, new, show = gates.chunk(4, 1)
    state = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return (show.sigmoid() * state.tanh()).to(cell.dtype), state.to(cell.dtype)


@rewrites("_thnn_fused_gru_cell")
def gru_cell(own: Tensor, carried: Tensor, hidden: Tensor, *biases: Any) -> Tensor:
    """Likewise for nn.GRUCell."""
    own, carried = (each.to(working_type(hidden.dtype)) for each in (own, carried))
    if biases and biases[0] is not None:
        own, carried = own + biases[0], carried + biases[1]
    reset, keep, new = own.chunk(3, 1)
    carried_reset, carried_keep, carried_new = carried.chunk(3, 1)
    new = (new + (reset + carried_reset).sigmoid() * carried_new).tanh()
    return (new + (keep + carried_keep).sigmoid() * (hidden - new)).to(hidden.dtype)


for _name, _cell in _CELLS.items():
    translates(_name)(functools.partial(_layers, _cell))
