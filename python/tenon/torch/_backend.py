"""The back end of torch.compile. It cuts Dynamo's graph into segments for Tenon, and leaves the
nodes between them to PyTorch."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch.utils.checkpoint import checkpoint

from tenon.torch import _nodes
from tenon.torch._errors import UnsupportedNodesError
from tenon.torch._export import export
from tenon.torch._fallbacks import Fallbacks, reason_for_break
from tenon.torch._program import Program
from tenon.torch._segment import Segment
from tenon.torch._sizes import SYMBOLIC


def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`mode` tunes PyTorch's own compiler, and means nothing here."""
    options = dict(options or {})
    fallbacks = Fallbacks(is_strict=options.pop("strict", False))
    if options:
        raise ValueError(f"Tenon's only option is 'strict', and it is given {list(options)}")
    _nodes.restore_gradient_flags(module.graph, examples)
    watched = _nodes.find_stored_tensors()
    ending = getattr(module, "compile_subgraph_reason", None)
    if ending is not None and ending.graph_break:
        reason = reason_for_break(ending.reason, ending.user_stack)
        fallbacks.add([reason])
        if re.search("grad|hook|backward", reason):
            watched.update(module.graph.output_node().all_input_nodes)
    for node in watched:
        node.meta["is_watched"] = True
    compiled = _Compiler(module, fallbacks, _nodes.Mode.current(), saves_memory=False).compile()

    def run(*args: Any) -> Any:
        fallbacks.announce()
        return compiled(*args)

    return run


def _is_checkpoint(node: fx.Node) -> bool:
    return node.op == "call_function" and _nodes.name_of(node) == "tag_activation_checkpoint"


def _must_end_segment(node: fx.Node) -> bool:
    """Only then does all of its gradient pass through autograd, where a hook or grad() finds it."""
    is_read_on = any(user.op != "output" for user in node.users)
    return is_read_on and "is_watched" in node.meta and _requires_grad(_nodes.example_of(node))


def _requires_grad(value: Any) -> bool:
    return bool(getattr(value, "requires_grad", False))


class _Compiler:
    def __init__(
        self, module: fx.GraphModule, fallbacks: Fallbacks, mode: _nodes.Mode, saves_memory: bool
    ) -> None:
        graph = module.graph
        self._module = module
        self._fallbacks = fallbacks
        self._saves_memory = saves_memory or any(map(_is_checkpoint, graph.nodes))
        self._device = _nodes.device_of(graph)
        self._settings = _nodes.note_modes(graph, mode)
        #: The graph that PyTorch runs, with a call for each segment.
        self._outer = fx.Graph()
        self._values: dict[fx.Node, fx.Node] = {}
        #: The nodes that give the symbols their values.
        self._symbols: list[fx.Node] = []
        self._foreign: dict[fx.Node, str] = {}

    def compile(self) -> Callable[..., Any]:
        *nodes, output = self._module.graph.nodes
        # They wait for the end, so that they cut no segment.
        assertions = _nodes.find_assertions(self._module.graph)
        calls = []
        for node in nodes:
            if node.op in ("placeholder", "get_attr") or _nodes.reads_a_python_float(node):
                self._copy(node)
                if isinstance(_nodes.example_of(node), SYMBOLIC):
                    self._symbols.append(node)
            elif node not in assertions:
                calls.append(node)
        operators = [node for node in calls if node not in self._settings]
        self._foreign = _nodes.find_foreign_nodes(operators, self._device)
        self._add_nodes(calls)
        for node in (*assertions, output):
            self._copy(node)
        self._fallbacks.add(
            f"{reason}, at {_nodes.place_of(node)}"
            for node, reason in _first_of_each_run(self._foreign)
            if not _is_checkpoint(node) and _nodes.name_of(node) != "requires_grad_"
        )
        forward: Callable[..., Any] = fx.GraphModule(self._module, self._outer).forward
        return forward

    def _add_nodes(self, nodes: list[fx.Node]) -> None:
        run: list[fx.Node] = []
        for node in nodes:
            if node in self._foreign:
                self._add_run(run)
                run = []
                self._add_foreign(node)
            elif node not in self._values:
                run.append(node)
                if _must_end_segment(node):
                    self._add_run(run)
                    run = []
        self._add_run(run)

    def _add_run(self, nodes: list[fx.Node]) -> None:
        """For consecutive nodes, none of which is known to be foreign."""
        members = [node for node in nodes if node not in self._settings]
        members += [item for node in members for item in _items_of(node) if item not in members]
        members = [node for node in members if node not in self._values]
        if members:
            segment = Segment(self._module, members, self._symbols)
            try:
                self._add_segment(segment)
            except UnsupportedNodesError as error:
                named = {node.name: node for node in members}
                self._foreign |= {named[name]: reason for name, reason in error.reasons.items()}
                self._add_nodes(nodes)
                return
        for node in nodes:
            if node in self._settings:
                self._copy(node)

    def _add_segment(self, segment: Segment) -> None:
        exported = export(segment, self._device)
        program = Program(segment, exported, self._fallbacks, self._saves_memory)
        program.load()

        def run_segment(*args: Any) -> Any:
            return program(*args)

        call = self._outer.call_function(run_segment, tuple(map(self._values.get, segment.inputs)))
        for index, node in enumerate(segment.outputs):
            self._values[node] = self._outer.call_function(operator.getitem, (call, index))
        for node in segment.members:
            self._values.setdefault(node, call)

    def _add_foreign(self, node: fx.Node) -> None:
        if node in self._values:
            return
        if _is_checkpoint(node):
            self._add_checkpoint(node)
        else:
            self._copy(node)
        for item in _items_of(node):
            self._copy(item)

    def _add_checkpoint(self, node: fx.Node) -> None:
        """PyTorch's own checkpointing drops the tapes of the segments inside."""
        body = getattr(self._module, node.args[0].target)
        compiled = _Compiler(body, self._fallbacks, node.meta["mode"], saves_memory=True).compile()

        def run_checkpoint(*args: Any) -> Any:
            # It refuses a change of what it is given, and the body may count in a buffer.
            places = [place for place, each in enumerate(args) if _requires_grad(each)]
            rest = [None if place in places else each for place, each in enumerate(args)]

            def run_body(*given: Any) -> Any:
                by_place = dict(zip(places, given, strict=True))
                return compiled(*(by_place.get(place, each) for place, each in enumerate(rest)))

            return checkpoint(run_body, *(args[place] for place in places), use_reentrant=False)

        args = fx.map_arg(node.args[1:], self._values.get)
        self._values[node] = self._outer.call_function(run_checkpoint, args)

    def _copy(self, node: fx.Node) -> None:
        self._values[node] = self._outer.node_copy(node, self._values.get)


def _items_of(node: fx.Node) -> list[fx.Node]:
    """They stay with the node, so that only tensors and numbers pass between segments."""
    items = [user for user in node.users if _nodes.is_item_of(user) and user.args[0] is node]
    return [each for item in items for each in (item, *_items_of(item))]


def _first_of_each_run(reasons: dict[fx.Node, str]) -> list[tuple[fx.Node, str]]:
    return [(node, reason) for node, reason in reasons.items() if reasons.get(node.prev) != reason]
