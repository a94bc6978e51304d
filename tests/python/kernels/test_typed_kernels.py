"""The CPU's kernels for each element type and layout, on extreme values, against the reference."""

import numpy as np
import pytest

from graphs import assert_close, load, load_on_reference_kernels, make_model
from zoo.operator_cases import TYPES, cases_of, families

#: Several tiles and tasks, and a multiple of no vector's length.
ELEMENTS = 20_011
#: Their other inputs are places, or say how large the result is.
ORDINARY_DATA = {"Range", "OneHot", "GridSample"}
#: A sum of extremes depends on its order.
SUMS = (
    "Reduce",
    "Cum",
    "Scatter",
    "Conv",
    "MatMul",
    "Col2Im",
    "Average",
    "GlobalAverage",
    "Resize",
)
NORMS = ("Normalization", "LRN", "oftmax")


def extremes_of(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        return [
            0.0,
            -0.0,
            1,
            -1,
            0.5,
            -2.5,
            300,
            2.0**40,
            info.max,
            info.min,
            np.inf,
            -np.inf,
            np.nan,
        ]
    info = np.iinfo(dtype)
    return [0, 1, 2, info.max, info.max - 1, info.min, info.min + 1, max(info.min, -1)]


def with_extremes(case):
    dtype = np.dtype(TYPES[case.type])
    sums = case.operator != "ReduceMax" and (
        case.operator.startswith(SUMS) or case.operator.endswith(NORMS)
    )
    if dtype.kind == "b" or case.operator in ORDINARY_DATA or (sums and dtype.kind == "f"):
        return case.feed
    generator = np.random.default_rng(2)
    has_places = case.operator.startswith(("Gather", "Scatter"))
    feed = dict(case.feed)
    for name, x in feed.items():
        if x.dtype == dtype and not (has_places and name == "x1"):
            extremes = generator.choice(np.array(extremes_of(dtype), dtype), x.shape)
            feed[name] = np.where(generator.random(x.shape) < 0.1, extremes, x)
    return feed


@pytest.mark.parametrize("operator", families())
def test_an_operator_matches_the_reference(operator, instruction_set):
    cases = [case for kind in TYPES for case in cases_of(operator, kind, ELEMENTS)]
    assert cases
    for case in cases:
        feed = with_extremes(case)
        expected = load_on_reference_kernels(case.model).run(None, feed)
        results = load(case.model, threads=2).run(None, feed)
        for found, wanted in zip(results, expected, strict=True):
            label = f"{case.type}, {case.form}"
            if found.dtype.kind == "f":
                error = 256 * np.finfo(found.dtype).eps
                np.testing.assert_allclose(found, wanted, error, error, err_msg=label, strict=True)
            else:
                np.testing.assert_array_equal(found, wanted, label, strict=True)


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 20, 13, 11), (37, 20, 3, 3), "pads = [1, 2, 0, 1], strides = [2, 1]"),
        ((3, 12, 50), (6, 4, 5), "group = 3, dilations = [3], pads = [9, 4]"),
        ((1, 2, 5, 6, 7), (3, 2, 2, 3, 2), "pads = [1, 0, 1, 0, 1, 1], strides = [1, 2, 3]"),
    ],
)
def test_a_float64_convolution(image, filters, attributes, instruction_set):
    generator = np.random.default_rng(0)
    inputs = {"x": generator.standard_normal(image)}
    weights = {"w": generator.standard_normal(filters), "b": generator.standard_normal(filters[0])}
    model = make_model(f"c = Conv<{attributes}>(x, w, b) y = Relu(c)", inputs, weights)
    (expected,) = load_on_reference_kernels(model).run(None, inputs)
    assert_close(load(model, threads=3).run(None, inputs)[0], expected, 1e-14)
