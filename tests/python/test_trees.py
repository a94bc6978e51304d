"""The three tree operators."""

import itertools
import math
import operator
from collections import defaultdict
from statistics import NormalDist

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphs import floats, load
from lone_node import TRANSFORMS, LoneNode, tensor
from tenon import errors

COMPARISONS = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
}
AGGREGATES = {"AVERAGE": np.mean, "SUM": np.sum, "MIN": np.min, "MAX": np.max}
FEATURES = 5
TARGETS = 3


def random_tree(rng, depth):
    """A leaf is (target, weight). A split is (feature, mode, threshold, missing, true, false)."""
    if depth == 0 or rng.random() < 0.15:
        return int(rng.integers(TARGETS)), float(np.float32(rng.normal()))
    test = int(rng.integers(FEATURES)), str(rng.choice(list(COMPARISONS))), float(rng.integers(4))
    return *test, int(rng.integers(2)), random_tree(rng, depth - 1), random_tree(rng, depth - 1)


def leaf_of(tree, row):
    while len(tree) > 2:
        feature, mode, threshold, missing, if_true, if_false = tree
        passes = missing if np.isnan(row[feature]) else COMPARISONS[mode](row[feature], threshold)
        tree = if_true if passes else if_false
    return tree


def scores_of(trees, rows, aggregate):
    scores = np.zeros((len(rows), TARGETS))
    for index, row in enumerate(rows):
        leaves = [leaf_of(tree, row) for tree in trees]
        for target in {target for target, _ in leaves}:
            weights = [weight for voted, weight in leaves if voted == target]
            padding = [0] * (len(trees) - len(weights)) if aggregate == "AVERAGE" else []
            scores[index, target] = AGGREGATES[aggregate](weights + padding)
    return scores


def append_row(columns, **values):
    for name, value in values.items():
        columns[name].append(value)


def listed_by_id(trees, prefix):
    """The older operators' attributes."""
    columns = defaultdict(list)
    for tree_id, root in enumerate(trees):
        nodes = [root]
        for node_id, node in enumerate(nodes):
            is_leaf = len(node) == 2
            feature, mode, threshold, missing = (0, "LEAF", 0.0, 0) if is_leaf else node[:4]
            append_row(
                columns,
                nodes_treeids=tree_id,
                nodes_nodeids=node_id,
                nodes_featureids=feature,
                nodes_modes=mode,
                nodes_values=threshold,
                nodes_missing_value_tracks_true=missing,
                nodes_truenodeids=0 if is_leaf else len(nodes),
                nodes_falsenodeids=0 if is_leaf else len(nodes) + 1,
            )
            nodes.extend(node[4:])
            if is_leaf:
                vote = {"treeids": tree_id, "nodeids": node_id, "ids": node[0], "weights": node[1]}
                append_row(columns, **{prefix + name: value for name, value in vote.items()})
    return columns


def regressor(trees, n_targets=TARGETS, **more):
    columns = listed_by_id(trees, "target_")
    return LoneNode("TreeEnsembleRegressor", n_targets=n_targets, **columns, **more)


def classifier(trees, **more):
    return LoneNode("TreeEnsembleClassifier", 2, **listed_by_id(trees, "class_"), **more)


def ensemble(trees, dtype=np.float32, n_targets=TARGETS, **more):
    columns = defaultdict(list)

    def add(node):
        if len(node) == 2:
            append_row(columns, leaf_targetids=node[0], leaf_weights=node[1])
            return 1, len(columns["leaf_weights"]) - 1
        (true_leaf, true_id), (false_leaf, false_id) = add(node[4]), add(node[5])
        append_row(
            columns,
            nodes_featureids=node[0],
            nodes_modes=[*COMPARISONS, "BRANCH_MEMBER"].index(node[1]),
            nodes_splits=node[2],
            nodes_missing_value_tracks_true=node[3],
            nodes_trueleafs=true_leaf,
            nodes_truenodeids=true_id,
            nodes_falseleafs=false_leaf,
            nodes_falsenodeids=false_id,
        )
        return 0, len(columns["nodes_modes"]) - 1

    roots = [add(tree if len(tree) > 2 else stump(tree, tree))[1] for tree in trees]
    for name, kind in [("leaf_weights", dtype), ("nodes_splits", dtype), ("nodes_modes", np.uint8)]:
        columns[name] = tensor(columns[name], kind)
    return LoneNode(
        "TreeEnsemble", opset=5, tree_roots=roots, n_targets=n_targets, **columns, **more
    )


def stump(if_true, if_false, threshold=0.0, mode="BRANCH_LEQ", missing=0):
    return 0, mode, threshold, missing, if_true, if_false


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


