"""What the tests of ONNX Runtime's Python interface share."""

from onnxruntime.capi import onnxruntime_pybind11_state

import tenon
from graphs import floats
from tenon import errors

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
X = floats([[1, 2, 3]])
Y = floats([[22.5, -22]])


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
