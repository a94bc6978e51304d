"""verify, profile and inspect."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from command import MISMATCH, tenon_command
from graphs import floats, make_model, normal

# Nothing in the graph shows that "second" passes 65504: only its inputs do.
OVERFLOW = """
    [first] a = MatMul(x, u) [gate] b = Tanh(a) [residual] c = Add(a, b)
    [second] d = MatMul(c, v) [positive] e = Relu(d)
    [third] f = MatMul(e, w) [last] y = Softmax(f)"""


pytestmark = pytest.mark.usefixtures("in_own_folder")


def save(body, feed, constants=None, file="model.onnx", **form):
    onnx.save(make_model(body, feed, constants, **form), file)


def plant_overflow(scale=100, dtype=np.float32):
    feed = {"x": (scale * normal(4, 16)).astype(dtype)}
    constants = {"u": normal(16, 16), "v": 200 * normal(16, 16), "w": normal(16, 16) / 10000}
    save(OVERFLOW, feed, {name: array.astype(dtype) for name, array in constants.items()})
    return feed


def test_verify_finds_an_overflow_in_mixed_precision(device):
    options = tenon.SessionOptions(precision="float16")
    report = tenon.verify("model.onnx", plant_overflow(), device=device, sess_options=options)
    assert (report.culprit.node.name, report.culprit.symptom) == ("second", "overflows")
    assert (
        report.culprit.rewrite
        == 'MatMul "second", Relu "positive" were fused into one MatMul in float16'
    )
    assert tenon.verify(
        "model.onnx", plant_overflow(0.01), device=device, sess_options=options
    ).passed


def test_verify_finds_an_overflow_in_a_converted_file():
    np.savez("x.npz", **plant_overflow())
    assert tenon_command("verify", "model.onnx", "-i", "x.npz").endswith("agree within 0.0001.\n")
    tenon.convert("model.onnx", "half.onnx", precision="float16")
    arguments = ["verify", "model.onnx", "--against", "half.onnx", "-i", "x.npz"]
    text = tenon_command(*arguments, status=MISMATCH)
    assert 'MatMul "second" is the first node that overflows.' in text
    assert "the conversion made it MatMul in float16" in text
    report = json.loads(tenon_command(*arguments, "--json", status=MISMATCH))
    assert (report["passed"], report["culprit"]["node"]["name"]) == (False, "second")


def test_verify_finds_an_overflow_in_a_float16_model():
    culprit = tenon.verify("model.onnx", plant_overflow(dtype=np.float16)).culprit
    assert (culprit.node.name, culprit.symptom) == ("second", "overflows")


def test_verify_finds_where_a_nan_starts_and_not_a_mask():
    body = "m = Where(keep, x, lowest) p = Softmax(m) s = Sub(p, one) [root] r = Sqrt(s) y = Neg(r)"
    constants = {"keep": np.array([True, False]), "lowest": floats(-np.inf), "one": floats(1)}
    save(body, {"x": normal(2)}, constants)
    culprit = tenon.verify("model.onnx").culprit
    assert (culprit.node.name, culprit.symptom) == ("root", "turns NaN")


def test_verify_finds_the_first_difference():
    body = "[one] a = MatMul(x, u) [two] b = MatMul(a, v) [three] y = Tanh(b)"
    feed, constants = {"x": normal(2, 8) / 10}, {"u": normal(8, 8), "v": normal(8, 8)}
    save(body, feed, constants)
    save(body, feed, constants | {"v": constants["v"] * floats(1.01)}, "other.onnx")
    culprit = tenon.verify("model.onnx", feed, against="other.onnx").culprit
    assert (culprit.node.name, culprit.symptom) == ("two", "differs")
    assert culprit.deviation.relative == pytest.approx(0.01, rel=1e-3)
    assert tenon.verify("model.onnx", feed, against="other.onnx", tolerance=0.02).passed


def test_verify_shares_no_kernel_with_what_it_checks():
    """Float32 sums lose the small term, whatever the graph's form. The reference's do not."""
    feed = {"x": floats([[1e8, *[1] * 62, -1e8]])}
    save("[sum] y = MatMul(x, w)", feed, {"w": np.ones((64, 64), np.float32)})
    options = tenon.SessionOptions()
    options.graph_optimization_level = tenon.GraphOptimizationLevel.ORT_DISABLE_ALL
    culprit = tenon.verify("model.onnx", feed, sess_options=options).culprit
    assert (culprit.node.name, culprit.symptom) == ("sum", "differs")


def test_verify_finds_a_flushed_weight_of_a_softmax():
    feed = {"x": floats([0, -70])}
    save("p = Softmax(x) [log] y = Log(p)", feed)
    assert tenon.verify("model.onnx", feed).passed
    flushing = "p = Softmax(x) k = Greater(p, tiny) q = Where(k, p, zero) y = Log(q)"
    save(flushing, feed, {"tiny": floats(1e-30), "zero": floats(0)}, "other.onnx")
    assert tenon.verify("model.onnx", feed, against="other.onnx").culprit.node.name == "log"


@pytest.mark.parametrize(("spike", "error"), [(1e8, 6), (1e6, 0.07)])
def test_verify_finds_a_wrong_element_beside_a_huge_one(spike, error):
    feed = {"x": np.ones((1, 16, 16, 16), np.float32)}
    feed["x"][..., 4, 4] = spike
    constants = {"w": np.full((16, 16, 3, 3), 1 / 144, np.float32)}
    save("[mean] y = Conv(x, w)", feed, constants)
    assert tenon.verify("model.onnx", feed).passed
    constants["spread"] = np.zeros((14, 14), np.float32)
    constants["spread"][5, 6] = error
    save("c = Conv(x, w) y = Add(c, spread)", feed, constants, "other.onnx")
    culprit = tenon.verify("model.onnx", feed, against="other.onnx").culprit
    assert (culprit.node.name, culprit.deviation.relative) == ("mean", pytest.approx(error, 1e-3))


RANKINGS = [
    "v, i = TopK(s, k) y = Gather(boxes, i)",
    "v, i = TopK(s, k) b = Gather(boxes, i) t = Add(v, v) u, y = TopK<largest = 0>(t, k)",
    "y = ArgMax<axis = 1>(s)",
]


@pytest.mark.parametrize("ranking", RANKINGS)
def test_verify_lets_near_ties_change_an_order(device, ranking):
    # Each score sums the same terms, in another order.
    generator = np.random.default_rng(0)
    terms = np.abs(normal(256))
    w = np.stack([generator.permutation(terms) for _ in range(200)], 1)
    feed = {"x": np.ones((3, 256), np.float32)}
    constants = {"w": w, "k": np.array([50]), "boxes": normal(200, 4)}
    save(f"s = MatMul(x, w) {ranking}", feed, constants)
    assert tenon.verify("model.onnx", feed, device=device).passed


def test_verify_finds_an_order_that_no_near_tie_explains():
    feed = {"x": normal(3, 256)}
    constants = {"w": normal(256, 200), "k": np.array([50]), "boxes": normal(200, 4)}
    body = "s = MatMul(x, w) [rank] v, i = TopK<largest = {}>(s, k) y = Gather(boxes, i)"
    save(body.format(1), feed, constants)
    save(body.format(0), feed, constants, "other.onnx")
    assert tenon.verify("model.onnx", feed, against="other.onnx").culprit.node.name == "rank"


def save_layers():
    body = "[conv] c = Conv(x, k) [relu] r = Relu(c) f = Flatten(r) [dense] y = MatMul(f, w)"
    constants = {"k": normal(8, 3, 3, 3), "w": normal(8 * 4 * 4, 10)}
    save(body, {"x": normal(1, 3, 6, 6)}, constants, shapes="batch")
    return 2 * 5 * 8 * 16 * 27, 2 * 5 * 128 * 10


def test_the_roofline_of_a_profile(device, tmp_path):
    """A large sum is bound by memory."""
    inputs = {"x": normal(1 << 24), "r": normal(1 << 24)}
    onnx.save(make_model("y = Add(x, r)", inputs), tmp_path / "sum.onnx")
    report = tenon.profile(tmp_path / "sum.onnx", inputs, runs=3, device=device)
    (work,) = report.nodes
    assert work.bytes == 12 << 24
    assert ("roofline" in str(report)) == (device == "cuda")
    assert 0 < work.roofline_share < 1 if device == "cuda" else work.roofline_share == 0


def test_profile(device):
    convolution, dense = save_layers()
    report = tenon.profile(
        "model.onnx", dims={"batch": 5}, runs=4, trace="trace.json", device=device
    )
    flops = {work.node.name: work.flops for work in report.nodes}
    assert (report.runs, flops["conv"], flops["dense"]) == (4, convolution, dense)
    kinds = {work.kernel: work for work in report.kinds}
    assert kinds["MatMul"].bytes >= 4 * (5 * 128 + 128 * 10 + 5 * 10)
    assert kinds["Conv"].gflops_per_second == pytest.approx(
        convolution / kinds["Conv"].seconds / 1e9
    )
    assert sum(work.share for work in report.nodes) == pytest.approx(1)
    assert 0 < sum(work.seconds for work in report.kinds) <= report.seconds
    assert 'Conv "conv"' in str(report)
    assert "dense" in json.dumps(json.loads(Path("trace.json").read_text()))


def test_inspect():
    flops = sum(save_layers())
    report = tenon.inspect("model.onnx", dims={"batch": 5})
    assert (report.parameters, report.inputs[0].shape) == (216 + 1280, ["batch", 3, 6, 6])
    assert [[node.name for node in fusion.nodes] for fusion in report.fusions] == [["conv", "relu"]]
    cost = report.cost
    assert (cost.flops, cost.weight_bytes, cost.is_complete) == (flops, 4 * report.parameters, True)
    least = 4 * 5 * (108 + 128 + 10)
    assert least <= cost.working_bytes
    assert tenon.inspect("model.onnx", dims={"batch": 5000}).cost.working_bytes > 1000 * least


def test_flops_of_a_recurrent_layer_and_of_attention():
    constants = {"w": normal(1, 12, 5), "r": normal(1, 12, 4)}
    save("y = GRU<hidden_size = 4>(x, w, r)", {"x": normal(7, 2, 5)}, constants)
    assert tenon.inspect("model.onnx").cost.flops == pytest.approx(2 * 14 * 12 * (5 + 4), rel=0.1)
    save("y = Attention(x, x, x)", {"x": normal(1, 2, 7, 8)}, opset=23)
    assert tenon.inspect("model.onnx").cost.flops == 2 * 2 * 2 * 7 * 7 * 8


def test_verify_passes_an_output_that_is_masked():
    save("y = Log(x)", {"x": floats([0, 1])})
    assert tenon.verify("model.onnx", {"x": floats([0, 1])}).passed


def test_inspect_says_what_it_cannot_count():
    save("n = NonZero(x) y = Neg(n)", {"x": normal(3)})
    assert "at least" in str(tenon.inspect("model.onnx"))
    save("y = Relu(x)", {"x": normal(3)}, shapes="unknown")
    assert tenon.inspect("model.onnx").cost is None
    assert tenon.inspect("model.onnx", shapes={"x": [7]}).cost.flops > 0


@pytest.mark.parametrize(
    "command", ["inspect", "verify", "profile --runs 1", "bench --runs 1", "run -o out"]
)
def test_names_stay_plain_text(command):
    name = '../\x1b[2J\x9b1m\u202e"\nforged'
    model = make_model("y = Relu(x)", {"x": normal(3)})
    node = model.graph.node[0]
    node.name = node.output[0] = model.graph.output[0].name = name
    node.input[0] = model.graph.input[0].name = name + "in"
    onnx.save(model, "model.onnx")
    np.save("x.npy", normal(3))
    arguments = [*command.split(), "model.onnx", "-i", "x.npy"]
    text = tenon_command(*arguments)
    assert all(line.isprintable() and not line.startswith("forged") for line in text.split("\n"))
    encoded = tenon_command(*arguments, "--json")
    assert encoded.isascii()
    assert repr(name)[1:-1] in repr(json.loads(encoded))
    assert all(path.name.isprintable() for path in Path("out").glob("*"))


def test_devices_as_json():
    assert json.loads(tenon_command("devices", "--json"))["devices"][0]["name"] == "cpu"
