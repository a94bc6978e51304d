"""Exports a PyTorch model with either exporter, and records PyTorch's own answers."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch

from models import run_in_pytorch
from recordings import save_runs


class Graph(torch.nn.Module):
    """One ONNX file to be: `call(model, *inputs)`, which gives a tuple of tensors.

    `example` maps each input's name to an array, and `axes` maps it to its free axes.
    """

    def __init__(self, model, call, example, axes):
        super().__init__()
        self.model = model
        self.call = call
        self.example = example
        self.axes = axes
        self.eval()

    def forward(self, *inputs):
        return self.call(self.model, *inputs)

    def compute(self, feed):
        return run_in_pytorch(self, {name: feed[name] for name in self.example})

    def export(self, exporter, path):
        names = list(self.example)
        inputs = tuple(torch.from_numpy(array).clone() for array in self.example.values())
        options = {"dynamic_axes": self.axes, "dynamo": False}
        if exporter == "dynamo":
            shapes = tuple(self.axes[name] for name in names)
            options = {"dynamic_shapes": (shapes,), "dynamo": True}
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(self, inputs, path, input_names=names, verbose=False, **options)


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
