"""Times whole models on the GPU, against torch.compile replayed as a CUDA graph.

It needs PyTorch with CUDA, transformers and timm, and downloads nothing. docs/performance.md
explains the method.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from bench.harness.paired import ratios_of, time_in_turns
from bench.harness.tables import print_heading, print_row

TOLERANCE = 1e-2
CASES = {
    "bert-1": "BERT-large, batch 1",
    "bert-32": "BERT-large, batch 32",
    "bert-32-mixed": "BERT-large, batch 32, float32 file",
    "resnet-1": "ResNet-50, batch 1",
    "resnet-64": "ResNet-50, batch 64",
    "resnet-64-mixed": "ResNet-50, batch 64, float32 file",
    "llama": "Llama 1B, a token",
    "llama-4bit": "Llama 1B, a token, 4-bit",
}


def run_case(case: str, folder: Path, rounds: int, ready: Any, turn: Any) -> None:
    """Cases are compiled side by side. Once all are ready, each has the machine to itself."""
    import torch

    from bench.gpu import contests

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    name, *details = case.split("-")
    path = folder / f"{case}.onnx"
    try:
        if name == "llama":
            contest = contests.decoder(bool(details), path)
        else:
            contest = contests.whole_model(name, int(details[0]), path, len(details) > 1)
    finally:
        ready.wait()
    if not contest.own_error < TOLERANCE:
        raise SystemExit(f"{case}: Tenon's error is {contest.own_error:.1e}")
    with turn:
        own, peer = time_in_turns([contest.own, contest.peer], rounds)
    own_seconds = statistics.median(own) / contest.steps
    ratios = ratios_of(peer, own)
    cells = [
        CASES[case],
        f"{1e3 * own_seconds:.3f}",
        f"{1e3 * statistics.median(peer) / contest.steps:.3f}",
        f"**{statistics.median(ratios):.2f}x**",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{contest.own_error:.1e}",
        f"{contest.peer_error:.1e}",
        f"{contest.compile_seconds:.0f}",
        f"{contest.weight_bytes / own_seconds / 1e12:.2f}" if contest.weight_bytes else "",
    ]
    print_row(cells)


def time_cases(cases: list[str], folder: Path, rounds: int) -> bool:
    errors = ("Tenon's error", "PyTorch's error")
    print_heading(
        "Model",
        "Tenon, ms",
        "PyTorch, ms",
        "Ratio",
        "Rounds",
        *errors,
        "PyTorch compiles, s",
        "Weights, TB/s",
    )
    context = multiprocessing.get_context("spawn")
    ready: threading.Barrier = context.Barrier(len(cases))
    turn = context.Lock()
    workers = [
        context.Process(target=run_case, args=(case, folder, rounds, ready, turn)) for case in cases
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return all(worker.exitcode == 0 for worker in workers)


def measure(name: str, model: Path, kernel_cache: Path) -> dict[str, float]:
    # NVRTC has a cache of its own, in the driver's.
    caches = {"TENON_CACHE_DIR": str(kernel_cache), "CUDA_CACHE_DISABLE": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-m", "bench.gpu.overheads", name, model], env=os.environ | caches
    )
    figures: dict[str, float] = json.loads(printed)
    return figures


def report_overheads(folder: Path) -> None:
    kernel_cache = folder / "kernels"
    bert = folder / "bert-1.onnx"
    print_heading("BERT-large, from file to first result", "Seconds")
    for state in ["an empty", "a warm"] if bert.exists() else []:
        seconds = measure("first", bert, kernel_cache)["seconds"]
        print_row([f"with {state} kernel cache", f"{seconds:.2f}"])
    costs = (
        "A first run's extra cost, ms: median",
        "Worst",
        "Shapes over 2 ms",
        "A steady run's worst",
    )
    print_heading("200 unseen shapes", *costs, "Peak MiB", "With the largest shape alone")
    for model in filter(Path.exists, [bert, folder / "resnet-1.onnx"]):
        largest = measure("largest", model, kernel_cache)["bytes"]
        mixed = measure("shapes", model, kernel_cache)
        median, worst, noise = (f"{1e3 * mixed[key]:.2f}" for key in ("median", "worst", "noise"))
        memory = (f"{count / 2**20:.0f}" for count in (mixed["bytes"], largest))
        print_row([model.stem, median, worst, mixed["slow"], noise, *memory])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        is_right = time_cases(arguments.cases, Path(folder), arguments.rounds)
        report_overheads(Path(folder))
    sys.exit(0 if is_right else 1)


if __name__ == "__main__":
    main()
