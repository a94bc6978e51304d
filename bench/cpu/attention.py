"""Times GroupQueryAttention and SparseAttention on the CPU, against ONNX Runtime's."""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

import tenon
from bench.harness.paired import relative_error, time_in_turns
from zoo import attention_cases as cases
from zoo.attention_cases import BATCH, DEPTH, HEADS, KEY_HEADS, Array

LENGTH = 2048
CAPACITY = LENGTH + cases.BLOCK
TOLERANCE = 1e-4


def bound_run(
    runtime: Any, model: bytes, feed: dict[str, Array], threads: int
) -> tuple[Callable[[], None], Array]:
    """A run with its own cache, which grows in place, and the array that gets its output."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    output = np.empty_like(feed["query"])
    values = {
        name: runtime.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in feed.items()
    }
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    values["output"] = runtime.OrtValue.ortvalue_from_numpy(output)
    for name in cases.OUTPUTS:
        binding.bind_ortvalue_output(name, values[name.replace("present", "past")])
    # The values own the memory that is bound.
    return functools.partial(lambda _: session.run_with_iobinding(binding), values), output


def measure(pattern: str, tokens: int, threads: int, rounds: int) -> None:
    feed, attributes = cases.benchmark_case(pattern, LENGTH + (tokens == 1), CAPACITY)
    random = np.random.default_rng(0)
    for name, heads in [("query", HEADS), ("key", KEY_HEADS), ("value", KEY_HEADS)]:
        feed[name] = random.standard_normal((BATCH, tokens, heads * DEPTH), np.float32)
    for name in ("past_key", "past_value"):
        feed[name] = random.standard_normal((BATCH, KEY_HEADS, CAPACITY, DEPTH), np.float32)
    model = cases.attention_model({name: array.dtype for name, array in feed.items()}, **attributes)
    (ours, found), (peer, expected) = (
        bound_run(runtime, model, feed, threads) for runtime in (tenon, onnxruntime)
    )
    ours()
    peer()
    error = relative_error(found, expected)
    if not error < TOLERANCE:
        sys.exit(f"{pattern}: the outputs differ from ONNX Runtime's by {error:.1e}")

    our_times, peer_times = time_in_turns([ours, peer], rounds)
    ratios = [theirs / own for theirs, own in zip(peer_times, our_times, strict=True)]
    print(
        f"| {'Token' if tokens == 1 else 'Prompt'}, {pattern} | {threads} "
        f"| {1e3 * statistics.median(our_times):.2f} | {1e3 * statistics.median(peer_times):.2f} "
        f"| **{statistics.median(ratios):.2f}x** | {min(ratios):.2f} to {max(ratios):.2f} "
        f"| {error:.0e} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(f"Tenon {tenon.__version__}, ONNX Runtime {onnxruntime.__version__}\n")
    print("| Step | Threads | Tenon, ms | ORT, ms | Speed-up | Rounds | Error |")
    print("|---|---|---|---|---|---|---|")
    for tokens in (LENGTH, 1):
        for pattern in ("dense", "sparse"):
            for threads in arguments.threads:
                measure(pattern, tokens, threads, arguments.rounds)


if __name__ == "__main__":
    main()
