"""Writes the results on a page of docs/performance anew, by running the commands that it names."""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- results of: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def recorded(page: str, only: str = "") -> str:
    def run(block: re.Match[str]) -> str:
        if only not in block[2]:
            return block[0]
        command = f"python -m {block[2]}".replace("python -m", f"{shlex.quote(sys.executable)} -m")
        printed = subprocess.check_output(command, shell=True, text=True, cwd=ROOT)
        return f"{block[1]}{printed.strip()}\n{block[3]}"

    return BLOCK.sub(run, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("--only", default="", help="run the commands that contain this")
    arguments = parser.parse_args()
    arguments.page.write_text(recorded(arguments.page.read_text(), arguments.only))


if __name__ == "__main__":
    main()
