#!/usr/bin/env python3
"""Times a clean release build of the library, the command and the Python module on two cores.

Run it with the Python of .venv. It fails if the build or one file is over its limit.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_BUILD_SECONDS = 360
MAX_FILE_SECONDS = 60
MAX_FILE_MEGABYTES = 1500


def compile_and_record(log: str, command: list[str]) -> int:
    """CMake calls this script again as the compiler's launcher."""
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    with open(log, "a") as file:
        print(time.perf_counter() - start, usage.ru_maxrss / 1024, command[-1], file=file)
    return os.waitstatus_to_exitcode(status)


def time_build(folder: Path) -> bool:
    root = Path(__file__).resolve().parents[1]
    log = folder / "files.log"
    options = [
        "-GNinja",
        "-DTENON_BUILD_PYTHON=ON",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DCMAKE_CXX_COMPILER_LAUNCHER={sys.executable};{Path(__file__).resolve()};{log}",
    ]
    start = time.perf_counter()
    subprocess.run(["cmake", "-S", root, "-B", folder, *options], check=True, capture_output=True)
    subprocess.run(["cmake", "--build", folder, "-j2"], check=True, capture_output=True)
    total = time.perf_counter() - start

    rows = [line.split(maxsplit=2) for line in log.read_text().splitlines()]
    seconds, slowest = max((float(row[0]), row[2]) for row in rows)
    megabytes, largest = max((float(row[1]), row[2]) for row in rows)
    print(f"Whole build: {total:.0f} s for {len(rows)} files")
    print(f"Slowest file: {seconds:.1f} s, {os.path.relpath(slowest, root)}")
    print(f"Most memory: {megabytes:.0f} MB, {os.path.relpath(largest, root)}")
    print(f"Library: {(folder / 'libtenon.so').stat().st_size / 1e6:.1f} MB, not stripped")
    return (
        total < MAX_BUILD_SECONDS and seconds < MAX_FILE_SECONDS and megabytes < MAX_FILE_MEGABYTES
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(compile_and_record(sys.argv[1], sys.argv[2:]))
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if time_build(Path(temporary)) else "The build is over a limit.")
