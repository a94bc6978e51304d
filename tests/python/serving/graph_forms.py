"""Graphs of about `count` nodes, in the forms that could make a load grow faster than its graph.

Each takes float32[2,4] inputs. It gives its model, and the first output that ones must lead to.
"""

import numpy as np
import onnx.parser

FORMS = {}
ONES = np.ones((2, 4), np.float32)
SHAPED = "float[rows,4]"
EYE = "float[4,4] eye = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}"
COMMON = f"{EYE}, float one = {{1}}, int64[1] zero = {{0}}, int64[1] unit = {{1}}"


def form(function):
    FORMS[function.__name__] = function
    return function


def parse(lines, outputs, inputs=("v0",), constants=(), functions=""):
    header = '<ir_version: 10, opset_import: ["" : 20, "local" : 1, "ai.onnx.ml" : 3]>'
    given = ", ".join(f"{SHAPED} {name}" for name in inputs)
    results = ", ".join(f"float[?,?] {name}" for name in outputs)
    known = ", ".join([COMMON, *constants])
    body = "\n".join(lines)
    return onnx.parser.parse_model(
        f"{header} test ({given}) => ({results}) <{known}> {{ {body} }} {functions}"
    )


def repeat(layer, count, **more):
    """In `layer`, $x is its input, $y its output, and $i its number. A node ends with a `;`."""
    layers = count // layer.count(";")
    text = layer.replace(";", "\n")
    lines = [
        text.replace("$x", f"v{i}").replace("$y", f"v{i + 1}").replace("$i", str(i))
        for i in range(layers)
    ]
    return parse(lines, [f"v{layers}"], **more)


@form
def elementwise_chain(count):
    return repeat("$y = Add($x, one);", count), ONES + count


@form
def product_chain(count):
    return repeat("a$i = MatMul($x, eye); $y = Relu(a$i);", count), ONES


@form
def scales_of_one_product(count):
    lines = ["v1 = MatMul(v0, eye)"] + [f"v{i + 1} = Mul(v{i}, one)" for i in range(1, count)]
    return parse(lines, [f"v{count}"]), ONES


@form
def own_weights(count):
    weights = [f"float[4] w{i} = {{{i}, {i}, {i}, {i}}}" for i in range(count)]
    return repeat("$y = Max($x, w$i);", count, constants=weights), ONES * (count - 1)


@form
def view_chain(count):
    return repeat("a$i = Transpose($x); b$i = Identity(a$i); $y = Transpose(b$i);", count), ONES


@form
def size_arithmetic(count):
    layer = "s$i = Shape($x); t$i = Mul(s$i, unit); r$i = Reshape($x, t$i); $y = Softmax(r$i);"
    return repeat(layer, count), ONES / 4


@form
def constant_chain(count):
    lines = ["c0 = Identity(one)"] + [f"c{i + 1} = Add(c{i}, one)" for i in range(count)]
    return parse([*lines, f"y = Add(v0, c{count})"], ["y"]), ONES + count + 1


@form
def reversed_order(count):
    lines = [f"v{i + 1} = Softmax(v{i})" for i in reversed(range(count))]
    return parse(lines, [f"v{count}"]), ONES / 4


@form
def wide_join(count):
    lines = [f"v{i + 1} = Softmax(v{i})" for i in range(count)]
    parts = ", ".join(f"v{i + 1}" for i in range(count))
    return parse([*lines, f"y = Concat<axis=0>({parts})"], ["y"]), np.tile(ONES / 4, (count, 1))


@form
def wide_sum(count):
    lines = [f"v{i + 1} = Softmax(v{i})" for i in range(count)]
    parts = ", ".join(f"v{i + 1}" for i in range(count))
    return parse([*lines, f"y = Sum({parts})"], ["y"]), ONES * count / 4


@form
def twins(count):
    lines = [f"t{i} = Relu(v0)\nv{i + 1} = Add(v{i}, t{i})" for i in range(count // 2)]
    return parse(lines, [f"v{count // 2}"]), ONES + count // 2


@form
def long_lives(count):
    """Like a U-Net. Every other block is freed early, which leaves the arena full of gaps."""
    depth = count // 2
    lines = [f"v{i + 1} = Softmax(v{i})" for i in range(depth)]
    order = [*range(0, depth, 2), *range(1, depth, 2)]
    lines += [f"v{depth + i + 1} = Min(v{depth + i}, v{skip})" for i, skip in enumerate(order)]
    return parse(lines, [f"v{2 * depth}"]), ONES / 4


@form
def many_inputs(count):
    inputs = ["v0", *(f"x{i}" for i in range(count))]
    return repeat("$y = Add($x, x$i);", count, inputs=inputs), ONES + count


@form
def many_outputs(count):
    lines = [f"v{i + 1} = Add(v{i}, one)" for i in range(count)]
    return parse(lines, [f"v{count - i}" for i in range(count)]), ONES + count


@form
def host_chain(count):
    layer = "s$i = SequenceConstruct($x); a$i = ConcatFromSequence<axis=0>(s$i); $y = Abs(a$i);"
    return repeat(layer, count), ONES


@form
def wide_host_node(count):
    lines = [f"v{i + 1} = Softmax(v{i})" for i in range(count)]
    parts = ", ".join(f"v{i + 1}" for i in range(count))
    lines += [f"s = SequenceConstruct({parts})", "y = ConcatFromSequence<axis=0>(s)"]
    return parse(lines, ["y"]), np.tile(ONES / 4, (count, 1))


@form
def branches(count):
    layer = """m$i = ReduceMin<keepdims=0>($x); c$i = Cast<to=9>(m$i);
        $y = If(c$i) <then_branch = t () => (float[?,4] p$i) { p$i = Abs($x); },
                      else_branch = e () => (float[?,4] q$i) { q$i = Neg($x); }>;"""
    return repeat(layer, count), ONES


@form
def one_large_loop_body(count):
    body = "\n".join(f"b{i + 1} = Add(b{i}, v0)" for i in range(count))
    loop = f"""y = Loop(two, "", v0) <body = b (int64 i, bool c, {SHAPED} b0) =>
        (bool d, {SHAPED} b{count}) {{ d = Identity(c) {body} }}>"""
    return parse([loop], ["y"], constants=["int64 two = {2}"]), ONES + 2 * count


@form
def function_calls(count):
    function = '<domain: "local", opset_import: ["" : 20]> step (a, b) => (c) { c = Add(a, b) }'
    return repeat("$y = local.step($x, one);", count, functions=function), ONES + count
