"""The operators of ai.onnx.ml other than the trees."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper

from graphs import floats, ints, load, normal
from lone_node import TRANSFORMS, LoneNode, strings, tensor
from tenon import errors

TYPES = [np.float32, np.float64, np.int32, np.int64]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def rows_of(dtype, *shape):
    return (3 * normal(*shape)).astype(dtype)


def linear_classifier(count=3, **more):
    weights = {"coefficients": normal(count, 5), "intercepts": normal(count)}
    return LoneNode("LinearClassifier", 2, **weights, classlabels_ints=[8, 2, 5]).but(**more)


def support_vector_classifier(counts, **more):
    classes = len(counts)
    return LoneNode(
        "SVMClassifier",
        2,
        classlabels_ints=list(range(10, 10 + classes)),
        vectors_per_class=counts,
        support_vectors=normal(sum(counts), 5),
        coefficients=normal(classes - 1, sum(counts)),
        rho=normal(classes * (classes - 1) // 2),
        kernel_params=[0.1, 0.5, 3.0],
    ).but(**more)


def support_vector_regressor(**more):
    weights = {"support_vectors": normal(6, 5), "coefficients": normal(6), "rho": [0.25]}
    node = LoneNode("SVMRegressor", n_supports=6, kernel_params=[0.1, 0.5, 3.0], **weights)
    return node.but(**more)


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
def test_linear_models(transform):
    x = normal(300, 5)
    linear_classifier(post_transform=transform).check_against_ort(x)
    named = linear_classifier(classlabels_ints=None, classlabels_strings=["a", "b", "c"])
    named.but(post_transform=transform).check_against_ort(x[0])
    node = LoneNode("LinearRegressor", targets=2, coefficients=normal(2, 5))
    node.but(post_transform=transform, intercepts=[1.0, -2.0]).check_against_ort(x)
    node.but(post_transform=transform).check_against_ort(x)


@pytest.mark.parametrize("dtype", TYPES)
def test_input_types_of_linear_models_and_machines(dtype):
    x = rows_of(dtype, 20, 5)
    linear_classifier().check_against_ort(x)
    support_vector_classifier([2, 3, 1]).check_against_ort(x, tolerance=1e-4)
    for node in [support_vector_regressor(), LoneNode("LinearRegressor", coefficients=normal(5))]:
        assert_allclose(node(x), node.in_ort(floats(x)), atol=1e-4, strict=True)


def test_linear_sums_do_not_cancel():
    node = LoneNode("LinearRegressor", coefficients=[1.0] * 9, intercepts=[-1e8])
    assert node(floats([[1e8, *[1] * 8]])).item() == 8


def test_linear_classifier_with_one_function():
    node = LoneNode("LinearClassifier", 2, coefficients=[2.0], intercepts=[0.0])
    x = floats([[-1], [0], [1]])
    labels, scores = node.but(classlabels_strings=["no", "yes"], post_transform="LOGISTIC")(x)
    assert labels.tolist() == ["no", "no", "yes"]
    assert_allclose(scores, [[0.880797, 0.119203], [0.5, 0.5], [0.119203, 0.880797]], atol=1e-6)
    labels, scores = node.but(classlabels_ints=[1])(x)
    assert (labels.tolist(), scores.tolist()) == ([0, 0, 1], [[-2], [0], [2]])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("counts", [[3, 2], [2, 3, 1], [2, 1, 3, 2, 4]])
def test_support_vector_classifier(kernel, counts):
    x = normal(50, 5)
    node = support_vector_classifier(counts, kernel_type=kernel)
    node.check_against_ort(x)
    pairs = len(node.attributes["rho"])
    node.but(prob_a=normal(pairs) - 2, prob_b=normal(pairs)).check_against_ort(x)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regressor(kernel, one_class):
    node = support_vector_regressor(kernel_type=kernel, one_class=one_class)
    node.check_against_ort(normal(50, 5))


def test_machines_without_support_vectors():
    x = normal(9, 5)
    plain = {"rho": [0.5], "kernel_params": [0.0, 0.0, 0.0]}
    LoneNode("SVMRegressor", coefficients=normal(5), **plain).check_against_ort(x)
    node = LoneNode("SVMClassifier", 2, coefficients=normal(3, 5), **plain)
    node.but(classlabels_strings=["a", "b", "c"], post_transform="SOFTMAX").check_against_ort(x)


@pytest.mark.parametrize("degree", [0.0, 1.0, 2.5, 17.0, -1.0])
def test_polynomial_kernel_of_any_degree(degree):
    node = support_vector_regressor(kernel_type="POLY", kernel_params=[2.0**-6, 1.0, degree])
    x = normal(40, 5)
    vectors = np.reshape(node.attributes["support_vectors"], (6, 5))
    expected = (x @ vectors.T / 64 + 1) ** degree @ node.attributes["coefficients"] + 0.25
    assert_allclose(node(x)[:, 0], expected, 1e-7)


def distances(metric=None):
    return LoneNode("CDist", domain="com.microsoft", opset=1, metric=metric)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_same_bits_for_any_instruction_set_threads_and_batch(
    instruction_set, dtype, monkeypatch
):
    x = rows_of(dtype, 1103, 5)
    wide = rows_of(dtype, 1103, 39)
    cases = [
        (linear_classifier(post_transform="SOFTMAX"), x),
        (LoneNode("LinearRegressor", coefficients=normal(39), post_transform="LOGISTIC"), wide),
        (LoneNode("Normalizer", norm="L2"), wide),
        (distances("euclidean"), wide, wide[:35]),
        *((support_vector_regressor(kernel_type=kernel), x) for kernel in KERNELS),
        (
            support_vector_classifier(
                [20, 0, 17], kernel_type="RBF", prob_a=-abs(normal(3)), prob_b=normal(3)
            ),
            x,
        ),
    ]

    def scores(node, *inputs, threads):
        return load(node.model(*inputs), threads=threads).run(None, node.feed(inputs))[-1]

    found = [scores(*case, threads=3) for case in cases]
    for (node, rows, *others), together in zip(cases, found, strict=True):
        assert_array_equal(scores(node, rows[9:10], *others, threads=1), together[9:10])
    monkeypatch.setenv("TENON_ISA", "baseline")
    for case, together in zip(cases, found, strict=True):
        assert_array_equal(scores(*case, threads=1), together)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", [None, "sqeuclidean", "euclidean"])
@pytest.mark.parametrize(
    ("rows", "points", "length"), [(37, 19, 7), (0, 3, 2), (2, 0, 2), (2, 3, 0)]
)
def test_distances(dtype, metric, rows, points, length):
    # So far from the origin, a distance that is found from products has no digits left.
    x, y = (rows_of(dtype, count, length) + dtype(1e5) for count in (rows, points))
    squares = np.square(x[:, None].astype(np.float64) - y).sum(-1)
    expected = (np.sqrt(squares) if metric == "euclidean" else squares).astype(dtype)
    node = distances(metric)
    assert_allclose(node(x, y), expected, 4 * np.finfo(dtype).eps, strict=True)
    model = node.model(x, y)
    model.graph.initializer.append(numpy_helper.from_array(y, model.graph.input.pop().name))
    assert_array_equal(load(model).run(None, {"x0": x})[0], node(x, y), strict=True)


@pytest.mark.parametrize(
    ("metric", "x", "y", "message"),
    [
        ("cosine", floats([[1]]), floats([[1]]), "none of sqeuclidean, euclidean"),
        (None, floats([[1, 2]]), floats([[1]]), "rows of one length"),
        (None, floats([1]), floats([[1]]), "two matrices"),
        (None, floats([[1]]), np.ones((1, 1)), "float64"),
        (None, ints([[1]]), ints([[1]]), "add a Cast"),
    ],
)
def test_wrong_distances(metric, x, y, message):
    with pytest.raises((errors.InvalidGraph, errors.InvalidArgument), match=message):
        distances(metric)(x, y)


def test_many_keys_and_keys_that_repeat():
    keys = [key << 40 for key in range(-2000, 2000)] + [0]
    node = LoneNode("LabelEncoder", keys_int64s=keys, values_int64s=list(range(len(keys))))
    expected = [*range(2000), 4000, *range(2001, 4001), -1]
    assert node(ints([*keys, 1])).tolist() == expected
    texts = node.but(keys_int64s=None, keys_strings=list(map(str, keys)))
    assert texts(strings([*map(str, keys), ""])).tolist() == expected


def test_radial_kernel_far_from_the_origin():
    node = support_vector_regressor(
        kernel_type="RBF", n_supports=1, support_vectors=[1e7], coefficients=[1.0], rho=[0.0]
    )
    assert_allclose(node(floats([[1e7 + 1]])), np.exp(-0.1), 1e-6)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(7, 4), (4,)])
def test_preparing_features(dtype, shape, device):
    x = rows_of(dtype, *shape)
    for node in [
        LoneNode("Scaler", offset=normal(4), scale=normal(4)),
        LoneNode("Scaler", offset=[1.5], scale=[2.0]),
        LoneNode("Normalizer", norm="MAX"),
        LoneNode("Normalizer", norm="L1"),
        LoneNode("Normalizer", norm="L2"),
    ]:
        node.check_against_ort(x, device=device)
    found = LoneNode("Binarizer", threshold=-0.5)(x, device=device)
    assert_array_equal(found, (x > -0.5).astype(dtype), strict=True)
    LoneNode("ArrayFeatureExtractor").check_against_ort(x, ints([[3, 0], [0, 1]]), device=device)
    vectorizer = LoneNode("FeatureVectorizer", inputdimensions=[4, 2, 6])
    vectorizer.check_against_ort(x, x + 1, x + 2, device=device)


def test_normalizer_at_the_edges(device):
    x = floats([[0, 0], [3e30, -4e30], [3e-30, 4e-30]])
    found = LoneNode("Normalizer", norm="L2")(x, device=device)
    assert_allclose(found, [[0, 0], [0.6, -0.8], [0.6, 0.8]], 1e-6)
    found = LoneNode("Normalizer")(floats([[0, -2], [-1, -2], [1, -4]]), device=device)
    assert found.tolist() == [[0, -2], [1, 2], [1, -4]]


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_imputing_floats(dtype, device):
    x = np.array([[[np.nan, 1], [0, np.nan]]], dtype)
    node = LoneNode("Imputer", imputed_value_floats=[5.0, 6.0])
    assert_array_equal(node(x, device=device), np.array([[[np.nan, 1], [5, np.nan]]], dtype))
    found = node.but(replaced_value_float=np.nan)(x, device=device)
    assert_array_equal(found, np.array([[[5, 1], [0, 6]]], dtype), strict=True)


def test_imputing_integers(device):
    node = LoneNode("Imputer", imputed_value_int64s=[7], replaced_value_int64=2**53 + 1)
    assert node(ints([2**53, 2**53 + 1]), device=device).tolist() == [2**53, 7]
    assert_array_equal(node(np.int32([1, 0]), device=device), np.int32([1, 0]), strict=True)


def test_extracting_strings():
    LoneNode("ArrayFeatureExtractor").check_against_ort(strings(["a", "bb", "c"]), ints([1, 1, 0]))


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        (LoneNode("Scaler", scale=[1.0, 2.0]), (0, 2)),
        (LoneNode("Normalizer"), (0, 2)),
        (LoneNode("FeatureVectorizer", inputdimensions=[3]), (0, 3)),
        (LoneNode("OneHotEncoder", cats_int64s=[1, 2, 3]), (0, 2, 3)),
        (LoneNode("LabelEncoder", keys_floats=[1.0], values_strings=["a"]), (0, 2)),
        (LoneNode("LinearRegressor", coefficients=[1.0, 2.0]), (0, 1)),
    ],
)
def test_no_rows(node, shape):
    assert node(normal(0, 2)).shape == shape


def test_one_hot_encoder():
    node = LoneNode("OneHotEncoder", cats_int64s=[4, 0, -1])
    found = node(floats([4.9, -1, 2, np.nan]))
    assert found.tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]
    for dtype in TYPES:
        x = rows_of(dtype, 3, 2, 4)
        assert_array_equal(node(x), floats(ints(x)[..., None] == [4, 0, -1]), strict=True)
    LoneNode("OneHotEncoder", cats_strings=["a", ""]).check_against_ort(strings([["", "b", "a"]]))


LISTS = {"floats": floats([1.5, 2, -3]), "int64s": ints([2**60, 2**60 + 1, -1])}
LISTS["strings"] = strings(["é", "", "a"])


@pytest.mark.parametrize("keys", LISTS)
@pytest.mark.parametrize("values", LISTS)
def test_label_encoder(keys, values):
    table = {f"keys_{keys}": LISTS[keys][:2], f"values_{values}": LISTS[values][1:]}
    node = LoneNode("LabelEncoder", opset=2, **table)
    x = LISTS[keys][[[1, 2], [0, 1]]]
    node.check_against_ort(x, tolerance=0)
    default = {"default_" + values[:-1]: LISTS[values].tolist()[0]}
    node.but(**default).check_against_ort(x, tolerance=0)


def test_label_encoder_with_tensors():
    node = LoneNode(
        "LabelEncoder",
        opset=4,
        keys_tensor=tensor([np.nan, 0.0, 0.1, 0.1], np.float64),
        values_tensor=tensor([1, 2, 3, 4], np.int16),
    )
    x = np.array([-np.nan, -0.0, 0.1, np.float32(0.1)])
    assert_array_equal(node(x), np.int16([1, 2, 4, -1]), strict=True)
    assert node.but(default_tensor=tensor([9], np.int16))(np.array(5.0)).tolist() == 9


@pytest.mark.parametrize("x", [strings([["b", "z"], ["a", "a"]]), ints([1, 0, 7, -1])])
def test_mappings_that_go_both_ways(x):
    default = {"default_int64": 40} if x.dtype == object else {"default_string": "?"}
    LoneNode("LabelEncoder", opset=1, classes_strings=["a", "b"], **default).check_against_ort(x)
    node = LoneNode("CategoryMapper", cats_strings=["a", "b"], cats_int64s=[7, 1], **default)
    node.check_against_ort(x)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"c": 8, "new": 1, "a": 4}, ints([[4, 8, 0]])),
        ({"c": np.float32(0.5)}, floats([[0, 0.5, 0]])),
        ({5: 0.1}, np.array([[0, 0, 0.1]])),
        ({9: "x"}, strings([["x", "", ""]])),
    ],
)
def test_dict_vectorizer(entries, expected):
    node = LoneNode("DictVectorizer", int64_vocabulary=[9, 2, 5])
    if "c" in entries:
        node = LoneNode("DictVectorizer", string_vocabulary=["a", "c", "b"])
    assert_array_equal(node(entries), expected, strict=True)


@pytest.mark.parametrize("entries", [{3: "-2", 1: "7"}, {3: np.float32(-2), 1: np.float32(7)}])
def test_cast_map(entries):
    node = LoneNode("CastMap")
    assert_array_equal(node(entries), floats([[7, -2]]), strict=True)
    sparse = node.but(map_form="SPARSE", max_map=5)
    expected = [[0, 7, 0, -2, 0]]
    assert_array_equal(sparse.but(cast_to="TO_INT64")(entries), ints(expected), strict=True)
    assert sparse.but(cast_to="TO_STRING")(entries).astype(float).tolist() == expected


@pytest.mark.parametrize(
    "keys", [{"classlabels_int64s": [5, 1]}, {"classlabels_strings": ["b", "a"]}]
)
@pytest.mark.parametrize("shape", [(3, 2), (2,), (0, 2)])
def test_zip_map(keys, shape):
    x = normal(*shape)
    (labels,) = keys.values()
    expected = [dict(zip(labels, row, strict=True)) for row in x.reshape(-1, 2).tolist()]
    assert LoneNode("ZipMap", **keys)(x) == expected


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (linear_classifier(classlabels_ints=None), "exactly one of"),
        (linear_classifier(classlabels_strings=["a", "b", "c"]), "exactly one of"),
        (linear_classifier(2), "3 class labels, and coefficients for 2"),
        (linear_classifier(coefficients=[1.0] * 4), "4 coefficients"),
        (LoneNode("LinearRegressor", coefficients=[1.0], targets=-1), "among -1 scores"),
        (LoneNode("LinearRegressor", coefficients=[1.0], intercepts=[1.0, 2.0]), "intercepts"),
        (support_vector_classifier([2, 3], vectors_per_class=[6, -1]), "cannot be"),
        (support_vector_classifier([2, 3], vectors_per_class=[5]), "vectors_per_class"),
        (support_vector_classifier([2, 3], vectors_per_class=[2, 4]), "do not make 6 vectors"),
        (support_vector_classifier([2, 3], coefficients=[1.0]), "coefficients"),
        (support_vector_classifier([2, 3, 1], rho=[1.0]), "rho"),
        (support_vector_classifier([2, 3], prob_a=[1.0]), "prob_b"),
        (support_vector_regressor(n_supports=-1), "-1 vectors"),
        (support_vector_regressor(n_supports=5), "coefficients"),
        (support_vector_regressor(kernel_params=[1.0]), "kernel_params"),
        (support_vector_regressor(kernel_type="CUBIC"), "none of LINEAR"),
        (LoneNode("Normalizer", norm="L3"), "none of MAX"),
        (LoneNode("Imputer", imputed_value_int64s=[1]), "does not suit"),
        (LoneNode("OneHotEncoder", cats_strings=["a"]), "among keys of string"),
        (LoneNode("LabelEncoder", keys_floats=[1.0], values_int64s=[1, 2]), "1 keys and 2 values"),
        (LoneNode("LabelEncoder", keys_int64s=[1], values_int64s=[1]), "among keys of int64"),
        (LoneNode("DictVectorizer", int64_vocabulary=[1]), "takes a map"),
        (LoneNode("CastMap"), "takes a map"),
    ],
)
def test_wrong_attributes(node, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        node(normal(2, 5))


@pytest.mark.parametrize(
    ("node", "inputs", "message"),
    [
        (linear_classifier(), [normal(2, 6)], "needs 5 features"),
        (support_vector_regressor(), [normal(4)], "needs 5 features"),
        (LoneNode("Scaler", scale=[1.0, 2.0]), [normal(2, 1)], "do not fit"),
        (LoneNode("Imputer", imputed_value_floats=[1.0, 2.0]), [normal(3)], "do not fit"),
        (LoneNode("Normalizer"), [normal(1, 2, 3)], "rows,features"),
        (LoneNode("ArrayFeatureExtractor"), [normal(2, 3), ints([3])], "out of range"),
        (LoneNode("FeatureVectorizer"), [normal(2, 3), normal(3, 3)], "number of rows"),
        (LoneNode("FeatureVectorizer", inputdimensions=[1, 2]), [normal(2)], "inputdimensions"),
        (LoneNode("OneHotEncoder", cats_strings=["a"], zeros=0), [strings(["b"])], '"b" is none'),
        (LoneNode("CastMap", map_form="SPARSE", max_map=2), [{2: "1"}], "key 2 is out of range"),
        (LoneNode("ZipMap", classlabels_int64s=[1, 2]), [normal(2, 3)], "2 keys"),
    ],
)
def test_wrong_inputs(node, inputs, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        node(*inputs)
