"""Which nodes stay on the host in a session on the GPU. Only running one needs a card."""

import numpy as np
import onnx
import pytest

import tenon
from graphs import floats, ints, load, make_model, normal
from tenon import errors

X = normal(2, 12)


def model_of(body, constants=None, **more_inputs):
    model = make_model(body, {"x": X} | more_inputs, constants, opset=24, shapes="batch")
    model.opset_import.append(onnx.helper.make_opsetid("my", 1))
    return model


def listed(model, options=None):
    nodes = tenon.host_nodes(model.SerializeToString(), options)
    return [(node.operator, node.name) for node in nodes]


def steps_of(model, device, **more_inputs):
    session = load(model, device)
    before = tenon.steps_run()
    session.run(None, {"x": X} | more_inputs)
    return tenon.StepCounts(*np.subtract(tenon.steps_run(), before))


WHOLLY_ON_THE_GPU = [
    ("s = Shape(x) r = Gather(s, swap) t = Reshape(x, r) y = Relu(t)", {"swap": ints([1, 0])}),
    ("y, i = TopK(x, k)", {"k": ints([3])}),
    ("y = CumSum(x, axis)", {"axis": ints(1)}),
    (
        "i = ArgMax<axis = 1>(x) u = ReduceSum(x, axes) y = ScatterElements<axis = 1>(x, i, u)",
        {"axes": ints([1])},
    ),
    (
        "s = Unsqueeze(x, axes) y = GRU<hidden_size = 3>(s, w, r)",
        {"axes": ints([1]), "w": normal(1, 9, 12), "r": normal(1, 9, 3)},
    ),
    ("y = STFT(x, step, window)", {"step": ints(2), "window": normal(4)}),
    ("y = NonZero(x)", {}),
    ("y = Unique(x)", {}),
    (
        "c = Greater(x, zero) f = Reshape(c, flat) y = Compress(x, f)",
        {"zero": floats(0), "flat": ints([-1])},
    ),
    ("s = Unsqueeze(x, last) y = DFT(s)", {"last": ints([2])}),
    (
        "b = Reshape(x, boxes) s = ReduceSum<keepdims = 0>(b, last) t = Unsqueeze(s, first)"
        " y = NonMaxSuppression(b, t, first)",
        {"boxes": ints([1, 6, 4]), "last": ints([2]), "first": ints([1])},
    ),
    (
        "i = Reshape(x, image) y = RoiAlign(i, boxes, first)",
        {"image": ints([1, 2, 3, 4]), "boxes": floats([[0, 0, 2, 2]]), "first": ints([0])},
    ),
]


@pytest.mark.parametrize(("body", "constants"), WHOLLY_ON_THE_GPU)
def test_nothing_is_listed(body, constants):
    assert listed(model_of(body, constants)) == []


@pytest.mark.parametrize(("body", "constants"), WHOLLY_ON_THE_GPU)
def test_nothing_runs_on_the_host(body, constants, gpu):
    steps = steps_of(model_of(body, constants), gpu)
    assert steps.on_device > 0
    assert steps.on_host == 0


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("y = Unique<axis = 0>(x)", "its data decides the shape"),
        ("y = Multinomial(x)", "random numbers"),
        ("y = SequenceConstruct(x)", "sequences, maps and optionals"),
        ("y = Det(square)", "no GPU kernel"),
    ],
)
def test_a_node_is_listed_by_its_name_with_the_reason(node, reason):
    model = model_of(f"[mine] {node}", square=normal(4, 4))
    (found,) = tenon.host_nodes(model.SerializeToString())
    assert (found.operator, found.name) == (model.graph.node[0].op_type, "mine")
    assert reason in found.reason


@pytest.mark.parametrize("count", [36, 37])
def test_the_list_is_right_about_wide_sums(count, device):
    terms = {f"x{index}": X for index in range(count)}
    model = model_of(f"[wide] y = Sum({', '.join(terms)})", **terms)
    assert listed(model) == ([("Sum", "wide")] if count > 36 else [])
    assert steps_of(model, device, **terms).on_host == (count > 36 and device == "cuda")


def test_host_steps_are_counted(device):
    assert steps_of(model_of("r = Relu(x) y = Multinomial(r)"), device) == (1, 1)
    assert steps_of(model_of("y = Shape(x)"), device) == (0, 0)


def test_strings_are_left_out():
    assert listed(model_of("t = Cast<to = 8>(x) u = StringConcat(t, t) y = Cast<to = 1>(u)")) == []


def test_nodes_inside_subgraphs():
    body = """[choice] y = If(c) <
        then_branch = a () => (float[] a) { [noise] m = Multinomial(x) a = Cast<to = 1>(m) },
        else_branch = b () => (float[] b) { b = Neg(x) }>"""
    assert listed(model_of(body, c=np.array(True))) == [
        ("If", "choice"),
        ("Multinomial", "noise"),
    ]
    assert listed(model_of(body, {"c": np.array(False)})) == []


def test_options_are_honoured():
    options = tenon.SessionOptions()
    options.register_operator("Op", abs, domain="my")
    assert listed(model_of("[own] y = my.Op(x)"), options) == [("Op", "own")]
    options.graph_optimization_level = tenon.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = model_of("[spectrum] y = STFT(x, step, window)", {"step": ints(2), "window": normal(4)})
    assert listed(model, options) == [("STFT", "spectrum")]


def test_a_file(tmp_path):
    with pytest.raises(errors.NoSuchFile):
        tenon.host_nodes(tmp_path / "model.onnx")
    onnx.save(model_of("[mine] y = Multinomial(x)"), tmp_path / "model.onnx")
    assert [node.name for node in tenon.host_nodes(tmp_path / "model.onnx")] == ["mine"]
