"""The benchmark's classical models, trained on seeded rows and kept in the cache."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnxmltools
import skl2onnx
from lightgbm import LGBMClassifier
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

from zoo.model_cache import cached

FEATURES = 50
TRAINING_ROWS = 50_000


def numbers(count: int, seed: int) -> NDArray[Any]:
    return np.random.default_rng(seed).standard_normal((count, FEATURES), np.float32)


def with_gaps(count: int, seed: int) -> NDArray[Any]:
    rows = numbers(count, seed)
    rows[np.abs(rows) < 0.1] = np.nan
    return rows


def category_names(count: int, seed: int) -> NDArray[Any]:
    """Ten columns of twelve categories, which follow the first of the numbers."""
    codes = np.clip(np.floor(numbers(count, seed)[:, :10] * 3) + 6, 0, 11).astype(int)
    return np.array([[f"category {code}" for code in row] for row in codes], object)


def texts(count: int, seed: int) -> NDArray[Any]:
    """Of 50 words each, from about 1,000."""
    codes = np.minimum(np.exp(numbers(count, seed) * 1.5 + 4), 999).astype(int)
    return np.array([" ".join(f"Word{code}" for code in row) for row in codes], object)


def classes(count: int) -> NDArray[np.int64]:
    """Two, from a small random network and some noise, so that every feature counts."""
    generator = np.random.default_rng(1)
    weights = generator.standard_normal((FEATURES, 16))
    hidden = np.tanh(numbers(count, seed=0) @ weights / np.sqrt(FEATURES) * 2)
    score = hidden @ generator.standard_normal(16) + generator.standard_normal(count) / 2
    return np.asarray(score > 0, np.int64)


@dataclass(frozen=True)
class Model:
    name: str
    #: Its folder's name in the cache.
    key: str
    untrained: Any
    #: Makes a number of rows from a seed. It is trained on those of seed 0.
    rows: Callable[[int, int], NDArray[Any]] = numbers
    training_rows: int = TRAINING_ROWS
    package: str = "scikit-learn"
    #: For skl2onnx.
    options: dict[str, str] | None = None

    def convert(self, estimator: Any, sample: NDArray[Any]) -> Any:
        """By default a classifier ends in a ZipMap, except for XGBoost's."""
        if self.package == "scikit-learn":
            return skl2onnx.to_onnx(estimator, sample, options=self.options)
        convert = getattr(onnxmltools, "convert_" + self.package.removesuffix("-cpu"))
        return convert(estimator, initial_types=[("X", FloatTensorType([None, sample.shape[1]]))])

    def folder(self) -> Path:
        def fill(folder: Path) -> None:
            rows = self.rows(self.training_rows, 0)
            estimator = self.untrained.fit(rows, classes(len(rows)))
            (folder / "estimator.pickle").write_bytes(pickle.dumps(estimator))
            model = self.convert(estimator, rows[:1])
            (folder / "model.onnx").write_bytes(model.SerializeToString())

        # A pickle suits only the version that wrote it.
        return cached(f"{self.key}-{self.package}-{metadata.version(self.package)}", fill)

    def file(self) -> Path:
        return self.folder() / "model.onnx"

    def estimator(self) -> Any:
        return pickle.loads((self.folder() / "estimator.pickle").read_bytes())


ENSEMBLES = [
    Model(
        "Random forest",
        "trees",
        RandomForestClassifier(n_estimators=100, max_depth=16, random_state=0, n_jobs=-1),
    ),
    Model(
        "LightGBM",
        "trees",
        LGBMClassifier(n_estimators=500, max_depth=8, num_leaves=256, random_state=0, verbose=-1),
        package="lightgbm",
    ),
    Model(
        "XGBoost",
        "trees",
        XGBClassifier(n_estimators=500, max_depth=8, random_state=0),
        package="xgboost-cpu",
    ),
]

PIPELINES = [
    Model("Ridge", "ridge", Ridge()),
    Model(
        "Imputer, scaler, logistic regression",
        "logistic",
        make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()),
        with_gaps,
    ),
    Model(
        "One-hot strings, logistic regression",
        "one-hot",
        make_pipeline(OneHotEncoder(), LogisticRegression()),
        category_names,
    ),
    Model(
        "TF-IDF, logistic regression",
        "tfidf",
        make_pipeline(TfidfVectorizer(), LogisticRegression()),
        texts,
        training_rows=5000,
        # ONNX Runtime fails unless the locale is installed.
        options={"tfidfvectorizer__locale": "C.UTF-8"},
    ),
    Model("SVC, RBF kernel", "svc", SVC(), training_rows=1000),
    Model(
        "Nearest neighbours, CDist",
        "neighbours",
        KNeighborsRegressor(),
        training_rows=1000,
        options={"optim": "cdist"},
    ),
]
