"""Small models of the kinds of fault that fuzzing has found. Each gives an error, or its value."""

import pytest

from graphs import floats, ints, load, make_model, normal
from tenon import errors

LEAST, MOST = -(2**63), 2**63 - 1


def outcome(body, inputs, opset=20, outputs="y", fed=True, optimize=True):
    feed, constants = (inputs, {}) if fed else ({}, inputs)
    model = make_model(body, feed, constants, outputs, opset, "free")
    for domain, version in [("com.microsoft", 1), ("ai.onnx.ml", 3), ("ai.tenon", 1)]:
        model.opset_import.add(domain=domain, version=version)
    return load(model, optimize=optimize).run(None, feed)[0]


REFUSED = [
    (
        f"y = Add<axis = {LEAST}, broadcast = 1>(x, b)",
        {"x": normal(2, 3), "b": normal(3)},
        6,
        "out of range for any tensor",
    ),
    (
        f'y = LpPool<auto_pad = "SAME_LOWER", kernel_shape = [{2**30}, {2**30}]>(x)',
        {"x": normal(1, 1, 4, 4)},
        20,
        "is too large for its input",
    ),
    ("y = Expand(x, s)", {"x": floats(1), "s": ints([0, 2**60])}, 20, "may have 2\\^52 elements"),
    (
        f"y = ai.tenon.Dropout<ratio = 0.5, site = {MOST}>(x, seed)",
        {"x": normal(2, 3), "seed": ints(7)},
        20,
        "does not fit in 64 bits",
    ),
    (
        "y = ai.tenon.Attention<scale = 1.0>(x, x, x)",
        {"x": normal(1, 1, 3, 0)},
        20,
        "depth above 0",
    ),
]


@pytest.mark.parametrize("fed", [True, False])
@pytest.mark.parametrize(("body", "inputs", "opset", "message"), REFUSED)
def test_refused(body, inputs, opset, message, fed):
    with pytest.raises(errors.Error, match=f'"y": .*{message}'):
        outcome(body, inputs, opset, fed=fed)
