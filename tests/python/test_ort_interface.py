"""ONNX Runtime's Python interface. Where it can, each test runs on both packages."""

import copy
import inspect
import json
import pickle
import queue
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import ort_models
import tenon
from graphs import floats, make_model, normal, operators_run
from ort_programs import build_operator_library
from tenon import errors

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
X = floats([[1, 2, 3]])
Y = floats([[22.5, -22]])


@pytest.fixture(params=[tenon, onnxruntime], ids=["tenon", "ort"])
def ort(request):
    return request.param


@pytest.fixture(autouse=True)
def _models_here(tmp_path, monkeypatch):
    ort_models.save_all(tmp_path)
    monkeypatch.chdir(tmp_path)


def errors_of(ort):
    return errors if ort is tenon else onnxruntime_pybind11_state


def options_with(ort, entries=None, **fields):
    options = ort.SessionOptions()
    for name, value in fields.items():
        setattr(options, name, value)
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, value)
    return options


def y_of(session):
    return session.run(["y"], {"x": X})[0]


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.models
class TestSurface:
    """A new release of ONNX Runtime may add to it, so the default run leaves these out."""

    @pytest.mark.parametrize(
        "name",
        ["InferenceSession", "SessionOptions", "RunOptions", "OrtValue", "IOBinding", "OrtDevice"],
    )
    def test_the_manual_lists_what_a_class_lacks(self, name):
        manual = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
        lacking = public(getattr(onnxruntime, name)) - public(getattr(tenon, name))
        assert {each for each in lacking if f"`{each}`" not in manual} == set()

    @pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
    def test_fields_have_the_same_defaults(self, name):
        theirs, ours = getattr(onnxruntime, name)(), getattr(tenon, name)()
        for field in public(theirs) & public(ours):
            default = getattr(theirs, field)
            if not callable(default):
                assert getattr(ours, field) == getattr(default, "value", default), field

    def test_every_exception_class_is_there(self):
        theirs = vars(onnxruntime_pybind11_state).items()
        for name, kind in theirs:
            if inspect.isclass(kind) and issubclass(kind, Exception):
                assert issubclass(getattr(errors, name), errors.Error)


class TestDescription:
    def test_metadata(self, ort):
        found = ort.InferenceSession("affine.onnx").get_modelmeta()
        assert (found.producer_name, found.graph_name, found.domain) == (
            "tests",
            "affine",
            "org.example",
        )
        assert (found.description, found.graph_description, found.version) == (
            "A model.",
            "A graph.",
            7,
        )
        assert found.custom_metadata_map == {"labels": "größe,width", "empty": ""}
        assert ort.InferenceSession("strings.onnx").get_modelmeta().version == 2**63 - 1

    def test_private_attributes(self, ort):
        session = ort.InferenceSession(
            Path("affine.onnx"), providers=[CPU], disabled_optimizers=[], other=1
        )
        assert (session._model_path, session._model_bytes) == ("affine.onnx", None)
        assert session._providers == [CPU]
        assert session._provider_options == session.get_provider_options() == {CPU: {}}
        model = Path("affine.onnx").read_bytes()
        session = ort.InferenceSession(model)
        assert (session._model_path, session._model_bytes) == (None, model)

    def test_memory_and_devices(self, ort):
        session = ort.InferenceSession("affine.onnx", providers=[CPU])
        assert [memory.name for memory in session.get_output_memory_infos()] == ["Cpu", "Cpu"]
        assert [memory.name for memory in session.get_input_memory_infos()] == ["Cpu"]
        options = ort.SessionOptions()
        assert not options.has_providers()
        options.add_provider_for_devices(
            [each for each in ort.get_ep_devices() if each.ep_name == CPU], {}
        )
        assert options.has_providers()
        assert ort.InferenceSession("affine.onnx", options).get_input_epdevices()[0].ep_name == CPU

    def test_get_device(self):
        assert (tenon.get_device() == "GPU") == (CUDA in tenon.get_available_providers())


