"""Small models for the tests of ONNX Runtime's two interfaces. Their arithmetic is exact."""

import onnx
import onnx.parser
from onnx import numpy_helper

from graphs import floats

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "my": 1]>'


def parse(graph):
    return onnx.parser.parse_model(f"{HEADER} {graph}")


def affine():
    """It has metadata, denotations, and an input with a default."""
    model = parse("""
        affine (float[batch, 3] x, float[2] b) => (float[batch, 2] y, float[batch, 2] z) {
            [product] p = MatMul(x, w)
            [shift] y = Add(p, b)
            [rectify] z = Relu(y)
        }""")
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(floats([[1, 2], [3, 4], [5, 6]]), "w"))
    graph.initializer.append(numpy_helper.from_array(floats([0.5, -50]), "b"))
    graph.input[0].type.denotation = "TENSOR"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.doc_string = "A graph."
    model.producer_name = "tests"
    model.domain = "org.example"
    model.doc_string = "A model."
    model.model_version = 7
    onnx.helper.set_model_props(model, {"labels": "größe,width", "empty": ""})
    return model


def save_apart(folder):
    """As "apart.onnx", with its weights in "elsewhere/weights.bin", where it does not look."""
    model = affine()
    weights = model.graph.initializer[0]
    (folder / "elsewhere").mkdir()
    (folder / "elsewhere/weights.bin").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "weights.bin", 0, len(weights.raw_data))
    weights.ClearField("raw_data")
    (folder / "apart.onnx").write_bytes(model.SerializeToString())
    return folder / "apart.onnx"


def strings():
    return parse("g (string[n] text) => (string[n] doubled) { doubled = StringConcat(text, text) }")


def nibbles():
    return parse("""
        g (int4[5] codes) => (float[5] numbers, int4[5] halved)
        <float one = {1}, float two = {2}, int4 zero = {0}> {
            numbers = DequantizeLinear(codes, one)
            halved = QuantizeLinear(numbers, two, zero)
        }""")


def containers():
    return parse("""
        g (seq(float[2]) pages, map(string, float) counts, optional(float[1]) maybe) => (
            seq(float[2]) longer, seq(float[2]) emptied, seq(map(int64, float)) scores,
            optional(float[1]) same
        ) <float[2] page = {3, 4}> {
            longer = SequenceInsert(pages, page)
            emptied = SequenceErase(pages)
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(counts)
            scores = ai.onnx.ml.ZipMap<classlabels_int64s = [10, 20, 30]>(row)
            same = Identity(maybe)
        }""")


def endless(body="next = Add(total, one)"):
    """Its loop has as many rounds as x says."""
    return parse(f"""
        g (float x) => (float y) <float zero = {{0}}, float one = {{1}}, bool yes = {{1}}> {{
            rounds = Cast<to = 7>(x)
            [repeat] y = Loop(rounds, yes, zero) <body = round (int64 i, bool go, float total)
                => (bool on, float next) {{ on = Identity(go) {body} }}>
        }}""")


def custom():
    """For the operators of tests/ort/operator_library.cpp."""
    return parse("""
        g (float[3] x) => (float[3] y, int64[3] wholes, string[1] report)
        <float[3] c = {10, 20, 30}> {
            total = my.Total(x, c, x)
            y = Neg(total)
            cast = Cast<to = 7>(x)
            wholes = my.Total(cast, cast)
            [reporter] report = my.Report<
                real = 1.5, whole = 7, word = "seven", reals = [1.0, 2.5], wholes = [3, 4],
                words = ["a", "bc"], table = float[2] {8, 9}
            >(x, c)
        }""")


def custom_misfit():
    return parse("g (double[3] x) => (double[3] y) { y = my.Total(x, x) }")


def save_all(folder):
    for make in (affine, strings, nibbles, containers, endless, custom, custom_misfit):
        onnx.save(make(), folder / f"{make.__name__}.onnx")
    save_apart(folder)
