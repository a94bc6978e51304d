"""Timing several runtimes against each other on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Long enough for the threads of the runtime that has just run to stop spinning.
PAUSE_SECONDS = 0.15
BURST_SECONDS = 0.3
LEAST_BURST_RUNS = 3


def relative_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The L2 norm of the difference, over that of `expected`."""
    if found.shape != expected.shape:
        raise ValueError(f"shape {found.shape} is not the expected {expected.shape}")
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def time_burst(
    run: Callable[[], object], seconds: float = BURST_SECONDS, pause: float = PAUSE_SECONDS
) -> float:
    """The median seconds of a burst of calls, after a pause and one call that is not counted."""
    time.sleep(pause)
    run()
    times: list[float] = []
    while len(times) < LEAST_BURST_RUNS or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_in_turns(
    runs: Sequence[Callable[[], object]],
    rounds: int,
    seconds: float = BURST_SECONDS,
    pause: float = PAUSE_SECONDS,
) -> list[list[float]]:
    """For each contestant, its time in each round. Every other round goes in reverse order."""
    times: list[list[float]] = [[] for _ in runs]
    order = list(range(len(runs)))
    for _ in range(rounds):
        for index in order:
            times[index].append(time_burst(runs[index], seconds, pause))
        order.reverse()
    return times


def ratios_of(peer_times: Sequence[float], own_times: Sequence[float]) -> list[float]:
    """How many times faster `own` is, in each round."""
    return [peer / own for peer, own in zip(peer_times, own_times, strict=True)]
