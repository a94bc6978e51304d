"""Models of one GroupQueryAttention or SparseAttention node, for the benchmarks and the tests."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

Array = NDArray[Any]

_CACHED = ["query", "key", "value", "past_key", "past_value"]
GROUPED_INPUTS = [
    *_CACHED,
    *["seqlens_k", "total_sequence_length", "cos_cache", "sin_cache", "position_ids"],
    *["attention_bias", "head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight"],
    "query_seqlens",
]
SPARSE_INPUTS = [
    *_CACHED,
    *["block_row_indices", "block_col_indices", "total_sequence_length"],
    *["key_total_sequence_lengths", "cos_cache", "sin_cache"],
]
OUTPUTS = ["output", "present_key", "present_value"]

# The benchmark's sizes.
BATCH, HEADS, KEY_HEADS, DEPTH, CAPACITY = 4, 32, 8, 128, 8192
WINDOW, BLOCK, LAYOUTS = 1024, 64, 8
PATTERNS = ["dense", "window", "sparse"]


def attention_model(inputs: Mapping[str, np.dtype[Any]], **attributes: Any) -> bytes:
    """The inputs' names choose the operator. Their shapes are left free."""
    is_sparse = "block_row_indices" in inputs
    names = [
        name if name in inputs else "" for name in (SPARSE_INPUTS if is_sparse else GROUPED_INPUTS)
    ]
    while not names[-1]:
        names.pop()
    operator = "SparseAttention" if is_sparse else "GroupQueryAttention"
    node = helper.make_node(
        operator, names, OUTPUTS, "attend", domain="com.microsoft", **attributes
    )

    def info(name: str, dtype: np.dtype[Any]) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)

    graph = helper.make_graph(
        [node],
        "attention",
        [info(name, dtype) for name, dtype in inputs.items()],
        [info(name, inputs["query"]) for name in OUTPUTS],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def compressed_rows(pattern: Array) -> dict[str, Array]:
    """The two inputs that list a boolean [layouts, blocks, blocks] pattern."""
    rows = np.pad(pattern.sum(2).cumsum(1), [(0, 0), (1, 0)])
    columns = np.full((len(pattern), max(rows.max(), 1)), -1)
    for layout, listed in zip(pattern, columns, strict=True):
        listed[: layout.sum()] = layout.nonzero()[1]
    return {
        "block_row_indices": rows.astype(np.int32),
        "block_col_indices": columns.astype(np.int32),
    }


def benchmark_pattern(blocks: int = CAPACITY // BLOCK) -> Array:
    """The 16 nearest blocks, and every eighth of the earlier ones."""
    layout, query, key = np.ogrid[:LAYOUTS, :blocks, :blocks]
    return np.asarray((key <= query) & ((query - key < 16) | ((key + layout + 1) % 8 == 0)))


def benchmark_case(
    pattern: str, total: int, capacity: int = CAPACITY
) -> tuple[dict[str, Array], dict[str, int]]:
    """The integer inputs and the attributes of a step after which each row has `total` tokens."""
    inputs = {"total_sequence_length": np.array(total, np.int32)}
    attributes = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS}
    lengths = np.full(BATCH, total, np.int32)
    if pattern == "sparse":
        inputs |= compressed_rows(benchmark_pattern(capacity // BLOCK))
        return inputs | {"key_total_sequence_lengths": lengths}, attributes | {
            "sparse_block_size": BLOCK
        }
    window = {"local_window_size": WINDOW} if pattern == "window" else {}
    return inputs | {"seqlens_k": lengths - 1}, attributes | window
