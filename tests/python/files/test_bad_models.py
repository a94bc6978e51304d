"""The limits on what a file may ask for, and the promises of SECURITY.md."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper
from test_protobuf import delimited

import tenon
from graphs import floats, ints, load, make_model, normal, operators_run
from tenon import errors

X = {"x": floats([1, 2])}

#: Loads or converts files with little memory to spare, and reports on each attempt.
CAPPED = """
import json, resource, sys, time
import tenon

pages = int(open("/proc/self/statm").read().split()[0])
cap = pages * resource.getpagesize() + int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
options = tenon.SessionOptions(intra_op_num_threads=1)
reports = {}
for path in sys.argv[3:]:
    start, message = time.process_time(), ""
    try:
        if sys.argv[2] == "load":
            tenon.InferenceSession(path, options)
        else:
            tenon.convert(path, path + ".out", precision="float16")
    except tenon.errors.Error as error:
        message = str(error)
    reports[path] = message, time.process_time() - start
print(json.dumps(reports))
"""


def under_a_cap(spare_bytes, files, folder, use="load"):
    """For each file, the error's message and the CPU seconds."""
    for name, data in files.items():
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
    command = [sys.executable, "-c", CAPPED, str(spare_bytes), use]
    command += [folder / name for name in files]
    reports = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {name: reports[str(folder / name)] for name in files}


def with_functions(body, functions):
    model = make_model(body, X, {"c": np.array(True)})
    model.opset_import.append(helper.make_opsetid("local", 1))
    header = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    model.functions.extend(onnx.parser.parse_function(header + text) for text in functions)
    return model


def doubling_calls(levels, last="b = Neg(a)", name="F0"):
    call = "F{0}(a) => (b) {{ t = local.F{1}(a) b = local.F{1}(t) }}"
    functions = [call.format(level, level + 1) for level in range(levels)]
    model = with_functions("y = local.F0(x)", [*functions, f"F{levels}(a) => (b) {{ {last} }}"])
    model.graph.node[0].name = name
    return model


def doubling_graphs(levels):
    """Each function hands on a graph that holds the one that it was given twice."""
    both = "If(c) <then_branch: graph = @g, else_branch: graph = @g>"
    call = "F{0}<g>(c) => (b) {{ b = local.F{1}<g = h () => (r) {{ r = {2} }}>(c) }}"
    functions = [call.format(level, level + 1, both) for level in range(levels)]
    body = "y = local.F0<g = h () => (r) { r = Neg(x) }>(c)"
    return with_functions(body, [*functions, f"F{levels}<g>(c) => (b) {{ b = {both} }}"])


def gradients_of_gradients(order):
    step = 'g{0} = ai.onnx.preview.training.Gradient<xs = ["x"], y = "g{1}">(x)'
    steps = " ".join(step.format(index + 1, index) for index in range(order))
    model = make_model(f"e = Mul(x, x) g0 = Exp(e) {steps} y = Identity(g{order})", X)
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview.training", 1))
    return model


def nested(innermost, wrap, levels):
    for _ in range(levels):
        innermost = wrap(innermost)
    return innermost


def added_to_graph(fields):
    return make_model("y = Neg(x)", X).SerializeToString() + delimited(7, fields)


def with_initializer(**fields):
    model = make_model("y = Neg(w)", {})
    model.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    return model


def with_sparse_zeros(count, size):
    model = make_model("y = Neg(x)", X)
    for index in range(count):
        values, places = numpy_helper.from_array(floats([]), f"s{index}"), TensorProto()
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [size]))
    return model


def files_past_a_limit():
    default = "F<g: graph = h () => (r) { r = If(c) <then_branch: graph = @g> }>(c) => (b)"
    table = "b = Constant<value_ints = [" + "1, " * 5000 + "1]>()"
    subgraphs = nested(b"", lambda graph: delimited(1, delimited(5, delimited(6, graph))), 2000)
    sequences = nested(b"", lambda item: delimited(4, delimited(1, item)), 2000)
    return {
        "calls": (doubling_calls(80), "more than 1000000 nodes"),
        "passed graphs": (doubling_graphs(40), "more than 1000000 nodes|expand to more than"),
        "attributes": (doubling_calls(20, table), "expand to more than 2147483648 bytes"),
        "names": (doubling_calls(18, name="n" * 10_000), "expand to more than 2147483648 bytes"),
        "recursion": (
            with_functions("y = local.F(x)", ["F(a) => (b) { b = local.F(a) }"]),
            'the function "F" calls itself',
        ),
        "recursive default": (
            with_functions("y = local.F(c)", [default + "{ b = If(c) <then_branch: graph = @g> }"]),
            'in the function "F", the default of "g" refers to "g"',
        ),
        "gradients": (gradients_of_gradients(60), "gradients add more than 20000 nodes"),
        "subgraphs": (added_to_graph(subgraphs), "nested more than 100 deep"),
        "types": (added_to_graph(delimited(11, delimited(2, sequences))), "more than 400 deep"),
        "nodes": (added_to_graph(delimited(1, b"") * 4_800_000), "more than 1000000 nodes"),
        "rank": (with_initializer(dims=[1] * 33, float_data=[0]), '"w": it has 33 axes'),
        "size": (with_initializer(dims=[2**32, 2**32]), '"w": the size .* does not fit in 64 bits'),
        "data": (with_initializer(dims=[2**40]), '"w": .* needs 1099511627776 values'),
        "sparse": (with_sparse_zeros(1, 2**32), '"s0": it would grow from .* to 17179869184 bytes'),
    }


