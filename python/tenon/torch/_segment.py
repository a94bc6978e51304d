"""Consecutive nodes of Dynamo's graph, as a graph of their own."""

from typing import Any

from torch import fx


class Segment:
    def __init__(
        self, module: fx.GraphModule, members: list[fx.Node], symbols: list[fx.Node]
    ) -> None:
        """It takes all of `symbols`, since a size may be a function of any."""
        inside = set(members)
        read = [each for node in members for each in node.all_input_nodes if each not in inside]
        self.module = module
        self.members = members
        self.inputs = list(dict.fromkeys([*symbols, *read]))
        self.outputs = [node for node in members if not inside.issuperset(node.users)]

        self.graph = fx.Graph()
        values = {node: self.graph.placeholder(node.name) for node in self.inputs}
        for node in members:
            values[node] = self.graph.node_copy(node, values.get)
            values[node].meta["member"] = node.name
        self.graph.output(tuple(values[node] for node in self.outputs))

    def run_in_pytorch(self, *args: Any) -> Any:
        return SegmentInterpreter(self).run(*args)


class SegmentInterpreter(fx.Interpreter):  # type: ignore[misc]
    """Runs each node in its own mode."""

    def __init__(self, segment: Segment) -> None:
        super().__init__(segment.module, graph=segment.graph)
        self.extra_traceback = False

    def run_node(self, node: fx.Node) -> Any:
        if "member" not in node.meta:
            return super().run_node(node)
        with node.meta["mode"].entered():
            return self.run_member(node, *self.fetch_args_kwargs_from_env(node))

    def run_member(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        return getattr(self, node.op)(node.target, args, kwargs)
