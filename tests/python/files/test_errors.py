"""Bad files and bad inputs give one clear error, and never a crash."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tenon
from graphs import floats, ints, load, make_model, normal, run
from tenon import errors


@pytest.fixture
def model():
    model = make_model(
        "y = MatMul(hidden, w)",
        {"hidden": normal(1, 2, 768)},
        {"w": normal(768, 4)},
        shapes="batch",
    )
    model.graph.node[0].name = "encoder/q_proj"
    return model


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, r'input "hidden" is missing. It takes "hidden" float32\[batch,2,768\]'),
        ({"hiden": normal(1, 2, 768)}, 'the model has no input "hiden"; input "hidden" is missing'),
        ({"hidden": np.zeros((1, 2, 768))}, r"is float64\[1,2,768\], .* Convert it to float32"),
        ({"hidden": normal(2, 768)}, "It must have 3 axes; is the batch axis missing"),
        ({"hidden": normal(1, 3, 768)}, "Axis 1 must be 2"),
        ({"hidden": np.array(["a"])}, r"is string\[1\], but the model takes float32"),
        ({"hidden": None}, "is None"),
        ({"hidden": [[1], [1, 2]]}, "is not an array"),
        ([normal(1, 2, 768)], "must map the inputs' names"),
    ],
)
def test_wrong_input(model, feed, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        load(model).run(None, feed)


def test_wrong_output_name(model):
    with pytest.raises(errors.InvalidArgument, match=r'no output "z"\. It gives "y"'):
        load(model).run(["z"], {"hidden": normal(1, 2, 768)})


def test_size_that_does_not_fit_is_traced_to_its_input(model, device):
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "width"
    session = load(model, device)
    with pytest.raises(errors.InvalidArgument) as caught:
        session.run(None, {"hidden": normal(1, 2, 512)})
    assert str(caught.value).splitlines()[:2] == [
        'MatMul "encoder/q_proj": cannot multiply float32[1,2,512] by float32[768,4].',
        'The 512 comes from axis 2 of input "hidden"; the model needs 768.',
    ]
    assert session.run(None, {"hidden": normal(1, 2, 768)})[0].shape == (1, 2, 4)


@pytest.mark.parametrize("index", [100, -101, 2**62])
def test_index_out_of_range(index, device):
    table = normal(100, 8)
    session = load(
        make_model("y = Gather(table, ids)", {"ids": ints([0, 0])}, {"table": table}), device
    )
    message = f'Gather "y": index {index} is out of range for an axis of size 100'
    for _ in range(2):
        with pytest.raises(errors.InvalidArgument, match=message):
            session.run(None, {"ids": ints([3, index])})
        np.testing.assert_array_equal(session.run(None, {"ids": ints([3, -1])})[0], table[[3, -1]])


def test_request_too_large_for_memory(device):
    session = load(
        make_model(
            "e = Expand(x, s) a = Exp(e) y = ReduceSum(a)", {"x": floats(0), "s": ints([1])}
        ),
        device,
    )
    with pytest.raises(errors.RuntimeException, match="memory"):
        session.run(None, {"x": floats(0), "s": ints([2**50])})
    assert session.run(None, {"x": floats(0), "s": ints([5])})[0] == 5


def test_all_unknown_operators_are_listed():
    body = "a = Frobnicate(x) b = Frobnicate(a) c = com.example.Relu(b) y = FusedAttention(c)"
    with pytest.raises(errors.NotImplemented) as caught:
        run(body, {"x": normal(2)})
    assert str(caught.value).splitlines()[1:] == [
        '  "Frobnicate" in node "a" and 1 more',
        '  "FusedAttention" in node "y"',
        '  "com.example.Relu" in node "c"',
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(nothing)", 'Relu "y": nothing defines "nothing"'),
        ("a = Relu(y) y = Relu(a)", "depends on its own output"),
        ("y = Relu(x) y = Neg(x)", 'the name "y" is defined twice'),
        ("a = Relu(x)", 'output "y": nothing defines "y"'),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Relu(x, x)", "takes at most 1"),
        ("y = Relu<slope = 1>(x)", 'it has no attribute "slope"'),
        ("y = Softmax<axis = 1.5>(x)", 'attribute "axis" has the wrong type'),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ("y = Add(x, n)", "its inputs are float32 and int64"),
        ("y = Sqrt(n)", "it takes floats, not int64"),
        ("y = Reshape(x, n)", r"cannot reshape float32\[2,3\] to \[5\]"),
        ("y = Transpose<perm = [0, 0]>(x)", "is not an order of 2 axes"),
        ("y = MatMul(x, x)", r"cannot multiply float32\[2,3\] by float32\[2,3\]"),
        ("y = Conv(x, x)", "it needs an input of"),
    ],
)
def test_invalid_graph(body, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        run(body, {"x": normal(2, 3)}, {"n": ints([5])})


def test_nodes_out_of_order_are_sorted():
    np.testing.assert_array_equal(run("y = Neg(a) a = Abs(x)", {"x": floats([-1, 2])}), [-1, -2])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it holds no graph"),
        (b"hello, world\n", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04\x00\x00\x08\x08", "export it to ONNX first"),
    ],
)
def test_file_that_is_no_model(tmp_path, contents, message):
    (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(errors.InvalidProtobuf, match=f'cannot load ".*m.onnx": .*{message}'):
        load(tmp_path / "m.onnx")


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(errors.NoSuchFile, match="No such file"):
        load(tmp_path / "absent.onnx")
    with pytest.raises(errors.NoSuchFile, match="it is a folder"):
        load(tmp_path)


def test_data_shorter_than_its_shape(model):
    model.graph.initializer[0].raw_data = b"\0" * 8
    with pytest.raises(errors.InvalidGraph, match=r'"w": float32\[768,4\] needs 12288 bytes'):
        load(model)


@pytest.fixture
def busy_model():
    body = """c = Conv<pads = [1, 1, 1, 1], strides = [1, 1], group = 1>(x, f)
              p = MaxPool<kernel_shape = [2, 2]>(c) r = Reshape(p, shape)
              t = Transpose<perm = [1, 0]>(r) s = Slice(t, start, end)
              g = Gather<axis = 1>(s, start)
              j = Concat<axis = 0>(g, g) m = Gemm<transB = 1>(j, j) n = Softmax<axis = -1>(m)
              a, b = Split<num_outputs = 2>(n) y = ReduceSum(a, start)"""
    inputs = {"x": normal(1, 1, 3, 3)}
    constants = {
        "f": normal(2, 1, 2, 2),
        "shape": ints([2, -1]),
        "start": ints([1]),
        "end": ints([4]),
    }
    return make_model(body, inputs, constants, shapes="free").SerializeToString(), inputs


def test_every_truncation_is_an_error(busy_model):
    whole, _ = busy_model
    for length in range(len(whole)):
        with pytest.raises(errors.Error):
            load(whole[:length])


def test_changed_bytes_never_crash(busy_model):
    whole, inputs = busy_model
    ran = 0
    for position, byte in enumerate(whole):
        for changed in {0, 1, 0x7F, 0xFF, byte ^ 1, byte ^ 2, byte ^ 0x80}:
            with contextlib.suppress(errors.Error):
                load(whole[:position] + bytes([changed]) + whole[position + 1 :]).run(None, inputs)
                ran += 1
    assert 0 < ran < 7 * len(whole)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "int8", "int32", "int64", "uint64", "bool"]
)
def test_tensor_stored_as_a_list(dtype):
    values = np.array([0, 1, -2, 100]).astype(dtype)
    model = make_model("y = Identity(c)", {})
    element_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("c", element_type, [4], values))
    np.testing.assert_array_equal(load(model).run(None, {})[0], values, strict=True)


def test_unsupported_element_type():
    model = make_model("y = Identity(c)", {})
    model.graph.initializer.append(TensorProto(name="c", data_type=99, raw_data=b"a"))
    with pytest.raises(errors.NotImplemented, match="element type number 99"):
        load(model)


class TestExternalData:
    @pytest.fixture
    def saved(self, model, tmp_path):
        self.weights = numpy_helper.to_array(model.graph.initializer[0])
        (tmp_path / "model").mkdir()
        path = tmp_path / "model" / "m.onnx"
        onnx.save(model, path, save_as_external_data=True, location="m.data")
        return path

    def assert_runs(self, path):
        hidden = normal(1, 2, 768)
        found = load(path).run(None, {"hidden": hidden})[0]
        np.testing.assert_allclose(found, hidden @ self.weights, atol=1e-3)

    def edit_entry(self, path, key, value):
        model = onnx.load(path, load_external_data=False)
        next(e for e in model.graph.initializer[0].external_data if e.key == key).value = value
        path.write_bytes(model.SerializeToString())

    def test_unaligned_offset(self, saved):
        data = saved.with_name("m.data")
        data.write_bytes(b"odd" + data.read_bytes())
        self.edit_entry(saved, "offset", "3")
        self.assert_runs(saved)

    def test_missing(self, saved):
        saved.with_name("m.data").unlink()
        with pytest.raises(errors.NoSuchFile, match=r'"w": cannot open ".*m\.data"'):
            load(saved)

    def test_cut_short(self, saved):
        saved.with_name("m.data").write_bytes(b"\0" * 100)
        with pytest.raises(errors.InvalidProtobuf, match="which has only 100"):
            load(saved)

    def test_outside_the_folder(self, saved):
        for location in ("../model/m.data", str(saved.with_name("m.data"))):
            self.edit_entry(saved, "location", location)
            with pytest.raises(errors.InvalidGraph, match="not inside the model's folder"):
                load(saved)

    def test_from_bytes(self, saved):
        with pytest.raises(errors.Error, match="load the model by its path"):
            load(saved.read_bytes())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "gpu"}, 'must be "cpu", "cuda" or "cuda:N"'),
        ({"providers": "CPUExecutionProvider"}, "must be a list"),
        ({"providers": [("CUDAExecutionProvider", {"use_tf32": "no"})]}, "must be 0 or 1"),
        ({"sess_options": tenon.SessionOptions(intra_op_num_threads=-1)}, "threads is -1"),
    ],
)
def test_wrong_option(model, arguments, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        tenon.InferenceSession(model.SerializeToString(), **arguments)


def test_unknown_instruction_set(model, monkeypatch):
    monkeypatch.setenv("TENON_ISA", "mmx")
    with pytest.raises(errors.InvalidArgument, match='TENON_ISA is "mmx"'):
        load(model)
