"""What only Windows has: paths in wide characters, and a library that is named onnxruntime.dll."""

import json
import shutil

import numpy as np
import onnx
import pytest

import fetch_onnxruntime
import ort_models
from graphs import floats
from programs import ROOT
from targets import WINDOWS, build, execute, needs

pytestmark = needs("windows")

COMPILER = ["x86_64-w64-mingw32-g++-posix", "-std=c++20", "-isystem", fetch_onnxruntime.HEADERS]
Y = "22.5 -22"


@pytest.fixture
def folder(tmp_path):
    """It has a model with external data."""
    path = tmp_path / "größe 🪚"
    path.mkdir()
    external = {"save_as_external_data": True, "location": "βάρη.bin", "size_threshold": 0}
    onnx.save(ort_models.affine(), path / "模型.onnx", **external)
    return path


def test_wide_paths_of_the_c_abi(folder, tmp_path):
    shutil.copy(build("windows") / "bin" / "libtenon.dll", tmp_path / "onnxruntime.dll")
    # The program is linked as against ONNX Runtime's own import library.
    (tmp_path / "ort.def").write_text("LIBRARY onnxruntime.dll\nEXPORTS\nOrtGetApiBase\n")
    execute("x86_64-w64-mingw32-dlltool", "-d", "ort.def", "-l", "ort.a", cwd=tmp_path)
    execute(*COMPILER, ROOT / "tests/cross/wide_paths.cpp", "ort.a", "-o", "a.exe", cwd=tmp_path)
    execute(
        *COMPILER, "-shared", ROOT / "tests/ort/operator_library.cpp", "-o", folder / "演算.dll"
    )
    # Freed memory is overwritten, so that a use of it shows. That is too slow for the other tests.
    settings = WINDOWS.settings | {"WINEDEBUG": "-all,warn+heap"}
    output = execute(*WINDOWS.launcher, "a.exe", settings=settings, cwd=tmp_path)

    first, second, trace, *rest, absent, not_a_file = output.splitlines()
    assert [first, second, *rest] == [Y] * 6
    assert trace.startswith("größe 🪚\\след_")
    assert json.loads((tmp_path / trace.replace("\\", "/")).read_text())
    assert onnx.load(folder / "更快.onnx").graph.node
    assert absent.startswith("3 cannot open")
    assert "不在.onnx" in absent
    assert not_a_file.endswith("it is a folder")


@pytest.mark.parametrize("name", ["变小.onnx", "模型.onnx"])
def test_converting_to_a_new_file_and_in_place(folder, name):
    WINDOWS.run("tenon", "convert", "模型.onnx", name, "--external-data", "μικρά.bin", cwd=folder)
    assert {path.name for path in folder.iterdir()} <= {"模型.onnx", "βάρη.bin", name, "μικρά.bin"}
    np.save(folder / "入力.npy", floats([[1, 2, 3]]))
    WINDOWS.run("tenon", "run", name, "-i", "x=入力.npy", "-o", "出力", cwd=folder)
    assert np.load(folder / "出力" / "y.npy").tolist() == [[22.5, -22]]


@pytest.mark.parametrize("location", ["..\\w.bin", "C:w.bin", "\\w.bin", "NUL"])
def test_external_data_stays_in_the_folder(folder, location):
    model = onnx.load(folder / "模型.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (folder / "odd.onnx").write_bytes(model.SerializeToString())
    message = WINDOWS.run("tenon", "inspect", "odd.onnx", cwd=folder, status=1)
    assert ("not a regular file" if location == "NUL" else "not inside the model's") in message


def test_the_gpu_is_refused():
    assert "on Linux only" in WINDOWS.run("tenon", "devices")
