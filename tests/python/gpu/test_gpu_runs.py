"""Whole runs on the GPU: CUDA graphs, staging, values between stages, and the memory limit."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tenon
from graphs import assert_close, ints, load, make_model, normal, operators_run
from tenon import OrtValue

LAYERS = 8


def deep_model(dtype=np.float32, ending="y = Neg(h8)"):
    """Enough steps for a graph, with a look-up that can fail."""
    body = "e = Gather(table, ids) h0 = Add(e, x) " + " ".join(
        f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = Softmax(p{i})" for i in range(LAYERS)
    )
    constants = {f"w{i}": (normal(32, 32) * 3).astype(dtype) for i in range(LAYERS)}
    constants["table"] = normal(10, 32).astype(dtype)
    return make_model(f"{body} {ending}", draw(3, dtype), constants, shapes="batch")


def draw(rows, dtype=np.float32):
    return {"x": normal(rows, 32).astype(dtype), "ids": np.arange(rows) % 10}


def open_on_gpu(model, **options):
    providers = [("CUDAExecutionProvider", options)]
    return tenon.InferenceSession(model.SerializeToString(), providers=providers, device="cuda")


@pytest.mark.parametrize("use_tf32", [0, 1])
def test_replays_give_the_bits_of_plain_launches(gpu, use_tf32):
    """Without TF32 the matmuls are cuBLASLt's. A larger shape moves the arena."""
    model = deep_model()
    replayed = open_on_gpu(model, use_tf32=use_tf32)
    plain = open_on_gpu(model, use_tf32=use_tf32, enable_cuda_graph=0)
    for rows in [3, 3, 3, 5, 3, 5, 5, 3, 9000, 3, 3, 3, 9000, 9000, 9000, *range(1, 40), 3, 3, 3]:
        feed = draw(rows)
        np.testing.assert_array_equal(replayed.run(None, feed), plain.run(None, feed))


def test_replays_follow_inputs_and_outputs_that_move(gpu):
    model = deep_model(np.float16)
    session = open_on_gpu(model)
    plain = open_on_gpu(model, enable_cuda_graph=0)
    binding = session.io_binding()
    kept = []
    for run in range(60):
        feed = draw(4, np.float16)
        if run in (0, 5, 6, 7, 40):
            values = {
                name: OrtValue.ortvalue_from_numpy(array, gpu) for name, array in feed.items()
            }
            kept.append(values)
        for name, value in values.items():
            value.update_inplace(feed[name])
            binding.bind_ortvalue_input(name, value)
        binding.bind_output("y", gpu)
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), plain.run(None, feed))


def test_a_replay_reports_a_bad_index_and_goes_on(gpu):
    session = open_on_gpu(deep_model())
    feed = draw(3)
    expected, *_ = (session.run(None, feed) for _ in range(4))
    with pytest.raises(tenon.errors.InvalidArgument, match=r"Gather.*index 77 is out of range"):
        session.run(None, feed | {"ids": ints([0, 77, 1])})
    np.testing.assert_array_equal(session.run(None, feed), expected)


def run_in_threads(model, use_tf32):
    session = open_on_gpu(model, use_tf32=use_tf32)
    plain = open_on_gpu(model, use_tf32=use_tf32, enable_cuda_graph=0)
    feeds = [draw(1 + index % 7) for index in range(600)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    for feed, found in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(found, plain.run(None, feed))


@pytest.mark.parametrize("use_tf32", [0, 1])
def test_threads_record_and_replay_at_once(gpu, use_tf32):
    run_in_threads(deep_model(), use_tf32)


def test_recording_lets_another_thread_wait_for_the_card(gpu):
    """A stream capture would make that an error."""
    driver = ctypes.CDLL("libcuda.so.1")
    statuses = set()
    stop = threading.Event()

    def keep_waiting():
        context = ctypes.c_void_p()
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        driver.cuCtxSetCurrent(context)
        while not stop.wait(1e-5):
            statuses.add(driver.cuCtxSynchronize())

    body = " ".join(f"h{i + 1} = Softmax<axis={i % 2}>(h{i})" for i in range(30))
    session = open_on_gpu(make_model(body, {"h0": normal(2, 2)}, outputs="h30", shapes="free"))
    waiter = threading.Thread(target=keep_waiting)
    waiter.start()
    try:
        for rows in np.repeat(range(2, 30), 3):
            session.run(None, {"h0": normal(rows, 5)})
    finally:
        stop.set()
        waiter.join()
    assert statuses == {0}


@pytest.mark.parametrize("counts", [(1, 1), (300_000, 400_000), (900_000, 3), (3_000_000, 70)])
def test_host_tensors_of_any_size(gpu, counts):
    feed = {"a": normal(counts[0]), "b": normal(counts[1])}
    y, z = load(make_model("y = Neg(a) z = Abs(b)", feed, outputs="y z"), gpu).run(None, feed)
    np.testing.assert_array_equal(y, -feed["a"])
    np.testing.assert_array_equal(z, np.abs(feed["b"]))


@pytest.mark.parametrize("location", ["cpu", "cuda"])
@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("choice", [True, False])
def test_values_cross_stages_and_branches(gpu, location, is_bound, choice):
    body = """
        n = Neg(x)
        y, z = If(choice) <
            then_branch = first () => (a, b) { a = Abs(n) b = Add(n, x) },
            else_branch = second () => (c, d) { c = Exp(x) d = Identity(n) }>
        found = NonZero(z) count = Size(found) many = Cast<to=1>(count)
        sum = Add(z, y) w = Mul(sum, many)
    """
    feed = {"x": normal(4, 6), "choice": np.array(choice)}
    model = make_model(body, feed, outputs="y w z")
    expected = load(model).run(None, feed)
    session = load(model, gpu)
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array, location))
    for name in "yw":
        if is_bound:
            binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(normal(4, 6), location))
        else:
            binding.bind_output(name, location)
    session.run_with_iobinding(binding)
    results = binding.copy_outputs_to_cpu() + session.run(None, feed)
    for found, wanted in zip(results, expected[:2] + expected, strict=True):
        assert_close(found, wanted)


