"""Each fast kernel on hard data, against float64, within a bound from each element's operands."""

import json
import zlib
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import pytest
from hard_data import PATTERNS, assert_each_within, hard, with_special
from onnx import helper

import tenon
from graphs import floats, ints, load, make_model


@dataclass
class Case:
    body: str
    #: The shapes of the inputs that get hard data.
    hard: dict
    #: Shapes of ordinary weights, or arrays.
    constants: dict = field(default_factory=dict)
    #: The shapes of ordinary inputs.
    plain: dict = field(default_factory=dict)
    decades: float = 30
    #: How many units in the last place the operands may be off.
    units: float = 32
    #: The formula itself subtracts numbers of the size of x.
    cancels: bool = False
    #: The same, for an operator that does not take that type.
    in_float64: str = ""


def conv(x, w, attributes="group = 1", node="Conv", units=32):
    bias = w[0] if node == "Conv" else w[1]
    return Case(f"y = {node}<{attributes}>(x, w, b)", {"x": x}, {"w": w, "b": (bias,)}, units=units)


def bare_conv(x, w, attributes="", units=32):
    return Case(f"y = Conv<{attributes}>(x, w)", {"x": x}, {"w": w}, units=units)


def matmul(rows, depth, columns):
    return Case("y = MatMul(x, w)", {"x": (rows, depth)}, {"w": (depth, columns)})


def unary(node, shape=(3, 333), **more):
    return Case(f"y = {node}(x)", {"x": shape}, **more)


def resize(mode, scales):
    body = f'y = Resize<mode = "{mode}">(x, "", s)'
    return Case(body, {"x": (1, 16, 10, 12)}, {"s": floats(scales)})


PADS = "pads = [1, 1, 1, 1]"
#: Winograd's transforms amplify the rounding.
WINOGRAD = 512
IMAGE = (2, 32, 13, 15)


def gradient(node, of, result, weights):
    """Of the sum of the node's result, weighed by g."""
    names = ["x", *weights, "g"]
    others = [name for name in names if name != of]
    body = f"""r = {node} s = Mul(r, g) t = ReduceSum<keepdims = 0>(s)
        y = ai.onnx.preview.training.Gradient<xs = ["{of}"], zs = {json.dumps(others)}, y = "t">
            ({", ".join([of, *others])})"""
    return Case(body, {"g": result, "x": IMAGE} | weights, decades=15)


