"""nn.TransformerEncoder in evaluation.

Eager PyTorch packs a padded batch, and so gives zeros at the padding.
Under Dynamo it does not, so a mean over all positions would differ."""

import contextlib
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


def find_encoders(module: nn.Module) -> list[nn.Module]:
    encoders = [part for part in module.modules() if isinstance(part, nn.TransformerEncoder)]
    return [each for each in encoders if type(each).forward is nn.TransformerEncoder.forward]


@contextlib.contextmanager
def as_in_eager(encoders: list[nn.Module]) -> Iterator[None]:
    """Lends a forward() to those that are not training."""
    lent = [
        each for each in encoders if not each.layers[0].training and "forward" not in vars(each)
    ]
    for encoder in lent:
        vars(encoder)["forward"] = types.MethodType(_forward, encoder)
    try:
        yield
    finally:
        for encoder in lent:
            vars(encoder).pop("forward", None)


def _would_pack(encoder: Any, x: Tensor) -> bool:
    first = encoder.layers[0]
    trains = torch.is_grad_enabled() and any(
        each.requires_grad for each in (x, *first.parameters())
    )
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and getattr(encoder, "mask_check", True)
        and x.ndim == 3
        and not (trains or torch.is_autocast_enabled())
    )


def _forward(
    self: Any,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    result = nn.TransformerEncoder.forward(self, src, mask, src_key_padding_mask, is_causal)
    if src_key_padding_mask is None or mask is not None or not _would_pack(self, src):
        return result
    is_padding = src_key_padding_mask.bool()
    is_at_ends = (is_padding[:, 1:] | ~is_padding[:, :-1]).all()
    blank = torch.zeros_like(result) if self.norm is None else self.norm(torch.zeros_like(result))
    return torch.where((is_padding & is_at_ends)[..., None], blank, result)
