"""The quantised and float16 files of Xenova/all-MiniLM-L6-v2, against ONNX Runtime."""

import functools

import numpy as np
import onnx
import pytest
from huggingface_hub.errors import EntryNotFoundError

from bench.harness.paired import relative_error
from ort_reference import cut_model, cut_runs, ort_runs, recorded
from recordings import assert_reproduces
from runtimes import in_ort, in_tenon
from zoo.model_cache import cached, download

pytestmark = pytest.mark.models

MINILM = "Xenova/all-MiniLM-L6-v2"


@functools.cache
def feeds():
    from zoo import models

    return [*map(models.sentence_feed, [models.SENTENCES[:1], models.SENTENCES[1:5]])]


def float32_file():
    return download(MINILM, "onnx/model.onnx")


def converted_file(name, convert):
    def fill(folder):
        onnx.save(convert(onnx.load(float32_file())), folder / "model.onnx")

    return cached(f"minilm-{name}", fill) / "model.onnx"


def to_float16(model):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
    converted.topological_sort()
    return converted.model


def to_four_bits(model):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    return quantizer.model.model


CONVERSIONS = {
    "fp16": to_float16,
    "q4": to_four_bits,
    "q4f16": lambda model: to_float16(to_four_bits(model)),
}


def compressed_file(source, name):
    """The converted files stand in where a mirror of the hub lacks the published ones."""
    if source == "converted":
        return converted_file(name, CONVERSIONS[name])
    try:
        return download(MINILM, f"onnx/model_{name}.onnx")
    except EntryNotFoundError:
        pytest.skip(f"the hub did not serve onnx/model_{name}.onnx of {MINILM}")


def test_eight_bits_in_pieces(device):
    """Cut before each quantisation, since one value that rounds the other way upsets the rest."""
    file = download(MINILM, "onnx/model_quantized.onnx")
    nodes = onnx.load(file).graph.node
    cuts = [node.input[0] for node in nodes if node.op_type == "DynamicQuantizeLinear"]
    runs = recorded("minilm-quantized-cut", lambda: cut_runs(file, cuts, feeds()))
    compute = in_tenon(device, cut_model(file, cuts))
    assert_reproduces(compute, runs, "minilm-quantized, in pieces")


def test_eight_bits_whole(device):
    """Uncut, ONNX Runtime differs from itself by 3e-2 with and without its rewrites.

    So the bound is half the error that the quantisation makes against the float32 file.
    """
    file = download(MINILM, "onnx/model_quantized.onnx")
    runs = recorded("minilm-quantized", lambda: ort_runs(file, feeds()))
    exact = in_ort(float32_file())
    loss = min(relative_error(outputs[0], exact(feed)[0]) for feed, outputs in runs)
    label = f"minilm-quantized, which is {loss:.1e} from float32"
    assert_reproduces(in_tenon(device, file), runs, label, loss / 2)


@pytest.mark.parametrize("source", ["published", "converted"])
def test_four_bits(device, source):
    file = compressed_file(source, "q4")
    runs = recorded(f"minilm-q4-{source}", lambda: ort_runs(file, feeds()))
    assert_reproduces(in_tenon(device, file), runs, f"minilm-q4-{source}")


@pytest.mark.parametrize("source", ["published", "converted"])
@pytest.mark.parametrize("name", ["fp16", "q4f16"])
def test_float16(device, name, source):
    """Runtimes differ in which values they round to float16, so a few roundings are allowed."""
    file = compressed_file(source, name)
    key = f"minilm-{name}-{source}"
    runs = recorded(key, lambda: ort_runs(file, feeds()))
    tolerance = 4 * np.finfo(np.float16).eps
    assert_reproduces(in_tenon(device, file), runs, key, tolerance)
