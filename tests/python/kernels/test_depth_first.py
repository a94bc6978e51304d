"""Chains that run in strips give the bits of their steps one by one, on any number of threads."""

import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tenon
from graphs import assert_close, floats, ints, load, make_model, normal, reference_outputs
from random_moves import check_random_moves


class Network:
    """A chain of layers under construction."""

    def __init__(self, *shape):
        self.feed = {"x": normal(*shape)}
        self.axes = len(shape) - 2
        self.channels = {"x": shape[1]}
        self.lines = []
        self.constants = {}

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def add(self, node, channels):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {node}")
        self.channels[name] = channels
        return name

    def window(self, size, stride=1, dilation=1, pads=None):
        before, after = pads or [size // 2 * dilation] * 2
        sizes = {"kernel_shape": size, "strides": stride, "dilations": dilation}
        listed = ", ".join(f"{name} = {[value] * self.axes}" for name, value in sizes.items())
        return f"{listed}, pads = {[before] * self.axes + [after] * self.axes}"

    def conv(self, x, filters, size=1, groups=1, **window):
        weights = normal(filters, self.channels[x] // groups, *[size] * self.axes)
        w, b = self.constant(weights / weights[0].size ** 0.5), self.constant(normal(filters))
        return self.add(
            f"Conv<group = {groups}, {self.window(size, **window)}>({x}, {w}, {b})", filters
        )

    def depthwise(self, x, size, **window):
        return self.conv(x, self.channels[x], size, self.channels[x], **window)

    def map(self, operator, x, *others):
        return self.add(f"{operator}({', '.join([x, *others])})", self.channels[x])

    def join(self, *parts):
        return self.add(f"Concat<axis = 1>({', '.join(parts)})", sum(map(self.channels.get, parts)))

    def half(self, x):
        count = self.channels[x] // 2
        bounds = [self.constant(ints([value])) for value in (1, 1 + count, 1)]
        return self.add(f"Slice({x}, {', '.join(bounds)})", count)

    def quantized(self, x):
        scale, zero = self.constant(floats(0.03)), self.constant(np.uint8(120))
        return self.map("DequantizeLinear", self.map("QuantizeLinear", x, scale, zero), scale, zero)

    def check(self, *outputs, tolerance=1e-5):
        """Returns how many chains there are on each number of threads."""
        body, names = " ".join(self.lines), " ".join(outputs)
        model = make_model(body, self.feed, self.constants, names)
        alone = load(model, threads=1).run(None, self.feed)
        expected = (
            reference_outputs(body, self.feed, self.constants, outputs=names) if tolerance else []
        )
        for found, wanted in zip(alone, expected, strict=False):
            assert_close(found, wanted, tolerance)
        chains = Counter()
        for threads in (2, 3, 5):
            for found, wanted in zip(
                load(model, threads=threads).run(None, self.feed), alone, strict=True
            ):
                np.testing.assert_array_equal(found, wanted, body)
            chains[threads] = count_chains(model, self.feed, threads)
        return chains


def count_chains(model, feed, threads):
    options = tenon.SessionOptions(intra_op_num_threads=threads)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        report = tenon.profile(path, feed, runs=1, sess_options=options)
    return sum(kind.steps for kind in report.kinds if kind.kernel == "DepthFirst")


@pytest.mark.parametrize("shape", [(1, 8, 61, 50), (3, 8, 40, 33), (2, 8, 3000), (1, 8, 24, 9, 11)])
@pytest.mark.parametrize("size", [3, 5])
def test_an_inverted_residual(shape, size):
    net = Network(*shape)
    start = net.conv("x", 8)
    wide = net.map("HardSwish", net.conv(start, 48))
    narrow = net.conv(net.map("Relu", net.depthwise(wide, size)), 8)
    assert net.check(net.map("Add", narrow, start))[2] > 0


@pytest.mark.parametrize(
    "window",
    [
        {"size": 3, "stride": 2},
        {"size": 3, "stride": 2, "pads": (0, 1)},
        {"size": 2, "stride": 3, "pads": (0, 0)},
        {"size": 1, "stride": 2},
        {"size": 3, "dilation": 3},
        {"size": 4, "pads": (3, 0)},
        {"size": 3, "pads": (0, 0)},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "layer",
    ["depthwise", "direct", "MaxPool<", "AveragePool<ceil_mode = 1, count_include_pad = 1,"],
)
def test_each_window(layer, window):
    net = Network(1, 4, 90, 64)
    wide = net.conv("x", 24)
    if layer == "depthwise":
        slid = net.depthwise(wide, **window)
    elif layer == "direct":
        slid = net.conv(wide, 6, **window)
    else:
        slid = net.map(f"{layer} {net.window(**window)}>", wide)
    assert net.check(net.conv(slid, 5))[2] > 0


def test_a_value_that_is_an_output_too_is_stored_whole():
    net = Network(1, 8, 64, 64)
    wide = net.conv("x", 32)
    slid = net.depthwise(wide, 3)
    net.check(wide, slid, net.conv(slid, 8))


def test_a_row_of_a_batch_does_not_depend_on_the_others():
    net = Network(4, 8, 48, 48)
    y = net.conv(net.depthwise(net.conv("x", 48), 3), 8)
    model = make_model(" ".join(net.lines), net.feed, net.constants, y, shapes="batch")
    session = load(model, threads=2)
    together = session.run(None, net.feed)[0]
    np.testing.assert_array_equal(session.run(None, {"x": net.feed["x"][2:3]})[0], together[2:3])


def test_rows_of_features():
    feed = {"x": normal(6000, 24)}
    constants = {"a": normal(24, 96), "b": normal(96, 24), "g": normal(24)}
    body = """n = LayerNormalization(x, g) h = MatMul(n, a) s = Softsign(h)
              m = MatMul(s, b) y = Add(m, n)"""
    model = make_model(body, feed, constants)
    found = load(model, threads=2).run(None, feed)[0]
    assert_close(found, reference_outputs(body, feed, constants)[0])
    np.testing.assert_array_equal(found, load(model, threads=1).run(None, feed)[0])
    assert count_chains(model, feed, 2) == 1


def test_one_thread_takes_chains_only_for_what_no_cache_holds():
    for side, chains in [(64, 0), (256, 1)]:
        net = Network(1, 4, side, side)
        y = net.conv(net.depthwise(net.conv("x", 96), 3), 4)
        model = make_model(" ".join(net.lines), net.feed, net.constants, y)
        assert count_chains(model, net.feed, 1) == chains


@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    chance = random.Random(seed)
    net = Network(chance.choice([1, 1, 2, 3]), 3, chance.randint(40, 80), chance.randint(24, 48))
    is_quantized = seed % 4 == 0
    # Those of the present size.
    values = [net.conv("x", 12, 3)]
    outputs = []
    for _ in range(chance.randint(3, 9)):
        x, other = values[-1], chance.choice(values)
        kind = chance.randrange(9)
        if kind == 0:
            y = net.depthwise(x, chance.choice([3, 5, 7]), dilation=chance.choice([1, 2]))
        elif kind == 1:
            y, values = net.depthwise(x, 3, stride=2), []
        elif kind == 2:
            y = net.join(other, x)
        elif kind == 3:
            y = net.map("Add", net.conv(x, net.channels[other]), other)
        elif kind == 4 and net.channels[x] > 4:
            y = net.half(x)
        elif kind == 5:
            y = net.map("Mul", x, net.map("GlobalAveragePool", x))
        elif kind == 6:
            y = net.map("HardSwish", x)
        else:
            y = net.conv(x, chance.choice([7, 16, 40]))
        values.append(net.quantized(y) if is_quantized else y)
        if chance.random() < 0.1:
            outputs.append(values[-1])
    # A quantiser turns the last bit into a whole step.
    net.check(*sorted({*outputs, values[-1]}), tolerance=0 if is_quantized else 2e-5)


@pytest.mark.parametrize("seed", range(200))
def test_a_random_graph_of_moves(seed):
    check_random_moves("cpu", seed, 8000)


@pytest.mark.parametrize("seed", range(80))
def test_random_parts_of_concats(seed):
    chance = random.Random(seed)
    sides = chance.choice([(37, 29), (37, 29), (1, 700), (700, 1), (900,), (6, 11, 13)])
    net = Network(chance.choice([1, 2]), 3, *sides)
    values = [net.conv("x", 40)]
    for _ in range(chance.randint(3, 7)):
        x, other = chance.choice(values[-2:]), chance.choice(values)
        x = net.half(x) if net.channels[x] > 30 and chance.random() < 0.4 else x
        kind = chance.randrange(6)
        if kind == 0:
            y = net.depthwise(x, chance.choice([3, 5, 9]))
        elif kind < 3 and net.channels[x] + net.channels[other] < 130:
            values.append(net.join(other, x))
            continue
        else:
            filters = chance.choice([5, 16, 21, 70, net.channels[other]])
            y = net.conv(x, filters, chance.choice([1, 3, 3, 5 if len(sides) == 1 else 1]))
        for _ in range(chance.randrange(3)):
            if net.channels[y] == net.channels[other] and chance.random() < 0.5:
                y = net.map(chance.choice(["Add", "Mul"]), y, other)
            else:
                y = net.map(chance.choice(["Relu", "HardSwish", "LeakyRelu", "Tanh"]), y)
        values.append(y)
    net.check(net.conv(net.join(values[-2], values[-1]), 9), tolerance=3e-5)


def count_steps(net, output):
    session = load(make_model(" ".join(net.lines), net.feed, net.constants, output), threads=1)
    before = sum(tenon.steps_run())
    session.run(None, net.feed)
    return sum(tenon.steps_run()) - before


def test_a_concat_and_the_activations_before_it_take_no_step():
    net = Network(1, 1, 40, 40)
    first = net.map("HardSwish", net.conv("x", 32))
    second = net.map("LeakyRelu", net.depthwise(first, 3))
    last = net.conv(net.join(first, second, net.conv(second, 16, 3)), 1)
    assert count_steps(net, last) == 4
    net.check(last)


def test_a_program_follows_the_direct_sums_of_a_tile_with_an_outlier():
    net = Network(1, 16, 30, 30)
    net.feed["x"][0, 3, 11, 17] = 1e9
    part = net.map("Tanh", net.map("LeakyRelu", net.conv("x", 16, 3)))
    net.check(net.conv(net.join(part, part), 4))


def test_an_image_of_padding_alone():
    net = Network(1, 4, 0, 3000)
    net.check(net.conv(net.conv("x", 12, 2, pads=(1, 1)), 12))


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((16, 16), {"size": 3, "dilation": 12}),
        ((33, 20), {"size": 3, "dilation": 24}),
        ((9, 40), {"size": 3, "dilation": 36}),
        ((30, 31), {"size": 3, "dilation": 12, "stride": 2}),
        ((20, 20), {"size": 2, "dilation": 15, "pads": (15, 4)}),
        ((1, 4, 4), {"size": 3}),
        ((2, 16, 16), {"size": 3}),
        ((60,), {"size": 3, "dilation": 40}),
        ((1, 1), {"size": 5}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("batch", "groups"), [(1, 1), (3, 2)])
def test_windows_that_lie_mostly_in_the_padding(shape, window, batch, groups):
    net = Network(batch, 8, *shape)
    wide = net.conv("x", 400)
    first, second = (net.conv(wide, 22, groups=groups, **window) for _ in range(2))
    net.check(net.conv(net.map("Relu", net.map("Add", first, net.map("Tanh", second))), 5))
