"""A model of any size, and what a command takes to work on one."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

# A process inherits the peak of its parent, so a small one stands in between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def run_measured(command: Sequence[str | Path]) -> tuple[float, float]:
    """Its seconds, and the most bytes that it had resident."""
    seconds, peak = subprocess.check_output([sys.executable, "-c", _METER, *command]).split()
    return float(seconds), float(peak)


def write_chain(path: Path, layers: int, width: int) -> None:
    """Matmuls that each move a row's elements on by one place. The weights are external."""
    matrix = np.roll(np.eye(width, dtype=np.float32), 1, axis=1)
    names = ["x", *(f"h{layer}" for layer in range(layers - 1)), "y"]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", width]) for name in "xy"]
    graph = helper.make_graph([], "chain", ends[:1], ends[1:])
    with path.with_name(path.name + ".data").open("wb") as data:
        for layer in range(layers):
            tensor = graph.initializer.add(name=f"w{layer}", dims=matrix.shape)
            tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=Path(data.name).name)
            tensor.external_data.add(key="offset", value=str(data.tell()))
            data.write(matrix.data)
            graph.node.append(
                helper.make_node("MatMul", [names[layer], tensor.name], [names[layer + 1]])
            )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path
    )
