"""What the three tree operators compute, and what they refuse."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from forests import (
    AGGREGATES,
    COMPARISONS,
    FEATURES,
    TARGETS,
    assert_same_in_any_batch,
    classifier,
    ensemble,
    random_tree,
    regressor,
    scores_of,
    stump,
)
from numpy.testing import assert_allclose, assert_array_equal

from graphs import floats
from lone_node import TRANSFORMS, tensor
from tenon import errors


@pytest.fixture
def forest():
    """Some trees, and rows that often lie on a threshold."""
    rng = np.random.default_rng(1)
    rows = rng.integers(-1, 5, (601, FEATURES)).astype(np.float32)
    return [random_tree(rng, 6) for _ in range(7)], rows


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_every_mode_and_aggregate_with_missing_values(forest, aggregate):
    trees, rows = forest
    rows[rows == 4] = np.nan
    expected = scores_of(trees, rows, aggregate)
    old = regressor(trees, aggregate_function=aggregate, base_values=[1.0, 2.0, 3.0])
    assert_array_equal(old(rows), floats(expected + np.array([1, 2, 3])), strict=True)
    new = ensemble(trees, np.float64, aggregate_function=list(AGGREGATES).index(aggregate))
    assert_allclose(new(rows.astype(np.float64)), expected, 1e-14, 1e-15, strict=True)
    assert_array_equal(old(rows, threads=1), old(rows, threads=3))


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
def test_against_ort(forest, transform):
    trees, rows = forest
    old = regressor(trees, post_transform=transform)
    old.check_against_ort(rows)
    # ORT's TreeEnsemble confuses the numbers of SOFTMAX and LOGISTIC.
    assert_array_equal(ensemble(trees, post_transform=TRANSFORMS.index(transform))(rows), old(rows))
    node = classifier(trees, post_transform=transform, base_values=[0.5, 0.25, -1.0])
    node.but(classlabels_int64s=[7, 3, 5]).check_against_ort(rows)
    node.but(classlabels_strings=["a", "b", "c"]).check_against_ort(rows)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_input_types_of_the_older_operators(forest, dtype):
    trees, rows = forest
    assert_array_equal(regressor(trees)(rows.astype(dtype)), regressor(trees)(rows), strict=True)


def test_float16_leaves_are_summed_in_a_wider_type():
    node = ensemble([(0, 1.0)] * 3000, np.float16, n_targets=1)
    assert_array_equal(node(np.zeros((1, 1), np.float16)), np.float16([[3000]]), strict=True)


def test_thresholds_keep_the_precision_of_the_file():
    node = regressor([stump((0, 1.0), (0, 2.0), 0.1)], n_targets=1)
    double = node.but(nodes_values=None, nodes_values_as_tensor=tensor([0.1, 0, 0], np.float64))
    # The float32 nearest to 0.1 lies above it.
    assert node(floats([[0.1]])).item() == 1
    assert double(floats([[0.1]])).item() == 2
    assert double(np.array([[0.1], [np.nextafter(0.1, 1)]])).tolist() == [[1], [2]]
    large = regressor([stump((0, 1.0), (0, 2.0), 2.0**24)], n_targets=1)
    assert large(np.array([[2**24], [2**24 + 1]])).tolist() == [[1], [2]]


@pytest.mark.parametrize("mode", COMPARISONS)
@pytest.mark.parametrize("threshold", [np.nan, np.inf, -np.inf, -0.0])
def test_special_thresholds(mode, threshold):
    rows = floats([[-np.inf], [0], [np.inf]])
    node = regressor([stump((0, 1.0), (0, 0.0), threshold, mode)], n_targets=1)
    assert_array_equal(node(rows), COMPARISONS[mode](rows, threshold))


def test_set_membership():
    trees = [stump((target, 1.0), (target, 0.0), 0.0, "BRANCH_MEMBER", target) for target in (0, 1)]
    trees.append(stump((2, 1.0), (2, 0.0), 0.0, "BRANCH_MEMBER"))
    sets = tensor([7, 2.5, 3, np.nan, 3, np.nan, np.nan], np.float32)
    found = ensemble(trees, membership_values=sets)(floats([[2.5], [3], [7], [0], [np.nan]]))
    assert found.T.tolist() == [[1, 1, 1, 0, 0], [0, 1, 0, 0, 1], [0, 0, 0, 0, 0]]


@pytest.mark.parametrize("targets", [[1, 2, 1, 2], [1, 2, 2, 1], [0, 0, 1, 1]])
def test_several_votes_in_a_leaf(targets):
    votes = {"target_treeids": [0] * 4, "target_nodeids": [1, 1, 2, 2], "target_ids": targets}
    node = regressor([stump((0, 0.0), (0, 0.0))]).but(**votes, target_weights=[1.0, 2.0, 4.0, 8.0])
    expected = np.zeros((2, TARGETS), np.float32)
    np.add.at(expected, ([0, 0, 1, 1], targets), [1, 2, 4, 8])
    assert_same_in_any_batch(node, floats([[0], [1]] * 100), np.tile(expected, (100, 1)))


def test_probit_is_exact_far_into_the_tails():
    chances = [1e-300, 1e-20, 1e-3, 0.3, 0.499, 0.5, 0.75, 1 - 1e-12]
    weights = [*chances, 0, 1, 2]
    node = ensemble(list(enumerate(weights)), np.float64, len(weights), post_transform=4)
    expected = [*map(NormalDist().inv_cdf, chances), -np.inf, np.inf, np.nan]
    assert_allclose(node(np.zeros((1, 1)))[0], expected, 1e-12)


def test_logistic_is_exact_far_into_the_tails(instruction_set):
    margins = [*np.linspace(-700, 700, 1401) + 0.123, *np.linspace(-1, 1, 200), 0, 1e-300]
    weights = [*margins, -710, -1e300, 746, 1e300, -np.inf, np.inf, np.nan]
    node = ensemble(list(enumerate(weights)), np.float64, len(weights), post_transform=2)
    expected = [*(1 / (1 + math.exp(-margin)) for margin in margins), 0, 0, 1, 1, 0, 1, np.nan]
    assert_allclose(node(np.zeros((1, 1)))[0], expected, 5e-16)


def test_softmax_zero_leaves_zeros_out():
    node = regressor([stump((0, 0.0), (0, -900.0)), stump((0, 0.0), (1, -900.0))])
    found = node.but(post_transform="SOFTMAX_ZERO")(floats([[0], [1]]))
    assert found.tolist() == [[0, 0, 0], [0.5, 0.5, 0]]


@pytest.mark.parametrize(
    ("weights", "transform", "base", "expected"),
    [
        ((0.25, 0.75), "NONE", None, [[0.75, 0.25], [0.25, 0.75]]),
        ((-1.0, 0.25), "NONE", None, [[1, -1], [-0.25, 0.25]]),
        ((-2.0, 2.0), "LOGISTIC", None, [[0.880797, 0.119203], [0.119203, 0.880797]]),
        ((1.0, 5.0), "LOGISTIC", [-3.0], [[0.880797, 0.119203], [0.119203, 0.880797]]),
        ((-1.0, 1.0), "SOFTMAX", None, [[0.880797, 0.119203], [0.119203, 0.880797]]),
        ((0.25, 0.75), "PROBIT", None, [[0.67449, -0.67449], [-0.67449, 0.67449]]),
    ],
)
def test_two_classes_with_one_score(weights, transform, base, expected):
    tree = stump((0, weights[0]), (0, weights[1]))
    node = classifier([tree], classlabels_int64s=[4, 9], post_transform=transform, base_values=base)
    labels, scores = node(floats([[0], [1]]))
    assert labels.tolist() == [4, 9]
    assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("count", [6, 10, 14, 100])
def test_a_tied_vote_goes_to_the_first_class(count):
    trees = [(0, 1 / count), (0, 0.0)] * (count // 2)
    labels, _ = classifier(trees, classlabels_strings=["no", "yes"])(floats([[0]]))
    assert labels.tolist() == ["no"]


def test_nodes_in_any_order_with_any_ids(forest):
    trees, rows = forest
    node = regressor(trees)
    shuffled = {}
    for name, column in node.attributes.items():
        if name != "n_targets":
            is_id = name.endswith(("nodeids", "treeids"))
            shuffled[name] = [2**40 - 3 * value if is_id else value for value in column[::-1]]
    assert_allclose(node.but(**shuffled)(rows), node(rows), 1e-6)


def test_no_rows_and_one_row(forest):
    trees, rows = forest
    node = classifier(trees, classlabels_strings=["a", "b", "c"])
    assert [output.shape for output in node(rows[:0])] == [(0,), (0, 3)]
    assert_array_equal(node(rows[0])[1], node(rows)[1][:1], strict=True)


@pytest.mark.parametrize("shape", [(2, FEATURES - 1), (0,), (), (1, 1, FEATURES)])
def test_input_of_the_wrong_shape(forest, shape):
    with pytest.raises(errors.InvalidArgument, match=r"TreeEnsembleRegressor.*features"):
        regressor(forest[0])(np.zeros(shape, np.float32))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_modes": ["BRANCH_LT", "BRANCH_LT", "LEAF"]}, "cycle"),
        ({"nodes_falsenodeids": [5, 0, 0]}, "node 5 of tree 0, which does not exist"),
        ({"nodes_treeids": [0, 0, 1]}, "node 2 of tree 0, which does not exist"),
        ({"target_nodeids": [1, -1]}, "node -1 of tree 0, which does not exist"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with the id 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "holds -1"),
        ({"nodes_featureids": [2**32, 0, 0]}, "out of range"),
        ({"nodes_values": [0.0]}, '"nodes_values" has 1 values, and needs 3'),
        ({"nodes_missing_value_tracks_true": [1]}, "has 1 values"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, '"BRANCH", which is none of'),
        ({"target_ids": [0, 3]}, "votes for output 3"),
        ({"target_ids": [0, -1]}, "holds -1"),
        ({"n_targets": 0}, "0 targets"),
        ({"base_values": [1.0, 2.0]}, "base_values"),
        ({"nodes_values_as_tensor": tensor([0, 0, 0], np.float64)}, "exactly one of"),
        ({"aggregate_function": "MEDIAN"}, "none of AVERAGE"),
        ({"post_transform": "TANH"}, "none of NONE"),
    ],
)
def test_damaged_list_of_nodes(change, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        regressor([stump((0, 1.0), (1, 2.0))]).but(**change)(floats([[0]]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_trueleafs": [0]}, "cycle"),
        ({"nodes_falseleafs": [0]}, '"nodes_falsenodeids" holds 1'),
        ({"nodes_truenodeids": [2]}, '"nodes_truenodeids" holds 2'),
        ({"tree_roots": [1]}, '"tree_roots" holds 1'),
        ({"leaf_targetids": [0]}, "leaf_weights"),
        ({"nodes_modes": tensor([7], np.uint8)}, "no mode"),
        ({"nodes_modes": tensor([6], np.uint8)}, "fewer sets"),
        ({"membership_values": tensor([1, np.nan], np.float32)}, "more sets"),
        ({"aggregate_function": 4}, "from 0 to 3"),
        ({"post_transform": -1}, "from 0 to 4"),
    ],
)
def test_damaged_ensemble(change, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        ensemble([stump((0, 1.0), (1, 2.0))]).but(**change)(floats([[0]]))
