"""Starts the `tenon` command, a C++ program that is installed inside this package."""

import os
import sys
from pathlib import Path

from tenon import _core
from tenon._nvidia_wheels import library_folders

LIBRARY_PATH = "TENON_CUDA_LIBRARY_PATH"


def main() -> None:
    folders = [os.environ.get(LIBRARY_PATH, ""), *library_folders()]
    os.environ[LIBRARY_PATH] = ":".join(filter(None, folders))
    program = Path(_core.__file__).parent / "bin" / "tenon"
    os.execv(program, ["tenon", *sys.argv[1:]])


if __name__ == "__main__":
    main()
