"""SmolLM2-135M with 4-bit weights, in the fused operators that ONNX Runtime runs fastest."""

import functools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import transformers

from zoo import seeded
from zoo.decoder_graph import cache_names, write_decoder
from zoo.model_cache import cached
from zoo.models import Feed
from zoo.more_models import token_ids

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def model_file(accuracy_level: int) -> Path:
    def fill(folder: Path) -> None:
        model = seeded.load_model(transformers.AutoModelForCausalLM, SMOLLM2)
        write_decoder(model, folder / "model.onnx", accuracy_level)

    return cached(f"bench-smollm2-decoder-level{accuracy_level}", fill) / "model.onnx"


@functools.cache
def feed(length: int, past: int) -> Feed:
    """`length` new tokens of a text, and the cache that ONNX Runtime makes of those before."""
    config = seeded.load_config(SMOLLM2)
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    cache = [empty] * (2 * config.num_hidden_layers)
    if past > 0:
        _, *cache = onnxruntime.InferenceSession(model_file(1)).run(None, feed(past, 0))
    return {
        "input_ids": token_ids(SMOLLM2, past + length)[:, past:],
        "attention_mask": np.ones((1, past + length), np.int64),
        **dict(zip(cache_names(config.num_hidden_layers, "past_key_values"), cache, strict=True)),
    }


def weight_bytes(file: Path) -> int:
    """What one token must read: the codes and scales of every matrix."""
    graph = onnx.load(file).graph
    read = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    return sum(len(constant.raw_data) for constant in graph.initializer if constant.name in read)
