"""Tensors of more than 2^31 elements. The largest cases need some 18 GB of memory."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from graphs import floats, ints, load, make_model, normal, run

pytestmark = pytest.mark.models

COLUMNS = 64
ROWS = 2**25 + 3


def require_memory(gigabytes):
    available = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    if available < gigabytes << 20:
        pytest.skip(f"it needs {gigabytes} GB of memory")


def marked(dtype):
    """Zeros, whose pages cost nothing, but for the last row. That lies past element 2^31."""
    x = np.zeros((ROWS, COLUMNS), dtype)
    x[-1] = np.arange(COLUMNS) + 1
    return x


LAST = np.arange(COLUMNS) + 1
CONSTANTS = {
    "one": np.uint8(1),
    "end": ints([ROWS - 1]),
    "past": ints([ROWS]),
    "flat": ints([-1]),
    "place": ints([ROWS * COLUMNS - 2]),
    "row": np.full((1, COLUMNS), 7, np.uint8),
    "index": ints([[ROWS - 2]]),
    "pads": ints([1, 0, 0, 0]),
    "first": ints([0]),
    "second": ints([1]),
}
#: Each with what the end of its flattened output must be, and the sum of it all.
ON_BYTES = {
    "y = Max(x, one)": (LAST, ROWS * COLUMNS + LAST.sum() - COLUMNS),
    "y = Gather(x, end)": (LAST, LAST.sum()),
    "f = Reshape(x, flat) y = Gather(f, place)": ([COLUMNS - 1], COLUMNS - 1),
    "y = Slice(x, end, past)": (LAST, LAST.sum()),
    "y = Concat<axis=0>(x, row)": ([COLUMNS, *[7] * COLUMNS], LAST.sum() + 7 * COLUMNS),
    "y = Pad(x, pads)": (LAST, LAST.sum()),
    "y = ScatterND(x, index, row)": ([*[7] * COLUMNS, *LAST], LAST.sum() + 7 * COLUMNS),
    "y = Transpose(x)": ([0, COLUMNS], LAST.sum()),
    "y = ReduceMax(x, second)": ([0, COLUMNS], COLUMNS),
    "y = ReduceMax(x, first)": (LAST, LAST.sum()),
    "y = Size(x)": ([ROWS * COLUMNS], ROWS * COLUMNS),
}


@pytest.mark.parametrize("body", ON_BYTES)
def test_bytes(body, device):
    require_memory(4)
    end, total = ON_BYTES[body]
    found = run(body, {"x": marked(np.uint8)}, CONSTANTS, device).ravel()
    assert_array_equal(found[-len(end) :], end)
    assert found.sum(dtype=np.int64) == total


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, narrow)",
        "y = ReduceSum(x, second)",
        "i = Reshape(x, image) t = Transpose<perm=[0,2,1]>(i) c = Conv(t, filter) "
        "y = Reshape(c, column)",
        "y = Softmax(x)",
        "y = LayerNormalization(x, gain)",
        "y = MatMul(x, square)",
        "s = Sigmoid(x) y = Mul(s, gain)",
    ],
)
def test_floats(body, device):
    """The first and the last rows are as they are in a small tensor."""
    require_memory(10)
    constants = CONSTANTS | {
        "narrow": normal(COLUMNS, 2),
        "square": normal(COLUMNS, COLUMNS),
        "gain": normal(COLUMNS),
        "filter": normal(1, COLUMNS, 1),
        "image": ints([1, -1, COLUMNS]),
        "column": ints([-1, 1]),
    }
    x = marked(np.float32)
    expected = run(body, {"x": x[-2:]}, constants)
    found = run(body, {"x": x}, constants, device)
    assert len(found) == ROWS
    np.testing.assert_allclose(found[[0, -2, -1]], expected[[0, 0, 1]], rtol=1e-4, atol=1e-4)


def test_a_product_of_codes(device):
    require_memory(4)
    w = (np.arange(2 * COLUMNS).reshape(COLUMNS, 2) - 60).astype(np.int8)
    found = run("y = MatMulInteger(x, w)", {"x": marked(np.uint8)}, {"w": w}, device)
    assert_array_equal(found[-1], LAST @ w)
    assert not found[:-1].any()


def test_a_position_past_2_to_the_31(device):
    x = marked(np.float32).ravel()
    assert run("y = ArgMax<keepdims=0>(x)", {"x": x}, device=device) == x.size - 1
    assert run("y = ReduceSum<keepdims=0>(x)", {"x": x}, device=device) == floats(LAST.sum())


def test_a_host_operator():
    x = marked(np.uint8).ravel()
    assert_array_equal(run("y = NonZero(x)", {"x": x}), [x.size - COLUMNS + np.arange(COLUMNS)])


def test_a_weight(tmp_path, device):
    require_memory(4)
    with (tmp_path / "table").open("wb") as file:
        file.seek((ROWS - 1) * COLUMNS)
        file.write(LAST.astype(np.uint8).tobytes())
    feed = {"rows": ints([0, ROWS - 1])}
    model = make_model("y = Gather(table, rows)", feed)
    table = model.graph.initializer.add(name="table", data_type=2, dims=[ROWS, COLUMNS])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    onnx.save(model, tmp_path / "model.onnx")
    assert_array_equal(load(tmp_path / "model.onnx", device).run(None, feed)[0], [0 * LAST, LAST])
