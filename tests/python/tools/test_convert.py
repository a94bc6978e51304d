"""Conversion: what it writes is valid, means the same, and runs in ONNX Runtime."""

import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import tenon
from graphs import assert_close, floats, ints, load, make_model, normal

FORMATS = {
    "plain": ({}, 1e-5),
    "float16": ({"precision": "float16"}, 5e-3),
    "bfloat16": ({"precision": "bfloat16"}, 2e-2),
    "int8": ({"quantize": "int8"}, 6e-2),
    "int4": ({"quantize": "int4"}, 0.3),
    "int4 and float16": ({"quantize": "int4", "precision": "float16"}, 0.3),
}


pytestmark = pytest.mark.usefixtures("in_own_folder")


def declared(body, inputs, constants=None, **form):
    """With the types and ranks of its outputs, which the checker asks for."""
    model = make_model(body, inputs, constants, **{"shapes": "batch"} | form)
    for output, array in zip(model.graph.output, load(model).run(None, inputs), strict=True):
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        output.CopyFrom(helper.make_tensor_value_info(output.name, element, [None] * array.ndim))
    return model


def converted(model, **options):
    onnx.save(model, "in.onnx")
    tenon.convert("in.onnx", "out.onnx", **options)
    onnx.checker.check_model("out.onnx", full_check=True)
    return onnx.load("out.onnx")


def check(model, feed, tolerance=1e-5, **options):
    result = converted(model, **options)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    expected = load(model).run(None, feed)
    settings = onnxruntime.SessionOptions()
    # Without VNNI its int8 sums would saturate. With this entry it cannot load shared weights.
    if "Loop" not in operators(model):
        settings.add_session_config_entry("session.x64quantprecision", "1")
    peer = onnxruntime.InferenceSession("out.onnx", settings)
    for session in (load("out.onnx"), load("out.onnx", optimize=False), peer):
        for found, wanted in zip(session.run(None, feed), expected, strict=True):
            assert found.dtype == wanted.dtype
            assert_close(found, wanted, tolerance)
    return result


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def large_types(model):
    tensors = model.graph.initializer
    return {TensorProto.DataType.Name(own.data_type) for own in tensors if np.prod(own.dims) > 3000}


def weights(*shape):
    return normal(*shape) / np.float32(np.sqrt(shape[0]))


def test_simplifies():
    body = """
        two = Constant<value_float = 2.0>() four = Mul(two, two) t = Transpose(w)
        same = Identity(x) kept = Dropout(same) cast = Cast<to = 1>(kept) unused = Exp(x)
        a = MatMul(cast, t) b = MatMul(x, t) s = Add(a, b)
        shape = Shape<start = 1>(x) size = Cast<to = 1>(shape) factor = Div(four, size)
        y = Mul(s, factor)"""
    model = declared(body, {"x": normal(2, 64)}, {"w": normal(48, 64)})
    result = check(model, {"x": normal(5, 64)})
    assert operators(result) == {"MatMul": 1, "Add": 1, "Mul": 1}


def test_keeps_what_folding_would_enlarge_or_change():
    body = """
        big = Expand(one, shape) r = RandomUniformLike(x) s = RandomUniformLike(x)
        w = DequantizeLinear(codes, one) y = Sum(big, r, s, w)"""
    constants = {"one": floats(1), "shape": ints([500, 500]), "codes": np.int8(3)}
    model = declared(body, {"x": normal(1)}, constants)
    assert operators(converted(model)) == operators(model)


def test_an_output_keeps_its_name_whatever_makes_it():
    body = "y = Identity(x) z = Neg(w) c = Constant<value = float[1] {3}>() a = Abs(x) b = Abs(x)"
    feed = {"x": normal(2)}
    check(declared(body, feed, {"w": normal(2)}, outputs="y z c a b"), feed)


