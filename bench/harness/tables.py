"""The benchmarks print Markdown, which bench/record.py puts into the manual."""

from collections.abc import Iterable


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*names: str) -> None:
    print()
    print_row(names)
    print("|---" * len(names) + "|", flush=True)
