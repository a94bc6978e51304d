"""Planning lowers like nodes once. Those that only look alike must still do their own work."""

import numpy as np
import pytest

import tenon
from graphs import check, floats, ints, load, make_model, normal

# Too large for planning to read, so they count by their shapes alone.
WIDTH = 72

CASES = {
    "weights": "a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, u)",
    "epilogues": "p = MatMul(x, u) a = Relu(p) q = MatMul(a, v) y = Tanh(q)",
    "scalars": "a = Mul(x, two) s = Softmax(a) b = Mul(s, three) y = Softmax(b)",
    "attributes": "a = Softmax<axis=0>(x) b = Softmax<axis=1>(a) y = Softmax<axis=0>(b)",
    "strides": "t = Transpose(z) a = Softmax(x) b = Softmax(t) y = MatMul(a, b)",
    "offsets": "a, b = Split<num_outputs=2>(x) c = Softmax(a) d = Softmax(b) y = Sub(c, d)",
    "shared buffers": "a = MatMul(x, x) b = MatMul(x, z) c = MatMul(z, z) y = Sum(a, b, c)",
    "axes": "a = ReduceSum(x, first) b = ReduceSum(z, second) y = Sub(a, b)",
    "copies": "t = Transpose(x) a = Softmax(t) b = LogSoftmax(t) r = Transpose(z) c = Softmax(r) "
    "d = LogSoftmax(r) y = Sum(a, b, c, d)",
    "borrowed copies": "t = Transpose(x) r = Transpose(z) a = LogSoftmax(t) b = LogSoftmax(r) "
    "c = LayerNormalization(t, g) d = LayerNormalization(t, k) e = LayerNormalization(r, g) "
    "y = Sum(a, b, c, d, e)",
    "joins": "a = Concat<axis=1>(x, z) b = Concat<axis=1>(z, x) y = Sub(a, b)",
    "computed sizes": "h = Shape<end=1>(x) p = Div(h, halves) q = Div(h, thirds) "
    "a = Slice(x, first, p) b = Slice(z, first, q) y = Concat<axis=0>(a, b)",
}


@pytest.mark.parametrize("shapes", ["fixed", "free"])
@pytest.mark.parametrize("name", CASES)
def test_like_nodes(device, name, shapes):
    constants = {"u": normal(WIDTH, WIDTH) / 8, "v": normal(WIDTH, WIDTH) / 8}
    constants |= {"two": floats(2), "three": floats(3), "first": ints([0]), "second": ints([1])}
    constants |= {"halves": ints([2]), "thirds": ints([3]), "g": normal(WIDTH), "k": normal(WIDTH)}
    inputs = {"x": normal(WIDTH, WIDTH), "z": normal(WIDTH, WIDTH)}
    # The plain graph is planned in the same way, so each node also runs in a model of its own.
    values = dict(inputs)
    for node in CASES[name].replace(") ", ")\n").splitlines():
        names = node.split(" = ")[0].replace(",", "")
        results = load(make_model(node, values, constants, names)).run(None, values)
        values.update(zip(names.split(), results, strict=True))
    model = make_model(CASES[name], inputs, constants, shapes=shapes)
    found = load(model, device).run(None, inputs)[0]
    np.testing.assert_allclose(found, values["y"], atol=1e-5 * np.abs(values["y"]).max())
    check(CASES[name], inputs, constants, device, shapes=shapes)


def test_an_error_names_its_own_layer(device):
    feed = {"x": normal(4, WIDTH), "good": ints([0, 1]), "bad": ints([0, 9])}
    model = make_model("a = Gather(x, good) b = Gather(x, bad) y = Add(a, b)", feed)
    model.graph.node[0].name = "first"
    model.graph.node[1].name = "second"
    with pytest.raises(tenon.errors.InvalidArgument, match='Gather "second": index 9'):
        load(model, device).run(None, feed)