@pytest.mark.parametrize(("extra", "left"), [("y = Relu(n)", 0), ("y = Add(n, c)", 1)])
def test_folds_a_batch_norm_only_into_a_convolution_of_its_own(extra, left):
    constants = {"w": normal(8, 3, 3, 3), "v": normal(8) ** 2} | {name: normal(8) for name in "sbm"}
    feed = {"x": normal(2, 3, 6, 6)}
    model = declared(
        f"c = Conv(x, w) n = BatchNormalization(c, s, b, m, v) {extra}", feed, constants
    )
    assert operators(check(model, feed))["BatchNormalization"] == left


def test_inlines_a_known_branch():
    body = """y = If(yes)<then_branch = a () => (float[N] t) { t = Neg(x) },
                          else_branch = b () => (float[N] t) { t = Abs(x) }>"""
    feed = {"x": normal(3)}
    assert "If" not in operators(check(declared(body, feed, {"yes": np.bool_(True)}), feed))


def test_carries_metadata_functions_and_unknown_operators():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "my": 1], producer_name: "me", model_version: 7,
         doc_string: "about", metadata_props: ["labels": "cat,dog"]>
        main (float[N, 16] x) => (float[N, 16] y) <float[N, 16] m> {
            m = my.Mystery<level = 3>(x)  d = my.Double(m)  y = MatMul(d, w) }
        <domain: "my", opset_import: ["": 20]>
        Double (a) => (b) { b = Add(a, a) }""")
    model.graph.initializer.append(numpy_helper.from_array(weights(16, 16), "w"))
    model.graph.node[0].doc_string = "a node's own"
    result = converted(model)
    for field in ("producer_name", "model_version", "doc_string", "metadata_props"):
        assert getattr(result, field) == getattr(model, field)
    assert result.graph.node[0].attribute == model.graph.node[0].attribute
    assert result.graph.node[0].doc_string == "a node's own"
    assert [function.name for function in result.functions] == ["Double"]
    assert result.graph.value_info == model.graph.value_info

    # Its declared type lets the conversion go on behind the unknown operator.
    half = converted(model, precision="float16")
    assert [own.data_type for own in half.graph.initializer] == [TensorProto.FLOAT16]
    options = tenon.SessionOptions()
    options.register_operator("Mystery", lambda x, level: x * level, domain="my")
    feed = {"x": normal(2, 16)}
    found, wanted = (
        tenon.InferenceSession(file, options).run(None, feed)[0] for file in ("out.onnx", "in.onnx")
    )
    assert_close(found, wanted, 5e-3)


def test_tensors_of_every_kind_survive():
    arrays = {
        "a": helper.make_tensor("a", TensorProto.INT4, [2049], np.arange(2049) % 16 - 8),
        "b": helper.make_tensor("b", TensorProto.FLOAT, [3000], normal(3000)),
        "c": helper.make_tensor("c", TensorProto.STRING, [2], [b"", "é".encode()]),
        "d": helper.make_tensor("d", TensorProto.BOOL, [0, 3], []),
        "e": helper.make_tensor("e", TensorProto.FLOAT16, [2000], normal(2000)),
    }
    outputs = [helper.make_tensor_value_info(n, t.data_type, t.dims) for n, t in arrays.items()]
    model = helper.make_model(helper.make_graph([], "constants", [], outputs, arrays.values()))
    for options in ({}, {"external_data": "data"}):
        found = {own.name: own for own in converted(model, **options).graph.initializer}
        for name, tensor in arrays.items():
            assert (
                numpy_helper.to_array(found[name]).tolist()
                == numpy_helper.to_array(tensor).tolist()
            )


ENCODER = """
    e = Gather(table, ids)
    mean = ReduceMean(e, last) d = Sub(e, mean) square = Pow(d, two) var = ReduceMean(square, last)
    shifted = Add(var, epsilon) deviation = Sqrt(shifted) n = Div(d, deviation)
    q = MatMul(n, wq) k = MatMul(n, wk) kt = Transpose<perm = [0, 2, 1]>(k)
    raw = MatMul(q, kt) scores = Div(raw, root) hidden = Mul(padding, lowest)
    masked = Add(scores, hidden) p = Softmax<axis = -1>(masked) a = MatMul(p, n)
    sum = Add(a, n) tied = Transpose(table) y = MatMul(sum, tied)"""


def encoder():
    constants = {
        "table": normal(40, 256),
        "wq": weights(256, 256),
        "wk": weights(256, 256),
        "last": ints([-1]),
        "two": floats(2),
        "epsilon": floats(1e-12),
        "root": floats(16),
        "lowest": floats(np.finfo(np.float32).min),
    }
    feed = {"ids": ints([[1, 5, 9], [2, 39, 0]]), "padding": floats([[[0, 0, 1]], [[0, 0, 0]]])}
    return declared(ENCODER, feed, constants, shapes="free"), feed


@pytest.mark.parametrize("name", FORMATS)
def test_encoder(name):
    options, tolerance = FORMATS[name]
    model, feed = encoder()
    result = check(model, feed, tolerance, **options)
    assert ("FLOAT" in large_types(result)) == (name == "plain")
    # The table is stored once, although two nodes read it.
    assert sum(own.dims == [40, 256] for own in result.graph.initializer) == 1


def test_float16_keeps_patterns_whole_and_masks_finite():
    model, feed = encoder()
    converted(model, precision="float16")
    on_gpu = tenon.inspect("out.onnx", device="cuda").run_operators
    assert (on_gpu["FusedAttention"], on_gpu["LayerNormalization"]) == (1, 1)
    feed["padding"][:] = 1
    assert np.isfinite(load("out.onnx", optimize=False).run(None, feed)[0]).all()


@pytest.mark.parametrize(
    "steps",
    [
        "e = Exp(p) s = ReduceSum(e, last) y = Div(e, s)",
        "h = Mul(p, huge) y = Div(h, huge)",
        "m = Mul(p, thousand) s = Mul(m, m) y = Sqrt(s)",
    ],
)
def test_float16_spares_steps_that_would_overflow(steps):
    constants = {"w": np.eye(16, dtype=np.float32), "last": ints([-1])}
    constants |= {"huge": floats(1e9), "thousand": floats(1000)}
    feed = {"x": np.arange(32, dtype=np.float32).reshape(2, 16)}
    check(declared(f"p = MatMul(x, w) {steps}", feed, constants), feed, 2e-3, precision="float16")


def test_calibration_finds_the_overflow_that_the_graph_hides():
    feed = {"x": 300 * normal(4, 16)}
    body = "[up] p = MatMul(x, w) [down] q = MatMul(p, v) [last] y = MatMul(q, u)"
    constants = {"w": 300 * normal(16, 16), "v": normal(16, 16) / 1000, "u": weights(16, 16)}
    model = declared(body, feed, constants)
    onnx.save(model, "in.onnx")
    with pytest.raises(tenon.errors.Fail, match="NaN or infinite on one side"):
        tenon.convert("in.onnx", "out.onnx", precision="float16", samples=feed)
    seeing = tenon.convert("in.onnx", "out.onnx", precision="float16", calibrate=feed, samples=feed)
    assert (seeing.overflowing_nodes, seeing.nodes_converted) == (["up", "down"], 1)
    assert 0 < seeing.errors[0].relative < 2e-3
    check(model, feed, 2e-3, precision="float16", exclude=["up", "down"])


def test_a_sample_whose_first_input_has_no_rows_is_one_batch():
    feed = {"earlier": normal(0, 16), "x": 300 * normal(20, 16)}
    body = "[join] c = Concat<axis = 0>(earlier, x) [up] y = MatMul(c, w)"
    onnx.save(declared(body, feed, {"w": 300 * normal(16, 16)}, shapes="free"), "in.onnx")
    with pytest.warns(RuntimeWarning, match="no node was converted"):
        report = tenon.convert("in.onnx", "out.onnx", precision="float16", calibrate=feed)
    assert "up" in report.overflowing_nodes


@pytest.mark.parametrize("name", FORMATS)
def test_subgraphs_and_functions(name):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "my": 1]>
        main (float[N, 64] x, bool flag, int64 count) => (float[N, 64] y) {
            a = my.Dense<slope = 0.5>(x, w)
            b = my.Dense(a, w)
            c = If(flag)<then_branch = t () => (float[N, 64] r) { r = MatMul(b, w) },
                         else_branch = e () => (float[N, 64] r) { r = Neg(b) }>
            y = Loop(count, , c)<body = l (int64 i, bool go, float[N, 64] s)
                    => (bool on, float[N, 64] r) {
                on = Identity(go)  m = my.Dense(s, w)  r = Add(m, a) }> }
        <domain: "my", opset_import: ["": 20]>
        Dense <slope: float = 0.1> (v, m) => (r) {
            p = MatMul(v, m)  r = LeakyRelu<alpha: float = @slope>(p) }""")
    # No two large weights are neighbours, whose sum ONNX Runtime would saturate without VNNI.
    w = weights(64, 64) * floats(np.arange(64) % 2)[:, None]
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    options, tolerance = FORMATS[name]
    for flag in (True, False):
        feed = {"x": normal(3, 64), "flag": np.array(flag), "count": ints(2)}
        result = check(model, feed, tolerance, **options)
    assert ("FLOAT" in large_types(result)) == (name == "plain")


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_inputs_and_outputs_change_when_asked(precision):
    feed = {"x": normal(2, 64)}
    body = "y = MatMul(x, w) z = Exp(y) i = ArgMax(z)"
    model = declared(body, feed, {"w": weights(64, 8)}, outputs="y z i")
    result = converted(model, precision=precision, convert_io=True)
    half = getattr(TensorProto, precision.upper())
    types = [own.type.tensor_type.elem_type for own in [*result.graph.input, *result.graph.output]]
    assert types == [half, half, half, TensorProto.INT64]
    assert tenon.verify("in.onnx", feed, against="out.onnx").passed


