"""Training without PyTorch: the losses, the optimisers, checkpoints and export."""

import json
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import assert_close, floats, ints, load, make_model, normal
from tenon import errors
from tenon.training import SGD, AdamW, Trainer

NETWORK = """h = Gemm<transB = 1>(x, w1, b1) a = Gelu(h) n = LayerNormalization(a, gain)
             d = Dropout(n, ratio, trains) y = MatMul(d, w2)"""
#: More than fit a row of 16-byte pieces, and enough for the GPU to pad.
CLASSES = 259


def save(folder, body, constants, x=None, outputs="y"):
    path = folder / "model.onnx"
    onnx.save(
        make_model(
            body, {"x": normal(1, 6) if x is None else x}, constants, outputs, shapes="batch"
        ),
        path,
    )
    return path


@pytest.fixture
def network(tmp_path):
    weights = {
        "w1": normal(32, 6),
        "b1": normal(32),
        "gain": normal(32),
        "w2": normal(32, CLASSES) / 8,
    }
    return save(tmp_path, NETWORK, {**weights, "ratio": floats(0.2), "trains": np.array(True)})


def batch(step):
    x = np.random.default_rng(step).standard_normal((16 + step % 3, 6)).astype(np.float32)
    return {"x": x, "target": x.argmax(1)}


def log_softmax(scores):
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


@pytest.mark.parametrize(
    "loss", ["cross_entropy", "binary_cross_entropy", "mean_squared_error", "given"]
)
def test_each_loss_and_its_gradient(loss, tmp_path, device):
    x, w = normal(2, 5, 6).astype(float), normal(6, CLASSES).astype(float)
    y = x @ w
    target = np.abs(np.sin(normal(*y.shape))).astype(float)
    if loss == "cross_entropy":
        target = ints([[0, 258, -100, 7, 7], [-100, 1, 2, 3, 4]])
        wanted = target[..., None] == np.arange(CLASSES)
        expected = -log_softmax(y)[wanted].mean()
        slopes = (np.exp(log_softmax(y)) - wanted) * (target >= 0)[..., None] / wanted.sum()
    elif loss == "binary_cross_entropy":
        expected = (np.logaddexp(0, y) - y * target).mean()
        slopes = (1 / (1 + np.exp(-y)) - target) / y.size
    elif loss == "mean_squared_error":
        expected, slopes = ((y - target) ** 2).mean(), 2 * (y - target) / y.size
    else:
        expected, slopes = y.mean(), np.full(y.shape, 1 / y.size)
    trainer = Trainer(save(tmp_path, "y = MatMul(x, w)", {"w": w}, x), loss, SGD(1), device=device)
    inputs = {"x": x} if loss == "given" else {"x": x, "target": target}
    assert trainer.step(inputs) == pytest.approx(expected, 1e-12)
    assert_close(w - trainer.weights()["w"], np.einsum("abi,abj->ij", x, slopes), 1e-10)


def next_value(optimizer, state, weight, gradient, step, rate):
    if isinstance(optimizer, SGD):
        gradient = gradient + optimizer.weight_decay * weight
        state["v"] = optimizer.momentum * state.get("v", 0) + gradient
        ahead = gradient + optimizer.momentum * state["v"]
        return weight - rate * (ahead if optimizer.nesterov else state["v"])
    state["m"] = optimizer.beta1 * state.get("m", 0) + (1 - optimizer.beta1) * gradient
    state["v"] = optimizer.beta2 * state.get("v", 0) + (1 - optimizer.beta2) * gradient**2
    root = np.sqrt(state["v"] / (1 - optimizer.beta2**step)) + optimizer.epsilon
    direction = state["m"] / (1 - optimizer.beta1**step) / root
    return weight * (1 - rate * optimizer.weight_decay) - rate * direction


@pytest.mark.parametrize(
    "optimizer",
    [SGD(), SGD(0, 0.9, 0.1), SGD(0, 0.5, 0.1, True), AdamW(), AdamW(0, 0.5, 0.7, 0.1, 0.3)],
    ids=str,
)
def test_optimizers_follow_their_formulas(optimizer, tmp_path, device):
    """Each weight's gradient is the other weight, which the same step overwrites."""
    a, b = normal(2, 700).astype(float)
    body = "p = Mul(a, b) s = ReduceSum(p) y = Add(s, x)"
    trainer = Trainer(
        save(tmp_path, body, {"a": a, "b": b}, np.zeros(1)), "given", optimizer, device=device
    )
    states = {}, {}
    for step in range(1, 6):
        trainer.learning_rate = rate = 0.1 / step
        trainer.step({"x": np.zeros(1)})
        a, b = (
            next_value(optimizer, states[0], a, b, step, rate),
            next_value(optimizer, states[1], b, a, step, rate),
        )
    assert trainer.step_count == 5
    assert_close(trainer.weights()["a"], a, 1e-12)
    assert_close(trainer.weights()["b"], b, 1e-12)


def test_it_learns_and_exports_what_it_has_learnt(network, device):
    trainer = Trainer(network, optimizer=AdamW(0.03), weights=["w1", "w2"], device=device)
    before = {each.name: each for each in onnx.load(network).graph.initializer}
    for step in range(200):
        trainer.step(batch(step))
    trainer.export_model(network)
    trainer.export_model(network)
    exported = onnx.load(network)
    for each in exported.graph.initializer:
        expected = trainer.weights().get(each.name, onnx.numpy_helper.to_array(before[each.name]))
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(each), expected)
    x = normal(500, 6)
    assert (load(exported).run(None, {"x": x})[0].argmax(1) == x.argmax(1)).mean() > 0.75


