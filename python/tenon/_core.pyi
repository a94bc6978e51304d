import enum
import os
from collections.abc import Sequence
from typing import Any

class ElementType(enum.Enum):
    float32 = 1
    uint8 = 2
    int8 = 3
    uint16 = 4
    int16 = 5
    int32 = 6
    int64 = 7
    string = 8
    bool = 9
    float16 = 10
    float64 = 11
    uint32 = 12
    uint64 = 13
    complex64 = 14
    complex128 = 15
    bfloat16 = 16
    float8e4m3fn = 17
    float8e4m3fnuz = 18
    float8e5m2 = 19
    float8e5m2fnuz = 20
    uint4 = 21
    int4 = 22
    float4e2m1 = 23
    float8e8m0 = 24
    uint2 = 25
    int2 = 26
    float6e2m3 = 27
    float6e3m2 = 28

class Axis:
    @property
    def size(self) -> int | None: ...
    @property
    def name(self) -> str: ...

class Container(enum.Enum):
    none = 0
    sequence = 1
    map = 2
    sequence_of_maps = 3

class Wrapping:
    @property
    def container(self) -> Container: ...
    @property
    def key_type(self) -> ElementType: ...
    @property
    def is_optional(self) -> bool: ...
    def is_plain(self) -> bool: ...

class ValueInfo:
    @property
    def name(self) -> str: ...
    @property
    def type(self) -> ElementType: ...
    @property
    def shape(self) -> list[Axis] | None: ...
    @property
    def wrapping(self) -> Wrapping: ...
    def description(self) -> str: ...

class Form(enum.Enum):
    elementwise = 0
    primitives = 1
    expanded = 2
    planned = 3
    host = 4

class OperatorInfo:
    @property
    def domain(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def form(self) -> Form: ...

class DeviceKind(enum.Enum):
    cpu = 0
    cuda = 1

class DeviceStatus:
    @property
    def usable(self) -> bool: ...
    @property
    def description(self) -> str: ...

class Options:
    device: DeviceKind
    device_id: int
    threads: int
    use_tf32: bool
    optimize: bool
    def __init__(self) -> None: ...
    def add_custom_operator(self, operator: object, /) -> None: ...

class Session:
    @staticmethod
    def from_path(path: str | os.PathLike[str], options: Options) -> Session: ...
    @staticmethod
    def from_bytes(model: bytes, options: Options) -> Session: ...
    def inputs(self) -> list[ValueInfo]: ...
    def optional_inputs(self) -> list[ValueInfo]: ...
    def outputs(self) -> list[ValueInfo]: ...
    def run_operators(self) -> dict[str, int]: ...
    def warnings(self) -> list[str]: ...
    def run(
        self,
        names: Sequence[str],
        values: Sequence[object],
        types: Sequence[ElementType | None],
        output_names: Sequence[str] | None,
    ) -> list[Any]: ...

def version() -> str: ...
def supported_operators() -> list[OperatorInfo]: ...
def device_status(kind: DeviceKind, device_id: int = 0) -> DeviceStatus: ...
def add_cuda_library_folders(folders: Sequence[str]) -> None: ...
