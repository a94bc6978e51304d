"""scripts/check_includes.py, which the lint runs, on trees with one fault each."""

import shutil

import pytest

import check_includes
from programs import ROOT

SOUND = {
    "include/tenon/tensor.h": "#include <vector>",
    "src/base/os/files.h": '#include <unistd.h>\n#include "tenon/tensor.h"',
    "src/graph/graph.h": '#include "base/os/files.h"',
    "src/ops/operator.h": '#include <fmt/core.h>\n#include "base/os/files.h"',
    "src/cpu/gemm/gemm.h": "",
    "cli/main.cpp": "#include <tenon/tensor.h>",
}


@pytest.mark.parametrize(
    ("path", "text", "fault"),
    [
        ("src/onnx/a.cpp", '#include "ops/operator.h"', None),
        ("src/base/a.cpp", '#include "graph/graph.h"', "src/base may not use src/graph"),
        ("src/base/a.cpp", '#include "../graph/graph.h"', "src/base may not use src/graph"),
        ("src/cpu/a.cpp", "  # include <graph/graph.h>", "src/cpu may not use src/graph"),
        ("src/cuda/a.cpp", '#include "cpu/gemm/gemm.h"', "src/cuda may not use src/cpu"),
        ("cli/a.cpp", '#include "base/os/files.h"', "cli may not use src/base"),
        ("include/tenon/a.h", '#include "base/os/files.h"', "include/tenon may not use src/base"),
        ("src/ops/a.cpp", "#include <sys/mman.h>", "belong in src/base"),
        ("src/ops/a.cpp", '#include "windows.h"', "belong in src/base"),
        ("src/cpu/gemm/gemm.h", '#include "cpu/gemm/gemm.h"', "include each other"),
        ("src/new/a.cpp", "", "no row for src/new"),
    ],
)
def test_a_fault_is_found(tmp_path, path, text, fault):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for name, content in (SOUND | {path: text}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    found = list(check_includes.faults_in(tmp_path))
    assert [fault in each for each in found] == ([True] if fault else [])
