"""ONNX Runtime as the reference, for models that are published only as ONNX files."""

import onnx
import onnxruntime
from onnx import helper

from recordings import save_runs, saved_runs
from runtimes import in_ort
from zoo.model_cache import cached


def recorded(name, make_runs):
    """The runs that `make_runs()` gave on first use."""
    folder_name = f"{name}-runs-ort{onnxruntime.__version__}"
    return saved_runs(cached(folder_name, lambda folder: save_runs(folder, make_runs())))


def ort_runs(model, feeds):
    compute = in_ort(model)
    return [(feed, compute(feed)) for feed in feeds]


def _float_value(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


def _with_outputs(file, names):
    model = onnx.load(file)
    model.graph.output.extend(map(_float_value, names))
    return model


def cut_model(file, names):
    """The model, cut at these float32 values: each is an output, and its readers get an input.

    Where a model magnifies rounding errors, no two runtimes agree from end to end. Cut there, and
    fed the reference's values, every piece of it can still be held to the usual tolerance.
    """
    model = _with_outputs(file, names)
    inputs = {name: f"cut_{index}" for index, name in enumerate(names)}
    model.graph.input.extend(map(_float_value, inputs.values()))
    for node in model.graph.node:
        node.input[:] = [inputs.get(name, name) for name in node.input]
    return model


def cut_runs(file, names, feeds, runtime=in_ort):
    """Runs for `cut_model`, from one runtime's runs of the uncut model."""
    compute = runtime(_with_outputs(file, names))
    runs = []
    for feed in feeds:
        outputs = compute(feed)
        cuts = {f"cut_{index}": value for index, value in enumerate(outputs[-len(names) :])}
        runs.append((feed | cuts, outputs))
    return runs
