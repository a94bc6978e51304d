"""Memory for a module's tapes, outputs and gradients, from PyTorch's allocator."""

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

#: The system's allocator reuses what is smaller by itself.
_LEAST_KEPT_BYTES = 1 << 20


class Scratch:
    """Two tensors for each input that a call writes to: for its old value, and for its new one.

    They serve another call once this object is gone.
    """

    def __init__(self, before: list[torch.Tensor], after: list[torch.Tensor]) -> None:
        self.before = before
        self.after = after


class Memory:
    """It keeps the last block of each purpose, which serves again once nothing else has it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, torch.UntypedStorage] = {}
        self._scratch: tuple[Any, list[torch.Tensor], list[torch.Tensor]] = (None, [], [])
        self._borrower: Callable[[], Scratch | None] = lambda: None

    def scratch(self, written: list[torch.Tensor], stream: int | None) -> Scratch:
        """A CNN has hundreds, and the GPU replays only the steps whose memory stays put."""
        forms = (
            stream,
            torch.is_inference_mode_enabled(),
            [(each.device, each.dtype, each.shape) for each in written],
        )
        if forms != self._scratch[0] or self._borrower() is not None:
            before, after = ([torch.empty_like(each) for each in written] for _ in range(2))
            self._scratch = (forms, before, after)
        scratch = Scratch(*self._scratch[1:])
        self._borrower = weakref.ref(scratch)
        return scratch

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
