import os
from collections import Counter

import pytest

import graphs
from tenon import _core

INSTRUCTION_SETS = ["baseline", "sse4", "avx2", "avx512"]
EXTENSIONS = ["avx2_vnni", "avx512_vnni", "avx512_bf16", "amx"]

# The peers in these tests would otherwise report to their makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def _same_random_numbers():
    graphs.reseed()


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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


def force_instruction_set(name, monkeypatch):
    monkeypatch.setenv("TENON_ISA", name)
    if not _core.device_status(_core.DeviceKind.cpu).description.endswith(name):
        pytest.skip(f"this CPU lacks {name}")


@pytest.fixture(params=[*INSTRUCTION_SETS, "cuda"])
def target(request, monkeypatch):
    """Like `device`, but with the CPU once for each instruction set."""
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    force_instruction_set(request.param, monkeypatch)
    return "cpu"


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    force_instruction_set(request.param, monkeypatch)


@pytest.fixture(params=INSTRUCTION_SETS + EXTENSIONS)
def extensions(request, monkeypatch):
    """Each instruction set, and each of their extensions for narrow numbers."""
    force_instruction_set(request.param, monkeypatch)
    return request.param


def pytest_ignore_collect(collection_path, config):
    """Those tests import PyTorch, which a plain run may lack, and which takes long to load."""
    return (
        collection_path.name == "pytorch" and config.option.markexpr.startswith("not models")
    ) or None


def pytest_terminal_summary(terminalreporter):
    """States each reason for skipping once, since most apply to hundreds of tests.

    It also counts the texts that passing tests recorded as their "tally".
    """
    passed = terminalreporter.stats.get("passed", [])
    tallies = [text for each in passed for name, text in each.user_properties if name == "tally"]
    for text, count in sorted(Counter(tallies).items()):
        terminalreporter.write_line(f"{count} x {text}")
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in Counter(report.longrepr[2] for report in skipped).items():
        terminalreporter.write_line(f"{count} x {reason}")
