"""What Tenon knows of each operator, by its name. An entry serves all of its overloads."""

from collections.abc import Callable
from typing import Any

import torch

#: Takes the Graph, the operator's fake result, and its arguments. Returns the result's value, or a
#: list of them, or NotImplemented to leave these arguments to a rewrite or a decomposition.
Translation = Callable[..., Any]
TRANSLATIONS: dict[str, Translation] = {}

#: Functions of PyTorch that have an operator's value and its gradient, in simpler operators.
REWRITES: dict[str, Callable[..., Any]] = {}

#: Those whose translation or rewrite does not have their gradient. A name may have its overload.
VALUE_ONLY: set[str] = set()

#: Those whose decomposition by PyTorch has their gradient: they move elements, or have no kink.
SMOOTH = {
    *("addr", "addmv", "_trilinear", "linalg_cross", "vdot", "trace", "nansum"),
    *("roll", "rot90", "stack", "block_diag", "diag_embed", "take", "channel_shuffle"),
    *("pixel_shuffle", "pixel_unshuffle", "im2col", "col2im", "index_add", "index_copy"),
    *("_unsafe_masked_index", "max_unpool2d", "max_unpool3d", "glu"),
    *("reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "affine_grid_generator"),
    *("replication_pad1d", "replication_pad2d", "replication_pad3d", "_weight_norm_interface"),
    *("alias_copy", "expand_copy", "narrow_copy", "permute_copy", "t_copy", "transpose_copy"),
    *("split_with_sizes_copy", "unbind_copy"),
}

#: Element-wise operators that PyTorch does not tag as such.
ELEMENTWISE = {"log_sigmoid_forward", "hardswish", "softshrink", "_prelu_kernel"}

#: These are element-wise too, until their argument `reduction` has its say.
LOSSES = {
    *("mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
}


def translates(*names: str, is_value_only: bool = False) -> Callable[[Translation], Translation]:
    return _registering(TRANSLATIONS, names, is_value_only)


def rewrites(*names: str, is_value_only: bool = False) -> Callable[[Translation], Translation]:
    return _registering(REWRITES, names, is_value_only)


def _registering(
    entries: dict[str, Translation], names: tuple[str, ...], is_value_only: bool
) -> Callable[[Translation], Translation]:
    def register(function: Translation) -> Translation:
        entries.update(dict.fromkeys(names, function))
        VALUE_ONLY.update(names if is_value_only else ())
        return function

    return register


def working_type(dtype: torch.dtype) -> torch.dtype:
    """PyTorch does the arithmetic of the half types in float32."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
