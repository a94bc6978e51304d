"""Known faults of rewrites: an attribute ignored, a look-alike fused, a type left out."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

from graphs import assert_close, check, floats, ints, normal, run, softmax


class TestRewritesHeedAttributes:
    def test_transpose_that_changes_nothing(self, device):
        body = "t = Transpose<perm = [0, 1]>(x) p = MatMul(t, w) y = Add(p, b)"
        constants = {"w": floats(np.eye(2)), "b": floats([10, 20])}
        found = run(body, {"x": floats([[1, 2], [3, 4]])}, constants, device, opset=19)
        assert found.tolist() == [[11, 22], [13, 24]]

    @pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
    def test_any_transpose_before_a_product(self, order, device):
        turn = f"Transpose<perm = {list(order)}>"
        body = f"t = {turn}(x) u = {turn}(w) p = MatMul(t, u) y = Add(p, b)"
        check(body, {"x": normal(3, 3, 3)}, {"w": normal(3, 3, 3), "b": normal(3)}, device)

    @pytest.mark.parametrize(
        "body",
        [
            "p = Gemm<alpha = 2.0, beta = 3.0, transA = 1>(m, w, v) s = Mul(p, v) y = Add(s, v)",
            "p = Gemm<beta = 0.0, transB = 1>(m, w, v) s = Mul(p, v) y = LeakyRelu<alpha = 0.3>(s)",
            'p = MatMul(m, w) y = Gelu<approximate = "tanh">(p)',
            "p = MatMul(m, w) y = Swish<alpha = 2.0>(p)",
            "p = MatMul(m, w) s = HardSigmoid<alpha = 0.3>(p) y = Mul(p, s)",
            "p = MatMul(m, w) y = BatchNormalization<epsilon = 0.5>(p, v, v, v, e)",
            "c = Conv<group = 2>(x, f) y = BatchNormalization<epsilon = 0.5>(c, v, v, v, e)",
            """c = Conv<group = 2>(x, f)
               y, a, b = BatchNormalization<training_mode = 1>(c, v, v, v, e)""",
            "c = ConvTranspose<group = 2>(x, f) y = BatchNormalization(c, v, v, v, e)",
            "s = MatMul(m, m) p = Softmax<axis = 0>(s) y = MatMul(p, m)",
            "a = Exp(m) s = ReduceSum<noop_with_empty_axes = 1>(a) y = Div(a, s)",
            "n = LayerNormalization<axis = 0, epsilon = 0.5>(m, w) s = Mul(n, v) y = Add(s, v)",
            "a = Elu<alpha = 0.5>(m) b = Elu<alpha = 2.0>(m) y = Sub(a, b)",
            'a = Gelu(m) b = Gelu<approximate = "tanh">(m) y = Concat<axis = 0>(a, b)',
            "s = Shape<start = 1, end = 3>(x) y = Reshape(m, s)",
        ],
    )
    def test_attributes_of_nodes_that_rewrites_consume(self, body, device):
        constants = {
            "w": normal(4, 4),
            "v": normal(4),
            "e": abs(normal(4)),
            "f": normal(4, 2, 2, 2),
        }
        check(body, {"m": normal(4, 4), "x": normal(2, 4, 4, 4)}, constants, device, opset=24)


LAYER_NORM = """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = Mul(d, d)
                v = ReduceMean<axes = [-1]>(s) e = Add(v, epsilon) r = Sqrt(e) y = Div(d, r)"""


def test_look_alike_of_a_layer_norm_is_not_fused(device):
    """The near misses of every rule are in test_rewrites.py."""
    body = LAYER_NORM.replace("axes = [-1]", "axes = [-1], keepdims = 0")
    found = run(body, {"x": floats([[1, 3], [5, 11]])}, {"epsilon": floats(1e-5)}, device, opset=17)
    assert_close(found, floats([[-0.27735, -1.66667], [0.83205, 1]]))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class TestFusionsTakeEveryType:
    def test_float64_chain(self, device):
        body = "a = Mul(x, c) s = Sigmoid(a) y = Mul(x, s)"
        x = np.array([-1.0, 0, 1])
        found = run(body, {"x": x}, {"c": np.array(1.702)}, device, opset=19)
        assert_allclose(found, [-0.154204, 0, 0.845796], atol=1e-6)
        assert_close(found, x * sigmoid(1.702 * x), 1e-15)

    @pytest.mark.parametrize(
        ("dtype", "tolerance"), [(np.float64, 1e-14), (np.float16, 4e-3), (bfloat16, 3e-2)]
    )
    @pytest.mark.parametrize(
        ("body", "function"),
        [
            (LAYER_NORM, lambda x, c: (x - x.mean(1)[:, None]) / (x.var(1)[:, None] + c) ** 0.5),
            (
                "p = MatMul(x, x) s = Sigmoid(p) y = Mul(p, s)",
                lambda x, c: x @ x * sigmoid(x @ x),
            ),
            (
                "p = MatMul(x, w) s = Mul(p, c) a = Add(s, c) y = Clip(a, c)",
                lambda x, c: np.maximum(x @ x * c + c, c),
            ),
            (
                "s = MatMul(x, w) t = Mul(s, c) p = Softmax(t) y = MatMul(p, x)",
                lambda x, c: softmax(x @ x * c) @ x,
            ),
            (
                """m = ReduceMax<axes = [1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last)
                   y = Div(e, s)""",
                lambda x, c: softmax(x),
            ),
        ],
    )
    def test_floats(self, body, function, dtype, tolerance, device):
        # No float32 equals the float64 constant, so a rewrite that narrows it is found out.
        x, c = (normal(5, 5) / np.float64(3)).astype(dtype), np.array(0.1, dtype)
        constants = {"w": x, "c": c, "epsilon": c, "last": ints([1])}
        found = run(body, {"x": x}, constants, device, opset=17)
        assert found.dtype == dtype
        assert_close(found, function(x.astype(np.float64), float(c)), tolerance)

    @pytest.mark.parametrize("dtype", [np.int32, np.int64])
    def test_integers(self, dtype, device):
        x, c = np.arange(-4, 5, dtype=dtype).reshape(3, 3) * 1001, np.array(7, dtype)
        body = "p = MatMul(x, w) s = Div(p, c) t = Mul(s, c) a = Add(t, c) y = Relu(a)"
        expected = np.maximum(np.trunc(x @ x / 7).astype(dtype) * c + c, 0)
        assert_array_equal(run(body, {"x": x}, {"w": x, "c": c}, device), expected, strict=True)
