"""Tenon runs ONNX models on the CPU or an NVIDIA GPU, through ONNX Runtime's interface."""

from tenon import _core, errors
from tenon._nvidia_wheels import library_folders
from tenon.adapters import AdapterFormat, LoraAdapter
from tenon.devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    get_ep_devices,
)
from tenon.drop_in import replace_onnxruntime
from tenon.environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    library_path,
    preload_dlls,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from tenon.inspection import (
    HostNode,
    OrtEpAssignedNode,
    OrtEpAssignedSubgraph,
    StepCounts,
    host_nodes,
    steps_run,
)
from tenon.io_binding import IOBinding
from tenon.metadata import ModelMetadata
from tenon.node_arg import NodeArg
from tenon.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tenon.ort_value import OrtValue, copy_tensors
from tenon.providers import get_all_providers, get_available_providers, get_device
from tenon.session import InferenceSession
from tenon.sparse import OrtSparseFormat, SparseTensor
from tenon.tools import convert, inspect, profile, read_inputs, verify
from tenon.value_vector import OrtValueVector

__version__: str = _core.version()

__all__ = [
    "AdapterFormat",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "HostNode",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtSparseFormat",
    "OrtValue",
    "OrtValueVector",
    "RunOptions",
    "SessionOptions",
    "SparseTensor",
    "StepCounts",
    "convert",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "errors",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "host_nodes",
    "inspect",
    "library_path",
    "preload_dlls",
    "profile",
    "read_inputs",
    "replace_onnxruntime",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "steps_run",
    "verify",
]

_core.add_cuda_library_folders(library_folders())