class TestLoading:
    @pytest.mark.parametrize(("way", "key"), [("name", "batch"), ("denotation", "DATA_BATCH")])
    def test_free_dimension_override(self, ort, way, key):
        options = ort.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{way}")(key, 1)
        session = ort.InferenceSession("affine.onnx", options)
        assert session.get_inputs()[0].shape == [1, 3]
        assert session.get_outputs()[0].shape == [1, 2]
        np.testing.assert_array_equal(y_of(session), Y)
        with pytest.raises(errors_of(ort).InvalidArgument):
            session.run(None, {"x": normal(2, 3)})

    def test_overrides_that_disagree(self):
        options = tenon.SessionOptions()
        options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
        options.add_free_dimension_override_by_name("batch", 2)
        with pytest.raises(errors.InvalidGraph, match='axis "batch" cannot be given the size 2'):
            tenon.InferenceSession("affine.onnx", options)

    def test_initializers(self, ort):
        weights = floats([[1, 0], [0, 1], [10, 100]])
        value = ort.OrtValue.ortvalue_from_numpy(weights)
        shared, external = ort.SessionOptions(), ort.SessionOptions()
        shared.add_initializer("w", value)
        external.add_external_initializers(["w"], [value])
        for path, options in [("affine.onnx", shared), ("apart.onnx", external)]:
            np.testing.assert_array_equal(y_of(ort.InferenceSession(path, options)), [[31.5, 252]])

    def test_wrong_initializers(self):
        options = tenon.SessionOptions()
        options.add_initializer("typo", tenon.OrtValue.ortvalue_from_numpy(X))
        with pytest.warns(RuntimeWarning, match='no initialiser "typo"'):
            tenon.InferenceSession("affine.onnx", options)
        options.add_initializer("w", tenon.OrtValue.ortvalue_from_numpy(X))
        with pytest.raises(errors.InvalidGraph, match=r"float32\[3,2\], so float32\[1,3\] cannot"):
            tenon.InferenceSession("affine.onnx", options)

    def test_external_data_from_elsewhere(self, ort):
        data = Path("elsewhere/weights.bin").read_bytes()
        in_memory = ort.SessionOptions()
        in_memory.add_external_initializers_from_files_in_memory(
            ["weights.bin"], [data], [len(data)]
        )
        folder = {
            "session.model_external_initializers_file_folder_path": str(Path("elsewhere").resolve())
        }
        for options in (in_memory, options_with(ort, folder)):
            np.testing.assert_array_equal(
                y_of(ort.InferenceSession(Path("apart.onnx").read_bytes(), options)), Y
            )

    @pytest.mark.parametrize("from_bytes", [False, True])
    def test_optimized_model(self, from_bytes):
        x, w = normal(2, 40), normal(40, 40)
        model = make_model("t = Transpose(w) y = MatMul(x, t)", {"x": x}, {"w": w})
        onnx.save(onnx.shape_inference.infer_shapes(model), "model.onnx")
        entries = {"session.optimized_model_external_initializers_file_name": "saved.bin"}
        options = options_with(tenon, entries, optimized_model_filepath="saved.onnx")
        tenon.InferenceSession(
            Path("model.onnx").read_bytes() if from_bytes else "model.onnx", options
        )
        assert Path("saved.bin").stat().st_size >= w.nbytes
        assert [node.op_type for node in onnx.load("saved.onnx").graph.node] == ["MatMul"]
        for package in (tenon, onnxruntime):
            np.testing.assert_allclose(
                package.InferenceSession("saved.onnx").run(None, {"x": x})[0], x @ w.T, atol=1e-5
            )

    def test_the_format_of_onnx_runtime_is_refused(self):
        with pytest.raises(errors.NotImplemented, match=r"name it \.onnx"):
            tenon.InferenceSession(
                "affine.onnx", options_with(tenon, optimized_model_filepath="a.ort")
            )
        onnxruntime.InferenceSession(
            "affine.onnx", options_with(onnxruntime, optimized_model_filepath="a.ort")
        )
        with pytest.raises(errors.InvalidProtobuf, match="ONNX Runtime's own format"):
            tenon.InferenceSession("a.ort")

    @pytest.mark.parametrize(
        "key",
        [
            "session.set_denormal_as_zero",
            "optimization.enable_gelu_approximation",
            "session.enable_quant_qdq_cleanup",
        ],
    )
    def test_an_entry_that_would_change_results_is_refused(self, key):
        np.testing.assert_array_equal(
            y_of(tenon.InferenceSession("affine.onnx", options_with(tenon, {key: "0"}))), Y
        )
        with pytest.raises(errors.NotImplemented, match=key):
            tenon.InferenceSession("affine.onnx", options_with(tenon, {key: "1"}))

    def test_quantized_steps_can_be_left_as_they_are(self):
        body = """q = QuantizeLinear(x, s) d = DequantizeLinear(q, s)
                  v = DequantizeLinear(w, s) y = MatMul(d, v)"""
        constants = {"s": floats(0.5), "w": np.ones((3, 4), np.int8)}
        model = make_model(body, {"x": X}, constants).SerializeToString()
        plain = options_with(tenon, {"session.disable_quant_qdq": "1"})
        assert "MatMul" in operators_run(tenon.InferenceSession(model, plain))
        assert "MatMul" not in operators_run(tenon.InferenceSession(model))

    def test_cancellation(self, ort):
        options = ort.SessionOptions()
        options.set_load_cancellation_flag(True)
        with pytest.raises(errors_of(ort).ModelLoadCanceled):
            ort.InferenceSession("affine.onnx", options)

    def test_operator_library(self, ort, tmp_path):
        options = ort.SessionOptions()
        with pytest.raises(errors_of(ort).Fail, match="absent"):
            options.register_custom_ops_library("absent.so")
        # It keeps the first table that it is given, so each package needs a copy of its own.
        options.register_custom_ops_library(str(build_operator_library(tmp_path)))
        options.add_session_config_entry("my.entry", "1")
        y, wholes, report = ort.InferenceSession("custom.onnx", options).run(None, {"x": X[0]})
        assert (y.tolist(), wholes.tolist()) == ([-12, -24, -36], [2, 4, 6])
        assert (
            report[0]
            == "1.5 7 seven 2.5 4 a bc 9 1 reporter my Report 1 2 1 c report 1 8 -1 10 1 1 1 1"
        )


