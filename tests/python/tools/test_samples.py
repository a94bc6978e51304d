"""The samples that the command takes, and the sizes that it makes up."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from command import COMMAND, tenon_command
from graphs import ints, make_model, normal
from microsoft_graphs import int32, model_of

pytestmark = pytest.mark.usefixtures("in_own_folder")


def with_warnings(*arguments):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=True)
    return result.stdout, result.stderr


@pytest.fixture
def samples():
    feed = {"x": normal(4, 32), "shift": normal(4, 32)}
    body = "h = Add(x, shift) p = MatMul(h, w) t = Transpose(p) y = MatMul(p, t)"
    onnx.save(make_model(body, feed, {"w": normal(32, 16)}), "model.onnx")
    Path("set/deeper").mkdir(parents=True)
    files = []
    for index, folder in enumerate(["set", "set", "set/deeper"]):
        arrays = {name: normal(4, 32) * (1 + index / 4) for name in feed}
        files.append(f"{folder}/{index}.npz")
        np.savez(files[-1], **arrays)
        for name, array in arrays.items():
            np.save(f"{name}_{index}.npy", array)
    Path("set/notes.md").write_text("No sample.")
    Path("set/._0.npz").write_text("What macOS leaves beside a file.")
    return files


@pytest.mark.parametrize(
    "given", [["set"], ["set/*.npz", "s?t/*/*"], ["x=x_*.npy", "shift=shift_*.npy"]]
)
def test_a_folder_or_a_pattern_calibrates_as_its_files_do(given, samples):
    def converted(paths):
        options = [part for path in paths for part in ("--calibrate", path)]
        tenon_command("convert", "model.onnx", "out.onnx", "--int8", *options)
        return Path("out.onnx").read_bytes()

    assert converted(given) == converted(samples) != converted(samples[:2])


def test_a_folder_in_python(samples):
    tenon.convert("model.onnx", "a.onnx", quantize="int8", calibrate="set")
    tenon.convert("model.onnx", "b.onnx", quantize="int8", calibrate=samples)
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


def test_no_samples_are_an_error(samples):
    error = tenon_command(
        "convert", "model.onnx", "out.onnx", "--int8", "--calibrate", "set/*.png", status=1
    )
    assert "gives no samples" in error


def test_a_sample_in_a_folder_is_never_replaced(samples):
    before = Path(samples[0]).read_bytes()
    tenon_command("convert", "model.onnx", samples[0], "--int8", "--calibrate", "set", status=1)
    assert Path(samples[0]).read_bytes() == before


def test_what_stays_in_float_is_listed(samples):
    assert "Left in float (1)\n  MatMul  1" in tenon_command(
        "convert", "model.onnx", "out.onnx", "--int8"
    )
    assert tenon.convert("model.onnx", "out.onnx", quantize="int8").left_in_float == {"MatMul": 1}


@pytest.mark.parametrize("option", ["--input", "--calibrate"])
def test_damage_is_a_warning(option):
    """One large channel, which the weights ignore, takes the range of the others."""
    x, w = normal(16, 32), normal(32, 16)
    x[:, 0] *= 80
    w[0] = 0
    onnx.save(make_model("y = MatMul(x, w)", {"x": x}, {"w": w}), "model.onnx")
    np.save("x.npy", x)
    _, warning = with_warnings("convert", "model.onnx", "out.onnx", "--int8", option, "x.npy")
    assert 'int8 damages output "y"' in warning


@pytest.mark.parametrize("command", ["bench", "profile", "verify"])
def test_made_up_sizes_that_fail_or_mislead(command):
    runs = [] if command == "verify" else ["--runs", "1"]
    feed = {"x": normal(2, 8)}
    onnx.save(
        make_model("y = Reshape(x, s)", feed, {"s": ints([-1, 4])}, shapes="free"), "fails.onnx"
    )
    onnx.save(make_model("y = Relu(x)", feed, shapes="free"), "misleads.onnx")
    for message in (
        tenon_command(command, "fails.onnx", *runs, status=1),
        with_warnings(command, "misleads.onnx", *runs)[1],
    ):
        assert all(word in message for word in ('"x_1"', "--dim", "--shape"))
    tenon_command(command, "misleads.onnx", "--dim", "x_1=8", *runs)


def test_a_decoder_gets_its_head_size():
    """onnxruntime-genai's builder leaves that axis of the cache free."""
    feed = {"q": normal(1, 1, 64), "k": normal(1, 1, 32), "v": normal(1, 1, 32)}
    feed |= {"pk": normal(1, 2, 1, 16), "pv": normal(1, 2, 1, 16)}
    body = (
        "y, a, b = ms.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, k, v, pk, pv, l, t)"
    )
    model = model_of(body, feed, {"l": int32([1]), "t": int32(2)})
    for cache in model.graph.input[3:]:
        cache.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(model, "model.onnx")
    assert "pk  float32[1,2,1,16]" in tenon_command("bench", "model.onnx", "--runs", 1)


def test_a_profile_states_its_threads(samples):
    report = tenon_command("profile", "model.onnx", "--threads", 1, "--runs", 1, "--json")
    assert ", 1 thread(s)" in json.loads(report)["device"]
