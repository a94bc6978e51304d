"""The benchmark's further float32 models, each exported on first use, and inputs for them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from zoo import seeded
from zoo.model_cache import cached
from zoo.models import SENTENCES, Feed, image_feed, seeded_model
from zoo.speech import spoken_sentences
from zoo.torch_graph import Graph, as_cache, as_tensors

VIT = "google/vit-base-patch16-224"
WHISPER = "openai/whisper-tiny"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
GPT2 = "openai-community/gpt2"
SAMPLE_RATE = 16000


def _exported(name: str, make: Callable[[], Graph]) -> Path:
    def fill(folder: Path) -> None:
        make().export("torchscript", folder / "model.onnx")

    return cached(f"bench-{name}-torch{torch.__version__}", fill) / "model.onnx"


def _graph(model: Any, call: Callable[..., Any], example: Feed) -> Graph:
    return Graph(model, call, example, {name: {0: "batch"} for name in example})


def _logits(model: Any, *inputs: Any) -> tuple[Any]:
    return (model(*inputs).logits,)


def cnn_file(architecture: str) -> Path:
    def make() -> Graph:
        return _graph(seeded_model(architecture), lambda model, x: (model(x),), image_feed(2))

    return _exported(architecture, make)


def vit_file() -> Path:
    def make() -> Graph:
        model = seeded.load_model(transformers.AutoModelForImageClassification, VIT)
        return _graph(model, _logits, image_feed(2))

    return _exported("vit", make)


def _speech() -> Any:
    if seeded.is_on():
        return seeded.noise(5 * SAMPLE_RATE)
    return np.concatenate(spoken_sentences(SAMPLE_RATE))


@functools.cache
def sound_feed() -> Feed:
    """Two seconds of speech."""
    sound = _speech()[: 2 * SAMPLE_RATE]
    return {"sound": ((sound - sound.mean()) / sound.std())[None].astype(np.float32)}


def wav2vec2_file() -> Path:
    def make() -> Graph:
        model = seeded.load_model(transformers.AutoModelForCTC, WAV2VEC2)
        return _graph(model, _logits, sound_feed())

    return _exported("wav2vec2", make)


def whisper_feed() -> Feed:
    # Its defaults are the published settings.
    extractor = transformers.WhisperFeatureExtractor()
    features = extractor(_speech(), sampling_rate=SAMPLE_RATE, return_tensors="np")
    return {"features": features.input_features}


def whisper_encoder_file() -> Path:
    def make() -> Graph:
        encoder = seeded.load_model(transformers.AutoModelForSpeechSeq2Seq, WHISPER).get_encoder()
        return _graph(encoder, lambda model, x: (model(x).last_hidden_state,), whisper_feed())

    return _exported("whisper-encoder", make)


def token_ids(model: str, count: int) -> Any:
    if seeded.is_on():
        return seeded.token_ids(1, count)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return np.array([tokenizer(" ".join(SENTENCES * 4)).input_ids[:count]], np.int64)


def gpt2_feed(length: int, past: int) -> Feed:
    """`length` new tokens, after a cache of seeded numbers."""
    generator = np.random.default_rng(0)
    return {
        "input_ids": token_ids(GPT2, length),
        "attention_mask": np.ones((1, past + length), np.int64),
        "position_ids": np.arange(past, past + length)[None],
        **{
            f"past_{i}": generator.standard_normal((1, 12, past, 64), np.float32) for i in range(24)
        },
    }


def gpt2_file() -> Path:
    def step(model: Any, input_ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        result = model(input_ids, attention_mask=mask, position_ids=positions, cache=as_cache(past))
        return result.logits, *as_tensors(result.cache)

    def make() -> Graph:
        example = gpt2_feed(3, 5)
        axes = {name: {2: "past"} for name in example}
        axes.update(
            input_ids={1: "length"}, attention_mask={1: "total"}, position_ids={1: "length"}
        )
        return Graph(
            seeded.load_model(transformers.AutoModelForCausalLM, GPT2), step, example, axes
        )

    return _exported("gpt2", make)


def frames_feed() -> Feed:
    return {"frames": np.random.default_rng(0).standard_normal((200, 1, 80), np.float32)}


def recurrent_file(kind: str) -> Path:
    """Two bidirectional layers of 256, of "LSTM" or "GRU", with seeded weights."""

    def make() -> Graph:
        torch.manual_seed(0)
        model = getattr(torch.nn, kind)(80, 256, num_layers=2, bidirectional=True)
        return Graph(model, lambda model, x: model(x)[:1], frames_feed(), {"frames": {0: "time"}})

    return _exported(kind, make)
