"""A segment as an ONNX model, with all that a call of it must know."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from tenon.torch._errors import UnsupportedFormError, UnsupportedNodesError, first_line
from tenon.torch._graph import UNKNOWN, Graph, Supplied
from tenon.torch._masks import simplify_masks
from tenon.torch._nodes import example_of, name_of, place_of, tensors_in
from tenon.torch._segment import Segment
from tenon.torch._sizes import Size, expression_of, is_dense, memory_order
from tenon.torch._trace import Trace, trace
from tenon.torch._translate import add_node, name_of_operator, value_of


@dataclass
class Form:
    """A tensor that passes between PyTorch and Tenon. The model has its axes in memory's order."""

    dtype: torch.dtype
    shape: list[Size]
    order: tuple[int, ...]
    device: torch.device
    requires_grad: bool


@dataclass
class View:
    """A call of an operator that PyTorch makes on a result, so that the two share memory."""

    operator: Any
    args: Any
    kwargs: Any


@dataclass
class Result:
    """One of the segment's outputs: views of an input or of a model's output, or a number."""

    input: int | None = None
    output: int | None = None
    views: tuple[View, ...] = ()
    number: Size = None


@dataclass
class Export:
    """The model's inputs are the segment's tensors, and then those in `supplied`.

    A position counts among the segment's inputs, and a place among the model's.
    """

    model: bytes
    device: torch.device
    #: For each of the segment's inputs: a tensor's form, or a number's expression.
    inputs: list[Form | Size]
    supplied: Supplied
    outputs: list[Form]
    #: For each output, the inputs that its gradient reaches in eager PyTorch.
    reached: list[set[int]]
    #: For each output whose gradient comes partly from other outputs, those.
    feeds: dict[int, set[int]]
    results: list[Result]
    #: For the place of each input that is written to, the output with its new value.
    written: dict[int, int]
    #: Places of inputs: see Trace for the first two.
    saved_by_eager: set[int]
    idle: set[int]
    assumed_constant: set[int]
    #: For each output that must be true, the message.
    checks: dict[int, str]
    #: The additions and multiplications of its matmuls, convolutions and attention.
    operations: Size
    #: Its graph gives the model's outputs.
    trace: Trace


def export(segment: Segment, device: torch.device) -> Export:
    """Raises UnsupportedNodesError if the segment must be cut further."""
    return _Exporter(segment).export(device)


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


