"""Finds what share of the GPU's bandwidth single operators reach. Results are checked first.

The bytes are those of the inputs and the outputs, each counted once. Processes compile side by
side, and take turns on the GPU. The largest input has 64 MB, so it does not stay in the L2 cache.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

import tenon
from bench.harness.tables import print_heading, print_row
from zoo.operator_cases import ALL_TYPES, Case, cases_of, families

INPUT_BYTES = 64 << 20
#: Their indices would otherwise take far more.
MOST_ELEMENTS = 1 << 25
#: The outputs are compared at every so many elements.
CHECKED_STEP = 1009
BURST_SECONDS = 0.001
#: Their arithmetic takes longer than their memory.
NOT_BOUND_BY_MEMORY = "^MatMul .* (square|by weights)$"
TARGET = 0.5


@dataclass(frozen=True)
class Result:
    operator: str
    type: str
    form: str
    seconds: float
    bytes: int
    is_right: bool


def seconds_of(session: tenon.InferenceSession, binding: tenon.IOBinding) -> float:
    """Runs follow each other with no wait, so the host's part is hidden."""
    options = tenon.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    best, count = float("inf"), 1
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(count):
            session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()
        best = min(best, (time.perf_counter() - start) / count)
        count = max(1, round(BURST_SECONDS / best))
    return best


def measure(case: Case, turn: Any) -> Result:
    one_thread = tenon.SessionOptions(intra_op_num_threads=1)
    on_cpu = tenon.InferenceSession(case.model, one_thread)
    expected = on_cpu.run(None, case.feed)
    session = tenon.InferenceSession(case.model, one_thread, device="cuda")
    binding = session.io_binding()
    with turn:
        for name, array in case.feed.items():
            binding.bind_ortvalue_input(name, tenon.OrtValue.ortvalue_from_numpy(array, "cuda", 0))
        for output in session.get_outputs():
            binding.bind_output(output.name, "cuda")
        session.run_with_iobinding(binding)
        outputs = binding.get_outputs()
        for output, value in zip(session.get_outputs(), outputs, strict=True):
            binding.bind_ortvalue_output(output.name, value)
        seconds = seconds_of(session, binding)
    found, wanted = (each.ravel()[::CHECKED_STEP] for each in (outputs[0].numpy(), expected[0]))
    # An interpolated integer is cut off, so the last bit of its sum can change it.
    slack = 1 if case.operator == "GridSample" and found.dtype.kind != "f" else 5e-3
    is_right = np.allclose(found, wanted, rtol=5e-3, atol=slack, equal_nan=True)
    size = len(case.model) + sum(each.nbytes for each in [*case.feed.values(), *expected])
    return Result(case.operator, case.type, case.form, seconds, size, is_right)


def work(options: argparse.Namespace, tasks: Any, turn: Any, results: Any) -> None:
    while time.time() < options.deadline and (task := tasks.get()):
        name, kind = task
        elements = min(INPUT_BYTES // np.dtype(ALL_TYPES[kind]).itemsize, MOST_ELEMENTS)
        for case in cases_of(name, kind, elements):
            label = f"{name} {kind} {case.form}"
            if not re.search(options.forms, case.form) or re.search(NOT_BOUND_BY_MEMORY, label):
                continue
            try:
                results.append(measure(case, turn))
            except tenon.errors.Error as error:
                print(f"{label}: {error}", file=sys.stderr, flush=True)


def report(results: list[Result], bandwidth: float, lists_cases: bool) -> None:
    def share_of(result: Result) -> float:
        return result.bytes / result.seconds / bandwidth

    print_heading("Type", "Cases", "Median share", "Under half", "Under a tenth", "Wrong")
    for kind in [*ALL_TYPES, "all"]:
        if own := [each for each in results if kind in (each.type, "all")]:
            shares = [share_of(each) for each in own]
            under = [sum(share < bound for share in shares) for bound in (TARGET, 0.1)]
            wrong = sum(not each.is_right for each in own)
            print_row([kind, len(own), f"{statistics.median(shares):.0%}", *under, wrong])
    groups = defaultdict(list)
    for each in results:
        groups[each.operator].append(each)
    print_heading("Operator", "Under half", "The worst", "Its share")
    for name, own in sorted(groups.items()):
        slow = sorted((each for each in own if share_of(each) < TARGET), key=share_of)
        for each in slow if lists_cases else slow[:1]:
            counts = f"{len(slow)} of {len(own)}"
            print_row([name, counts, f"{each.type}, {each.form}", f"{share_of(each):.0%}"])
    for each in results:
        if not each.is_right:
            print(f"{each.operator} {each.type} {each.form} is wrong", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern of 'operator type'")
    parser.add_argument("--forms", default="", help="a pattern of the cases' labels")
    parser.add_argument("--bandwidth", type=float, default=3.35, help="the card's, in TB/s")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--minutes", type=float, default=float("inf"), help="then start no more")
    parser.add_argument("--cases", action="store_true", help="list each that is under half")
    options = parser.parse_args()
    options.deadline = time.time() + 60 * options.minutes
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        tasks, results = manager.Queue(), manager.list()
        # The slowest families come last in the list, and so start first.
        for task in [(name, kind) for name in reversed(families()) for kind in ALL_TYPES]:
            if re.search(options.only, " ".join(task)):
                tasks.put(task)
        shared = options, tasks, context.Lock(), results
        workers = [context.Process(target=work, args=shared) for _ in range(options.processes)]
        for worker in workers:
            tasks.put(None)
            worker.start()
        for worker in workers:
            worker.join()
        found = list(results)
    report(found, 1e12 * options.bandwidth, options.cases)
    sys.exit(0 if all(each.is_right for each in found) else 1)


if __name__ == "__main__":
    main()
