"""Times ResNet-50 while several threads call one session at once."""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.cpu import cases, peers
from bench.harness.tables import print_heading, print_row
from zoo import seeded


def serve(run: peers.Run, callers: int, seconds: float) -> tuple[float, list[float]]:
    """The runs a second, and the seconds of each call."""
    expected = run()[0]
    start = time.perf_counter()

    def call(_: int) -> list[float]:
        times = []
        while (begin := time.perf_counter()) < start + seconds:
            found = run()[0]
            times.append(time.perf_counter() - begin)
            if not np.array_equal(found, expected):
                sys.exit(f"with {callers} callers, a result differs from a lone call's")
        return times

    with ThreadPoolExecutor(callers) as pool:
        times = [each for own in pool.map(call, range(callers)) for each in own]
    return len(times) / (time.perf_counter() - start), times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=0, help="of the session; default: all")
    parser.add_argument("--callers", type=int, nargs="+", default=[1, 2, 4, 16])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each turn")
    parser.add_argument("--seeded", action="store_true", help="download nothing")
    arguments = parser.parse_args()
    if arguments.seeded:
        seeded.turn_on()
    case = cases.resnet(1)
    run = peers.in_tenon(case.file(), case.feed(), arguments.threads)
    rounds = [
        [serve(run, callers, arguments.seconds) for callers in arguments.callers]
        for _ in range(arguments.rounds)
    ]
    print_heading("Callers", "Runs a second", "Median call, ms", "Slowest call, ms")
    for callers, turns in zip(arguments.callers, zip(*rounds, strict=True), strict=True):
        rate = statistics.median(rate for rate, _ in turns)
        times = [1e3 * each for _, own in turns for each in own]
        print_row([callers, f"{rate:.1f}", f"{statistics.median(times):.1f}", f"{max(times):.1f}"])


if __name__ == "__main__":
    main()
