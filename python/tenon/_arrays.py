"""NumPy arrays on their way to and from the library."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tenon import errors
from tenon._core import ElementType

Array = NDArray[Any]

# The types that NumPy lacks, by their names in ml_dtypes. They cross as the unsigned integers of
# their width.
_ML_DTYPES = {
    ElementType.bfloat16: "bfloat16",
    ElementType.float8e4m3fn: "float8_e4m3fn",
    ElementType.float8e4m3fnuz: "float8_e4m3fnuz",
    ElementType.float8e5m2: "float8_e5m2",
    ElementType.float8e5m2fnuz: "float8_e5m2fnuz",
    ElementType.float8e8m0: "float8_e8m0fnu",
    ElementType.float6e2m3: "float6_e2m3fn",
    ElementType.float6e3m2: "float6_e3m2fn",
    ElementType.float4e2m1: "float4_e2m1fn",
    ElementType.int4: "int4",
    ElementType.uint4: "uint4",
    ElementType.int2: "int2",
    ElementType.uint2: "uint2",
}
_BY_ML_NAME = {name: element for element, name in _ML_DTYPES.items()}


@cache
def dtype_of(element: ElementType) -> np.dtype[Any]:
    if element not in _ML_DTYPES:
        return np.dtype(object if element is ElementType.string else element.name)
    # Only on demand, since it takes several times as long to import as all the rest.
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _ML_DTYPES[element]))
    return dtype


_ELEMENT_TYPES = {dtype_of(each): each for each in ElementType if each not in _ML_DTYPES}


def _find_element_type(dtype: np.dtype[Any]) -> ElementType | None:
    if dtype.kind in "SUT":
        return ElementType.string
    return _ELEMENT_TYPES[dtype] if dtype in _ELEMENT_TYPES else _BY_ML_NAME.get(dtype.name)


def as_input(name: str, value: object, declared: ElementType | None) -> tuple[Array, ElementType]:
    """The value as an array that the library can read, copied only if it cannot read it in place.

    An array keeps its type. A list has none, and takes the one that the model declares.
    """
    if isinstance(value, np.ndarray):
        array = value
    else:
        takes_declared = declared is not None and not hasattr(value, "__array__")
        try:
            array = np.asarray(value, dtype_of(declared) if declared and takes_declared else None)
        except (TypeError, ValueError, OverflowError) as error:
            raise errors.InvalidArgument(f'input "{name}" is not an array: {error}') from None
    if array.dtype.kind == "V" and declared is ElementType.string:
        # As bytes objects, which keep any zeros at their end.
        array = array.astype(object)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    element = _find_element_type(array.dtype)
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
    return value.view(dtype_of(element)) if isinstance(value, np.ndarray) else value


def element_type_of(dtype: DTypeLike) -> ElementType:
    if isinstance(dtype, str) and dtype in _BY_ML_NAME:
        return _BY_ML_NAME[dtype]
    found = np.dtype(dtype)
    element = _find_element_type(found)
    if element is None:
        raise errors.InvalidArgument(f"ONNX has no element type {found}")
    return element