def test_static_int8_stays_in_codes_from_end_to_end():
    body = """
        a = Conv<pads = [1, 1, 1, 1]>(x, wa, ba) r = Relu(a)
        p = MaxPool<kernel_shape = [2, 2]>(r) b = Conv(p, wb, bb) s = Add(b, p) t = Relu(s)
        g = GlobalAveragePool(t) f = Flatten(g) y = Gemm<transB = 1>(f, wc, bc)"""
    constants = {"wa": normal(16, 3, 3, 3), "wb": weights(16, 16, 1, 1), "wc": normal(10, 16)}
    constants |= {"ba": normal(16), "bb": normal(16), "bc": normal(10)}
    # A dead filter, whose bias would not fit an int32 at its natural scale.
    constants["wa"][0] *= 1e-12
    constants["ba"][0] = 5
    feed = {"x": normal(1, 3, 8, 8)}
    model = declared(body, feed, constants, shapes="fixed")
    check(model, feed, 2e-2, quantize="int8", calibrate={"x": normal(20, 3, 8, 8)})
    running = tenon.inspect("out.onnx").run_operators
    assert (running["QuantizedConv"], running["QuantizedMatMul"]) == (2, 1)


@pytest.mark.parametrize(
    ("opset", "steps"),
    [
        (7, "u = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(c) y = Softmax(u)"),
        (9, "s = Slice<starts = [1], ends = [3], axes = [1]>(c) y = Clip<min = 0.0>(s)"),
        (
            9,
            "p = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5>(c) y = ReduceSum<axes = [1]>(p)",
        ),
        (10, 'y = Resize<mode = "linear">(c, scales)'),
        (11, "u = Unsqueeze<axes = [0]>(c) y, z = Split<axis = 2, split = [3, 5]>(u)"),
    ],
)
def test_old_opsets_are_raised(opset, steps):
    feed = {"x": normal(2, 16, 3, 3)}
    constants = {"w": np.round(normal(8, 16, 1, 1) * 4) / 16, "scales": floats([1, 1, 2, 2])}
    model = declared(f"c = Conv(x, w) {steps}", feed, constants, opset=opset)
    assert check(model, feed, precision="bfloat16").opset_import[0].version == 13


