"""Steps of arithmetic, reduction, indexing and control flow."""

import numpy as np

from sketches.sketch import Code, step

WITH_AXES = range(1, 6)
MATRICES = range(2, 6)


@step()
def function(g, x):
    names = (
        "Abs Asinh Atan Cos Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Selu Sigmoid"
    )
    more = "Sin Softplus Softsign Swish Tanh Celu Cosh Sinh Exp Expm1 Identity Dropout"
    return g.node(g.pick(*names.split(), *more.split()), x)


@step()
def function_of_a_fraction(g, x):
    fraction = g.node("Add", g.node("Mul", g.node("Tanh", x), g.scalar(0.3)), g.scalar(0.5))
    return g.node(
        g.pick("Acos", "Asin", "Atanh", "Log", "Log1p", "Reciprocal", "Sqrt", "Tan"), fraction
    )


@step()
def arithmetic(g, x):
    twins = [value for value in g.results if value.shape == x.shape]
    other = g.pick(g.pick(*twins), g.operand(*g.broadcastable(x.shape)))
    name = g.pick("Add", "Sub", "Mul", "Max", "Min", "Mean", "Sum")
    return g.node(name, *g.pick((x, other), (other, x)))


@step()
def bounds(g, x):
    sloped = g.node("PRelu", x, g.operand(*g.broadcastable(x.shape)))
    return g.node("Clip", g.pick(x, sloped), g.maybe(g.scalar(-0.5)), g.maybe(g.scalar(1)))


@step()
def steps_of_an_operand(g, x):
    other = g.operand(*g.broadcastable(x.shape), scale=3)
    if g.flag():
        return g.node("Add", x, g.node("Mod", other, g.scalar(g.pick(-1.5, 2)), fmod=g.flag()))
    name = g.pick("Floor", "Ceil", "Round", "Sign", "Shrink", "ThresholdedRelu")
    return g.node("Mul", x, g.node(name, other))


@step()
def bits_and_logic(g, x):
    dtype = g.pick(np.uint8, np.int32, np.int64)
    a, b = (g.ints(g.random.integers(0, 7, g.broadcastable(x.shape)), dtype) for _ in range(2))
    name = g.pick("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift", "Mod")
    mixed = g.node(name, a, b, direction=g.pick("LEFT", "RIGHT") if name == "BitShift" else None)
    first = g.node(g.pick("Less", "Equal", "GreaterOrEqual"), mixed, b)
    second = g.node("Greater", g.operand(*g.broadcastable(x.shape)), g.scalar(0))
    return g.node(
        "Where", g.node(g.pick("And", "Or", "Xor"), first, second), x, g.node("CastLike", a, x)
    )


def some_axes(g, x):
    return [axis - g.flag() * x.rank for axis in range(x.rank) if g.flag()]


@step()
def total(g, x):
    name = g.pick("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare")
    return g.node(
        name, x, g.ints(some_axes(g, x)), keepdims=g.flag(), noop_with_empty_axes=g.flag()
    )


@step(empty=False)
def summary(g, x):
    name = g.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp", "ReduceProd")
    x = g.node("Cos", x) if name == "ReduceProd" else x
    return g.node(name, x, g.maybe(g.ints(some_axes(g, x))), keepdims=g.flag())


@step(WITH_AXES)
def running_total(g, x):
    name = g.pick("CumSum", "CumProd", "LogCumSumExp")
    if name == "LogCumSumExp":
        return g.node(name, x, axis=g.axis(x))
    x = g.node("Cos", x) if name == "CumProd" else x
    return g.node(name, x, g.ints(g.axis(x)), exclusive=g.flag(), reverse=g.flag())


@step(WITH_AXES)
def top_k(g, x):
    axis = g.axis(x)
    k = g.ints([g.number(min(1, x.shape[axis]), x.shape[axis])])
    if g.flag():
        return g.nodes(2, "TopK", x, k, axis=axis, largest=g.flag())[0]
    indices = g.nodes(2, "TopK", g.operand(*x.shape), k, axis=axis, largest=g.flag())[1]
    return g.node("GatherElements", x, indices, axis=axis)


