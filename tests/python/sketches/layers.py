"""Steps that are layers of networks: products, norms, recurrences, attention and quantisation."""

import numpy as np

from sketches.images import divisor, window
from sketches.sketch import step

WITH_AXES = range(1, 6)


@step(WITH_AXES)
def product(g, x):
    columns = g.pick(1, 4, 17)
    if g.flag():
        return g.node(
            "MatMul", x, g.operand(*g.broadcastable(x.shape[:-2]), x.shape[-1], columns, scale=0.4)
        )
    transposed = g.flag()
    weights = g.operand(*[x.shape[-1], columns][:: 1 - 2 * transposed], scale=0.4)
    bias = g.maybe(g.operand(*g.broadcastable([*x.shape[:-1], columns])))
    return g.node(
        "Gemm", x, weights, bias, transB=transposed, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 2.0)
    )


@step(WITH_AXES)
def softmax(g, x):
    return g.node(g.pick("Softmax", "LogSoftmax"), x, axis=g.axis(x))


@step(WITH_AXES)
def norm(g, x):
    axis = g.axis(x)
    scale = g.operand(*g.broadcastable(x.shape[axis:]))
    if g.flag():
        return g.node("RMSNormalization", x, scale, axis=axis, epsilon=0.125)
    return g.node(
        "LayerNormalization", x, scale, g.maybe(g.operand(*scale.shape)), axis=axis, epsilon=0.125
    )


@step(WITH_AXES, empty=False)
def norm_by_parts(g, x):
    axes = g.ints([g.pick(-1, -1, g.axis(x))])
    centered = g.node("Sub", x, g.node("ReduceMean", x, axes)) if g.flag() else x
    variance = g.node("ReduceMean", g.node("Pow", centered, g.scalar(2)), axes)
    result = g.node("Div", centered, g.node("Sqrt", g.node("Add", variance, g.scalar(0.125))))
    return g.node("Mul", result, g.operand(*g.broadcastable(x.shape)))


@step(range(2, 6))
def attention_by_parts(g, x):
    batch, keys = g.broadcastable(x.shape[:-2]), g.number(1, 9)
    scores = g.node("MatMul", x, g.operand(*batch, x.shape[-1], keys, scale=0.4))
    scores = g.node(g.pick("Mul", "Div"), scores, g.scalar(1.5)) if g.flag() else scores
    scores = (
        g.node("Add", scores, g.operand(*g.broadcastable(scores.shape))) if g.flag() else scores
    )
    weights = g.node("Softmax", scores, axis=g.pick(-1, -1, -2))
    return g.node("MatMul", weights, g.operand(*batch, keys, g.number(1, 5)))


@step([3], empty=False)
def recurrence(g, x):
    name, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = g.pick("forward", "reverse", "bidirectional")
    ways, hidden, layout = 1 + (direction == "bidirectional"), g.pick(1, 3, 17), g.flag()
    length, batch = x.shape[layout], x.shape[1 - layout]
    results = g.nodes(
        *(2, name, x),
        g.operand(ways, gates * hidden, x.shape[2], scale=0.3),
        g.operand(ways, gates * hidden, hidden, scale=0.2),
        g.maybe(g.operand(ways, 2 * gates * hidden)),
        g.maybe(g.ints(g.numbers(1, length, batch), np.int32)),
        g.maybe(g.operand(*([batch, ways] if layout else [ways, batch]), hidden)),
        hidden_size=hidden,
        direction=direction,
        layout=layout,
        linear_before_reset=g.flag() if name == "GRU" else None,
    )
    return g.pick(*results)


@step([4], empty=False)
def attention(g, x):
    batch, heads, queries, depth = x.shape
    key_heads, keys, past, value_depth = (
        divisor(g, heads),
        g.number(1, 9),
        g.pick(0, 0, 3),
        g.number(1, 5),
    )
    mask = g.operand(*g.broadcastable([batch, heads]), queries, past + keys)
    results = g.nodes(
        *(3 if past else 1, "Attention", x),
        g.operand(batch, key_heads, keys, depth),
        g.operand(batch, key_heads, keys, value_depth),
        g.pick(None, mask, g.node("Less", mask, g.scalar(1))),
        *(g.operand(batch, key_heads, past, size) for size in (depth, value_depth) if past),
        is_causal=g.flag(),
        softcap=g.maybe(2.0),
        left_window_size=g.maybe(2),
    )
    return results[0]


