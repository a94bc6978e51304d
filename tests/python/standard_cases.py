"""The cases of the onnx package's backend suite, in one form."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.loader import DATA_DIR, load_model_tests

import fetch_pytorch_cases

STORED_KINDS = ("simple", *fetch_pytorch_cases.KINDS)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    #: Pairs of inputs and expected outputs.
    data_sets: list
    rtol: float
    atol: float


def _as_value(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [_as_value(item) for item in value]
    return value if value is None or isinstance(value, dict) else np.asarray(value)


def _node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return {
        case.name: Case(case.model, _as_value(case.data_sets), case.rtol, case.atol)
        for case in cases
    }


def _read_values(folder, stem, declared):
    values = []
    for index in range(len(list(folder.glob(f"{stem}_*.pb")))):
        data = (folder / f"{stem}_{index}.pb").read_bytes()
        if declared[index].type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
        else:
            values.append(numpy_helper.to_array(onnx.TensorProto.FromString(data)))
    return values


def _stored_case(entry):
    model = onnx.load(Path(entry.model_dir, "model.onnx"))
    graph = model.graph
    data_sets = [
        (_read_values(folder, "input", graph.input), _read_values(folder, "output", graph.output))
        for folder in sorted(Path(entry.model_dir).glob("test_data_set*"))
    ]
    return Case(model, data_sets, entry.rtol, entry.atol)


def folder_with(kind):
    """The installed package's data if that has the kind, else what was fetched, else None."""
    folders = [Path(DATA_DIR), fetch_pytorch_cases.FOLDER]
    return next((folder for folder in folders if (folder / kind).is_dir()), None)


def all_cases():
    """By names such as "node/test_abs"."""
    cases = {f"node/{name}": case for name, case in _node_cases().items()}
    for kind in STORED_KINDS:
        folder = folder_with(kind)
        for entry in load_model_tests(str(folder), kind) if folder else []:
            cases[f"{kind}/{entry.name}"] = _stored_case(entry)
    return dict(sorted(cases.items()))
