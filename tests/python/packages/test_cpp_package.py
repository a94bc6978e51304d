"""What `cmake --install` gives: its exports, and other projects built on it as docs/cpp.md says."""

import os
import re
import shutil

import numpy as np
import onnx
import pytest
from example_models import classifier, save_files, with_operator
from onnx import TensorProto, helper

from graphs import floats, make_model
from manual import blocks, code_words, pages_with, text_of
from programs import ROOT, cpp_build, output_of

HEADERS = sorted((ROOT / "include" / "tenon").glob("*.h"))
ENTRY_POINTS = {
    "OrtGetApiBase",
    "OrtSessionOptionsAppendExecutionProvider_CPU",
    "OrtSessionOptionsAppendExecutionProvider_CUDA",
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved, so that nothing in it can rely on where it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", cpp_build(), "--prefix", folder / "before")
    return (folder / "before").rename(folder / "after")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtenon.so")).parent


@pytest.fixture
def _project(libraries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(libraries / "pkgconfig"))
    shutil.copy(ROOT / "examples" / "classify.cpp", tmp_path)
    x = floats([[1, 5, 2]])
    onnx.save(make_model("y = Softmax(x)", {"x": x}), "model.onnx")
    np.save("x.npy", x)


def assert_classifies(program, is_shared, **settings):
    assert output_of(program, "model.onnx", "x.npy", env=os.environ | settings) == "class 1\n"
    assert ("libtenon.so" in output_of("readelf", "--dynamic", program)) == is_shared


@pytest.mark.usefixtures("_project")
@pytest.mark.parametrize("target", ["tenon::tenon", "tenon::static"])
def test_find_package(prefix, target, tmp_path):
    (project,) = blocks("cpp", "cmake")
    (tmp_path / "CMakeLists.txt").write_text(project.replace("tenon::tenon", target))
    output_of("cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "build")
    assert_classifies("build/classify", target == "tenon::tenon")


def build_with_pkg_config(module):
    (command,) = (code for code in blocks("cpp", "sh") if "$(pkg-config" in code)
    output_of("sh", "-ec", command.replace(" tenon)", f" {module})"))


@pytest.mark.usefixtures("_project")
@pytest.mark.parametrize("module", ["tenon", "tenon-static"])
def test_pkg_config(libraries, module):
    build_with_pkg_config(module)
    assert_classifies("./classify", module == "tenon", LD_LIBRARY_PATH=str(libraries))


@pytest.mark.usefixtures("_project")
def test_the_installed_command(prefix, libraries):
    assert "float32[1,3]" in output_of(prefix / "bin" / "tenon", "run", "model.onnx", "-i", "x.npy")
    assert (libraries / "tenon" / "libonnxruntime.so.1").samefile(libraries / "libtenon.so")


def code_of(header):
    return re.sub(r"//.*", "", header.read_text())


def test_only_the_public_api_is_exported(libraries):
    listing = output_of("nm", "--dynamic", "--defined-only", "-C", libraries / "libtenon.so")
    # Those of kind A are the names of versions.
    symbols = set(re.findall(r"^\w+ [^A] (.*)", listing, re.MULTILINE))
    assert {name for name in symbols if name.startswith("Ort")} == ENTRY_POINTS
    public = set(re.findall(r"\w+", " ".join(map(code_of, HEADERS)))) - {"Parts", "State"}
    names = set()
    for symbol in symbols - ENTRY_POINTS:
        name = re.sub(r"^(typeinfo|typeinfo name|vtable) for |[(\[].*", "", symbol)
        assert name.startswith("tenon::"), symbol
        assert set(re.findall(r"\w+", name)) <= public, symbol
        names.add(name.rpartition("::")[2])
    declared = re.findall(r"^TENON_API [^(]*?(\w+)\(", "\n".join(map(code_of, HEADERS)), re.M)
    assert set(declared) - names == set()


def public_names(header):
    """Its types, its functions, and the public functions of its classes."""
    code = re.sub(r"^( *) private:.*?^\1\};", "", code_of(header), flags=re.M | re.S)
    code = re.sub(r"^( *)(\S.*\))( const)? \{\n(?s:.*?)^\1\}", r"\1\2;", code, flags=re.M)
    types = re.findall(r"^(?:class|struct|enum class|using) (?:TENON_API )?(\w+) [:={]", code, re.M)
    functions = re.findall(r"^[\w:<>,&* ]+[\w>&*] ([a-z_]+)\(", code, re.M)
    return {*types, *functions} - {"operator"}


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
def test_the_reference_has_each_name(header):
    table = text_of("cpp").partition("## Reference")[2]
    rows = table.partition(f"| [{header.name}]")[2].partition("\n| [")[0]
    assert public_names(header) - code_words(rows) == set()
    assert code_words(rows) - set(re.findall(r"\w+", code_of(header))) == set()


@pytest.mark.parametrize("options", ["SessionOptions", "RunOptions"])
def test_the_page_has_each_option(options):
    code = code_of(ROOT / "include" / "tenon" / "session.h")
    fields = re.findall(
        r"(\w+)(?: = .*|\{\});", code.partition(f"struct {options} ")[2].partition("\n};")[0]
    )
    assert fields
    assert set(fields) - code_words(text_of("cpp")) == set()


def pages_model():
    pages = helper.make_tensor_sequence_value_info("pages", TensorProto.FLOAT, None)
    model = make_model("y = Identity(pages)", {})
    model.graph.input.append(pages)
    return model


#: For each block of C++: its model, what it takes for granted, and what holds after it.
CONTEXTS = {
    "README": [(None, "", "scores.size() == 4")],
    "binding": [
        (
            None,
            """const tenon::Session session("model.onnx");
               const auto type = row.type(); const auto shape = row.shape();
               void* device_pointer = row.data();""",
            "y.size() == 4",
        )
    ],
    "cpp": [
        (None, "", "outputs[0].size() == 4"),
        (
            pages_model(),
            'const tenon::Session session("model.onnx"); const auto first = row, second = row;',
            "outputs[0].items().size() == 2",
        ),
    ],
    "custom-operators": [
        (
            with_operator("Scale<factor = 2.0>"),
            "const auto x = tenon::Tensor::from<float>({5}, {1, 2, 3, 4, 5});",
            'session.run({{"x", x}})[0].values<float>()[4] == 10',
        )
    ],
    "training": [
        (
            None,
            "const auto pixels = row, labels = tenon::Tensor::from<std::int64_t>({1}, {2});",
            "loss > 0 && trainer.step_count() == 1",
        )
    ],
}


@pytest.mark.usefixtures("_project")
def test_the_manuals_examples(libraries, tmp_path, monkeypatch):
    """They become one program, on the CPU. Those in CONTRIBUTING.md are parts of the library."""
    assert set(pages_with("cpp")) - {"CONTRIBUTING"} == CONTEXTS.keys()
    includes, parts = {"#include <iostream>", "#include <tenon/tenon.h>"}, []
    for page, contexts in CONTEXTS.items():
        for code, (model, given, holds) in zip(blocks(page, "cpp"), contexts, strict=True):
            folder = tmp_path / f"{page}-{len(parts)}"
            folder.mkdir()
            with monkeypatch.context() as inside:
                inside.chdir(folder)
                save_files(model or classifier(page))
            includes.update(re.findall(r"^#include.*", code, re.M))
            code = re.sub(r"^#include.*", "", code, flags=re.M)
            parts.append(f"""{{
                std::filesystem::current_path("{folder}");
                tenon::Tensor row = tenon::read_npy("example.npy");
                {given} {code.replace("DeviceKind::cuda", "DeviceKind::cpu")}
                std::cout << "{page} " << (({holds}) ? "holds" : "fails") << std::endl;
            }}""")
    (tmp_path / "classify.cpp").write_text("\n".join([*includes, "int main() {", *parts, "}"]))
    build_with_pkg_config("tenon")
    output = output_of("./classify", env={"LD_LIBRARY_PATH": str(libraries)})
    assert output.count(" holds\n") == len(parts), output
