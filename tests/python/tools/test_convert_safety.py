"""`convert` harms no file that it was not told to replace."""

import os
import shutil
import stat
import subprocess
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from command import COMMAND, tenon_command
from graphs import assert_close, floats, load, make_model, normal

X = {"x": np.ones((1, 64), np.float32)}

#: Kills the process just before its n-th change to a folder.
KILLER = """
#include <dlfcn.h>
int raise(int);
#include <stdlib.h>
static void count_down(void) {
  static int calls;
  if (++calls == atoi(getenv("FATAL_CALL"))) raise(9);
}
#define GUARD(name) int name(long a, long b, long c, long d, long e) { \\
  count_down(); \\
  return ((int (*)(long, long, long, long, long))dlsym(RTLD_NEXT, #name))(a, b, c, d, e); }
GUARD(rename) GUARD(renameat) GUARD(link) GUARD(linkat) GUARD(remove) GUARD(unlink)
"""

pytestmark = pytest.mark.usefixtures("in_own_folder")


def save(file, location=None):
    """Returns the model's result."""
    model = make_model("p = MatMul(x, v) y = MatMul(p, w)", X, {n: normal(64, 64) for n in "vw"})
    Path(file).parent.mkdir(exist_ok=True)
    onnx.save(model, file, "protobuf", save_as_external_data=bool(location), location=location)
    return result_of(file)


def result_of(file):
    return load(onnx.load(file, "protobuf")).run(None, X)[0]


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(arguments, message):
    before = contents()
    assert message in tenon_command("convert", *arguments.split(), status=1)
    assert contents() == before


def mode_of(file):
    return stat.S_IMODE(Path(file).stat().st_mode)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_output_that_is_a_link_to_the_source(link):
    save("in.onnx", "in.data")
    link("in.onnx", "out.onnx")
    assert_refused("in.onnx out.onnx --fp16 --external-data in.data", "a part of the model")
    before = contents()
    tenon_command("convert", "in.onnx", "out.onnx", "--fp16")
    assert Path("in.onnx").read_bytes() == before["in.onnx"] != Path("out.onnx").read_bytes()


def test_a_link_that_replaces_itself_spares_its_target():
    save("real.onnx", "in.data")
    os.symlink("real.onnx", "link.onnx")
    assert_refused("link.onnx link.onnx --fp16 --external-data in.data", "real.onnx")


@pytest.mark.parametrize("output", ["./in.onnx", "here/in.onnx", "sub/../in.onnx"])
def test_a_model_replaces_itself_under_any_spelling(output):
    expected = save("in.onnx", "in.data")
    os.symlink(".", "here")
    os.symlink("in.onnx", "latest.onnx")
    Path("sub").mkdir()
    tenon_command("convert", "in.onnx", output, "--fp16", "--external-data", "in.data")
    assert_close(result_of("in.onnx"), expected, 2e-3)


@pytest.mark.parametrize("name", ["weights.bin", "./weights.bin", "alias.bin", "here/weights.bin"])
@pytest.mark.parametrize("other", ["other.onnx", "other.model"])
def test_the_data_of_another_model(name, other):
    save("in.onnx")
    save(other, "weights.bin")
    os.symlink("weights.bin", "alias.bin")
    os.symlink(".", "here")
    assert_refused(f"in.onnx out.onnx --external-data {name}", other)
    assert_refused(f"in.onnx {name}", other)


def test_data_that_the_output_shares_with_another_model():
    save("in.onnx", "in.data")
    shutil.copy("in.onnx", "backup.onnx")
    assert_refused("in.onnx in.onnx --fp16 --external-data in.data", "backup.onnx")


def test_the_data_of_a_model_in_the_folder_above():
    Path("sub").mkdir()
    save("in.onnx")
    save("other.onnx", "sub/weights.bin")
    assert_refused("in.onnx sub/weights.bin", "other.onnx")


def test_a_file_whose_users_cannot_be_known():
    save("in.onnx")
    Path("weights.bin").write_text("of a model elsewhere")
    assert_refused("in.onnx out.onnx --external-data weights.bin", "Delete it, or name another")
    assert_refused("in.onnx out.onnx --external-data ./out.onnx", "a file of its own")
    os.symlink(".", "here")
    assert_refused("in.onnx out.onnx --external-data here/out.onnx", "a file of its own")


@pytest.mark.parametrize("flag", ["-i", "--calibrate"])
@pytest.mark.parametrize("target", ["./x.npy", "out.onnx --external-data x.npy"])
def test_the_samples(flag, target):
    save("in.onnx")
    np.save("x.npy", X["x"])
    assert_refused(f"in.onnx {target} --fp16 {flag} x=x.npy", "inputs are read from it")
    with pytest.raises(tenon.errors.InvalidArgument, match="inputs are read from it"):
        tenon.convert("in.onnx", "x.npy", samples=iter([Path("x.npy")]))


