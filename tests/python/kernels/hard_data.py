"""Numbers that shortcuts stumble over, and a check of each element by itself.

A norm over a whole tensor would let one huge element hide what happens to all the others.
"""

import numpy as np

PATTERNS = ["mixed", "rows", "channels", "spikes", "sparse", "tiny", "huge"]
SPECIALS = [np.nan, np.inf, -np.inf]


def hard(random, shape, pattern, decades=30):
    """With magnitudes from 10^-decades to 10^decades, and some exact zeros."""

    def scales(sizes):
        return 10 ** random.uniform(-decades, decades, sizes)

    def along(axis):
        axis = min(axis, len(shape) - 1) % len(shape)
        return scales([size if index == axis else 1 for index, size in enumerate(shape)])

    rare = random.random(shape) < 3 / np.prod(shape) + 0.0005
    factors = {
        "mixed": lambda: scales(shape),
        "rows": lambda: along(max(len(shape) - 2, 0)),
        "channels": lambda: along(1),
        "spikes": lambda: np.where(rare, 10 ** random.uniform(1, decades, shape), 1),
        "sparse": lambda: rare * scales(shape),
        "tiny": lambda: 10.0**-decades,
        "huge": lambda: 10.0**decades,
    }
    return random.uniform(-1, 1, shape) * factors[pattern]() * (random.random(shape) > 0.1)


def with_special(random, array):
    planted = array.copy()
    planted.flat[random.integers(array.size)] = random.choice(SPECIALS)
    return planted


def assert_each_within(found, expected, bound, dtype, label):
    """`expected` and `bound` are float64. What is not finite must be just the same."""
    found = found.astype(np.float64)
    with np.errstate(all="ignore"):
        rounded = expected.astype(dtype).astype(np.float64)
        is_same = (found == rounded) | (np.isnan(found) & np.isnan(rounded))
        is_wrong = ~(is_same | (np.isfinite(expected) & (np.abs(found - expected) <= bound)))
    if is_wrong.any():
        at = tuple(np.argwhere(is_wrong)[0].tolist())
        raise AssertionError(
            f"{label}: {is_wrong.sum()} of {is_wrong.size} are wrong. At {at} it is {found[at]}, "
            f"and should be {expected[at]} within {bound[at]}"
        )
