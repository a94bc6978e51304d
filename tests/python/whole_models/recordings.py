"""What a source framework was given and what it answered, kept beside the exported model.

With these, a second run of the tests needs no framework but Tenon. After changing a model or its
inputs, delete its folders from the cache.
"""

import numpy as np

from bench.harness.paired import relative_error

#: The relative L2 error that a float32 model must stay under.
TOLERANCE = 1e-4


def save_runs(folder, runs):
    """Each run is a dictionary of named inputs and a list of outputs."""
    for number, (feed, outputs) in enumerate(runs):
        np.savez(folder / f"inputs-{number}.npz", **feed)
        np.savez(folder / f"outputs-{number}.npz", *outputs)


def saved_runs(folder):
    runs = []
    for number in range(len(list(folder.glob("inputs-*.npz")))):
        with np.load(folder / f"inputs-{number}.npz") as feed:
            inputs = dict(feed)
        with np.load(folder / f"outputs-{number}.npz") as outputs:
            runs.append((inputs, list(outputs.values())))
    return runs


def assert_reproduces(compute, runs, label, tolerance=TOLERANCE):
    """Checks `compute(feed)` against each run: integers exactly, floats by relative L2 error."""
    shapes = {tuple(array.shape for array in feed.values()) for feed, _ in runs}
    assert len(shapes) > 1
    errors = []
    # The first comes again at the end, to meet a plan and an arena that are already there.
    for feed, outputs in [*runs, runs[0]]:
        for found, expected in zip(compute(feed), outputs, strict=True):
            assert found.dtype == expected.dtype
            if expected.dtype.kind == "f":
                errors.append(relative_error(found, expected))
            else:
                np.testing.assert_array_equal(found, expected)
    print(f"\n{label}: largest relative L2 error {np.max(errors):.1e} over {len(shapes)} shapes")
    assert np.max(errors) < tolerance
