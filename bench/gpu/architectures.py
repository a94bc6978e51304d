"""Times 63 architectures in float16, against torch.compile replayed as a CUDA graph.

Each runs at batch 1 and at a large batch. Processes export and compile side by side, and when all
are ready, each has the machine to itself. It needs transformers, timm, torchvision and diffusers,
and downloads nothing.
"""

import argparse
import gc
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import tenon
from bench.gpu.contests import Contest, bound_run, compile_and_capture, error_of
from bench.harness.paired import ratios_of, time_in_turns
from bench.harness.tables import print_heading, print_row
from zoo import architectures
from zoo.architectures import Architecture

#: Seeded models can amplify rounding, so Tenon's error may also be this many times PyTorch's.
TOLERANCE, MOST_ERROR_RATIO = 1e-2, 2
BURST_SECONDS = 0.02
BY_NAME = {each.name: each for each in architectures.ALL}


@dataclass(frozen=True)
class Result:
    name: str
    batch: int
    own_seconds: float
    peer_seconds: float
    ratio: float
    own_error: float
    peer_error: float

    @property
    def is_right(self) -> bool:
        return self.own_error < max(TOLERANCE, MOST_ERROR_RATIO * self.peer_error)


def large_batch(architecture: Architecture) -> int:
    elements = max(x.size for x in architecture.feed().values())
    return 16 if elements > 3 * 320 * 320 else 64


def halved(tensors: list[Any]) -> list[Any]:
    return [x.half() if x.is_floating_point() else x for x in tensors]


def channels_last(tensor: Any) -> Any:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.to(memory_format=formats[tensor.ndim]) if tensor.ndim in formats else tensor


def prepare(architecture: Architecture, folder: Path) -> dict[int, Contest]:
    model = architecture.seeded().cuda()
    expected = architecture.call(model, *(x.cuda() for x in architecture.samples(3)))
    # A change of mode drops the biases that some of timm's models keep.
    graph = architecture.graph(model.cpu().half().train().eval(), halved(architecture.samples(2)))
    path = folder / f"{architecture.name}.onnx"
    try:
        graph.export("dynamo", path)
    except torch.onnx.OnnxExporterError:
        graph.export("torchscript", path)
    session = tenon.InferenceSession(path, device="cuda")
    for module in graph.cuda().train().eval().modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d):
            module.weight.data = channels_last(module.weight.data)

    contests = {}
    for batch in (1, large_batch(architecture)):
        inputs = [x.cuda() for x in halved(architecture.samples(batch))]
        wanted = expected[torch.arange(batch) % 3]
        y = torch.empty(wanted.shape, dtype=torch.half, device="cuda")
        own = bound_run(session, dict(zip(graph.example, inputs, strict=True)), y)
        graph(*inputs)
        torch.compiler.reset()
        peer, (peer_y,), seconds = compile_and_capture(graph, *map(channels_last, inputs))
        peer()
        errors = error_of(y, wanted), error_of(peer_y, wanted)
        contests[batch] = Contest(own, peer, *errors, seconds)
    return contests


def work(options: argparse.Namespace, names: Any, ready: Any, turn: Any, results: Any) -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    contests = {}
    with tempfile.TemporaryDirectory() as folder:
        while time.time() < options.deadline and (name := names.get()):
            try:
                contests[name] = prepare(BY_NAME[name], Path(folder))
            except Exception as error:
                print(f"{name}: {error!r:.300}", file=sys.stderr, flush=True)
            gc.collect()
            torch.cuda.empty_cache()
    ready.wait()
    with turn:
        for name, by_batch in contests.items():
            for batch, contest in by_batch.items():
                runs = [contest.own, contest.peer]
                own, peer = time_in_turns(runs, options.rounds, BURST_SECONDS, pause=0)
                medians = statistics.median(own), statistics.median(peer)
                ratio = statistics.median(ratios_of(peer, own))
                errors = contest.own_error, contest.peer_error
                results.append(Result(name, batch, *medians, ratio, *errors))


def report(results: list[Result], names: list[str]) -> None:
    held_out = {each.name for each in architectures.HELD_OUT}
    print_heading("Geometric mean", "Models", "Batch 1", "Large batch", "Both", "Under 0.95x")
    groups = {"studied": set(names) - held_out, "held out": held_out, "all": set(names)}
    for title, members in groups.items():
        chosen = [each for each in results if each.name in members]
        parts = ([each for each in chosen if (each.batch == 1) == alone] for alone in (True, False))
        means = [
            f"{statistics.geometric_mean(each.ratio for each in part):.2f}x" if part else ""
            for part in (*parts, chosen)
        ]
        slow = sum(each.ratio < 0.95 for each in chosen)
        print_row([title, len(chosen) // 2, *means, f"{slow} of {len(chosen)}"])
    times = ("Tenon, ms", "PyTorch", "Ratio")
    print_heading("Model", *times, "Large batch", *times, "Errors: Tenon, PyTorch")
    for name in names:
        title = f"{name} (held out)" if name in held_out else name
        own = [each for each in results if each.name == name]
        if not own:
            print_row([title, "not timed", *[""] * 7])
            continue
        single, large = (
            [
                f"{1e3 * each.own_seconds:.3f}",
                f"{1e3 * each.peer_seconds:.3f}",
                f"{each.ratio:.2f}x",
            ]
            for each in own
        )
        worst = max(own, key=lambda each: (not each.is_right, each.own_error))
        errors = f"{worst.own_error:.0e}, {worst.peer_error:.0e}"
        print_row(
            [title, *single, own[1].batch, *large, errors + ("" if worst.is_right else " WRONG")]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=BY_NAME, default=list(BY_NAME))
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=math.inf, help="then start no more models")
    options = parser.parse_args()
    options.deadline = time.time() + 60 * options.minutes
    # The processes already fill the cores.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    count = min(options.processes, len(options.models))
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        names, results = manager.Queue(), manager.list()
        for name in [*options.models, *[""] * count]:
            names.put(name)
        shared = options, names, context.Barrier(count), context.Lock(), results
        workers = [context.Process(target=work, args=shared) for _ in range(count)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        found = list(results)
    report(found, sorted(options.models))
    is_whole = len(found) == 2 * len(options.models)
    sys.exit(0 if is_whole and all(each.is_right for each in found) else 1)


if __name__ == "__main__":
    main()
