"""Fetches the backend cases that came from PyTorch, which onnx 1.24 no longer ships.

They are taken from the last wheel that has them, and kept in the user's cache.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from conda_forge import CACHE

VERSION = "1.23.2"
KINDS = ("pytorch-converted", "pytorch-operator")
FOLDER = CACHE / f"onnx-{VERSION}-cases"

_IN_WHEEL = "onnx/backend/test/data/"


def main() -> None:
    if FOLDER.is_dir():
        return
    FOLDER.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch]
        subprocess.run([sys.executable, "-m", "pip", *download, f"onnx=={VERSION}"], check=True)
        prefixes = tuple(f"{_IN_WHEEL}{kind}/" for kind in KINDS)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            names = [name for name in wheel.namelist() if name.startswith(prefixes)]
            wheel.extractall(scratch, names)
        # The folder appears whole or not at all.
        Path(scratch, _IN_WHEEL).rename(FOLDER)


if __name__ == "__main__":
    main()