#: Sums of products. Their bound is the same sum over the magnitudes.
SUMS = {
    "matrix by vector": matmul(1, 300, 200),
    "few rows": matmul(5, 256, 130),
    "GEMM": matmul(160, 320, 264),
    "Gemm": Case("y = Gemm<transB = 1>(x, w, b)", {"x": (70, 96)}, {"w": (80, 96), "b": (80,)}),
    "two activations": Case("y = MatMul(x, z)", {"x": (3, 40, 72), "z": (3, 72, 56)}, decades=15),
    "1x1": conv(IMAGE, (40, 32, 1, 1)),
    "stem": conv((1, 3, 30, 34), (32, 3, 7, 7), "strides = [2, 2], pads = [3, 3, 3, 3]"),
    "strided": conv(IMAGE, (32, 32, 3, 3), f"strides = [2, 2], {PADS}"),
    "dilated": conv(IMAGE, (16, 32, 3, 3), f"dilations = [2, 2], {PADS}"),
    "depthwise": conv(IMAGE, (32, 1, 3, 3), f"group = 32, {PADS}"),
    "narrow groups": conv(IMAGE, (32, 4, 3, 3), f"group = 8, {PADS}"),
    "3-D": conv((1, 8, 5, 6, 7), (16, 8, 3, 3, 3), "pads = [1, 1, 1, 1, 1, 1]"),
    "Winograd": bare_conv((1, 64, 26, 30), (48, 64, 3, 3), PADS, WINOGRAD),
    "Winograd with a bias": conv((2, 32, 17, 19), (32, 32, 3, 3), units=WINOGRAD),
    "Winograd, small image": bare_conv((2, 128, 7, 7), (64, 128, 3, 3), PADS, WINOGRAD),
    "Winograd, groups": bare_conv((1, 64, 16, 16), (64, 32, 3, 3), f"group = 2, {PADS}", WINOGRAD),
    "Winograd, volume": bare_conv(
        (1, 32, 7, 10, 9), (16, 32, 3, 3, 3), "pads = [1, 1, 1, 1, 1, 1]", WINOGRAD
    ),
    "Winograd, dilated": bare_conv(
        (1, 32, 24, 26), (32, 32, 3, 3), "dilations = [2, 2], pads = [2, 2, 2, 2]", WINOGRAD
    ),
    "a depth multiplier": bare_conv(IMAGE, (64, 1, 3, 3), f"group = 32, {PADS}"),
    "Winograd, 5 taps": bare_conv((1, 64, 300), (64, 64, 5), "pads = [2, 2]", WINOGRAD),
    "Winograd, 11 taps": bare_conv(
        (2, 32, 400), (32, 32, 11), "dilations = [3], pads = [15, 15]", WINOGRAD
    ),
    "transposed": conv((1, 16, 9, 8), (16, 16, 3, 3), "strides = [2, 2]", "ConvTranspose"),
    "transposed, 1-D": conv((1, 32, 90), (32, 16, 16), "strides = [8]", "ConvTranspose"),
    "transposed, dilated": conv(
        (1, 8, 7, 9), (8, 8, 3, 2), "strides = [2, 3], dilations = [3, 2]", "ConvTranspose"
    ),
    "AveragePool": unary(f"AveragePool<kernel_shape = [3, 3], {PADS}>", IMAGE),
    "GlobalAveragePool": unary("GlobalAveragePool", IMAGE),
    "sums of rows": Case("y = ReduceSum(x, a)", {"x": (37, 500)}, {"a": ints([1])}),
    "means of columns": Case("y = ReduceMean(x, a)", {"x": (200, 70)}, {"a": ints([0])}),
    "CumSum": Case("y = CumSum(x, a)", {"x": (5, 700)}, {"a": ints(1)}),
    "linear Resize": resize("linear", [1, 1, 2, 4]),
    "nearest Resize": resize("nearest", [1, 1, 2, 4]),
    # Every type holds these coordinates exactly.
    "GridSample": Case(
        "y = GridSample(x, grid)",
        {"x": (1, 64, 8, 8)},
        {"grid": np.random.default_rng(0).integers(-36, 36, (1, 128, 128, 2)) / 32},
    ),
    "ScatterElements": Case(
        'y = ScatterElements<reduction = "add">(x, i, z)',
        {"x": (6, 40), "z": (50, 40)},
        {"i": np.arange(2000).reshape(50, 40) // 7 % 6},
    ),
    "GroupedMatMul": Case(
        "y = GroupedMatMul(x, w, i)",
        {"x": (40, 64)},
        {"w": (3, 64, 48), "i": np.arange(40)[:, None] % 3},
    ),
    "gradient of filters": gradient("Conv(x, w)", "w", (2, 16, 11, 13), {"w": (16, 32, 3, 3)}),
    "gradient of an image": gradient(
        f"Conv<{PADS}>(x, w)", "x", (2, 16, 13, 15), {"w": (16, 32, 3, 3)}
    ),
    "gradient of a pool": gradient(
        f"AveragePool<kernel_shape = [3, 3], {PADS}>(x)", "x", IMAGE, {}
    ),
    "chain": Case("p = Mul(x, w) y = Add(p, z)", {"x": (9, 130), "z": (9, 130)}, {"w": (130,)}),
}


def attention(queries, keys, size, attributes="is_causal = 0"):
    shapes = {"q": (1, 2, queries, size), "k": (1, 2, keys, size)}
    body = f"y = Attention<{attributes}>(q, k, v)"
    return Case(body, {"v": shapes["k"]}, plain=shapes, units=64)


ATTENTIONS = {
    "attention": attention(150, 200, 64),
    "causal attention": attention(160, 160, 128, "is_causal = 1"),
    "attention of one query": attention(1, 300, 64),
    "attention of an odd size": attention(20, 20, 22, "is_causal = 1"),
}

NORM = {"s": (200,), "b": (200,)}
#: Their bound is how far the result moves if the operands are off.
FUNCTIONS = {
    **{name: unary(name) for name in ["Exp", "Log", "Sqrt", "Reciprocal", "Tanh", "Sigmoid"]},
    **{name: unary(name) for name in ["Erf", "Relu", "LeakyRelu", "Softsign"]},
    **{name: unary(name, cancels=True) for name in ["Gelu", 'Gelu<approximate = "tanh">']},
    **{name: unary(name) for name in ["Softplus", "Elu", "Mish", "HardSwish", "Sinh", "Atan"]},
    "SiLU": Case("s = Sigmoid(x) y = Mul(x, s)", {"x": (3, 333)}),
    "Div": Case("y = Div(x, z)", {"x": (3, 333), "z": (3, 333)}),
    "MaxPool": unary(f"MaxPool<kernel_shape = [3, 3], strides = [2, 2], {PADS}>", IMAGE),
    "ReduceMax": Case("y = ReduceMax(x, a)", {"x": (37, 500)}, {"a": ints([1])}),
    "TopK": Case("y, i = TopK(x, k)", {"x": (7, 900)}, {"k": ints([40])}),
    "RoPE": Case(
        "y = RotaryEmbedding(x, c, s)", {"x": (2, 3, 20, 64)}, {"c": (2, 20, 32), "s": (2, 20, 32)}
    ),
    "LSTM": Case(
        "y = LSTM<hidden_size = 32>(x, w, r)",
        {"x": (6, 3, 24)},
        {"w": (1, 128, 24), "r": (1, 128, 32)},
        units=256,
    ),
    "LinearAttention": Case(
        """y = LinearAttention<q_num_heads = 1, kv_num_heads = 1, update_rule = "linear",
                               scale = 1.0>(q, k, x)""",
        {"x": (1, 70, 64)},
        plain={"q": (1, 70, 64), "k": (1, 70, 64)},
        in_float64="""o = Einsum<equation = "bti,btj->btij">(k, x) a = Constant<value_int = 1>()
            s = CumSum(o, a) y = Einsum<equation = "bti,btij->btj">(q, s)""",
        units=256,
    ),
    "Softmax": unary("Softmax", (40, 150)),
    "Softmax of logits": unary("Softmax", (40, 150), decades=2),
    "Softmax of columns": unary("Softmax<axis = 0>", (40, 50), decades=2),
    "LogSoftmax": unary("LogSoftmax", (40, 150), cancels=True),
    "LayerNorm": Case("y = LayerNormalization(x, s, b)", {"x": (30, 200)}, NORM),
    "RMSNorm": Case("y = RMSNormalization(x, s)", {"x": (30, 200)}, {"s": (200,)}),
    "RMSNorm without an epsilon": Case(
        "y = RMSNormalization<epsilon = 0.0>(x, s)", {"x": (3, 5000)}, {"s": (5000,)}
    ),
    "InstanceNorm": Case(
        "y = InstanceNormalization(x, s, b)", {"x": IMAGE}, {"s": (32,), "b": (32,)}
    ),
}

LARGEST_DECADES = {np.float16: 2}


def as_type(arrays, dtype):
    """The scales of a Resize are float32 in any model."""
    return {
        name: array if array.dtype == np.int64 or array.shape == (4,) else array.astype(dtype)
        for name, array in arrays.items()
    }


def magnitudes(arrays):
    return {
        name: np.abs(np.nan_to_num(array, posinf=0, neginf=0)) for name, array in arrays.items()
    }


class Trial:
    """One case in one type, with its session and that of float64."""

    def __init__(self, name, case, device, dtype=np.float32, options=None):
        self.case = case
        self.dtype = dtype
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self.constants = self.rounded(
            {
                name: self.random.normal(0, 0.1, given) if isinstance(given, tuple) else given
                for name, given in case.constants.items()
            }
        )
        shapes = case.hard | case.plain
        self.like = {name: np.zeros(shape) for name, shape in shapes.items()}
        model = self.model(self.constants, dtype).SerializeToString()
        options = options or {}
        providers = [("CUDAExecutionProvider", {"use_tf32": options.pop("use_tf32", False)})]
        self.session = tenon.InferenceSession(
            model, tenon.SessionOptions(2, **options), providers, device=device
        )
        self.exact = self.reference(self.constants)

    def rounded(self, arrays):
        return as_type(as_type(arrays, self.dtype), np.float64)

    def model(self, constants, dtype):
        inputs = as_type(self.like, dtype)
        body = (self.case.in_float64 if dtype == np.float64 else "") or self.case.body
        model = make_model(body, inputs, as_type(constants, dtype), opset=29)
        model.opset_import.add(domain="ai.onnx.preview.training", version=1)
        return model

    def reference(self, constants):
        session = load(self.model(constants, np.float64), optimize=False)
        return lambda feed: session.run(None, feed)[0]

    def feeds(self):
        decades = min(self.case.decades, LARGEST_DECADES.get(self.dtype, 30))
        for pattern in PATTERNS:
            feed = {n: hard(self.random, s, pattern, decades) for n, s in self.case.hard.items()}
            feed |= {name: self.random.normal(0, 1, s) for name, s in self.case.plain.items()}
            yield pattern, self.rounded(feed)
            if pattern in ("mixed", "spikes", "sparse"):
                name = next(iter(self.case.hard))
                feed[name] = with_special(self.random, feed[name])
                yield f"{pattern}, not all finite", self.rounded(feed)

    def check(self, bound_of, unit=None):
        """`bound_of(feed, expected, error)` is for operands with that relative error."""
        limits = ml_dtypes.finfo(self.dtype)
        error = unit or self.case.units * 2.0**-24
        floor = 256 * float(limits.smallest_subnormal)
        for label, feed in self.feeds():
            found = self.session.run(None, as_type(feed, self.dtype))[0]
            expected = self.exact(feed)
            with np.errstate(all="ignore"):
                bound = bound_of(feed, expected, error) + floor
            assert_each_within(found, expected, bound, self.dtype, label)

    def check_sums(self, unit=None):
        places = {name: self.constants[name] for name in self.constants.keys() & {"grid"}}
        of_magnitudes = self.reference(magnitudes(self.constants) | places)

        def bound_of(feed, _expected, error):
            hard_part = magnitudes({name: feed[name] for name in self.case.hard})
            return error * of_magnitudes(feed | hard_part)

        self.check(bound_of, unit)

    def check_function(self):
        def bound_of(feed, expected, error):
            moves = [error * np.abs(expected)]
            for _ in range(8):
                shaken = {
                    name: array * (1 + error * self.random.choice([-1, 1], array.shape))
                    for name, array in feed.items()
                }
                moves.append(np.nan_to_num(np.abs(self.exact(shaken) - expected)))
            if self.case.cancels:
                moves.append(error * (np.abs(feed["x"]) + ("Softmax" in self.case.body)))
            if "b" in self.constants:
                moves.append(np.full(expected.shape, error * np.abs(self.constants["b"]).max()))
            return np.max(moves, 0)

        self.check(bound_of)


@pytest.mark.parametrize("groups", [1, 4, 32])
@pytest.mark.parametrize("height", [3, 19])
@pytest.mark.parametrize("order", [[0, 3, 1, 2], [0, 3, 2, 1]])
def test_a_group_norm_of_a_channels_last_image(target, order, height, groups):
    body = f"""t = Transpose<perm = {order}>(x)
               y = GroupNormalization<num_groups = {groups}>(t, s, b)"""
    case = Case(body, {"x": (2, height, 17, 32)}, {"s": (32,), "b": (32,)})
    Trial("GroupNorm", case, target).check_function()


@pytest.mark.parametrize("name", SUMS | ATTENTIONS)
def test_sums(target, name):
    Trial(name, (SUMS | ATTENTIONS)[name], target).check_sums()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(target, name):
    Trial(name, FUNCTIONS[name], target).check_function()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", SUMS | ATTENTIONS)
def test_sums_in_half_types(device, name, dtype):
    trial = Trial(name, (SUMS | ATTENTIONS)[name], device, dtype)
    trial.check_sums(2 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("name", SUMS | ATTENTIONS)
def test_sums_in_tf32(gpu, name):
    Trial(name, (SUMS | ATTENTIONS)[name], gpu, options={"use_tf32": True}).check_sums(2.0**-7)


@pytest.mark.parametrize("card", ["sm_75", "sm_80"])
@pytest.mark.parametrize("name", ["GEMM", "Gemm", "two activations", "strided", "causal attention"])
def test_bfloat16_on_the_kernels_of_older_cards(gpu, card, name, monkeypatch):
    monkeypatch.setenv("TENON_GPU_ISA", card)
    Trial(name, (SUMS | ATTENTIONS)[name], gpu, ml_dtypes.bfloat16).check_sums(2.0**-6)


@pytest.mark.parametrize("name", ["matrix by vector", "few rows", "GEMM", "strided"])
def test_products_on_each_extension(extensions, name, monkeypatch):
    monkeypatch.setenv("TENON_AMX_FLOAT32", "1")
    large = {"strided": conv((2, 64, 40, 40), (64, 64, 3, 3), f"strides = [2, 2], {PADS}")}
    case = large.get(name, SUMS[name])
    Trial(name, case, "cpu").check_sums()
    Trial(name, case, "cpu", options={"use_bfloat16": True}).check_sums(2.0**-7)


@pytest.mark.parametrize("rows", [1, 4, 40])
@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights(target, rows, bits):
    random = np.random.default_rng(rows + bits)
    codes = random.integers(0, 2**bits, (48, 256), np.uint8)
    scales = random.uniform(0.001, 0.01, (48, 8)).astype(np.float32)
    weights = ((codes - 2.0 ** (bits - 1)) * scales.repeat(32, 1)).T
    packed = codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
    body = (
        f"y = com.microsoft.MatMulNBits<K = 256, N = 48, bits = {bits}, block_size = 32>(x, w, s)"
    )
    constants = {"w": packed.reshape(48, 8, -1), "s": scales}
    model = make_model(body, {"x": np.zeros((rows, 256), np.float32)}, constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    session = load(model, target)
    for pattern in PATTERNS:
        x = hard(random, (rows, 256), pattern).astype(np.float32)
        x = with_special(random, x) if pattern == "spikes" else x
        with np.errstate(all="ignore"):
            expected = (x[:, :, None] * weights).sum(1)
        bound = 32 * 2.0**-24 * magnitudes({"x": x})["x"] @ np.abs(weights) + 1e-42
        assert_each_within(session.run(None, {"x": x})[0], expected, bound, np.float32, pattern)
