"""Exports seeded recurrent models, which Keras writes as Loops: keras_loops.py FOLDER

Run it with a Python that has requirements/keras.txt.
"""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

FEATURES = 32
VOCABULARY = 5000


def series_model(*recurrent: Any) -> Any:
    return keras.Sequential([keras.Input((None, FEATURES), name="x"), *recurrent, layers.Dense(4)])


def text_model() -> Any:
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32", name="x"),
            layers.Embedding(VOCABULARY, 128, mask_zero=True),
            layers.Bidirectional(layers.LSTM(64, return_sequences=True)),
            layers.Bidirectional(layers.LSTM(64)),
            layers.Dense(1, "sigmoid"),
        ]
    )


def main(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    models = {
        "lstm": series_model(layers.LSTM(256, return_sequences=True), layers.LSTM(256)),
        "gru": series_model(layers.GRU(128)),
        "rnn": series_model(layers.SimpleRNN(64, return_sequences=True)),
        "text": text_model(),
    }
    for name, model in models.items():
        model(np.ones([size or 2 for size in model.input_shape], model.inputs[0].dtype))
        model.export(str(folder / f"{name}.onnx"), format="onnx", verbose=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
