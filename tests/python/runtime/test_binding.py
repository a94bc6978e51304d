"""OrtValue and IOBinding."""

import ml_dtypes
import numpy as np
import pytest

import tenon
from bindings import bind, bind_cache_in_place
from cached_attention import Case
from graphs import ints, load, make_model, normal
from tenon import OrtValue


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int64, bool])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_value_round_trip(device, dtype, shape):
    array = (normal(*shape) * 9).astype(dtype)
    value = OrtValue.ortvalue_from_numpy(array.T, device)
    assert (value.device_name(), value.shape()) == (device, list(shape[::-1]))
    np.testing.assert_array_equal(value.numpy(), array.T, strict=True)
    address = value.data_ptr()
    value.update_inplace(np.ones_like(array.T))
    assert value.data_ptr() == address
    assert np.asarray(value).all()
    assert OrtValue.from_dlpack(value).data_ptr() == address or not array.size


def test_value_describes_itself():
    value = OrtValue.ortvalue_from_shape_and_type([2, 5], np.float32)
    assert (value.data_type(), value.element_type()) == ("tensor(float)", 1)
    assert value.tensor_size_in_bytes() == 40
    assert OrtValue.ortvalue_from_shape_and_type([1], 16).data_type() == "tensor(bfloat16)"


def test_dlpack_shares_memory_and_keeps_it_alive():
    array = normal(500, 300)
    expected = array.copy()
    shared = np.from_dlpack(OrtValue.from_dlpack(array))
    assert np.shares_memory(shared, array)
    del array
    np.testing.assert_array_equal(shared, expected)
    with pytest.raises(tenon.errors.InvalidArgument, match="contiguous"):
        OrtValue.from_dlpack(expected.T)


@pytest.mark.parametrize(("tokens", "lengths"), [(1, [9, 200]), (100, [100, 190])])
@pytest.mark.parametrize("block_size", [0, 32])
def test_cache_grows_in_place(device, tokens, lengths, block_size):
    case = Case(tokens, lengths, block_size=block_size)
    session = load(case.model(), device)
    binding, values = bind_cache_in_place(session, case, device)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[1].data_ptr() == values["past_key"].data_ptr()
    assert binding.get_outputs()[0].device_name() == device
    case.assert_right(binding.copy_outputs_to_cpu())


def test_a_bad_length_leaves_the_cache_as_it_was(device):
    case = Case(1, [9])
    session = load(case.model(), device)
    binding, values = bind_cache_in_place(session, case, device)
    values["seqlens_k"].update_inplace(np.int32([case.capacity]))
    with pytest.raises(tenon.errors.InvalidArgument, match="length is"):
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(values["past_key"].numpy(), case.feed["past_key"])


@pytest.mark.parametrize(
    "body",
    [
        "y = Transpose(x) z = Neg(x)",
        "y = MatMul(x, x) z = Identity(x)",
        "y = Identity(w) z = Identity(x)",
        "y = Neg(x) z = Identity(y)",
        "n = NonZero(w) m = ReduceMax<keepdims=0>(n) f = Cast<to=1>(m) y = Neg(x) z = Add(x, f)",
        "y = Reshape(x, size) z = Transpose(y)",
    ],
)
def test_an_output_on_an_inputs_memory_is_still_right(device, body):
    feed = {"x": normal(40, 40), "w": normal(40, 40), "size": ints([40, 40])}
    session = load(make_model(body, feed, outputs="y z"), device)
    binding, values = bind(session, feed, device)
    binding.bind_ortvalue_output("y", values["x"])
    binding.bind_ortvalue_output("z", values["w"])
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), session.run(None, feed))


@pytest.mark.parametrize("offset", [0, 1])
def test_raw_addresses_at_any_alignment(device, offset):
    x = normal(8, 16)
    session = load(
        make_model("y = MatMul(x, w) z = Neg(y)", {"x": x}, {"w": normal(16, 16)}, "y z"), device
    )
    memory = OrtValue.ortvalue_from_numpy(
        np.concatenate([normal(offset), x.ravel(), normal(200)]), device
    )
    start = memory.data_ptr() + 4 * offset
    binding = session.io_binding()
    binding.bind_input("x", device, 0, np.float32, x.shape, start)
    binding.bind_output("z", device, 0, np.float32, x.shape, start + x.nbytes)
    session.run_with_iobinding(binding)
    found = memory.numpy()[offset + x.size :][: x.size].reshape(x.shape)
    np.testing.assert_array_equal(found, session.run(["z"], {"x": x})[0])


