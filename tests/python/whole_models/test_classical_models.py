"""Models from scikit-learn, LightGBM and XGBoost give their library's own predictions."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

from graphs import floats, load

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]


def make(name, **settings):
    """Imported late, since only `make test-models` installs these libraries."""
    module, _, kind = name.rpartition(".")
    package = module if module in ("lightgbm", "xgboost") else f"sklearn.{module}"
    estimator = getattr(importlib.import_module(package), kind)(**settings)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    return estimator


def data(name):
    """All rows and targets of a bundled data set, standardised."""
    from sklearn import datasets

    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return ((x - x.mean(0)) / x.std(0)).astype(np.float32), y


def convert(estimator, x, **options):
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    package = type(estimator).__module__.split(".")[0]
    if package == "sklearn":
        return skl2onnx.to_onnx(estimator, x[:1], **options)
    types = [("X", FloatTensorType([None, x.shape[1]]))]
    return getattr(onnxmltools, f"convert_{package}")(estimator, initial_types=types)


def check_classifier(estimator, x, results):
    labels, scores = results
    assert_array_equal(labels, estimator.predict(x))
    if hasattr(estimator, "predict_proba"):
        if isinstance(scores, list):
            scores = [[row[label] for label in estimator.classes_] for row in scores]
        assert_allclose(scores, estimator.predict_proba(x), rtol=0, atol=1e-5)


def on_thresholds(model, x):
    """The rows with each feature moved onto its nearest threshold, and just below and above it.

    There are none unless some trees read the model's input, as float32.
    """
    trees = [node for node in model.graph.node if node.op_type.startswith("TreeEnsemble")]
    node = next((node for node in trees if node.input[0] == "X"), None)
    if node is None or x.dtype != np.float32:
        return []
    columns = {each.name: np.array(helper.get_attribute_value(each)) for each in node.attribute}
    is_ordered = np.isin(columns["nodes_modes"], [b"BRANCH_LEQ", b"BRANCH_LT"])
    moved = [x.copy() for _ in range(3)]
    for feature in np.unique(columns["nodes_featureids"][is_ordered]):
        own = floats(columns["nodes_values"][is_ordered & (columns["nodes_featureids"] == feature)])
        known = ~np.isnan(x[:, feature])
        nearest = own[np.abs(x[known, feature, None] - own).argmin(1)]
        for rows, towards in zip(moved, [nearest, -np.inf, np.inf], strict=True):
            rows[known, feature] = np.nextafter(nearest, floats(towards))
    return moved


def check(estimator, x, moves_rows=True, **options):
    model = convert(estimator, x, **options)
    if moves_rows:
        x = np.concatenate([x, *on_thresholds(model, x)])
    compare(estimator, x, load(model).run(None, {"X": x}))


def compare(estimator, x, results):
    if hasattr(estimator, "classes_"):
        check_classifier(estimator, x, results)
        return
    expected = estimator.predict(x) if hasattr(estimator, "predict") else estimator.transform(x)
    expected = expected.toarray() if hasattr(expected, "toarray") else expected
    found = results[0].reshape(expected.shape)
    assert_allclose(found, expected, rtol=0, atol=2e-6 * np.abs(expected).max())


CLASSIFIERS = [
    ("tree.DecisionTreeClassifier", {}),
    ("ensemble.RandomForestClassifier", {"n_estimators": 10}),
    ("ensemble.ExtraTreesClassifier", {"n_estimators": 14}),
    ("ensemble.GradientBoostingClassifier", {"n_estimators": 20}),
    ("ensemble.AdaBoostClassifier", {"n_estimators": 5}),
    ("ensemble.BaggingClassifier", {"n_estimators": 3}),
    ("linear_model.LogisticRegression", {}),
    ("linear_model.SGDClassifier", {}),
    ("neighbors.KNeighborsClassifier", {}),
    ("linear_model.RidgeClassifier", {}),
    ("naive_bayes.GaussianNB", {}),
    ("neural_network.MLPClassifier", {"hidden_layer_sizes": 8}),
    ("svm.LinearSVC", {}),
    ("svm.SVC", {"kernel": "rbf", "probability": True}),
    ("svm.SVC", {"kernel": "poly", "coef0": 1}),
    ("svm.SVC", {"kernel": "sigmoid"}),
    ("svm.NuSVC", {"kernel": "linear", "probability": True}),
]
REGRESSORS = [
    ("tree.DecisionTreeRegressor", {}),
    ("ensemble.RandomForestRegressor", {"n_estimators": 10}),
    ("ensemble.GradientBoostingRegressor", {}),
    ("ensemble.ExtraTreesRegressor", {"n_estimators": 10}),
    ("decomposition.PCA", {}),
    ("linear_model.ElasticNet", {}),
    ("linear_model.Ridge", {}),
    ("svm.SVR", {"kernel": "linear"}),
    ("linear_model.Lasso", {}),
    ("svm.SVR", {}),
    ("svm.NuSVR", {"kernel": "poly"}),
    ("svm.OneClassSVM", {"nu": 0.1, "tol": 0.1}),
    ("preprocessing.StandardScaler", {}),
    ("preprocessing.RobustScaler", {}),
    ("preprocessing.Normalizer", {"norm": "l1"}),
    ("preprocessing.Normalizer", {"norm": "l2"}),
    ("preprocessing.Binarizer", {"threshold": 0.5}),
]


@pytest.mark.parametrize(("name", "settings"), CLASSIFIERS)
@pytest.mark.parametrize("source", ["breast_cancer", "wine"])
def test_classifiers(name, settings, source):
    x, y = data(source)
    y = np.array(["red", "green", "blue"])[y] if source == "wine" else y
    check(make(name, **settings).fit(x[::2], y[::2]), x)


@pytest.mark.parametrize(("name", "settings"), REGRESSORS)
def test_regressors_and_transformers(name, settings):
    x, y = data("diabetes")
    check(make(name, **settings).fit(x[::2], y[::2]), x[1::2])


def test_rows_on_and_beside_the_thresholds():
    x, y = data("diabetes")
    estimator = make("tree.DecisionTreeRegressor").fit(x, y)
    tree = estimator.tree_
    paths = estimator.decision_path(x).toarray()
    rows = []
    for node in np.flatnonzero(tree.feature >= 0):
        threshold = np.float32(tree.threshold[node])
        for value in [np.nextafter(threshold, -9), threshold, np.nextafter(threshold, 9)]:
            rows.append(x[paths[:, node].argmax()].copy())
            rows[-1][tree.feature[node]] = value
    check(estimator, np.array(rows))


@pytest.mark.parametrize("name", ["tree.DecisionTreeRegressor", "linear_model.LinearRegression"])
def test_several_targets(name):
    x, y = data("linnerud")
    check(make(name).fit(x, y), x)


@pytest.mark.parametrize("name", ["GradientBoostingRegressor", "HistGradientBoostingRegressor"])
def test_float64_regressors_with_their_output_declared_as_it_is(name):
    from skl2onnx.common.data_types import FloatTensorType

    x, y = data("diabetes")
    x = x.astype(np.float64)
    estimator = make(f"ensemble.{name}").fit(x, y)
    check(estimator, x, final_types=[("y", FloatTensorType([None, 1]))])


def test_float64_forest():
    # scikit-learn's trees round their input to float32, and the converted ones do not.
    x, y = data("wine")
    x = x.astype(np.float64)
    check(make("ensemble.RandomForestClassifier", n_estimators=9).fit(x[::2], y[::2]), x)


@pytest.mark.parametrize(
    "name",
    [
        "linear_model.LinearRegression",
        "neural_network.MLPRegressor",
        "neighbors.KNeighborsRegressor",
    ],
)
def test_float64_pipelines(name):
    x, y = data("diabetes")
    x = x.astype(np.float64)
    steps = [("scale", make("preprocessing.StandardScaler")), ("model", make(name))]
    estimator = make("pipeline.Pipeline", steps=steps).fit(x[::2], y[::2])
    (found,) = load(convert(estimator, x)).run(None, {"X": x})
    assert_allclose(found[:, 0], estimator.predict(x), rtol=0, atol=1e-10, strict=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("neighbors.KNeighborsRegressor", np.float32),
        ("neighbors.KNeighborsRegressor", np.float64),
        ("gaussian_process.GaussianProcessRegressor", np.float64),
    ],
)
def test_distances_by_cdist(name, dtype):
    x, y = data("diabetes")
    x = x.astype(dtype)
    estimator = make(name).fit(x[::2], y[::2])
    model = convert(estimator, x, options={"optim": "cdist"})
    assert "CDist" in [node.op_type for node in model.graph.node]
    compare(estimator, x, load(model).run(None, {"X": x}))


def descriptions():
    """The lines that describe some bundled data sets, and which one each line is from."""
    from sklearn import datasets

    names = ["iris", "wine", "digits", "diabetes", "breast_cancer"]
    texts = {name: getattr(datasets, f"load_{name}")().DESCR for name in names}
    pairs = [(line, name) for name, text in texts.items() for line in text.splitlines() if line]
    lines, sources = zip(*pairs, strict=True)
    return np.array(lines, object), np.array(sources)


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("CountVectorizer", {}, {}),
        ("CountVectorizer", {"binary": True, "lowercase": False}, {}),
        ("CountVectorizer", {"token_pattern": "[^ ]+"}, {"separators": [" "]}),
        ("TfidfVectorizer", {}, {}),
        ("TfidfVectorizer", {"ngram_range": (1, 2)}, {"tokenexp": r"\b\w\w+\b"}),
        ("TfidfVectorizer", {"analyzer": "char", "norm": "l1"}, {}),
    ],
)
def test_text_vectorizers(name, settings, options):
    lines, _ = descriptions()
    if settings.get("analyzer") == "char":
        # scikit-learn first shortens each run of spaces, and the converted model does not.
        lines = np.array([" ".join(line.split()) for line in lines], object)
    check(
        make(f"feature_extraction.text.{name}", **settings).fit(lines[::2]), lines, options=options
    )


@pytest.mark.parametrize(
    "name",
    [
        "linear_model.LogisticRegression",
        "naive_bayes.MultinomialNB",
        "linear_model.RidgeClassifier",
    ],
)
def test_text_pipelines(name):
    lines, sources = descriptions()
    steps = [("words", make("feature_extraction.text.TfidfVectorizer")), ("model", make(name))]
    check(make("pipeline.Pipeline", steps=steps).fit(lines[::2], sources[::2]), lines)


def test_pipeline_with_columns_of_numbers_categories_and_text():
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    x, y = data("wine")
    x[::7, 1] = np.nan
    feed = {
        "numbers": x[:, :4].copy(),
        "shade": np.array(["pale", "rosé", "dark"], object)[np.digitize(x[:, 9:10], [-0.5, 0.5])],
        "note": descriptions()[0][: len(x), None],
    }
    table = np.hstack(list(feed.values()))
    columns = [
        ("numbers", make("impute.SimpleImputer"), [0, 1, 2, 3]),
        ("shade", make("preprocessing.OneHotEncoder"), [4]),
        ("note", make("feature_extraction.text.CountVectorizer"), 5),
    ]
    steps = [
        ("columns", make("compose.ColumnTransformer", transformers=columns)),
        ("model", make("ensemble.RandomForestClassifier", n_estimators=15)),
    ]
    estimator = make("pipeline.Pipeline", steps=steps).fit(table[::2], y[::2])
    types = [("numbers", FloatTensorType([None, 4]))]
    types += [(name, StringTensorType([None, 1])) for name in ("shade", "note")]
    compare(estimator, table, load(convert(estimator, table, initial_types=types)).run(None, feed))


def test_pipeline_with_missing_values_and_categories():
    x, y = data("wine")
    x[:, 0] = np.round(x[:, 0])
    x[::5, 3] = np.nan
    numbers = [
        ("fill", make("impute.SimpleImputer")),
        ("scale", make("preprocessing.StandardScaler")),
    ]
    columns = [
        ("categories", make("preprocessing.OneHotEncoder", handle_unknown="ignore"), [0]),
        ("numbers", make("pipeline.Pipeline", steps=numbers), [1, 3, 6, 9]),
    ]
    steps = [
        ("columns", make("compose.ColumnTransformer", transformers=columns)),
        ("model", make("linear_model.LogisticRegression")),
    ]
    check(make("pipeline.Pipeline", steps=steps).fit(x[::2], y[::2]), x)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("OneHotEncoder", {"sparse_output": False}), ("OrdinalEncoder", {})],
)
def test_encoders_of_strings(name, settings):
    x = np.array([["oak", "glue"], ["ash", "nail"], ["élan", "glue"]])
    check(make(f"preprocessing.{name}", **settings).fit(x), x)


def test_dictionaries():
    from skl2onnx.common import data_types

    rows = [{"oak": 1.0, "ash": 2.5}, {"elm": 3.0}]
    vectorizer = make("feature_extraction.DictVectorizer", sparse=False).fit(rows)
    kind = data_types.DictionaryType(
        data_types.StringTensorType([1]), data_types.FloatTensorType([1])
    )
    session = load(convert(vectorizer, rows, initial_types=[("X", kind)]))
    for row in [*rows, {"fir": 9.0}]:
        assert_array_equal(session.run(None, {"X": row})[0], vectorizer.transform([row]))


@pytest.mark.parametrize("source", ["breast_cancer", "wine", "diabetes"])
@pytest.mark.parametrize("library", ["lightgbm.LGBM", "xgboost.XGB"])
def test_boosted_trees_with_missing_values(library, source):
    x, y = data(source)
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    kind = "Regressor" if source == "diabetes" else "Classifier"
    estimator = make(library + kind, n_estimators=30, n_jobs=1, verbose=-1)
    # The converter rounds LightGBM's thresholds to float32, so an unseen row midway between two
    # seen ones could fall on the other side.
    check(estimator.fit(x, y), x, moves_rows=library == "xgboost.XGB")


@pytest.mark.parametrize("library", ["lightgbm.LGBM", "xgboost.XGB"])
def test_boosted_trees_of_ten_classes_on_their_thresholds(library):
    from sklearn.datasets import load_digits

    # Between whole numbers, LightGBM's thresholds survive the converter's rounding.
    x, y = load_digits(return_X_y=True)
    x = floats(x)
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    estimator = make(library + "Classifier", n_estimators=10, n_jobs=1, verbose=-1).fit(x, y)
    assert on_thresholds(convert(estimator, x), x)
    check(estimator, x)


@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
def test_lightgbm_with_categories_and_missing_values(kind):
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    x = floats(x[:, 18:46])
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    settings = {"n_estimators": 5, "num_leaves": 8, "min_data_per_group": 10, "n_jobs": 1}
    estimator = make(f"lightgbm.LGBM{kind}", **settings, verbose=-1)
    estimator.fit(x, y, categorical_feature=list(range(0, 28, 2)))
    assert "||" in str(estimator.booster_.dump_model())
    # A category that it has never seen.
    x[::9, 2] = 99
    check(estimator, x)


def test_lightgbm_with_categories():
    rng = np.random.default_rng(0)
    x = rng.integers(12, size=(2000, 3)).astype(np.float32)
    y = np.isin(x[:, 0], [1, 4, 9]) * 3 + np.isin(x[:, 1], [0, 5, 6, 11]) + x[:, 2] / 10
    estimator = make("lightgbm.LGBMRegressor", n_estimators=20, n_jobs=1, verbose=-1)
    check(estimator.fit(x, y, categorical_feature=[0, 1]), x)
