"""Kinds of fault that users of ONNX runtimes have met. Each opens with the known example.

The standard is the oracle here, since ONNX Runtime and the onnx package's evaluator both fail some.
"""

import itertools
import math
import os
import shutil
import subprocess
import sys
from fractions import Fraction

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

from graphs import assert_close, check, floats, ints, load, make_model, normal, run
from lone_node import LoneNode, tensor

HALVES = [np.float16, bfloat16]


def run_python(script, **environment):
    script = "if True:\n" + script
    return subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | environment, text=True, timeout=60
    )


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


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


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


class TestUnevenPadding:
    def test_average_counts_it(self, device):
        body = (
            "y = AveragePool<kernel_shape = [2, 2], pads = [0, 0, 1, 1], count_include_pad = 1>(x)"
        )
        found = run(body, {"x": np.ones((1, 1, 2, 2), np.float32)}, device=device, opset=19)
        assert found[0, 0].tolist() == [[1, 0.5], [0.5, 0.25]]

    @pytest.mark.parametrize(
        ("padding", "widths"),
        [
            ("pads = [0, 2, 1, 0]", [(0, 1), (2, 0)]),
            ('auto_pad = "SAME_UPPER"', [(0, 1), (1, 2)]),
            ('auto_pad = "SAME_LOWER"', [(1, 0), (2, 1)]),
        ],
    )
    @pytest.mark.parametrize(
        ("node", "filler", "function"),
        [
            ("AveragePool<count_include_pad = 1, {}>(x)", 0, np.mean),
            ("AveragePool<{}>(x)", np.nan, np.nanmean),
            ("MaxPool<{}>(x)", np.nan, np.nanmax),
            ("LpPool<p = 2, {}>(x)", 0, np.linalg.norm),
            ("Conv<{}>(x, ones)", 0, np.sum),
        ],
    )
    def test_every_window(self, node, filler, function, padding, widths, device):
        x = normal(5, 6) - 2
        body = "y = " + node.format(f"kernel_shape = [2, 4], {padding}")
        constants = {"ones": np.ones((1, 1, 2, 4), np.float32)}
        padded = np.pad(x, widths, constant_values=filler)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 4))
        found = run(body, {"x": x[None, None]}, constants, device)
        assert_close(found[0, 0], function(windows, axis=(2, 3)))