@step(WITH_AXES, empty=False)
def best(g, x):
    axis = g.axis(x)
    scores = g.node("Round", g.operand(*x.shape))
    if g.flag():
        return g.node("Mul", x, g.node("Hardmax", scores, axis=axis))
    indices = g.node(g.pick("ArgMax", "ArgMin"), scores, axis=axis, select_last_index=g.flag())
    return g.node("GatherElements", x, indices, axis=axis)


@step(WITH_AXES)
def transpose(g, x):
    return g.node("Transpose", x, perm=g.maybe(g.random.permutation(x.rank).tolist()))


@step()
def regroup(g, x):
    if g.flag():
        return g.node("Flatten", x, axis=g.number(0, x.rank))
    wider = g.node("Unsqueeze", x, g.ints([g.number(0, x.rank)]))
    shape = [g.pick(1, 3) if size == 1 else size for size in wider.shape]
    return g.node("Expand", wider, g.node("Shape", g.operand(*shape)))


@step(WITH_AXES)
def cut_and_join(g, x):
    axis = g.axis(x)
    if g.flag():
        cut = g.pick((1, 99, 1), (0, 99, 2), (-1, -99, -1), (-2, 99, 1))
        return g.node("Slice", x, *(g.ints([n]) for n in (cut[0], cut[1], axis, cut[2])))
    first = g.number(0, x.shape[axis])
    parts = g.nodes(2, "Split", x, g.ints([first, x.shape[axis] - first]), axis=axis)
    return g.node("Concat", *reversed(parts), axis=axis)


@step(WITH_AXES)
def pad(g, x):
    mode = g.pick("constant", "reflect", "edge", "wrap") if x.array.size else "constant"
    axes = some_axes(g, x)[:2] or [0]
    amounts = [g.number(-1 if x.shape[axis] > 2 else 0, 4) for axis in axes * 2]
    return g.node("Pad", x, g.ints(amounts), g.maybe(g.scalar(0.5)), g.ints(axes), mode=mode)


@step()
def tile(g, x):
    return g.node("Tile", x, g.ints([g.pick(1, 1, 1, 2, 3) for _ in x.shape]))


@step(MATRICES)
def triangle(g, x):
    kept = g.node("Trilu", x, g.maybe(g.ints(g.number(-3, 3))), upper=g.flag())
    return g.node("Add", kept, g.node("EyeLike", g.operand(*x.shape[-2:]), k=g.number(-2, 2)))


@step(WITH_AXES)
def one_hot(g, x):
    axis = g.axis(x)
    shape = x.shape
    depth = shape.pop(axis)
    indices = g.ints(g.random.integers(-depth - 1, depth + 1, shape))
    return g.node("Mul", x, g.node("OneHot", indices, g.ints(depth), g.operand(2), axis=axis))