def test_the_memory_limit_holds_and_the_model_outlives_it(gpu):
    session = open_on_gpu(deep_model(), gpu_mem_limit=4 << 20)
    feed = draw(100)
    expected = session.run(None, feed)
    for _ in range(3):
        with pytest.raises(tenon.errors.RuntimeException, match="gpu_mem_limit is 4194304"):
            session.run(None, draw(50_000))
        # What earlier shapes left behind makes room.
        for rows in range(1000, 7000, 1000):
            session.run(None, draw(rows))
        np.testing.assert_array_equal(session.run(None, feed), expected)
    with pytest.raises(tenon.errors.RuntimeException, match="gpu_mem_limit is 1000"):
        open_on_gpu(deep_model(), gpu_mem_limit=1000)


def test_the_model_outlives_a_full_card(gpu):
    feed = {"x": normal(4), "shape": ints([3, 4])}
    session = load(
        make_model("e = Expand(x, shape) s = Softmax<axis=0>(e) y = ReduceMax(s)", feed), gpu
    )
    expected = session.run(None, feed)
    with pytest.raises(tenon.errors.RuntimeException, match="out of GPU memory"):
        session.run(None, feed | {"shape": ints([2**37, 4])})
    np.testing.assert_array_equal(session.run(None, feed), expected)


def decoder_model(dtype):
    """Two layers whose lengths are measured on a mask, as ONNX Runtime GenAI writes them."""
    body = """
        ones = ReduceSum(mask, one) position = Sub(ones, one) last = Cast<to=6>(position)
        size = Shape<start=1>(mask) total = Cast<to=6>(size)
    """
    inputs = {"h0": normal(1, 1, 64).astype(dtype), "mask": np.ones((1, 1), np.int64)}
    constants = {"one": ints([1])}
    for i in range(2):
        body += f"""
            q{i} = MatMul(h{i}, w{i})
            h{i + 1}, new_k{i}, new_v{i} = com.microsoft.GroupQueryAttention
                <num_heads=2, kv_num_heads=1>(q{i}, , , k{i}, v{i}, last, total)
        """
        inputs |= {f"{side}{i}": np.zeros((1, 1, 1, 32), dtype) for side in "kv"}
        constants[f"w{i}"] = (normal(64, 128) / 8).astype(dtype)
    model = make_model(body, inputs, constants, "h2 new_k0 new_v0 new_k1 new_v1", shapes="free")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def test_a_decoder_has_no_node_on_the_host():
    assert tenon.host_nodes(decoder_model(np.float16).SerializeToString()) == []


@pytest.mark.parametrize("capacity", [0, 300])
def test_a_generation_loop(gpu, capacity):
    """A cache with room grows in place, through several plans. One without is handed on."""
    model = decoder_model(np.float16)
    session, on_cpu = load(model, gpu), load(model)
    assert operators_run(session)["SettleLength"] == 1
    names = ["k0", "v0", "k1", "v1"]
    host_cache = [np.zeros((1, 1, capacity, 32), np.float16) for _ in names]
    cache = [OrtValue.ortvalue_from_numpy(array, gpu) for array in host_cache]
    binding = session.io_binding()
    total = 0
    for tokens in [100] + [1] * 200:
        total += tokens
        feed = {
            "h0": normal(1, tokens, 64).astype(np.float16),
            "mask": np.ones((1, total), np.int64),
        }
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("h2")
        for name, value in zip(names, cache, strict=True):
            binding.bind_ortvalue_input(name, value)
            if capacity:
                binding.bind_ortvalue_output("new_" + name, value)
            else:
                binding.bind_output("new_" + name, gpu)
        session.run_with_iobinding(binding)
        found, *cache = binding.get_outputs()
        expected, *host_cache = on_cpu.run(None, feed | dict(zip(names, host_cache, strict=True)))
        assert_close(found.numpy(), expected, 4e-3)
    for value, array in zip(cache, host_cache, strict=True):
        assert_close(value.numpy(), array, 4e-3)
