"""Ranks sentences against a query with the all-MiniLM-L6-v2 embedding model.

python rank_sentences.py ["a query" ["a sentence" ...]]
"""

import logging
import statistics
import sys
import time
import zlib
from collections.abc import Callable

import numpy as np
import onnx.parser
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import numpy_helper
from tokenizers import Tokenizer

import tenon

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I join two pieces of wood?"
SENTENCES = [
    "The train to the coast leaves at noon.",
    "A mortise and tenon holds two pieces of timber together without nails.",
    "Whisk the eggs before you add the flour.",
    "Glue and clamp the boards, then let them dry overnight.",
    "She joined the chess club last spring.",
]

Tokenize = Callable[[str], list[int]]


def read_tokenizer(path: str) -> Tokenize:
    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    return lambda text: tokenizer.encode(text).ids


def make_small_model() -> tuple[bytes, Tokenize]:
    """A random vector for each word, so that sentences are alike if they share words."""
    words, width = 4096, 256
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        words (int64[batch, length] input_ids) => (float[batch, length, {width}] hidden) {{
            vectors = Gather(table, input_ids)
            mixed = MatMul(vectors, mixer)
            hidden = Tanh(mixed)
        }}""")
    random = np.random.default_rng(0)
    for name, rows in [("table", words), ("mixer", width)]:
        weights = random.normal(0, 0.25, (rows, width)).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))

    def tokenize(text: str) -> list[int]:
        return [zlib.crc32(word.strip(".,?").encode()) % words for word in text.lower().split(" ")]

    return model.SerializeToString(), tokenize


def make_batch(texts: list[str], tokenize: Tokenize) -> dict[str, NDArray[np.int64]]:
    rows = [tokenize(text) for text in texts]
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        ids[index, : len(row)] = row
        mask[index, : len(row)] = 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def main() -> None:
    query = sys.argv[1] if len(sys.argv) > 1 else QUERY
    sentences = sys.argv[2:] or SENTENCES
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    model: str | bytes
    try:
        vocabulary = hf_hub_download(REPOSITORY, "tokenizer.json")
        model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    except Exception as error:  # The hub's client has many ways to say that it is offline.
        print(f"No network: cannot download {REPOSITORY} ({type(error).__name__}).")
        print("Using a small generated model instead. It only matches words, not meaning.")
        model, tokenize = make_small_model()
    else:
        print(f"Model: {REPOSITORY}")
        tokenize = read_tokenizer(vocabulary)

    session = tenon.InferenceSession(model)
    batch = make_batch([query, *sentences], tokenize)
    feed = {argument.name: batch[argument.name] for argument in session.get_inputs()}
    seconds = []
    for _ in range(20):
        start = time.perf_counter()
        hidden = session.run(None, feed)[0]
        seconds.append(time.perf_counter() - start)

    # A sentence's embedding is the direction of the sum of its tokens' vectors.
    embeddings = (hidden * batch["attention_mask"][..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    scores = embeddings[1:] @ embeddings[0]
    print(f"Query: {query}\n")
    for rank, index in enumerate(np.argsort(-scores), start=1):
        print(f"{rank}. {scores[index]:6.3f}  {sentences[index]}")
    texts, tokens = batch["input_ids"].shape
    latency = 1e3 * statistics.median(seconds)
    print(f"\nLatency: {latency:.2f} ms for {texts} texts of {tokens} tokens (median of 20 runs)")


if __name__ == "__main__":
    main()
