"""Memory for a module's tapes, outputs and gradients, from PyTorch's allocator."""

import math
from collections.abc import Hashable, Sequence

import torch

#: The system's allocator reuses what is smaller by itself.
_LEAST_KEPT_BYTES = 1 << 20


class Memory:
    """It keeps the last block of each purpose, which serves again once nothing else has it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, torch.UntypedStorage] = {}

    def tape(self, device: torch.device, stream: int | None, size: int) -> torch.Tensor:
        """If it were freed, the GPU's allocator would cut it up, and then need another."""
        return self._reuse((device, stream), device, [size], torch.uint8, may_be_larger=True)

    def result(
        self, purpose: Hashable, device: torch.device, shape: Sequence[int], dtype: torch.dtype
    ) -> torch.Tensor:
        """On the CPU, touching fresh pages would take a tenth of a step."""
        if device.type != "cpu" or math.prod(shape) * dtype.itemsize < _LEAST_KEPT_BYTES:
            return torch.empty(shape, dtype=dtype, device=device)
        return self._reuse(purpose, device, shape, dtype, may_be_larger=False)

    def _reuse(
        self,
        purpose: Hashable,
        device: torch.device,
        shape: Sequence[int],
        dtype: torch.dtype,
        may_be_larger: bool,
    ) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        storage = self._kept.pop(purpose, None)
        spare = -1 if storage is None or not _is_free(storage) else storage.nbytes() - size
        if spare < 0 or (spare > 0 and not may_be_larger):
            # The old one goes first, so that the two never add up.
            del storage
            storage = torch.UntypedStorage(size, device=device)
        tensor = torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape)
        self._kept[purpose] = storage
        return tensor


def _is_free(storage: torch.UntypedStorage) -> bool:
    """No tensor has it, in this process or in another."""
    is_shared = storage.device.type == "cpu" and storage.is_shared()
    return torch._C._storage_Use_Count(storage._cdata) == 1 and not is_shared
