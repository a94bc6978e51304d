"""Exports Keras models with seeded weights, and records Keras's own answers.

Run as a script, with a Python that has requirements/keras.txt. It fills the folder that it is
given with a subfolder for each model.
"""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers

from recordings import save_runs

VOCABULARY = 500


def cnn(generator):
    image = keras.Input((None, None, 3), name="x")
    x = layers.Rescaling(1 / 255)(image)
    x = layers.Conv2D(24, 3, strides=2, padding="same")(x)
    x = layers.ReLU(6)(layers.BatchNormalization()(x))
    branch = layers.SeparableConv2D(48, 3, padding="same", activation="swish")(x)
    branch = layers.MaxPooling2D(3, strides=2, padding="same")(branch)
    x = layers.Add()([branch, layers.Conv2D(48, 1, strides=2)(x)])
    branch = layers.DepthwiseConv2D(5, padding="same", activation="elu")(x)
    x = layers.Concatenate()([branch, layers.AveragePooling2D(2, strides=1, padding="same")(x)])
    x = layers.Conv2D(32, 3, activation="relu")(layers.ZeroPadding2D(((0, 1), (1, 0)))(x))
    branch = layers.Conv2DTranspose(32, 3, strides=2, padding="same")(x)
    features = layers.Multiply()([branch, layers.UpSampling2D(interpolation="bilinear")(x)])
    x = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(features))
    model = keras.Model(image, [layers.Dense(10, activation="softmax")(x), features])
    shapes = [(1, 64, 64, 3), (5, 37, 50, 3)]
    return model, [generator.uniform(0, 255, shape).astype(np.float32) for shape in shapes]


def lstm(generator):
    series = keras.Input((None, 12), name="x")
    steps = layers.LSTM(48, return_sequences=True)(series)
    model = keras.Model(series, [layers.Dense(3)(layers.LSTM(32)(steps)), steps])
    shapes = [(1, 20, 12), (4, 57, 12), (2, 1, 12)]
    return model, [generator.standard_normal(shape, np.float32) for shape in shapes]


def masked_bidirectional_lstm(generator):
    tokens = keras.Input((None,), dtype="int32", name="x")
    x = layers.Embedding(VOCABULARY, 32, mask_zero=True)(tokens)
    steps = layers.Bidirectional(layers.LSTM(40, return_sequences=True))(x)
    model = keras.Model(tokens, [layers.Dense(1, "sigmoid")(layers.LSTM(24)(steps)), steps])
    batches = []
    for lengths in ([9], [30, 4, 17]):
        batch = generator.integers(1, VOCABULARY, (len(lengths), max(lengths)), np.int32)
        batches.append(batch * (np.arange(max(lengths)) < np.c_[lengths]))
    return model, batches


def export(build, folder):
    keras.utils.set_random_seed(0)
    generator = np.random.default_rng(0)
    model, batches = build(generator)
    # Biases and means start at 0, and scales at 1, which would hide a fault in any of them.
    for weight in model.weights:
        weight.assign_add(0.1 * generator.standard_normal(weight.shape, np.float32))
    folder.mkdir()
    save_runs(folder, [({"x": batch}, [y.numpy() for y in model(batch)]) for batch in batches])
    model.export(str(folder / "model.onnx"), format="onnx", verbose=False)


if __name__ == "__main__":
    for build in (cnn, lstm, masked_bidirectional_lstm):
        export(build, Path(sys.argv[1]) / build.__name__)
