"""ONNX Runtime's names, what a session says of itself, and the settings of the process."""

import inspect
from pathlib import Path

import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import tenon
from graphs import make_model
from manual import text_of
from ort_interface.both_packages import CPU, CUDA, X
from tenon import errors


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
        manual = text_of("migrating")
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
