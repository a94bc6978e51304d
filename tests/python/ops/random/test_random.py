"""Operators that draw random numbers: their distributions, and what a seed promises.

The distributions are tested with seeds, against bounds that a sound generator misses less than once
in a million.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from graphs import floats, load, make_model, normal, run
from tenon.errors import Error

COUNT = 100_001
FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def assert_follows(samples, cumulative, rounding=0):
    """Kolmogorov and Smirnov's test, and that neighbours are not correlated."""
    samples = samples.astype(np.float64).ravel()
    bound = 1 / math.sqrt(samples.size)
    shares = (np.arange(samples.size) + 0.5) / samples.size
    assert np.abs(cumulative(np.sort(samples)) - shares).max() < 2.7 * bound + rounding
    for lag in (1, 2, 2048):
        assert abs(np.corrcoef(samples[lag:], samples[:-lag])[0, 1]) < 5 * bound


def assert_share(hits, chance):
    assert abs(hits.mean() - chance) <= 5 * math.sqrt(chance * (1 - chance) / hits.size)


def draw(name, attributes, dtype, like, device):
    if like:
        node, inputs = f"{name}Like<{attributes}>(x)", {"x": np.zeros((1, COUNT), dtype)}
    else:
        node = f"{name}<{attributes}, dtype = {number_of(dtype)}, shape = [1, {COUNT}]>()"
        inputs = {}
    found = run(f"y = {node}", inputs, device=device, opset=22, shapes="unknown")
    assert (found.shape, found.dtype) == ((1, COUNT), dtype)
    return found


