"""Draws docs/headline.svg, the README's chart, from the tables of docs/performance."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def table_under(page: str, heading: str) -> list[dict[str, str]]:
    """The rows of the section's first table of models."""
    section = (DOCS / "performance" / f"{page}.md").read_text().partition(f"# {heading}\n")[2]
    table = section[section.index("| Model |") :].partition("\n\n")[0]
    titles, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    return [dict(zip(titles, row, strict=True)) for row in rows]


def draw(panel: Axes, title: str, rows: list[dict[str, str]], column: str) -> None:
    ratios = [float(row[column].strip("*x")) for row in rows]
    bars = panel.barh([row["Model"] for row in rows], ratios, color="#2a6f97")
    panel.bar_label(bars, fmt="%.2fx", label_type="edge", padding=-31, color="white")
    panel.axvline(1, color="#e09f3e", linewidth=1.5, zorder=0)
    panel.set_title(title, fontsize=9, loc="right")
    panel.set(xticks=[0, 1], xticklabels=["0", "1x"], ymargin=0.02)
    panel.invert_yaxis()
    panel.tick_params(left=False)
    panel.spines[["top", "right"]].set_visible(False)


def main() -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tenon", "font.size": 9})
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    on_cpu = [row for row in table_under("cpu", "float32") if row["Threads"] == "2"]
    draw(left, "Speed over ONNX Runtime (float32, 2 cores)", on_cpu, "Over ORT")
    on_gpu = table_under("gpu", "Whole models")
    in_float16 = [row for row in on_gpu if not row["Model"].startswith("the same")]
    draw(right, "Speed over torch.compile (float16, H100)", in_float16, "Ratio")
    figure.savefig(DOCS / "headline.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
