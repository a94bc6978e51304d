"""Grows the small examples of each operator, without knowing what the operator does.

A way to grow repeats some axes of the inputs, or multiplies an input that gives a size. It is kept
if the example still runs with it and gets larger.
"""

import copy
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from stopped_runs import bytes_in

import tenon
from graphs import floats, ints, load, make_model, normal
from microsoft_graphs import int32, model_of
from retyping import Example, tensor_type_in
from search_graphs import TOKENS, beam_settings, decoder_only, search_model, whisper
from type_recipes import (
    example,
    examples_from_node_cases,
    examples_to_retype,
    examples_with_results,
)


@dataclass
class Way:
    example: Example
    #: For each input, the axes to repeat, or None to multiply its values.
    axes: dict
    #: The larger of its inputs' and its results' bytes is about `size` * factor ** `power`.
    size: float = 0
    power: float = 0
    has_large_result: bool = False

    def feed(self, factor):
        def grow(value, axes):
            if isinstance(value, list):
                return [grow(item, axes) for item in value]
            if axes is None:
                return np.asarray(value * factor, value.dtype)
            return np.tile(value, [factor if axis in axes else 1 for axis in range(value.ndim)])

        given = self.example.feed
        return given | {name: grow(given[name], axes) for name, axes in self.axes.items()}

    def large_feed(self, size):
        return self.feed(max(1, round((size / self.size) ** (1 / self.power))))


def _shapes_of(feed):
    firsts = {n: v[0] if isinstance(v, list) and v else v for n, v in feed.items()}
    return {name: value.shape for name, value in firsts.items() if isinstance(value, np.ndarray)}


def _candidates(feed):
    shapes = _shapes_of(feed)
    first = dict(list(shapes.items())[:1])
    for chosen in (first, shapes):
        for axes in ([0], [1], [-1], [-2], [-2, -1]):
            yield {
                name: [axis % len(shape) for axis in axes]
                for name, shape in chosen.items()
                if len(shape) >= max(axes[0] + 1, -axes[0])
            }
    for size in {size for shape in shapes.values() for size in shape}:
        yield {
            name: [axis for axis, own in enumerate(shape) if own == size]
            for name, shape in shapes.items()
            if size in shape
        }
    for name, value in feed.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "if" and value.size <= 8:
            yield {name: None}
            yield {name: [0]} if value.ndim > 0 else {}


def _with_open_shapes(given):
    model = copy.deepcopy(given.model)
    for value in [*model.graph.input, *model.graph.output]:
        if "tensor_type" in str(value.type) and "map_type" not in str(value.type):
            tensor_type_in(value.type).ClearField("shape")
    return Example(model, given.feed)


def _ways_of(given):
    options = tenon.SessionOptions(1, memory_limit=2**24)
    session = tenon.InferenceSession(given.model.SerializeToString(), options)
    for axes in _candidates(given.feed):
        way = Way(given, axes)
        try:
            sizes = [
                (bytes_in(session.run(None, feed)), bytes_in(list(feed.values())))
                for feed in (way.feed(3), way.feed(12))
            ]
        except tenon.errors.Error:
            continue
        way.has_large_result = sizes[1][0] > 3 * sizes[0][0]
        growths = [(large / max(small, 1), large) for small, large in zip(*sizes, strict=True)]
        growth, large = max(
            growths, key=lambda pair: (round(np.log(max(pair[0], 1)) / 1.386), pair[1])
        )
        if growth > 2.5:
            way.power = np.ceil(np.log(growth) / np.log(4) - 0.1)
            way.size = large / 12**way.power
            yield way


def _microsoft(body, **feed):
    return Example(model_of(body, feed), feed)


def _with_constants(body, constants, **feed):
    return Example(model_of(body, feed, constants), feed)


