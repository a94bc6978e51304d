"""The files of `tenon convert`: whole or absent, and written in little memory."""

import json
import os
import pty
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from command import COMMAND, tenon_command
from graphs import assert_close, load, make_model, normal
from zoo.large_models import run_measured, write_chain

X = {"x": np.ones((1, 256), np.float32)}


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    constants = {"v": normal(256, 256), "w": normal(256, 256)}
    model = make_model("p = MatMul(x, v) y = MatMul(p, w)", X, constants)
    onnx.save(model, "in.onnx", save_as_external_data=True, location="in.data")
    return load("in.onnx").run(None, X)[0]


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_the_last_line_says_what_was_written():
    np.save("x.npy", X["x"])
    lines = tenon_command("convert", "in.onnx", "out.onnx", "--fp16", "-i", "x.npy").splitlines()
    assert lines[-2].split()[:2] == ["y", "relative"]
    assert lines[-1] == "Wrote out.onnx (262 kB)"
    report = json.loads(
        tenon_command(*["convert", "in.onnx", "b.onnx", "--external-data", "b.bin", "--json"])
    )
    assert (report["bytes"], report["data_bytes"]) == (
        Path("b.onnx").stat().st_size,
        2 * 4 * 256**2,
    )


def test_a_terminal_gets_a_progress_bar():
    terminal, own_end = pty.openpty()
    subprocess.run([*COMMAND, "convert", "in.onnx", "out.onnx"], stderr=own_end, check=True)
    os.close(own_end)
    assert b"writing [" + b"#" * 30 + b"] 100%" in os.read(terminal, 10000)
    os.close(terminal)


def test_a_model_replaces_itself_and_its_data(expected):
    tenon.convert("in.onnx", "in.onnx", precision="float16", external_data="in.data")
    assert {name: len(data) // 1000 for name, data in contents().items()} == {
        "in.onnx": 0,
        "in.data": 262,
    }
    assert_close(load(onnx.load("in.onnx")).run(None, X)[0], expected, 2e-3)


@pytest.mark.parametrize(
    "arguments", ["in.data", "out.onnx --external-data in.data", ".", "no/out.onnx"]
)
def test_places_that_cannot_be_written(arguments):
    before = contents()
    assert "cannot write" in tenon_command("convert", "in.onnx", *arguments.split(), status=1)
    assert contents() == before


@pytest.mark.parametrize("data", [[], ["--external-data", "out.data"]])
def test_a_full_disk_leaves_the_old_files(data):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    tenon_command("convert", "in.onnx", "out.onnx", "--fp16", *data)
    before = contents()
    error = tenon_command("convert", "in.onnx", "out.onnx", *data, status=1, preexec_fn=limit_files)
    assert "File too large" in error
    assert contents() == before


@pytest.mark.parametrize("data", ["", "out.data"])
def test_a_kill_at_any_point_leaves_the_old_files(data):
    steps = []
    options = {"precision": "float16", "external_data": data}
    tenon.convert("in.onnx", "out.onnx", **options, progress=lambda *step: steps.append(step))
    before = contents()
    script = f"""if True:
        import os, sys, tenon
        for fatal in range({len(steps)}):
            if os.fork() == 0:
                left = iter(range(fatal, -1, -1))
                tenon.convert("in.onnx", "out.onnx", external_data={data!r},
                              progress=lambda *_: next(left) or os.kill(os.getpid(), 9))
                os._exit(0)
            assert os.wait()[1] == 9"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert contents() == before


def test_progress_may_stop_the_work():
    def stop(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tenon.convert("in.onnx", "out.onnx", progress=stop)
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("flag", ["--fp16", "--int8", "--int4"])
def test_memory_does_not_follow_the_model(flag):
    write_chain(Path("large.onnx"), layers=48, width=1024)
    _, peak = run_measured([*COMMAND, "convert", "large.onnx", "out.onnx", flag])
    assert peak < Path("large.onnx.data").stat().st_size / 3


@pytest.mark.models
def test_data_above_two_gigabytes_goes_beside_the_model(tmp_path):
    write_chain(Path("large.onnx"), layers=75, width=4096)
    _, peak = run_measured([*COMMAND, "convert", "large.onnx", "out.onnx", "--fp16"])
    print(f"\n5 GB to float16: {peak / 1e6:.0f} MB at most")
    assert peak < 400e6
    assert Path("out.onnx.data").stat().st_size == 75 * 2 * 4096**2
    onnx.checker.check_model("out.onnx", full_check=True)
    x = normal(1, 4096)
    assert_close(load("out.onnx").run(None, {"x": x})[0], np.roll(x, 75, 1), 1e-3)
    for path in tmp_path.iterdir():
        path.unlink()


def test_damaged_models_get_an_error():
    whole = onnx.load("in.onnx").SerializeToString()
    for size in (0, 20, len(whole) // 2, len(whole) - 3):
        Path("cut.onnx").write_bytes(whole[:size])
        with pytest.raises(tenon.errors.InvalidProtobuf, match="cannot load"):
            tenon.convert("cut.onnx", "out.onnx")
    onnx.save(make_model("y = Add(x, absent)", X), "bad.onnx")
    with pytest.raises(tenon.errors.InvalidGraph, match='nothing defines "absent"'):
        tenon.convert("bad.onnx", "out.onnx")
