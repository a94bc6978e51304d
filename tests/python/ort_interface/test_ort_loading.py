"""ONNX Runtime's ways to load a model, and to load it again."""

import copy
import pickle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon
from graphs import floats, make_model, normal, operators_run
from ort_interface.both_packages import CPU, CUDA, X, Y, errors_of, options_with, y_of
from ort_programs import build_operator_library
from tenon import errors


class TestLoading:
    def test_empty_scales_fail_only_in_a_run(self, ort):
        feed = {"x": normal(1, 1, 2, 2), "scales": floats([])}
        model = make_model("y = Resize(x, , scales)", feed)
        session = ort.InferenceSession(model.SerializeToString())
        with pytest.raises(Exception, match=r"(?i)scales or sizes"):
            session.run(None, feed)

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

    def test_the_format_of_onnx_runtime_is_not_written(self):
        with pytest.raises(errors.NotImplemented, match=r"name it \.onnx"):
            tenon.InferenceSession(
                "affine.onnx", options_with(tenon, optimized_model_filepath="a.ort")
            )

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


class TestAssignment:
    RECORDS = (("session.record_ep_graph_assignment_info", "1"),)

    @staticmethod
    def assigned(session):
        parts = session.get_provider_graph_assignment_info()
        return {
            (part.ep_name, node.domain, node.op_type, node.name)
            for part in parts
            for node in part.get_nodes()
        }

    def test_each_node_is_listed(self, ort):
        model = make_model("[one] a = Exp(x) [two] y = com.microsoft.Gelu(a)", {"x": X})
        model.opset_import.add(domain="com.microsoft", version=1)
        options = options_with(ort, dict(self.RECORDS))
        session = ort.InferenceSession(model.SerializeToString(), options, [CPU])
        expected = {(CPU, "", "Exp", "one"), (CPU, "com.microsoft", "Gelu", "two")}
        assert self.assigned(session) == expected

    def test_it_must_be_asked_for(self, ort):
        with pytest.raises(errors_of(ort).Fail, match="record_ep_graph_assignment_info' must be"):
            self.assigned(ort.InferenceSession("affine.onnx"))

    def test_a_node_on_the_host(self, gpu):
        model = make_model("[one] a = Exp(x) [two] y = Det(a)", {"x": normal(2, 2)})
        options = options_with(tenon, dict(self.RECORDS))
        session = tenon.InferenceSession(model.SerializeToString(), options, device=gpu)
        assert self.assigned(session) == {(CUDA, "", "Exp", "one"), (CPU, "", "Det", "two")}


class TestEntriesReachTheTools:
    @pytest.mark.parametrize("tool", ["host_nodes", "inspect", "verify", "profile", "convert"])
    def test_external_data_elsewhere_and_a_refusal(self, tool, tmp_path):
        (tmp_path / "data").mkdir()
        model, output = tmp_path / "model.onnx", tmp_path / "out.onnx"
        apart = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        onnx.save(make_model("y = Add(x, w)", {"x": Y}, {"w": Y}), model, **apart)
        (tmp_path / "weights").rename(tmp_path / "data" / "weights")

        def call(entries):
            files = [model, output] if tool == "convert" else [model]
            more = {"runs": 1} if tool == "profile" else {}
            getattr(tenon, tool)(*files, sess_options=options_with(tenon, entries), **more)

        with pytest.raises(errors.NoSuchFile):
            call({})
        folder = {"session.model_external_initializers_file_folder_path": str(tmp_path / "data")}
        call(folder)
        with pytest.raises(errors.NotImplemented, match="context_enable"):
            call(folder | {"ep.context_enable": "1"})
        if tool == "convert":
            found = tenon.InferenceSession(output).run(None, {"x": Y})[0]
            np.testing.assert_array_equal(found, 2 * Y)
