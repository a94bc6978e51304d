"""Times single operators against ONNX Runtime, to find slow paths. Results are checked first."""

import argparse
import re
import statistics
import sys
import time
from collections import defaultdict
from typing import Any

import numpy as np
import onnxruntime

import tenon
from bench.harness.tables import print_heading, print_row
from zoo.operator_cases import TYPES, Case, cases_of, families

ROUNDS = 3
BURST_SECONDS = 0.002
ONLY_FATAL = 4


def session_on(runtime: Any, case: Case, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = ONLY_FATAL
    # Its workers would otherwise spin for longer than a burst takes, on the other's cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(case.model, options)


def fastest_run(session: Any, case: Case) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < BURST_SECONDS:
        start = time.perf_counter()
        session.run(None, case.feed)
        times.append(time.perf_counter() - start)
    return min(times)


def race(case: Case, threads: int) -> tuple[float, float] | None:
    """Tenon's seconds and ONNX Runtime's. None if that has no kernel, or another result."""
    try:
        theirs = session_on(onnxruntime, case, threads)
        expected = theirs.run(None, case.feed)[0]
    except Exception:
        return None
    ours = session_on(tenon, case, threads)
    found = ours.run(None, case.feed)[0]
    if not np.allclose(found, expected, rtol=2e-3, atol=1e-4, equal_nan=True):
        print(f"{case.operator} of {case.type}, {case.form}: the results differ", file=sys.stderr)
        return None
    rounds = [(fastest_run(ours, case), fastest_run(theirs, case)) for _ in range(ROUNDS)]
    return min(own for own, _ in rounds), min(peer for _, peer in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern of 'operator type form'")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--sizes", type=int, nargs="+", default=[30_000, 300_000])
    parser.add_argument("--worst", type=int, default=10, help="how many cases to list")
    arguments = parser.parse_args()
    rows = []
    ratios = defaultdict(list)
    for name in families():
        for kind in TYPES:
            for size in arguments.sizes:
                for case in cases_of(name, kind, size):
                    label = f"{name} {kind} {case.form}"
                    if re.search(arguments.only, label) and (
                        times := race(case, arguments.threads)
                    ):
                        rows.append((times[1] / times[0], label, size, times[0]))
                        ratios[kind].append(rows[-1][0])
    ratios["all"] = [row[0] for row in rows]

    print_heading("Type", "Cases", "Geometric mean", "Under 0.9x", "Under 0.5x", "Worst")
    for kind, own in ratios.items():
        slow = [sum(ratio < bound for ratio in own) for bound in (0.9, 0.5)]
        mean = statistics.geometric_mean(own)
        print_row([kind, len(own), f"{mean:.2f}x", *slow, f"{min(own):.2f}x"])
    print_heading("The worst cases", "Elements", "Tenon, µs", "Speed")
    for ratio, label, size, seconds in sorted(rows)[: arguments.worst]:
        print_row([label, size, f"{seconds * 1e6:.0f}", f"{ratio:.2f}x"])


if __name__ == "__main__":
    main()
