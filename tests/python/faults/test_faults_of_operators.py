"""Kinds of wrong result that users of ONNX runtimes have met.

Each kind opens with the known example. The standard is the oracle, since ONNX Runtime and the onnx
package's evaluator both fail some.
"""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

from graphs import assert_close, check, floats, ints, load, make_model, normal, run, softmax
from lone_node import LoneNode, tensor

HALVES = [np.float16, bfloat16]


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
