"""NumPy arrays on their way to and from the library."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tenon import errors
from tenon._core import ElementType

Array = NDArray[Any]

# The types that NumPy lacks. They cross as the unsigned integers of their width.
_ML_DTYPES = {
    ElementType.bfloat16: np.dtype(ml_dtypes.bfloat16),
    ElementType.float8e4m3fn: np.dtype(ml_dtypes.float8_e4m3fn),
    ElementType.float8e4m3fnuz: np.dtype(ml_dtypes.float8_e4m3fnuz),
    ElementType.float8e5m2: np.dtype(ml_dtypes.float8_e5m2),
    ElementType.float8e5m2fnuz: np.dtype(ml_dtypes.float8_e5m2fnuz),
    ElementType.float8e8m0: np.dtype(ml_dtypes.float8_e8m0fnu),
    ElementType.float6e2m3: np.dtype(ml_dtypes.float6_e2m3fn),
    ElementType.float6e3m2: np.dtype(ml_dtypes.float6_e3m2fn),
    ElementType.float4e2m1: np.dtype(ml_dtypes.float4_e2m1fn),
    ElementType.int4: np.dtype(ml_dtypes.int4),
    ElementType.uint4: np.dtype(ml_dtypes.uint4),
    ElementType.int2: np.dtype(ml_dtypes.int2),
    ElementType.uint2: np.dtype(ml_dtypes.uint2),
}
_RENAMED = {**_ML_DTYPES, ElementType.string: np.dtype(object)}
_DTYPES = {
    element: _RENAMED[element] if element in _RENAMED else np.dtype(element.name)
    for element in ElementType
}
_ELEMENT_TYPES = {dtype: element for element, dtype in _DTYPES.items()}


def as_input(name: str, value: object, declared: ElementType | None) -> tuple[Array, ElementType]:
    """The value as an array that the library can read, copied only if it cannot read it in place.

    An array keeps its type. A list has none, and takes the one that the model declares.
    """
    if isinstance(value, np.ndarray):
        array = value
    else:
        takes_declared = declared is not None and not hasattr(value, "__array__")
        try:
            array = np.asarray(value, _DTYPES[declared] if declared and takes_declared else None)
        except (TypeError, ValueError, OverflowError) as error:
            raise errors.InvalidArgument(f'input "{name}" is not an array: {error}') from None
    if array.dtype.kind == "V" and declared is ElementType.string:
        # As bytes objects, which keep any zeros at their end.
        array = array.astype(object)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    element = ElementType.string if array.dtype.kind in "SUT" else _ELEMENT_TYPES.get(array.dtype)
    is_stray_object = array.dtype.kind == "O" and declared not in (None, ElementType.string)
    if element is None or value is None or is_stray_object:
        found = "None" if value is None else f"of type {array.dtype}"
        wanted = declared.name if declared else "numbers"
        raise errors.InvalidArgument(f'input "{name}" is {found}, but the model takes {wanted}')
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy(order="C")
    return (array.view(f"u{array.itemsize}") if element in _ML_DTYPES else array), element


def as_output(value: Any, element: ElementType) -> Any:
    """Gives an array, or those in a list, a type that NumPy itself lacks."""
    if element not in _ML_DTYPES:
        return value
    if isinstance(value, list):
        return [as_output(item, element) for item in value]
    return value.view(_ML_DTYPES[element]) if isinstance(value, np.ndarray) else value


def dtype_of(element: ElementType) -> np.dtype[Any]:
    return _DTYPES[element]


def element_type_of(dtype: DTypeLike) -> ElementType:
    found = np.dtype(dtype)
    element = ElementType.string if found.kind in "SUT" else _ELEMENT_TYPES.get(found)
    if element is None:
        raise errors.InvalidArgument(f"ONNX has no element type {found}")
    return element
