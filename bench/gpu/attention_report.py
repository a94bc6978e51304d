"""Turns the cells that attention.py wrote into the table and the plot of the manual."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot

from zoo.attention_cases import PATTERNS

STEPS = ["prompt", "token"]
#: ONNX Runtime's published milliseconds on an H100 80GB HBM3 (May 2024), for whole runs. By length:
#: the prompts, then the tokens, each in the order of PATTERNS.
PUBLISHED = {
    16: [0.0064, 0.0064, 0.0428, 0.0127, 0.0127, 0.0695],
    32: [0.0164, 0.0167, 0.0442, 0.0128, 0.0128, 0.0690],
    64: [0.0204, 0.0204, 0.0453, 0.0168, 0.0127, 0.0694],
    128: [0.0320, 0.0320, 0.0515, 0.0179, 0.0183, 0.0748],
    256: [0.0741, 0.0739, 0.0683, 0.0294, 0.0296, 0.0789],
    512: [0.162, 0.162, 0.109, 0.0340, 0.0337, 0.0930],
    1024: [0.453, 0.453, 0.232, 0.0429, 0.0430, 0.117],
    2048: [1.500, 1.196, 0.515, 0.0615, 0.0430, 0.122],
    4096: [5.455, 2.670, 1.163, 0.0975, 0.0429, 0.135],
    8192: [22.07, 6.019, 2.773, 0.166, 0.0435, 0.159],
}

Cells = dict[tuple[str, str, int], dict[str, Any]]


def published(step: str, pattern: str, length: int) -> float:
    return PUBLISHED[length][len(PATTERNS) * STEPS.index(step) + PATTERNS.index(pattern)]


def microseconds(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    return f"{1e3 * milliseconds:.{1 if milliseconds < 0.1 else 0}f}"


def print_table(cells: Cells, step: str) -> None:
    peers = ["cuDNN", "Flex", "Flex"]
    columns = [
        f"{pattern} | call | {peer} | ORT" for pattern, peer in zip(PATTERNS, peers, strict=True)
    ]
    print(f"| {step.capitalize()} | {' | '.join(columns)} |")
    print("|---" * (1 + 4 * len(PATTERNS)) + "|")
    for length in PUBLISHED:
        row = [str(length)]
        for pattern in PATTERNS:
            cell = cells[step, pattern, length]
            others = [cell["call"], cell["peer"], published(step, pattern, length)]
            row += [f"**{microseconds(cell['device'])}**", *map(microseconds, others)]
        print(f"| {' | '.join(row)} |")
    print()


def draw(cells: Cells, path: Path) -> None:
    lengths = list(PUBLISHED)
    figure, panels = pyplot.subplots(1, len(STEPS), figsize=(10, 4), layout="constrained")
    for step, panel in zip(STEPS, panels, strict=True):
        for index, pattern in enumerate(PATTERNS):
            ours = [cells[step, pattern, length]["device"] for length in lengths]
            theirs = [published(step, pattern, length) for length in lengths]
            panel.loglog(lengths, ours, f"C{index}o-", markersize=3, label=f"Tenon, {pattern}")
            panel.loglog(lengths, theirs, f"C{index}:", label=f"ORT's table, {pattern}")
        cudnn = [cells[step, "dense", length]["peer"] for length in lengths]
        panel.loglog(lengths, cudnn, "k--", linewidth=1, label="cuDNN, dense")
        panel.set(title=step.capitalize(), xlabel="length", ylabel="milliseconds")
        panel.set_xticks(lengths, map(str, lengths))
        panel.set_xticks([], minor=True)
    panels[0].legend(fontsize="small")
    # Text stays text, which keeps an SVG file small.
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=Path)
    parser.add_argument("plot", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    cells = {
        (cell["step"], cell["pattern"], cell["length"]): cell
        for cell in json.loads(arguments.cells.read_text())
    }
    for step in STEPS:
        print_table(cells, step)
    draw(cells, arguments.plot)

    faster = sum(cell["device"] < published(*key) for key, cell in cells.items())
    slowest = max(
        cell["device"] / cells[step, "dense", length]["device"]
        for (step, pattern, length), cell in cells.items()
        if pattern == "sparse"
    )
    print(f"{faster} of {len(cells)} cells beat ORT's table.")
    print(f"Sparse takes at most {slowest:.3f} of dense's time.")
    print(f"The largest relative error is {max(cell['error'] for cell in cells.values()):.1e}")


if __name__ == "__main__":
    main()
