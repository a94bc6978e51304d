"""Draws the CPU benchmark's speed-ups."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

#: By thread count and then by case: Tenon's speed and OpenVINO's, over ONNX Runtime's.
SpeedUps = Mapping[int, Mapping[str, tuple[float, float | None]]]


def draw(speed_ups: SpeedUps, title: str, path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tenon", "font.size": 9})
    names = list(next(iter(speed_ups.values())))
    figure = Figure(figsize=(9, 1.2 + 0.26 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(speed_ups), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (threads, by_case) in zip(panels, speed_ups.items(), strict=True):
        ours, openvino = zip(*by_case.values(), strict=True)
        panel.barh(names, ours, color="#2a6f97", label="Tenon")
        shown = [(ratio, name) for ratio, name in zip(openvino, names, strict=True) if ratio]
        if shown:
            panel.plot(
                *zip(*shown, strict=True), "o", color="#e09f3e", markersize=4, label="OpenVINO"
            )
        panel.axvline(1, color="black", linewidth=1, label="ONNX Runtime")
        panel.set_xlabel(f"Speed over ONNX Runtime's, {threads} thread(s)")
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(title)
    figure.savefig(path, metadata={"Date": None})
