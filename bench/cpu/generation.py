"""Times `generate` through unmodified Optimum, on Tenon and on ONNX Runtime in turns."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median
from typing import Any

from bench.harness.paired import PAUSE_SECONDS, ratios_of
from bench.harness.tables import print_heading, print_row
from zoo.environments import ROOT, client_python

MODELS = ["openai/whisper-tiny", "google-t5/t5-small", "distilbert/distilgpt2"]


def start(runtime: str, model: str, threads: int) -> "subprocess.Popen[str]":
    command = [
        f"{client_python()}",
        "-m",
        "bench.cpu.generation_worker",
        runtime,
        model,
        f"{threads}",
    ]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)


def generate(worker: "subprocess.Popen[str]") -> Any:
    assert worker.stdin is not None
    assert worker.stdout is not None
    time.sleep(PAUSE_SECONDS)
    print(file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def race(model: str, threads: int, rounds: int) -> list[object]:
    with ExitStack() as stack:
        workers = []
        for runtime in ("ort", "tenon"):
            workers.append(stack.enter_context(start(runtime, model, threads)))
            # The first call exports the model, if that has not been done.
            generate(workers[-1])
        theirs, ours = zip(*(map(generate, workers) for _ in range(rounds)), strict=True)
    if ours[0]["tokens"] != theirs[0]["tokens"]:
        sys.exit(f"{model}: the tokens differ from ONNX Runtime's")
    cells: list[object] = [model.split("/")[1], threads]
    for part in ("whole", "encoder", "decoder"):
        own, peer = ([result[part] for result in results] for results in (ours, theirs))
        lead = f"{1e3 * median(own):.0f}, **{median(ratios_of(peer, own)):.2f}x**" if own[0] else ""
        cells.append(lead)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print_heading("Model", "Threads", "`generate`, ms", "In the encoder", "In the decoder")
    for model in arguments.models:
        for threads in arguments.threads:
            print_row(race(model, threads, arguments.rounds))


if __name__ == "__main__":
    main()
