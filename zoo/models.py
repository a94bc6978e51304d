"""The real models that the benchmark and the model tests use, and real inputs for them.

Models are downloaded or exported on first use, and kept in the cache folder.
"""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import timm
import torch
import transformers
from numpy.typing import NDArray
from skimage import data, transform

from zoo import seeded
from zoo.model_cache import cached, download

Feed = dict[str, NDArray[Any]]
Exporter = Literal["dynamo", "torchscript"]

MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
RESNET = "resnet50.a1_in1k"
TEXT_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]

SENTENCES = [
    "The joiner cut a tenon on the end of the rail and fitted it to the mortise.",
    "Rain is expected.",
    "Nobody at the station could say when the last train to the coast would leave, "
    "or whether the line past the old viaduct had been cleared since the storm.",
    "How do I reset my password?",
    "Water boils at a lower temperature high in the mountains, so pasta takes longer to cook.",
    "She sold the bicycle for forty euros.",
    "The committee postponed its vote until the auditors had finished their report.",
    "Bees find their way home by the angle of the sun.",
]


class TextEncoder(torch.nn.Module):  # type: ignore[misc]
    """A Hugging Face encoder with positional inputs and a tuple of outputs, for export."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder
        self.eval()

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> tuple[Any, Any]:
        result = self.encoder(
            input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids
        )
        return result.last_hidden_state, result.pooler_output


@functools.cache
def pretrained_encoder(name: str) -> TextEncoder:
    return TextEncoder(seeded.load_model(transformers.AutoModel, name))


@functools.cache
def pretrained_resnet() -> Any:
    if seeded.is_on():
        return seeded_model(RESNET)
    return timm.create_model(RESNET, pretrained=True).eval()


def with_seeded_vectors(model: Any, run: Callable[[Any], object]) -> Any:
    """Biases start at 0, and scales at 1 or near 0, which would hide whole blocks."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1 and name.endswith("bias"):
                parameter.normal_(0, 0.1)
            elif parameter.ndim == 1:
                parameter.uniform_(0.3, 1.0)
            elif not parameter.any():
                parameter.normal_(0, 0.02)
        model.eval()
        # One run in training mode gives the batch norms statistics that suit those weights.
        for module in model.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.momentum = 1.0
                module.train()
        run(model)
    return model.eval()


def seeded_model(architecture: str) -> Any:
    """A timm architecture with seeded weights, not pretrained ones."""
    torch.manual_seed(0)
    images = torch.from_numpy(image_feed(4)["image"])
    return with_seeded_vectors(timm.create_model(architecture), lambda model: model(images))


def run_in_pytorch(module: Any, feed: Feed) -> list[NDArray[Any]]:
    with torch.no_grad():
        result = module(*(torch.from_numpy(array) for array in feed.values()))
    return [tensor.numpy() for tensor in (result if isinstance(result, tuple) else [result])]


def export(module: Any, exporter: Exporter, path: Path) -> Path:
    """Exports a TextEncoder with a free batch and length, or a CNN with a free batch."""
    if isinstance(module, TextEncoder):
        names = TEXT_INPUTS
        axes = {0: "batch", 1: "length"}
        mask = torch.ones(2, 16, dtype=torch.int64)
        mask[1, 10:] = 0
        example: tuple[Any, ...] = (torch.full_like(mask, 1000), mask, torch.zeros_like(mask))
    else:
        names = ["image"]
        axes = {0: "batch"}
        example = (torch.zeros(2, 3, 224, 224),)
    options: dict[str, Any] = {"dynamic_axes": dict.fromkeys(names, axes), "dynamo": False}
    if exporter == "dynamo":
        options = {"dynamic_shapes": [axes] * len(names), "dynamo": True}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, example, path, input_names=names, verbose=False, **options)
    return path


def exported_file(name: Literal["bert", "minilm", "resnet"], exporter: Exporter) -> Path:
    def fill(folder: Path) -> None:
        encoders = {"bert": BERT, "minilm": MINILM}
        module = pretrained_encoder(encoders[name]) if name in encoders else pretrained_resnet()
        export(module, exporter, folder / "model.onnx")

    return cached(f"{name}-{exporter}-torch{torch.__version__}", fill) / "model.onnx"


def minilm_file() -> Path:
    if seeded.is_on():
        return exported_file("minilm", "torchscript")
    return download(MINILM_ONNX, "onnx/model.onnx")


@functools.cache
def _tokenizer() -> Any:
    # MiniLM has the same vocabulary.
    return transformers.AutoTokenizer.from_pretrained(BERT)


def sentence_feed(sentences: list[str], max_length: int = 512) -> Feed:
    """The sentences as tokens, padded to the longest."""
    encoded = _tokenizer()(
        sentences, padding=True, truncation=True, max_length=max_length, return_tensors="np"
    )
    return {name: encoded[name].astype(np.int64) for name in TEXT_INPUTS}


def text_feed(batch: int, length: int) -> Feed:
    """Running text of exactly this many tokens, different in each row."""
    if seeded.is_on():
        ids = seeded.token_ids(batch, length)
        return dict(zip(TEXT_INPUTS, [ids, np.ones_like(ids), np.zeros_like(ids)], strict=True))
    rows = [" ".join((SENTENCES * 9)[row % len(SENTENCES) :]) for row in range(batch)]
    return sentence_feed(rows, length)


def image_feed(batch: int) -> Feed:
    """The photographs that scikit-image ships, prepared as for ImageNet."""
    photographs = [data.chelsea, data.coffee, data.astronaut, data.rocket]
    images = []
    for index in range(batch):
        photograph = photographs[index % len(photographs)]()
        side = min(photograph.shape[:2]) - 20 * (index // len(photographs))
        image = transform.resize(photograph[:side, :side], (224, 224))
        images.append((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    return {"image": np.ascontiguousarray(np.transpose(images, (0, 3, 1, 2)), np.float32)}
