"""How ONNX Runtime describes devices and their memory."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from tenon import errors
from tenon.providers import CUDA, get_available_providers

_NVIDIA = 0x10DE


class OrtAllocatorType(enum.IntEnum):
    """A part of `OrtMemoryInfo`. It changes nothing."""

    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    """A part of `OrtMemoryInfo`. It changes nothing."""

    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtHardwareDeviceType(enum.IntEnum):
    """Tenon lists no NPU."""

    CPU = 0
    GPU = 1
    NPU = 2


class OrtMemoryInfoDeviceType(enum.IntEnum):
    """For `OrtMemoryInfo.create_v2`. Tenon has memory only on the first two."""

    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceMemoryType(enum.IntEnum):
    """The second is pinned memory, which is ordinary memory of the host here."""

    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    """PREFER_GPU and MAX_PERFORMANCE take the GPU if it can be used. The others take the CPU."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(frozen=True)
class OrtMemoryInfo:
    """Where memory is. The name is "Cpu", "Cuda" or "CudaPinned"."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    #: What its name stands for, if that is one of the caller's own.
    _kind: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if (self._kind or self.name) not in ("Cpu", "Cuda", "CudaPinned"):
            raise errors.InvalidArgument(
                f'Tenon has no memory {self.name!r}; it has "Cpu", "Cuda" and "CudaPinned"'
            )

    @classmethod
    def create_v2(
        cls,
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> "OrtMemoryInfo":
        """Memory of the host or of NVIDIA's GPUs, under any name."""
        kind = "Cpu" if device_type == OrtMemoryInfoDeviceType.CPU else "other"
        if (device_type, vendor_id) == (OrtMemoryInfoDeviceType.GPU, _NVIDIA):
            kind = "Cuda" if device_mem_type == OrtDeviceMemoryType.DEFAULT else "CudaPinned"
        return cls(name, allocator_type, device_id, OrtMemType.DEFAULT, kind)

    @property
    def device_mem_type(self) -> OrtDeviceMemoryType:
        """Whether it is pinned."""
        is_pinned = (self._kind or self.name) == "CudaPinned"
        return OrtDeviceMemoryType.HOST_ACCESSIBLE if is_pinned else OrtDeviceMemoryType.DEFAULT

    @property
    def device_vendor_id(self) -> int:
        """NVIDIA's PCI number, or 0 for the host's ordinary memory."""
        return 0 if (self._kind or self.name) == "Cpu" else _NVIDIA

    @property
    def _device_type(self) -> str:
        return "cuda" if (self._kind or self.name) == "Cuda" else "cpu"


def memory_on(device_type: str, device_id: int) -> OrtMemoryInfo:
    name = "Cuda" if device_type == "cuda" else "Cpu"
    return OrtMemoryInfo(name, OrtAllocatorType.ORT_DEVICE_ALLOCATOR, device_id, OrtMemType.DEFAULT)


@dataclass(frozen=True)
class OrtDevice:
    """A kind of device, and which one of that kind."""

    _type: int
    _memory_type: int
    _id: int

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        """The name is "cpu" or "cuda"."""
        if ort_device_name not in ("cpu", "cuda"):
            raise errors.InvalidArgument(f'the device is {ort_device_name!r}, not "cpu" or "cuda"')
        kind = cls.cuda() if ort_device_name == "cuda" else cls.cpu()
        return cls(kind, cls.default_memory(), device_id)

    @staticmethod
    def cpu() -> int:
        """The `device_type` of the CPU."""
        return OrtHardwareDeviceType.CPU.value

    @staticmethod
    def cuda() -> int:
        """The `device_type` of a GPU."""
        return OrtHardwareDeviceType.GPU.value

    # ONNX Runtime has one number for every maker's GPU.
    dml = webgpu = cuda

    @staticmethod
    def default_memory() -> int:
        """The only `device_mem_type`."""
        return 0

    @property
    def _name(self) -> str:
        return "cuda" if self._type == self.cuda() else "cpu"

    def device_type(self) -> int:
        """Either `cpu()` or `cuda()`."""
        return self._type

    def device_id(self) -> int:
        """Which GPU."""
        return self._id

    def device_mem_type(self) -> int:
        """The kind of memory."""
        return self._memory_type

    def device_vendor_id(self) -> int:
        """NVIDIA's PCI number for a GPU, and else 0."""
        return _NVIDIA if self._type == self.cuda() else 0


@dataclass(frozen=True)
class OrtHardwareDevice:
    """The hardware of an `OrtEpDevice`."""

    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    """A provider with its device, as `get_ep_devices` lists them."""

    ep_name: str
    device: OrtHardwareDevice
    ep_vendor: str = "Tenon"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)


def device_of(provider: str) -> OrtEpDevice:
    gpu = OrtHardwareDevice(OrtHardwareDeviceType.GPU, "NVIDIA", _NVIDIA)
    return OrtEpDevice(provider, gpu if provider == CUDA else OrtHardwareDevice())


def get_ep_devices() -> list[OrtEpDevice]:
    """The CPU, and the first GPU if it can be used. The option `device_id` reaches the others."""
    return [device_of(provider) for provider in reversed(get_available_providers())]


class OrtArenaCfg:
    """Tunes ONNX Runtime's arenas. It is accepted, and changes nothing."""

    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        """Takes four sizes or a dict, as ONNX Runtime does, and keeps them as attributes."""
        names = (
            "max_mem",
            "arena_extend_strategy",
            "initial_chunk_size_bytes",
            "max_dead_bytes_per_chunk",
        )
        is_dict = len(settings) == 1 and isinstance(settings[0], Mapping)
        vars(self).update(cast(Any, settings[0]) if is_dict else zip(names, settings, strict=False))


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Changes nothing: each session plans its own memory."""


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: Mapping[str, Any], arena: OrtArenaCfg | None, /
) -> None:
    """Changes nothing: each session plans its own memory."""
