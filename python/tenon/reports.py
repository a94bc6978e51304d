"""What the tools return. The fields are the keys of the JSON form, and `str` gives the text."""

import dataclasses
import json
import math
import typing
from dataclasses import dataclass, field
from typing import Any, TypeVar


@dataclass(frozen=True)
class _Report:
    _text: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class NodeName:
    """A node as the file has it. One without a name goes by its first output."""

    operator: str
    name: str


@dataclass(frozen=True)
class Deviation:
    """How far a value is from what it should be."""

    name: str
    #: The largest difference of an element. It is infinite if only one side is finite.
    largest: float
    #: The length of the difference, over that of the expected value.
    relative: float
    cosine: float


@dataclass(frozen=True)
class Conversion(_Report):
    """What `convert` wrote."""

    path: str
    bytes: int
    #: The file of external data, if there is one.
    data_path: str | None
    data_bytes: int
    nodes_before: int
    nodes_after: int
    nodes_converted: int
    #: The nodes that stay float32 because they would overflow on the calibration inputs.
    overflowing_nodes: list[str]
    #: After quantising: how many matmuls, convolutions and tables stay floats, by operator.
    left_in_float: dict[str, int]
    #: One for each output, if there were samples.
    errors: list[Deviation]
    warnings: list[str]


@dataclass(frozen=True)
class Value:
    """An input or an output."""

    name: str
    type: str
    #: For each axis its size, its name or None.
    shape: list[int | str | None] | None
    description: str


@dataclass(frozen=True)
class Fusion:
    """Nodes of the main graph that run as one."""

    #: Tenon's operator that the nodes became.
    kernel: str
    nodes: list[NodeName]


@dataclass(frozen=True)
class RunCost:
    """What one run takes on the CPU, from its plan."""

    inputs: dict[str, str]
    flops: int
    weight_bytes: int
    working_bytes: int
    #: False if some nodes are left out, because their work or their sizes depend on data.
    is_complete: bool


@dataclass(frozen=True)
class Inspection(_Report):
    """What `inspect` found."""

    producer: str
    ir_version: int
    opsets: dict[str, int]
    parameters: int
    inputs: list[Value]
    optional_inputs: list[Value]
    outputs: list[Value]
    file_operators: dict[str, int]
    run_operators: dict[str, int]
    fusions: list[Fusion]
    cost: RunCost | None
    #: For the GPU: each one's operator, name and reason.
    host_nodes: list[dict[str, str]] | None
    warnings: list[str]


@dataclass(frozen=True)
class Culprit:
    """The first node that goes wrong."""

    node: NodeName
    #: "overflows", "turns NaN" or "differs".
    symptom: str
    rewrite: str
    deviation: Deviation


@dataclass(frozen=True)
class Verification(_Report):
    """What `verify` found."""

    passed: bool
    candidate: str
    tolerance: float
    values_compared: int
    outputs: list[Deviation]
    culprit: Culprit | None


@dataclass(frozen=True)
class TimedWork:
    """The steps of one node, or of all the nodes of one kernel, in a mean run."""

    node: NodeName | None
    kernel: str
    steps: float
    seconds: float
    share: float
    flops: float
    bytes: float
    gflops_per_second: float
    gigabytes_per_second: float
    #: On a GPU: the least time that its arithmetic and memory allow, over `seconds`. Otherwise 0.
    roofline_share: float
    #: That share is under a quarter, and not because the steps are short.
    is_far_from_roofline: bool


@dataclass(frozen=True)
class ProfileReport(_Report):
    """What `profile` measured."""

    device: str
    inputs: dict[str, str]
    runs: int
    seconds: float
    #: The slowest first.
    nodes: list[TimedWork]
    kinds: list[TimedWork]


Report = TypeVar("Report", bound=_Report)


def parse_report(kind: type[Report], forms: tuple[str, bytes]) -> Report:
    """From the JSON and the text that the library gives."""
    fields = json.loads(forms[0]) | {"_text": forms[1].decode(errors="replace").rstrip("\n")}
    report: Report = _build(kind, fields)
    return report


def _build(kind: Any, value: Any) -> Any:
    if value is None:
        # JSON has no infinity.
        return math.inf if kind is float else None
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        return kind(
            **{own.name: _build(own.type, value[own.name]) for own in dataclasses.fields(kind)}
        )
    inner = typing.get_args(kind)
    if typing.get_origin(kind) is list:
        return [_build(inner[0], item) for item in value]
    return _build(inner[0], value) if type(None) in inner else value
