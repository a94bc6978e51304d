"""Installs packages of conda-forge, through micromamba, in folders of the user's cache.

conda_forge.py FOLDER PACKAGE...   prints where they are, or nothing if there is no micromamba
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon"


def is_available() -> bool:
    return shutil.which("micromamba") is not None


def install(prefix: Path, *arguments: str, **settings: str) -> None:
    create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
    command = [*create, "--prefix", str(prefix), *arguments]
    subprocess.run(command, check=True, env=os.environ | settings, stdout=sys.stderr)


def cached(name: str, *arguments: str) -> Path:
    """Installs them once. Packages record their folder, so it cannot be renamed into place."""
    prefix = CACHE / name
    receipt = prefix / "installed.txt"
    wanted = " ".join(arguments)
    if not receipt.exists() or receipt.read_text() != wanted:
        shutil.rmtree(prefix, ignore_errors=True)
        # Their licences stay in the unpacked packages, so those are kept beside them.
        install(prefix, *arguments, CONDA_PKGS_DIRS=str(CACHE / "conda-packages"))
        receipt.write_text(wanted)
    return prefix


if __name__ == "__main__" and is_available():
    print(cached(*sys.argv[1:]))