def _language_examples():
    filters = {"w": normal(5, 1, 4)}
    yield _with_constants("y, s = ms.CausalConvWithState(x, w)", filters, x=normal(2, 5, 3))
    body = 'y, s = ms.VarlenCausalConvWithState(x, w, o, "", p)'
    yield _microsoft(body, x=normal(3, 5), w=normal(5, 1, 4), o=int32([0, 3]), p=normal(1, 5, 3))
    heads, gate = normal(3, 2, 8) / 4, -abs(normal(3, 2))
    body = 'y, s = ms.GatedDeltaNet(q, k, v, "", g, b, p)'
    yield _microsoft(body, q=heads, k=heads, v=heads, g=gate, b=-gate, p=normal(1, 2, 8, 8))
    yield _microsoft("y = ms.BranchwiseRMSNorm(x)", x=normal(3, 4, 8))
    yield _microsoft("y = ms.HyperConnectionPreMix(x, m)", x=normal(3, 4, 8), m=normal(3, 4))
    body = "y = ms.HyperConnectionPostMix(x, b, m)"
    yield _microsoft(body, x=normal(3, 4, 8), b=normal(3, 8), m=normal(3, 4))
    tokens, pages = normal(3, 16), normal(5, 4, 1, 16)
    body = "y, a, b = ms.PagedAttention<num_heads = 1, kv_num_heads = 1>(q, q, q, k, k, o, p, t)"
    layout = {"o": int32([0, 3]), "p": int32([0]), "t": int32([[1, 0]])}
    yield _with_constants(body, layout, q=tokens, k=pages)
    node = "ms.VarlenNGramHashMapping<max_ngram_size = 2, n_head_per_ngram = 1, pad_id = 0>"
    whole = "n = Shape(x) z = Constant<value_ints = [0]>() ends = Concat<axis = 0>(z, n)"
    yield _with_constants(
        f"{whole} o = Cast<to = 6>(ends) y, s = {node}(x, m, v, o)",
        {"m": ints([3, 5]), "v": ints([11])},
        x=ints([1, 2, 3]),
    )
    body = "y = ms.NGramRepeatBlock<ngram_size = 2>(i, s)"
    yield _microsoft(body, i=ints([[1, 2, 1], [0, 3, 3]]), s=normal(2, 5))
    body = "y, n = ms.BifurcationDetector(s, c, p)"
    yield _microsoft(body, s=ints([1, 5, 3, 4]), c=ints([2, 5, 3]), p=ints([0]))
    yield Example(*whisper())
    for operator, count in [("BeamSearch", 7), ("GreedySearch", 3), ("Sampling", 3)]:
        settings = dict(list(beam_settings(2).items())[:count])
        yield Example(*search_model(operator, settings, "y", decoder=decoder_only(), **TOKENS))


def _other_microsoft_examples():
    yield _microsoft("y = ms.Inverse(x)", x=normal(2, 3, 3))
    yield _microsoft("y = ms.MurmurHash3(x)", x=int32([1, 2, 3]))
    yield _microsoft("y = ms.UnfoldTensor<size = 2>(x)", x=normal(2, 5))
    yield _microsoft("y = ms.DynamicTimeWarping(x)", x=normal(3, 5))
    boxes = {"b": floats([[0.1, 0.2, 0.9, 0.7]]), "i": int32([0]), "n": int32([3, 4])}
    yield _microsoft("y = ms.CropAndResize(x, b, i, n)", x=normal(1, 2, 5, 6), **boxes)
    shapes = {"w": (16, 9), "r": (16, 4), "q": (4, 5), "k": (6, 5), "v": (5,)}
    weights = {name: normal(1, *shape) for name, shape in shapes.items()}
    body = 'y = ms.AttnLSTM<hidden_size = 4>(x, w, r, "", "", "", "", "", q, k, v, m)'
    yield _with_constants(body, weights, x=normal(3, 2, 3), m=normal(2, 7, 6))


def _experimental_examples():
    """For what ONNX dropped at opset 10, and what ONNX Runtime adds to the files that it saves."""
    feed = {"x": normal(2, 16, 3, 4)}
    for node in [
        "Affine<alpha = 2.0>(x)",
        "Crop<border = [1, 0, 0, 0]>(x)",
        "DynamicSlice(x, start, end, axis)",
        f"ImageScaler<bias = {[0.5] * 16}>(x)",
        "MemcpyFromHost(x)",
        "MemcpyToHost(x)",
        "ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)",
        "Scale<scale = 3.0>(x)",
        "ScaledTanh<alpha = 2.0, beta = 0.5>(x)",
        "com.microsoft.nchwc.ReorderInput(x)",
        "com.microsoft.nchwc.ReorderOutput<channels = 15>(x)",
    ]:
        bounds = {"start": ints([1]), "end": ints([3]), "axis": ints([3])}
        model = make_model(f"y = {node}", feed, bounds, opset=9)
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft.nchwc", 1))
        yield Example(model, feed)