class TestProfile:
    def trace_of(self, ort, path, inputs, **settings):
        level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options = options_with(
            ort, enable_profiling=True, profile_file_prefix="mine", graph_optimization_level=level
        )
        session = ort.InferenceSession(path, options, **settings)
        session.run(None, inputs)
        binding = session.io_binding()
        binding.bind_cpu_input("x", inputs["x"])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        name = session.end_profiling()
        session.run(None, inputs)
        assert name.startswith("mine_")
        assert session.get_profiling_start_time_ns() > 0
        return json.loads(Path(name).read_text())

    def test_fields(self, ort):
        events = self.trace_of(ort, "affine.onnx", {"x": X}, providers=[CPU])
        runs = [event for event in events if event["name"] == "model_run"]
        products = [event for event in events if event["name"] == "product_kernel_time"]
        assert len(runs) == len(products) == 2
        for run, product in zip(runs, products, strict=True):
            assert (product["cat"], product["ph"], product["tid"]) == ("Node", "X", run["tid"])
            assert (
                run["ts"]
                <= product["ts"]
                <= product["ts"] + product["dur"]
                <= run["ts"] + run["dur"] + 1
            )
            details = product["args"]
            assert (details["op_name"], details["provider"]) == ("MatMul", CPU)
            assert details["input_type_shape"][0] == {"float": [1, 3]}
            assert details["output_type_shape"] == [{"float": [1, 2]}]

    def test_steps_inside_a_loop(self, device):
        events = self.trace_of(tenon, "endless.onnx", {"x": floats(5)}, device=device)
        steps = [event["args"] for event in events if event["cat"] == "Node"]
        provider = CUDA if device == "cuda" else CPU
        assert [step["provider"] for step in steps if step["op_name"] == "Add"] == [provider] * 10
        assert [step["op_name"] for step in steps].count("Loop") == 2

    def test_it_is_written_at_the_latest_when_the_session_goes(self):
        y_of(tenon.InferenceSession("affine.onnx", tenon.SessionOptions(enable_profiling=True)))
        (path,) = Path().glob("onnxruntime_profile_*.json")
        assert "model_run" in [event["name"] for event in json.loads(path.read_text())]

    def test_without_one(self, ort):
        assert ort.InferenceSession("affine.onnx").end_profiling() == ""

    def test_a_folder_that_is_missing_loses_nothing(self):
        options = tenon.SessionOptions(enable_profiling=True, profile_file_prefix="later/trace")
        session = tenon.InferenceSession("affine.onnx", options)
        with pytest.raises(errors.Error, match="later"):
            session.end_profiling()
        Path("later").mkdir()
        assert json.loads(Path(session.end_profiling()).read_text())


