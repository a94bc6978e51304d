"""The wheel, the source distribution and a checkout, each installed in a clean environment."""

import os
import platform
import sys
import venv
import zipfile

import numpy as np
import onnx
import pytest

import conda_forge
import old_linux
from graphs import floats, make_model
from programs import ROOT, output_of

pytestmark = pytest.mark.models

#: It reaches the thread pool, RE2, utf8proc, files, and an error that crosses both libraries.
CHECK = """
import ctypes, numpy as np, tenon
from tenon.errors import NoSuchFile

session = tenon.InferenceSession("model.onnx")
assert session.run(None, {"x": np.load("x.npy")})[0].argmax() == 1
words = np.array(["ÄB", "12"], object)
assert tenon.InferenceSession("text.onnx").run(None, {"x": words})[0].tolist() == [True, False]
assert tenon.convert("model.onnx", "half.onnx", precision="float16").nodes_after > 0
assert tenon.host_nodes("model.onnx") == []
try:
    tenon.InferenceSession("missing.onnx")
except NoSuchFile as error:
    print(error)
assert ctypes.CDLL(tenon.library_path()).OrtGetApiBase() != 0
print(open("/proc/self/maps").read())
"""


@pytest.fixture(scope="module")
def dist():
    output_of(sys.executable, ROOT / "scripts" / "build_wheel.py")
    return ROOT / "dist"


@pytest.fixture(scope="module")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    x = floats([[1, 5, 2]])
    np.save("x.npy", x)
    onnx.save(make_model("y = Softmax(x)", {"x": x}), "model.onnx")
    body = """lower = StringNormalizer<case_change_action = "LOWER">(x)
              y = RegexFullMatch<pattern = "\\\\p{Ll}+">(lower)"""
    onnx.save(make_model(body, {"x": np.array(["a", "b"], object)}), "text.onnx")


def install(folder, *arguments, **options):
    venv.create(folder, with_pip=True)
    output_of(folder / "bin/pip", "install", "--quiet", "--no-compile", *arguments, **options)
    return folder / "bin"


def check(programs):
    """Returns the files that Python has mapped."""
    assert "float32[1,3]" in output_of(programs / "tenon", "run", "model.onnx", "-i", "x.npy")
    output = output_of(programs / "python", "-c", CHECK)
    assert "missing.onnx" in output
    return output


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    no_compiler = os.environ | {"PATH": str(folder / "bin"), "PYTHONPATH": ""}
    return install(folder, "--only-binary=:all:", wheel, env=no_compiler)


def package_of(programs):
    (folder,) = programs.parent.glob("lib/*/site-packages/tenon")
    return folder