def test_each_run_allocates_its_own_outputs(device):
    feed = {"x": normal(3)}
    session = load(make_model("y = Neg(x) z = Shape(x)", feed, outputs="y z"), device)
    binding, values = bind(session, feed, device)
    binding.bind_output("z", device)
    binding.bind_output("y", device)
    session.run_with_iobinding(binding)
    first = binding.get_outputs()
    values["x"].update_inplace(2 * feed["x"])
    session.run_with_iobinding(binding)
    assert [value.numpy().tolist() for value in first] == [[3], (-feed["x"]).tolist()]
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[1], -2 * feed["x"])


def test_misuse_is_an_error(device):
    feed = {"x": normal(3)}
    session = load(make_model("y = Neg(x) z = Abs(x)", feed, outputs="y z"), device)
    binding, _ = bind(session, feed, device)

    def value(count, dtype=np.float32):
        return OrtValue.ortvalue_from_shape_and_type([count], dtype, device)

    def run_with(**outputs):
        binding.clear_binding_outputs()
        for name, output in outputs.items():
            binding.bind_ortvalue_output(name, output)
        session.run_with_iobinding(binding)

    shared = value(3)
    frozen = OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(12), np.float32))
    for message, action in {
        "no output is bound": run_with,
        r"is float32\[3\], but is bound to float32\[2\]": lambda: run_with(y=value(2)),
        "bound to int32": lambda: run_with(y=value(3, np.int32)),
        "memory of another output": lambda: run_with(y=shared, z=shared),
        "read-only": lambda: run_with(y=frozen),
        'no output "q"': lambda: run_with(q=shared),
        'no input "q"': lambda: binding.bind_ortvalue_input("q", shared),
        "address 0|not memory of GPU": lambda: binding.bind_input(
            "x", device, 0, np.float32, [3], 0
        ),
        "cannot copy": lambda: shared.update_inplace(normal(4)),
        '"cpu" or "cuda"': lambda: binding.bind_output("y", "tpu"),
    }.items():
        with pytest.raises(tenon.errors.InvalidArgument, match=message):
            action()


def test_gpu_memory_without_a_gpu(no_gpu):
    with pytest.raises(tenon.errors.EPFail, match="driver"):
        OrtValue.ortvalue_from_numpy(normal(3), "cuda")


def test_host_memory_passed_off_as_the_gpus(gpu):
    x = normal(3)
    binding = load(make_model("y = Neg(x)", {"x": x}), gpu).io_binding()
    with pytest.raises(tenon.errors.InvalidArgument, match="not memory of GPU 0"):
        binding.bind_input("x", "cuda", 0, np.float32, [3], x.ctypes.data)


def test_pytorch_tensors_on_the_callers_stream(gpu):
    """A run returns at once, and the next synchronisation raises what its kernels found."""
    torch = pytest.importorskip("torch")
    case = Case(1, [300, 20])
    stream = torch.cuda.Stream()
    providers = [("CUDAExecutionProvider", {"user_compute_stream": str(stream.cuda_stream)})]
    session = tenon.InferenceSession(case.model(), providers=providers, device=gpu)
    options = tenon.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    binding, values = bind_cache_in_place(session, case, gpu)
    output = torch.zeros(case.feed["query"].shape, dtype=torch.float16, device=gpu)
    binding.bind_ortvalue_output("output", OrtValue.from_dlpack(output))
    lengths = torch.from_dlpack(values["seqlens_k"])
    session.run_with_iobinding(binding)

    with torch.cuda.stream(stream):
        output.zero_()
        torch.cuda._sleep(10**9)
        session.run_with_iobinding(binding, options)
        assert not stream.query()
        binding.synchronize_outputs()
        case.assert_right([output.cpu().numpy(), *binding.copy_outputs_to_cpu()[1:]])

        lengths += 1000
        session.run_with_iobinding(binding, options)
        with pytest.raises(tenon.errors.InvalidArgument, match='"attend": a row\'s length is 1'):
            binding.synchronize_outputs()
    binding.synchronize_outputs()
