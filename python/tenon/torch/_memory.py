"""Memory for a module's tapes, outputs and gradients, from PyTorch's allocator."""

import math
from collections.abc import Hashable, Sequence

import torch

#: The system's allocator reuses what is smaller by itself.
_LEAST_KEPT_BYTES = 1 << 20


class Memory:
    """On the CPU, PyTorch gives large blocks back to the system, and touching fresh pages took a
    tenth of a step. So the last block of each purpose is kept, and serves again once it is free."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, torch.UntypedStorage] = {}

    def allocate(
        self,
        purpose: Hashable,
        device: torch.device,
        shape: Sequence[int],
        dtype: torch.dtype = torch.uint8,
    ) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if device.type != "cpu" or size < _LEAST_KEPT_BYTES:
            return torch.empty(shape, dtype=dtype, device=device)
        storage = self._kept.pop(purpose, None)
        if storage is None or not _is_free(storage) or storage.nbytes() != size:
            storage = torch.UntypedStorage(size)
        tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape)
        self._kept[purpose] = storage
        return tensor


def _is_free(storage: torch.UntypedStorage) -> bool:
    """No tensor has it, in this process or in another."""
    return torch._C._storage_Use_Count(storage._cdata) == 1 and not storage.is_shared()
