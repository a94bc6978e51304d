"""Builds and runs the benchmark's two C++ programs."""

import functools
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from tenon import _core

FOLDER = Path(__file__).parent


def _numbers_from(source: str, options: list[str], *arguments: object) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "program"
        compiler = os.environ.get("CXX", "c++")
        command = [compiler, "-std=c++20", "-O2", str(FOLDER / source), "-o", str(program)]
        subprocess.run([*command, *options], check=True)
        output = subprocess.check_output([program, *map(str, arguments)], text=True)
    return [float(word) for word in output.split()]


@dataclass(frozen=True)
class Limits:
    flops: float
    bytes_per_second: float


@functools.cache
def machine_limits(threads: int) -> Limits:
    return Limits(*_numbers_from("limits.cpp", ["-march=native", "-ffp-contract=fast"], threads))


def call_times(model: Path, threads: int, rounds: int) -> list[list[float]]:
    """The seconds of a call from C++ in each round, for Tenon and for ONNX Runtime."""
    package = Path(_core.__file__).parent / "_ort" / "capi"
    options = [
        f"-I{FOLDER.parents[1] / 'include'}",
        f"-L{package}",
        "-ltenon",
        f"-Wl,-rpath,{package}",
    ]
    peer = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
    times = _numbers_from("call_cost.cpp", options, model, peer, threads, rounds)
    return [times[::2], times[1::2]]
