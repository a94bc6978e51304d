"""Makes `import onnxruntime` give Tenon."""

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import tenon
from tenon import _native, _ort
from tenon.environment import defaults
from tenon.options import SessionOptions

_PACKAGE = "onnxruntime"
_NATIVE = "onnxruntime.capi.onnxruntime_pybind11_state"
#: Each of these has Tenon's interface. All other modules of the package are ONNX Runtime's own.
_REPLACED = (
    _PACKAGE,
    _NATIVE,
    "onnxruntime.capi",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
)
_BACKEND = "onnxruntime.backend"
_BACKEND_PARTS = ("onnxruntime.backend.backend", "onnxruntime.backend.backend_rep")
#: tenon.pth reads it when a child process starts.
_SWITCH = "TENON_REPLACE_ONNXRUNTIME"
#: The native helpers of ONNX Runtime's tooling. None of them runs a model.
_TOOLING = ("quantize_", "pack_", "get_all_operator_schema", "get_all_opkernel_def", "schemadef")
_ONLY_FATAL = 4


def replace_onnxruntime() -> None:
    """From now on, `import onnxruntime` gives Tenon, in this process and in those that it starts.

    No file is changed. Call it before anything imports ONNX Runtime. Where that is installed, its
    Python tools, such as `onnxruntime.quantization`, still work, and run their models on Tenon.
    """
    os.environ[_SWITCH] = "1"
    install_finder()


def install_finder() -> importlib.abc.MetaPathFinder:
    """For this process alone. Returns what finds the package from now on."""
    for finder in sys.meta_path:
        if isinstance(finder, _Finder):
            return finder
    if _PACKAGE in sys.modules:
        warnings.warn(
            "ONNX Runtime is imported already, and the modules that imported it keep using it. "
            "Call replace_onnxruntime() before those imports.",
            RuntimeWarning,
            stacklevel=3,
        )
    installed = importlib.machinery.PathFinder.find_spec(_PACKAGE)
    folders = list(installed.submodule_search_locations or []) if installed else []
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    ours = _Finder(folders)
    sys.meta_path.insert(0, ours)
    sys.meta_path.append(_Listing())
    defaults.optimized_model_writer = ours.write_optimized_model
    return ours


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, installed_folders: list[str]) -> None:
        self._folders = installed_folders

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname in (_BACKEND, *_BACKEND_PARTS):
            return importlib.machinery.ModuleSpec(fullname, self, is_package=fullname == _BACKEND)
        if fullname not in _REPLACED:
            return None
        spec = importlib.machinery.ModuleSpec(fullname, self, origin=_ort.__file__)
        spec.has_location = True
        if fullname == _PACKAGE:
            spec.submodule_search_locations = [*_ort.__path__, *self._folders]
        elif fullname == "onnxruntime.capi":
            spec.submodule_search_locations = self._native_folders()
        return spec

    def exec_module(self, module: ModuleType) -> None:
        names = vars(module)
        if module.__name__.startswith(_BACKEND):
            backend = vars(importlib.import_module("tenon.backend"))
            names.update({name: backend[name] for name in backend if not name.startswith("_")})
            names["run"] = backend["run_model"]
            names["OnnxRuntimeBackend"] = backend["Backend"]
            names["OnnxRuntimeBackendRep"] = backend["BackendRep"]
            return
        names.update({name: getattr(tenon, name) for name in tenon.__all__})
        names["SessionIOBinding"] = _native.SessionIOBinding
        names["check_and_normalize_provider_args"] = _native.check_and_normalize_provider_args
        names["__version__"] = names["version"] = tenon.get_version_string()
        if module.__name__ == _PACKAGE:
            names.update(package_name=_PACKAGE, cuda_version="")
            for name in _REPLACED:
                importlib.import_module(name)
        else:
            exceptions = vars(tenon.errors).items()
            names.update({name: kind for name, kind in exceptions if isinstance(kind, type)})
            names["__getattr__"] = self._tool_named

    def write_optimized_model(
        self, model: str | bytes, options: SessionOptions, disabled_optimizers: set[str]
    ) -> bool:
        """ONNX Runtime's tools go on to look for its optimiser's patterns, so it writes the file.

        It runs nothing. Tenon writes the file if it is not installed or cannot load the model.
        """
        native = self._installed_module
        if native is None or options._initializers or options._external_files:
            return False
        theirs = native.SessionOptions()
        level = int(options.graph_optimization_level)
        theirs.graph_optimization_level = native.GraphOptimizationLevel(level)
        theirs.optimized_model_filepath = os.fspath(options.optimized_model_filepath)
        theirs.intra_op_num_threads = 1
        theirs.log_severity_level = _ONLY_FATAL
        for key, value in options._config_entries.items():
            theirs.add_session_config_entry(key, value)
        for name, size in options._axis_sizes.items():
            theirs.add_free_dimension_override_by_name(name, size)
        for denotation, size in options._axis_sizes_by_denotation.items():
            theirs.add_free_dimension_override_by_denotation(denotation, size)
        for library in options._operator_libraries:
            theirs.register_custom_ops_library(library)
        refusals = (native.Fail, native.InvalidArgument, native.InvalidGraph, native.NotImplemented)
        try:
            session = native.InferenceSession(theirs, model, isinstance(model, str), False)
            session.initialize_session(["CPUExecutionProvider"], [{}], disabled_optimizers)
        except (*refusals, native.InvalidProtobuf, native.NoSuchFile, native.RuntimeException):
            return False
        return True

    def _native_folders(self) -> list[str]:
        return [str(Path(folder, "capi")) for folder in self._folders]

    def _tool_named(self, name: str) -> Any:
        if name.startswith(_TOOLING) and self._installed_module is not None:
            return getattr(self._installed_module, name)
        raise AttributeError(f"{_NATIVE} has no {name!r} in Tenon")

    @functools.cached_property
    def _installed_module(self) -> ModuleType | None:
        spec = importlib.machinery.PathFinder.find_spec(_NATIVE, self._native_folders())
        if spec is None or spec.loader is None:
            return None
        # A native module may enter itself there.
        ours = sys.modules.pop(_NATIVE)
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        finally:
            sys.modules[_NATIVE] = ours
        return module


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        text = f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: {tenon.get_version_string()}\n"
        return text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(_ort.__file__).parent / path


class _Listing(importlib.metadata.DistributionFinder):
    """Answers packages that ask pip's records whether ONNX Runtime is there. It is asked last."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        if getattr(context, "name", None) == _PACKAGE:
            yield _Distribution()
