"""Memory for a segment's tapes, outputs and gradients, from PyTorch's allocator."""

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

#: The system's allocator reuses what is smaller by itself.
_LEAST_KEPT_BYTES = 1 << 20


class Scratch:
    """Copies of some of a call's inputs, and room for the new values of those that it writes to.

    They serve another call once this object is gone.
    """

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self.tensors = tensors


class Memory:
    """It keeps the last block of each purpose, which serves again once nothing else has it."""

    _by_parameter = WeakIdKeyDictionary()

    def __init__(self, keeps: bool) -> None:
        self._keeps = keeps
        self._kept: dict[Hashable, torch.UntypedStorage] = {}
        self._scratch: tuple[Any, list[torch.Tensor]] = (None, [])
        self._borrower: Callable[[], Scratch | None] = lambda: None

    @classmethod
    def of(cls, parameter: torch.Tensor) -> "Memory":
        """For all segments that start with this parameter. It is freed with the model."""
        memory: Memory | None = cls._by_parameter.get(parameter)
        if memory is None:
            memory = cls._by_parameter[parameter] = cls(keeps=True)
        return memory

    def scratch(self, purpose: object, likes: list[torch.Tensor]) -> Scratch:
        """A CNN has hundreds, and the GPU replays only the steps whose memory stays put.

        Calls of one `purpose` have `likes` of the same forms.
        """
        if not likes or not self._keeps:
            return Scratch([torch.empty_like(each) for each in likes])
        purpose = (purpose, torch.is_inference_mode_enabled())
        if purpose != self._scratch[0] or self._borrower() is not None:
            self._scratch = (purpose, [torch.empty_like(each) for each in likes])
        scratch = Scratch(self._scratch[1])
        self._borrower = weakref.ref(scratch)
        return scratch

    def tape(self, device: torch.device, stream: int | None, size: int) -> torch.Tensor:
        """If it were freed, the GPU's allocator would cut it up, and then need another."""
        return self._reuse((device, stream), device, [size], [1], torch.uint8, may_be_larger=True)

    def result(
        self,
        purpose: Hashable,
        device: torch.device,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: torch.dtype,
    ) -> torch.Tensor:
        """On the CPU, touching fresh pages would take a tenth of a step."""
        if device.type != "cpu" or math.prod(shape) * dtype.itemsize < _LEAST_KEPT_BYTES:
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)
        return self._reuse(purpose, device, shape, strides, dtype, may_be_larger=False)

    def _reuse(
        self,
        purpose: Hashable,
        device: torch.device,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: torch.dtype,
        may_be_larger: bool,
    ) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        storage = self._kept.pop(purpose, None)
        is_usable = storage is not None and storage.device == device and _is_free(storage)
        spare = storage.nbytes() - size if is_usable else -1
        if spare < 0 or (spare > 0 and not may_be_larger):
            # The old one goes first, so that the two never add up.
            del storage
            storage = torch.UntypedStorage(size, device=device)
        tensor = torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)
        if self._keeps:
            self._kept[purpose] = storage
        return tensor


def _is_free(storage: torch.UntypedStorage) -> bool:
    """No tensor has it, in this process or in another."""
    is_shared = storage.device.type == "cpu" and storage.is_shared()
    return torch._C._storage_Use_Count(storage._cdata) == 1 and not is_shared
