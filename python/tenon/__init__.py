"""Tenon runs ONNX models on the CPU or an NVIDIA GPU, through ONNX Runtime's interface."""

from tenon import _core, errors
from tenon._nvidia_wheels import library_folders
from tenon.inspection import HostNode, StepCounts, host_nodes, steps_run
from tenon.io_binding import IOBinding
from tenon.node_arg import NodeArg
from tenon.options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from tenon.ort_value import OrtValue
from tenon.providers import get_available_providers
from tenon.session import InferenceSession

__version__: str = _core.version()

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "HostNode",
    "IOBinding",
    "InferenceSession",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "StepCounts",
    "errors",
    "get_available_providers",
    "host_nodes",
    "steps_run",
]

_core.add_cuda_library_folders(library_folders())
