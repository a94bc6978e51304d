"""What of a model would run on the GPU, and what did run there."""

import os
from typing import NamedTuple

from tenon import _core
from tenon._settings import options_for
from tenon.options import SessionOptions


class HostNode(NamedTuple):
    """A node that runs on the host even in a session on the GPU, named as the file has it."""

    operator: str
    name: str
    reason: str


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
    options = options_for(sess_options)
    if isinstance(path_or_bytes, bytes):
        nodes = _core.host_nodes_of_bytes(path_or_bytes, options)
    else:
        nodes = _core.host_nodes_of_path(path_or_bytes, options)
    return [HostNode(*node) for node in nodes]


def steps_run() -> StepCounts:
    """The steps that the calling thread has run so far. Take the difference around a run."""
    return StepCounts(*_core.steps_run())
