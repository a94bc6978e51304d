"""float32 products so large that AMX takes them if asked, with each float as three bfloat16 parts.

They must meet the same bounds as on FMAs.
"""

import numpy as np
import pytest

import tenon
from conftest import force_instruction_set
from graphs import assert_close, floats, load, make_model, normal, reference_outputs


@pytest.fixture(params=["avx2", "amx"], autouse=True)
def instruction_set(request, monkeypatch):
    force_instruction_set(request.param, monkeypatch)
    monkeypatch.setenv("TENON_AMX_FLOAT32", "1")
    return request.param


def run(body, inputs, constants):
    """The first output, which must not depend on the number of threads."""
    model = make_model(body, inputs, constants)
    found = load(model, threads=1).run(None, inputs)[0]
    for threads in (3, 16):
        np.testing.assert_array_equal(load(model, threads=threads).run(None, inputs)[0], found)
    return found


def multiply(x, w):
    return run("y = MatMul(x, w)", {"x": x}, {"w": w})


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(33, 1409, 1100), (530, 777, 129), (1000, 81, 700), (305, 1560, 112), (256, 384, 512)],
)
def test_matmul_with_epilogue(rows, depth, columns, constant):
    x, w, b, r = normal(rows, depth), normal(depth, columns), normal(columns), normal(rows, columns)
    inputs, constants = {"x": x, "r": r}, {"b": b}
    (constants if constant else inputs)["w"] = w
    found = run("p = MatMul(x, w) q = Add(p, b) s = Add(q, r) y = Relu(s)", inputs, constants)
    assert_close(found, np.maximum(x.astype(np.float64) @ w + b + r, 0))


@pytest.mark.parametrize("groups", [1, 2])
def test_convolution_with_function(groups):
    attributes = f"group = {groups}, strides = [2, 2], pads = [1, 0, 1, 1]"
    body = f"c = Conv<{attributes}>(x, w) y = Gelu(c)"
    inputs = {"x": normal(1, 70 * groups, 57, 59)}
    constants = {"w": normal(100 * groups, 70, 3, 3)}
    assert_close(run(body, inputs, constants), reference_outputs(body, inputs, constants)[0])


def test_every_bit_of_the_operands_counts():
    x = normal(400, 400) * floats(10.0 ** np.linspace(-20, 20, 400))
    identity = np.eye(400, dtype=np.float32)
    np.testing.assert_array_equal(multiply(x, identity), x)
    np.testing.assert_array_equal(multiply(identity, x), x)


@pytest.mark.parametrize("mean", [0, 3])
def test_error_is_that_of_float32(mean):
    x, w = normal(128, 768) + mean, normal(768, 768) + mean
    expected = x.astype(np.float64) @ w
    assert np.linalg.norm(multiply(x, w) - expected) < 5e-7 * np.linalg.norm(expected)


def test_infinities_keep_to_their_rows_and_columns():
    x, w = normal(270, 500), normal(500, 390)
    x[3, 7], x[40, 499], x[269, 0], w[300, 385] = np.inf, -np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj", x, w, dtype=np.float64)
    assert_close(multiply(x, w), expected)


def test_only_the_option_changes_the_kernel(monkeypatch, instruction_set):
    x, w = normal(128, 384), normal(384, 384)
    with_option = multiply(x, w)
    monkeypatch.delenv("TENON_AMX_FLOAT32")
    assert np.array_equal(multiply(x, w), with_option) == (instruction_set != "amx")


def test_option_must_be_0_or_1(monkeypatch):
    monkeypatch.setenv("TENON_AMX_FLOAT32", "yes")
    with pytest.raises(tenon.errors.InvalidArgument, match="must be 0 or 1"):
        multiply(normal(1, 1), normal(1, 1))
