"""Times Tenon against ONNX Runtime and OpenVINO. docs/performance.md explains the method."""

import argparse
import logging
import math
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import onnxruntime
from numpy.typing import NDArray

import tenon
from bench.cpu import cases, chart, overheads, peers
from bench.cpu.cases import Case
from bench.harness.arithmetic import count_flops
from bench.harness.native import machine_limits
from bench.harness.paired import ratios_of, relative_error, time_in_turns
from bench.harness.tables import print_heading, print_row
from zoo import language_model, seeded
from zoo.model_cache import cache_folder

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Result:
    threads: int
    #: The seconds in each round: of "tenon", "ort", and perhaps "openvino" and "float32".
    times: dict[str, list[float]]
    #: The distance between Tenon's outputs and ONNX Runtime's.
    error: float

    @property
    def seconds(self) -> float:
        return median(self.times["tenon"])

    def lead(self, peer: str, own: str = "tenon") -> float:
        return median(ratios_of(self.times[peer], self.times[own]))

    def cells(self) -> list[object]:
        ratios = ratios_of(self.times["ort"], self.times["tenon"])
        openvino = f"{self.lead('openvino'):.2f}x" if "openvino" in self.times else "fails"
        return [
            self.threads,
            f"{1e3 * self.seconds:.2f}",
            f"**{self.lead('ort'):.2f}x**",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
            *([openvino] if peers.has_openvino() else []),
            f"{self.error:.0e}",
        ]


def distance(found: list[NDArray[Any]], expected: list[NDArray[Any]]) -> float:
    pairs = list(zip(found, expected, strict=True))
    if any(ours.shape != theirs.shape for ours, theirs in pairs):
        return math.inf
    return max(relative_error(*pair) for pair in pairs)


def measure(case: Case, threads: int, rounds: int) -> Result:
    feed = case.feed()
    runs = {"tenon": peers.in_tenon(case.file(), feed, threads, case.uses_bfloat16)}
    for name, file in zip(["ort", "optimized"], peers.files_for_ort(case), strict=False):
        runs[name] = peers.in_ort(file, feed, threads)
    expected = runs["ort"]()
    openvino = peers.in_openvino(case.file(), feed, threads) if peers.has_openvino() else None
    # Wrong answers are not timed. Quantised models amplify rounding, hence the wide limit.
    if openvino is not None and distance(openvino(), expected) < 0.3:
        runs["openvino"] = openvino
    if case.original is not None:
        runs["float32"] = peers.in_tenon(case.original(), feed, threads)
    error = distance(runs["tenon"](), expected)
    times = dict(zip(runs, time_in_turns(list(runs.values()), rounds), strict=True))
    times["ort"] = min(times["ort"], times.pop("optimized", times["ort"]), key=median)
    return Result(threads, times, error)


def require_agreement(case: Case, result: Result) -> None:
    if not result.error < TOLERANCE:
        sys.exit(f"{case.name}: the outputs differ from ONNX Runtime's by {result.error:.1e}")


def share_of_padding(case: Case, result: Result) -> str:
    require_agreement(case, result)
    mask = case.feed()["attention_mask"]
    return f"{1 - mask.mean():.0%} of {mask.shape[1]}"


def time_of_a_step(case: Case, result: Result) -> str:
    require_agreement(case, result)
    return f"{1e6 * result.seconds / case.feed()['x'].shape[1]:.1f}"


def share_of_peak(case: Case, result: Result) -> str:
    require_agreement(case, result)
    flops = count_flops(case.file(), case.feed()) / result.seconds
    return f"{flops / machine_limits(result.threads).flops:.0%}"


def lead_over_float32(_: Case, result: Result) -> str:
    return f"{result.lead('float32'):.2f}x"


def token_rate(case: Case, result: Result) -> str:
    tokens = case.feed()["input_ids"].size
    traffic = language_model.weight_bytes(case.file()) / result.seconds
    share = traffic / machine_limits(result.threads).bytes_per_second
    return f"{tokens / result.seconds:.0f}" + (f", {share:.0%} of bandwidth" if tokens == 1 else "")


