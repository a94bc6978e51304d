"""A graph that grows by random steps.

Each node runs as it is added, alone and in float64: on the reference kernels, with no rewrite.
A step must be continuous in what earlier steps computed, or rounding could change its result
altogether. Whatever it compares or rounds is therefore a fresh operand.
"""

import re
from dataclasses import dataclass

import numpy as np
from onnx import helper

from graphs import load, make_model

STEPS = {}
OPSET = 29
DOMAINS = {"ai.onnx.ml": 5, "com.microsoft": 1}
LARGEST_SIZE = 3000


def step(ranks=range(6), empty=True):
    """Lists function(sketch, x) as a step for values of these ranks, empty ones or not."""

    def register(function):
        STEPS[function.__name__] = (function, ranks, empty)
        return function

    return register


@dataclass
class Value:
    name: str
    array: np.ndarray

    @property
    def shape(self):
        return list(self.array.shape)

    @property
    def rank(self):
        return self.array.ndim


class Code(str):
    """An attribute in ONNX's text syntax, such as a subgraph."""


def _text_of(attribute):
    if isinstance(attribute, str) and not isinstance(attribute, Code):
        return f'"{attribute}"'
    return str(attribute)


def _with_domains(model):
    model.opset_import.extend(helper.make_opsetid(*domain) for domain in DOMAINS.items())
    return model


class Sketch:
    def __init__(self, seed, dtype=np.float32):
        self.dtype = dtype
        self.random = np.random.default_rng(seed)
        self.lines = []
        self.inputs = {}
        self.constants = {}
        self.arrays = {}
        self.results = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def flag(self):
        return self.pick(0, 1)

    def number(self, low, high):
        """From `low` to `high`, with both."""
        return int(self.random.integers(low, high + 1))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def axis(self, x):
        return self.number(-x.rank, x.rank - 1)

    def broadcastable(self, shape):
        return [self.pick(size, size, 1) for size in shape][self.pick(0, 0, 1, 9) :]

    def given(self, array, constant_share=0.7):
        """The array as a constant, or now and then as an input. Floats must be float64."""
        name = f"t{len(self.arrays)}"
        is_constant = self.random.random() < constant_share
        stored = array.astype(self.dtype) if array.dtype.kind == "f" else array
        (self.constants if is_constant else self.inputs)[name] = stored
        self.arrays[name] = stored.astype(array.dtype)
        return Value(name, self.arrays[name])

    def operand(self, *shape, scale=1):
        return self.given(np.asarray(scale * self.random.standard_normal(shape)), 0.5)

    def uniform(self, low, high, *shape):
        return self.given(self.random.uniform(low, high, shape), 0.5)

    def scalar(self, value):
        return self.given(np.array(value, float), 0.9)

    def ints(self, values, dtype=np.int64):
        return self.given(np.array(values, dtype))

    def maybe(self, value):
        return self.pick(value, None)

    def nodes(self, count, operator, *inputs, **attributes):
        """Adds a node of `count` outputs. Inputs and attributes that are None are left out."""
        names = [f"t{len(self.arrays) + index}" for index in range(count)]
        settings = [f"{k} = {_text_of(v)}" for k, v in attributes.items() if v is not None]
        operands = ", ".join(value.name if value else '""' for value in inputs)
        line = f"{', '.join(names)} = {operator}"
        line += (f"<{', '.join(settings)}>" if settings else "") + f"({operands})"
        self.lines.append(line)
        read = {name: self.arrays[name] for name in re.findall(r"\bt\d+\b", line)[count:]}
        model = _with_domains(make_model(line, read, outputs=" ".join(names), opset=OPSET))
        results = load(model, optimize=False, threads=1).run(None, read)
        self.arrays.update(zip(names, results, strict=True))
        return [Value(name, self.arrays[name]) for name in names]

    def node(self, operator, *inputs, **attributes):
        return self.nodes(1, operator, *inputs, **attributes)[0]

    def start(self, ranks, empty):
        sizes = self.random.choice([1, 2, 3, 4, 6, 8, 17], self.pick(*ranks)).tolist()
        while np.prod(sizes) > LARGEST_SIZE:
            sizes[np.argmax(sizes)] //= 2
        if empty and sizes and self.random.random() < 0.2:
            sizes[self.number(0, len(sizes) - 1)] = 0
        self.results.append(self.given(self.random.standard_normal(sizes), 0))

    def grow(self, name=None):
        """Takes the step of this name, or any that fits, from one of the latest results."""
        x = self.pick(*self.results[-2:], self.results[-1])
        fitting = [
            name
            for name, (_, ranks, empty) in STEPS.items()
            if x.rank in ranks and (empty or x.array.size > 0)
        ]
        self.results.append(self.tame(STEPS[name or self.pick(*fitting)][0](self, x)))

    def tame(self, x):
        """Keeps values small, so that errors cannot grow, and tensors small, to be quick."""
        largest = np.abs(x.array).max(initial=0)
        assert np.isfinite(largest), self.lines[-1]
        if largest > 8:
            x = self.node("Div", x, self.scalar(largest / 2))
        while x.array.size > LARGEST_SIZE or x.rank > 5:
            axis = np.argmax(x.shape)
            x = self.node("ReduceMean", x, self.ints([axis]), keepdims=0)
        return x

    def model(self, outputs, shapes):
        body = "\n".join(self.lines)
        names = " ".join(value.name for value in outputs)
        return _with_domains(make_model(body, self.inputs, self.constants, names, OPSET, shapes))
