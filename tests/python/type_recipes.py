"""Examples for the operators whose node cases are missing, or do not survive a change of type."""

import numpy as np
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

from graphs import floats, ints
from retyping import Example, dtype_named, number_of
from standard_cases import all_cases

_OPSETS = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": 4}

X = floats([[1, -2, 0], [3, 0.5, 2]])
PAIR = [X, X[:1] + 1]
TRUE = np.array(True)
WORDS = np.array(["a", "b"], object)
FORMS = {
    "float[]": X,
    "seq(float[])": PAIR,
    "optional(float[])": X,
    "optional(seq(float[]))": PAIR,
}


def example(signature, node, *inputs):
    graph = onnx.parser.parse_graph(f"test {signature} {{ {node.replace('ml.', 'ai.onnx.ml.')} }}")
    opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    names = [value.name for value in graph.input]
    return Example(
        helper.make_model(graph, opset_imports=opsets), dict(zip(names, inputs, strict=True))
    )


def unary(node, x=X, output="float"):
    return example(f"(float[] x) => ({output}[] y)", f"y = {node}(x)", x)


def _containers():
    for form, value in FORMS.items():
        branch = f"b () => ({form} z) {{ z = Identity(x) }}"
        step = "{ d = Identity(c)  w = Identity(v) }"
        body = f"b (int64 i, bool c, {form} v) => (bool d, {form} w) {step}"
        content = form.removeprefix("optional(")[:-1] if "optional" in form else form
        yield example(f"({form} x) => ({form} y)", "y = Identity(x)", value)
        yield example(
            f"(bool c, {form} x) => ({form} y)",
            f"y = If<then_branch = {branch}, else_branch = {branch}>(c)",
            TRUE,
            value,
        )
        yield example(
            f"(int64 n, bool g, {form} x) => ({form} y)",
            f"y = Loop<body = {body}>(n, g, x)",
            ints(2),
            TRUE,
            value,
        )
        yield example(f"({form} x) => (bool y)", "y = OptionalHasElement(x)", value)
        yield example(f"({form} x) => ({content} y)", "y = OptionalGetElement(x)", value)
        if content == form:
            yield example(f"({form} x) => (optional({form}) y)", "y = Optional(x)", value)
    swap = "b (float[] p, float[] q) => (float[] u, float[] v) { u = Identity(q) v = Identity(p) }"
    scan = f"y, z = Scan<num_scan_inputs = 1, body = {swap}>(s, x)"
    yield example("(float[] s, float[] x) => (float[] y, float[] z)", scan, X[1], X)
    many = "seq(float[])"
    for form in ("float[]", many):
        signature = f"({many} s, {form} x) => ({many} y, {many} z)"
        yield example(signature, f"y, z = SequenceMap<body = {swap}>(s, x)", PAIR, FORMS[form])
    yield example(f"({many} s) => (float[] y)", "y = ConcatFromSequence<axis = 0>(s)", PAIR)
    yield example(f"({many} s, int64 i) => (float[] y)", "y = SequenceAt(s, i)", PAIR, ints(-1))
    yield example(f"({many} s, int64 i) => ({many} y)", "y = SequenceErase(s, i)", PAIR, ints(0))
    yield example(f"({many} s) => (int64 y)", "y = SequenceLength(s)", PAIR)
    yield example(f"(float[] a, float[] b) => ({many} y)", "y = SequenceConstruct(a, b)", *PAIR)
    yield example(f"() => ({many} y)", "y = SequenceEmpty()")


def _makers():
    yield example("() => (float[] y)", "y = Constant<value = float[3] {1, 0, -2}>()")
    yield example(
        "(int64[] s) => (float[] y)", "y = ConstantOfShape<value = float[1] {1}>(s)", ints([2, 3])
    )
    for kind in ("Normal", "Uniform"):
        yield example("() => (float[] y)", f"y = Random{kind}<seed = 1.0, shape = [2, 3]>()")
        yield unary(f"Random{kind}Like<seed = 1.0>")
    yield unary("Bernoulli<seed = 1.0>", floats([0, 1, 0.5, 0.25, 0.75]))
    yield unary("Multinomial<seed = 1.0, sample_size = 5>", output="int32")
    image = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    yield example(
        "(float[] x, float[] r) => (float[] y)",
        "y = MaxRoiPool<pooled_shape = [2, 2]>(x, r)",
        image,
        floats([[0, 0, 1, 2, 3]]),
    )


