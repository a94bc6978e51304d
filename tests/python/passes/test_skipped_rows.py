"""Rows that no output needs are not computed, and all the others are."""

import re

import numpy as np
import pytest

import tenon
from graphs import assert_close, check, floats, ints, load, make_model, normal, operators_run
from tenon.errors import InvalidArgument

WIDTH = 16
LOWEST = np.finfo(np.float32).min


def constants():
    matrices = {name: normal(WIDTH, WIDTH) / 4 for name in ("wq", "wk", "wv", "wo", "wf")}
    return matrices | {
        "g": normal(WIDTH),
        "split": ints([0, 0, 2, WIDTH // 2]),
        "join": ints([0, 0, WIDTH]),
        "first": ints(0),
        "third": ints(2),
        "last": ints(-1),
        "zero": ints([0]),
        "one": ints([1]),
        "two": ints([2]),
        "back": ints([-1]),
        "end": ints([2**63 - 1]),
        "half": floats(0.5),
    }


def layer(x, y):
    return f"""
        q{y} = MatMul({x}, wq) k{y} = MatMul({x}, wk) v{y} = MatMul({x}, wv)
        qs{y} = Reshape(q{y}, split) qt{y} = Transpose<perm = [0, 2, 1, 3]>(qs{y})
        ks{y} = Reshape(k{y}, split) kt{y} = Transpose<perm = [0, 2, 3, 1]>(ks{y})
        vs{y} = Reshape(v{y}, split) vt{y} = Transpose<perm = [0, 2, 1, 3]>(vs{y})
        s{y} = MatMul(qt{y}, kt{y}) m{y} = Add(s{y}, mask) p{y} = Softmax(m{y})
        a{y} = MatMul(p{y}, vt{y}) t{y} = Transpose<perm = [0, 2, 1, 3]>(a{y})
        j{y} = Reshape(t{y}, join) o{y} = MatMul(j{y}, wo) r{y} = Add(o{y}, {x})
        n{y} = LayerNormalization(r{y}, g) f{y} = MatMul(n{y}, wf) e{y} = Tanh(f{y})
        {y} = Add(e{y}, n{y})"""


ENCODER = layer("x", "h1") + layer("h1", "h2")
FIRST = "y = Gather<axis = 1>(h2, first)"


def padded(lengths, length=12, hidden=LOWEST, queries=1):
    is_real = np.arange(length) < np.array(lengths)[:, None]
    mask = np.where(is_real, 0, hidden).astype(np.float32)[:, None, None]
    return {"x": normal(len(lengths), length, WIDTH), "mask": mask.repeat(queries, 2)}


def packs(body, inputs, **form):
    return "KeptTokens" in check(body, inputs, constants(), **({"shapes": "free"} | form))


@pytest.mark.parametrize("shapes", ["fixed", "batch", "free"])
@pytest.mark.parametrize(
    "reader",
    [
        FIRST,
        "y = Gather<axis = 1>(h2, third)",
        "y = Gather<axis = 1>(h2, last)",
        "y = Slice(h2, back, end, one)",
        "y = Slice(h2, one, two, one)",
        "u = Gather<axis = 1>(h2, first) w = Gather<axis = 1>(h1, last) y = Add(u, w)",
    ],
)
def test_padding_is_left_out(reader, shapes):
    assert packs(ENCODER + " " + reader, padded([12, 1, 5, 2]), shapes=shapes)


def with_holes():
    inputs = padded([12, 12, 12])
    inputs["mask"][np.random.default_rng(0).random((3, 1, 1, 12)) < 0.6] = LOWEST
    return inputs


def causal():
    inputs = padded([3, 12, 4], queries=12)
    inputs["mask"] = np.where(np.tri(12) > 0, inputs["mask"][..., ::-1], LOWEST)
    return inputs


def with_one_mask():
    inputs = padded([4, 4, 4])
    return inputs | {"mask": inputs["mask"][:1]}


MASKS = {
    "none padded": lambda: padded([12, 12]),
    "one sequence": lambda: padded([3]),
    "infinite": lambda: padded([12, 2, 3], hidden=-np.inf),
    "soft": lambda: padded([12, 2, 3], hidden=-2),
    "by query": lambda: padded([12, 2, 3], queries=12),
    "all hidden": lambda: padded([0, 2, 3]),
    "holes": with_holes,
    "causal, padded at the left": causal,
    "shared by the batch": with_one_mask,
}


@pytest.mark.parametrize("reader", ["first", "last"])
@pytest.mark.parametrize("mask", MASKS)
def test_any_mask_gives_the_same(mask, reader):
    assert packs(ENCODER + " " + FIRST.replace("first", reader), MASKS[mask]())


def test_a_batch_of_one_that_a_mask_widens():
    inputs = padded([2, 5, 3])
    assert packs(ENCODER + " " + FIRST, inputs | {"x": inputs["x"][:1]})


@pytest.mark.parametrize("weighed", [[12, 2, 3], [5, 9, 0]])
def test_masked_pooling(weighed):
    inputs = padded([12, 2, 3])
    inputs["w"] = (np.arange(12) < np.array(weighed)[:, None])[..., None].astype(np.float32)
    assert packs(ENCODER + " u = Mul(h2, w) y = ReduceSum(u, one)", inputs)


@pytest.mark.parametrize(
    "reader",
    [
        "y = Identity(h2)",
        "y = ReduceMean(h2, one)",
        "u = Mul(h2, half) y = ReduceSum(u, one)",
        "u = Mul(h2, h1) y = ReduceSum(u, one)",
        "u = Softmax<axis = 1>(h2) y = Gather<axis = 1>(u, first)",
        "u = LayerNormalization<axis = 1>(h2, g) y = Gather<axis = 1>(u, first)",
        "u = CumSum<reverse = 1>(h2, axis) y = Gather<axis = 1>(u, first)",
        "u = Slice(h2, back, start, one, back) y = Gather<axis = 1>(u, first)",
        "u = Transpose<perm = [1, 0, 2]>(h2) y = Gather<axis = 1>(u, first)",
        "u = Concat<axis = 1>(h2, h1) y = Gather<axis = 1>(u, last)",
        "y = Gather<axis = 2>(h2, first)",
    ],
)
def test_padding_that_is_read_is_computed(reader):
    numbers = "axis = Constant<value_int = 1>() start = Constant<value_ints = [-99]>()"
    assert not packs(f"{ENCODER} {numbers} {reader}", padded([12, 2, 3]))


def test_a_regrouping_that_mixes_sequences_is_noticed_in_the_run():
    mix = "shape = Constant<value_ints = [-1, 3, 16]>() u = Reshape(h2, shape)"
    assert packs(f"{ENCODER} {mix} y = Gather<axis = 1>(u, first)", padded([12, 2, 3]))


def test_padding_is_never_touched_and_a_nan_stays_in_its_sequence():
    inputs = padded([12, 2, 3, 4])
    body = ENCODER + " " + FIRST
    weights = constants()
    session = load(make_model(body, inputs, weights, shapes="free"))
    (clean,) = session.run(None, inputs)
    inputs["x"][0, 0] = np.nan
    inputs["x"][2, 3:] = np.nan
    (found,) = session.run(None, inputs)
    assert np.isnan(found[0]).all()
    np.testing.assert_array_equal(found[1:], clean[1:])


def test_a_sequence_gives_the_same_bits_whatever_the_others_are():
    inputs = padded([5, 12, 12, 12, 12, 12, 12, 12])
    session = load(make_model(ENCODER + " " + FIRST, inputs, constants(), shapes="free"))
    (unpacked,) = session.run(None, inputs)
    inputs["mask"][1:, ..., 3:] = LOWEST
    np.testing.assert_array_equal(session.run(None, inputs)[0][0], unpacked[0])


HEAD = """a = MatMul(x, wq) r = Add(a, x) n = LayerNormalization(r, g) b = MatMul(n, wf)
          e = Tanh(b) s = Mul(e, z) h = Add(s, n)"""


def head_inputs(z=(3, 12, WIDTH)):
    return {"x": normal(3, 12, WIDTH), "z": normal(*z)}


@pytest.mark.parametrize("z", [(3, 12, WIDTH), (3, 1, WIDTH), (12, 1), (WIDTH,), ()])
@pytest.mark.parametrize(
    "reader",
    [
        "y = Gather<axis = 1>(h, third)",
        "y = Gather<axis = -2>(h, last)",
        "y = Gather(h, first)",
        "y = Slice(h, back, end, one)",
        "y = Slice(h, one, two, one)",
    ],
)
def test_a_reader_of_few_rows_moves_up(reader, z):
    counts = check(f"{HEAD} {reader}", head_inputs(z), constants(), shapes="free")
    assert counts["Slice"] > reader.count("Slice")


@pytest.mark.parametrize(
    ("reader", "outputs"),
    [
        ("y = Gather<axis = 1>(h, first)", "y h"),
        ("y = Gather<axis = 2>(h, first)", "y"),
        ("u = Gather<axis = 1>(h, first) w = Gather<axis = 1>(h, last) y = Add(u, w)", "y"),
        ("u = Softmax<axis = 1>(h) y = Gather<axis = 1>(u, first)", "y"),
        ("u = LayerNormalization<axis = 1>(h, g) y = Gather<axis = 1>(u, first)", "y"),
    ],
)
def test_rows_that_are_needed_stay(reader, outputs):
    counts = check(f"{HEAD} {reader}", head_inputs(), constants(), shapes="free", outputs=outputs)
    assert "Slice" not in counts


def test_an_index_beyond_the_rows_is_still_an_error():
    inputs = {"x": normal(3, 2, WIDTH), "z": normal(WIDTH)}
    body = f"{HEAD} y = Gather<axis = 1>(h, third)"
    with pytest.raises(InvalidArgument, match="index"):
        load(make_model(body, inputs, constants(), shapes="free")).run(None, inputs)


def with_zero_padding(body, inputs, outputs="y"):
    model = make_model(body, inputs, constants(), outputs, shapes="free")
    session = tenon.InferenceSession(
        model.SerializeToString(), tenon.SessionOptions(zero_padding=True)
    )
    return session.run(None, inputs), load(model, optimize=False).run(None, inputs)


@pytest.mark.parametrize(
    "mask", ["none padded", "one sequence", "infinite", "soft", "by query", "all hidden", "holes"]
)
def test_padded_rows_of_an_output_are_zeros_if_asked(mask):
    inputs = MASKS[mask]()
    found, expected = with_zero_padding(ENCODER + " " + FIRST, inputs, "h1 h2 y")
    is_seen = (inputs["mask"] > -1e30).any(2).swapaxes(1, 2)
    for ours, plain in zip(found[:2], expected, strict=False):
        assert_close(ours, np.where(is_seen, plain, 0))
        assert not np.where(is_seen, 0, ours).any()
    assert_close(found[2], expected[2])


def test_too_little_padding_to_pack_is_zeroed_all_the_same():
    (found,), _ = with_zero_padding(ENCODER, padded([12, 12, 11]), "h2")
    assert not found[2, 11].any()
    assert found[2, 10].all()


def test_zero_padding_says_so_where_tokens_meet_unmasked():
    with pytest.warns(RuntimeWarning, match="zero_padding has no effect"):
        (found,), (expected,) = with_zero_padding(
            ENCODER + " y = Softmax<axis = 1>(h2)", padded([12, 2])
        )
    assert_close(found, expected)


def test_a_bias_for_relative_positions_joins_the_mask():
    body = re.sub(
        r"m(h\d) = Add\(sh\d, mask\)", r"b\1 = Add(s\1, bias) m\1 = Add(b\1, mask)", ENCODER
    )
    counts = check(
        f"{body} {FIRST}",
        padded([12, 2, 5]) | {"bias": normal(1, 2, 12, 12)},
        constants(),
        shapes="batch",
    )
    assert (counts["FusedAttention"], counts["KeptTokens"]) == (2, 1)


def test_many_layers_that_reshape_by_their_batch_and_leave_the_length_open():
    body = ""
    for number in range(12):
        x, y = f"h{number}" if number > 0 else "x", f"h{number + 1}"
        body += f""" n_{y} = Shape<end = 1>({x}) split_{y} = Concat<axis = 0>(n_{y}, heads)
                     join_{y} = Concat<axis = 0>(n_{y}, width)"""
        body += layer(x, y).replace("split", f"split_{y}").replace("join", f"join_{y}")
    sizes = {"heads": ints([-1, 2, WIDTH // 2]), "width": ints([-1, WIDTH])}
    inputs = padded([12, 2, 5])
    model = make_model(
        f"{body} {FIRST.replace('h2', 'h12')}", inputs, constants() | sizes, shapes="batch"
    )
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[1 if value.name == "x" else 3].dim_param = "length"
    session = load(model)
    assert "KeptTokens" in operators_run(session)
    assert_close(
        session.run(None, inputs)[0], load(model, optimize=False).run(None, inputs)[0], 1e-3
    )


@pytest.mark.parametrize(("batch", "tokens"), [(1, 12), (3, 12), (3, 1)])
def test_rotating_neighbouring_channels(batch, tokens):
    """The angles may be one for all, or one for each sequence."""
    rotation = """u = Unsqueeze(plain, back) pairs = Concat<axis = -1>(u, u)
                  wide = Reshape(pairs, flat) part = Slice(wide, zero, eight, back)
                  qth1 = Mul(part, angles) ks"""
    body = ENCODER.replace("qth1 = Transpose", "plain = Transpose").replace(
        "ksh1 =", rotation + "h1 ="
    )
    sizes = {"flat": ints([0, 0, 0, WIDTH]), "eight": ints([WIDTH // 2])}
    inputs = padded([12, 2, 5]) | {"angles": normal(batch, 1, tokens, WIDTH // 2)}
    assert "KeptTokens" in check(f"{body} {FIRST}", inputs, constants() | sizes, shapes="batch")