class _Exporter:
    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._members = {node.name: node for node in segment.members}
        self._trace = trace(segment)
        self._problems = dict(self._trace.problems)
        self._graph = Graph()
        self._placeholders = self._trace.graph.graph.find_nodes(op="placeholder")
        self._trained = frozenset().union(*self._trace.reached)
        #: The nodes that are the model's outputs, each with the inputs that its gradient reaches.
        self._outputs: dict[fx.Node, frozenset[int]] = {}

    def export(self, device: torch.device) -> Export:
        graph, traced = self._graph, self._trace.graph
        inputs = [self._describe_input(place) for place in range(len(self._placeholders))]
        named = zip(self._segment.inputs, self._placeholders, inputs, strict=True)
        graph.add_inputs(
            (source.name, value_of(node), form.order, form.requires_grad)
            for source, node, form in named
            if isinstance(form, Form)
        )
        simplify_masks(traced.graph)
        *nodes, last = traced.graph.nodes
        for node in nodes[len(inputs) :]:
            self._add_node(node)
        count = len(self._segment.outputs)
        new_values = dict(zip(self._trace.written, last.args[0][count:], strict=True))
        written = {
            position: self._add_output(node, reached)
            for (position, node), reached in zip(
                new_values.items(), self._trace.reached[count:], strict=True
            )
        }
        results = self._describe_results(last.args[0][:count], new_values)
        tensors = [value_of(node) for node in self._outputs]
        for node, tensor in zip(self._outputs, tensors, strict=True):
            if not self._problems and graph.read_or_unknown(tensor) == UNKNOWN:
                self._problems[node.meta["member"]] = "a result that only a gradient should read"
        if self._problems:
            raise UnsupportedNodesError(self._problems)

        last.args = (tuple(self._outputs),)
        outputs = [
            _form_of(value_of(node), bool(reached)) for node, reached in self._outputs.items()
        ]
        values = [
            graph.transpose(each, form.order) for each, form in zip(tensors, outputs, strict=True)
        ]
        checks = dict(enumerate(graph.checks.values(), len(outputs)))
        outputs += [Form(torch.bool, [], (), device, False)] * len(checks)
        positions = [position for position, each in enumerate(inputs) if isinstance(each, Form)]
        places = {position: place for place, position in enumerate(positions)}
        return Export(
            model=graph.finish([*values, *graph.checks]),
            device=device,
            inputs=inputs,
            supplied=graph.supplied,
            outputs=outputs,
            reached=[set(map(places.__getitem__, each)) for each in self._outputs.values()],
            feeds=self._find_feeds(),
            results=results,
            written={places[position]: output for position, output in written.items()},
            saved_by_eager={places[position] for position in self._trace.saved},
            idle={places[position] for position in self._trace.idle & places.keys()},
            assumed_constant={
                place
                for position, place in places.items()
                if not getattr(example_of(self._segment.inputs[position]), "requires_grad", False)
            },
            checks=checks,
            operations=expression_of(graph.operations),
            trace=self._trace,
        )

    def _describe_input(self, position: int) -> Form | Size:
        value = value_of(self._placeholders[position])
        if isinstance(value, Tensor):
            return _form_of(value, position in self._trained)
        return expression_of(example_of(self._segment.inputs[position]))

    def _add_node(self, node: fx.Node) -> None:
        member = node.meta["member"]
        self._graph.place = f"{member}, at {place_of(self._members[member])}"
        try:
            add_node(self._graph, node)
        except Exception as error:
            # The later nodes are still translated, so that all problems are found in one go.
            form = error if isinstance(error, UnsupportedFormError) else f"({first_line(error)})"
            self._problems.setdefault(
                member, f"the operator {name_of_operator(node)} {form}".strip()
            )
            results = tensors_in(value_of(node))
            self._graph.hold_all(results, ["unsupported"] * len(results))

    def _add_output(self, node: fx.Node, reached: frozenset[int]) -> int:
        self._outputs[node] = self._outputs.get(node, frozenset()) | reached
        return list(self._outputs).index(node)

    def _find_feeds(self) -> dict[int, set[int]]:
        indices = {node: index for index, node in enumerate(self._outputs) if self._outputs[node]}
        later: dict[fx.Node, set[int]] = {}
        for node in reversed(self._trace.graph.graph.nodes):
            passes = node.target is not torch.ops.aten.detach.default and any(
                each.is_floating_point() for each in tensors_in(value_of(node))
            )
            reached = later.get(node, set()) | ({indices[node]} if node in indices else set())
            for operand in node.all_input_nodes if passes else ():
                later.setdefault(operand, set()).update(reached)
        return {index: later[node] for node, index in indices.items() if later.get(node)}

    def _describe_results(self, nodes: list[Any], new_values: dict[int, fx.Node]) -> list[Result]:
        """Two results share memory if they would in eager PyTorch, and so do result and input."""
        positions = {node: position for position, node in enumerate(self._placeholders)}
        positions |= {node: position for position, node in new_values.items()}
        chains = {}
        for node in nodes:
            if isinstance(value_of(node), Tensor):
                chains[node] = chain = [node]
                while chain[-1] not in positions and _is_view(chain[-1]):
                    chain.append(chain[-1].args[0])
        roots = [chain[-1] for chain in chains.values()]

        results = []
        for source, node, reached in zip(
            self._segment.outputs, nodes, self._trace.reached, strict=False
        ):
            if isinstance(node, list | tuple):
                self._problems[source.name] = f"the list that {name_of(source)}() gives"
            elif node not in chains:
                results.append(Result(number=expression_of(value_of(node))))
            else:
                *steps, root = chains[node]
                views = tuple(map(_view_of, reversed(steps)))
                if root in positions:
                    results.append(Result(input=positions[root], views=views))
                elif roots.count(root) == 1 and is_dense(value_of(node)):
                    results.append(Result(output=self._add_output(node, reached)))
                else:
                    results.append(Result(output=self._add_output(root, reached), views=views))
        return results


def _form_of(tensor: Tensor, requires_grad: bool) -> Form:
    shape = [expression_of(size) for size in tensor.shape]
    return Form(tensor.dtype, shape, memory_order(tensor), tensor.device, requires_grad)


def _view_of(node: fx.Node) -> View:
    args, kwargs = fx.map_arg((node.args[1:], node.kwargs), lambda n: expression_of(value_of(n)))
    # An input may lie otherwise than its example did.
    is_reshape = node.target is torch.ops.aten.view.default
    return View(torch.reshape if is_reshape else node.target, args, kwargs)
