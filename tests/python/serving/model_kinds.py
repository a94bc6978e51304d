"""One small model for each part of the runtime that a service may use.

Each takes any number of rows along the first axis of its input `x`. Its weights grow with `width`.
"""

import pickle

import numpy as np
import onnx
from onnx import helper

from graphs import floats, ints, make_model, normal
from lone_node import LoneNode, tensor

ROWS = 96
KINDS = {}


def kind(function):
    KINDS[function.__name__] = function
    return function


def batched(body, x, constants=None, outputs="y"):
    model = make_model(body, {"x": x}, constants, outputs, 21, "batch")
    model.opset_import.extend(
        [helper.make_opsetid("com.microsoft", 1), helper.make_opsetid("ai.onnx.ml", 4)]
    )
    return model, {"x": x}


def weights(*shape):
    return normal(*shape) / floats(np.sqrt(shape[-1]))


def codes(dtype, *shape):
    return (40 * normal(*shape)).astype(np.int64).astype(dtype)


@kind
def encoder(width=64):
    body = """e = Gather(table, x) q = MatMul(e, wq) k = MatMul(e, wk)
        t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) a = MatMul(p, e)
        r = Add(a, e) n = LayerNormalization(r, gain) h = MatMul(n, up) g = Gelu(h)
        y = MatMul(g, down)"""
    constants = {name: weights(width, width) for name in ("wq", "wk", "up", "down")}
    constants |= {"table": normal(256, width), "gain": normal(width)}
    return batched(body, codes(np.uint8, ROWS, 12).astype(np.int64), constants)


@kind
def convolutions(width=64):
    body = """c = Conv<pads=[1,1,1,1]>(x, first) n = BatchNormalization(c, s, b, b, s) r = Relu(n)
        w = Conv<pads=[1,1,1,1]>(r, second) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(w)
        d = Conv<group=WIDTH>(p, third) y = GlobalAveragePool(d)"""
    width //= 2
    constants = {
        "first": weights(width, 3, 3, 3),
        "second": weights(width, width, 3, 3),
        "third": weights(width, 1, 3, 3),
        "s": 1 + np.abs(normal(width)),
        "b": normal(width),
    }
    return batched(body.replace("WIDTH", str(width)), normal(ROWS, 3, 8, 8), constants)


def products_in(dtype, width):
    body = "h = MatMul(x, w) t = Tanh(h) p = Gemm<transB=1>(t, v) y = Softmax(p)"
    constants = {name: weights(width, width).astype(dtype) for name in "wv"}
    return batched(body, normal(ROWS, width).astype(dtype), constants)


@kind
def halves(width=64):
    return products_in(np.float16, width)


@kind
def doubles(width=64):
    return products_in(np.float64, width)


@kind
def quantized(width=64):
    size = 2 * width
    body = f"""q, scale, zero = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, zero)
        f = Cast<to=1>(i) h = Mul(f, scale)
        y = com.microsoft.MatMulNBits<K={size}, N={size}, bits=4, block_size=32>(h, b, s)"""
    constants = {
        "w": codes(np.int8, size, size),
        "b": codes(np.uint8, size, size // 32, 16),
        "s": normal(size * size // 32),
    }
    return batched(body, normal(ROWS, size), constants)


@kind
def recurrent(width=64):
    body = f"t = Transpose<perm=[1,0,2]>(x) y = LSTM<hidden_size={width}>(t, w, r)"
    constants = {"w": weights(1, 4 * width, 16), "r": weights(1, 4 * width, width)}
    return batched(body, normal(ROWS, 4, 16), constants)


@kind
def control_flow(width=64):
    body = f"""m = ReduceMax<keepdims=0>(x) positive = Greater(m, zero)
        y = Loop(rounds, "", x) <body = b (int64 i, bool c, float[?,{width}] h) => (bool d, n) {{
            d = Identity(c)
            n = If(positive) <then_branch = yes () => (a) {{ p = MatMul(h, w) a = Tanh(p) }},
                              else_branch = no () => (b) {{ b = MatMul(h, v) }}>
        }}>"""
    constants = {name: weights(width, width) for name in "wv"}
    return batched(body, normal(ROWS, width), constants | {"rounds": ints(3), "zero": floats(0)})


@kind
def selections():
    body = """positive = Greater(x, zero) where = NonZero(positive) top, best = TopK(x, k)
        distinct = Unique(best) u = Unsqueeze(x, last) spectrum = DFT(u) sums = CumSum(x, one)
        parts = SplitToSequence(top) y = ConcatFromSequence<axis=0>(parts)"""
    constants = {"zero": floats(0), "k": ints([5]), "last": ints([-1]), "one": ints(1)}
    return batched(body, normal(ROWS, 256), constants, "y where distinct spectrum sums")


@kind
def forest():
    """Its attributes are tensors that are large enough to be read from the file in place."""
    count = 1100
    stumps = np.arange(count)
    node = LoneNode(
        "TreeEnsemble",
        opset=5,
        n_targets=2,
        tree_roots=stumps,
        nodes_featureids=stumps % 8,
        nodes_modes=tensor(stumps % 4, np.uint8),
        nodes_splits=tensor(normal(count), np.float32),
        nodes_trueleafs=np.ones_like(stumps),
        nodes_falseleafs=np.ones_like(stumps),
        nodes_truenodeids=2 * stumps,
        nodes_falsenodeids=2 * stumps + 1,
        leaf_targetids=np.arange(2 * count) % 2,
        leaf_weights=tensor(normal(2 * count), np.float32),
    )
    x = normal(ROWS, 8)
    return node.model(x), node.feed([x])


@kind
def lookup():
    keys = np.arange(2000)
    node = LoneNode(
        "LabelEncoder",
        opset=4,
        keys_tensor=tensor(keys, np.int64),
        values_tensor=tensor(normal(keys.size), np.float32),
        default_tensor=tensor([0], np.float32),
    )
    x = codes(np.int64, ROWS, 8)
    return node.model(x), node.feed([x])


@kind
def text():
    body = """lower = StringNormalizer<case_change_action="LOWER">(x) words, n = StringSplit(lower)
        y = RegexFullMatch<pattern="[a-z]*[0-4]+">(words) twice = StringConcat(words, words)"""
    x = np.array([f"Row{row} OF {row * 7} Texts" for row in range(ROWS)], object)
    return batched(body, x, outputs="y twice")


#: Those that take a width.
WITH_WEIGHTS = [name for name, function in KINDS.items() if function.__defaults__]


def save(folder, model, feed, name="model"):
    """The path of the model, with its feed beside it for probes.py."""
    path = folder / f"{name}.onnx"
    onnx.save(model, path)
    path.with_suffix(".feed").write_bytes(pickle.dumps(feed))
    return path


def network_to_train(width=64):
    body = "h = MatMul(x, w) a = Gelu(h) n = LayerNormalization(a, gain) y = MatMul(n, v)"
    constants = {"w": weights(width, width), "v": weights(width, 10), "gain": normal(width)}
    model, feed = batched(body, normal(4 * ROWS, width), constants)
    return model, feed | {"target": np.arange(4 * ROWS) % 10}
