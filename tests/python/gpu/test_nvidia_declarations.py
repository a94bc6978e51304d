"""What src/cuda/driver/libraries.h declares by hand, against the toolkit's own headers.

The checks are written from the two source files, so a new function or number is checked too.
"""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from programs import ROOT

SOURCES = ROOT / "src"
HEADERS = ["cuda.h", "nvrtc.h", "cublasLt.h", "crt/host_defines.h"]

#: Ours and theirs, each with its fields in order.
STRUCTURES = {
    "Driver::LaunchAttribute kind value": "CUlaunchAttribute id value",
    "Driver::LaunchConfig blocks threads shared_bytes stream attributes attribute_count": (
        "CUlaunchConfig gridDimX blockDimX sharedMemBytes hStream attrs numAttrs"
    ),
    "Driver::KernelNode function blocks threads shared_bytes arguments extra": (
        "CUDA_KERNEL_NODE_PARAMS_v1 func gridDimX blockDimX sharedMemBytes kernelParams extra"
    ),
    "Driver::Edge from_port to_port type": "CUgraphEdgeData from_port to_port type",
    "BlasLt::Choice algorithm workspace_bytes status waves": (
        "cublasLtMatmulHeuristicResult_t algo workspaceSize state wavesCount"
    ),
    "TensorMap words": "CUtensorMap opaque",
}

PRELUDE = """
// With this, a name such as cuGraphAddKernelNode means the symbol of that name, and no later one.
#define __CUDA_API_VERSION_INTERNAL
#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>
#undef __CUDA_API_VERSION_INTERNAL
#include <type_traits>
#include "cuda/tiles/parameters.h"
#include "cuda/driver/libraries.h"
using namespace tenon::cuda;

template <typename T> constexpr bool is_word = std::is_integral_v<T> || std::is_enum_v<T>;

// Whether one is passed as the other is. A void* stands for any handle or address.
template <typename Ours, typename Theirs>
constexpr bool agree() {
  if constexpr (std::is_pointer_v<Ours> && std::is_void_v<std::remove_pointer_t<Ours>>) {
    return std::is_pointer_v<Theirs> || std::is_same_v<std::remove_cv_t<Theirs>, CUdeviceptr>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return agree<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && is_word<Ours> == is_word<Theirs> &&
           std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;
  }
}

template <typename R, typename... A, typename S, typename... B>
constexpr bool same_call(R (*)(A...), S (*)(B...)) {
  return agree<R, S>() && (agree<A, B>() && ...);
}
"""


@pytest.fixture(scope="module")
def toolkit():
    wheels = Path(sysconfig.get_path("purelib"), "nvidia", "cu13")
    for root in [os.environ.get("CUDA_HOME", "/usr/local/cuda"), wheels]:
        if all(Path(root, "include", name).exists() for name in HEADERS):
            return Path(root, "include")
    pytest.skip("the CUDA toolkit's headers are not here")


def numbers():
    header = (SOURCES / "cuda/driver/libraries.h").read_text()
    checks = []
    for owner, body in re.findall(r"^struct (\w+) \{(.*?)^\};", header, re.S | re.M):
        for theirs, ours in re.findall(r"/// (CU\w+)\n *static constexpr \S+ (\w+) =", body):
            checks.append(f"long{{{owner}::{ours}}} == long{{{theirs}}}")
    assert len(checks) == header.count("static constexpr")
    return checks


def functions():
    source = (SOURCES / "cuda/driver/libraries.cpp").read_text()
    owners = {"cublasLt": "BlasLt", "nvrtc": "Nvrtc", "cu": "Driver"}
    checks = []
    for found in re.finditer(r'library\.bind\((api\.)?(\w+), "(\w+)"\)', source):
        is_member, name, symbol = found.groups()
        if is_member:
            owner = next(owner for start, owner in owners.items() if symbol.startswith(start))
            ours = f"decltype({owner}::{name})"
        else:
            pattern = rf"(\w+) \(\*{name}\)(\(.*\)) = nullptr"
            ours = "{} (*){}".format(*re.findall(pattern, source[: found.start()])[-1])
        checks.append(f"same_call(static_cast<{ours}>(nullptr), {symbol})")
    assert len(checks) == source.count(".bind(")
    return checks


def layouts():
    checks = []
    for pair in STRUCTURES.items():
        (ours, *our_fields), (theirs, *their_fields) = (text.split() for text in pair)
        checks.append(f"sizeof({ours}) == sizeof({theirs})")
        # The driver asks for 64 bytes, though newer headers give a tensor map 128.
        checks.append(f"alignof({ours}) >= std::min<size_t>(alignof({theirs}), 64)")
        for our_field, their_field in zip(our_fields, their_fields, strict=True):
            checks.append(f"offsetof({ours}, {our_field}) == offsetof({theirs}, {their_field})")
    return checks


ASSUMPTIONS = [
    "CUDA_SUCCESS == 0 && NVRTC_SUCCESS == 0 && CUBLAS_STATUS_SUCCESS == 0",
    "CU_STREAM_DEFAULT == 0",
    "(CUBLASLT_EPILOGUE_BIAS | CUBLASLT_EPILOGUE_GELU) == CUBLASLT_EPILOGUE_GELU_BIAS",
    *(
        f"CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_{name}_BYTES == BlasLt::preference_alignment_a + {k}"
        for k, name in enumerate("ABCD")
    ),
]


def test_declarations_match_the_headers(toolkit):
    wrong = ["same_call(decltype(Driver::device_memory)(), cuDeviceTotalMem)"]
    checks = [*numbers(), *functions(), *layouts(), *ASSUMPTIONS, *wrong]
    source = PRELUDE + "".join(f'static_assert({check}, "{check}");\n' for check in checks)
    compiler = [os.environ.get("CXX") or "g++", "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    folders = ["-I", SOURCES, "-I", SOURCES.parent / "include", "-isystem", toolkit]
    result = subprocess.run([*compiler, *folders], input=source, capture_output=True, text=True)
    errors = [line for line in result.stderr.splitlines() if "error" in line]
    # The old function of that name gives 32 bits, so it shows that the checks can fail.
    assert len(errors) == 1, result.stderr
    assert wrong[0] in errors[0]
