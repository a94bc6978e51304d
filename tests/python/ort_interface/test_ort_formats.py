"""ONNX Runtime's own files: `.ort` models and LoRA adapters."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon
from graphs import assert_close, floats, ints, make_model, normal
from microsoft_graphs import model_of

from .both_packages import errors_of, options_with

BODY = """
    c = Conv<pads = [1, 1, 1, 1]>(x, filters) r = Relu(c) f = Flatten(r) g = MatMul(f, w)
    y = If(flag) <then_branch = a () => (float[n, 4] t) { t = Softmax(g) },
                  else_branch = b () => (float[n, 4] e) {
                      k = Constant<value_float = 2.0>() e = Mul(g, k) }>
    z = Gather(names, places)"""


def save_as_ort(level):
    feed = {"x": normal(2, 3, 4, 4), "flag": np.array(False), "places": ints([1, 0])}
    weights = {
        "filters": normal(5, 3, 3, 3),
        "w": normal(80, 4),
        "names": np.array(["oak", "elm"], object),
    }
    model = onnx.shape_inference.infer_shapes(
        make_model(BODY, feed, weights, "y z", shapes="batch")
    )
    onnx.helper.set_model_props(model, {"wood": "ash"})
    level = onnxruntime.GraphOptimizationLevel(level)
    options = options_with(
        onnxruntime, graph_optimization_level=level, optimized_model_filepath="model.ort"
    )
    return feed, onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("source", [str, Path.read_bytes])
def test_an_ort_file(level, source, ort):
    feed, expected = save_as_ort(level)
    options = options_with(ort, {"session.load_model_format": "ORT"})
    session = ort.InferenceSession(source(Path("model.ort")), options)
    y, z = session.run(None, feed)
    assert_close(y, expected[0])
    assert z.tolist() == ["elm", "oak"]
    assert session.get_inputs()[0].shape == ["batch", 3, 4, 4]
    assert session.get_modelmeta().custom_metadata_map == {"wood": "ash"}


def test_the_tools_take_an_ort_file():
    feed, expected = save_as_ort(1)
    tenon.convert("model.ort", "plain.onnx")
    assert_close(onnxruntime.InferenceSession("plain.onnx").run(None, feed)[0], expected[0])


@pytest.mark.parametrize("share", [0.01, 0.3, 0.9])
def test_an_ort_file_that_is_cut_short(share):
    save_as_ort(1)
    whole = Path("model.ort").read_bytes()
    with pytest.raises(tenon.errors.Error, match=r"damaged|cut short"):
        tenon.InferenceSession(whole[: int(share * len(whole))])


def write_adapter(ort, **arrays):
    adapter = ort.AdapterFormat()
    adapter.set_adapter_version(3)
    adapter.set_model_version(5)
    adapter.set_parameters(
        {name: ort.OrtValue.ortvalue_from_numpy(arrays[name]) for name in arrays}
    )
    adapter.export_adapter("lora.onnx_adapter")


@pytest.mark.parametrize("writer", [tenon, onnxruntime], ids=["by tenon", "by ort"])
def test_an_adapter(writer, ort):
    x, down, up = normal(2, 4), normal(4, 2), normal(2, 4)
    feed = {"x": x, "down": down, "up": up}
    defaults = {"down": down[:, :0], "up": up[:0]}
    model = make_model(
        "h = MatMul(x, down) d = MatMul(h, up) y = Add(x, d)", feed, defaults, shapes="free"
    )
    write_adapter(writer, down=down, up=up)
    read = ort.AdapterFormat.read_adapter("lora.onnx_adapter")
    assert (read.get_adapter_version(), read.get_model_version()) == (3, 5)
    np.testing.assert_array_equal(read.get_parameters()["up"].numpy(), up)

    session = ort.InferenceSession(model.SerializeToString())
    adapter, options = ort.LoraAdapter(), ort.RunOptions()
    adapter.Load("lora.onnx_adapter")
    options.add_active_adapter(adapter)
    assert_close(session.run(None, {"x": x}, options)[0], x + x @ down @ up)
    assert_close(session.run(None, {"x": x})[0], x)


def test_an_adapter_for_another_model(ort):
    write_adapter(ort, absent=floats([1]))
    adapter, options = ort.LoraAdapter(), ort.RunOptions()
    adapter.Load("lora.onnx_adapter")
    options.add_active_adapter(adapter)
    with pytest.raises(errors_of(ort).InvalidArgument, match="absent"):
        ort.InferenceSession("affine.onnx").run(None, {"x": normal(1, 3)}, options)


def test_a_damaged_adapter():
    write_adapter(tenon, w=normal(8, 8))
    path = Path("lora.onnx_adapter")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(tenon.errors.Error, match=r"lora\.onnx_adapter"):
        tenon.LoraAdapter().Load(path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["model.ort", "lora.onnx_adapter"])
def test_changed_bytes_give_a_result_or_an_error(name):
    save_as_ort(1)
    write_adapter(tenon, w=normal(2, 2), v=ints([1]))
    read = tenon.InferenceSession if name == "model.ort" else tenon.AdapterFormat.read_adapter
    whole = np.fromfile(name, np.uint8)
    generator = np.random.default_rng(0)
    refusals = 0
    for _ in range(400):
        changed = whole.copy()
        changed[generator.integers(8, len(whole), 3)] = generator.integers(0, 256, 3)
        changed.tofile(name)
        try:
            read(name)
        except tenon.errors.Error:
            refusals += 1
    assert 0 < refusals < 400


def test_strings_as_raw_bytes(ort):
    model = make_model("y = Identity(x)", {"x": np.array(["", ""], object)})
    x = np.array([b"oak", b"elm"], np.void)
    assert ort.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0].tolist() == [
        "oak",
        "elm",
    ]


@pytest.mark.parametrize("form", ["coordinates", "rows"])
def test_a_sparse_input(form, ort):
    feed = {"a": normal(2, 3), "b": normal(3, 4)}
    model = model_of("y = ms.SparseToDenseMatMul<alpha = 2.0>(a, b)", feed)
    model.graph.input[0].CopyFrom(onnx.helper.make_sparse_tensor_value_info("a", 1, [2, 3]))
    session = ort.InferenceSession(model.SerializeToString())
    assert session.get_inputs()[0].type == "sparse_tensor(float)"
    values, host = floats([5, 7]), ort.OrtDevice.make("cpu", 0)
    if form == "rows":
        sparse = ort.SparseTensor.sparse_csr_from_numpy(
            [2, 3], values, ints([2, 0]), ints([0, 1, 2]), host
        )
    else:
        indices = ints([[0, 2], [1, 0]])
        sparse = ort.SparseTensor.sparse_coo_from_numpy([2, 3], values, indices, host)
    given = {
        "a": ort.OrtValue.ort_value_from_sparse_tensor(sparse),
        "b": ort.OrtValue.ortvalue_from_numpy(feed["b"]),
    }
    (y,) = session.run_with_ort_values(["y"], given)
    assert_close(y.numpy(), 2 * floats([[0, 0, 5], [7, 0, 0]]) @ feed["b"])


@pytest.mark.parametrize("indices", [[6, 0], [-1, 0], [0], [[0, 3], [0, 0]]])
def test_sparse_indices_that_do_not_fit(indices):
    sparse = tenon.SparseTensor.sparse_coo_from_numpy([2, 3], floats([5, 7]), ints(indices), None)
    with pytest.raises(tenon.errors.InvalidArgument, match="do not fit"):
        tenon.InferenceSession("affine.onnx").run(None, {"x": sparse})


def test_options_that_a_model_carries(ort, monkeypatch):
    model = onnx.load("affine.onnx")
    onnx.helper.set_model_props(
        model, {"ort_config": '{"session_options": {"intra_op_num_threads": 3}}'}
    )
    for switch, threads in [("0", 0), ("1", 3)]:
        monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", switch)
        session = ort.InferenceSession(model.SerializeToString())
        assert session.get_session_options().intra_op_num_threads == threads
