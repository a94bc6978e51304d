"""Programs, rows, sums and copies on the GPU, at the sizes where their kernels differ."""

import numpy as np
import pytest

from graphs import assert_close, check, ints, load, make_model, normal, reference_outputs

SHAPES = [(3, 1), (5, 7), (300, 24), (2, 1024), (3, 1027), (700, 768), (2, 9000), (70000, 8)]
CHAINS = {
    "sum and norm": "z = Add(x, r) y = LayerNormalization(z, g, g)",
    "norm and gate": "n = LayerNormalization(x, g) y = Mul(n, r) z = Neg(x)",
    "all kept": "s = Mul(x, g) z = LayerNormalization(s, g) y = Sub(r, z)",
    "read twice": "z = Add(x, r) n = Softmax(z) y = Add(n, z)",
    "softmax": "s = Add(x, g) n = LogSoftmax(s) y = Abs(n) z = Neg(x)",
    "rows": "s = Mul(x, r) m = ReduceMean(s, last) y = Tanh(m) z = ReduceMax(x, last)",
    "columns": "z = Abs(x) m = ReduceMean(z, first) y = Add(m, g)",
    "everything": "s = Mul(x, x) m = ReduceMean(s) y = Sqrt(m) z = ReduceMin(r)",
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_chains(gpu, name, shape, dtype, tolerance):
    def arrays(wanted):
        inputs = {"x": x.astype(wanted), "r": r.astype(wanted)}
        return inputs, {"g": g.astype(wanted), "first": ints([0]), "last": ints([1])}

    x, r, g = (array.astype(dtype) for array in (normal(*shape), normal(*shape), normal(shape[1])))
    inputs, constants = arrays(dtype)
    results = load(make_model(CHAINS[name], inputs, constants, "y z"), gpu).run(None, inputs)
    expected = reference_outputs(CHAINS[name], *arrays(np.float32), outputs="y z")
    for found, wanted in zip(results, expected, strict=True):
        assert_close(found, wanted, tolerance)


@pytest.mark.parametrize("start", [0, 1, 4])
@pytest.mark.parametrize("step", [1, 2, -1])
def test_programs_on_slices_and_broadcasts(gpu, start, step):
    first, end = (start, start + 16 * step) if step > 0 else (start + 16, start)
    constants = {
        "first": ints([first]),
        "end": ints([end]),
        "axis": ints([2]),
        "step": ints([step]),
    }
    inputs = {"x": normal(3, 5, 40), "column": normal(3, 5, 1), "row": normal(16)}
    body = "s = Slice(x, first, end, axis, step) m = Mul(s, column) y = Add(m, row)"
    check(body, inputs, constants, gpu)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64, np.complex128])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 3, 1, 2), (2, 1, 0, 3), (3, 2, 1, 0)])
@pytest.mark.parametrize("shape", [(13, 45, 3, 32), (2, 3, 17, 70)])
def test_transposes(gpu, dtype, order, shape):
    feed = {"x": np.abs(normal(*shape) * 50).astype(dtype)}
    model = make_model(f"y = Transpose<perm={list(order)}>(x)", feed)
    np.testing.assert_array_equal(load(model, gpu).run(None, feed)[0], feed["x"].transpose(order))
