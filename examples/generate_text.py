"""Generates text from a language model whose key/value cache never leaves the device.

The folder holds tokenizer.json and a model.onnx in ONNX Runtime GenAI's layout. To make one:

    python -m zoo.decoder_graph HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    python examples/generate_text.py smollm2 "A mortise and tenon joint is"
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import tenon


def bind_cache(
    session: tenon.InferenceSession, binding: tenon.IOBinding, capacity: int, device: str
) -> None:
    """Each past and its present share one buffer, so the cache grows in place."""
    for past in session.get_inputs():
        if past.name.startswith("past_key_values."):
            _, heads, _, head_size = past.shape
            dtype = np.float16 if past.type == "tensor(float16)" else np.float32
            empty = np.zeros((1, int(heads or 0), capacity, int(head_size or 0)), dtype)
            cache = tenon.OrtValue.ortvalue_from_numpy(empty, device)
            binding.bind_ortvalue_input(past.name, cache)
            binding.bind_ortvalue_output(past.name.replace("past_key_values", "present"), cache)


def generate(
    session: tenon.InferenceSession, prompt: list[int], count: int, device: str
) -> Iterator[int]:
    """Takes the likeliest token each time. On the GPU the steps replay as a CUDA graph."""
    binding = session.io_binding()
    binding.bind_output("logits")
    bind_cache(session, binding, len(prompt) + count, device)
    tokens = prompt
    for total in range(len(prompt), len(prompt) + count):
        binding.bind_cpu_input("input_ids", np.array([tokens], np.int64))
        binding.bind_cpu_input("attention_mask", np.ones((1, total), np.int64))
        session.run_with_iobinding(binding)
        logits = binding.get_outputs()[0].numpy()
        tokens = [int(logits[0, -1].astype(np.float32).argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    if not prompt or arguments.tokens < 2:
        parser.error("it needs a prompt, and at least two tokens to generate")
    session = tenon.InferenceSession(arguments.folder / "model.onnx", device=arguments.device)
    stream = generate(session, prompt, arguments.tokens, arguments.device)
    tokens = [next(stream)]
    start = time.perf_counter()
    tokens.extend(stream)
    seconds = time.perf_counter() - start
    print(tokenizer.decode(prompt + tokens))
    print(f"[{(len(tokens) - 1) / seconds:.0f} tokens a second]")


if __name__ == "__main__":
    main()