@pytest.mark.parametrize("use", ["load", "convert"])
def test_files_past_a_limit_are_refused_within_a_second_and_128_mb(tmp_path, use):
    cases = files_past_a_limit()
    reports = under_a_cap(2**27, {name: file for name, (file, _) in cases.items()}, tmp_path, use)
    for name, (message, seconds) in reports.items():
        assert re.search(cases[name][1], message), name
        assert seconds < 1, name


def test_files_within_the_limits_load():
    np.testing.assert_array_equal(load(doubling_calls(9)).run(None, X)[0], X["x"])
    np.testing.assert_array_equal(load(doubling_graphs(5)).run(None, {"x": X["x"]})[0], -X["x"])
    chain = [f"F{level}(a) => (b) {{ b = local.F{level + 1}(a) }}" for level in range(99)]
    deepest = with_functions("y = local.F0(x)", [*chain, "F99(a) => (b) { b = Neg(a) }"])
    np.testing.assert_array_equal(load(deepest).run(None, X)[0], -X["x"])
    assert load(with_initializer(dims=[1] * 32, float_data=[0])).get_outputs()[0].shape == [1] * 32


def test_sparse_tensors_share_one_allowance():
    model = with_sparse_zeros(2, 1000)
    model.graph.sparse_initializer[0].dims[0] = 2**20
    model.graph.sparse_initializer[1].dims[0] = 2**28 - 2**19
    with pytest.raises(errors.InvalidGraph, match='"s1": it would grow'):
        load(model)


def doubled_constant(times):
    steps = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(times))
    return make_model(f"{steps} y = ReduceSum(c{times})", {}, {"c0": floats([1])})


def test_folding_has_a_budget(tmp_path):
    fills = " ".join(f"f{i} = Expand(one, size) a{i} = Add(x, f{i})" for i in range(4000))
    sums = ", ".join(f"a{i}" for i in range(4000))
    pool = "MaxPool<kernel_shape = [255, 255], pads = [380, 380, 380, 380]>"
    files = {
        "doubling": doubled_constant(40),
        "many": make_model(
            f"{fills} y = Max({sums})", {"x": floats(0)}, {"one": floats(1), "size": ints([2**18])}
        ),
        "slow": make_model(f"y = {pool}(w)", {}, {"w": normal(1, 1, 1, 1)}),
    }
    for name, (message, seconds) in under_a_cap(2**30, files, tmp_path).items():
        assert message == "", name
        assert seconds < 10, name


def test_what_the_budget_leaves_is_computed_in_the_run():
    assert operators_run(load(doubled_constant(16))) == {}
    session = load(doubled_constant(26))
    assert operators_run(session) == {"Concat": 1, "ReduceSum": 1}
    assert session.run(None, {})[0] == 2**26


def test_long_chain_of_folds_is_converted(tmp_path):
    steps = " ".join(f"w{i + 1} = Neg(w{i})" for i in range(5000))
    weights = normal(2000)
    model = make_model(f"{steps} y = Add(x, w5000)", {"x": weights}, {"w0": weights})
    onnx.save(model, tmp_path / "m.onnx")
    tenon.convert(tmp_path / "m.onnx", tmp_path / "out.onnx")
    found = load(tmp_path / "out.onnx").run(None, {"x": weights})[0]
    np.testing.assert_array_equal(found, 2 * weights)