class TestTies:
    @staticmethod
    def nearest(old, new, coordinates, rounding, device):
        body = f"""y = Resize<mode = "nearest", coordinate_transformation_mode = "{coordinates}",
                              nearest_mode = "{rounding}">(x, "", "", sizes)"""
        inputs = {"x": np.arange(old, dtype=np.float32)}
        return run(body, inputs, {"sizes": ints([new])}, device, opset=19).tolist()

    def test_resize_to_the_nearest(self, device):
        found = self.nearest(20, 6, "half_pixel", "round_prefer_ceil", device)
        assert found == [1, 5, 8, 11, 15, 18]

    @pytest.mark.parametrize("coordinates", ["asymmetric", "align_corners"])
    @pytest.mark.parametrize(
        "rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    )
    def test_every_way_to_round_a_position(self, coordinates, rounding, device):
        """test_resize.py does the same for half_pixel."""
        half = Fraction(1, 2)
        to_index = {
            "round_prefer_floor": lambda place: math.ceil(place - half),
            "round_prefer_ceil": lambda place: math.floor(place + half),
            "floor": math.floor,
            "ceil": math.ceil,
        }[rounding]
        for old, new in itertools.product([2, 7, 14, 20, 26], [3, 6, 11, 21, 49]):
            steps = np.arange(new).astype(object)
            places = {
                "asymmetric": steps * Fraction(old, new),
                "align_corners": steps * Fraction(old - 1, new - 1),
            }[coordinates]
            expected = [min(max(to_index(place), 0), old - 1) for place in places]
            assert self.nearest(old, new, coordinates, rounding, device) == expected, (old, new)

    def test_round_and_sampling_go_to_the_even_neighbour(self, target):
        halves = floats([0.5, 1.5, 2.5, 3.5])
        assert run("y = Round(x)", {"x": -halves}, device=target).tolist() == [0, -2, -2, -4]
        grid = np.stack([halves / 2 - 1, 0 * halves], -1)[None, None]
        inputs = {"x": floats([[[range(5)]]]), "grid": grid}
        body = 'y = GridSample<mode = "nearest", align_corners = 1>(x, grid)'
        assert run(body, inputs, device=target).ravel().tolist() == [0, 2, 2, 4]


class TestCancellation:
    """The other norms meet such values in test_image_operators.py and test_microsoft.py."""

    def test_layer_norm_of_large_close_values(self, target):
        inputs = {"x": floats([40000, 40001, 40002, 40003])}
        found = run(
            "y = LayerNormalization(x, g)", inputs, {"g": floats([1] * 4)}, target, opset=19
        )
        assert_close(found, floats([-1.341635, -0.447212, 0.447212, 1.341635]))

    def test_batch_norm_with_a_large_mean(self, device):
        x = floats([[40000], [40001], [40003]])
        constants = {"one": floats([1]), "zero": floats([0]), "mean": x[1], "variance": floats([3])}
        body = "y = BatchNormalization<epsilon = 0.0>(x, one, zero, mean, variance)"
        assert_close(run(body, {"x": x}, constants, device), (x - x[1]) / np.sqrt(3))

    def test_softmax_of_large_close_values(self, target):
        x = floats([0, 1, 2, 3])
        assert_close(run("y = Softmax(x)", {"x": x + 40000}, device=target), softmax(x))
        assert_close(run("y = LogSoftmax(x)", {"x": x + 40000}, device=target), np.log(softmax(x)))


class TestHalfPrecisionSums:
    def test_root_mean_square_norm(self, device):
        x = np.full(1024, 10000, np.float16)
        found = run("y = RMSNormalization(x, g)", {"x": x}, {"g": x / x}, device, opset=23)
        assert_array_equal(found, 1)

    @pytest.mark.parametrize("dtype", HALVES)
    @pytest.mark.parametrize(
        ("body", "expected"),
        [
            ("y = ReduceSum(ones)", 4096),
            ("y = ReduceMean(x)", 512),
            ("y = ReduceL2(x)", 32768),
            ("y = ReduceLogSum(x)", math.log(2**21)),
            ("y = GlobalAveragePool(x)", 512),
            ("y = AveragePool<kernel_shape = [4096]>(x)", 512),
            ("y = Softmax(x)", 1 / 4096),
            ("y = Mean(" + ", ".join(["x"] * 300) + ")", 512),
            ("y = Conv(ones, ones)", 4096),
            ("t = Transpose(ones) y = ConvTranspose(ones_by_channel, t)", 4096),
            ("t = Transpose<perm = [0, 2, 1]>(ones) y = MatMul(ones, t)", 4096),
            ("n = LayerNormalization(signs, ones) y = Abs(n)", 1),
            ("n = GroupNormalization<num_groups = 1>(signs, one, zero) y = Abs(n)", 1),
        ],
        ids=lambda value: str(value)[:40],
    )
    def test_sums_neither_overflow_nor_stall(self, body, expected, dtype, device):
        ones = np.ones((1, 1, 4096))
        inputs = {"x": 512 * ones, "ones": ones, "ones_by_channel": ones.reshape(1, -1, 1)}
        inputs |= {"signs": 512 * (-1) ** ones.cumsum(2), "one": np.ones(1), "zero": np.zeros(1)}
        inputs = {name: value.astype(dtype) for name, value in inputs.items()}
        found = run(body, inputs, device=device, opset=23)
        assert_array_equal(found.astype(np.float64), float(dtype(expected)))


class TestLargeIntegers:
    @pytest.mark.parametrize("body", ["y = Max(x, zero)", "y = Clip(x, zero)", "y = Relu(x)"])
    def test_bounds(self, body, device):
        x = ints([3_000_000_000, 5, 2**62 + 1])
        assert_array_equal(run(body, {"x": x}, {"zero": ints(0)}, device, opset=19), x)

    def test_sign(self, device):
        found = run("y = Sign(x)", {"x": ints([3_000_000_000, 2**32, -(2**40)])}, device=device)
        assert found.tolist() == [1, 1, -1]

    @pytest.mark.parametrize("are_constant", [False, True])
    @pytest.mark.parametrize(
        ("body", "expected"),
        [
            ("y = ReduceSum(x)", [2**61 + 4]),
            ("y = ReduceMean(x)", [2**60 + 2]),
            ("y = ReduceL1(x)", [2**61 + 4]),
            ("y = ReduceMax(x)", [2**60 + 3]),
            ("y = ReduceMin(x)", [2**60 + 1]),
            ("y = ReduceProd(small)", [3**39]),
            ("y = CumSum(x, zero)", [2**60 + 1, 2**61 + 4]),
            ("y = MatMul(x, ones)", 2**61 + 4),
            ('y = Einsum<equation = "i,i">(x, ones)', 2**61 + 4),
            ("y = Pow(small, ones)", [3**20, 3**19]),
            ("a = Gather(x, zero) b = Gather(x, one) y = Range(a, b, one)", [2**60 + 1, 2**60 + 2]),
            ("t = Cast<to = 8>(x) y = Cast<to = 7>(t)", [2**60 + 1, 2**60 + 3]),
            ("a = Gather(x, zero) y = Pad(small, ones, a)", [2**60 + 1, 3**20, 3**19, 2**60 + 1]),
            ("y = OneHot(one, two, x)", [2**60 + 1, 2**60 + 3]),
            (
                "y = ConstantOfShape<value = int64[1] {1152921504606846977}>(ones)",
                [[2**60 + 1]],
            ),
        ],
    )
    def test_nothing_goes_through_a_float(self, body, expected, are_constant, device):
        """The element-wise operators meet such numbers in test_elementwise.py."""
        values = {"x": ints([2**60 + 1, 2**60 + 3]), "small": ints([3**20, 3**19])}
        constants = {"zero": ints(0), "one": ints(1), "two": ints(2), "ones": ints([1, 1])}
        inputs = {} if are_constant else values
        constants |= values if are_constant else {}
        assert run(body, inputs, constants, device).tolist() == expected


class TestIntegerProductsDoNotSaturate:
    @pytest.mark.parametrize("depth", [4, 30001])
    def test_matmul(self, depth, target):
        inputs = {"a": np.full((1, depth), 255, np.uint8)}
        constants = {"b": np.full((depth, 1), 127, np.int8)}
        assert run("y = MatMulInteger(a, b)", inputs, constants, target).item() == depth * 255 * 127

    @pytest.mark.parametrize("left", [np.uint8(255), np.int8(-128)])
    @pytest.mark.parametrize("right", [np.uint8(255), np.int8(127), np.int8(-128)])
    def test_every_product_of_extremes(self, left, right, target):
        scales = {"one": floats(1), "step": floats(2**16), "zero": np.int8(0)}
        scales |= {"a0": 0 * left, "b0": 0 * right}
        exact = 64 * int(left) * int(right)
        for name, a, b in [("MatMul", (9, 64), (64, 33)), ("Conv", (1, 16, 3, 3), (33, 16, 2, 2))]:
            inputs, constants = {"a": np.full(a, left)}, scales | {"b": np.full(b, right)}
            assert_array_equal(run(f"y = {name}Integer(a, b)", inputs, constants, target), exact)
            body = f"y = QLinear{name}(a, one, a0, b, one, b0, step, zero)"
            assert_array_equal(run(body, inputs, constants, target), round(exact / 2**16))


class TestRaces:
    @pytest.mark.parametrize("width", [1, 64])
    @pytest.mark.parametrize("operator", ["ScatterND", "ScatterElements"])
    def test_scatter_onto_one_row(self, operator, width, device):
        rows = 200_000
        inputs = {
            "x": np.zeros((2, width), np.float32),
            "i": np.zeros((rows, 1 if operator == "ScatterND" else width), np.int64),
            "u": np.ones((rows, width), np.float32),
        }
        model = make_model(f'y = {operator}<reduction = "add">(x, i, u)', inputs, opset=19)
        (found,) = load(model, device, threads=2).run(None, inputs)
        assert found.tolist() == [[rows] * width, [0] * width]

    @pytest.mark.parametrize(
        "body",
        [
            "y = ConvTranspose<strides = [2, 2]>(x, w)",
            "c = Reshape(x, columns) y = Col2Im(c, image, block)",
            "p, i = MaxPool<kernel_shape = [3, 3]>(x) y = MaxUnpool<kernel_shape = [3, 3]>(p, i)",
            "y = CumSum(x, last)",
        ],
    )
    def test_other_overlapping_writes(self, body, device):
        constants = {"w": normal(16, 4, 3, 3), "columns": ints([1, 16, -1]), "last": ints(-1)}
        constants |= {"image": ints([67, 67]), "block": ints([4, 4])}
        check(body, {"x": normal(1, 16, 64, 64)}, constants, device)


def test_causal_mask_starts_at_the_first_key(target):
    """test_attention.py has the other alignments: with a past, with lengths and with windows."""
    values = floats([1, 2, 6]).reshape(1, 1, 3, 1)
    inputs = {"q": np.zeros((1, 1, 1, 1), np.float32), "k": 0 * values, "v": values}
    assert run("y = Attention<is_causal = 1>(q, k, v)", inputs, device=target, opset=23).item() == 1


class TestTransformOfASingleScore:
    """ONNX Runtime skips most transforms where a model has one target."""

    @staticmethod
    def tree(transform, leaves):
        return LoneNode(
            "TreeEnsemble",
            opset=5,
            n_targets=1,
            post_transform=transform,
            tree_roots=[0],
            nodes_featureids=[0],
            nodes_modes=tensor([0], np.uint8),
            nodes_splits=tensor([0], np.float32),
            nodes_trueleafs=[1],
            nodes_truenodeids=[0],
            nodes_falseleafs=[1],
            nodes_falsenodeids=[1],
            leaf_targetids=[0, 0],
            leaf_weights=tensor(leaves, np.float32),
        )

    def test_tree_ensemble(self):
        found = self.tree(2, [-2, 2])(floats([[-1], [1]]))
        assert_allclose(found, [[0.119203], [0.880797]], atol=1e-6)

    @pytest.mark.parametrize(
        ("transform", "expected"),
        [("SOFTMAX", 1), ("LOGISTIC", 0.679179), ("SOFTMAX_ZERO", 1), ("PROBIT", 0.674490)],
    )
    def test_every_regressor(self, transform, expected):
        ids = ["nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids"]
        ids += ["nodes_falsenodeids", "target_treeids", "target_nodeids", "target_ids"]
        leaf = {name: [0] for name in ids} | {"nodes_modes": ["LEAF"], "nodes_values": [0.0]}
        for node in [
            LoneNode("TreeEnsembleRegressor", n_targets=1, target_weights=[0.75], **leaf),
            LoneNode("LinearRegressor", coefficients=[0.75]),
            LoneNode("SVMRegressor", coefficients=[0.75], n_supports=1, support_vectors=[1.0]),
        ]:
            assert_allclose(node.but(post_transform=transform)(floats([[1]])), expected, atol=1e-6)


class TestEmptyTensors:
    """test_open_shapes.py gives empty tensors to every operator."""

    @pytest.mark.parametrize(
        ("left", "right", "result"),
        [((0, 2), (2,), (0,)), ((1, 2, 3), (0, 3, 4), (0, 2, 4)), ((2, 0), (0, 3), (2, 3))],
    )
    def test_matmul(self, left, right, result, device):
        found = run("y = MatMul(a, b)", {"a": normal(*left), "b": normal(*right)}, device=device)
        assert_array_equal(found, np.zeros(result, np.float32), strict=True)


@pytest.mark.parametrize(
    ("body", "dtype", "expected"),
    [
        ("y = Min(x, w)", np.int16, [[[2, 2]]]),
        ("y = Conv(x, w)", np.float64, [[[8, 18]]]),
        ("y = Sqrt(x)", bfloat16, [[[2, 3]]]),
    ],
)
def test_no_type_is_left_out(body, dtype, expected, device):
    """test_every_type.py runs each operator with each type of its schema."""
    x, w = np.array([[[4, 9]]], dtype), np.array([[[2]]], dtype)
    found = run(body, {"x": x}, {"w": w}, device, opset=19)
    assert_array_equal(found, np.array(expected, dtype), strict=True)


class TestHostLocale:
    @staticmethod
    def run_on_words(body, words, folder, prelude="", **environment):
        onnx.save(make_model(body, {"x": np.array(words, object)}, opset=19), folder / "m.onnx")
        script = f"""
            import locale, numpy, tenon
            {prelude}
            session = tenon.InferenceSession({str(folder / "m.onnx")!r})
            print(ascii(session.run(None, {{"x": numpy.array({words!a}, object)}})[0].tolist()))
        """
        return run_python(script, LOCPATH=str(folder), **environment).strip()

    def test_none_is_installed(self, tmp_path):
        body = 'y = StringNormalizer<case_change_action = "LOWER">(x)'
        found = self.run_on_words(body, ["Hello", "WORLD", "É"], tmp_path, LC_ALL="en_US.UTF-8")
        assert found == ascii(["hello", "world", "é"])

    def test_one_with_a_decimal_comma_and_a_dotless_i(self, tmp_path):
        command = ["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", tmp_path / "dotless"]
        if not shutil.which("localedef") or subprocess.run(command, check=False).returncode:
            pytest.skip("no locale can be compiled; install the package `locales`")
        body = """n = Cast<to = 1>(x) t = Cast<to = 8>(n) j = Concat<axis = 0>(x, t)
                  y = StringNormalizer<case_change_action = "LOWER">(j)"""
        prelude = "locale.setlocale(locale.LC_ALL, 'dotless'); assert locale.str(0.5) == '0,5'"
        found = self.run_on_words(body, ["1234.5", "INF"], tmp_path, prelude)
        assert found == ascii(["1234.5", "inf"] * 2)


class TestSymbolicLinks:
    @pytest.mark.parametrize("linked", [["m.onnx", "m.data"], ["m.onnx"], ["m.data"]])
    @pytest.mark.parametrize("path", ["snapshot/m.onnx", "latest/m.onnx", "blobs/../latest/m.onnx"])
    def test_model_cache(self, linked, path, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        x, w = normal(1000), normal(1000)
        (tmp_path / "blobs").mkdir()
        (tmp_path / "snapshot").mkdir()
        (tmp_path / "latest").symlink_to("snapshot")
        model = make_model("y = Add(x, w)", {"x": x}, {"w": w})
        onnx.save(model, "snapshot/m.onnx", save_as_external_data=True, location="m.data")
        for number, name in enumerate(linked):
            (tmp_path / "snapshot" / name).rename(f"blobs/{number}")
            (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{number}")
        assert_array_equal(load(path).run(None, {"x": x})[0], x + w)


class TestFork:
    @pytest.fixture
    def start(self, tmp_path):
        """The first lines of a script, which run a session on four threads."""
        model = make_model("y = MatMul(x, w)", {"x": normal(4000, 64)}, {"w": normal(64, 32)})
        onnx.save(model, tmp_path / "m.onnx")
        return f"""
            import os, signal, threading, numpy, tenon
            def load():
                return tenon.InferenceSession({str(tmp_path / "m.onnx")!r}, tenon.SessionOptions(4))
            feed = {{"x": numpy.ones((4000, 64), "f4")}}
            session = load()
            expected = session.run(None, feed)[0]
            def is_right(session):
                return (session.run(None, feed)[0] == expected).all()
        """

    def test_child_runs_frees_the_session_and_exits(self, start):
        script = """
            if os.fork() == 0:
                signal.alarm(30)
                print(is_right(session), len(os.listdir("/proc/self/task")))
                del session
            else:
                print(os.wait()[1], is_right(session))
        """
        assert run_python(start + script).split() == ["True", "4", "0", "True"]

    def test_while_another_thread_is_running(self, start):
        script = """
            def keep_running():
                while not done:
                    session.run(None, feed)
            done = False
            runner = threading.Thread(target=keep_running)
            runner.start()
            for _ in range(20):
                if os.fork() == 0:
                    signal.alarm(10)
                    os._exit(0 if is_right(session) and is_right(load()) else 1)
                print(os.wait()[1])
            done = True
        """
        assert run_python(start + script).split() == ["0"] * 20
