"""The targets of `make test-cross`: how each is built, and how its programs are run."""

import functools
import os
import subprocess
from dataclasses import dataclass, field

import pytest

from programs import NO_NETWORK, ROOT

BUILDS = ROOT / "build" / "cross"
PROGRAMS = ["tenon_tests", "tenon_replay"]


def execute(*command, status=0, settings=None, **options):
    """What it printed: its output, or its error if it is meant to fail."""
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (settings or {}),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        **options,
    )
    assert result.returncode == status, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stderr if status else result.stdout


@functools.cache
def build(target):
    """The build's folder. That for x86-64 is the one that `make test` uses."""
    if target == "x86-64":
        folder, options = ROOT / "build" / "test", ["--preset", "test"]
    else:
        folder = BUILDS / target
        toolchain = ROOT / "cmake" / "toolchains" / f"{target}.cmake"
        options = ["-B", folder, "-G", "Ninja", "--toolchain", toolchain, "-DTENON_BUILD_TESTS=ON"]
        # Without a cache, the build precompiles its headers.
        options.append("-DCMAKE_CXX_COMPILER_LAUNCHER=")
    execute("cmake", *options, cwd=ROOT)
    product = "tenon_web" if target == "web" else "tenon_command"
    execute("cmake", "--build", folder, "--target", *PROGRAMS, product)
    return folder


@dataclass(frozen=True)
class Machine:
    """Where a target's programs run."""

    name: str
    target: str
    launcher: list
    #: The instruction set that Tenon must choose there; None if it depends on the host.
    instruction_set: str | None
    suffix: str = ""
    settings: dict = field(default_factory=dict)

    def run(self, program, *arguments, **options):
        path = build(self.target) / "bin" / program
        command = [*self.launcher, f"{path}{self.suffix}", *arguments]
        return execute(*command, settings=self.settings, timeout=3600, **options)


def _qemu(name, target, processor, instruction_set):
    triple = {"aarch64": "aarch64", "ppc64le": "powerpc64le"}.get(target)
    libraries = ["-L", f"/usr/{triple}-linux-gnu"] if triple else []
    launcher = [f"qemu-{target.replace('-', '_')}", "-cpu", processor]
    return Machine(name, target, [*launcher, *libraries], instruction_set)


_WINE = {
    "WINEPREFIX": str(BUILDS / "wine"),
    "WINEDEBUG": "-all",
    # Without these two, it offers to download .NET and a browser.
    "WINEDLLOVERRIDES": "mscoree,mshtml=",
    "WINEPATH": "/usr/lib/gcc/x86_64-w64-mingw32/12-posix;/usr/x86_64-w64-mingw32/lib",
    "LC_ALL": "C.UTF-8",
}

HOST = Machine("host", "x86-64", [], None)
# Wine may look for updates, so it gets no network.
WINDOWS = Machine("windows", "windows", [*NO_NETWORK, "wine"], None, ".exe", _WINE)
WEB = Machine("web", "web", ["node"], "baseline", ".js")
MACHINES = [
    _qemu("aarch64-dot", "aarch64", "neoverse-n1", "neon_dot"),
    _qemu("aarch64-plain", "aarch64", "cortex-a53", "baseline"),
    _qemu("x86-64-sse2", "x86-64", "Opteron_G1", "baseline"),
    _qemu("x86-64-sse4", "x86-64", "Westmere", "sse4"),
    _qemu("x86-64-avx2", "x86-64", "Haswell-noTSX", "avx2"),
    WINDOWS,
    WEB,
    # As a POWER8, qemu 7.2 refuses an instruction in the C library's sin().
    _qemu("ppc64le", "ppc64le", "power9", "baseline"),
]


def needs(target):
    """Skips unless the variable TARGET is empty or lists this one."""
    chosen = os.environ.get("TARGET", "").split()
    return pytest.mark.skipif(bool(chosen) and target not in chosen, reason="not in TARGET")
