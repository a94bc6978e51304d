"""Runs a model with an operator that is written in Python. It needs the `onnx` package."""

import numpy as np
import onnx.parser
from numpy.typing import NDArray

import tenon

MODEL = """
<ir_version: 10, opset_import: ["": 20, "com.example": 1]>
smooth (float[length] signal) => (float[?] smoothed) {
    size = Abs(signal)
    smoothed = com.example.RunningMedian<width = 3>(size)
}
"""


def running_median(signal: NDArray[np.float32], *, width: int) -> NDArray[np.float32]:
    windows = np.lib.stride_tricks.sliding_window_view(signal, width)
    return np.asarray(np.median(windows, axis=-1))


def main() -> None:
    options = tenon.SessionOptions()
    options.register_operator("RunningMedian", running_median, domain="com.example")
    session = tenon.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString(), options)
    (smoothed,) = session.run(None, {"signal": np.array([1, -1, 2, 90, -3, 3], np.float32)})
    print(smoothed)


if __name__ == "__main__":
    main()
