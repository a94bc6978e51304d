"""If, Loop, Scan and SequenceMap: what the onnx package's cases leave out."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from onnx import helper, numpy_helper

from graphs import assert_close, floats, ints, load, make_model, normal, operators_run
from tenon import errors

YES, NO = np.array(True), np.array(False)


@pytest.fixture(params=["rewritten", "plain"])
def run(request, device):
    def run_all(body, inputs, constants=None, **form):
        model = make_model(body, inputs, constants, **form)
        return load(model, device, optimize=request.param == "rewritten").run(None, inputs)

    return run_all


def branches(first, second, condition="c", output="y"):
    return f"""{output} = If({condition}) <then_branch = t () => (a) {{ {first} }},
                                           else_branch = e () => (b) {{ {second} }}>"""


@pytest.mark.parametrize("shapes", ["fixed", "free", "unknown"])
@pytest.mark.parametrize("condition", [YES, NO])
def test_branches_read_outer_values_and_constants(run, condition, shapes):
    x, w = normal(3, 80), normal(80, 80)
    body = "r = Relu(x) v = Transpose(w) " + branches("a = MatMul(r, w)", "b = MatMul(x, v)")
    (y,) = run(body, {"x": x, "c": condition}, {"w": w}, shapes=shapes)
    assert_close(y, np.maximum(x, 0) @ w if condition else x @ w.T)


def test_subgraphs_are_rewritten():
    inputs = {"x": normal(3, 8), "c": YES}
    body = "v = Transpose(w) " + branches("p = MatMul(x, v) a = Relu(p)", "b = Identity(x)")
    counts = operators_run(load(make_model(body, inputs, {"w": normal(8, 8)})))
    assert counts == {"If": 1, "MatMul": 1}


def test_node_is_ordered_after_what_its_subgraph_reads(run):
    body = branches("a = Neg(late)", "b = Abs(x)") + " late = Add(x, x)"
    assert run(body, {"x": floats([1, 2]), "c": YES})[0].tolist() == [-2, -4]


def test_nested_branch_reads_through_two_levels(run):
    inner = """a = If(d) <then_branch = g () => (m) { m = Add(x, k) },
                          else_branch = h () => (n) { n = Mul(x, k) }>"""
    inputs = {"x": floats([3]), "c": YES, "d": NO}
    assert run(branches(inner, "b = Neg(x)"), inputs, {"k": floats([5])})[0].tolist() == [15]


@pytest.mark.parametrize(
    "condition",
    [
        "s = Size(x) two = Constant<value_int = 2>() c = Equal(s, two)",
        "s = Sin(k) c = Less(s, k)",
    ],
)
def test_known_condition_leaves_no_branch(condition):
    x = floats([1, 2])
    body = condition + " " + branches("a = Add(x, k)", "b = Sqrt(x)")
    session = load(make_model(body, {"x": x}, {"k": floats(3)}))
    assert operators_run(session) == {"FusedElementwise": 1}
    assert session.run(None, {"x": x})[0].tolist() == [4, 5]


def test_known_condition_with_an_unread_nested_branch():
    body = """s = Sin(k) c = Less(s, k)
        y, unread = If(c) <
            then_branch = t () => (a, b) {
                a = Neg(x)
                b = If(c) <then_branch = g () => (m) { m = Abs(x) },
                           else_branch = h () => (n) { n = Exp(x) }> },
            else_branch = e () => (p, q) { p = Abs(x) q = Abs(x) }>"""
    session = load(make_model(body, {"x": floats([1])}, {"k": floats(3)}))
    assert operators_run(session) == {"FusedElementwise": 1}
    assert session.run(None, {"x": floats([1])})[0].tolist() == [-1]


@pytest.mark.parametrize(
    "misfit", ["a = Squeeze(x, zero)", "g = Gather(table, nine) a = Add(x, g)", "a = MatMul(x, x)"]
)
@pytest.mark.parametrize("optimize", [True, False])
def test_branch_that_does_not_fit_fails_only_when_taken(misfit, optimize):
    x = normal(2, 3)
    constants = {"zero": ints([0]), "nine": ints([9]), "table": floats([1, 2])}
    model = make_model(branches(misfit, "b = Neg(x)"), {"x": x, "c": NO}, constants)
    session = load(model, optimize=optimize)
    assert_close(session.run(None, {"x": x, "c": NO})[0], -x)
    with pytest.raises(errors.InvalidArgument, match='If "y": then_branch: '):
        session.run(None, {"x": x, "c": YES})


def test_branches_of_different_ranks():
    body = "s = Shape<end = 1>(x) c = Equal(s, one) "
    body += branches("a = Squeeze(x, zero)", "b = Identity(x)", output="z") + " y = Neg(z)"
    constants = {"zero": ints([0]), "one": ints([1])}
    session = load(make_model(body, {"x": normal(1, 3)}, constants, shapes="batch"))
    assert session.run(None, {"x": normal(1, 3)})[0].shape == (3,)
    assert session.run(None, {"x": normal(2, 3)})[0].shape == (2, 3)


def test_outputs_share_no_memory():
    body = """y, z, v = If(c) <
        then_branch = t () => (a, a, x) { a = Neg(x) },
        else_branch = e () => (k, b, b) { b = Abs(x) }>"""
    x = floats([1, 2])
    session = load(make_model(body, {"x": x, "c": YES}, {"k": floats([7, 8])}, outputs="y z v"))
    for condition, first in [(YES, [-1, -2]), (NO, [7, 8]), (NO, [7, 8])]:
        y, z, v = session.run(None, {"x": x, "c": condition})
        assert y.tolist() == first
        assert not any(np.shares_memory(*pair) for pair in [(y, z), (z, v), (v, x), (y, v)])
        y[:] = 0


def loop(body, carried="x", outputs="y", limit="n", condition='""', results="next"):
    return f"""{outputs} = Loop({limit}, {condition}, {carried}) <
        body = g (int64 i, bool go, float[1] v) => (more, {results}) {{ {body} }}>"""


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_carried_value_outgrows_its_declared_shape(run, rounds):
    body = "more = Identity(go) next = Concat<axis = 0>(v, v) size = Size(v)"
    graph = loop(body, outputs="y, sizes", results="next, size") + " total = Size(y)"
    y, sizes, total = run(graph, {"x": floats([3]), "n": ints(rounds)}, outputs="y sizes total")
    assert y.tolist() == [3] * 2**rounds
    assert sizes.tolist() == [2**step for step in range(rounds)]
    assert total == 2**rounds


def test_carried_value_changes_rank(run):
    body = loop("more = Identity(go) next = Unsqueeze(v, zero)")
    assert run(body, {"x": floats([3]), "n": ints(3)}, {"zero": ints([0])})[0].shape == (1, 1, 1, 1)


def test_change_of_shape_reaches_a_carried_value_late(run):
    body = """y, z, sizes = Loop(n, "", x, x) <body = g (i, go, p, q) => (go, r, p, size) {
        r = Concat<axis = 0>(p, x)
        size = Size(q) }>"""
    (sizes,) = run(body, {"x": floats([3]), "n": ints(4)}, outputs="sizes")
    assert sizes.tolist() == [1, 1, 2, 3]


def test_steady_carried_shape_is_known_after_the_loop():
    body = loop("more = Identity(go) next = MatMul(v, w)")
    model = make_model(body, {"x": normal(2, 4), "n": ints(3)}, {"w": normal(4, 4)})
    assert load(model).get_outputs()[0].shape == [2, 4]


@pytest.mark.parametrize(
    ("limit", "condition", "start", "expected"),
    [
        ("n", "c", YES, 16),
        ('""', "c", YES, 16),
        ('""', '""', YES, 16),
        ("n", "c", NO, 1),
        ("n", '""', YES, 64),
    ],
)
def test_ways_to_end_a_loop(run, limit, condition, start, expected):
    body = loop("next = Add(v, v) more = Less(next, ten)", limit=limit, condition=condition)
    inputs = {"x": floats([1]), "n": ints(6), "c": start}
    assert run(body, inputs, {"ten": floats(10)})[0].tolist() == [expected]


def test_loop_without_rounds_keeps_the_sizes_of_its_stacked_output(run):
    body = loop("more = Identity(go) next = Neg(v) s = Abs(w)", outputs="z, y", results="next, s")
    inputs = {"x": floats([1]), "n": ints(-1), "w": normal(5, 2)}
    assert run(body, inputs, shapes="free")[0].shape == (0, 5, 2)


def test_stacked_output_must_keep_its_shape(run):
    body = "more = Identity(go) next = Concat<axis = 0>(v, v)"
    with pytest.raises(errors.InvalidArgument, match=r"cannot stack float32\[2\] and float32\[4\]"):
        run(loop(body, outputs="z, y", results="next, next"), {"x": floats([1]), "n": ints(2)})


def test_loop_from_many_threads(device):
    body = loop("more = Identity(go) next = Add(v, x)")
    session = load(make_model(body, {"x": floats([1]), "n": ints(1)}), device)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: session.run(None, {"x": floats([n]), "n": ints(n)}), range(40))
    assert [y.item() for (y,) in results] == [n * (n + 1) for n in range(40)]


def scan(attributes="", inputs="s, x"):
    return f"""y, z = Scan({inputs}) <num_scan_inputs = 1, {attributes}
        body = g (total, item) => (next, next) {{ next = Add(total, item) }}>"""


@pytest.mark.parametrize("shapes", ["fixed", "unknown"])
@pytest.mark.parametrize(("read", "write"), [(0, 0), (1, 2), (-1, 1), (2, -1)])
@pytest.mark.parametrize(("backwards", "reverses"), [(0, 1), (1, 0)])
def test_scan_axes_and_directions(run, shapes, read, write, backwards, reverses):
    x = normal(2, 3, 4)
    items = np.moveaxis(x, read, 0)[:: -1 if backwards else 1]
    attributes = f"""scan_input_axes = [{read}], scan_output_axes = [{write}],
        scan_input_directions = [{backwards}], scan_output_directions = [{reverses}],"""
    inputs = {"s": np.zeros_like(items[0]), "x": x}
    y, z = run(scan(attributes), inputs, outputs="y z", shapes=shapes)
    assert_close(y, items.sum(0))
    assert_close(z, np.moveaxis(items.cumsum(0)[:: -1 if reverses else 1], 0, write))


def test_scan_of_nothing(run):
    y, z = run(scan(), {"s": floats([1, 2]), "x": normal(0, 2)}, outputs="y z", shapes="batch")
    assert (y.tolist(), z.shape) == ([1, 2], (0, 2))


def test_scan_of_opset_8_pads_short_sequences(run):
    inputs = {"n": ints([2, 0, 3]), "s": floats([[10], [20], [30]])}
    inputs["x"] = np.arange(1, 10, dtype=np.float32).reshape(3, 3, 1)
    y, z = run(scan("directions = [1],", "n, s, x"), inputs, outputs="y z", opset=8)
    assert y[:, 0].tolist() == [13, 20, 54]
    assert z[:, :, 0].tolist() == [[12, 13, 0], [0, 0, 0], [39, 47, 54]]
    with pytest.raises(errors.InvalidArgument, match="a sequence length is 4"):
        run(scan("", "n, s, x"), inputs | {"n": ints([4, 0, 0])}, opset=8)


def test_scan_of_strings(run):
    body = """y = Scan(x) <num_scan_inputs = 1, scan_input_directions = [1],
        body = g (item) => (copy) { copy = Identity(item) }>"""
    assert run(body, {"x": np.array(["a", "b" * 40], object)})[0].tolist() == ["b" * 40, "a"]


def test_scanned_tensors_must_have_one_length(run):
    body = "y = Scan(x, w) <num_scan_inputs = 2, body = g (a, b) => (c) { c = Add(a, b) }>"
    with pytest.raises(errors.InvalidArgument, match="length 2 and one of length 3"):
        run(body, {"x": normal(2), "w": normal(3)})


def test_sequence_map_reads_outer_values(run):
    body = """parts = SplitToSequence<keepdims = 0>(x)
        sums = SequenceMap(parts, w) <body = g (a, b) => (d) { c = Add(a, b) d = Mul(c, v) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(sums)"""
    x, w, v = normal(3, 2), normal(2), normal(2)
    assert_close(run(body, {"x": x, "w": w, "v": v})[0], (x + w) * v)


def test_subgraph_initialiser_hides_an_outer_name():
    model = make_model(branches("a = Add(x, k)", "b = Add(x, k)"), {"x": floats(1), "c": YES})
    model.graph.initializer.append(numpy_helper.from_array(floats(10), "k"))
    model.graph.node[0].attribute[0].g.initializer.append(numpy_helper.from_array(floats(20), "k"))
    session = load(model)
    assert [session.run(None, {"x": floats(1), "c": c})[0] for c in (YES, NO)] == [21, 11]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (branches("a = Neg(x)", "b = Neg(x)", condition="x"), "condition must be bool"),
        (branches("a = Neg(x)", "b = Not(c)"), "float32 in one branch and bool in the other"),
        (branches("a = Neg(x)", "b = Neg(absent)"), 'else_branch: .*nothing defines "absent"'),
        (branches("a = Neg(y)", "b = Neg(x)"), "depends on its own output"),
        (branches("a = Not(x)", "b = Not(x)"), "then_branch: Not"),
        (branches("a = Neg(x)", "b = Neg(x)", output="y, z"), "it has 2 outputs"),
        ("y = If(c) <then_branch = 1, else_branch = 2>", "must be a graph"),
        (loop("more = Identity(go) next = Not(go)"), "but its body gives bool"),
        (loop("more = Neg(v) next = Neg(v)"), "first output must be bool"),
        (loop("more = Not(go) next = Neg(v)", carried="x, x"), "takes 3 inputs, and is given 4"),
        (loop("more = Not(go) next = Neg(v)", outputs="y, z"), "has 2 outputs, and needs 3"),
        (loop("more = Not(go) next = Neg(v)", limit="x"), "trip count must be int64"),
        (scan("scan_input_axes = [1],", "x, x"), "axis 1 is out of range"),
        (scan("scan_output_axes = [0, 0],", "x, x"), "has 2 entries, and needs 1"),
        (scan("scan_input_directions = [2],", "x, x"), "only 0 and 1"),
        (scan("", "x, x").replace("inputs = 1", "inputs = -1"), "cannot scan -1"),
        ("y = SequenceMap(x) <body = g (a) => (b) { b = Neg(a) }>", "takes a sequence"),
    ],
)
def test_invalid_node_is_refused(body, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        load(make_model(body, {"x": floats([1]), "c": YES, "n": ints(1)}))


def test_unknown_operators_in_subgraphs_are_listed():
    body = "z = Outer(x) " + branches("a = Inner(x)", "b = Neg(x)")
    with pytest.raises(errors.NotImplemented, match=r'(?s)"Inner".*"Outer"'):
        load(make_model(body, {"x": floats([1]), "c": YES}))


def _field(number, payload):
    length, prefix = len(payload), bytearray([number << 3 | 2])
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + payload


def test_absurd_nesting_is_refused():
    # Written by hand, since protobuf itself refuses such depths.
    graph = onnx.parser.parse_graph("g () => (a) { a = Neg(x) }").SerializeToString()
    for _ in range(3000):
        graph = _field(1, _field(4, b"If") + _field(5, _field(6, graph)))
    model = _field(7, graph) + _field(8, helper.make_opsetid("", 20).SerializeToString())
    with pytest.raises(errors.InvalidGraph, match="nested more than 100 deep"):
        load(model)


def counted_loop(outputs, starts, parameters, results, step):
    return f"""{outputs} = Loop(n, "", {starts}) <body = b (int64 i, bool c, {parameters}) =>
        (bool d, {results}) {{ d = Identity(c) {step} }}>"""


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shift", [0, -7])
def test_a_slice_at_the_round(run, axis, shift):
    """Its last rounds reach past the end, and a negative start counts from there."""
    step = """s = Add(i, shift) e = Add(s, two) r = Slice(x, s, e, axes)
              m = ReduceSum<keepdims = 0>(r) h = Mul(t, half) u = Add(h, m)"""
    x = normal(6, 7)
    constants = {"shift": ints([shift]), "two": ints(2), "axes": ints([axis]), "half": floats(0.5)}
    feed = {"n": ints(9), "x": x, "z": floats(0)}
    (y,) = run(counted_loop("y", "z", "float t", "u", step), feed, constants)
    total = 0
    for start in range(shift, shift + 9):
        total = total / 2 + x.swapaxes(0, axis)[start : start + 2].sum()
    assert_close(y, np.array(total))


def test_a_slice_that_leaves_a_loop_is_a_copy(run):
    step = "s = Add(i, zero) e = Add(s, one) u = Slice(x, s, e)"
    feed = {"n": ints(3), "x": normal(5, 4), "z": normal(1, 4)}
    body = counted_loop("y", "z", "float[1, 4] t", "u", step)
    (y,) = run(body, feed, {"zero": ints([0]), "one": ints(1)})
    np.testing.assert_array_equal(y, feed["x"][2:3])
    assert not np.shares_memory(y, feed["x"])


@pytest.mark.parametrize("rounds", [0, 1, 5])
@pytest.mark.parametrize(("axis", "start"), [(0, (2, 3)), (-1, (2, 0)), (1, (0, 0))])
@pytest.mark.parametrize("order", ["all, g", "g, all"])
def test_a_value_that_grows_by_concat(run, rounds, axis, start, order):
    step = f"g = Add(h, h) more = Concat<axis = {axis}>({order})"
    feed = {"n": ints(rounds), "x": normal(2, 3), "z": normal(*start)}
    body = counted_loop("k, y", "x, z", "float[2, 3] h, float[?, ?] all", "g, more", step)
    pieces = [feed["z"]] * (feed["z"].size > 0 or rounds == 0)
    pieces += [feed["x"] * 2 ** (1 + index) for index in range(rounds)]
    expected = np.concatenate(pieces if order == "all, g" else pieces[::-1], axis)
    np.testing.assert_array_equal(run(body, feed, shapes="free")[0], expected, strict=True)


def test_pieces_that_do_not_fit_are_refused(run):
    step = "g = Concat<axis = 1>(h, h) more = Concat<axis = 0>(all, h)"
    body = counted_loop("k, y", "x, x", "float[?, ?] h, float[?, ?] all", "g, more", step)
    with pytest.raises(errors.InvalidArgument, match="cannot join"):
        run(body, {"n": ints(3), "x": normal(2, 3)}, shapes="free")


@pytest.mark.parametrize("place", ["", ", front"])
def test_a_sequence_that_grows(run, place):
    step = f"g = Concat<axis = 0>(h, x) more = SequenceInsert(all, g{place})"
    loop = counted_loop("k, y", "x, s", "float[?] h, seq(float[?]) all", "g, more", step)
    feed = {"n": ints(3), "x": normal(2)}
    (y,) = run(f"s = SequenceConstruct(x) {loop}", feed, {"front": ints(0)})
    assert [len(item) for item in y] == ([8, 6, 4, 2] if place else [2, 4, 6, 8])


def test_appending_takes_time_in_proportion_to_the_rounds(device):
    """Copying all that came before in each round would move 80 GB."""
    step = "more = Concat<axis = 0>(all, x)"
    feed = {"n": ints(2000), "x": normal(1, 10_000)}
    session = load(
        make_model(counted_loop("y", "x", "float[?, ?] all", "more", step), feed), device
    )
    start = time.process_time()
    assert session.run(None, feed)[0].shape == (2001, 10_000)
    assert time.process_time() - start < 2
