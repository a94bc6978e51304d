"""Times the GPU's products of quantised weights, each as a chain of steps in one CUDA graph."""

import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

import tenon
from bench.harness.tables import print_heading, print_row

Arrays = dict[str, NDArray[Any]]

#: A chain's weights take at least this much, so that they do not stay in the L2 cache.
LEAST_BYTES = 90 << 20
RANDOM_BYTES = np.frombuffer(np.random.default_rng(0).bytes(1 << 24), np.uint8)


def random_bytes(*shape: int) -> NDArray[np.uint8]:
    return np.resize(RANDOM_BYTES[: int(np.prod(shape))], shape)


def seconds_for_each(
    nodes: list[NodeProto], constants: Arrays, inputs: Sequence[NDArray[Any]]
) -> Iterator[float]:
    """Of the chain from "x0" to the last node's output."""
    element = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    last = nodes[-1].output[0]
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info("x0", element, ["batch", *inputs[0].shape[1:]])],
        [helper.make_empty_tensor_value_info(last)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = tenon.InferenceSession(model.SerializeToString(), device="cuda")
    for x in inputs:
        binding = session.io_binding()
        (y,) = session.run(None, {"x0": x})
        binding.bind_ortvalue_input("x0", tenon.OrtValue.ortvalue_from_numpy(x, "cuda", 0))
        binding.bind_ortvalue_output(last, tenon.OrtValue.ortvalue_from_numpy(y, "cuda", 0))
        times = []
        for _ in range(25):
            start = time.perf_counter()
            session.run_with_iobinding(binding)
            times.append(time.perf_counter() - start)
        yield statistics.median(times)


def time_blocks(shapes: list[tuple[int, int]], rows: Sequence[int] = (1,), block: int = 32) -> None:
    """float16 by 4-bit weights of these depths and columns, one after another."""
    size = sum(depth * columns * (block + 4) // (2 * block) for depth, columns in shapes)
    copies = -(-LEAST_BYTES // size)
    rounds = 16 if copies == 1 else max(copies, 96 // len(shapes))
    constants: Arrays = {"start": np.array([0]), "axis": np.array([1])}
    nodes = []
    for step in range(rounds * len(shapes)):
        depth, columns = shapes[step % len(shapes)]
        own = step % (copies * len(shapes))
        if own == step:
            constants[f"w{own}"] = random_bytes(columns, depth // block, block // 2)
            constants[f"s{own}"] = np.full((columns, depth // block), depth**-0.5 / 16, np.float16)
            constants[f"end{own}"] = np.array([shapes[(step + 1) % len(shapes)][0]])
        operands = [f"x{step}", f"w{own}", f"s{own}"]
        product = helper.make_node(
            "MatMulNBits", operands, [f"p{step}"], K=depth, N=columns, bits=4, block_size=block
        )
        product.domain = "com.microsoft"
        bounds = ["start", f"end{own}", "axis"]
        nodes += [product, helper.make_node("Slice", [f"p{step}", *bounds], [f"x{step + 1}"])]
    inputs = [(random_bytes(count, shapes[0][0]) / 128 - 1).astype(np.float16) for count in rows]
    name = ", ".join(f"{depth}x{columns}" for depth, columns in shapes)
    for count, seconds in zip(rows, seconds_for_each(nodes, constants, inputs), strict=True):
        each = seconds / rounds
        print_row([name, block, count, f"{each * 1e6:.1f} µs", f"{size / each / 1e12:.1f} TB/s"])


def time_convolutions(
    channels: int, side: int, taps: int, batches: Sequence[int] = (1, 64)
) -> None:
    """QLinearConv between square images of as many channels."""
    steps = 20
    constants: Arrays = {"s": np.array(0.05, np.float32), "z": np.array(120, np.uint8)}
    constants |= {"t": np.array(0.002, np.float32), "v": np.array(0, np.int8)}
    nodes = []
    for step in range(steps):
        constants[f"w{step}"] = random_bytes(channels, channels, taps, taps).view(np.int8)
        operands = [f"x{step}", "s", "z", f"w{step}", "t", "v", "s", "z"]
        pads = [taps // 2] * 4
        nodes.append(helper.make_node("QLinearConv", operands, [f"x{step + 1}"], pads=pads))
    inputs = [random_bytes(batch, channels, side, side) for batch in batches]
    for batch, seconds in zip(batches, seconds_for_each(nodes, constants, inputs), strict=True):
        each = seconds / steps
        rate = 2 * batch * (side * channels * taps) ** 2 / each / 1e12
        name = f"{taps}x{taps}, {channels} channels, {side} x {side}"
        print_row([name, batch, f"{each * 1e6:.1f} µs", f"{rate:.0f}"])


def main() -> None:
    print_heading("4-bit weights by float16", "Block", "Rows", "Time", "Weights read")
    time_blocks([(2048, 2048)], rows=(1, 8, 128))
    time_blocks([(2048, 3072)])
    time_blocks([(2048, 16384)])
    time_blocks([(2048, 16384)], block=128)
    time_blocks([(2048, 128256)])
    time_blocks([(2048, 3072), (2048, 2048), (2048, 16384), (8192, 2048)])
    print_heading("int8 convolution", "Batch", "Time", "TOP/s")
    time_convolutions(256, 14, 3)
    time_convolutions(64, 56, 3)
    time_convolutions(1024, 14, 1)


if __name__ == "__main__":
    main()
