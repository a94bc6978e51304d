"""Sparse tensors. A run makes them dense, and so takes the memory of the whole shape."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tenon import errors
from tenon._arrays import Array, element_type_of
from tenon.devices import OrtDevice
from tenon.node_arg import tensor_type_name


class OrtSparseFormat(enum.IntEnum):
    """How a `SparseTensor` says where its values are. Tenon makes the two in the middle."""

    ORT_SPARSE_UNDEFINED = 0
    ORT_SPARSE_COO = 1
    ORT_SPARSE_CSRC = 2
    ORT_SPARSE_BLOCK_SPARSE = 4


@dataclass(frozen=True)
class _Coordinates:
    """One flat index for each value, or a row of indices."""

    _indices: Array

    def indices(self) -> Array:
        return self._indices

    def flat(self, shape: list[int]) -> Array:
        if self._indices.ndim == 1:
            return self._indices
        return np.asarray(np.ravel_multi_index(tuple(self._indices.T), shape))


@dataclass(frozen=True)
class _CompressedRows:
    _columns: Array
    _row_starts: Array

    def inner(self) -> Array:
        return self._columns

    def outer(self) -> Array:
        return self._row_starts

    def flat(self, shape: list[int]) -> Array:
        rows = np.repeat(np.arange(shape[0]), np.diff(self._row_starts))
        return np.asarray(np.ravel_multi_index((rows, self._columns), shape))


def _read_only(array: Array) -> Array:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


class SparseTensor:
    """Some values of a tensor whose others are zero, on the host. It shares their arrays."""

    def __init__(
        self, shape: Sequence[int], values: Array, places: _Coordinates | _CompressedRows
    ) -> None:
        """For the package itself. Use `sparse_coo_from_numpy` or `sparse_csr_from_numpy`."""
        self._shape = [int(size) for size in shape]
        self._values = _read_only(values)
        self._places = places

    @classmethod
    def sparse_coo_from_numpy(
        cls, dense_shape: Sequence[int], values: Array, coo_indices: Array, ort_device: OrtDevice
    ) -> "SparseTensor":
        """`coo_indices` has a flat index for each value, or a row with an index for each axis."""
        return cls(dense_shape, values, _Coordinates(_read_only(coo_indices)))

    @classmethod
    def sparse_csr_from_numpy(
        cls,
        dense_shape: Sequence[int],
        values: Array,
        inner_indices: Array,
        outer_indices: Array,
        ort_device: OrtDevice,
    ) -> "SparseTensor":
        """A matrix, from each value's column and the start of each row."""
        return cls(
            dense_shape,
            values,
            _CompressedRows(_read_only(inner_indices), _read_only(outer_indices)),
        )

    @classmethod
    def _from_dense(cls, dense: Array) -> "SparseTensor":
        indices = np.flatnonzero(dense)
        return cls(dense.shape, dense.ravel()[indices], _Coordinates(_read_only(indices)))

    def _dense(self) -> Array:
        dense = np.zeros(math.prod(self._shape), self._values.dtype)
        try:
            places = np.ravel_multi_index((self._places.flat(self._shape),), dense.shape)
            np.add.at(dense, places, self._values.reshape(places.shape))
        except (TypeError, ValueError) as error:
            raise errors.InvalidArgument(
                f"the indices of a sparse tensor do not fit {self._shape}: {error}"
            ) from None
        return dense.reshape(self._shape)

    def values(self) -> Array:
        """Read-only."""
        return self._values

    def as_coo_view(self) -> _Coordinates:
        """An object whose `indices()` are read-only."""
        if not isinstance(self._places, _Coordinates):
            raise errors.Misuse("the sparse tensor has compressed rows, not coordinates")
        return self._places

    def as_csrc_view(self) -> _CompressedRows:
        """An object whose `inner()` and `outer()` indices are read-only."""
        if not isinstance(self._places, _CompressedRows):
            raise errors.Misuse("the sparse tensor has coordinates, not compressed rows")
        return self._places

    def format(self) -> OrtSparseFormat:
        """ORT_SPARSE_COO or ORT_SPARSE_CSRC."""
        if isinstance(self._places, _Coordinates):
            return OrtSparseFormat.ORT_SPARSE_COO
        return OrtSparseFormat.ORT_SPARSE_CSRC

    def dense_shape(self) -> list[int]:
        """The size of each axis."""
        return list(self._shape)

    def data_type(self) -> str:
        """As in "sparse_tensor(float)"."""
        return "sparse_" + tensor_type_name(element_type_of(self._values.dtype))

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def to_cuda(self, ort_device: OrtDevice) -> "SparseTensor":
        """Always an error. A session on the GPU takes the tensor from the host."""
        raise errors.Misuse("a sparse tensor stays on the host")
