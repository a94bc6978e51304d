"""Greedy generation with a key/value cache, the same for PyTorch and for Tenon.

A model here is a function from a dictionary of arrays to a list of arrays. A decoder gives the
logits, then the keys and values that it takes as past_0, past_1 and so on.
"""

import numpy as np

NEW_TOKENS = 16


def generate(decoder, prompt, cache_shape, other_inputs):
    """The new tokens, the logits that chose them, and the last layer's keys and values.

    `cache_shape` is (tensors, heads, head size). `other_inputs(start, end)` gives the rest of the
    feed for those positions. The first step runs on an empty cache.
    """
    tensors, heads, head_size = cache_shape
    cache = [np.zeros((len(prompt), heads, 0, head_size), np.float32)] * tensors
    tokens = prompt
    scores = []
    for _ in range(NEW_TOKENS):
        start = cache[0].shape[2]
        past = {f"past_{index}": tensor for index, tensor in enumerate(cache)}
        others = other_inputs(start, start + tokens.shape[1])
        logits, *cache = decoder({"input_ids": tokens, **others, **past})
        scores.append(logits[:, -1])
        tokens = logits[:, -1:].argmax(-1)
    scores = np.stack(scores, axis=1)
    return [scores.argmax(-1), scores, *cache[-2:]]


def continue_text(decoder, feed):
    """For a decoder alone. Shorter prompts are padded on the left."""
    mask = np.pad(feed["attention_mask"], [(0, 0), (0, NEW_TOKENS)], constant_values=1)
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)

    def other_inputs(start, end):
        return {
            "attention_mask": mask[:, :end].copy(),
            "position_ids": positions[:, start:end].copy(),
        }

    tokens, scores, *cache = generate(decoder, feed["input_ids"], feed["cache_shape"], other_inputs)
    # A padded position attends to nothing, so what is cached for it is arbitrary, and never read.
    real = mask[:, :-1] == 1
    return [tokens, scores, *(tensor.transpose(0, 2, 1, 3)[real] for tensor in cache)]


def translate(encoder, decoder, feed):
    """For an encoder and a decoder. The encoder's output comes last."""
    source = {name: array for name, array in feed.items() if name not in ("prompt", "cache_shape")}
    (encoded,) = encoder(source)
    others = {"encoded": encoded}
    if "attention_mask" in source:
        others["attention_mask"] = source["attention_mask"]
    return [*generate(decoder, feed["prompt"], feed["cache_shape"], lambda *_: others), encoded]