def test_statistics_and_unused_weights_are_left_alone(tmp_path):
    constants = {name: 1 + normal(6) ** 2 for name in ("s", "b", "m", "v", "other")}
    path = save(
        tmp_path,
        "y = BatchNormalization(x, s, b, m, v) z = Add(x, other)",
        constants,
        outputs="y z",
    )
    assert sorted(Trainer(path).weights()) == ["b", "s"]
    assert sorted(Trainer(path, output="z").weights()) == ["other"]
    with pytest.raises(errors.InvalidArgument, match='does not depend on "other"'):
        Trainer(path, weights=["other"])


def train(model, checkpoint, device, steps=60):
    trainer = Trainer(model, seed=5, device=device)
    if checkpoint.exists():
        trainer.load_checkpoint(checkpoint)
    while trainer.step_count < steps:
        trainer.step(batch(trainer.step_count))
        trainer.learning_rate *= 0.99
        trainer.save_checkpoint(checkpoint)
        print(trainer.step_count, flush=True)
    return trainer.weights()


def test_a_killed_run_resumes_to_the_same_weights(network, tmp_path, device):
    checkpoint = tmp_path / "killed.safetensors"
    # It goes on for ever, so that the kill always finds it at work.
    call = f"train({str(network)!r}, Path({str(checkpoint)!r}), {device!r}, 10**9)"
    code = f"from test_trainer import *; {call}"
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    for _ in range(2):
        with subprocess.Popen(
            [sys.executable, "-c", code], stdout=subprocess.PIPE, env=environment
        ) as child:
            for _ in range(7):
                child.stdout.readline()
            child.kill()
        assert child.returncode == -signal.SIGKILL
    reached = int(read_checkpoint(checkpoint)[0]["__metadata__"]["step"])
    assert reached >= 14
    resumed = train(network, checkpoint, device, reached + 10)
    alone = train(network, tmp_path / "alone.safetensors", device, reached + 10)
    for name, weight in alone.items():
        np.testing.assert_array_equal(resumed[name], weight)


def read_checkpoint(path):
    contents = path.read_bytes()
    (length,) = struct.unpack("<Q", contents[:8])
    return json.loads(contents[8 : 8 + length]), contents[8 + length :]


@pytest.mark.models
def test_the_safetensors_package_reads_a_checkpoint(network, tmp_path):
    from safetensors.numpy import load_file

    weights = train(network, tmp_path / "c", "cpu", 2)
    np.testing.assert_array_equal(load_file(tmp_path / "c")["w1"], weights["w1"])


def test_a_bad_checkpoint_changes_nothing(network, tmp_path):
    path = tmp_path / "c"
    train(network, path, "cpu", 2)
    good = path.read_bytes()
    trainer = Trainer(network)
    before = trainer.weights()
    for contents, error, message in [
        (good[:-1], errors.InvalidProtobuf, "cut short"),
        (b"", errors.Error, "cannot load the checkpoint"),
        (good.replace(b'"shape"', b'"shope"'), errors.InvalidProtobuf, "header is damaged"),
        (good.replace(b'version":"1"', b'version":"2"'), errors.NotImplemented, "has version 2"),
        (good.replace(b'"step":"2"', b'"step":"-"'), errors.InvalidProtobuf, "its step"),
        (good.replace(b'"w2"', b'"w3"'), errors.InvalidArgument, 'lacks "w2"'),
    ]:
        path.write_bytes(contents)
        with pytest.raises(error, match=message):
            trainer.load_checkpoint(path)
    path.write_bytes(good)
    with pytest.raises(errors.InvalidArgument, match="another model or optimiser"):
        Trainer(network, optimizer=SGD()).load_checkpoint(path)
    assert trainer.step_count == 0
    np.testing.assert_equal(trainer.weights(), before)


def test_a_bad_step_changes_nothing(network, device):
    trainer = Trainer(network, device=device)
    before = trainer.weights()
    x = normal(2, 6)
    for inputs, message in [
        ({"x": x}, '"target"'),
        ({"x": x, "target": ints([1, 2, 3])}, 'loss against "target".*cannot reshape'),
        ({"x": x, "target": ints([1, CLASSES])}, "index 259 is out of range"),
        ({"x": x, "target": floats([1, 2])}, "int64"),
        ({"x": normal(2, 5), "target": ints([1, 2])}, '"x"'),
    ]:
        with pytest.raises(errors.InvalidArgument, match=message):
            trainer.step(inputs)
    np.testing.assert_equal(trainer.weights(), before)
    assert np.isfinite(trainer.step({"x": x, "target": ints([1, 2])}))


def test_what_cannot_be_trained_is_refused_at_once(network, tmp_path):
    with pytest.raises(errors.InvalidArgument, match='no float32 or float64 initialiser "w9"'):
        Trainer(network, weights=["w9"])
    with pytest.raises(errors.InvalidArgument, match="beta1 is 1"):
        Trainer(network, optimizer=AdamW(beta1=1))
    trainer = Trainer(network)
    path = save(tmp_path, "p = Mul(x, w) h = GlobalLpPool(p) y = LogCumSumExp(h)", {"w": normal(6)})
    with pytest.raises(errors.Fail, match="has changed since it was loaded"):
        trainer.export_model(tmp_path / "other.onnx")
    with pytest.raises(errors.NotImplemented, match=r"GlobalLpPool.*\n.*LogCumSumExp"):
        Trainer(path)
    path = save(tmp_path, "r = RandomNormalLike(x) y = Mul(r, w)", {"w": normal(6)})
    with pytest.raises(errors.NotImplemented, match='RandomNormalLike "r" runs on the host'):
        Trainer(path)
