"""Exports a model's graphs, and records PyTorch's own answers."""

from collections.abc import Callable
from dataclasses import dataclass

from recordings import save_runs
from zoo.torch_graph import Graph


@dataclass
class Subject:
    """A model to test: its graphs by file name, some feeds, and PyTorch's outputs for a feed."""

    graphs: dict[str, Graph]
    feeds: list[dict]
    compute: Callable

    def record(self, folder):
        save_runs(folder, [(feed, self.compute(feed)) for feed in self.feeds])

    def export(self, exporter, folder):
        for name, graph in self.graphs.items():
            graph.export(exporter, folder / f"{name}.onnx")
