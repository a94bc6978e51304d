"""The sweep and the walk agree to the bit, on forests of any size and shape."""

import itertools

import numpy as np
import pytest
from forests import (
    COMPARISONS,
    FEATURES,
    TARGETS,
    assert_same_in_any_batch,
    chain,
    ensemble,
    leaf_of,
    random_tree,
    regressor,
    stump,
)

from graphs import floats
from lone_node import tensor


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
