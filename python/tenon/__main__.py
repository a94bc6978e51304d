"""Starts the `tenon` command, a C++ program inside this package, or runs a script on Tenon."""

import os
import runpy
import sys
from pathlib import Path

from tenon import _core, replace_onnxruntime
from tenon._nvidia_wheels import library_folders

LIBRARY_PATH = "TENON_CUDA_LIBRARY_PATH"


def run_script(arguments: list[str]) -> None:
    """Takes what would follow `python`: a script or `-m module`, and its arguments."""
    replace_onnxruntime()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return
    script = Path(arguments[0])
    if not script.is_file():
        sys.exit(f"tenon: cannot run {str(script)!r}: there is no such file")
    sys.argv = arguments
    # As with `python script.py`, its own folder takes the place of the working folder.
    has_entry = not getattr(sys.flags, "safe_path", sys.flags.isolated)
    sys.path[:has_entry] = [str(script.resolve().parent)]
    runpy.run_path(os.path.abspath(script), run_name="__main__")


def is_script(arguments: list[str]) -> bool:
    if not arguments or arguments[0] == "-m":
        return len(arguments) > 1
    script = Path(arguments[0])
    # A console script has no suffix, and a subcommand has no folder.
    return script.suffix == ".py" or (not script.suffix and script.name != arguments[0])


def main() -> None:
    if is_script(sys.argv[1:]):
        run_script(sys.argv[1:])
        return
    folders = [os.environ.get(LIBRARY_PATH, ""), *library_folders()]
    os.environ[LIBRARY_PATH] = ":".join(filter(None, folders))
    program = Path(_core.__file__).parent / "bin" / "tenon"
    os.execv(program, ["tenon", *sys.argv[1:]])


if __name__ == "__main__":
    main()
