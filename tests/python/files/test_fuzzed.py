"""Small files of the kinds that have shown a fault. Each gives an error, or its right value."""

import copy
import io
import json
import zipfile

import numpy as np
import onnx
import pytest

import tenon
from graphs import floats, ints, load, make_model, normal
from tenon import errors
from tenon.training import Trainer

LEAST, MOST = -(2**63), 2**63 - 1


def outcome(body, inputs, opset=20, outputs="y", fed=True, optimize=True):
    feed, constants = (inputs, {}) if fed else ({}, inputs)
    model = make_model(body, feed, constants, outputs, opset, "free")
    for domain, version in [("com.microsoft", 1), ("ai.onnx.ml", 3), ("ai.tenon", 1)]:
        model.opset_import.add(domain=domain, version=version)
    return load(model, optimize=optimize).run(None, feed)[0]


REFUSED = [
    (
        f"y = Add<axis = {LEAST}, broadcast = 1>(x, b)",
        {"x": normal(2, 3), "b": normal(3)},
        6,
        "out of range for any tensor",
    ),
    (
        f'y = LpPool<auto_pad = "SAME_LOWER", kernel_shape = [{2**30}, {2**30}]>(x)',
        {"x": normal(1, 1, 4, 4)},
        20,
        "is too large for its input",
    ),
    ("y = Expand(x, s)", {"x": floats(1), "s": ints([0, 2**60])}, 20, "may have 2\\^52 elements"),
    ("y = ReduceMax(x)", {"x": np.empty((2, 0), object)}, 20, "cannot compute in string"),
    (
        f"y = ai.tenon.Dropout<ratio = 0.5, site = {MOST}>(x, seed)",
        {"x": normal(2, 3), "seed": ints(7)},
        20,
        "does not fit in 64 bits",
    ),
    (
        'y = ai.tenon.Attention<scale = 1.0, ratio = -0.5, site = 0>(x, x, x, "", seed)',
        {"x": normal(1, 1, 2, 4), "seed": ints(7)},
        20,
        "must be from 0 to 1",
    ),
    (
        "y = BatchNormalization<training_mode = 1>(x, s, s, s, s)",
        {"x": normal(3, 1, 2), "s": normal(5)},
        20,
        "scale must have the shape",
    ),
    (
        "y = ai.tenon.Attention<scale = 1.0>(x, x, x)",
        {"x": normal(1, 1, 3, 0)},
        20,
        "head size above 0",
    ),
]


@pytest.mark.parametrize("fed", [True, False])
@pytest.mark.parametrize(("body", "inputs", "opset", "message"), REFUSED)
def test_refused(body, inputs, opset, message, fed):
    with pytest.raises(errors.Error, match=f'"y": .*{message}'):
        outcome(body, inputs, opset, fed=fed)


def test_batch_norm_does_not_spread_one_channel():
    inputs = {"x": normal(3, 1, 2), "s": normal(5)}
    with pytest.raises(errors.Error, match=r"scale must have the shape \[1\]"):
        outcome("y = BatchNormalization(x, s, s, s, s)", inputs, fed=False)


def test_empty_constant_with_an_endless_axis():
    model = make_model("y = com.microsoft.CDist(x, x)", {}, {"x": normal(2, 0)})
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.initializer[0].dims[0] = MOST
    with pytest.raises(errors.Error, match=r'"x": .*may have 2\^52 elements'):
        load(model)


@pytest.mark.parametrize(
    "body", ["a = Neg(x) a = Neg(x) y = Abs(a)", "a = Identity(x) x = Neg(w) y = Abs(a)"]
)
def test_converting_a_name_that_is_defined_twice(body, tmp_path):
    onnx.save(make_model(body, {"x": normal(2)}, {"w": normal(2)}), tmp_path / "in.onnx")
    with pytest.raises(errors.InvalidGraph, match="is defined twice"):
        tenon.convert(tmp_path / "in.onnx", tmp_path / "out.onnx")


def test_condition_that_picks_nothing_from_an_empty_tensor():
    inputs = {"x": normal(0, 2), "keep": np.array([False, False])}
    assert outcome("y = Compress<axis = 0>(x, keep)", inputs).shape == (0, 2)


@pytest.mark.parametrize("shift", range(8))
def test_folding_reads_unaligned_indices(shift):
    constants = {"x": normal(1, 1, 600, 2), "c": normal(3, 1), "p": ints([[0, 1, 2] * 200])}
    model = make_model("y = RotaryEmbedding(x, c, c, p)", {}, constants, opset=23)
    expected = load(model, optimize=False).run(None, {})[0]
    model.producer_name = "p" * (shift + 1)
    np.testing.assert_allclose(load(model).run(None, {})[0], expected, atol=1e-5)


@pytest.fixture
def linear_model(tmp_path):
    onnx.save(make_model("y = MatMul(x, w)", {"x": normal(2, 2)}, {"w": normal(2, 2)}),
              tmp_path / "m.onnx")  # fmt: skip
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(("name", "message"), [("x", "two arrays named"), ("z", "overlaps")])
def test_npz_whose_members_are_one(linear_model, name, message):
    array = io.BytesIO()
    np.save(array, normal(40, 40) if name == "z" else normal(2))
    path = linear_model.with_name("x.npz")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", array.getvalue())
        archive.filelist.append(copy.copy(archive.filelist[0]))
        archive.filelist[1].filename = f"{name}.npy"
    with pytest.raises(errors.Error, match=message):
        tenon.read_inputs(linear_model, path)


def test_npy_of_too_many_axes(linear_model):
    header = str({"descr": "<f4", "fortran_order": True, "shape": (1,) * 33}).encode()
    path = linear_model.with_name("x.npy")
    path.write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(4))
    with pytest.raises(errors.Error, match="it has 33 axes"):
        tenon.read_inputs(linear_model, path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [1e300]}, "not a list of sizes"),
        ({"shape": [2**63]}, "not a list of sizes"),
        ({"data_offsets": [-16, 0]}, "not a list of sizes"),
        ({"data_offsets": [16]}, "size is wrong"),
        ({"shape": [2**40, 2**40]}, "does not fit in 64 bits"),
        ({}, "overlaps another"),
    ],
)
def test_checkpoint_with_a_senseless_header(linear_model, change, message):
    entry = {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]}
    header = json.dumps({"a": entry | change, "b": entry}).encode()
    path = linear_model.with_name("checkpoint")
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(16))
    with pytest.raises(errors.Error, match=f"cannot load the checkpoint .*{message}"):
        Trainer(linear_model).load_checkpoint(path)
