"""Takes a fitted scikit-learn pipeline to predictions. It needs scikit-learn and skl2onnx."""

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import tenon


def main() -> None:
    wine = load_wine()
    rows = wine.data.astype(np.float32)
    known, new, labels, _ = train_test_split(rows, wine.target_names[wine.target], random_state=0)
    pipeline = make_pipeline(SimpleImputer(), RandomForestClassifier(random_state=0))
    pipeline.fit(known, labels)

    # The sample row gives the input its type and its width. A run may have any number of rows.
    model = to_onnx(pipeline, known[:1])
    session = tenon.InferenceSession(model.SerializeToString())

    new[0, 3] = np.nan
    predicted, probabilities = session.run(None, {"X": new})
    for label, chances in zip(predicted[:3], probabilities, strict=False):
        print(f"{label}, with a probability of {chances[label]:.2f}")
    print(f"{np.sum(predicted == pipeline.predict(new))} of {len(new)} agree with scikit-learn")


if __name__ == "__main__":
    main()
