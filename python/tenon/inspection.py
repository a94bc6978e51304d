"""What of a model would run on the GPU, and what did run there."""

import os
from typing import NamedTuple

from tenon import _core
from tenon._settings import options_for
from tenon.options import SessionOptions
from tenon.providers import CPU

_Nodes = list[tuple[str, str, str]]


class HostNode(NamedTuple):
    """A node that runs on the host even in a session on the GPU, named as the file has it."""

    operator: str
    name: str
    reason: str


class OrtEpAssignedNode(NamedTuple):
    """A node of the file. One with no name goes by its first output."""

    domain: str
    op_type: str
    name: str


class OrtEpAssignedSubgraph:
    """Nodes that one provider runs."""

    def __init__(self, ep_name: str, nodes: list[OrtEpAssignedNode]) -> None:
        """Made by `get_provider_graph_assignment_info`."""
        self.ep_name = ep_name
        self._nodes = nodes

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        """In the order in which they run."""
        return list(self._nodes)


class StepCounts(NamedTuple):
    """How many steps ran on a session's device, and how many on the host."""

    #: Kernels and copies on a session's device, whichever that is.
    on_device: int
    #: What ran on the host instead, work on strings included.
    on_host: int


def host_nodes(
    path_or_bytes: str | bytes | os.PathLike[str], sess_options: SessionOptions | None = None
) -> list[HostNode]:
    """The nodes that a session on the GPU would run on the host. It needs no GPU.

    Shape arithmetic and work on strings are left out, since they always stay there.
    """
    return [HostNode(*node) for node in _nodes_of(path_or_bytes, sess_options)[0]]


def assign_nodes(
    model: str | bytes, options: SessionOptions, provider: str
) -> list[OrtEpAssignedSubgraph]:
    on_host, nodes = _nodes_of(model, options)
    host_names = {(operator, name) for operator, name, _ in on_host}
    return [
        OrtEpAssignedSubgraph(
            CPU if node[1:] in host_names else provider, [OrtEpAssignedNode(*node)]
        )
        for node in nodes
    ]


def _nodes_of(
    model: str | bytes | os.PathLike[str], options: SessionOptions | None
) -> tuple[_Nodes, _Nodes]:
    """Those for the host, and all the file's."""
    if isinstance(model, bytes):
        return _core.nodes_of_bytes(model, options_for(options))
    return _core.nodes_of_path(model, options_for(options))


def steps_run() -> StepCounts:
    """The steps that the calling thread has run so far. Take the difference around a run."""
    return StepCounts(*_core.steps_run())