#: Each table's cases, and its last column.
TABLES: dict[str, tuple[list[Case], str, Callable[[Case, Result], str]]] = {
    "float32": (cases.FLOAT32, "Of peak", share_of_peak),
    "shapes": (cases.OTHER_SHAPES, "Of peak", share_of_peak),
    "studied": (cases.STUDIED, "Of peak", share_of_peak),
    "held-out": (cases.HELD_OUT, "Of peak", share_of_peak),
    "loops": (cases.LOOPS, "A step, µs", time_of_a_step),
    "padded": (cases.PADDED, "Padding", share_of_padding),
    "compressed": (cases.COMPRESSED, "Over float32", lead_over_float32),
    "quantized": (cases.QUANTIZED, "Over float32", lead_over_float32),
    "4-bit": (cases.FOUR_BITS, "Tokens/s", token_rate),
}


def print_means(results: list[Result]) -> None:
    counts = sorted({result.threads for result in results})
    print_heading("Geometric mean", *(f"{threads} thread(s)" for threads in counts))
    for peer, name in (("ort", "ONNX Runtime"), ("openvino", "OpenVINO")):
        leads = [
            [each.lead(peer) for each in results if each.threads == threads and peer in each.times]
            for threads in counts
        ]
        if all(leads):
            print_row(
                [f"Over {name}", *(f"{statistics.geometric_mean(own):.2f}x" for own in leads)]
            )


def print_classical(table: str, thread_counts: list[int], rounds: int) -> None:
    # Only these tables need scikit-learn, LightGBM and XGBoost.
    from bench.cpu import classical

    rows, heading = classical.TABLES[table]
    print_heading("Model", "Threads", *heading)
    for row in rows(thread_counts, rounds):
        print_row(row)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*TABLES, "trees", "pipelines", "overheads"]
    # These export dozens of models, or install TensorFlow.
    usual = [name for name in names if name not in ("studied", "held-out", "quantized", "loops")]
    parser.add_argument("--tables", nargs="+", choices=names, default=usual)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--threads", type=int, nargs="+", help="default: 1, and all")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--seeded", action="store_true", help="download nothing: seed the weights and the inputs"
    )
    parser.add_argument("--chart", type=Path, default=cache_folder().parent / "cpu.svg")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    logging.disable(logging.WARNING)
    if arguments.seeded:
        seeded.turn_on()
    command = [sys.executable, "-m", "tenon", "devices"]
    processor = (
        subprocess.check_output(command, text=True).splitlines()[0].removeprefix("cpu").strip()
    )
    thread_counts = arguments.threads or sorted({1, int(processor.split(" thread")[0].split()[-1])})
    versions = [f"Tenon {tenon.__version__}", f"ONNX Runtime {onnxruntime.__version__}"]
    if peers.has_openvino():
        versions.append(f"OpenVINO {peers.import_openvino().__version__.split('-')[0]}")
    print(f"{', '.join(versions)}; {processor}")
    for threads in thread_counts:
        limits = machine_limits(threads)
        print(
            f"{threads} thread(s): {limits.flops / 1e9:.0f} GFLOP/s, "
            f"{limits.bytes_per_second / 1e9:.1f} GB/s"
        )

    speed_ups: dict[int, dict[str, tuple[float, float | None]]] = defaultdict(dict)
    for table, (all_cases, heading, last_cell) in TABLES.items():
        chosen = [case for case in all_cases if arguments.only.lower() in case.name.lower()]
        chosen = [case for case in chosen if case.can_be_seeded or not arguments.seeded]
        if table not in arguments.tables or not chosen:
            continue
        print_heading(
            "Model",
            "Threads",
            "Tenon, ms",
            "Over ORT",
            "Rounds",
            *(["Over OpenVINO"] if peers.has_openvino() else []),
            "Distance",
            heading,
        )
        results = []
        for case in chosen:
            for threads in thread_counts:
                result = measure(case, threads, arguments.rounds)
                print_row([case.name, *result.cells(), last_cell(case, result)])
                results.append(result)
                theirs = result.lead("ort", "openvino") if "openvino" in result.times else None
                speed_ups[threads][case.name] = (result.lead("ort"), theirs)
        print_means(results)

    for table in ("trees", "pipelines"):
        if table in arguments.tables and not arguments.only:
            print_classical(table, thread_counts, arguments.rounds)
    if "overheads" in arguments.tables and not arguments.only:
        print_heading("Cost", "Threads", "Tenon", "ORT", "Lead")
        for row in overheads.rows(thread_counts, arguments.rounds):
            print_row(row)
    if arguments.only and not speed_ups:
        sys.exit(f"no case has {arguments.only!r} in its name")
    if speed_ups:
        chart.draw(speed_ups, processor, arguments.chart)
        print(f"\nThe chart is in {arguments.chart}", file=sys.stderr)


if __name__ == "__main__":
    main()
