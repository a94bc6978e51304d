"""What the CPU benchmark runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from zoo import (
    architectures,
    compressed_models,
    language_model,
    models,
    more_models,
    quantized_models,
    speech,
    text_classifiers,
)
from zoo.environments import ROOT, keras_exports
from zoo.model_cache import download


@dataclass(frozen=True)
class Case:
    name: str
    file: Callable[[], Path]
    feed: Callable[[], models.Feed]
    #: What ONNX Runtime's offline optimiser asks for: the kind of model, its heads and its width.
    transformer: tuple[str, int, int] | None = None
    #: For a compressed model: the float32 one that it was made from.
    original: Callable[[], Path] | None = None
    #: Tenon runs it with `use_bfloat16`, and its peers in float32.
    uses_bfloat16: bool = False
    #: False if only the published file will do.
    can_be_seeded: bool = True


def minilm(batch: int, length: int) -> Case:
    feed = partial(models.text_feed, batch, length)
    return Case(f"MiniLM-L6, {batch} x {length}", models.minilm_file, feed, ("bert", 12, 384))


def bert(batch: int, length: int, exporter: models.Exporter = "dynamo") -> Case:
    name = f"BERT-base, {batch} x {length}" + ("" if exporter == "dynamo" else f", {exporter}")
    file = partial(models.exported_file, "bert", exporter)
    return Case(name, file, partial(models.text_feed, batch, length), ("bert", 12, 768))


def resnet(batch: int) -> Case:
    file = partial(models.exported_file, "resnet", "dynamo")
    return Case(f"ResNet-50, batch {batch}", file, partial(models.image_feed, batch))


def cnn(name: str, architecture: str) -> Case:
    return Case(name, partial(more_models.cnn_file, architecture), partial(models.image_feed, 1))


def gpt2(name: str, length: int, past: int) -> Case:
    return Case(
        f"GPT-2, {name}",
        more_models.gpt2_file,
        partial(more_models.gpt2_feed, length, past),
        ("gpt2", 12, 768),
    )


def keras_loop(name: str, model: str, batch: int, steps: int) -> Case:
    def feed() -> models.Feed:
        generator = np.random.default_rng(0)
        if model == "text":
            tokens = generator.integers(1, 5000, (batch, steps), np.int32)
            return {"x": tokens * (np.arange(steps) < generator.integers(2, steps, (batch, 1)))}
        return {"x": generator.standard_normal((batch, steps, 32), np.float32)}

    def file() -> Path:
        return keras_exports(ROOT / "zoo" / "keras_loops.py") / f"{model}.onnx"

    return Case(f"{name}, {batch} x {steps}", file, feed)


def padded(name: str, model: str, width: int) -> Case:
    file = partial(text_classifiers.classifier_file, model)
    feed = partial(text_classifiers.padded_feed, model, 32)
    return Case(name, file, feed, ("bert", 12, width), can_be_seeded=False)


def compressed(case: Case, form: str, file: Callable[[], Path]) -> Case:
    return replace(case, name=f"{case.name}, {form}", file=file, original=case.file)


def quantized(name: str, mode: str) -> Case:
    (model,) = (each for each in architectures.ALL if each.name == name)
    file = partial(quantized_models.quantized_file, name, model.file, mode, lambda: [model.feed()])
    return compressed(Case(name, model.file, model.feed), mode, file)


def in_float16(case: Case, name: str) -> Case:
    return compressed(case, "float16", lambda: compressed_models.float16_file(name, case.file()))


def in_bfloat16(case: Case) -> Case:
    return replace(compressed(case, "bfloat16 option", case.file), uses_bfloat16=True)


def four_bits(level: int, length: int, past: int) -> Case:
    name = f"4-bit, level {level}, " + (
        f"prompt of {length}" if past == 0 else f"token after {past}"
    )
    feed = partial(language_model.feed, length, past)
    return Case(name, partial(language_model.model_file, level), feed)


#: One case for each model. The geometric mean is over these.
FLOAT32 = [
    resnet(1),
    cnn("MobileNetV3-large", "mobilenetv3_large_100"),
    cnn("EfficientNet-B0", "efficientnet_b0"),
    cnn("RegNetY-1.6GF", "regnety_016"),
    cnn("ConvNeXt-tiny", "convnext_tiny"),
    Case("ViT-base", more_models.vit_file, partial(models.image_feed, 1), ("vit", 12, 768)),
    minilm(1, 128),
    bert(1, 128),
    gpt2("prompt of 64", 64, 0),
    Case("Whisper-tiny encoder", more_models.whisper_encoder_file, more_models.whisper_feed),
    Case(
        "wav2vec2-base, 2 s", more_models.wav2vec2_file, more_models.sound_feed, ("bert", 12, 768)
    ),
    Case(
        "Piper, one sentence",
        partial(download, speech.PIPER, speech.PIPER_VOICE),
        partial(speech.piper_feed, speech.PHONEMES["water boils at a lower temperature"]),
        can_be_seeded=False,
    ),
    Case("LSTM, 200 steps", partial(more_models.recurrent_file, "LSTM"), more_models.frames_feed),
]

OTHER_SHAPES = [
    resnet(4),
    minilm(1, 16),
    minilm(8, 64),
    bert(1, 16),
    bert(1, 128, "torchscript"),
    gpt2("token after 128", 1, 128),
    Case("GRU, 200 steps", partial(more_models.recurrent_file, "GRU"), more_models.frames_feed),
]

STUDIED = [Case(each.name, each.file, each.feed) for each in architectures.STUDIED]
HELD_OUT = [Case(each.name, each.file, each.feed) for each in architectures.HELD_OUT]

LOOPS = [
    keras_loop(name, model, *sizes)
    for name, model in [
        ("Two LSTMs of 256", "lstm"),
        ("GRU of 128", "gru"),
        ("SimpleRNN of 64", "rnn"),
        ("Masked bidirectional LSTMs of 64", "text"),
    ]
    for sizes in [(1, 200), (32, 50)]
]

PADDED = [
    padded("DistilBERT classifier, 32 texts", text_classifiers.CLASSIFIER, 768),
    padded("MiniLM-L6 reranker, 32 pairs", text_classifiers.RERANKER, 384),
]

COMPRESSED = [
    compressed(resnet(1), "int8 QDQ", partial(compressed_models.int8_resnet_file, "QDQ")),
    compressed(
        resnet(1), "int8 QOperator", partial(compressed_models.int8_resnet_file, "QOperator")
    ),
    compressed(minilm(1, 128), "int8 dynamic", compressed_models.int8_minilm_file),
    in_float16(resnet(1), "resnet"),
    in_float16(minilm(1, 128), "minilm"),
    in_bfloat16(minilm(1, 128)),
    in_bfloat16(bert(1, 128)),
]

QUANTIZED = [
    quantized(name, mode)
    for name in ("distilbert", "resnet18", "mobilenetv2_100", "yolo")
    for mode in quantized_models.MODES
]

FOUR_BITS = [four_bits(level, *step) for level in (4, 1) for step in [(128, 0), (1, 128)]]
