"""GroupQueryAttention and SparseAttention, on every kernel, against float64."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import tenon
from cached_attention import Case
from graphs import assert_close, load
from zoo.attention_cases import compressed_rows

#: Tokens and lengths: one token, short and long steps after a past, and prompts with padding.
STEPS = [
    (1, [1, 700, 64]),
    (3, [130, 3]),
    (40, [40, 333]),
    (40, [100]),
    (9, [20]),
    (200, [200, 77, 391]),
]
GPU_KERNELS = ["", "sm_80", "sm_75"]


@pytest.fixture(params=["cpu", *(f"cuda {name}".strip() for name in GPU_KERNELS)])
def kernel(request, monkeypatch):
    """The CPU, the GPU's best kernels, and those of older cards."""
    device, _, name = request.param.partition(" ")
    monkeypatch.setenv("TENON_GPU_ISA", name)
    return request.getfixturevalue("gpu") if device == "cuda" else device


def check_steps(device, steps=STEPS, **form):
    for tokens, lengths in steps:
        Case(tokens, lengths, **form).check(device)


@pytest.mark.parametrize("depth", [32, 40, 64, 80, 96, 128, 160, 256, 20])
def test_head_sizes(kernel, depth):
    check_steps(kernel, depth=depth)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_types_on_every_instruction_set(target, dtype):
    check_steps(target, dtype=dtype, depth=72)
    check_steps(target, STEPS[::5], dtype=dtype, block_size=32, depth=72)


@pytest.mark.parametrize(("heads", "key_heads"), [(2, 2), (6, 1), (14, 2), (34, 2), (32, 1)])
@pytest.mark.parametrize("block_size", [0, 16])
def test_group_sizes(kernel, heads, key_heads, block_size):
    steps = [(1, [300]), (2, [33, 140]), (20, [90]), (70, [75])]
    check_steps(
        kernel, steps, heads=heads, key_heads=key_heads, block_size=block_size, layouts=heads
    )


@pytest.mark.parametrize(
    "form",
    [
        {"packed": True},
        {"attributes": {"local_window_size": 1}},
        {"attributes": {"local_window_size": 150}},
        {"attributes": {"causal": 0}},
        {"attributes": {"softcap": 1.5}},
        {"attributes": {"scale": -0.1}},
        {"attributes": {"smooth_softmax": 1}},
        {"sinks": True},
        {"bias_shape": (1, 4)},
        {
            "bias_shape": (1, 1),
            "sinks": True,
            "attributes": {"softcap": 30.0, "local_window_size": 65},
        },
        {"rotary_pairs": 32},
        {"rotary_pairs": 8, "packed": True, "attributes": {"rotary_interleaved": 1}},
        {"rotary_pairs": 32, "packed": True, "block_size": 64},
    ],
    ids=str,
)
def test_options(kernel, form):
    check_steps(kernel, **form)


@pytest.mark.parametrize("block_size", [16, 32, 64, 128])
@pytest.mark.parametrize("density", [0.05, 0.5, 1])
def test_random_block_patterns(kernel, block_size, density):
    check_steps(kernel, block_size=block_size, density=density)


@pytest.mark.parametrize("block_size", [0, 16, 128])
def test_long_pasts(kernel, block_size):
    """The keys are split among blocks, and a sparse walk crosses pages of its table."""
    steps = [(1, [17000]), (5, [8200, 2100]), (70, [8300])]
    check_steps(kernel, steps, block_size=block_size, heads=2, key_heads=1, layouts=2, density=0.1)


@pytest.mark.parametrize("block_size", [0, 64])
def test_more_tiles_than_multiprocessors(kernel, block_size):
    Case(390, [390, 1, 500], heads=32, key_heads=4, depth=32, block_size=block_size).check(kernel)


def test_total_length_may_be_only_a_bound(kernel):
    for tokens, lengths in STEPS:
        case = Case(tokens, lengths, 1000)
        case.feed["total_sequence_length"] = np.array(1000, np.int32)
        case.check(kernel)


def test_padded_chunks(kernel):
    Case(1, [9, 70], query_lengths=[0, 1], rotary_pairs=16).check(kernel)
    Case(130, [200, 64, 300], query_lengths=[130, 0, 7], rotary_pairs=16).check(kernel)


def test_scores_that_keep_growing(kernel):
    """Every chunk raises the running maximum, far enough for the sums to be rescaled."""
    for tokens in (1, 30, 150):
        case = Case(tokens, [900], attributes={"scale": 4.0})
        case.feed["past_key"] *= np.linspace(0.01, 1, case.capacity, dtype=np.float16)[:, None]
        case.check(kernel)


def test_lists_in_any_order(kernel):
    for tokens in (1, 100):
        case = Case(tokens, [2000], block_size=32)
        for rows, columns in zip(
            case.feed["block_row_indices"], case.feed["block_col_indices"], strict=True
        ):
            for listed in np.split(columns, rows[1:]):
                case.random.shuffle(listed)
        case.check(kernel)


@pytest.mark.parametrize("block_size", [0, 32])
def test_same_bits_on_any_number_of_threads(block_size):
    for tokens in (1, 300):
        case = Case(tokens, [1300], dtype=np.float32, block_size=block_size)
        alone, shared = (case.check("cpu", threads=threads)[0] for threads in (1, 5))
        np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize(("tokens", "lengths"), [(1, [90, 41]), (24, [24, 24]), (7, [50])])
