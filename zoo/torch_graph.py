"""A function of a PyTorch model, as an ONNX file."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from numpy.typing import NDArray

from zoo.models import Exporter, Feed, run_in_pytorch


class Graph(torch.nn.Module):  # type: ignore[misc]
    """One ONNX file to be: `call(model, *inputs)`, which gives a tuple of tensors.

    `example` maps each input's name to an array, and `axes` maps it to its free axes.
    """

    def __init__(
        self, model: Any, call: Callable[..., Any], example: Feed, axes: dict[str, dict[int, str]]
    ) -> None:
        super().__init__()
        self.model = model
        self.call = call
        self.example = example
        self.axes = axes
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)

    def compute(self, feed: Feed) -> list[NDArray[Any]]:
        return run_in_pytorch(self, {name: feed[name] for name in self.example})

    def export(self, exporter: Exporter, path: Path) -> None:
        names = list(self.example)
        inputs = tuple(torch.from_numpy(array).clone() for array in self.example.values())
        options: dict[str, Any] = {"dynamic_axes": self.axes, "dynamo": False}
        if exporter == "dynamo":
            shapes = tuple(self.axes[name] for name in names)
            options = {"dynamic_shapes": (shapes,), "dynamo": True}
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(self, inputs, path, input_names=names, verbose=False, **options)


def as_cache(tensors: Sequence[Any]) -> Any:
    """A Hugging Face cache from each layer's keys and values, in turn."""
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
    return cache


def as_tensors(cache: Any) -> list[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
