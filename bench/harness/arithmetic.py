"""Counts the floating-point operations of a model's products, as they are written."""

import json
import math
import tempfile
from pathlib import Path

import onnxruntime

from zoo.models import Feed


def _multiplies(operator: str, inputs: list[list[int]], output: list[int]) -> int:
    if operator == "MatMul":
        return math.prod(output) * inputs[0][-1]
    if operator == "Gemm":
        return math.prod(inputs[0]) * output[-1]
    if operator == "Conv":
        return math.prod(output) * math.prod(inputs[1][1:])
    if operator == "ConvTranspose":
        return math.prod(inputs[0]) * math.prod(inputs[1][1:])
    if operator in ("LSTM", "GRU"):
        return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
    return 0


def count_flops(file: Path, feed: Feed) -> int:
    """The shapes come from ONNX Runtime's profile of the graph as the file has it."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Weights that are packed have no shape in the profile.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/profile"
        session = onnxruntime.InferenceSession(file, options)
        session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_text())
    total = 0
    for node in (event["args"] for event in events if event["name"].endswith("_kernel_time")):
        inputs, outputs = (
            [next(iter(entry.values())) for entry in node[f"{side}_type_shape"]]
            for side in ("input", "output")
        )
        total += 2 * _multiplies(node["op_name"], inputs, outputs[0]) if outputs else 0
    return total
