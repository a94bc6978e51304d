"""Builds the programs in tests/ort against ONNX Runtime's own header and library."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import fetch_onnxruntime
from programs import ROOT

SOURCES = ROOT / "tests" / "ort"


def require_headers():
    if not fetch_onnxruntime.FOLDER.is_dir():
        must_have = os.environ.get("TENON_REQUIRE_ALL_CASES") and shutil.which("micromamba")
        stop = pytest.fail if must_have else pytest.skip
        stop(
            "ONNX Runtime's headers are missing; run scripts/fetch_onnxruntime.py, with micromamba"
        )


def compile_to(target, *arguments):
    require_headers()
    launcher = ["ccache"] if shutil.which("ccache") else []
    flags = ["-std=c++20", "-fPIC", "-isystem", fetch_onnxruntime.HEADERS, "-I", ROOT / "src"]
    compiler = os.environ.get("CXX") or "g++"
    subprocess.run([*launcher, compiler, *flags, *arguments, "-o", target], check=True)
    return target


def build(target, names, *options):
    def compile_one(name):
        return compile_to(target.with_name(f"{name}.o"), "-c", SOURCES / f"{name}.cpp")

    require_headers()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return compile_to(target, *pool.map(compile_one, names), *options)


def build_program(target, names):
    # That library finds the C++ library that it needs only when it runs.
    link = ["-L", fetch_onnxruntime.LIBRARIES, "-lonnxruntime", "-Wl,--allow-shlib-undefined"]
    return build(target, names, "-pthread", *link)


def build_operator_library(folder):
    return build(folder / "liboperators.so", ["operator_library"], "-shared")