@pytest.mark.parametrize(
    "form",
    [
        {"attributes": {"local_window_size": 10, "softcap": 2.0, "smooth_softmax": 1}},
        {"rotary_pairs": 16, "packed": True, "sinks": True, "bias_shape": (1, 4)},
        {"rotary_pairs": 32, "attributes": {"rotary_interleaved": 1}},
    ],
    ids=str,
)
def test_grouped_means_what_onnx_runtime_means(tokens, lengths, form):
    case = Case(tokens, lengths, dtype=np.float32, **form)
    feed = {name: np.asarray(np.nan_to_num(array)) for name, array in case.feed.items()}
    if case.rotary_pairs == 32:
        feed["position_ids"] = case.feed["position_ids"] = case.random.integers(
            9, size=(len(lengths), tokens)
        )
    found = load(case.model()).run(None, feed)
    expected = onnxruntime.InferenceSession(case.model()).run(None, feed)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(("tokens", "lengths"), [(1, [90, 90]), (70, [70, 70])])
def test_sparse_means_what_onnx_runtime_means(tokens, lengths):
    case = Case(tokens, lengths, 128, dtype=np.float32, block_size=16, rotary_pairs=32)
    # ONNX Runtime needs a causal pattern in which every block sees itself.
    case.pattern = np.tril(case.pattern | np.eye(8, dtype=bool))
    case.feed |= compressed_rows(case.pattern)
    feed = {name: np.asarray(np.nan_to_num(array)) for name, array in case.feed.items()}
    peer = onnxruntime.InferenceSession(case.model())
    binding = peer.io_binding()
    for name, array in feed.items():
        value = onnxruntime.OrtValue.ortvalue_from_numpy(array.copy())
        binding.bind_ortvalue_input(name, value)
        if name.startswith("past"):
            binding.bind_ortvalue_output(name.replace("past", "present"), value)
    binding.bind_output("output")
    peer.run_with_iobinding(binding)
    assert_close(case.check("cpu")[0], binding.copy_outputs_to_cpu()[2])


def test_cache_grows_when_it_is_too_short(device):
    for tokens, length in [(1, 31), (80, 80)]:
        case = Case(tokens, [length], length)
        feed = {
            name: array[:, :, : length - tokens] if "past" in name else array
            for name, array in case.feed.items()
        }
        case.assert_right(load(case.model(), device).run(None, feed))
    del case.feed["past_key"], case.feed["past_value"]
    results = load(case.model(), device).run(None, case.feed)
    case.feed = feed
    case.assert_right(results)


def test_heads_are_normalised_before_they_are_turned(device):
    case = Case(5, [20], dtype=np.float32, rotary_pairs=32, attributes={"qk_norm_epsilon": 0.5})
    weights = {"q_norm_weight": case.normal(64), "k_norm_weight": case.normal(64)}
    case.feed = case.feed | weights
    results = load(case.model(), device).run(None, case.feed)
    for name, weight in zip(["query", "key"], weights.values(), strict=True):
        heads = case.parts[name].reshape(1, 5, -1, 64)
        heads *= weight / np.sqrt((heads**2).mean(3, keepdims=True) + 0.5)
    case.assert_right(results)


@pytest.mark.parametrize("tokens", [1, 30, 130])
@pytest.mark.parametrize(
    ("name", "place", "number", "message"),
    [
        ("key_total_sequence_lengths", 1, 141, "length is 141, and .* allow 0 to 140"),
        ("key_total_sequence_lengths", 0, -1, "length is -1"),
        ("block_row_indices", (1, 9), 2**31 - 1, "block_row_indices holds"),
        ("block_row_indices", (1, 8), -(2**31), "block_row_indices holds"),
        ("block_col_indices", (2, 8 * 16), 16, "block_col_indices holds 16, and there are 16"),
        ("block_col_indices", (2, 8 * 16 + 3), -1, "block_col_indices holds -1"),
    ],
)
def test_bad_lists_and_lengths(kernel, tokens, name, place, number, message):
    case = Case(tokens, [140, 140], 256, block_size=16, density=1)
    session = load(case.model(), kernel)
    spoiled = case.feed[name].copy()
    spoiled[place] = number
    with pytest.raises(
        tenon.errors.InvalidArgument, match=f'SparseAttention "attend": .*{message}'
    ):
        session.run(None, case.feed | {name: spoiled})
    case.assert_right(session.run(None, case.feed))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seqlens_k": np.int32([2**31 - 1])}, "position 214748364[567]"),
        ({"query_seqlens": np.int32([4])}, "4 new tokens"),
        (
            {"cos_cache": np.ones((9, 8), np.float16), "sin_cache": np.ones((9, 8), np.float16)},
            "tables have 9 rows",
        ),
        ({"seqlens_k": np.int32([5, 5])}, "must hold 1 value"),
        ({"key": np.ones((1, 2, 128), np.float16)}, r"must have the shape \[1,3,128\]"),
        ({"past_value": np.ones((1, 2, 5, 64), np.float16)}, "past_value must have"),
        ({"query": np.ones((1, 3, 255), np.float16)}, "does not split into 4 heads"),
        ({"sin_cache": np.ones((80, 7), np.float16)}, "sin_cache must have"),
        ({"total_sequence_length": np.array(-1, np.int32)}, "total_sequence_length is -1"),
    ],
)
def test_bad_inputs(device, change, message):
    case = Case(3, [10], rotary_pairs=8, query_lengths=[3])
    with pytest.raises(tenon.errors.InvalidArgument, match=message):
        load(case.model(), device).run(None, case.feed | change)


@pytest.mark.parametrize("attribute", [{"k_quant_type": "PER_TENSOR"}, {"sliding_window_cache": 1}])
def test_half_of_a_cache_option_is_refused(attribute):
    with pytest.raises(tenon.errors.InvalidGraph, match=r"both be quantised|needs a local_window"):
        load(Case(1, [5], attributes=attribute).model())
