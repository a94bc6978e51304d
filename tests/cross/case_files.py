"""The files that replay.cpp reads and writes. A number is an int64, and bytes follow their count.

cases:    a count, and for each: name, model, a count of inputs, and each one's name and datum
results:  for each case its name, then -1, a count and the outputs, or an error's code and message
datum:    its Datum::Kind, then nothing, a tensor, a count and the items, or keys and values
tensor:   ONNX's number for its type, its rank, its sizes, and its bytes or each string's
"""

import io
import math
import struct
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

NOTHING, TENSOR, SEQUENCE, MAP = range(4)


@dataclass
class Failure:
    code: int
    message: str


def number(*values):
    return struct.pack(f"<{len(values)}q", *values)


def counted(value):
    data = value.encode() if isinstance(value, str) else value
    return number(len(data)) + data


def _tensor(array):
    if array.dtype.kind in "OSUT":
        element, body = TensorProto.STRING, b"".join(map(counted, array.ravel().tolist()))
    else:
        element, body = helper.np_dtype_to_tensor_dtype(array.dtype), counted(array.tobytes())
    return number(element, array.ndim, *array.shape) + body


def _datum(value):
    if value is None:
        return number(NOTHING)
    if isinstance(value, list):
        return number(SEQUENCE, len(value)) + b"".join(map(_datum, value))
    if isinstance(value, dict):
        keys, values = np.array(list(value)), np.array(list(value.values()))
        if values.ndim != 1:
            raise ValueError("a map's values are scalars")
        narrowed = values.astype(np.float32) if values.dtype == np.float64 else values
        return number(MAP) + _tensor(keys) + _tensor(narrowed)
    return number(TENSOR) + _tensor(np.asarray(value))


def encode_run(model, inputs):
    """A case without its name."""
    named = [counted(name) + _datum(value) for name, value in inputs.items()]
    return counted(model) + number(len(named)) + b"".join(named)


def write_cases(path, runs):
    """`runs` maps names to what encode_run() gave."""
    path.write_bytes(
        number(len(runs)) + b"".join(counted(name) + run for name, run in runs.items())
    )


class _Reader(io.BytesIO):
    def number(self):
        return struct.unpack("<q", self.read(8))[0]

    def counted(self):
        return self.read(self.number())

    def tensor(self):
        element = self.number()
        shape = [self.number() for _ in range(self.number())]
        if element == TensorProto.STRING:
            strings = [self.counted() for _ in range(math.prod(shape))]
            return np.array(strings, object).reshape(shape)
        dtype = helper.tensor_dtype_to_np_dtype(element)
        return np.frombuffer(self.counted(), dtype).reshape(shape)

    def items(self):
        return [self.datum() for _ in range(self.number())]

    def datum(self):
        kind = self.number()
        if kind == MAP:
            return [self.tensor(), self.tensor()]
        if kind == SEQUENCE:
            return self.items()
        return self.tensor() if kind == TENSOR else None

    def result(self):
        code = self.number()
        return self.items() if code < 0 else Failure(code, self.counted().decode(errors="replace"))


def read_results(path):
    """A list of outputs or a Failure, by the case's name."""
    reader = _Reader(path.read_bytes())
    size = path.stat().st_size
    results = {}
    while reader.tell() < size:
        name = reader.counted().decode()
        assert reader.tell() < size, f"the replay ended in {name}"
        results[name] = reader.result()
    return results
