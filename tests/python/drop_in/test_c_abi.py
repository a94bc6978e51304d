"""ONNX Runtime's C ABI: the table, and programs that were built against ONNX Runtime itself."""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import fetch_onnxruntime
import ort_models
import tenon
from graphs import make_model, normal
from ort_programs import ROOT, SOURCES, build_operator_library, build_program, compile_to

TENON = Path(tenon.library_path()).parent
ORT = fetch_onnxruntime.LIBRARIES
NOT_IMPLEMENTED = 9
SLOTS_IN_HEADER = 419

NAMES = " ".join(re.findall(r'"(.*)"', (ROOT / "src/ort/slot_names.h").read_text())).split()
WRITTEN = {
    name
    for source in (ROOT / "src/ort").glob("*.cpp")
    for name in re.findall(
        r'(?:checked|plain|releases|accepted)(?:<[^"]*>)?\(\s*"(\w+)"', source.read_text()
    )
}
MISSING = [name for name in NAMES if name not in WRITTEN and not name.startswith("Release")]


class Api:
    """A library's table. Every argument and result is a machine word."""

    def __init__(self, path, version=32):
        self.library = ctypes.CDLL(str(path))
        self.library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.c_void_p)
        base = self.library.OrtGetApiBase()
        self.table_of = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint32)(base[0])
        self.version = ctypes.CFUNCTYPE(ctypes.c_char_p)(base[1])().decode()
        self.table = self.table_of(version)

    def call(self, name, *arguments):
        return self.call_at(self.table[NAMES.index(name)], *arguments)

    def call_at(self, address, *arguments):
        return ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))(address)(
            *arguments
        )

    def get(self, name, *arguments):
        result = ctypes.c_void_p()
        assert self.call(name, *arguments, ctypes.byref(result)) is None
        return result.value or 0

    def failure(self, status):
        code = self.call("GetErrorCode", status) & 0xFFFFFFFF
        message = ctypes.string_at(self.call("GetErrorMessage", status)).decode()
        self.call("ReleaseStatus", status)
        return code, message


@pytest.fixture(scope="module")
def api():
    return Api(tenon.library_path())