@pytest.mark.parametrize("data", ["", "--external-data in.data"])
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("y = Neg(q)", "NaN or infinite on one side"),
        ("t = Mul(q, small) y = Tanh(t)", "relative error"),
        ("y = ArgMax<axis = 1>(q)", "differs in"),
    ],
)
def test_a_result_that_the_samples_show_broken_replaces_nothing(data, ending, message):
    x = 300 * np.abs(normal(20, 64))
    constants = {"v": 300 * np.abs(normal(64, 64)), "w": np.abs(normal(64, 64)) / 100}
    model = make_model(
        f"p = MatMul(x, v) q = MatMul(p, w) {ending}", {"x": x}, constants | {"small": floats(1e-7)}
    )
    onnx.save(model, "in.onnx", save_as_external_data=bool(data), location="in.data")
    np.save("x.npy", x)
    assert_refused(f"in.onnx in.onnx --fp16 -i x.npy {data}", message)
    tenon_command("convert", "in.onnx", "in.onnx", "-i", "x.npy", *data.split())


@pytest.mark.parametrize(
    ("modes", "arguments", "expected"),
    [
        ({"in.onnx": 0o600}, "in.onnx --external-data w", {"in.onnx": 0o600, "w": 0o600}),
        ({"in.onnx": 0o664}, "in.onnx --external-data w", {"in.onnx": 0o664, "w": 0o664}),
        ({"in.onnx": 0o600}, "out.onnx --external-data w", {"out.onnx": 0o600, "w": 0o600}),
        ({"in.onnx": 0o640}, "out.onnx", {"out.onnx": 0o640}),
        ({"in.data": 0o600}, "in.onnx", {"in.onnx": 0o600}),
        (
            {"in.data": 0o600},
            "in.onnx --external-data in.data",
            {"in.onnx": 0o644, "in.data": 0o600},
        ),
        ({"in.onnx": 0o444}, "out.onnx", {"out.onnx": 0o644}),
    ],
)
def test_permissions_carry_over(modes, arguments, expected):
    save("in.onnx", "in.data")
    for file, mode in ({"in.onnx": 0o644, "in.data": 0o644} | modes).items():
        Path(file).chmod(mode)
    tenon_command("convert", "in.onnx", *arguments.split(), "--fp16", umask=0o022)
    assert {file: mode_of(file) for file in expected} == expected


@pytest.fixture(scope="module")
def killer(tmp_path_factory):
    library = tmp_path_factory.mktemp("killer") / "killer.so"
    command = ["g++", "-xc", "-D_GNU_SOURCE", "-w", "-shared", "-fPIC", "-", "-o", library]
    subprocess.run(command, input=KILLER, text=True, check=True)
    return str(library)


@pytest.mark.parametrize(
    ("source_data", "arguments"),
    [
        (None, "in.onnx"),
        (None, "in.onnx --external-data in.data"),
        ("in.data", "in.onnx --external-data in.data"),
        ("in.data", "out.onnx --external-data out.data --calibrate x.npy -i x.npy"),
    ],
)
def test_a_kill_between_any_two_steps(killer, source_data, arguments, monkeypatch):
    command = ["convert", "in.onnx", *arguments.split(), "--fp16"]
    output = command[2]
    for fatal in count(1):
        Path(str(fatal)).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(str(fatal))
            expected = save("in.onnx", source_data)
            np.save("x.npy", X["x"])
            names = {*contents(), *(word for word in command if "." in word)}
            settings = {
                "LD_PRELOAD": killer,
                "FATAL_CALL": str(fatal),
                "PYTHONDONTWRITEBYTECODE": "1",
            }
            run = subprocess.run([*COMMAND, *command], env=os.environ | settings, check=False)
            for file in Path().glob("*.onnx"):
                assert_close(result_of(file), expected, 3e-3)
            subprocess.run([*COMMAND, *command], check=True)
            assert_close(result_of(output), expected, 3e-3)
            assert set(contents()) == names
        if run.returncode == 0:
            break
    assert fatal > 2


def test_weights_that_the_options_give_are_refused():
    save("in.onnx")
    options = tenon.SessionOptions()
    options.add_initializer("w", tenon.OrtValue.ortvalue_from_numpy(normal(64, 64)))
    with pytest.raises(tenon.errors.NotImplemented, match="weights that the session options give"):
        tenon.convert("in.onnx", "out.onnx", sess_options=options)
