"""Every gradient against finite differences in float64, through the standard's Gradient."""

import re

import numpy as np
import onnx
import pytest

from gradient_graphs import (
    RANDOM,
    TRAINING,
    gradient_node,
    gradients_of,
    run,
    signed,
    weighted,
    with_domains,
)
from graphs import assert_close, ints, load, make_model
from tenon import _core, convert, errors


def positive(*shape):
    return RANDOM.uniform(0.5, 2, shape)


def small(*shape):
    return RANDOM.uniform(-0.9, 0.9, shape)


def by_finite_differences(session, inputs, name, step=1e-6):
    slopes = np.empty_like(inputs[name])
    for index in np.ndindex(slopes.shape):
        ends = []
        for sign in (1, -1):
            moved = inputs[name].copy()
            moved[index] += sign * step
            ends.append(session.run(None, {**inputs, name: moved})[0].sum())
        slopes[index] = (ends[0] - ends[1]) / (2 * step)
    return slopes


def case(body, **values):
    """Floats are differentiated. Anything else is a constant."""
    inputs = {name: v for name, v in values.items() if getattr(v, "dtype", None) == np.float64}
    constants = {name: np.asarray(v) for name, v in values.items() if name not in inputs}
    shapes = " ".join(str(np.shape(value)) for value in inputs.values())
    return pytest.param(body, inputs, constants, id=re.sub(r"\s+", " ", f"{body} {shapes}"))


