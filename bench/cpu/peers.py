"""Loads a model in each runtime, with the peers set up to do their best."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray
from onnxruntime.transformers import optimizer

import tenon
from bench.cpu.cases import Case
from zoo.model_cache import cached
from zoo.models import Feed

#: Runs a model on inputs that it already has.
Run = Callable[[], list[NDArray[Any]]]


def tenon_session(file: Path, threads: int, use_bfloat16: bool = False) -> tenon.InferenceSession:
    options = tenon.SessionOptions(intra_op_num_threads=threads, use_bfloat16=use_bfloat16)
    return tenon.InferenceSession(file, options)


def in_tenon(file: Path, feed: Feed, threads: int, use_bfloat16: bool = False) -> Run:
    return functools.partial(tenon_session(file, threads, use_bfloat16).run, None, feed)


def ort_session(file: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])


def in_ort(file: Path, feed: Feed, threads: int) -> Run:
    return functools.partial(ort_session(file, threads).run, None, feed)


def files_for_ort(case: Case) -> list[Path]:
    """The file itself and, for a transformer, what ONNX Runtime's offline optimiser makes of it."""
    file = case.file()
    if (description := case.transformer) is None:
        return [file]

    def fill(folder: Path) -> None:
        # Its remarks would land in the middle of a table.
        with contextlib.redirect_stdout(sys.stderr):
            model = optimizer.optimize_model(str(file), *description, opt_level=0)
        model.save_model_to_file(str(folder / "model.onnx"))

    name = f"{file.resolve().parent.name}-{file.stat().st_size}-ort{onnxruntime.__version__}"
    return [file, cached(name, fill) / "model.onnx"]


def has_openvino() -> bool:
    return importlib.util.find_spec("openvino") is not None


def import_openvino() -> Any:
    # Without this package, OpenVINO sends no usage reports.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def in_openvino(file: Path, feed: Feed, threads: int) -> Run | None:
    """Compiled for the very shapes of the feed, in float32. None if OpenVINO refuses the model."""
    core = import_openvino().Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        # It would pin the calling thread, which the other runtimes use too.
        "ENABLE_CPU_PINNING": False,
    }
    try:
        model = core.read_model(file)
        model.reshape({name: list(array.shape) for name, array in feed.items()})
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        request.infer(feed)
    except RuntimeError:
        return None
    return lambda: list(request.infer(feed, share_inputs=True, share_outputs=True).values())
