"""Runs every model in some folders on ONNX Runtime and on Tenon, and lists where they part.

A model gets the inputs of a `test_data_set_*` folder beside it, or else made-up ones. Each runtime
has a process of its own, so one that crashes or hangs costs only that model. The exit status is 1
if Tenon fails or differs on any model that ONNX Runtime runs.
"""

import argparse
import multiprocessing
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import tenon

Feed = dict[str, Any]
#: ONNX Runtime's names that NumPy spells otherwise.
TYPES = {"float": "float32", "double": "float64", "string": "object"}
#: Of the largest expected value. Others are compared exactly.
TOLERANCES = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-3}
ONLY_FATAL = 4
NOT_RUN = "not run by ONNX Runtime"
FAULTS = ("fails", "differs")


def made_up(kind: str, declared: list[Any], size: int, generator: np.random.Generator) -> Any:
    wrapper, _, inner = kind.removesuffix(")").partition("(")
    if wrapper == "map":
        return {"a" if inner.startswith("string") else 1: 0.5}
    if wrapper != "tensor":
        value = made_up(inner, declared or [2], size, generator)
        return [value, value] if wrapper == "seq" else value
    shape = [each if isinstance(each, int) and each >= 0 else size for each in declared]
    dtype = np.dtype(TYPES.get(inner, inner))
    if dtype.kind == "f":
        return np.asarray(generator.uniform(0.1, 1, shape), dtype)
    if dtype.kind == "O":
        return np.asarray(generator.choice(["oak", "Ash", "elm tree"], shape), dtype)
    # Small, so that they can be indices, and as a rule not 0, so that they can be sizes.
    return np.asarray(generator.integers(size == 1 or len(shape) < 2, 2, shape), dtype)


def feeds_for(model: Path, session: Any) -> list[Feed]:
    """In the order in which to try them."""
    inputs = session.get_inputs()
    generator = np.random.default_rng(0)
    feeds = [
        {each.name: made_up(each.type, each.shape, size, generator) for each in inputs}
        for size in (3, 1, 32)
    ]
    files = sorted(model.parent.glob("test_data_set_0/input_*.pb"))
    if files and all(each.type.startswith("tensor") for each in inputs):
        tensors = [onnx.load_tensor(file) for file in files]
        pairs = zip(tensors, inputs, strict=False)
        feeds.insert(0, {own.name or each.name: numpy_helper.to_array(own) for own, each in pairs})
    return feeds


def their_session(model: Path, optimizes: bool = True) -> Any:
    onnxruntime.set_default_logger_severity(ONLY_FATAL)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def on_onnxruntime(model: Path, optimizes: bool = True) -> tuple[Feed, list[Any], bool]:
    """The inputs that it takes, its outputs, and whether those are random."""
    session = their_session(model, optimizes)
    for feed in feeds_for(model, session):
        outputs, error = outcome_of(session.run, None, feed)
        if not error:
            return feed, outputs, bool(difference(session.run(None, feed), outputs, False))
    raise RuntimeError("it takes none of the inputs")


def on_tenon(model: Path, feed: Feed) -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(tenon.InferenceSession(model).run(None, feed))


def outcome_of(work: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    """The result, or the error's text."""
    try:
        return work(*arguments), ""
    except Exception as error:
        return None, str(error).partition("\n")[0] or repr(error)


class Worker:
    """A process that is replaced when it dies or takes too long."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.pool: Pool = multiprocessing.get_context("spawn").Pool(1)

    def run(self, *call: Any) -> tuple[Any, str]:
        try:
            return self.pool.apply_async(outcome_of, call).get(self.seconds)
        except multiprocessing.TimeoutError:
            self.pool.terminate()
            self.pool = multiprocessing.get_context("spawn").Pool(1)
            return None, "it crashed, or took too long"
        except Exception as error:
            return None, f"its result cannot be passed between processes: {error}"


def difference(found: Any, expected: Any, is_random: bool) -> str:
    """Empty if they agree. Of random results, only the shapes and types can."""
    if isinstance(expected, dict):
        found, expected = (
            [np.array(part) for part in zip(*sorted(each.items()), strict=True)]
            for each in (found, expected)
        )
    if isinstance(expected, list):
        if not isinstance(found, list) or len(found) != len(expected):
            return "a sequence has another length"
        pairs = zip(found, expected, strict=True)
        return next(filter(None, (difference(*pair, is_random) for pair in pairs)), "")
    found, expected = np.asarray(found), np.asarray(expected)
    if found.dtype.kind == "V" or found.dtype.name.startswith("float8"):
        # ONNX Runtime gives the bits of a type that NumPy lacks.
        found = found.view(expected.dtype)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)} for {expected.dtype}{list(expected.shape)}"
    if tolerance := TOLERANCES.get(expected.dtype.name):
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        agrees = np.isclose(found, expected, rtol=0, atol=tolerance * scale + 1e-6, equal_nan=True)
    else:
        agrees = np.asarray(found == expected)
    if is_random or agrees.all():
        return ""
    first = np.flatnonzero(~agrees)[0]
    return (
        f"{(~agrees).sum()} of {agrees.size} elements, "
        f"such as {found.flat[first]} for {expected.flat[first]}"
    )


def compare(model: Path, theirs: Worker, ours: Worker, optimizes: bool) -> tuple[str, str]:
    outcome, error = theirs.run(on_onnxruntime, model, optimizes)
    if error:
        return NOT_RUN, ""
    feed, expected, is_random = outcome
    found, error = ours.run(on_tenon, model, feed)
    if error:
        return "fails", error
    detail = difference(found, expected, is_random)
    return "differs" if detail else "agrees", detail


def judge(model: Path, theirs: Worker, ours: Worker) -> tuple[str, str]:
    """The verdict, and what went wrong."""
    first = compare(model, theirs, ours, optimizes=True)
    if first[0] not in FAULTS:
        return first
    # Its optimiser may drop a Dropout that trains, or mend a Reshape that cannot work.
    second = compare(model, theirs, ours, optimizes=False)
    return ("agrees with its optimiser off", first[1]) if second[0] not in FAULTS else first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--skip", default="$^", help="a pattern of paths to leave out")
    parser.add_argument("--seconds", type=float, default=30, help="the most for one model")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    theirs, ours = Worker(arguments.seconds), Worker(arguments.seconds)
    counts: Counter[str] = Counter()
    for folder in arguments.folders:
        for model in sorted([*folder.rglob("*.onnx"), *folder.rglob("*.ort")]):
            if not re.search(arguments.skip, str(model)):
                verdict, detail = judge(model, theirs, ours)
                counts[verdict] += 1
                if detail:
                    print(f"{model} {verdict}: {detail}", flush=True)
    faults = sum(counts[verdict] for verdict in FAULTS)
    run = counts.total() - counts[NOT_RUN]
    print(", ".join(f"{verdict}: {count}" for verdict, count in sorted(counts.items())))
    print(f"{1 - faults / max(run, 1):.2%} of the {run} that ONNX Runtime runs agree")
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
