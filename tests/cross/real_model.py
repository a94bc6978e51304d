"""The real model that every target runs: MiniLM, on one sentence."""

import numpy as np

from zoo.model_cache import download

#: "How do I join two pieces of wood?"
TOKENS = [101, 2129, 2079, 1045, 3693, 2048, 4109, 1997, 3536, 1029, 102]


def minilm_file():
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_feed():
    ids = np.array([TOKENS], np.int64)
    return {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