@step(MATRICES)
def reverse_sequence(g, x):
    time = g.flag()
    lengths = g.ints(g.numbers(0, x.shape[time], x.shape[1 - time]))
    return g.node("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def reduction(g):
    return g.pick("none", "add", "mul", "max", "min", "mean")


@step(WITH_AXES, empty=False)
def scatter_elements(g, x):
    axis = g.axis(x)
    shape = [g.number(1, size) for size in x.shape]
    shape[axis] = g.number(0, 4)
    stored = g.broadcastable(shape)
    indices = g.ints(g.random.integers(-x.shape[axis], x.shape[axis], stored), g.pick("i4", "i8"))
    indices = g.node("Expand", indices, g.ints(shape))
    return g.node(
        "ScatterElements", x, indices, g.operand(*shape), axis=axis, reduction=reduction(g)
    )


@step(WITH_AXES, empty=False)
def index_by_tuples(g, x):
    length = g.number(1, x.rank)
    leading = g.pick([], [3], [2, 2], [0])
    indices = g.ints(g.random.integers(0, x.shape[:length], [*leading, length]))
    picked = g.node("GatherND", x, indices)
    if g.flag():
        return picked
    return g.node("ScatterND", x, indices, g.node("Cos", picked), reduction=reduction(g))


@step(WITH_AXES)
def select_by_data(g, x):
    axis = g.axis(x)
    way = g.number(0, 2)
    if way == 0:
        return g.node("Compress", x, g.given(g.random.random(x.shape[axis]) < 0.7), axis=axis)
    if way == 1:
        found = g.node("NonZero", g.node("Relu", g.operand(*x.shape)))
        return g.node("GatherND", x, g.node("Transpose", found))
    labels = g.ints(g.numbers(0, 5, x.shape[axis]))
    return g.node("Gather", x, g.nodes(2, "Unique", labels, sorted=g.flag())[1], axis=axis)


@step(WITH_AXES)
def einsum(g, x):
    sizes = dict(zip("abcde", x.shape, strict=False))
    own = "".join(sizes)
    sizes["z"] = g.pick(1, 5)
    other = "".join(letter for letter in g.random.permutation(list(sizes)) if g.flag())
    result = "".join(c for c in g.random.permutation(sorted({*own, *other})) if g.number(0, 3))
    return g.node(
        "Einsum", x, g.operand(*map(sizes.get, other)), equation=f"{own},{other}->{result}"
    )


@step(MATRICES)
def determinant(g, x):
    narrow = g.node("MatMul", g.operand(3, x.shape[-2], scale=0.3), x)
    square = g.node("Tanh", g.node("MatMul", narrow, g.operand(x.shape[-1], 3, scale=0.3)))
    # That is singular if x has a short axis, and its determinant is then rounding noise. A
    # permutation that outweighs it makes it regular, and calls for pivoting.
    permutation = g.given(np.eye(3)[[1, 2, 0]], 0.5)
    return g.node("Det", g.node("Add", g.node("Mul", square, g.scalar(0.3)), permutation))


@step(MATRICES, empty=False)
def loss(g, x):
    targets = g.random.integers(0, x.shape[1], [x.shape[0], *x.shape[2:]])
    targets.flat[1::3] = -1
    return g.node(
        g.pick("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"),
        *(x, g.ints(targets), g.maybe(g.uniform(0.5, 2, x.shape[1]))),
        ignore_index=-1,
        reduction=g.pick("none", "sum", "mean"),
    )


@step()
def branch(g, x):
    other = g.operand(*g.broadcastable(x.shape))
    then = Code(f"yes () => (a) {{ a = Add({x.name}, {other.name}) }}")
    otherwise = Code(f"no () => (b) {{ b = Tanh({x.name}) }}")
    return g.node(
        "If", g.given(np.array(g.flag(), bool), 0.5), then_branch=then, else_branch=otherwise
    )


@step()
def loop(g, x):
    other = g.operand(*g.broadcastable(x.shape))
    body = Code(f"""round (count, going, state) => (again, next, seen) {{
        again = Identity(going) sum = Add(state, {other.name})
        next = Sin(sum) seen = Neg(state) }}""")
    return g.pick(*g.nodes(2, "Loop", g.ints(g.number(1, 3)), None, x, body=body))


@step(WITH_AXES, empty=False)
def scan(g, x):
    axis = g.axis(x)
    shape = x.shape
    del shape[axis]
    body = Code("""round (state, item) => (next, seen) {
        sum = Add(state, item) next = Sin(sum) seen = Abs(sum) }""")
    results = g.nodes(
        *(2, "Scan", g.operand(*shape), x),
        body=body,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[g.flag()],
        scan_output_axes=[g.axis(x)],
    )
    return g.pick(*results)


@step(WITH_AXES, empty=False)
def through_a_sequence(g, x):
    axis = g.axis(x)
    body = Code(f"""yes () => (joined) {{
        parts = SplitToSequence<axis = {axis}>({x.name}) last = SequenceAt(parts, {g.ints(-1).name})
        more = SequenceInsert(parts, last)
        joined = ConcatFromSequence<axis = {g.axis(x)}>(more) }}""")
    otherwise = Code(f"no () => (same) {{ same = Identity({x.name}) }}")
    # A sketch keeps only tensors, so the sequences stay inside one node.
    return g.node("If", g.given(np.array(True)), then_branch=body, else_branch=otherwise)