@step([4], empty=False)
def rotary(g, x):
    x = g.node("Tile", x, g.ints([1, 1, 1, 1 + x.shape[3] % 2]))
    half = g.number(1, x.shape[3] // 2)
    positions = g.maybe(g.ints(g.random.integers(0, 5, (x.shape[0], x.shape[2]))))
    shape = [5, half] if positions else [x.shape[0], x.shape[2], half]
    caches = g.operand(*shape), g.operand(*shape)
    return g.node(
        "RotaryEmbedding",
        x,
        *caches,
        positions,
        interleaved=g.flag(),
        rotary_embedding_dim=2 * half,
    )


@step([3, 4], empty=False)
def cache_update(g, x):
    shape = x.shape
    shape[-2] += 3
    starts = g.maybe(g.ints(g.numbers(0, 3, shape[0])))
    return g.node("TensorScatter", g.operand(*shape), x, starts, mode=g.pick("linear", "circular"))


@step([3], empty=False)
def causal_convolution(g, x):
    batch, channels, _ = x.shape
    taps = g.number(2, 4)
    results = g.nodes(
        *(2, "CausalConvWithState", x, g.operand(channels, 1, taps, scale=0.5)),
        g.maybe(g.operand(channels)),
        g.maybe(g.operand(batch, channels, taps - 1)),
        activation=g.pick("none", "silu"),
    )
    return g.pick(*results)


@step()
def gate(g, x):
    return g.node(g.pick("SwiGLU", "GeGLU"), x, g.operand(*x.shape))


def in_float32(g, values):
    """For inputs that may not be float64."""
    return g.node("Cast", values, to=1)


def scaled_down(g, whole, like):
    return g.node(
        "CastLike", g.node("Div", in_float32(g, whole), in_float32(g, g.scalar(2**15))), like
    )


@step(WITH_AXES)
def quantized_operand(g, x):
    axis = g.axis(x)
    shape = g.pick([], [x.shape[axis]])
    scale = in_float32(g, g.uniform(0.01, 0.1, *shape))
    zero = g.ints(g.random.integers(0, 99, shape), g.pick(np.uint8, np.int8, np.int16))
    whole = g.node("QuantizeLinear", in_float32(g, g.operand(*x.shape)), scale, zero, axis=axis)
    return g.node(
        "Add", x, g.node("CastLike", g.node("DequantizeLinear", whole, scale, zero, axis=axis), x)
    )


@step(range(2, 6))
def integer_product(g, x):
    depth = g.pick(1, 5, 70)
    left = g.given(g.random.integers(0, 256, (*x.shape[:-1], depth), np.uint8), 0)
    right = g.ints(g.random.integers(-128, 128, (depth, x.shape[-1])), np.int8)
    whole = g.node("MatMulInteger", left, right, g.maybe(g.ints(g.number(0, 255), np.uint8)))
    return g.node("Add", x, scaled_down(g, whole, x))


@step([2], empty=False)
def linear_model(g, x):
    features, targets = x.shape[1], g.number(1, 3)

    def numbers(count):
        return g.random.standard_normal(count).round(2).tolist()

    scaled = g.node("ai.onnx.ml.Scaler", x, offset=numbers(features), scale=numbers(features))
    result = g.node(
        *("ai.onnx.ml.LinearRegressor", scaled),
        coefficients=numbers(features * targets),
        intercepts=numbers(targets),
        targets=targets,
    )
    return g.node("CastLike", result, x)


@step(WITH_AXES)
def biased_gelu(g, x):
    return g.node(
        g.pick("com.microsoft.BiasGelu", "com.microsoft.FastGelu"), x, g.operand(x.shape[-1])
    )


@step([3], empty=False)
def skip_norm(g, x):
    name = g.pick("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
    operands = g.operand(*x.shape), g.operand(x.shape[-1]), g.maybe(g.operand(x.shape[-1]))
    return g.node(f"com.microsoft.{name}", x, *operands, epsilon=0.125)


@step([3], empty=False)
def multi_head_attention(g, x):
    batch, _, width = x.shape
    heads, keys = divisor(g, width), g.number(1, 9)
    operands = g.operand(batch, keys, width), g.operand(batch, keys, heads * g.number(1, 3))
    return g.node("com.microsoft.MultiHeadAttention", x, *operands, num_heads=heads)


@step([2], empty=False)
def grouped_product(g, x):
    groups, columns, transposed = g.number(1, 4), g.pick(1, 5, 33), g.flag()
    weights = g.operand(groups, *[x.shape[1], columns][:: 1 - 2 * transposed], scale=0.4)
    choices = g.ints(g.random.integers(0, groups, (x.shape[0], g.number(1, 2))))
    return g.node(
        "GroupedMatMul", x, weights, choices, g.maybe(g.operand(groups, columns)), transB=transposed
    )


@step([3], empty=False)
def linear_attention(g, x):
    batch, length, width = x.shape
    heads, value_depth = divisor(g, width), g.pick(1, 4, 17)
    key_heads, depth = divisor(g, heads), width // heads
    rule = g.pick("linear", "gated", "delta", "gated_delta")
    inputs = [
        x,
        g.operand(batch, length, key_heads * depth, scale=0.2),
        g.operand(batch, length, key_heads * value_depth),
        g.maybe(g.operand(batch, key_heads, depth, value_depth)),
        g.uniform(-1, 0, batch, length, key_heads * g.pick(1, depth)) if "gated" in rule else None,
        g.uniform(0, 1, batch, length, key_heads) if "delta" in rule else None,
    ]
    inputs = [value and in_float32(g, value) for value in inputs]
    results = g.nodes(
        2, "LinearAttention", *inputs, q_num_heads=heads, kv_num_heads=key_heads, update_rule=rule
    )
    return g.node("CastLike", g.pick(*results), x)


@step(WITH_AXES, empty=False)
def product_with_packed_weights(g, x):
    depth, columns, bits, block = x.shape[-1], g.pick(1, 5, 33), g.pick(4, 8), g.pick(16, 32)
    blocks = -(-depth // block)
    packed = g.ints(g.random.integers(0, 256, (columns, blocks, block * bits // 8)), np.uint8)
    scales = in_float32(g, g.uniform(0, 2**-bits, columns * blocks))
    result = g.node(
        "com.microsoft.MatMulNBits",
        in_float32(g, x),
        packed,
        scales,
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
    )
    return g.node("CastLike", result, x)


@step([3, 4], empty=False)
def integer_convolution(g, x):
    attributes = window(g, x)
    image = g.given(g.random.integers(0, 256, x.shape, np.uint8), 0)
    weights = g.ints(
        g.random.integers(-128, 128, (5, x.shape[1], *attributes["kernel_shape"])), np.int8
    )
    whole = g.node(
        "ConvInteger", image, weights, g.maybe(g.ints(g.number(0, 255), np.uint8)), **attributes
    )
    return scaled_down(g, whole, x)