def _conversions():
    yield unary("Cast<to = 1>", floats([1, 2, 4]))
    yield example(
        "(float[] x, float[] t) => (float[] y)", "y = CastLike(x, t)", floats([1, 2, 4]), X
    )
    codes = np.int16([-4, -1, 0, 1, 2, 3, 200])
    scale, zero = floats(2), np.array(0, np.int16)
    yield example(
        "(float[] x, float s, int16 z) => (int16[] y)",
        "y = QuantizeLinear(x, s, z)",
        floats(codes * 2),
        scale,
        zero,
    )
    yield example(
        "(int16[] x, float s, int16 z) => (float[] y)",
        "y = DequantizeLinear(x, s, z)",
        codes,
        scale,
        zero,
    )
    inputs = "int8[] a, float s, int8 u, int8[] b, float t, int8 v, float o, int8 z"
    a, zero = np.int8([[[1, 2], [3, -1]]]), np.array(0, np.int8)
    values = (a, scale, zero, a[..., :1], scale, zero, floats(4), zero)
    yield example(f"({inputs}) => (int8[] y)", "y = QLinearMatMul(a, s, u, b, t, v, o, z)", *values)
    node = "y = QLinearConv(a, s, u, b, t, v, o, z, c)"
    yield example(f"({inputs}, int32[] c) => (int8[] y)", node, *values, np.int32([-9]))


_TREE = """nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [2.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
    {0}_treeids = [0, 0], {0}_nodeids = [1, 2], {0}_ids = [0, 1], {0}_weights = [0.25, 0.75]"""
_WEIGHTS = "coefficients = [1.0, 0.0, 0.0, 0.0, 0.0, 1.25]"


def _classical():
    yield unary("ml.FeatureVectorizer<inputdimensions = [4]>")
    yield unary("ml.LinearRegressor<coefficients = [1.0, 2.0, 3.0], intercepts = [0.5]>")
    yield unary('ml.Normalizer<norm = "L2">')
    yield unary("ml.Scaler<offset = [1.0], scale = [0.5]>")
    yield unary("ml.SVMRegressor<coefficients = [1.0, 2.0, 3.0], rho = [0.5]>")
    yield unary(f"ml.TreeEnsembleRegressor<n_targets = 2, {_TREE.format('target')}>")
    yield unary("ml.Imputer<imputed_value_floats = [7.0], replaced_value_float = 2.0>")
    yield unary("ml.OneHotEncoder<cats_int64s = [1, 2, 3]>", floats([3, 1, 0]))
    for output, node in _classifiers("ints", "[0, 1]"):
        yield example(f"(float[] x) => ({output}[] y, float[] z)", node, X)


def _classifiers(kind, labels):
    output = "int64" if kind == "ints" else "string"
    linear = f"classlabels_{kind} = {labels}, {_WEIGHTS}"
    yield output, f"y, z = ml.LinearClassifier<{linear}, intercepts = [0.0, 0.0]>(x)"
    yield output, f"y, z = ml.SVMClassifier<{linear}, rho = [0.0]>(x)"
    tree = f"classlabels_{kind.replace('ints', 'int64s')} = {labels}, {_TREE.format('class')}"
    yield output, f"y, z = ml.TreeEnsembleClassifier<{tree}>(x)"


def examples_from_node_cases():
    for name, case in all_cases().items():
        graph = case.model.graph
        if name.startswith("node/") and len(graph.node) == 1 and "_expanded" not in name:
            names = [value.name for value in graph.input]
            yield Example(case.model, dict(zip(names, case.data_sets[0][0], strict=True)))


def examples_to_retype():
    return [*_containers(), *_makers(), *_conversions(), *_classical()]


def examples_of_optional_inputs():
    """These join the node cases, none of which has the input."""
    signature = "(float[] x, int64 n) => (float[] y)"
    yield example(signature, "y = DFT(x, n)", X.reshape(1, 3, 2), ints(4))
    signature = "(float[] x, float[] w, float[] r, int32[] n) => (float[] y)"
    for name, gates in (("RNN", 1), ("GRU", 3)):
        weights = np.resize(X, (1, gates, 1)) / 4
        node = f'y = {name}<hidden_size = 1>(x, w, r, "", n)'
        yield example(signature, node, X[..., None], weights, weights, np.int32([2, 1, 2]))


def _values_of(name):
    """Two values of a type that ai.onnx.ml has."""
    return WORDS if name == "string" else np.array([4, 7], dtype_named(f"({name})"))