@pytest.mark.parametrize("block_size", [16, 128])
def test_int4_beats_plain_rounding_at_any_depth(block_size):
    w = normal(200, 24)
    w[:, 0] = 0
    feed = {"x": np.eye(200, dtype=np.float32)}
    converted(declared("y = MatMul(x, w)", feed, {"w": w}), quantize="int4", block_size=block_size)
    plain = []
    for block in np.split(w[:, 1:], range(block_size, 200, block_size)):
        scale = np.take_along_axis(block, np.abs(block).argmax(0)[None], 0) / -8
        plain.append(np.clip(np.round(block / scale), -8, 7) * scale)
    found = load("out.onnx").run(None, feed)[0]
    assert not found[:, 0].any()
    # The scales are chosen for the error that counts each weight by its size.
    own, usual = (
        np.linalg.norm((codes - w[:, 1:]) * w[:, 1:]) for codes in (found[:, 1:], np.vstack(plain))
    )
    assert own < 0.98 * usual


def test_weights_that_are_also_inputs():
    feed = {"x": normal(2, 64), "w": weights(64, 64)}
    model = declared("y = MatMul(x, w)", feed, {"w": feed["w"]}, shapes="fixed")
    check(model, feed | {"w": normal(64, 64)})
    with pytest.warns(RuntimeWarning, match="1 weights that were optional inputs"):
        assert large_types(converted(model, precision="float16")) == {"FLOAT16"}