def test_the_wheel_is_small_and_has_the_gpu_kernels(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert sum(member.file_size for member in archive.infolist()) < 10e6
        assert b"wgmma.mma_async" in archive.read("tenon/_ort/capi/libtenon.so")
    assert wheel.stat().st_size < 10e6


def test_the_wheel_has_the_licences_of_what_it_bundles(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    licences = {name.rpartition("/bundled/")[2] for name in names}
    bundled = [name.partition(".libs/lib")[2].partition("-")[0] for name in names]
    assert sorted(filter(None, bundled)) == ["re2", "utf8proc"]
    compiled_in = ["CLI11", "fmt", "highway", "nanobind", "nlohmann-json", "protozero"]
    assert {f"{name}.txt" for name in [*compiled_in, "re2", "utf8proc"]} <= licences


def test_the_wheel_needs_no_other_library(from_wheel):
    mapped = check(from_wheel).splitlines()
    libraries = [line for line in mapped if "libre2" in line or "libutf8proc" in line]
    assert libraries
    assert all("/tenon_runtime.libs/" in line for line in libraries)


def test_the_wheel_ranks_sentences(from_wheel):
    requirements = ROOT / "requirements" / "example.txt"
    output_of(from_wheel / "pip", "install", "--quiet", "--no-compile", "-r", requirements)
    output = output_of(from_wheel / "python", ROOT / "examples" / "rank_sentences.py")
    assert output.startswith("Model: Xenova/all-MiniLM-L6-v2")
    assert "mortise and tenon" in output.split("\n3. ")[0]


@pytest.mark.parametrize("setting", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_the_wheel_stands_in_for_onnxruntime(from_wheel, setting, tmp_path):
    """The program is linked against a library of that name, whose function gives null."""
    (tmp_path / "map").write_text("VERS_1.30.0 { global: OrtGetApiBase; };")
    (tmp_path / "other.cpp").write_text('extern "C" void* OrtGetApiBase() { return nullptr; }')
    (tmp_path / "main.cpp").write_text(
        'extern "C" void* OrtGetApiBase(); int main() { return !OrtGetApiBase(); }'
    )
    link = "-Wl,--version-script=map,-soname=libonnxruntime.so.1"
    output_of("g++", "other.cpp", "-shared", link, "-o", "libonnxruntime.so.1")
    output_of("g++", "main.cpp", "libonnxruntime.so.1", f"-Wl,-rpath,{tmp_path}", "-o", "main")
    folder = package_of(from_wheel) / "_ort" / "capi"
    value = folder if setting == "LD_LIBRARY_PATH" else folder / "libonnxruntime.so.1"
    assert output_of("./main", env={setting: str(value)}) == ""


UNAWARE = """
import multiprocessing, numpy as np, onnxruntime

def work():
    session = onnxruntime.InferenceSession("model.onnx")
    (scores,) = session.run(None, {"x": np.load("x.npy")})
    return type(session).__module__.split(".")[0], scores.argmax()

def main():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*work(), *pool.apply(work))
"""
UNAWARE_PROJECT = """
[project]
name = "unaware"
version = "1"
dependencies = ["onnxruntime>=1.20"]
scripts = {unaware = "unaware:main"}
"""


@pytest.fixture
def unaware(tmp_path):
    """A package with a console script, which knows nothing of Tenon."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "unaware.py").write_text(UNAWARE)
    (folder / "pyproject.toml").write_text(UNAWARE_PROJECT)
    return folder


def test_the_wheel_with_its_companion(wheel, dist, unaware, tmp_path):
    programs = install(tmp_path / "environment", wheel, unaware)
    assert output_of(programs / "unaware") == "onnxruntime 1 onnxruntime 1\n"
    pip = [programs / "pip", "--quiet"]
    output_of(*pip, "install", *dist.glob("companion/tenon_as_onnxruntime-*.whl"))
    assert output_of(programs / "unaware") == "tenon 1 tenon 1\n"
    output_of(*pip, "install", "--no-compile", "--force-reinstall", "--no-deps", "onnxruntime")
    assert output_of(programs / "unaware") == "tenon 1 tenon 1\n"
    switched_off = os.environ | {"TENON_REPLACE_ONNXRUNTIME": "0"}
    assert output_of(programs / "unaware", env=switched_off) == "onnxruntime 1 onnxruntime 1\n"


def test_the_wheel_in_an_image_without_onnxruntime(wheel, dist, unaware, tmp_path):
    programs = install(tmp_path / "environment", wheel, *dist.glob("companion/*.whl"), unaware)
    output_of(programs / "pip", "check")
    assert not (package_of(programs).parent / "onnxruntime").exists()
    assert output_of(programs / "unaware") == "tenon 1 tenon 1\n"


def test_the_wheel_on_an_old_linux(wheel, from_wheel):
    if obstacle := old_linux.obstacle():
        pytest.skip(f"the wheel is for this Linux only, since {obstacle}")
    assert wheel.name.endswith(f"{old_linux.PLATFORM}.whl")
    folders = old_linux.library_folders()
    loader = [folders[0] / "ld-2.28.so", "--library-path", ":".join(map(str, folders))]
    package = package_of(from_wheel)
    # That Python would otherwise take its own, newer C++ library.
    preload = f"{folders[-1] / 'libgcc_s.so.1'}:{folders[-1] / 'libstdc++.so.6'}"
    settings = {"LD_BIND_NOW": "1", "PYTHONPATH": str(package.parent), "LD_PRELOAD": preload}
    command = [package / "bin" / "tenon", "run", "model.onnx", "-i", "x.npy"]
    assert "float32[1,3]" in output_of(*loader, *command, env=settings)
    version = ".".join(platform.python_version_tuple()[:2])
    python = conda_forge.cached(f"python-{version}", f"python={version}") / "bin" / "python"
    output = output_of(*loader, python, "-c", CHECK, env=settings)
    assert "missing.onnx" in output
    assert "/libc-2.28.so" in output
    assert "/libstdc++.so.6.0.24" in output


# With the build folder two levels down, as make has it, ccache finds the objects that make built.
IN_TREE = "--config-settings=build-dir=build/pip"


def test_the_source_distribution(dist, tmp_path):
    (archive,) = dist.glob("*.tar.gz")
    check(install(tmp_path / "environment", IN_TREE, archive))


@pytest.mark.parametrize("source", [str(ROOT), f"git+file://{ROOT}"], ids=["folder", "git"])
def test_a_checkout(source, tmp_path):
    check(install(tmp_path / "environment", IN_TREE, source))
