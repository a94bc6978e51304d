"""The `tenon` command, as the package installs it."""

import os

import numpy as np
import onnx
import pytest

from command import tenon_command as tenon
from graphs import assert_close, make_model, normal


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, w = normal(3, 5), normal(5, 4)
    model = make_model("p = MatMul(x, w) y = Relu(p)", {"x": x}, {"w": w}, shapes="batch")
    onnx.save(model, "model.onnx")
    np.save("x.npy", x)
    return np.maximum(x @ w, 0)


def test_run(files, device):
    output = tenon(
        "run",
        "model.onnx",
        "--input",
        "x=x.npy",
        "--output-dir",
        "out/new",
        "--device",
        device,
        "--no-tf32",
    )
    assert output == "y  float32[3,4]  out/new/y.npy\n"
    assert_close(np.load("out/new/y.npy"), files)


def test_only_input_needs_no_name():
    assert tenon("run", "-i", "x.npy", "model.onnx").startswith("y  float32[3,4]\n")


@pytest.mark.parametrize(
    "array",
    [
        np.float64(2.5),
        np.arange(6, dtype=">i4").reshape(2, 3),
        np.asfortranarray(np.arange(24, dtype=np.float16).reshape(2, 3, 4)),
        np.array([True, False]),
        np.zeros((0, 3), np.uint8),
        np.array([1 + 2j, -3j], ">c8"),
        np.array([["a", ""], ["é€", "😀 z"]], ">U3").T,
    ],
)
def test_npy_round_trip(array):
    native = np.asarray(array, array.dtype.newbyteorder("="))
    onnx.save(make_model("y = Identity(x)", {"x": native}), "same.onnx")
    np.save("in.npy", array)
    tenon("run", "same.onnx", "-i", "x=in.npy", "-o", ".")
    np.testing.assert_array_equal(np.load("y.npy"), native, strict=True)


def test_output_names_stay_inside_the_folder():
    model = make_model("a = Neg(x) b = Abs(x)", {"x": normal(3, 5)}, outputs="a b")
    for node, output, name in zip(
        model.graph.node, model.graph.output, ["../a/b", "..\x1ba:b"], strict=True
    ):
        node.output[0] = output.name = name
    onnx.save(model, "names.onnx")
    assert "\x1b" not in tenon("run", "names.onnx", "-i", "x.npy", "-o", "out")
    assert sorted(os.listdir("out")) == ["_.._a_b.npy", "_.._a_b_2.npy"]


def test_bench(device):
    output = tenon("bench", "model.onnx", "--dim", "batch=7", "--runs", 3, "--device", device)
    assert "x  float32[7,5]" in output
    assert "ms over 3 runs" in output
    assert "float32[2,5]" in tenon("bench", "model.onnx", "--shape", "x=2x5", "--runs", 1)


def test_inspect():
    lines = [" ".join(line.split()) for line in tenon("inspect", "model.onnx").splitlines()]
    assert lines[4:] == [
        "parameters 20",
        *["Inputs", "x float32[batch,5]", "Outputs", "y float32[batch,4]"],
        *["One run on the CPU", "inputs x float32[1,5]", "arithmetic 40 FLOP"],
        "peak memory 116 B, of which 80 B are weights",
        *["Nodes in the file (2)", "MatMul 1", "Relu 1", "Fused (1)", "1 MatMul = MatMul Relu"],
        *["Nodes that run (1)", "MatMul 1"],
    ]


def test_inspect_for_the_gpu_needs_no_card():
    def last_lines(count):
        hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        output = tenon("inspect", "model.onnx", "--device", "cuda", env=hidden)
        return [" ".join(line.split()) for line in output.splitlines()[-count:]]

    assert last_lines(2) == [
        "MatMul 1",
        "No node runs on the host, other than shape arithmetic and work on strings.",
    ]
    onnx.save(make_model("r = Relu(x) [where] y = Det(r)", {"x": normal(4, 4)}), "model.onnx")
    assert last_lines(2) == [
        "Nodes that run on the host (1)",
        'Det "where" it has no GPU kernel',
    ]


def test_devices_follow_the_affinity_mask_and_the_chosen_instruction_set():
    one_core = {min(os.sched_getaffinity(0))}
    output = tenon(
        "devices",
        env=os.environ | {"TENON_ISA": "baseline"},
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert output.splitlines()[0].endswith(", 1 thread(s), baseline")


@pytest.mark.usefixtures("gpu")
def test_devices_lists_the_card():
    assert tenon("devices").splitlines()[1].startswith("cuda:0  NVIDIA")


@pytest.mark.usefixtures("no_gpu")
def test_without_a_gpu():
    assert "cuda    not usable: " in tenon("devices")
    message = tenon("run", "model.onnx", "-i", "x.npy", "--device", "cuda", status=1)
    assert message.startswith("tenon: cannot use the GPU: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.onnx", 'cannot open "absent.onnx": No such file'),
        ("inspect x.npy", 'cannot load "x.npy"'),
        ("run model.onnx", 'input "x" is missing'),
        ("run model.onnx -i z=x.npy", 'the model has no input "z"'),
        ("run model.onnx -i x=absent.npy", 'cannot open "absent.npy"'),
        ("run model.onnx -i x=model.onnx", "it is not a .npy file"),
        ("run model.onnx -i x=short.npy", "it is cut short"),
        ("run model.onnx -i x=words.npy", "its elements are not"),
        ("run model.onnx -i x=double.npy", "Convert it to float32"),
        ("run model.onnx -i x.npy -i x.npy", "is given twice"),
        ("run model.onnx -i x.npy -o x.npy", "cannot create the folder"),
        ("bench model.onnx --shape x=2x6", "Axis 1 must be 5"),
        ("bench model.onnx --shape x=2xx", "cannot read the sizes"),
        ("bench model.onnx --dim length=4", "the name of a free axis"),
    ],
)
def test_failure_is_one_clear_line(arguments, message, tmp_path):
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])
    np.save("words.npy", np.array(["a"], object))
    np.save("double.npy", np.zeros((3, 5)))
    (line,) = tenon(*arguments.split(), status=1).splitlines()
    assert line.startswith("tenon: ")
    assert message in line


@pytest.mark.parametrize("arguments", ["", "fly", "run", "run model.onnx --device tpu"])
def test_wrong_usage(arguments):
    assert "help" in tenon(*arguments.split(), status=2)
