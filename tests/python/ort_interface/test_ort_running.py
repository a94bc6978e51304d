"""ONNX Runtime's ways to run a model, and to profile it."""

import json
import pickle
import queue
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import ort_models
import tenon
from graphs import floats, make_model
from ort_interface.both_packages import CPU, CUDA, X, Y, errors_of, options_with, y_of
from tenon import errors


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