def _bit_casts():
    for name in onnx.defs.get_schema("BitCast").type_constraints[0].allowed_type_strs:
        dtype = dtype_named(name)
        pairs = {
            "int4": "uint4",
            "uint4": "float4e2m1",
            "float4e2m1": "int4",
            "int2": "uint2",
            "uint2": "int2",
            "complex128": "complex128",
        }
        other = dtype_named(f"({pairs.get(name[7:-1], f'uint{8 * dtype.itemsize}')})")
        x = np.array([1, 0, 1, 1], np.float32).astype(dtype)
        for source, target in ((x, x.view(other)), (x.view(other), x)):
            types = [
                TensorProto.DataType.Name(number_of(a.dtype)).lower() for a in (source, target)
            ]
            signature = "({}[] x) => ({}[] y)".format(*types)
            yield (
                example(signature, f"y = BitCast<to = {number_of(target.dtype)}>(x)", source),
                target,
            )


def _label_encoders():
    names = ["string", "int64", "float", "int32", "int16", "double"]
    for keys, values in zip(names, names[1:] + names[:1], strict=True):
        given = example(
            f"({keys}[] x) => ({values}[] y)", "y = ml.LabelEncoder(x)", _values_of(keys)[::-1]
        )
        for role, name in (("keys", keys), ("values", values)):
            table = numpy_helper.from_array(_values_of(name))
            given.model.graph.node[0].attribute.append(
                helper.make_attribute(f"{role}_tensor", table)
            )
        yield given, _values_of(values)[::-1]


def _maps():
    vocabularies = {
        "string": 'string_vocabulary = ["b", "a"]',
        "int64": "int64_vocabulary = [7, 4]",
    }
    for name in (
        onnx.defs.get_schema("DictVectorizer", domain="ai.onnx.ml")
        .type_constraints[0]
        .allowed_type_strs
    ):
        keys, values = name[4:-1].split(", ")
        mapping = dict(zip(_values_of(keys).tolist(), _values_of(values).tolist(), strict=True))
        node = f"y = ml.DictVectorizer<{vocabularies[keys]}>(x)"
        yield (
            example(f"({name} x) => ({values}[] y)", node, mapping),
            _values_of(values)[None, ::-1],
        )
    for values, mapping, to, expected in (
        ("float", {2: 4.0, 1: 7.0}, "int64", ints([[7, 4]])),
        ("string", {2: "4", 1: "7"}, "float", floats([[7, 4]])),
        ("string", {2: "b", 1: "a"}, "string", WORDS[None]),
    ):
        node = f'y = ml.CastMap<cast_to = "TO_{to.upper()}">(x)'
        yield example(f"(map(int64, {values}) x) => ({to}[] y)", node, mapping), expected
    for keys, labels in (("string", 'strings = ["a", "b"]'), ("int64", "int64s = [4, 7]")):
        signature = f"(float[] x) => (seq(map({keys}, float)) y)"
        expected = [dict(zip(_values_of(keys).tolist(), [1.0, 2.0], strict=True))]
        yield (
            example(signature, f"y = ml.ZipMap<classlabels_{labels}>(x)", floats([[1, 2]])),
            expected,
        )


def examples_with_results():
    """Where a type needs attributes of its own. Each comes with its first output."""
    yield from (*_bit_casts(), *_label_encoders(), *_maps())
    mapper = 'y = ml.CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [4, 7]>(x)'
    for source, target in (("string", "int64"), ("int64", "string")):
        signature = f"({source}[] x) => ({target}[] y)"
        yield example(signature, mapper, _values_of(source)), _values_of(target)
    for name in ("int32", "int64"):
        node = "y = ml.Imputer<imputed_value_int64s = [4], replaced_value_int64 = 7>(x)"
        x = _values_of(name)[None]
        yield example(f"({name}[] x) => ({name}[] y)", node, x), np.full_like(x, 4)
    signature = "(string[] x, int64[] i, int64[] b) => (string[] y)"
    inputs = (WORDS.reshape(1, 2, 1), ints([1, 2]), ints([1, 2]))
    yield example(signature, "y = Col2Im(x, i, b)", *inputs), WORDS.reshape(1, 1, 1, 2)
    node = """y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1,
        max_skip_count = 0, ngram_counts = [0], ngram_indexes = [0, 1],
        pool_strings = ["c", "b"]>(x)"""
    yield example("(string[] x) => (float[] y)", node, WORDS), floats([0, 1])
    node = 'y = ml.OneHotEncoder<cats_strings = ["b", "a"]>(x)'
    yield example("(string[] x) => (float[] y)", node, WORDS), floats([[0, 1], [1, 0]])
    for output, node in _classifiers("strings", '["a", "b"]'):
        signature = f"(float[] x) => ({output}[] y, float[] z)"
        yield example(signature, node, floats([[1, 0, 0], [3, 0, 4]])), WORDS
