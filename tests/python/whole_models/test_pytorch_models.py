"""Models from both of PyTorch's exporters, against PyTorch.

MobileNetV3 and ConvNeXt-tiny have seeded weights. The rest are pretrained.
"""

import functools
import importlib
from importlib.metadata import version

import pytest

from generation import continue_text, translate
from recordings import assert_reproduces, saved_runs
from runtimes import in_tenon
from zoo.model_cache import cached

pytestmark = [pytest.mark.models, pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])]


@functools.lru_cache(maxsize=1)
def subject(module, name):
    # Imported only when the cache lacks something, because PyTorch takes long to import.
    return getattr(importlib.import_module(module), name)()


def prepare(module, name, exporter):
    """The folder of the exported files, and PyTorch's runs."""
    versions = "-".join(package + version(package) for package in ("torch", "transformers", "timm"))
    runs = cached(f"{name}-runs-{versions}", lambda folder: subject(module, name).record(folder))
    files = cached(
        f"{name}-{exporter}-{versions}",
        lambda folder: subject(module, name).export(exporter, folder),
    )
    return files, saved_runs(runs)


@pytest.mark.parametrize(
    "name", ["mobilenet_v3", "convnext_tiny", "vit_base", "detr", "roberta", "wav2vec2"]
)
def test_one_run(device, name, exporter):
    files, runs = prepare("pytorch_encoders", name, exporter)
    assert_reproduces(in_tenon(device, files / "model.onnx"), runs, f"{name}, {exporter}")


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_generating_with_a_decoder(device, name, exporter):
    files, runs = prepare("pytorch_generators", name, exporter)
    compute = functools.partial(continue_text, in_tenon(device, files / "decoder.onnx"))
    assert_reproduces(compute, runs, f"{name}, {exporter}")


@pytest.mark.parametrize("name", ["t5_small", "whisper_tiny"])
def test_generating_with_an_encoder_and_a_decoder(device, name, exporter):
    files, runs = prepare("pytorch_generators", name, exporter)
    encoder, decoder = (
        in_tenon(device, files / "encoder.onnx"),
        in_tenon(device, files / "decoder.onnx"),
    )
    assert_reproduces(functools.partial(translate, encoder, decoder), runs, f"{name}, {exporter}")