def test_says_when_nothing_suits_the_type():
    model = declared("y = Conv(x, w)", {"x": normal(1, 16, 2, 2)}, {"w": normal(16, 16, 1, 1)})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        converted(model, quantize="int8")
    assert [str(own.message)[:20] for own in caught] == [
        "1 convolutions keep ",
        "no node was converte",
    ]


@pytest.mark.parametrize("precision", ["as_stored", "float16"])
@pytest.mark.parametrize("opset", [11, 17, 21])
def test_float8(precision, opset):
    mean = "ReduceMean(h, last)" if opset > 17 else "ReduceMean<axes = [1]>(h)"
    split = "axis = 1" + (", num_outputs = 2" if opset > 17 else "")
    body = f"""h = MatMul(x, w) m = {mean} c = Sub(h, m) a, b = Split<{split}>(c)
        g = Mul(a, b) y = Gemm<transB = 1>(g, v, bias)"""
    constants = {"w": normal(32, 48) * floats(np.arange(48) > 0), "v": normal(8, 24) / 50}
    constants |= {"bias": normal(8), "last": ints([1])}
    feed = {"x": normal(20, 32)}
    model = declared(body, feed, constants, opset=opset)
    result = converted(model, quantize="float8", precision=precision, calibrate=feed)
    assert operators(result)["QuantizeLinear"] == 2
    stored = {each.data_type for each in result.graph.initializer if len(each.dims) == 2}
    assert stored == {TensorProto.FLOAT8E4M3FN}
    found = load(result).run(None, feed)[0]
    assert_close(found, load(model).run(None, feed)[0], 0.08)
    assert_close(onnxruntime.InferenceSession("out.onnx").run(None, feed)[0], found, 0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8", "precision": "float16"}, "only types"),
        ({"quantize": "float8"}, "needs calibration"),
        ({"quantize": "int3"}, "must be"),
        ({"quantize": "int4", "block_size": 48}, "block size"),
        ({"convert_io": True}, "only to float16"),
        ({"calibrate": {"x": normal(1, 16)}}, "serve only"),
        ({"exclude": ["absent"]}, 'cannot exclude "absent"'),
        ({"quantize": "int8"}, "not all finite"),
        ({"samples": {"x": normal(1, 3)}}, "must be 16"),
        ({"quantize": "int8", "calibrate": {"x": np.full((1, 16), np.nan, "f")}}, "not finite on"),
        ({"external_data": "../data"}, "from the model's folder"),
        ({"external_data": "in.onnx"}, "part of the model that is read"),
    ],
)
def test_mistakes_leave_nothing_behind(options, message, tmp_path):
    w = normal(16, 32)
    w[0, 0] = np.inf
    with pytest.raises(tenon.errors.InvalidArgument, match=message):
        converted(declared("y = MatMul(x, w)", {"x": normal(1, 16)}, {"w": w}), **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]
