import os
from collections import Counter

import pytest

import graphs
from tenon import _core

INSTRUCTION_SETS = ["baseline", "sse4", "avx2", "avx512"]


@pytest.fixture(autouse=True)
def _same_random_numbers():
    graphs.reseed()


@pytest.fixture
def gpu():
    """Skips without a GPU, unless TENON_REQUIRE_GPU says that there must be one."""
    status = _core.device_status(_core.DeviceKind.cuda)
    if not status.usable:
        stop = pytest.fail if os.environ.get("TENON_REQUIRE_GPU") else pytest.skip
        stop("no usable GPU: " + status.description.split(". ")[0])
    return "cuda"


@pytest.fixture
def no_gpu():
    if _core.device_status(_core.DeviceKind.cuda).usable:
        pytest.skip("this machine has a GPU; hide it with CUDA_VISIBLE_DEVICES=")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"


@pytest.fixture(params=[*INSTRUCTION_SETS, "cuda"])
def target(request, monkeypatch):
    """Like `device`, but with the CPU once for each instruction set."""
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    monkeypatch.setenv("TENON_ISA", request.param)
    if not _core.device_status(_core.DeviceKind.cpu).description.endswith(request.param):
        pytest.skip(f"this CPU lacks {request.param}")
    return "cpu"


def pytest_terminal_summary(terminalreporter):
    """States each reason for skipping once, since most apply to hundreds of tests."""
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in Counter(report.longrepr[2] for report in skipped).items():
        terminalreporter.write_line(f"{count} x {reason}")
