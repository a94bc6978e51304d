"""DLPack's protocol for Python, as the array API standard has it. NumPy is the other side."""

import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphs import load, make_model, normal
from tenon import OrtValue, errors

READ_ONLY = 1
IS_COPIED = 2


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, with its DLTensor spelled out."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def capsule_of(source, **request):
    """The capsule, and what is in it."""
    capsule = source.__dlpack__(max_version=(1, 1), **request)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return capsule, Managed.from_address(pointer_in(capsule, b"dltensor_versioned"))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("dtype", "code"),
    [
        (np.int8, 0),
        (np.int64, 0),
        (np.uint16, 1),
        (np.float16, 2),
        (np.float64, 2),
        (ml_dtypes.bfloat16, 4),
        (np.complex128, 5),
        (np.bool_, 6),
        (ml_dtypes.float8_e4m3fn, 10),
        (ml_dtypes.float8_e4m3fnuz, 11),
        (ml_dtypes.float8_e5m2, 12),
        (ml_dtypes.float8_e5m2fnuz, 13),
        (ml_dtypes.float8_e8m0fnu, 14),
    ],
)
def test_types_both_ways(dtype, code, device):
    array = np.array([[1, 2, 4], [8, 4, 2]]).astype(dtype)
    value = OrtValue.ortvalue_from_numpy(array, device)
    capsule, tensor = capsule_of(value)
    assert (tensor.code, tensor.bits, tensor.lanes) == (code, 8 * array.itemsize, 1)
    assert (tensor.shape[:2], tensor.strides[:2], tensor.flags) == ([2, 3], [3, 1], 0)
    assert tuple(tensor.device) == value.__dlpack_device__() == (1 if device == "cpu" else 2, 0)
    assert tensor.data + tensor.byte_offset == value.data_ptr()
    assert_array_equal(OrtValue.from_dlpack(capsule).numpy(), array, strict=True)


@pytest.mark.parametrize(
    "array",
    [np.array(5.0), np.zeros((0, 3)), normal(4, 6)[1:2, 2:5], normal(6)[:, None].T, normal(9)[3:]],
    ids=["scalar", "empty", "one row of a wider one", "turned axis of 1", "inside another"],
)
def test_strides_that_do_not_matter(array):
    assert_array_equal(np.from_dlpack(OrtValue.from_dlpack(array)), array, strict=True)


def test_a_byte_offset_counts():
    array = normal(8)
    capsule, tensor = capsule_of(array[:6])
    tensor.byte_offset += 8
    assert_array_equal(OrtValue.from_dlpack(capsule).numpy(), array[2:])


def test_what_is_read_only_stays_so():
    array = read_only(normal(3))
    session = load(make_model("y = Neg(x)", {"x": array}))
    for value in [OrtValue.from_dlpack(array), OrtValue.ortvalue_from_numpy(array)]:
        assert_array_equal(session.run(None, {"x": value})[0], -array)
        with pytest.raises(errors.InvalidArgument, match="read-only"):
            value.update_inplace(normal(3))
        with pytest.raises(errors.InvalidArgument, match="read-only"):
            session.io_binding().bind_ortvalue_output("y", value)
        capsule, tensor = capsule_of(value)
        assert capsule and tensor.flags == READ_ONLY  # noqa: PT018
        with pytest.raises(BufferError, match="read-only"):
            value.__dlpack__()


def test_a_copy_is_made_on_request(device):
    array = read_only(normal(5))
    value = OrtValue.ortvalue_from_numpy(array, device)
    capsule, tensor = capsule_of(value, copy=True)
    assert tensor.flags == IS_COPIED
    assert tensor.data != value.data_ptr()
    assert_array_equal(OrtValue.from_dlpack(capsule).numpy(), array)
    assert_array_equal(np.from_dlpack(value, device="cpu"), array)


def test_what_cannot_be_given_is_a_buffer_error():
    value = OrtValue.ortvalue_from_numpy(normal(2))
    for request in [{"dl_device": (2, 0), "copy": False}, {"dl_device": (10, 0)}]:
        with pytest.raises(BufferError):
            value.__dlpack__(**request)
    with pytest.raises(BufferError, match="int4"):
        OrtValue.ortvalue_from_numpy(np.zeros(2, ml_dtypes.int4)).__dlpack__()


def test_a_producer_and_a_consumer_from_before_version_1():
    class Old:
        def __init__(self, source):
            self.__dlpack__ = lambda stream=None: source.__dlpack__(stream=stream)
            self.__dlpack_device__ = source.__dlpack_device__

    array = normal(3)
    value = OrtValue.from_dlpack(Old(array))
    assert '"dltensor"' in repr(value.__dlpack__())
    assert np.shares_memory(np.from_dlpack(Old(value)), array)


def test_what_cannot_be_taken_is_refused():
    capsule, tensor = capsule_of(normal(4))
    tensor.version[0] = 2
    with pytest.raises(errors.NotImplemented, match="version 2"):
        OrtValue.from_dlpack(capsule)
    capsule, tensor = capsule_of(normal(4))
    tensor.lanes = 4
    with pytest.raises(errors.NotImplemented, match="type"):
        OrtValue.from_dlpack(capsule)
    capsule, _ = capsule_of(normal(4))
    OrtValue.from_dlpack(capsule)
    with pytest.raises(errors.InvalidArgument, match="consumed"):
        OrtValue.from_dlpack(capsule)


def test_memory_is_let_go_whether_or_not_a_capsule_is_consumed():
    array = normal(4)
    is_alive = weakref.ref(array)
    holders = [
        OrtValue.from_dlpack(array).__dlpack__(),
        np.from_dlpack(OrtValue.from_dlpack(array)),
    ]
    del array
    while holders:
        assert is_alive() is not None
        holders.pop()
        gc.collect()
    assert is_alive() is None
