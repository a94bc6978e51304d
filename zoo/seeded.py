"""Stand-ins for the published models and their inputs, for a machine with no network.

They have the same architectures and sizes, with seeded numbers.
"""

import os
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from zoo.model_cache import cache_folder

#: By the last part of the published name: the kind of model, and where it leaves the defaults.
ARCHITECTURES: dict[str, tuple[str, dict[str, int]]] = {
    "bert-base-uncased": ("bert", {}),
    "all-MiniLM-L6-v2": (
        "bert",
        {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    ),
    "vit-base-patch16-224": ("vit", {"num_labels": 1000}),
    "whisper-tiny": ("whisper", {}),
    "wav2vec2-base-960h": ("wav2vec2", {}),
    "gpt2": ("gpt2", {}),
    "SmolLM2-135M-Instruct": (
        "llama",
        {
            "vocab_size": 49152,
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_hidden_layers": 30,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
        },
    ),
}

_is_on = False


def turn_on() -> None:
    """From now on nothing is downloaded, and exports are cached apart from the published ones."""
    global _is_on
    _is_on = True
    os.environ["TENON_CACHE_DIR"] = str(cache_folder().parent / "seeded")


def is_on() -> bool:
    return _is_on


def load_config(name: str) -> Any:
    if not is_on():
        return transformers.AutoConfig.from_pretrained(name)
    kind, sizes = ARCHITECTURES[name.split("/")[-1]]
    return transformers.AutoConfig.for_model(kind, **sizes)


def load_model(auto_class: Any, name: str) -> Any:
    """The published model in float32, or its stand-in."""
    if not is_on():
        return auto_class.from_pretrained(name, dtype=torch.float32)
    torch.manual_seed(0)
    return auto_class.from_config(load_config(name)).eval()


def token_ids(batch: int, length: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(1000, 20000, (batch, length), np.int64)


def noise(samples: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(samples, np.float32) / np.float32(10)
