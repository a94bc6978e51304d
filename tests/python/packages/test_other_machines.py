"""What only shows on a machine that is unlike the developer's."""

import os
import platform
import subprocess
import sys

import pytest

from programs import ROOT

DISTRIBUTIONS = {
    "Debian 12": "libturbojpeg0 libpng16-16 libtiff6",
    "Ubuntu 22.04": "libturbojpeg libpng16-16 libtiff5",
    "Ubuntu 24.04": "libturbojpeg libpng16-16t64 libtiff6",
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_setup_asks_for_the_packages_that_a_distribution_has(tmp_path, distribution):
    known = DISTRIBUTIONS[distribution]
    mocks = {
        "dpkg-query": "exit 1",
        "sudo": '"$@"',
        "apt-cache": f'[[ " {known} " != *" $2 "* ]] || echo "  Candidate: 1.0"',
        "apt-get": f'echo "$@" >> {tmp_path}/asked',
    }
    for name, script in mocks.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    # In a copy without requirements, so that nothing goes into a virtual environment.
    for folder in ("scripts", ".venv/bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".venv/bin/pip").touch(0o755)
    script = tmp_path / "scripts/setup.sh"
    script.write_bytes((ROOT / "scripts/setup.sh").read_bytes())
    path = f"{tmp_path}:{os.environ['PATH']}"
    subprocess.run(["bash", script, "test"], env=os.environ | {"PATH": path}, check=True)
    asked = set((tmp_path / "asked").read_text().split())
    assert asked & set(" ".join(DISTRIBUTIONS.values()).split()) == set(known.split())


def test_no_source_relies_on_fmt_core():
    """From fmt 12.2 on, that header lacks fmt::format."""
    folders = ["cli", "cmake", "include", "python", "src", "tests", "web"]
    files = [path for name in folders for path in (ROOT / name).rglob("*.[ch]*")]
    sources = [path for path in files if path.suffix in (".h", ".cpp")]
    assert len(sources) > 100
    assert [path for path in sources if "<fmt/core.h>" in path.read_text()] == []


def test_the_cross_tests_are_collected_without_the_packages_of_other_targets():
    script = """if True:
        import sys, pytest
        sys.modules.update(dict.fromkeys(["skimage", "torch", "transformers", "scipy"]))
        sys.exit(pytest.main(["--collect-only", "--quiet", "tests/cross"]))"""
    settings = os.environ | {"TARGET": "aarch64"}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=settings, check=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AMX is x86's")
@pytest.mark.parametrize("isa", ["avx2", "avx512_bf16", "amx"])
def test_the_tiles_are_requested_only_if_they_may_be_used(isa):
    script = """if True:
        import ctypes
        from tenon import _core
        uses_tiles = _core.device_status(_core.DeviceKind.cpu).description.endswith("amx")
        arch_prctl, get_permitted, tile_data = 158, 0x1022, 1 << 18
        permitted = ctypes.c_uint64()
        ctypes.CDLL(None).syscall(arch_prctl, get_permitted, ctypes.byref(permitted))
        assert bool(permitted.value & tile_data) == uses_tiles"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TENON_ISA": isa}, check=True)