def test_names_that_are_defined_twice():
    model = make_model("y = LeakyRelu<alpha = 0.5>(w)", {}, {"w": floats([-2])})
    node, initializers = model.graph.node[0], model.graph.initializer
    # An exact repeat leaves no doubt.
    node.attribute.append(node.attribute[0])
    initializers.append(initializers[0])
    assert load(model).run(None, {})[0] == -1
    initializers[1].raw_data = bytes(4)
    assert load(model).run(None, {})[0] == 0
    node.attribute[1].f = 1
    with pytest.raises(errors.InvalidGraph, match='"y": the attribute "alpha" is defined twice'):
        load(model)
    model = make_model("y = Neg(x)", X)
    model.graph.input.append(model.graph.input[0])
    with pytest.raises(errors.InvalidGraph, match='the name "x" is defined twice'):
        load(model)


@pytest.mark.parametrize("name", [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_name_that_is_not_utf8(name):
    with pytest.raises(errors.InvalidProtobuf, match="is not UTF-8"):
        load(added_to_graph(delimited(11, delimited(1, name))))


class TestExternalData:
    """Every path here leads to a file that the test has made."""

    @pytest.fixture(autouse=True)
    def _folders(self, tmp_path):
        self.folder = tmp_path / "model"
        (self.folder / "inner").mkdir(parents=True)
        self.outside = tmp_path / "outside.data"
        for path in (self.outside, self.folder / "inner" / "w.data"):
            path.write_bytes(floats([1, 2]).tobytes())

    def saved(self, location, place="initializer", **entries):
        tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2])
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": str(location), **entries}.items():
            tensor.external_data.add(key=key, value=value)
        model = make_model("y = Add(x, w)", X)
        if place == "initializer":
            model.graph.initializer.append(tensor)
        elif place == "constant":
            model.graph.node.append(helper.make_node("Constant", [], ["w"], value=tensor))
        else:
            places = numpy_helper.from_array(ints([0, 1]))
            model.graph.sparse_initializer.append(helper.make_sparse_tensor(tensor, places, [2]))
        path = self.folder / "m.onnx"
        path.write_bytes(model.SerializeToString())
        return path

    @pytest.mark.parametrize("place", ["initializer", "constant", "sparse"])
    def test_no_way_out(self, place):
        ways = ["../outside.data", "inner/../../outside.data", self.outside, "", "inner/w.data\0"]
        for location in ways:
            path = self.saved(location, place)
            for use in (load, tenon.inspect, lambda path: tenon.convert(path, f"{path}.out")):
                with pytest.raises(errors.InvalidGraph, match="not inside the model's folder"):
                    use(path)
        assert load(self.saved("./inner/w.data", place)).run(None, X)[0].tolist() == [2, 4]

    def test_links_are_followed(self):
        (self.folder / "link.data").symlink_to(self.outside)
        assert load(self.saved("link.data")).run(None, X)[0].tolist() == [2, 4]

    def test_only_regular_files_are_read(self):
        os.mkfifo(self.folder / "pipe")
        for location, reason in [("pipe", "not a regular file"), ("inner", "it is a folder")]:
            with pytest.raises(errors.NoSuchFile, match=reason):
                load(self.saved(location))

    @pytest.mark.parametrize("key", ["offset", "length"])
    @pytest.mark.parametrize("value", ["-1", "1x", "9", str(2**64 - 1), str(2**64)])
    def test_range_outside_the_file(self, key, value):
        with pytest.raises(errors.Error, match=r'"w": .*(is not a size|which has only 8)'):
            load(self.saved("inner/w.data", **{key: value}))


def test_library_has_no_way_to_connect_or_to_start_a_program():
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    libraries = [path for path in mapped if re.search(r"/(libtenon|_core\.[^/]*so)[^/]*$", path)]
    assert len(libraries) >= 2
    for library in libraries:
        listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", library])
        imported = set(re.findall(r"U (\w+)", listing.decode()))
        assert "memcpy" in imported
        pattern = r"socket.*|connect|bind|send(to|msg)?|getaddrinfo|gethostby.*|curl_.*|SSL_.*"
        pattern += r"|system|popen|v?fork|exec[lv].*|posix_spawnp?"
        assert [name for name in imported if re.fullmatch(pattern, name)] == []


def test_package_opens_no_socket(tmp_path):
    onnx.save(make_model("y = Neg(x)", X), tmp_path / "m.onnx")
    program = """
import sys
events = []
sys.addaudithook(lambda event, arguments: events.append(event))
import numpy, tenon
tenon.enable_telemetry_events()
tenon.InferenceSession(sys.argv[1]).run(None, {"x": numpy.zeros(2, "f")})
tenon.convert(sys.argv[1], sys.argv[1] + ".out")
assert "import" in events
print([event for event in events if event.startswith(("socket.", "subprocess.", "urllib."))])
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "m.onnx"]) == b"[]\n"
