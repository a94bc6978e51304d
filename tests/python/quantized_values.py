"""Random codes and scales."""

import ml_dtypes
import numpy as np

from graphs import normal
from tenon import errors

REFUSED = (errors.InvalidArgument, errors.InvalidGraph)


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    generator = np.random.default_rng(shape)
    return np.asarray(generator.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 20 + 0.01, np.float32)