def assert_same_in_any_batch(node, rows, expected):
    """Many rows of small trees are swept, and few are walked."""
    for threads in (1, 3):
        session = load(node.model(rows), threads=threads)
        for size in (1, 15, 16, 70, 200, len(rows)):
            starts = range(0, min(len(rows), 40 * size), size)
            found = np.vstack([session.run(None, {"x0": rows[i : i + size]})[0] for i in starts])
            assert_array_equal(found, expected[: len(found)], strict=True)


def sums_in_order(trees, rows):
    scores = np.zeros((len(rows), TARGETS))
    for index, row in enumerate(rows.tolist()):
        for target, weight in (leaf_of(tree, row) for tree in trees):
            scores[index, target] += weight
    return scores


def search_tree(thresholds, rng, target=0):
    """It has a leaf for each gap between the sorted thresholds."""
    if len(thresholds) == 0:
        return target, float(np.float32(rng.normal()))
    middle = len(thresholds) // 2
    sides = (thresholds[:middle], thresholds[middle + 1 :])
    below, above = (search_tree(side, rng, target) for side in sides)
    return stump(below, above, float(thresholds[middle]), missing=int(rng.integers(2)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_same_bits_on_every_instruction_set(instruction_set, dtype):
    rng = np.random.default_rng(2)
    # The first feature has more thresholds than a byte can rank.
    thresholds = np.sort(rng.normal(size=(40, 20)).astype(np.float32))
    trees = [search_tree(row, rng, index % TARGETS) for index, row in enumerate(thresholds)]
    trees += [random_tree(rng, 4) for _ in range(40)]
    rows = rng.choice([np.nan, 0, 1, 2, 3], (521, FEATURES)).astype(dtype)
    rows[5:, 0] = rng.choice(thresholds.ravel(), len(rows) - 5)
    rows[::3, 0] = np.nextafter(rows[::3, 0], dtype(9))
    expected = sums_in_order(trees, rows).astype(dtype)
    assert_same_in_any_batch(ensemble(trees, dtype), rows, expected)


@pytest.mark.parametrize("leaves", [255, 256, 257])
def test_trees_about_as_large_as_a_byte_can_label(leaves):
    rng = np.random.default_rng(3)
    trees = [search_tree(range(leaves - 1), rng) for _ in range(3)]
    rows = floats(np.arange(-2, 2 * leaves)[:, None] / 2)
    assert_same_in_any_batch(regressor(trees), rows, floats(sums_in_order(trees, rows)))


def test_trees_without_a_split_and_no_trees():
    rows = np.zeros((300, 0), np.float32)
    node = regressor([(1, 2.0), (1, 3.0)], base_values=[1.0])
    assert_same_in_any_batch(node, rows, floats([[1, 6, 1]] * 300))
    nothing = regressor([], base_values=[1.0], aggregate_function="AVERAGE")
    assert_same_in_any_batch(nothing, rows, floats([[1, 1, 1]] * 300))


def test_features_that_lie_far_apart():
    rng = np.random.default_rng(6)
    features = [3, 4, 8, 13, *range(20, 31), 99]
    trees = [
        (feature, "BRANCH_LT", 0.0, int(missing), (0, 2.0**index), (1, 2.0**index))
        for index, feature in enumerate(features)
        for missing in rng.integers(2, size=2)
    ]
    rows = floats(rng.choice([-1, 0, np.nan], (300, 101)))
    assert_same_in_any_batch(regressor(trees), rows, floats(sums_in_order(trees, rows)))


def test_threads_share_the_trees_of_one_row():
    rng = np.random.default_rng(4)
    trees = [random_tree(rng, 2) for _ in range(5000)]
    rows = rng.integers(4, size=(2, FEATURES)).astype(np.float64)
    assert_same_in_any_batch(ensemble(trees, np.float64), rows, sums_in_order(trees, rows))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("missing", [0, 1])
def test_thresholds_at_the_edges_of_a_type(dtype, missing):
    edges = [0, 1e-320, 1e-46, 2.0**-149, 1e-40, 0.1, 1, np.finfo(np.float32).max, 1e39, np.inf]
    edges = np.concatenate([edges, np.negative(edges), [np.nan, -np.nan]])
    with np.errstate(over="ignore"):
        near = edges.astype(dtype)
        rows = np.concatenate(
            [near, *(np.nextafter(near, dtype(end)) for end in (-np.inf, np.inf))]
        )
    tests = list(itertools.product(edges.tolist(), COMPARISONS))
    trees = [stump((i, 1.0), (i, 0.0), *test, missing) for i, test in enumerate(tests)]
    expected = [[leaf_of(tree, [x])[1] for tree in trees] for x in rows.tolist()]
    node = ensemble(trees, np.float64, len(trees))
    assert_same_in_any_batch(node, rows[:, None], np.array(expected, dtype))


@pytest.mark.parametrize("count", [40, 3000])
def test_large_sets(count):
    rng = np.random.default_rng(5)
    # Some members repeat, some are neighbours, and one is no float32.
    members = [*rng.integers(2 * count, size=count), 0.0, -0.0, 1.0, 1 + 2.0**-23, 0.1, np.inf]
    trees = [stump((target, 1.0), (target, 0.0), 0.0, "BRANCH_MEMBER", target) for target in (0, 1)]
    sets = tensor([*members, np.nan] * 2, np.float64)
    rows = floats([*members[-6:], np.nan, 1 + 2.0**-22, *np.arange(-1, 2 * count, 0.5)])[:, None]
    is_member = np.isin(rows.astype(np.float64), members)
    expected = floats(np.hstack([is_member, is_member | np.isnan(rows)]))
    node = ensemble(trees, np.float64, 2, membership_values=sets)
    assert_same_in_any_batch(node, rows, expected)


MATCH = (1, "BRANCH_LEQ", 1.0, 0, (0, 1.0), (0, 2.0))


@pytest.mark.parametrize(
    "link",
    [
        (0, "BRANCH_EQ", 2.0, 0, MATCH),
        (0, "BRANCH_EQ", 2.0, 1, MATCH),
        (0, "BRANCH_EQ", 0.0, 0, MATCH),
        (0, "BRANCH_EQ", np.nan, 0, MATCH),
        (0, "BRANCH_NEQ", 2.0, 0, MATCH),
        (1, "BRANCH_EQ", 2.0, 0, MATCH),
        (0, "BRANCH_EQ", 2.0, 0, (0, 1.0)),
        (0, "BRANCH_EQ", 2.0, 0, (0, *MATCH[1:])),
        (0, "BRANCH_EQ", 2.0, 0, (1, "BRANCH_LT", *MATCH[2:])),
        (0, "BRANCH_EQ", 2.0, 0, (*MATCH[:2], 2.0, *MATCH[3:])),
        (0, "BRANCH_EQ", 2.0, 0, (*MATCH[:3], 1, *MATCH[4:])),
        (0, "BRANCH_EQ", 2.0, 0, (*MATCH[:5], (0, 3.0))),
        (0, "BRANCH_EQ", 2.0, 0, (*MATCH[:5], (1, 2.0))),
    ],
)
def test_chains_of_equalities_and_their_near_misses(link):
    tree = stump(MATCH, (*link, stump(MATCH, (0, 9.0), 3.0, "BRANCH_EQ")), 0.0, "BRANCH_EQ")
    rows = floats(list(itertools.product([0, 1, 2, 2.5, 3, np.nan], repeat=2)) * 3)
    assert_same_in_any_batch(regressor([tree]), rows, floats(sums_in_order([tree], rows)))


def chain(count, **columns):
    """Split i leads to the next if its feature is above i, and else to the first of two leaves."""
    plain = {
        "nodes_featureids": [0] * count,
        "nodes_modes": tensor([0] * count, np.uint8),
        "nodes_splits": tensor(range(count), np.float32),
        "nodes_missing_value_tracks_true": None,
        "nodes_trueleafs": [1] * count,
        "nodes_truenodeids": [0] * count,
        "nodes_falseleafs": [0] * (count - 1) + [1],
        "nodes_falsenodeids": [*range(1, count), 1],
    }
    return ensemble([stump((0, 1.0), (0, 2.0))], n_targets=1).but(**plain | columns)


def test_a_very_deep_tree():
    count = 50_000
    assert chain(count)(floats([[count - 1], [count]])).tolist() == [[1], [2]]


def test_too_many_nodes_and_features_for_the_compact_form():
    count = 70_000
    rows = floats([range(1, count + 1)] * 2)
    rows[0, -1] -= 1
    assert chain(count, nodes_featureids=list(range(count)))(rows).tolist() == [[1], [2]]


def test_shared_splits_do_not_multiply():
    count = 200
    node = chain(
        count,
        nodes_modes=tensor([4] * count, np.uint8),
        nodes_trueleafs=[0] * (count - 2) + [1, 1],
        nodes_truenodeids=[*range(2, count), 0, 0],
    )
    assert node(floats([[count - 1], [0], [count]])).tolist() == [[1], [2], [2]]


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
