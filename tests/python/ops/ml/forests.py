"""Forests as nested tuples, their scores, and the nodes of each tree operator that hold them."""

import operator
from collections import defaultdict

import numpy as np
from numpy.testing import assert_array_equal

from graphs import load
from lone_node import LoneNode, tensor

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


def assert_same_in_any_batch(node, rows, expected):
    """Many rows of small trees are swept, and few are walked."""
    for threads in (1, 3):
        session = load(node.model(rows), threads=threads)
        for size in (1, 15, 16, 70, 200, len(rows)):
            starts = range(0, min(len(rows), 40 * size), size)
            found = np.vstack([session.run(None, {"x0": rows[i : i + size]})[0] for i in starts])
            assert_array_equal(found, expected[: len(found)], strict=True)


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