def _own_examples():
    """For the operators of com.microsoft that are no compositions, and for other modes."""
    q, kv = normal(1, 3, 32), normal(1, 3, 16)
    yield _microsoft("y = ms.MultiHeadAttention<num_heads = 2>(q, k, v)", q=q, k=q, v=q)
    lengths = {"l": int32([2]), "t": int32(3)}
    heads = "num_heads = 2, kv_num_heads = 1"
    body = f'y, a, b = ms.GroupQueryAttention<{heads}>(q, k, v, "", "", l, t)'
    yield _microsoft(body, q=q, k=kv, v=kv, **lengths)
    past = normal(1, 1, 16, 16)
    node = f"ms.SparseAttention<{heads}, sparse_block_size = 16>"
    body = f"y, a, b = {node}(q, k, v, pk, pv, r, c, t, l)"
    feed = {"q": q, "k": kv, "v": kv, "pk": past, "pv": past, "l": int32([3]), "t": int32(3)}
    layout = {"r": int32([[0, 1]]), "c": int32([[0]])}
    yield Example(model_of(body, feed, layout), feed)
    experts = {"u": normal(2, 16, 16), "d": normal(2, 16, 16)}
    yield _microsoft(
        'y = ms.MoE<k = 1>(x, r, u, "", d)', x=normal(3, 16), r=normal(3, 2), **experts
    )
    codes = np.ones((4, 16), np.uint8)
    body = "y = ms.GatherBlockQuantized<block_size = 32>(w, i, s)"
    yield _microsoft(body, w=codes, i=ints([1, 3, 0]), s=normal(4, 1))
    body = "y = ms.MatMulNBits<K = 32, N = 4, bits = 4, block_size = 32>(x, w, s)"
    feed = {"x": normal(3, 32)}
    yield Example(model_of(body, feed, {"w": codes[:, None], "s": normal(4)}), feed)
    yield _microsoft('y = ms.CDist<metric = "euclidean">(a, b)', a=normal(3, 5), b=normal(3, 5))
    body = 'y = ms.Tokenizer<mark = 0, mincharnum = 1, pad_value = "#", tokenexp = "[a-z]+">(x)'
    yield _microsoft(body, x=np.array(["one two", "three"], object))
    x, scale = normal(3, 5), normal(5)
    yield example(
        "(float[] x, float[] s) => (float[] y)", "y = SimplifiedLayerNormalization(x, s)", x, scale
    )
    yield example("(float[] x, int64[] s) => (float[] y)", "y = Reshape(x, s)", x, ints([-1]))
    body = "y = Range(a, b, c)"
    yield example("(float a, float b, float c) => (float[] y)", body, *map(floats, [0, 2**23, 1]))
    sizes = ints([1, 1, 2048, 2048])
    yield example(
        "(float[] t, int64[] s) => (float[] y)", "y = AffineGrid(t, s)", normal(1, 2, 3), sizes
    )
    packed = np.ones(3 * 2**22, np.uint8)
    yield example(
        "(uint8[] x, int64 n) => (uint8[] y)", "y = Unpack<bits = 3>(x, n)", packed, ints(2**25)
    )
    body = 'y = DequantizePacked<format = "gguf:q2_k", shape = [32768, 256]>(x)'
    yield example("(uint8[] x) => (float[] y)", body, np.ones(32768 * 84, np.uint8))
    for kind in ("Normal", "Uniform"):
        yield example("() => (float[] y)", f"y = Random{kind}<shape = [4096, 4096]>()")
    sparse = 'y = ml.CastMap<map_form = "SPARSE", max_map = 16000000>(x)'
    yield example("(map(int64, float) x) => (float[] y)", sparse, {2: 4.0})
    image = np.frombuffer(b"P5 6000 4000 255\n" + bytes(6000 * 4000), np.uint8)
    yield example("(uint8[] x) => (uint8[] y)", "y = ImageDecoder(x)", image)


@cache
def _examples():
    found = [*_own_examples(), *_language_examples(), *_other_microsoft_examples()]
    found += _experimental_examples()
    found += examples_to_retype()
    found += [given for given, _ in examples_with_results()]
    found += examples_from_node_cases()
    groups = defaultdict(list)
    for given in found:
        nodes = given.model.graph.node
        groups[nodes[-1 if nodes[-1].domain == "com.microsoft" else 0].op_type].append(given)
    return groups


def large_examples(operator, size, is_thorough):
    """Each has about `size` bytes, in its result if that can grow. Thorough is every way of every
    mode; otherwise it is one way for each of a few."""
    modes = {}
    for given in _examples()[operator]:
        node = given.model.graph.node[0]
        texts = tuple(a.s for a in node.attribute if a.type == onnx.AttributeProto.STRING)
        modes.setdefault((texts, len(node.input), len(node.output)), given)
    for given in list(modes.values())[: None if is_thorough else 3]:
        given = _with_open_shapes(given)
        if bytes_in(load(given.model).run(None, given.feed)) > size / 2:
            yield "as it is", given.model, given.feed
            continue
        ways = {str(way.axes): way for way in _ways_of(given)}
        best = sorted(ways.items(), key=lambda item: not item[1].has_large_result)
        for label, way in best[: None if is_thorough else 1]:
            yield (
                f"{onnx.printer.to_text(given.model.graph.node[0])} {label}",
                given.model,
                way.large_feed(size),
            )
