"""Seeded random graphs. They cross views, layouts, fusions, stages and the memory plan.

Those of the basic operators are checked against NumPy, and those of all the operators against the
reference kernels.
"""

import numpy as np
import pytest

from graphs import assert_close, floats, ints, load, make_model
from sketches import STEPS, Sketch


class RandomGraph:
    """Grows a graph, and computes each value in float64 as it goes."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lines = []
        self.inputs = {}
        self.constants = {}
        self.values = {}
        # Now and then an axis is empty.
        sizes = self.random.choice([0, 1, 2, 3, 4, 6, 17], 4, p=[0.01, 0.19, *[0.16] * 5])
        first = self.operand(sizes[: self.random.integers(1, 5)], constant=False)
        self.values[first] = self.inputs[first].astype(np.float64)

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        return name

    def operand(self, shape, constant=None):
        array = floats(self.random.standard_normal(shape))
        if self.random.random() < 0.5 if constant is None else constant:
            return self.constant(array)
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def value_of(self, name):
        return (self.inputs | self.constants | self.values)[name].astype(np.float64)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def grow(self):
        name = self.pick(list(self.values)[-3:])
        x = self.values[name]
        steps = [self.unary, self.binary, self.binary, self.reshape, self.expand]
        if x.ndim > 0:
            steps += [self.transpose, self.slice, self.concat, self.matmul, self.sum]
        if x.ndim > 0 and x.size > 0:
            steps += [self.gather, self.softmax]
        if x.ndim > 2 and x.size > 0:
            steps += [self.convolve]
        text, result = self.pick(steps)(name, x)
        self.values[f"v{len(self.values)}"] = np.asarray(result)
        self.lines.append(f"{list(self.values)[-1]} = {text}")

    def axis_of(self, x):
        return int(self.random.integers(-x.ndim, x.ndim))

    def unary(self, name, x):
        operator, function = self.pick([("Tanh", np.tanh), ("Neg", np.negative), ("Abs", np.abs)])
        return f"{operator}({name})", function(x)

    def binary(self, name, x):
        twins = [other for other, value in self.values.items() if value.shape == x.shape]
        shape = [self.pick([size, size, 1]) for size in x.shape][self.pick([0, 0, 1]) :]
        other = self.pick(twins) if self.random.random() < 0.4 else self.operand(shape)
        operator, function = self.pick([("Add", np.add), ("Mul", np.multiply), ("Max", np.maximum)])
        return f"{operator}({other}, {name})", function(self.value_of(other), x)

    def reshape(self, name, x):
        shape = list(x.shape)
        if len(shape) > 1 and self.random.random() < 0.5:
            axis = self.random.integers(len(shape) - 1)
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        elif 0 < len(shape) < 5:
            axis = self.random.integers(len(shape))
            factor = self.pick([f for f in (1, 2, 3) if shape[axis] % f == 0])
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        return f"Reshape<allowzero = 1>({name}, {self.constant(ints(shape))})", x.reshape(shape)

    def expand(self, name, x):
        shape = [3 if size == 1 and x.size < 500 else size for size in x.shape]
        self.lines.append(f"like{len(self.values)} = Shape({self.operand(shape)})")
        return f"Expand({name}, like{len(self.values)})", np.broadcast_to(x, shape)

    def transpose(self, name, x):
        order = self.random.permutation(x.ndim).tolist()
        return f"Transpose<perm = {order}>({name})", x.transpose(order)

    def slice(self, name, x):
        axis = self.axis_of(x)
        start, end, step = self.pick(
            [(1, 99, 1), (0, 99, 2), (-1, -99, -1), (99, 0, -2), (-2, 99, 1)]
        )
        bounds = ", ".join(self.constant(ints([n])) for n in (start, end, axis, step))
        return f"Slice({name}, {bounds})", x.take(np.arange(x.shape[axis])[start:end:step], axis)

    def concat(self, name, x):
        axis = self.axis_of(x)
        shape = list(x.shape)
        shape[axis] = self.pick([0, 1, 2])
        other = self.operand(shape)
        return f"Concat<axis = {axis}>({name}, {other})", np.concatenate(
            [x, self.value_of(other)], axis
        )

    def gather(self, name, x):
        axis = self.axis_of(x)
        indices = ints(self.random.integers(-x.shape[axis], x.shape[axis], self.pick([(), (3,)])))
        return f"Gather<axis = {axis}>({name}, {self.constant(indices)})", x.take(indices, axis)

    def matmul(self, name, x):
        other = self.operand((x.shape[-1], self.pick([1, 4, 17])))
        return f"MatMul({name}, {other})", x @ self.value_of(other)

    def convolve(self, name, x):
        other = self.operand((4, x.shape[1], *[1] * (x.ndim - 2)))
        filters = self.value_of(other).reshape(4, -1)
        return f"Conv({name}, {other})", np.einsum("fc,nc...->nf...", filters, x)

    def sum(self, name, x):
        axes = sorted({self.axis_of(x) % x.ndim for _ in range(2)})
        keep = self.pick([0, 1])
        text = f"ReduceSum<keepdims = {keep}>({name}, {self.constant(ints(axes))})"
        return text, x.sum(tuple(axes), keepdims=bool(keep))

    def softmax(self, name, x):
        axis = self.axis_of(x)
        weights = np.exp(x - x.max(axis, keepdims=True))
        return f"Softmax<axis = {axis}>({name})", weights / weights.sum(axis, keepdims=True)


@pytest.mark.parametrize("seed", range(300))
def test_random_graph(seed, device):
    graph = RandomGraph(seed)
    for _ in range(10):
        graph.grow()
    outputs = [list(graph.values)[index] for index in (-1, -2, -5)]
    shapes = ["fixed", "free", "unknown"][seed % 3]
    body = "\n".join(graph.lines)
    model = make_model(body, graph.inputs, graph.constants, " ".join(outputs), shapes=shapes)
    for optimize in (True, False):
        results = load(model, device, optimize).run(None, graph.inputs)
        for name, found in zip(outputs, results, strict=True):
            assert_close(found, graph.values[name], tolerance=1e-4)


def check_sketch(sketch, device):
    """The graph, rewritten or not, gives what its nodes gave one by one in float64."""
    outputs = [*sketch.results[1:-1:3], sketch.results[-1]]
    model = sketch.model(outputs, sketch.pick("fixed", "free", "unknown"))
    results = {
        (optimize, threads): load(model, device, optimize, threads).run(None, sketch.inputs)
        for optimize, threads in [(True, 3), (True, 1), (False, 1)]
    }
    text = "\n".join(sketch.lines)
    tolerance = 1e-4 if sketch.dtype == np.float32 else 2e-2
    for found in results.values():
        for array, value in zip(found, outputs, strict=True):
            assert array.shape == value.array.shape, text
            np.testing.assert_allclose(array, value.array, tolerance, tolerance, err_msg=text)
    for shared, alone in zip(results[True, 3], results[True, 1], strict=True):
        np.testing.assert_array_equal(shared, alone)


@pytest.mark.parametrize(("dtype", "seeds"), [(np.float32, 8), (np.float16, 3)])
@pytest.mark.parametrize("name", STEPS)
def test_random_shapes_and_attributes(name, dtype, seeds, target):
    for seed in range(seeds):
        sketch = Sketch([seed, *name.encode()], dtype)
        sketch.start(*STEPS[name][1:])
        sketch.grow(name)
        check_sketch(sketch, target)


@pytest.mark.parametrize("seed", range(200))
def test_random_graph_of_all_operators(seed, device):
    sketch = Sketch(seed)
    sketch.start(ranks=(0, 1, 2, 3, 3, 4, 4, 4, 5), empty=True)
    for _ in range(7):
        sketch.grow()
    check_sketch(sketch, device)
