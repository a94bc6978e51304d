"""The costs around a run: a call, loading, and memory."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx.parser
import torch
import transformers

from bench.cpu import peers
from bench.harness import native
from bench.harness.paired import ratios_of, time_in_turns
from zoo import models
from zoo.model_cache import cached

RUNTIMES = ["tenon", "onnxruntime"]
CALLS = 1000


def one_operator_file() -> Path:
    text = """<ir_version: 10, opset_import: ["" : 20]>
              relu (float[1, 16] x) => (float[1, 16] y) { y = Relu(x) }"""
    model = onnx.parser.parse_model(text)
    return (
        cached("bench-relu", lambda folder: onnx.save(model, folder / "model.onnx")) / "model.onnx"
    )


def bert_large_file() -> Path:
    """With seeded weights, in one file of 1.3 GB."""

    def fill(folder: Path) -> None:
        torch.manual_seed(0)
        config = transformers.BertConfig(
            hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
        )
        encoder = models.TextEncoder(transformers.BertModel(config))
        models.export(encoder, "torchscript", folder / "model.onnx")

    return cached(f"bench-bert-large-torch{torch.__version__}", fill) / "model.onnx"


def python_call_times(threads: int, rounds: int) -> list[list[float]]:
    def many_calls(run: peers.Run) -> peers.Run:
        return lambda: [run()[0] for _ in range(CALLS)]

    feed = {"x": np.ones((1, 16), np.float32)}
    runs = [load(one_operator_file(), feed, threads) for load in (peers.in_tenon, peers.in_ort)]
    times = time_in_turns([many_calls(run) for run in runs], rounds)
    return [[seconds / CALLS for seconds in row] for row in times]


def first_result(runtime: str, model: Path, threads: int) -> tuple[float, float]:
    """Seconds and peak bytes, for 128 tokens."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as feed:
        np.savez(feed.name, allow_pickle=False, **models.text_feed(1, 128))
        script = Path(__file__).with_name("first_result.py")
        command = [sys.executable, str(script), runtime, str(model), feed.name, str(threads)]
        seconds, peak = subprocess.check_output(command, text=True).split()
    return float(seconds), float(peak)


def first_result_times(threads: int, rounds: int) -> list[list[float]]:
    """The first round only brings the file into the page cache."""
    model = models.exported_file("bert", "dynamo")
    times = [
        [first_result(name, model, threads)[0] for name in RUNTIMES] for _ in range(rounds + 1)
    ]
    return [list(column) for column in zip(*times[1:], strict=True)]


def rows(thread_counts: list[int], rounds: int) -> Iterator[list[object]]:
    def timed(name: str, threads: int, unit: float, times: list[list[float]]) -> list[object]:
        medians = [f"{statistics.median(row) / unit:.2f}" for row in times]
        return [
            name,
            threads,
            *medians,
            f"**{statistics.median(ratios_of(times[1], times[0])):.2f}x**",
        ]

    for threads in thread_counts:
        times = native.call_times(one_operator_file(), threads, rounds)
        yield timed("One operator from C++, µs", threads, 1e-6, times)
    for threads in thread_counts:
        yield timed(
            "One operator from Python, µs", threads, 1e-6, python_call_times(threads, rounds)
        )
    for threads in thread_counts:
        yield timed(
            "BERT-base, file to first result, s", threads, 1, first_result_times(threads, rounds)
        )
    large = bert_large_file()
    size = large.stat().st_size
    for threads in thread_counts:
        ours, theirs = (first_result(name, large, threads)[1] / size for name in RUNTIMES)
        name = f"BERT-large, peak memory over its {size / 1e9:.2f} GB"
        yield [name, threads, f"{ours:.2f}", f"{theirs:.2f}", f"**{theirs / ours:.2f}x**"]