class TestRunning:
    def check_termination(self, ort, session):
        options = ort.RunOptions()
        threading.Timer(0.1, setattr, (options, "terminate", True)).start()
        with pytest.raises(errors_of(ort).Fail, match="terminate flag"):
            session.run(None, {"x": floats(1e18)}, options)
        options.terminate = False
        return session.run(None, {"x": floats(3)}, options)[0]

    def test_terminate_stops_a_loop(self, ort):
        assert self.check_termination(ort, ort.InferenceSession("endless.onnx")) == 3

    @pytest.mark.parametrize(
        ("body", "total"), [("next = Add(total, one)", 3), ("next = Identity(total)", 0)]
    )
    def test_terminate_on_each_device(self, device, body, total):
        session = tenon.InferenceSession(
            ort_models.endless(body).SerializeToString(), device=device
        )
        assert self.check_termination(tenon, session) == total

    def test_terminate_before_any_kind_of_run(self):
        session = tenon.InferenceSession("affine.onnx")
        options = tenon.RunOptions()
        options.terminate = True
        value = tenon.OrtValue.ortvalue_from_numpy(X)
        for run, x in [
            (session.run, X),
            (session.run, X.tolist()),
            (session.run_with_ort_values, value),
        ]:
            with pytest.raises(errors.Fail, match="terminate flag"):
                run(None, {"x": x}, options)
        assert pickle.loads(pickle.dumps(options)).terminate

    def test_one_element_stands_for_a_scalar(self, ort):
        model = make_model("y = Mul(x, s)", {"x": X, "s": floats(2)}).SerializeToString()
        for scale in (floats(2), floats([2]), floats([[2]])):
            np.testing.assert_array_equal(
                ort.InferenceSession(model).run(None, {"x": X, "s": scale}), [2 * X]
            )

    def test_run_async(self, ort):
        session = ort.InferenceSession("affine.onnx", options_with(ort, intra_op_num_threads=2))
        calls = queue.Queue()

        def report(*arguments):
            calls.put((*arguments, threading.current_thread()))

        session.run_async(["y"], {"x": X}, report, "mine")
        outputs, user_data, error, thread = calls.get(timeout=60)
        np.testing.assert_array_equal(outputs, [Y])
        assert (user_data, error) == ("mine", "")
        assert thread is not threading.current_thread()
        session.run_async(["y"], {"x": X[0]}, report, None)
        outputs, _, error, _ = calls.get(timeout=60)
        assert outputs == []
        assert "x" in error

    def test_ort_values(self, ort):
        session = ort.InferenceSession("affine.onnx")
        value = ort.OrtValue.ortvalue_from_numpy(X)
        z, y = session.run_with_ort_values(["z", "y"], {"x": value})
        assert (y.data_type(), y.shape(), y.device_name()) == ("tensor(float)", [1, 2], "cpu")
        np.testing.assert_array_equal(y.numpy(), Y)
        np.testing.assert_array_equal(z.numpy(), [[22.5, 0]])
        np.testing.assert_array_equal(session.run(["y"], {"x": value}), [Y])

    def test_ort_values_on_the_gpu(self, gpu):
        session = tenon.InferenceSession("affine.onnx", device=gpu)
        value = pickle.loads(pickle.dumps(tenon.OrtValue.ortvalue_from_numpy(X, gpu)))
        assert value.device_name() == gpu
        np.testing.assert_array_equal(session.run_with_ort_values(None, {"x": value})[0].numpy(), Y)
        np.testing.assert_array_equal(session.run(["y"], {"x": value}), [Y])

    def test_a_sequence_passes_from_run_to_run(self, ort):
        make = ort_models.parse(
            "g (float[1, 3] x) => (seq(float[1, 3]) s) { s = SequenceConstruct(x, x) }"
        )
        join = ort_models.parse(
            "g (seq(float[1, 3]) s) => (float[2, 3] y) { y = ConcatFromSequence<axis = 0>(s) }"
        )
        value = ort.OrtValue.ortvalue_from_numpy(X)
        (sequence,) = ort.InferenceSession(make.SerializeToString()).run_with_ort_values(
            None, {"x": value}
        )
        assert (sequence.is_tensor(), sequence.is_tensor_sequence(), sequence.has_value()) == (
            False,
            True,
            True,
        )
        assert (sequence.data_type(), sequence.element_type()) == ("seq(tensor(float))", 1)
        (y,) = ort.InferenceSession(join.SerializeToString()).run_with_ort_values(
            None, {"s": sequence}
        )
        np.testing.assert_array_equal(y.numpy(), np.vstack([X, X]))

    def test_strings_as_an_ort_value(self, ort):
        model = ort_models.parse("g (int64[2] x) => (string[2] y) { y = Cast<to = 8>(x) }")
        value = ort.OrtValue.ortvalue_from_numpy(np.array([4, 17]))
        (y,) = ort.InferenceSession(model.SerializeToString()).run_with_ort_values(
            None, {"x": value}
        )
        assert (y.numpy().tolist(), y.shape(), y.data_type()) == (
            ["4", "17"],
            [2],
            "tensor(string)",
        )

    def test_other_ways_to_make_a_value(self, ort):
        bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
        value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
        model = ort_models.parse("g (bfloat16[1, 3] x) => (float[1, 3] y) { y = Cast<to = 1>(x) }")
        np.testing.assert_array_equal(
            ort.InferenceSession(model.SerializeToString()).run(None, {"x": value}), [X]
        )

    def test_a_value_in_described_memory(self):
        memory = tenon.OrtMemoryInfo(
            "Cpu", tenon.OrtAllocatorType.ORT_DEVICE_ALLOCATOR, 0, tenon.OrtMemType.DEFAULT
        )
        target = tenon.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32, memory_info=memory)
        tenon.copy_tensors([tenon.OrtValue.ortvalue_from_numpy(X)], [target])
        np.testing.assert_array_equal(target.numpy(), X)


