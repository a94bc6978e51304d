"""NumPy arrays on their way to and from the library."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tenon import errors
from tenon._core import ElementType

Array = NDArray[Any]

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_DTYPES = {
    element: _BFLOAT16 if element is ElementType.bfloat16 else np.dtype(element.name)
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
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    element = _ELEMENT_TYPES.get(array.dtype)
    if element is None or value is None:
        found = "None" if value is None else f"of type {array.dtype}"
        wanted = declared.name if declared else "numbers"
        raise errors.InvalidArgument(f'input "{name}" is {found}, but the model takes {wanted}')
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy(order="C")
    return (array.view(np.uint16) if element is ElementType.bfloat16 else array), element


def as_output(array: Array, element: ElementType) -> Array:
    return array.view(_BFLOAT16) if element is ElementType.bfloat16 else array
