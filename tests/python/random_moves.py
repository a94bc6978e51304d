"""Random graphs of views, concats, pads and sums, for the fusion of plans."""

import numpy as np

from graphs import ints, load, load_on_reference_kernels, make_model


class RandomGraph:
    """Moves and sums of small integers, so that every result is exact."""

    def __init__(self, seed, least_size):
        self.random = np.random.default_rng(seed)
        self.lines = []
        self.constants = {}
        self.inputs = {}
        self.shapes = {}
        self.dtype = self.pick([np.float32, np.float16, np.int64])
        shape = [self.pick([1, 2, 3, 4, 6, 8, 16, 24]) for _ in range(self.pick([2, 3, 4]))]
        while np.prod(shape) < least_size:
            shape[self.pick(range(len(shape)))] *= 2
        self.given(shape)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def given(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.random.integers(-3, 4, shape).astype(self.dtype)
        self.shapes[name] = list(shape)
        return name

    def sizes(self, values):
        name = f"c{len(self.constants)}"
        self.constants[name] = ints(values)
        return name

    def add(self, shape, operator, *operands):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {operator}({', '.join(operands)})")
        self.shapes[name] = list(shape)
        return name

    def like(self, shape):
        known = [name for name, other in self.shapes.items() if other == shape]
        return self.pick(known) if known and self.pick([0, 1, 1]) else self.given(shape)

    def grow(self, x):
        shape = list(self.shapes[x])
        axis = self.pick(range(len(shape)))
        growing = ["concat", "concat", "pad", "tile"] if np.prod(shape) < 20000 else []
        kind = self.pick(["negate", "add", "bias", "transpose", "reshape", "slice", *growing])
        if kind == "negate":
            return self.add(shape, self.pick(["Neg", "Abs"]), x)
        if kind in ("add", "bias"):
            other = [size if kind == "add" or self.pick([0, 1]) else 1 for size in shape]
            return self.add(shape, self.pick(["Sub", "Max"]), x, self.like(other))
        if kind == "transpose":
            order = self.random.permutation(len(shape)).tolist()
            return self.add([shape[axis] for axis in order], f"Transpose<perm={order}>", x)
        if kind == "reshape":
            count = int(np.prod(shape))
            last = self.pick([size for size in range(1, 65) if count % size == 0])
            first = self.pick([size for size in range(1, 9) if count // last % size == 0])
            shape = [first, count // last // first, last]
            return self.add(shape, "Reshape", x, self.sizes(shape))
        if kind == "slice":
            step = self.pick([1, 1, 2, -1])
            start = self.pick([0, shape[axis] // 2]) if step > 0 else shape[axis] - 1
            shape[axis] = len(range(start, shape[axis] if step > 0 else -1, step))
            bounds = [[start], [10**6 * step], [axis], [step]]
            return self.add(shape, "Slice", x, *map(self.sizes, bounds))
        if kind == "concat":
            others = [
                [*shape[:axis], self.pick([shape[axis], 1, 8]), *shape[axis + 1 :]]
                for _ in range(self.pick([1, 1, 3]))
            ]
            parts = [x, *map(self.like, others)]
            shape[axis] += sum(other[axis] for other in others)
            return self.add(shape, f"Concat<axis={axis}>", *self.random.permutation(parts))
        if kind == "pad":
            pads = self.random.choice([0, 0, 0, 1, 8], 2 * len(shape)).tolist()
            shape = np.sum([shape, pads[: len(shape)], pads[len(shape) :]], axis=0).tolist()
            mode = self.pick(["constant", "constant", "edge"])
            return self.add(shape, f'Pad<mode="{mode}">', x, self.sizes(pads))
        shape[axis] *= 2
        return self.add(shape, "Tile", x, self.sizes(1 + (np.arange(len(shape)) == axis)))


def check_random_moves(device, seed, least_size=1):
    graph = RandomGraph(seed, least_size)
    values = ["x0"]
    for _ in range(7):
        values.append(graph.grow(graph.pick(values[-2:] + values[-1:] * 3)))
    outputs = " ".join({values[-1], graph.pick(values[1:] + values[-1:] * 6)})
    model = make_model(" ".join(graph.lines), graph.inputs, graph.constants, outputs)
    expected = load_on_reference_kernels(model).run(None, graph.inputs)
    for found, wanted in zip(
        load(model, device, threads=3).run(None, graph.inputs), expected, strict=True
    ):
        np.testing.assert_array_equal(found, wanted, str(graph.lines))
