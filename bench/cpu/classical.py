"""Times classical models against ONNX Runtime and the libraries that trained them."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.cpu import peers
from bench.harness.paired import ratios_of, time_in_turns
from zoo.classical_models import ENSEMBLES, PIPELINES, Model

BATCH = 10_000
LARGEST = 100_000
TOLERANCE = 1e-4

Predict = Callable[[NDArray[Any]], Any]


def in_runtimes(model: Model, threads: int) -> list[Predict]:
    """Tenon, and then ONNX Runtime."""

    def predict(run: Callable[..., Any], rows: NDArray[Any]) -> Any:
        return run(None, {"X": rows})

    sessions = [load(model.file(), threads) for load in (peers.tenon_session, peers.ort_session)]
    return [functools.partial(predict, session.run) for session in sessions]


def in_own_library(model: Model, threads: int) -> Predict:
    """By each library's most direct way to probabilities."""
    estimator = model.estimator().set_params(n_jobs=threads)
    if model.package == "lightgbm":
        return functools.partial(estimator.booster_.predict, num_threads=threads)
    is_xgboost = model.package == "xgboost-cpu"
    predict: Predict = (
        estimator.get_booster().inplace_predict if is_xgboost else estimator.predict_proba
    )
    return predict


def scores_of(outputs: list[Any]) -> NDArray[Any]:
    last = outputs[-1]
    return np.array([list(row.values()) for row in last] if isinstance(last, list) else last)


def check(model: Model, tenon: Predict, ort: Predict, rows: NDArray[Any]) -> None:
    error = np.abs(scores_of(tenon(rows)) - scores_of(ort(rows))).max()
    if not error < TOLERANCE:
        sys.exit(f"{model.name}: the outputs differ from ONNX Runtime's by {error:.1e}")


def on_fresh_rows(predict: Predict, rows: NDArray[Any], count: int) -> Callable[[], object]:
    """Each call takes the next `count` rows, so that no branch predictor learns them."""
    batches = itertools.cycle([rows[start : start + count] for start in range(0, len(rows), count)])
    return lambda: predict(next(batches))


def measure(
    contestants: list[Predict], rows: NDArray[Any], count: int, rounds: int
) -> tuple[float, list[float]]:
    """The first one's seconds, and its lead over each of the others."""
    own, *others = time_in_turns([on_fresh_rows(each, rows, count) for each in contestants], rounds)
    return median(own), [median(ratios_of(times, own)) for times in others]


def spell_time(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.1f} µs"


def ensemble_rows(thread_counts: list[int], rounds: int) -> Iterator[list[object]]:
    for threads in thread_counts:
        leads = []
        for model in ENSEMBLES:
            rows = model.rows(LARGEST, 2)
            tenon, ort = in_runtimes(model, threads)
            check(model, tenon, ort, rows[:1000])
            contestants = [tenon, ort, in_own_library(model, threads)]
            cells: list[object] = [model.name, threads]
            for count in (BATCH, 1):
                seconds, (over_ort, over_own) = measure(contestants, rows, count, rounds)
                cells += [spell_time(seconds), f"**{over_ort:.1f}x**", f"{over_own:.1f}x"]
                leads.append(over_ort)
            sizes = [on_fresh_rows(tenon, rows, count) for count in (LARGEST, BATCH)]
            yield [*cells, f"{median(ratios_of(*time_in_turns(sizes, rounds))):.1f}"]
        batch, single = (f"**{geometric_mean(leads[start::2]):.1f}x**" for start in (0, 1))
        yield ["Geometric mean", threads, "", batch, "", "", single, "", ""]


def pipeline_rows(thread_counts: list[int], rounds: int) -> Iterator[list[object]]:
    for model in PIPELINES:
        rows = model.rows(2 * BATCH, 2)
        for threads in thread_counts:
            tenon, ort = in_runtimes(model, threads)
            check(model, tenon, ort, rows[:1000])
            cells: list[object] = [model.name, threads]
            for count in (BATCH, 1):
                seconds, (over_ort,) = measure([tenon, ort], rows, count, rounds)
                cells += [spell_time(seconds), f"**{over_ort:.1f}x**"]
            yield cells


#: Each table's rows, and its heading after "Model" and "Threads".
TABLES = {
    "trees": (
        ensemble_rows,
        [
            "10,000 rows",
            "Over ORT",
            "Over its library",
            "One row",
            "Over ORT",
            "Over its library",
            "100,000 rows over 10,000",
        ],
    ),
    "pipelines": (pipeline_rows, ["10,000 rows", "Over ORT", "One row", "Over ORT"]),
}
