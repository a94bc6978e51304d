"""Fetches ONNX Runtime's own headers and library, for the tests of the C ABI to be built against.

They come from conda-forge through micromamba, and are kept in the user's cache. It prints where.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import conda_forge

VERSION = "1.26.0"
FOLDER = conda_forge.CACHE / f"onnxruntime-{VERSION}"
HEADERS = FOLDER / "include"
LIBRARIES = FOLDER / "lib"


def fetch() -> None:
    FOLDER.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:
        installed = Path(scratch, "installed")
        # The build for CUDA serves as well, and needs no card for the CPU.
        settings = {"CONDA_OVERRIDE_CUDA": "13.0", "CONDA_PKGS_DIRS": str(Path(scratch, "cache"))}
        packages = [f"onnxruntime-cpp={VERSION}", "libstdcxx"]
        conda_forge.install(installed, "--no-deps", *packages, **settings)
        kept = Path(scratch, "kept")
        shutil.copytree(installed / "include/onnxruntime/core/session", kept / "include")
        (kept / "lib").mkdir()
        # It needs a newer C++ library than some systems have.
        for name in ("libonnxruntime.so.1", "libstdc++.so.6"):
            shutil.copy(installed / "lib" / name, kept / "lib")
        (kept / "lib/libonnxruntime.so").symlink_to("libonnxruntime.so.1")
        # The folder appears whole or not at all.
        kept.rename(FOLDER)


def main() -> None:
    if FOLDER.is_dir():
        print(FOLDER)
    elif not conda_forge.is_available():
        print(
            "Without micromamba, the tests of ONNX Runtime's C ABI are left out.", file=sys.stderr
        )
    else:
        fetch()
        print(FOLDER)


if __name__ == "__main__":
    main()
