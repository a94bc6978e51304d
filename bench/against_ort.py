"""Times Tenon against ONNX Runtime on the CPU. docs/performance.md explains the method."""

import argparse
import functools
import logging
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnxruntime
from onnxruntime.transformers import optimizer

import models
import tenon
from model_cache import cache_folder
from paired import relative_error, time_in_turns

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Case:
    name: str
    file: Callable[[], Path]
    feed: Callable[[], models.Feed]
    #: The heads and the width of a transformer, which ONNX Runtime's optimiser asks for.
    transformer: tuple[int, int] | None = None


def minilm(batch: int, length: int) -> Case:
    feed = functools.partial(models.text_feed, batch, length)
    return Case(f"MiniLM-L6, {batch} x {length}", models.minilm_file, feed, (12, 384))


def bert(exporter: models.Exporter, batch: int, length: int) -> Case:
    file = functools.partial(models.exported_file, "bert", exporter)
    feed = functools.partial(models.text_feed, batch, length)
    return Case(f"BERT-base ({exporter}), {batch} x {length}", file, feed, (12, 768))


def resnet(batch: int) -> Case:
    file = functools.partial(models.exported_file, "resnet", "dynamo")
    return Case(f"ResNet-50, batch {batch}", file, functools.partial(models.image_feed, batch))


CASES = [
    minilm(1, 16),
    minilm(1, 128),
    minilm(8, 64),
    bert("dynamo", 1, 16),
    bert("dynamo", 1, 128),
    bert("torchscript", 1, 128),
    bert("dynamo", 2, 256),
    resnet(1),
    resnet(4),
]


def files_for_ort(case: Case) -> list[Path]:
    """The file itself and, for a transformer, what ONNX Runtime's offline optimiser makes of it."""
    file = case.file()
    if case.transformer is None:
        return [file]
    name = f"{file.resolve().parent.name}-{file.stat().st_size}-ort{onnxruntime.__version__}.onnx"
    optimized = cache_folder() / name
    if not optimized.exists():
        heads, width = case.transformer
        model = optimizer.optimize_model(str(file), "bert", heads, width, opt_level=0)
        unfinished = optimized.with_suffix(".part.onnx")
        model.save_model_to_file(str(unfinished))
        unfinished.rename(optimized)
    return [file, optimized]


def load_in_ort(file: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])


def measure(case: Case, threads: int, rounds: int) -> float:
    """Prints a row of the table, and returns how many times faster Tenon is."""
    feed = case.feed()
    ours = tenon.InferenceSession(case.file(), tenon.SessionOptions(intra_op_num_threads=threads))
    peers = [load_in_ort(file, threads) for file in files_for_ort(case)]
    pairs = zip(ours.run(None, feed), peers[0].run(None, feed), strict=True)
    error = max(relative_error(found, expected) for found, expected in pairs)
    if not error < TOLERANCE:
        sys.exit(f"{case.name}: the outputs differ from ONNX Runtime's by {error:.1e}")

    runs = [functools.partial(session.run, None, feed) for session in [ours, *peers]]
    our_times, *peer_times = time_in_turns(runs, rounds)
    best_peer = min(peer_times, key=statistics.median)
    ratios = [peer / own for peer, own in zip(best_peer, our_times, strict=True)]
    ratio = statistics.median(ratios)
    print(
        f"| {case.name} | {threads} | {1e3 * statistics.median(our_times):.2f} "
        f"| {1e3 * statistics.median(best_peer):.2f} | **{ratio:.2f}x** "
        f"| {min(ratios):.2f} to {max(ratios):.2f} | {error:.0e} |",
        flush=True,
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--threads", type=int, nargs="+", help="default: 1, and all")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)

    command = [sys.executable, "-m", "tenon", "devices"]
    processor = subprocess.check_output(command, text=True).splitlines()[0].removeprefix("cpu")
    all_threads = int(processor.split(" thread")[0].split()[-1])
    print(f"Tenon {tenon.__version__}, ONNX Runtime {onnxruntime.__version__}; {processor.strip()}")
    print("\n| Model | Threads | Tenon, ms | ORT, ms | Speed-up | Rounds | Error |")
    print("|---|---|---|---|---|---|---|")
    ratios = [
        measure(case, threads, arguments.rounds)
        for case in CASES
        if arguments.only.lower() in case.name.lower()
        for threads in arguments.threads or sorted({1, all_threads})
    ]
    if not ratios:
        sys.exit(f"no case has {arguments.only!r} in its name")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x; lowest {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