ANYWHERE = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish
    LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Swish Tanh
    ThresholdedRelu Softmax LogSoftmax Hardmax Flatten Transpose Trilu Softmax<axis=0>
    Gelu<approximate="tanh"> Swish<alpha=1.5> Trilu<upper=0> LogSoftmax<axis=0> EyeLike"""
REDUCTIONS = "Sum Mean Prod Min Max L1 L2 LogSumExp SumSquare"
IMAGE = signed(2, 4, 5, 6)
MASK = np.array([[0, 0, -np.inf, 0], [-np.inf] * 4, [1, -2, 0, -np.inf]], np.float32)
HEADS = {"q": signed(2, 2, 3, 4), "k": signed(2, 2, 4, 4), "v": signed(2, 2, 4, 4)}

ATTENTIONS = [
    case("y = Attention<scale = 0.5, is_causal = 1>(q, k, v)", **HEADS),
    case("y = Attention<scale = 0.5, softcap = 2.0>(q, k, v, m)", **HEADS, m=signed(3, 3)),
    case("y = Attention<scale = 0.5>(q, k, v, m)", **HEADS, m=MASK == 0),
    case('y = Attention<scale = 0.5, is_causal = 1>(q, k, v, "", "", "", n)', **HEADS, n=[4, 2]),
    case(
        "y = Attention<scale = 0.5, left_window_size = 1, right_window_size = 1>(q, k, v)", **HEADS
    ),
    case(
        """a, b, c = Attention<scale = 0.5, is_causal = 1, q_num_heads = 4, kv_num_heads = 2>(
               q, k, v, "", p, w)
           s = ReduceSum(c) y = Mul(a, s)""",
        q=signed(1, 2, 8),
        k=signed(1, 2, 4),
        v=signed(1, 2, 6),
        p=signed(1, 2, 3, 2),
        w=signed(1, 2, 3, 3),
    ),
]

CASES = [
    *(case(f"y = {name}(x)", x=2 * signed(3, 4)) for name in ANYWHERE.split()),
    *(case(f"y = {name}(x)", x=small(5)) for name in ("Acos", "Asin", "Atanh", "Tan", "Log1p")),
    *(case(f"y = {name}(x)", x=1 + positive(5)) for name in ("Acosh", "Log", "Sqrt", "Reciprocal")),
    *(case(f"y = {name}(x)", x=np.zeros(2)) for name in ("Softplus", "Mish", "Softsign")),
    *(
        case(f"y = {name}(a, b)", a=positive(2, 1, 3), b=positive(4, 1))
        for name in [
            "Add",
            "Sub",
            "Mul",
            "Div",
            "Pow",
            "Min",
            "Max",
            "Mean",
            "Sum",
            "Mod<fmod=1>",
            "Mod",
        ]
    ),
    *(case(f"y = {name}(a, b)", a=signed(2, 3), b=signed(2, 3)) for name in ("SwiGLU", "GeGLU")),
    case("y = PRelu(a, b)", a=signed(4, 3), b=signed(3)),
    case("y = Mul(x, x)", x=signed(3)),
    case("y = Pow(x, n)", x=signed(4), n=3),
    case("y = Clip(x, a, b)", x=signed(9), a=np.array(-0.5), b=np.array(0.7)),
    case("y = Where(c, a, b)", c=[[True], [False]], a=signed(3), b=signed(2, 3)),
    case("y = Reshape(x, s)", x=signed(2, 6), s=[3, -1]),
    case("a = Unsqueeze(x, i) y = Squeeze(a, j)", x=signed(1, 3), i=[-1], j=[0]),
    case("y = Transpose<perm = [1, 2, 0]>(x)", x=signed(2, 3, 4)),
    case("y = Expand(x, s)", x=signed(3, 1), s=[2, 3, 4]),
    case("y = Slice(x, a, b, i, n)", x=signed(4, 5), a=[1, -1], b=[9, 0], i=[0, 1], n=[1, -2]),
    case("a, y, b = Split<axis = 1>(x, n)", x=signed(2, 6), n=[1, 3, 2]),
    case("y = Concat<axis = -1>(a, b, a)", a=signed(2, 3), b=signed(2, 1)),
    case("y = Pad(x, p, f)", x=signed(3, 4), p=[1, -1, 0, 2], f=np.array(0.5)),
    case('y = Pad<mode = "reflect">(x, p)', x=signed(3, 4), p=[1, 2, 0, 3]),
    case("y = Tile(x, n)", x=signed(2, 3), n=[2, 3]),
    case("y = DepthToSpace<blocksize = 2>(x)", x=signed(1, 8, 2, 1)),
    case("y = SpaceToDepth<blocksize = 2>(x)", x=signed(1, 2, 2, 4)),
    case("y = CenterCropPad(x, s)", x=signed(5, 2), s=[3, 5]),
    case("y = ReverseSequence(x, n)", x=signed(4, 2), n=[3, 2]),
    case("y = Gather(x, i)", x=signed(4, 3), i=[[0, -1], [3, 0]]),
    case("y = Gather(x, i)", x=signed(66, 2), i=[[0, -1], [65, 0]]),
    case("y = Gather<axis = 1>(x, i)", x=signed(2, 4, 3), i=[[0, 2], [2, 2]]),
    case("y = Gather<axis = -1>(x, i)", x=signed(2, 4, 3), i=1),
    case("y = GatherElements<axis = 1>(x, i)", x=signed(2, 3), i=[[0, 0], [2, -1]]),
    case("y = GatherND(x, i)", x=signed(2, 3, 2), i=[[0, 1], [1, 2], [0, 1]]),
    case("y = GatherND<batch_dims = 1>(x, i)", x=signed(2, 3, 2), i=[[1], [2]]),
    case("y = Scatter<axis = 1>(x, i, u)", x=signed(2, 3), i=[[0], [2]], u=signed(2, 1)),
    case("y = ScatterElements(x, i, u)", x=signed(4), i=[1, 3, 1], u=signed(3)),
    case('y = ScatterND<reduction = "add">(x, i, u)', x=signed(3, 2), i=[[1], [1]], u=signed(2, 2)),
    case("y, i = TopK(x, n)", x=signed(2, 5), n=[3]),
    case("y = CumSum<exclusive = 1>(x, i)", x=signed(2, 5), i=1),
    *(case(f"y = Reduce{name}(x)", x=signed(2, 3)) for name in REDUCTIONS.split()),
    *(
        case(f"y = Reduce{name}<keepdims = 0>(x, i)", x=signed(2, 3, 4), i=[0, -1])
        for name in REDUCTIONS.split()
    ),
    case("y = ReduceProd(x, i)", x=np.array([[2.0, 0, 3], [0, 5, 0]]), i=[1]),
    *(
        case("y = MatMul(a, b)", a=signed(*left), b=signed(*right))
        for left, right in [
            ((2, 3), (3, 4)),
            ((2, 2, 3), (3, 4)),
            ((2, 1, 2, 3), (3, 3, 2)),
            ((3,), (2, 3, 4)),
            ((2, 2, 3), (3,)),
            ((3,), (3,)),
        ]
    ),
    case(
        "y = Gemm<transA = 1, transB = 1, alpha = 0.5>(a, b, c)",
        a=signed(3, 2),
        b=signed(4, 3),
        c=signed(4),
    ),
    case("y = Conv<pads = [1, 0, 2, 1]>(x, w, b)", x=IMAGE, w=signed(3, 4, 3, 2), b=signed(3)),
    case("y = Conv<strides = [2, 3], group = 2>(x, w)", x=IMAGE, w=signed(6, 2, 2, 2)),
    case("y = Conv<strides = [2, 2]>(x, w)", x=IMAGE, w=signed(2, 4, 1, 1)),
    case(
        'y = Conv<dilations = [2], strides = [2], auto_pad = "SAME_LOWER", group = 2>(x, w)',
        x=signed(1, 2, 8),
        w=signed(2, 1, 3),
    ),
    case(
        """y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 0],
                             group = 2>(x, w, b)""",
        x=signed(1, 4, 3, 2),
        w=signed(4, 3, 3, 2),
        b=signed(6),
    ),
    case("y = Conv<pads = [3, 3]>(x, w)", x=signed(1, 2, 4), w=signed(2, 2, 2)),
    case("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)", x=IMAGE),
    *(
        case(f"y = AveragePool<kernel_shape = [2, 3], strides = [2, 2], {more}>(x)", x=IMAGE)
        for more in (
            "pads = [1, 1, 0, 1]",
            "pads = [0, 1, 0, 1], count_include_pad = 1, ceil_mode = 1",
            "dilations = [2, 1], ceil_mode = 1",
        )
    ),
    case("y = GlobalAveragePool(x)", x=IMAGE),
    *(
        case(f'y = Einsum<equation = "{equation}">(a, b)', a=signed(*left), b=signed(*right))
        for equation, left, right in [
            ("bij,bkj->bik", (2, 3, 4), (2, 2, 4)),
            ("...ij,...j", (2, 1, 3, 2), (3, 2)),
            ("iij,kl->jl", (3, 3, 2), (2, 3)),
            ("ij,ij->i", (2, 3), (2, 1)),
        ]
    ),
    case('y = Einsum<equation = "iji">(x)', x=signed(3, 2, 3)),
    *(
        case(f'y = Resize<axes = [2, 3], {method}>(x, "", "", n)', x=signed(1, 2, 4, 5), n=[7, 3])
        for method in (
            'mode = "nearest"',
            'mode = "linear", coordinate_transformation_mode = "align_corners"',
            'mode = "cubic", antialias = 1',
        )
    ),
    case(
        """y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize",
                      extrapolation_value = 2.0>(x, r, "", n)""",
        x=signed(3, 4),
        r=np.float32([0.2, -0.4, 1.3, 0.8]),
        n=[4, 6],
    ),
    case("y = LRN<size = 4, alpha = 0.5, beta = 0.6, bias = 2.0>(x)", x=signed(2, 5, 2, 3)),
    *(case(f"y = LpNormalization<axis = 0, p = {p}>(x)", x=signed(4, 3)) for p in (1, 2)),
    case("y = MeanVarianceNormalization(x)", x=signed(2, 3, 2, 2)),
    *(
        case(
            f"""c = CastLike(cosines, x) s = CastLike(sines, x)
                y = RotaryEmbedding<interleaved = {way}, rotary_embedding_dim = 4>(x, c, s, i)""",
            x=signed(1, 2, 3, 6),
            cosines=np.float32(signed(5, 2)),
            sines=np.float32(signed(5, 2)),
            i=[[4, 0, 2]],
        )
        for way in (0, 1)
    ),
    *ATTENTIONS,
    *(
        case(
            f"""a, h{", c" * len(cell)} = {layer}(x, w, r, b, "", first{", cell" * len(cell)})
                s = ReduceSum({"c" if cell else "h"}) t = ReduceSum(h)
                u = Mul(a, s) y = Mul(u, t)""",
            x=signed(3, 2, 2),
            w=signed(ways, gates * 3, 2),
            r=signed(ways, gates * 3, 3),
            b=signed(ways, gates * 6),
            first=signed(*state),
            **{name: signed(*state) for name in cell},
        )
        for layer, gates, ways, state, cell in [
            ('RNN<direction = "reverse">', 1, 1, (1, 2, 3), []),
            ('GRU<linear_before_reset = 1, direction = "bidirectional">', 3, 2, (2, 2, 3), []),
            ('LSTM<direction = "bidirectional", layout = 1>', 4, 2, (3, 2, 3), ["cell"]),
        ]
    ),
    case(
        'y = RNN<activations = ["Relu"]>(x, w, r)',
        x=signed(3, 2, 2),
        w=signed(1, 3, 2),
        r=signed(1, 3, 3),
    ),
    case("a, y = LSTM(x, w, r)", x=signed(1, 1, 2), w=signed(1, 4, 2), r=signed(1, 4, 1)),
    case("y = LayerNormalization(x, s, b)", x=signed(2, 3, 5), s=signed(5), b=signed(5)),
    case("y = LayerNormalization<axis = 1>(x, s)", x=signed(2, 3, 2), s=signed(2, 1, 2)),
    case("y = RMSNormalization(x, s)", x=signed(3, 5), s=signed(5)),
    case("y = InstanceNormalization(x, s, b)", x=IMAGE, s=signed(4), b=signed(4)),
    case("y = GroupNormalization<num_groups = 2>(x, s, b)", x=IMAGE, s=signed(4), b=signed(4)),
    *(
        case(body, x=signed(3, 2, 4), s=signed(2), b=signed(2), m=signed(2), v=positive(2))
        for body in (
            "y = BatchNormalization(x, s, b, m, v)",
            "y, p, q = BatchNormalization<training_mode = 1>(x, s, b, m, v)",
        )
    ),
    case(
        "a, p, q = BatchNormalization<training_mode = 1>(x, s, b, m, v) y = Mul(p, q)",
        x=signed(5, 2),
        s=signed(2),
        b=signed(2),
        m=signed(2),
        v=positive(2),
    ),
    case(
        "y = NegativeLogLikelihoodLoss(x, t, w)",
        x=signed(2, 3, 2),
        t=[[0, 2], [1, 1]],
        w=positive(3),
    ),
    *(
        case(
            f'y = SoftmaxCrossEntropyLoss<ignore_index = -100, reduction = "{kind}">(x, t)',
            x=signed(3, 4),
            t=[3, -100, 0],
        )
        for kind in ("mean", "sum", "none")
    ),
    case("y = ai.tenon.Dropout<ratio = 0.5, site = 0>(x, seed)", x=signed(4, 5), seed=7),
    case("y = ai.tenon.Attention<scale = 0.5, is_causal = 1>(q, k, v)", **HEADS),
    case("y = ai.tenon.Attention<scale = 0.5>(q, k, v, m)", **HEADS, m=signed(2, 1, 1, 4)),
    case(
        """mask = Cast<to = 11>(m)
           y = ai.tenon.Attention<scale = 0.5, ratio = 0.3, site = 0>(q, k, v, mask, seed)""",
        **HEADS,
        m=MASK,
        seed=7,
    ),
]


def assert_agrees_with_finite_differences(body, inputs, constants, device):
    with_loss, with_weights = weighted(body, inputs, constants)
    plain = load(
        with_domains(make_model(with_loss, inputs, with_weights, "loss", 24)), optimize=False
    )
    expected = [by_finite_differences(plain, inputs, name) for name in inputs]
    for shapes in ("fixed", "free"):
        found = gradients_of(body, inputs, constants, device, shapes)
        for gradient, slopes in zip(found, expected, strict=True):
            np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6, strict=True)


@pytest.mark.parametrize(("body", "inputs", "constants"), CASES)
def test_gradient_agrees_with_finite_differences(body, inputs, constants, device):
    assert_agrees_with_finite_differences(body, inputs, constants, device)


@pytest.mark.parametrize(("body", "inputs", "constants"), CASES)
def test_float32_gradient_agrees_with_float64(body, inputs, constants, device):
    narrow = {name: value.astype(np.float32) for name, value in inputs.items()}
    found = gradients_of(body.replace("to = 11", "to = 1"), narrow, constants, device)
    for gradient, expected in zip(found, gradients_of(body, inputs, constants), strict=True):
        np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-5)


def test_every_gradient_has_a_case():
    tested = set(re.findall(r"= ([\w.]+)[<(]", " ".join(each.values[0] for each in CASES)))
    differentiable = {each.name for each in _core.supported_operators() if each.has_gradient}
    # These give no floats, or are in the tests of their own domain.
    without_floats = re.compile(r"And|Or|Xor|Not|Bit.*|Equal|Less.*|Greater.*|Is.*|Binarizer")
    assert {name for name in differentiable - tested if not without_floats.fullmatch(name)} == set()


def test_a_free_axis_may_turn_out_to_broadcast():
    inputs = {"a": signed(1, 3), "b": signed(4, 3)}
    body = "loss = Mul(a, b) " + gradient_node(["a"])
    assert_close(run(body, inputs, "d_a", shapes="free")[0], inputs["b"].sum(0, keepdims=True))


def test_a_free_axis_that_cannot_broadcast_is_an_error():
    body = "loss = Add(a, b) " + gradient_node(["a"])
    with pytest.raises(errors.InvalidArgument, match="cannot broadcast"):
        run(body, {"a": signed(5)}, "d_a", {"b": signed(3)}, shapes="free")


def test_a_branch_that_is_not_taken_gives_no_nan():
    x = np.array([-1.0, 0, 4])
    constants = {"zero": np.array(0.0)}
    for body, expected in [
        ("r = Relu(x) loss = Sqrt(r)", [0, 0, 0.25]),
        ("big = Mul(x, x) m = Mul(big, big) n = Mul(m, m) loss = Elu(n)", [-8, 0, 8 * 4**7]),
    ]:
        found = run(f"{body} {gradient_node(['x'])}", {"x": x}, "d_x", constants)[0]
        np.testing.assert_allclose(found, expected)


def test_sign_is_flat_at_zero_too(device):
    body = f"s = Sign(x) loss = Add(s, x) {gradient_node(['x'])}"
    (found,) = run(body, {"x": np.array([-2.0, 0, 3])}, "d_x", device=device)
    assert found.tolist() == [1, 1, 1]


def test_a_value_with_the_gradient_of_a_surrogate():
    body = f"""value = Floor(x) square = Mul(x, x) loss = ai.tenon.WithGradientOf(value, square)
        {gradient_node(["x"])}"""
    value, gradient = run(body, {"x": np.array([1.5, -2.5])}, "loss d_x")
    assert (value.tolist(), gradient.tolist()) == ([1, -3], [3, -5])


def test_second_derivative():
    x = signed(4)
    body = f"loss = Sin(x) {gradient_node(['x'])} {gradient_node(['x'], 'd_x', 'dd_')}"
    assert_close(run(body, {"x": x}, "dd_x")[0], -np.sin(x))


@pytest.mark.parametrize(
    "layer",
    [
        "MaxPool<kernel_shape = [2], pads = [1, 0]>(x)",
        "BatchNormalization<training_mode = 1>(x, s, s, s, s)",
        "InstanceNormalization(x, s, s)",
    ],
)
def test_second_derivative_through_a_layer(layer):
    inputs = {"x": signed(2, 3, 4), "s": positive(3)}
    body = f"a = {layer} b = Sin(a) {gradient_node(['x'], 'b', 'first_')} y = Mul(first_x, x)"
    assert_agrees_with_finite_differences(body, inputs, {}, "cpu")


def test_conversion_keeps_what_only_a_gradient_names(tmp_path):
    inputs = {"x": signed(4)}
    model = make_model(f"loss = Sin(x) {gradient_node(['x'])}", inputs, None, "d_x", 24)
    (tmp_path / "in.onnx").write_bytes(with_domains(model).SerializeToString())
    convert(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert_close(load(onnx.load(tmp_path / "out.onnx")).run(None, inputs)[0], np.cos(inputs["x"]))


def test_gradient_at_other_values_than_the_graphs_own():
    inputs = {"x": signed(3), "other": signed(3)}
    body = f"""d = {TRAINING}.Gradient<xs = ["h"], y = "y">(other)
               h = Exp(x) y = Sin(h)"""
    assert_close(run(body, inputs, "d")[0], np.cos(inputs["other"]))


def test_gradient_of_a_weight_and_of_what_is_not_used():
    inputs = {"x": positive(3), "unused": signed(2)}
    body = "loss = Pow(x, w) " + gradient_node(["w", "unused"])
    of_weight, of_unused = run(body, inputs, "d_w d_unused", {"w": np.array(2.0)})
    assert_close(of_weight, (inputs["x"] ** 2 * np.log(inputs["x"])).sum())
    np.testing.assert_array_equal(of_unused, [0, 0])


def test_all_missing_gradients_are_listed_at_once():
    body = """a = GlobalLpPool(x) b = Relu(a) c = GlobalLpPool<p = 3>(b) d = CumProd(c, axis)
              loss = ScatterElements<reduction = "mul">(d, places, d) """
    constants = {"axis": ints(0), "places": np.zeros((1, 1, 1, 1), np.int64)}
    with pytest.raises(errors.NotImplemented) as caught:
        run(body + gradient_node(["x"]), {"x": signed(1, 1, 1, 1)}, "d_x", constants)
    assert str(caught.value).splitlines()[1:] == [
        '  CumProd in node "d"',
        '  GlobalLpPool in node "a" and 1 more',
        '  ScatterElements with reduction mul in node "loss"',
    ]


def test_gradient_needs_an_input_for_each_name():
    body = f'y = Add(a, b) d = {TRAINING}.Gradient<xs = ["a", "b"], y = "y">(a)'
    with pytest.raises(errors.InvalidGraph, match="an input for each name"):
        run(body, {"a": signed(1), "b": signed(1)}, "d")


def test_dropout_is_unbiased_and_independent(device):
    body = """a = ai.tenon.Dropout<ratio = 0.25, site = 0>(x, seed)
              b = ai.tenon.Dropout<ratio = 0.25, site = 1>(x, seed)"""
    x = np.ones((512, 512), np.float32)
    first, second = run(body, {"x": x, "seed": ints(1)}, "a b", device=device)
    (reseeded,) = run(body, {"x": x, "seed": ints(2)}, "a", device=device)
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert abs(first.mean() - 1) < 0.005
    for other in (second, reseeded, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
    # Neither rows nor columns are luckier than chance makes them.
    for axis in (0, 1):
        assert first.mean(axis).std() == pytest.approx((1 / 3 / 512) ** 0.5, rel=0.15)
    np.testing.assert_array_equal(first, run(body, {"x": x, "seed": ints(1)}, "a")[0])