class TestTable:
    def test_every_slot_is_where_the_header_has_it(self, tmp_path):
        lines = ["#include <onnxruntime_c_api.h>", "#include <cstddef>"]
        lines.append(f"static_assert(sizeof(OrtApi) == {SLOTS_IN_HEADER} * sizeof(void*));")
        for index, name in enumerate(NAMES[:SLOTS_IN_HEADER]):
            lines.append(f"static_assert(offsetof(OrtApi, {name}) == {index} * sizeof(void*));")
        (tmp_path / "slots.cpp").write_text("\n".join(lines))
        assert compile_to(tmp_path / "slots.o", "-c", tmp_path / "slots.cpp").exists()

    def test_structures_are_as_the_header_has_them(self, tmp_path):
        assert compile_to(tmp_path / "layout.o", "-c", SOURCES / "layout.cpp").exists()

    def test_later_slots_act_as_those_of_the_newest_library(self, api, tmp_path):
        onnx.save(ort_models.affine(), tmp_path / "model.onnx")

        def answers(api):
            options = api.get("CreateSessionOptions")
            found = [
                api.get("GetMemPatternEnabled", options),
                api.get("GetSessionExecutionMode", options),
            ]
            api.call("DisableMemPattern", options)
            api.call("SetSessionExecutionMode", options, 1)
            found += [
                api.get("GetMemPatternEnabled", options),
                api.get("GetSessionExecutionMode", options),
            ]
            environment = api.get("CreateEnv", 4, b"test")
            session = api.get("CreateSession", environment, bytes(tmp_path / "model.onnx"), None)
            found.append(api.call("SessionReleaseCapturedGraph", session, 0))
            found.append(api.call("GetExperimentalFunction", b"absent"))
            api.call("ReleaseSession", session)
            api.call("ReleaseEnv", environment)
            return found

        theirs = Api(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")))
        assert answers(api) == answers(theirs) == [1, 0, 0, 1, None, None]
        # The last two of 1.30 are known by what they say to null arguments.
        source_buffer = theirs.call(
            "SessionOptionsSetWeightlessSourceModelBuffer",
            theirs.get("CreateSessionOptions"),
            None,
            0,
        )
        assert "source model" in theirs.failure(source_buffer)[1]
        output = theirs.call("KernelContext_GetPreallocatedOutput", None, 0, None)
        assert "context and output" in theirs.failure(output)[1]

    def test_versions(self, api, capfd):
        assert api.version == "1.32.0"
        assert all(api.table_of(version) for version in (1, 31, 32))
        assert capfd.readouterr().err == ""
        assert not any(api.table_of(version) for version in (0, 33, 99))
        assert (
            "API version [33] is not available, only API versions [1, 32]" in capfd.readouterr().err
        )

    def test_no_slot_is_null(self, api):
        assert len(NAMES) == len(set(NAMES)) == 428
        assert set(NAMES) >= WRITTEN
        assert all(api.table[index] for index in range(429))

    def test_memory_of_another_provider_can_only_be_described(self, api):
        memory = api.get("CreateMemoryInfo", b"WebGPU_Buf", 0, 0, 0)
        data, shape = ctypes.c_float(), ctypes.c_int64(1)
        arguments = [
            ctypes.byref(data),
            4,
            ctypes.byref(shape),
            1,
            1,
            ctypes.byref(ctypes.c_void_p()),
        ]
        code, message = api.failure(api.call("CreateTensorWithDataAsOrtValue", memory, *arguments))
        assert code == 2
        assert "WebGPU_Buf" in message
        api.call("ReleaseMemoryInfo", memory)

    def test_a_device_id_that_is_written_into_the_options(self, api):
        """Node's binding does so."""
        options = api.get("CreateCUDAProviderOptions")
        ctypes.c_int.from_address(options).value = 3
        allocator = api.get("GetAllocatorWithDefaultOptions")
        text = ctypes.string_at(api.get("GetCUDAProviderOptionsAsString", options, allocator))
        assert b"device_id=3" in text
        api.call("ReleaseCUDAProviderOptions", options)

    def test_a_missing_function_says_its_name(self, api):
        for name in MISSING:
            assert api.failure(api.call(name)) == (
                NOT_IMPLEMENTED,
                f"{name} is not implemented by Tenon",
            )

    @pytest.mark.parametrize(
        "name", ["CompileApi", "EpApi", "InteropApi", "ModelEditorApi", "ModelPackageApi"]
    )
    def test_further_tables_can_be_bound(self, api, name):
        table = ctypes.cast(api.call(f"Get{name}"), ctypes.POINTER(ctypes.c_void_p))
        for index in range(200):
            assert api.failure(api.call_at(table[index])) == (
                NOT_IMPLEMENTED,
                f"Ort{name} is not implemented by Tenon",
            )

    def test_the_manual_lists_what_is_missing(self):
        page = (ROOT / "docs/c-abi.md").read_text()
        section = page.partition("## What is not implemented")[2]
        assert set(re.findall(r"`(\w+)`", section)) & set(NAMES) - WRITTEN == set(MISSING)

    def test_the_client_calls_all_that_is_written(self):
        called = "".join(source.read_text() for source in SOURCES.iterdir())
        unused = {
            name
            for name in WRITTEN & set(NAMES[:SLOTS_IN_HEADER])
            if not re.search(rf"api->{name}\b", called)
        }
        # These do nothing, or are checked above.
        assert unused == {
            *(
                "EnableTelemetryEvents",
                "GetTrainingApi",
                "RunOptionsSetSyncStream",
                "SyncStream_GetHandle",
            ),
            *(
                f"ExternalInitializerInfo_Get{what}"
                for what in ("FilePath", "FileOffset", "ByteSize")
            ),
            *(f"Get{name}Api" for name in ("Compile", "Ep", "Interop", "ModelEditor")),
            # Nothing makes one of these for the caller to own.
            *("ReleaseMapTypeInfo", "ReleaseSequenceTypeInfo"),
        }

    def test_null_arguments_are_errors(self, api):
        result = ctypes.byref(ctypes.c_void_p())
        environment = api.get("CreateEnv", 4, None)
        for call in [
            ("CreateSessionOptions", None),
            ("SessionGetInputCount", None, result),
            ("CreateSession", environment, None, None, result),
            ("CreateSessionFromArray", environment, None, 10, None, result),
        ]:
            assert api.failure(api.call(*call)) == (2, "an argument that is needed is null")
        for name in NAMES:
            if name.startswith("Release") and name != "ReleaseAvailableProviders":
                api.call(name, None)

    @pytest.mark.parametrize("version", ["1.16.3", "1.24.4", "1.32.0", "1.45.2"])
    def test_any_symbol_version_is_met(self, tmp_path, version):
        """The program is linked against a stand-in for that release."""
        (tmp_path / "map").write_text(f"VERS_{version} {{ global: OrtGetApiBase; }};")
        (tmp_path / "old.cpp").write_text('extern "C" void* OrtGetApiBase() { return nullptr; }')
        (tmp_path / "main.cpp").write_text(
            'extern "C" void* OrtGetApiBase(); int main() { return !OrtGetApiBase(); }'
        )
        link = f"-Wl,--version-script={tmp_path / 'map'},-soname=libonnxruntime.so.1"
        old = compile_to(tmp_path / "old.so", "-shared", link, tmp_path / "old.cpp")
        program = compile_to(tmp_path / "main", tmp_path / "main.cpp", old)
        assert f"VERS_{version}".encode() in program.read_bytes()
        assert execute([program], TENON).stderr == ""


def execute(command, libraries, folder=None):
    """The library path is all that differs between the two runtimes."""
    settings = os.environ | {
        "LD_LIBRARY_PATH": f"{libraries}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    }
    result = subprocess.run(
        command, env=settings, cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    build_operator_library(folder)
    build_program(
        folder / "client", ["client", "values", "sessions", "runs", "devices", "operators"]
    )
    return folder


def transcript(built, part, libraries, folder):
    folder.mkdir(exist_ok=True)
    ort_models.save_all(folder)
    adapter = onnxruntime.AdapterFormat()
    adapter.set_parameters({"b": onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([7, 9]))})
    adapter.export_adapter(str(folder / "shift.onnx_adapter"))
    shutil.copy(built / "liboperators.so", folder)
    result = execute([built / "client", part], libraries, folder)
    assert result.stderr.startswith("Tenon") == (libraries == TENON)
    return [line.strip() for line in result.stdout.splitlines()]


PARTS = (
    "memory tensors strings containers descriptions options weights runs binding devices operators"
)


@pytest.mark.parametrize("part", PARTS.split())
def test_a_c_client_sees_the_same(built, part, tmp_path):
    expected = transcript(built, part, ORT, tmp_path / "theirs")
    assert len(expected) >= 3
    assert transcript(built, part, TENON, tmp_path / "ours") == expected


Y = "y 1[1,2,][,,][22.5,-22,]"
CUDA_OPTIONS = [
    "2",
    "cudnn_conv_algo_search=HEURISTIC;device_id=0;enable_cuda_graph=1;"
    f"gpu_mem_limit={2**64 - 1};has_user_compute_stream=0;precision=as_stored;use_tf32=0;"
    "user_compute_stream=0",
    "1",
]


def test_cuda_provider(gpu, built, tmp_path):
    on_card = ["0 0", "0", Y, "Cuda", Y, *[Y, "Cuda Cuda"] * 5]
    assert transcript(built, "gpu", TENON, tmp_path) == CUDA_OPTIONS + on_card


def test_cuda_provider_without_a_gpu(no_gpu, built, tmp_path):
    assert transcript(built, "gpu", TENON, tmp_path) == [*CUDA_OPTIONS, "11 11", Y]


def test_a_cpp_program_needs_only_another_library_path(tmp_path):
    body = """c = Conv(x, filters) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p)
              s = Gemm(f, w) y = Softmax(s)"""
    weights = {"filters": normal(8, 3, 3, 3), "w": normal(8, 10)}
    model = make_model(body, {"x": normal(1, 3, 16, 16)}, weights, shapes="batch")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["batch", 10]))
    onnx.save(model, tmp_path / "model.onnx")
    command = [build_program(tmp_path / "program", ["program"]), tmp_path / "model.onnx", "4"]
    theirs, ours = execute(command, ORT), execute(command, TENON)
    assert theirs.stderr.startswith("ORT")
    assert ours.stderr == tenon.get_build_info().replace("interface", "C ABI") + "\n"
    expected = np.array(theirs.stdout.split(), float)
    assert expected.size == 40
    np.testing.assert_allclose(np.array(ours.stdout.split(), float), expected, rtol=1e-4)
