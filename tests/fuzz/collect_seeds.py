"""Gathers the fuzzers' seeds from the Python tests: collect_seeds.py FOLDER

It runs them with this file as a plugin, which notes each small model with its first inputs, and the
files that a test leaves. The tests' results are of no interest, so most are ended at that point.
"""

import hashlib
import io
import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import tenon
from tenon.training import Trainer

TESTS = Path(__file__).parent.parent / "python"
#: These make files, and so run to their ends.
WHOLE = {"test_input_files", "test_image_decoder"}
#: These are slow, or start other programs, and have no kind of model that the others lack.
LEFT_OUT = "bad_models binding command convert_files every_type large_* protobuf random_graphs"
FOLDERS_LEFT_OUT = "drop_in gpu ort_interface packages serving"
MOST_BYTES = 24_000
#: Of models with the same operators, attributes and inputs.
MOST_ALIKE = 2
#: As in readers.cpp.
LINEAR_MODEL = """<ir_version: 10, opset_import: ["": 20]>
linear (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }"""


class Collector:
    def __init__(self, folder):
        self.folder = folder
        self.kinds = Counter()
        self.ends_tests = True

    def save(self, target, data):
        if 0 < len(data) <= MOST_BYTES:
            (self.folder / target).mkdir(parents=True, exist_ok=True)
            (self.folder / target / hashlib.sha1(data).hexdigest()).write_bytes(data)

    def is_new(self, kind):
        self.kinds[kind] += 1
        return self.kinds[kind] <= MOST_ALIKE

    def note_model(self, data, feed):
        model = onnx.ModelProto.FromString(data)
        if feed and model.graph.node and model.graph.node[0].op_type == "ImageDecoder":
            self.save("image", next(iter(feed.values())).tobytes())
        if len(data) > MOST_BYTES or sum(np.size(each) for each in feed.values()) > MOST_BYTES / 4:
            return
        if not self.is_new(frozenset(map(kind_of, model.graph.node))):
            return
        self.save("model", data)
        case = as_case(model, feed)
        for tensor in case.graph.initializer[:1]:
            if self.is_new(tensor.data_type):
                self.save("tensor", tensor.SerializeToString())
        self.save("run", case.SerializeToString())
        # Each seed is for another tool; see model_case.h.
        case.model_version += int(hashlib.sha1(data).hexdigest()[:4], 16) << 18
        self.save("tools", case.SerializeToString())

    def note_files(self, folder):
        targets = {".npy": "npy", ".npz": "npy", ".csv": "csv", ".pb": "tensor"}
        for path in folder.iterdir():
            if path.suffix in targets:
                self.save(targets[path.suffix], path.read_bytes())

    @pytest.fixture(autouse=True)
    def _watch_sessions(self, request, monkeypatch):
        load, run = tenon.InferenceSession.__init__, tenon.InferenceSession.run
        models = {}

        def noting_load(session, source, *arguments, **options):
            if isinstance(source, bytes):
                models[id(session)] = source
            try:
                load(session, source, *arguments, **options)
            except tenon.errors.Error:
                if isinstance(source, bytes) and self.is_new(request.function):
                    self.save("model", source)
                raise

        def noting_run(session, names, feed, *arguments, **options):
            if id(session) in models:
                self.note_model(models.pop(id(session)), feed)
            if request.module.__name__ not in WHOLE:
                pytest.skip("its model is noted")
            return run(session, names, feed, *arguments, **options)

        monkeypatch.setattr(tenon.InferenceSession, "__init__", noting_load)
        monkeypatch.setattr(tenon.InferenceSession, "run", noting_run)
        folder = request.getfixturevalue("tmp_path") if request.module.__name__ in WHOLE else None
        yield
        if folder:
            self.note_files(folder)

    def pytest_collection_modifyitems(self, items):
        """One instruction set is enough, since a case chooses its own."""
        others = ("cuda", "sse4", "avx", "amx")
        items[:] = [item for item in items if not any(word in item.name for word in others)]


def kind_of(node):
    settings = tuple((each.name, each.s, bool(each.i)) for each in node.attribute)
    return node.op_type, settings, tuple(map(bool, node.input)), len(node.output)


def as_case(model, feed):
    """The model with its inputs as its first initialisers, in the form of model_case.h."""
    case = onnx.ModelProto()
    case.CopyFrom(model)
    graph = case.graph
    fed = []
    for name, value in feed.items():
        if isinstance(value, np.ndarray | np.generic):
            fed.append(numpy_helper.from_array(np.asarray(value), name))
        elif value and isinstance(value, list) and isinstance(value[0], np.ndarray):
            items = [numpy_helper.from_array(item, f"{name}{i}") for i, item in enumerate(value)]
            fed += items
            graph.node.append(
                helper.make_node("SequenceConstruct", [i.name for i in items], [name])
            )
    stored = [*fed, *(each for each in model.graph.initializer if each.name not in feed)]
    defined = {each.name for each in stored} | {name for node in graph.node for name in node.output}
    for field in ("initializer", "input", "value_info"):
        graph.ClearField(field)
    graph.initializer.extend(stored)
    graph.input.extend(each for each in model.graph.input if each.name not in defined)
    for output in graph.output:
        output.ClearField("type")
    case.model_version = (1 << min(len(fed), 16)) - 1
    return case


def add_own_seeds(collector):
    """Forms that no test leaves in a file."""
    table = np.arange(6).reshape(2, 3)
    for array in (table, table.T, table.astype(">f4"), table.astype("U2"), table.astype("S2")):
        for save in (np.save, np.savez, np.savez_compressed):
            save(file := io.BytesIO(), array)
            collector.save("npy", file.getvalue())
    model, checkpoint = collector.folder / "linear.onnx", collector.folder / "linear.safetensors"
    onnx.save(onnx.parser.parse_model(LINEAR_MODEL), model)
    Trainer(model, loss="mean_squared_error").save_checkpoint(checkpoint)
    collector.save("checkpoint", checkpoint.read_bytes())


def main():
    collector = Collector(Path(sys.argv[1]).resolve())
    ignored = [f"--ignore-glob=*/test_{name}.py" for name in LEFT_OUT.split()]
    ignored += [f"--ignore={TESTS / name}" for name in FOLDERS_LEFT_OUT.split()]
    with open(os.devnull, "w") as sys.stdout:
        pytest.main([str(TESTS), "--tb=no", "-p", "no:cacheprovider", *ignored], [collector])
    sys.stdout = sys.__stdout__
    add_own_seeds(collector)
    for folder in sorted(path for path in collector.folder.iterdir() if path.is_dir()):
        print(f"{len(list(folder.iterdir()))} seeds for {folder.name}")


if __name__ == "__main__":
    main()
