"""A classifier and a reranker, and batches of real texts of mixed lengths for them."""

import inspect
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from zoo.model_cache import cached
from zoo.models import Feed
from zoo.torch_graph import Graph

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How do I sort an array along one axis?"


def paragraphs(count: int) -> list[str]:
    """Drawn from the prose in the docstrings of NumPy's functions."""
    texts = [inspect.getdoc(each) or "" for _, each in inspect.getmembers(np, inspect.isroutine)]
    parts = {" ".join(part.split()) for text in texts for part in text.split("\n\n")}
    prose = sorted(part for part in parts if part.endswith(".") and not set("-=>") & set(part))
    return random.Random(0).sample(prose, count)


def padded_feed(name: str, batch: int) -> Feed:
    """Padded to the longest text."""
    texts = [paragraphs(batch)] if name == CLASSIFIER else [[QUERY] * batch, paragraphs(batch)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoded = tokenizer(*texts, padding=True, truncation=True, return_tensors="np")
    names = ["input_ids", "attention_mask", *["token_type_ids"] * (name == RERANKER)]
    return {each: encoded[each].astype(np.int64) for each in names}


def classifier_graph(model: Any, example: Feed) -> Graph:
    def logits(model: Any, *inputs: Any) -> tuple[Any]:
        return (model(**dict(zip(example, inputs, strict=True))).logits,)

    return Graph(model, logits, example, {name: {0: "batch", 1: "length"} for name in example})


def classifier_file(name: str) -> Path:
    def fill(folder: Path) -> None:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
        classifier_graph(model, padded_feed(name, 3)).export("torchscript", folder / "model.onnx")

    return cached(f"bench-{Path(name).name}-torch{torch.__version__}", fill) / "model.onnx"
