"""Times GroupQueryAttention and SparseAttention on the GPU, against cuDNN and FlexAttention.

It needs PyTorch with CUDA. docs/performance.md explains the method.
"""

import argparse
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

import tenon
from zoo import attention_cases as cases
from zoo.attention_cases import BATCH, BLOCK, CAPACITY, DEPTH, HEADS, KEY_HEADS, LAYOUTS, WINDOW

LENGTHS = [16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
TOLERANCE = 3e-3
#: Runs go round sets of buffers until they have touched this much: several times the L2 cache.
ROTATED_BYTES = 200e6
ROUNDS = 7

Run = Callable[[], Any]


@dataclass
class Cell:
    """Times in milliseconds."""

    step: str
    pattern: str
    length: int
    error: float
    device: float
    call: float
    peer: float | None


@dataclass
class Step:
    """After the step each row has `total` tokens, of which `tokens` are new."""

    pattern: str
    tokens: int
    total: int

    def sees(self, head: Any, query: Any, key: Any) -> Any:
        position = query + (self.total - self.tokens)
        if self.pattern == "dense":
            return key <= position
        if self.pattern == "window":
            return (key <= position) & (position - key < WINDOW)
        is_near = position // BLOCK - key // BLOCK < 16
        return (key <= position) & (is_near | ((key // BLOCK + head % LAYOUTS + 1) % 8 == 0))

    def draw_buffers(self) -> list[dict[str, Any]]:
        keys = min(self.total, WINDOW) if self.pattern == "window" else self.total
        touched = 4 * BATCH * DEPTH * (self.tokens * HEADS + keys * KEY_HEADS)
        shapes = {
            "query": (BATCH, self.tokens, HEADS * DEPTH),
            "output": (BATCH, self.tokens, HEADS * DEPTH),
            "key": (BATCH, self.tokens, KEY_HEADS * DEPTH),
            "value": (BATCH, self.tokens, KEY_HEADS * DEPTH),
        }
        count = max(2, int(ROTATED_BYTES // touched))
        caches = (
            [random(count, BATCH, KEY_HEADS, CAPACITY, DEPTH) for _ in range(2)]
            if count < 64
            else None
        )
        buffers = []
        for index in range(count):
            tensors = {name: random(*shape) for name, shape in shapes.items()}
            for side, name in enumerate(["past_key", "past_value"]):
                tensors[name] = (
                    caches[side][index] if caches else short_cache(side, index, self.total)
                )
            buffers.append(tensors)
        return buffers


def random(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.float16, device="cuda")


@functools.cache
def cache_pool(side: int) -> Any:
    return random(2 * BATCH * KEY_HEADS * CAPACITY * DEPTH)


def short_cache(side: int, index: int, total: int) -> Any:
    """Short steps need hundreds of caches, and use only the start of each head.

    So these are cut from one pool, each `total` rows after the one before.
    """
    shape = (BATCH, KEY_HEADS, CAPACITY, DEPTH)
    start = index * total % (CAPACITY - total) * DEPTH
    return cache_pool(side)[start : start + int(np.prod(shape))].view(shape)


def tenon_runs(
    step: Step, buffers: Sequence[dict[str, Any]], stream: Any
) -> tuple[list[Run], list[Run]]:
    """For each set of buffers, a run that only starts the work, and a whole one."""
    integers, attributes = cases.benchmark_case(step.pattern, step.total)
    types = {name: np.dtype(np.float16) for name in buffers[0] if name != "output"}
    model = cases.attention_model(
        types | {name: array.dtype for name, array in integers.items()}, **attributes
    )
    providers = [("CUDAExecutionProvider", {"user_compute_stream": stream.cuda_stream})]
    session = tenon.InferenceSession(model, providers=providers, device="cuda")
    no_wait = tenon.RunOptions()
    no_wait.add_run_config_entry("disable_synchronize_execution_providers", "1")
    # As in ONNX Runtime, the total length stays on the host.
    shared = {
        name: tenon.OrtValue.ortvalue_from_numpy(array, "cuda" if array.ndim else "cpu")
        for name, array in integers.items()
    }
    bindings = []
    for tensors in buffers:
        binding = session.io_binding()
        values = {name: tenon.OrtValue.from_dlpack(tensor) for name, tensor in tensors.items()}
        binding.bind_ortvalue_output("output", values.pop("output"))
        binding.bind_ortvalue_output("present_key", values["past_key"])
        binding.bind_ortvalue_output("present_value", values["past_value"])
        for name, value in (values | shared).items():
            binding.bind_ortvalue_input(name, value)
        bindings.append(binding)
    started: list[Run] = [
        functools.partial(session.run_with_iobinding, binding, no_wait) for binding in bindings
    ]
    return started, [functools.partial(session.run_with_iobinding, binding) for binding in bindings]


def peer_operands(step: Step, tensors: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The peers get the cache with the new tokens already in it."""
    query = tensors["query"].view(BATCH, step.tokens, HEADS, DEPTH).transpose(1, 2)
    return query, tensors["past_key"][:, :, : step.total], tensors["past_value"][:, :, : step.total]


def cudnn_run(step: Step, tensors: dict[str, Any]) -> Any:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(
            *peer_operands(step, tensors), is_causal=step.tokens > 1, enable_gqa=True
        )


def peer_runs(step: Step, buffers: Sequence[dict[str, Any]]) -> list[Run]:
    if step.pattern == "dense":
        return [functools.partial(cudnn_run, step, tensors) for tensors in buffers]
    torch.compiler.reset()
    flex = torch.compile(flex_attention.flex_attention, dynamic=False)
    mask = flex_attention.create_block_mask(
        lambda _, head, query, key: step.sees(head, query, key),
        None,
        HEADS if step.pattern == "sparse" else None,
        step.tokens,
        step.total,
    )
    return [
        functools.partial(flex, *peer_operands(step, tensors), block_mask=mask, enable_gqa=True)
        for tensors in buffers
    ]


def error_of(step: Step, tensors: dict[str, Any]) -> float:
    """Against float64, for every query of the last row and of a head from every group."""
    query, keys, values = (operand[-1] for operand in peer_operands(step, tensors))
    for cache, name in [(keys, "key"), (values, "value")]:
        new = tensors[name][-1].view(step.tokens, KEY_HEADS, DEPTH).transpose(0, 1)
        if not torch.equal(cache[:, -step.tokens :], new):
            return float("inf")
    found = tensors["output"][-1].view(step.tokens, HEADS, DEPTH).transpose(0, 1)
    queries = torch.arange(step.tokens, device="cuda")[:, None]
    errors = []
    for key_head in range(KEY_HEADS):
        group = HEADS // KEY_HEADS
        head = key_head * group + key_head // 2 % group
        scores = query[head].double() @ keys[key_head].double().T * DEPTH**-0.5
        sees = step.sees(head, queries, torch.arange(step.total, device="cuda"))
        expected = scores.masked_fill(~sees, -torch.inf).softmax(1) @ values[key_head].double()
        errors.append((found[head] - expected).norm() / expected.norm())
    return float(torch.stack(errors).max())


def as_timer(runs: Sequence[Run], stream: Any) -> Callable[[], float]:
    """Captures the runs as a CUDA graph. The timer gives the device's milliseconds for one."""
    for run in runs[:2]:
        run()
    graph = torch.cuda.CUDAGraph()
    repeated = list(runs) * -(-8 // len(runs))
    with torch.cuda.graph(graph, stream=stream):
        for run in repeated:
            run()

    def timer() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The first replay warms up, and keeps the card busy while the second is launched.
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / len(repeated)

    return timer


def call_time(runs: Sequence[Run]) -> float:
    seconds = []
    for run in (list(runs) * 9)[:200]:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def measure(kind: str, pattern: str, length: int, with_peer: bool, stream: Any) -> Cell:
    total = length if kind == "prompt" else min(length + 1, CAPACITY)
    step = Step(pattern, length if kind == "prompt" else 1, total)
    buffers = step.draw_buffers()
    torch.cuda.synchronize()
    started, whole = tenon_runs(step, buffers, stream)
    whole[0]()
    error = error_of(step, buffers[0])
    if not error < TOLERANCE:
        sys.exit(f"{kind}, {pattern}, {length}: the relative error is {error:.1e}")

    timers = [as_timer(started, stream)]
    if with_peer:
        timers.append(as_timer(peer_runs(step, buffers), stream))
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    return Cell(
        kind, pattern, length, error, times[0], call_time(whole), times[1] if with_peer else None
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=LENGTHS)
    parser.add_argument(
        "--steps", nargs="+", default=["prompt", "token"], choices=["prompt", "token"]
    )
    parser.add_argument("--patterns", nargs="+", default=cases.PATTERNS, choices=cases.PATTERNS)
    parser.add_argument(
        "--flex-lengths",
        type=int,
        nargs="*",
        default=[2048, 8192],
        help="where FlexAttention is timed too; each takes a while to compile",
    )
    parser.add_argument("--json", type=Path, help="write the cells there, for attention_report.py")
    arguments = parser.parse_args()

    versions = f"PyTorch {torch.__version__}; cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}; {versions}")
    stream = torch.cuda.Stream()
    cells = []
    with torch.cuda.stream(stream), torch.no_grad():
        for kind in arguments.steps:
            for length in arguments.lengths:
                for pattern in arguments.patterns:
                    with_peer = pattern == "dense" or length in arguments.flex_lengths
                    cell = measure(kind, pattern, length, with_peer, stream)
                    cells.append(asdict(cell))
                    peer = "" if cell.peer is None else f", peer {cell.peer:.4f}"
                    times = f"{cell.device:.4f} ms, call {cell.call:.4f}{peer}"
                    print(f"{kind} {pattern} {length}: {times}", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(cells, indent=1))


if __name__ == "__main__":
    main()
