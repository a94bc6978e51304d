"""MatMulNBits on the GPU, in each float type, against float64."""

import ml_dtypes
import numpy as np
import pytest

from graphs import load, normal, operators_run
from microsoft_graphs import model_of
from quantized_values import codes

#: Four roundings of the type: of the weights, their zero points, the sums and the result.
TOLERANCES = {np.float16: 2**-9, ml_dtypes.bfloat16: 2**-6, np.float32: 1e-5}


class Layer:
    """x w + b + r, perhaps with a Relu, for any number of rows."""

    def __init__(self, dtype, depth, columns, bits, block, has_zeros, has_relu=True):
        self.dtype, self.depth, self.columns = dtype, depth, columns
        self.lowest = 0 if has_relu else -np.inf
        blocks = -(-depth // block)
        packed = codes(np.uint8, columns, blocks, block * bits // 8)
        values = packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1)
        scales = (normal(columns, blocks) / 2**bits / depth**0.5).astype(dtype)
        zeros = (2 ** (bits - 1) + 2 * normal(columns, blocks) * has_zeros).astype(dtype)
        self.bias = (normal(columns) / 8).astype(dtype)
        centered = values.reshape(columns, blocks, block) - zeros.astype(np.float64)[..., None]
        weights = centered * scales.astype(np.float64)[..., None]
        self.weights = weights.reshape(columns, -1)[:, :depth].T
        body = f"""p = ms.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block}>
                       (x, w, s{", z" * has_zeros})
                   a = Add(p, b)  c = Add(a, r)  y = {"Relu" if has_relu else "Identity"}(c)"""
        constants = {"w": packed, "s": scales, "z": zeros, "b": self.bias}
        self.model = model_of(body, self.inputs(1), constants, shapes="batch")

    def inputs(self, rows):
        x, r = normal(rows, self.depth), normal(rows, self.columns) / 8
        return {"x": x.astype(self.dtype), "r": r.astype(self.dtype)}

    def check(self, row_counts):
        session = load(self.model, "cuda")
        assert operators_run(session) == {"BlockMatMul": 1}
        for rows in row_counts:
            inputs = self.inputs(rows)
            (found,) = session.run(None, inputs)
            x, r, b = (array.astype(np.float64) for array in (*inputs.values(), self.bias))
            expected = np.maximum(x @ self.weights + b + r, self.lowest)
            assert found.dtype == self.dtype
            error = np.abs(found.astype(np.float64) - expected).max() / expected.max()
            assert error < TOLERANCES[self.dtype], f"{rows} rows"


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("dtype", TOLERANCES)
class TestEachType:
    @pytest.mark.parametrize(("depth", "columns"), [(41, 9), (904, 83), (2048, 48), (9000, 20)])
    @pytest.mark.parametrize(
        ("bits", "block", "has_zeros"),
        [(4, 32, False), (4, 16, True), (4, 256, True), (8, 16, False), (8, 128, True)],
    )
    def test_formats(self, dtype, depth, columns, bits, block, has_zeros):
        Layer(dtype, depth, columns, bits, block, has_zeros).check([1, 3, 8, 13, 32, 33])

    @pytest.mark.parametrize("columns", [83, 96])
    def test_without_an_activation(self, dtype, columns):
        Layer(dtype, 256, columns, 4, 32, False, has_relu=False).check([2, 70])

    @pytest.mark.parametrize("depth", [3000, 5000, 8192])
    @pytest.mark.parametrize(("block", "has_zeros"), [(32, False), (128, True)])
    @pytest.mark.parametrize("architecture", ["", "sm_80"])
    def test_one_deep_row(self, dtype, depth, block, has_zeros, architecture, monkeypatch):
        monkeypatch.setenv("TENON_GPU_ISA", architecture)
        Layer(dtype, depth, 40, 4, block, has_zeros, has_relu=False).check([1])

    def test_without_tensor_cores(self, dtype, monkeypatch):
        monkeypatch.setenv("TENON_GPU_ISA", "sm_75")
        Layer(dtype, 904, 83, 4, 16, True).check([1, 8, 9])

    def test_rows_do_not_affect_each_other(self, dtype):
        layer = Layer(dtype, 2048, 100, 4, 32, False)
        session, inputs = load(layer.model, "cuda"), layer.inputs(7)
        inputs["x"][1] = np.nan
        (together,) = session.run(None, inputs)
        (apart,) = session.run(None, {name: array[4:6] for name, array in inputs.items()})
        np.testing.assert_array_equal(together[4:6].astype(np.float32), apart.astype(np.float32))
        assert np.isnan(together[1].astype(np.float32)).all()


@pytest.mark.parametrize(("columns", "has_relu"), [(33003, True), (33008, False)])
def test_many_columns_go_in_pieces(gpu, columns, has_relu):
    Layer(np.float32, 512, columns, 4, 128, False, has_relu).check([1, 40])