@pytest.mark.parametrize("like", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform(device, dtype, like):
    found = draw("RandomUniform", "seed = 1.0, low = -1.0, high = 3.0", dtype, like, device)
    assert found.min() >= -1
    assert found.max() < 3
    assert_follows(found, lambda x: (x + 1) / 4, float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("like", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_normal(device, dtype, like):
    found = draw("RandomNormal", "seed = 2.0, mean = 1.0, scale = 2.0", dtype, like, device)
    cumulative = np.vectorize(lambda x: math.erfc((1 - x) / math.sqrt(8)) / 2)
    assert_follows(found, cumulative, float(ml_dtypes.finfo(dtype).eps))
    assert_share(found > 7, math.erfc(3 / math.sqrt(2)) / 2)


@pytest.mark.parametrize("result", [None, np.bool_, np.int8])
@pytest.mark.parametrize("dtype", FLOATS)
def test_bernoulli(device, dtype, result):
    chances = np.array([0, 2**-10, 0.25, 0.5, 1], dtype)
    attributes = "seed = 3.0" + (f", dtype = {number_of(result)}" if result else "")
    x = np.tile(chances, (COUNT, 1))
    found = run(f"y = Bernoulli<{attributes}>(x)", {"x": x}, device=device, opset=22)
    assert found.dtype == (result or dtype)
    assert ((found == 0) | (found == 1)).all()
    for column, chance in zip(found.T, chances, strict=True):
        assert_share(column == 1, float(chance))


@pytest.mark.parametrize("result", [np.int32, np.int64])
def test_multinomial(device, result):
    chances = np.array([[0, 0.2, 0.8, 0], [0.25] * 4, [0.01, 0, 0, 0.99]])
    with np.errstate(divide="ignore"):
        x = floats(np.log(chances) + np.array([[0], [1000], [-1000]]))
    body = f"y = Multinomial<seed = 4.0, sample_size = {COUNT}, dtype = {number_of(result)}>(x)"
    found = run(body, {"x": x}, device=device)
    assert (found.shape, found.dtype) == ((3, COUNT), result)
    for (row, kind), chance in np.ndenumerate(chances):
        assert_share(found[row] == kind, chance)


@pytest.mark.parametrize(("ratio", "trains"), [(0.75, True), (0.5, True), (0, True), (0.5, False)])
def test_dropout(device, ratio, trains):
    inputs = {"x": normal(COUNT), "ratio": floats(ratio), "trains": np.array(trains)}
    model = make_model("y, mask = Dropout<seed = 5>(x, ratio, trains)", inputs, outputs="y mask")
    found, mask = load(model, device).run(None, inputs)
    kept = 1 - ratio * trains
    assert mask.dtype == np.bool_
    assert_share(mask, kept)
    np.testing.assert_array_equal(found, inputs["x"] * mask / kept)


def test_dropout_drops_half_by_default(device):
    body = 'y = Dropout<seed = 6>(x, "", trains)'
    found = run(body, {"x": np.ones(COUNT, "f2")}, {"trains": np.array(True)}, device)
    assert set(found.tolist()) == {0, 2}
    assert_share(found == 2, 0.5)


@pytest.mark.parametrize(
    ("opset", "attributes", "values"), [(6, "", {0, 4}), (6, ", is_test = 1", {1}), (7, "", {1})]
)
def test_dropout_trained_by_default_before_opset_7(opset, attributes, values):
    found = run(f"y = Dropout<ratio = 0.75{attributes}>(x)", {"x": floats([1] * 999)}, opset=opset)
    assert set(found.tolist()) == values


NODES = [
    "RandomNormal<{}shape = [5000]>()",
    "RandomUniform<{}shape = [5000]>()",
    "RandomNormalLike<{}dtype = 1>(half)",
    "RandomUniformLike<{}dtype = 1>(half)",
    "Bernoulli<{}dtype = 1>(half)",
    "Multinomial<{}sample_size = 99>(half)",
    "Dropout<{}>(half, ratio, trains)",
]


def session_of(node, seed, threads=1):
    """Two equal nodes whose inputs are constants, which must be neither merged nor folded."""
    number = seed if "Dropout" in node else f"{seed}.0"
    node = node.format("" if seed is None else f"seed = {number}, ")
    node = node.replace(", >", ">").replace("<>", "")
    constants = {
        "half": np.full((50, 99), 0.5, "f4"),
        "ratio": floats(0.5),
        "trains": np.array(True),
    }
    return load(make_model(f"y = {node} z = {node}", {}, constants, "y z"), threads=threads)


def next_draws(session):
    return session.run(None, {})[0].tobytes()


@pytest.mark.parametrize("node", NODES)
def test_a_seed_fixes_the_sequence_of_runs(node):
    sessions = session_of(node, 7), session_of(node, 7, threads=3), session_of(node, 8)
    first, again, other = ([next_draws(session) for _ in range(3)] for session in sessions)
    assert first == again
    assert len({*first, *other}) == 6


@pytest.mark.parametrize("node", NODES)
def test_without_a_seed_nothing_repeats(node):
    sessions = [session_of(node, None) for _ in range(2)]
    draws = {found.tobytes() for session in 2 * sessions for found in session.run(None, {})}
    assert len(draws) == 8


@pytest.mark.parametrize("node", NODES)
def test_concurrent_runs_share_the_sequence_out(node):
    shared, alone = session_of(node, 9), session_of(node, 9)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(next_draws, [shared] * 24))
    assert sorted(found) == sorted(next_draws(alone) for _ in range(24))


def test_runs_are_not_correlated():
    session = load(make_model("y = RandomUniform<seed = 0.0, shape = [2]>()", {}))
    draws = np.array([session.run(None, {})[0] for _ in range(5000)])
    assert_follows(draws[:, 0], lambda x: x)
    assert_follows(draws, lambda x: x)


@pytest.mark.parametrize("shape", [(), (0, 3)])
@pytest.mark.parametrize("name", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
def test_scalar_and_empty_shapes(name, shape):
    assert run(f"y = {name}(x)", {"x": np.zeros(shape, "f4")}, shapes="free").shape == shape


@pytest.mark.parametrize(
    ("node", "values", "message"),
    [
        ("RandomNormal<shape = [-1]>()", 0, "negative"),
        ("RandomUniformLike<dtype = 7>(x)", 0, "draws floats"),
        ("Multinomial(x)", [1, 2], "takes a matrix"),
        ("Multinomial(x)", [[-np.inf, -np.inf]], "no class a chance"),
        ("Multinomial(x)", [[]], "no class a chance"),
        ("Multinomial(x)", [[0, np.nan]], "NaN"),
        ("Multinomial<dtype = 1>(x)", [[0]], "int32 or int64"),
        ("Dropout(x, x, trains)", 1, "ratio is 1"),
        ("Dropout(x, x, trains)", np.nan, "ratio is nan"),
    ],
)
def test_refusals(node, values, message):
    with pytest.raises(Error, match=message):
        run(f"y = {node}", {"x": floats(values)}, {"trains": np.array(True)})