class Labelled(tenon.InferenceSession):
    def __init__(self, path, label, **settings):
        super().__init__(path, **settings)
        self.label = label


class TestLoadingAgain:
    def test_a_subclass_is_pickled_with_its_options(self, monkeypatch):
        options = tenon.SessionOptions()
        options.add_initializer(
            "w", tenon.OrtValue.ortvalue_from_numpy(np.ones((3, 2), np.float32))
        )
        session = Labelled("affine.onnx", "mine", sess_options=options)
        options.add_free_dimension_override_by_name("batch", 5)
        monkeypatch.chdir("elsewhere")
        for twin in (
            pickle.loads(pickle.dumps(session)),
            copy.copy(session),
            copy.deepcopy(session),
        ):
            assert (type(twin), twin.label, twin._model_path) == (Labelled, "mine", "affine.onnx")
            np.testing.assert_array_equal(y_of(twin), [[6.5, -44]])

    def test_bytes_travel_in_the_pickle(self, device):
        pickled = pickle.dumps(
            tenon.InferenceSession(Path("affine.onnx").read_bytes(), device=device)
        )
        Path("affine.onnx").unlink()
        twin = pickle.loads(pickled)
        assert twin.get_providers()[0] == (CUDA if device == "cuda" else CPU)
        np.testing.assert_array_equal(y_of(twin), Y)

    def test_set_providers(self, ort):
        session = ort.InferenceSession("affine.onnx")
        session.set_providers([CPU], [{}])
        assert session.get_providers() == [CPU]
        np.testing.assert_array_equal(y_of(session), Y)

    def test_a_failure_leaves_the_session_whole(self):
        session = tenon.InferenceSession("affine.onnx")
        binding = session.io_binding()
        session.set_providers([CPU])
        with pytest.raises(errors.InvalidArgument, match="before set_providers"):
            session.run_with_iobinding(binding)
        Path("affine.onnx").unlink()
        with pytest.raises(errors.NoSuchFile):
            session.set_providers([CPU])
        np.testing.assert_array_equal(y_of(session), Y)

    def test_to_the_gpu_and_back(self, gpu):
        session = tenon.InferenceSession("affine.onnx")
        session.set_providers([CUDA, CPU], [{"use_tf32": 0}, {}])
        reported = session.get_provider_options()
        assert (list(reported), reported[CUDA]["use_tf32"]) == ([CUDA, CPU], "0")
        session.set_providers(list(reported), list(reported.values()))
        assert session.get_provider_options() == reported
        assert session.get_input_memory_infos()[0].name == "Cuda"
        np.testing.assert_array_equal(y_of(session), Y)
        session.set_providers([CPU])
        assert session.get_providers() == [CPU]

    def test_no_fallback_to_the_host(self):
        options = options_with(tenon, {"session.disable_cpu_ep_fallback": "1"})
        with pytest.raises(errors.Fail, match='Loop "repeat" runs on the host'):
            tenon.InferenceSession("endless.onnx", options, device="cuda")


class TestProcess:
    @pytest.fixture(autouse=True)
    def _own_defaults(self, monkeypatch):
        for name, value in vars(tenon.environment.defaults).items():
            monkeypatch.setattr(tenon.environment.defaults, name, value)

    def load_with_a_warning(self, severity=-1):
        model = make_model("y = Relu(x)", {"x": X}, opset=99).SerializeToString()
        tenon.InferenceSession(model, tenon.SessionOptions(log_severity_level=severity))

    def test_default_severity(self, recwarn):
        tenon.set_default_logger_severity(3)
        self.load_with_a_warning()
        assert len(recwarn) == 0
        self.load_with_a_warning(severity=2)
        assert [warning.filename for warning in recwarn] == [__file__]
        with pytest.raises(errors.InvalidArgument, match="from 0 to 4"):
            tenon.set_default_logger_severity(5)

    def test_callback(self, recwarn):
        messages = []
        tenon.set_default_logger_callback(lambda *message: messages.append(message))
        self.load_with_a_warning()
        assert [(message[0], "opset 99" in message[4]) for message in messages] == [(2, True)]
        assert len(recwarn) == 0
