from collections.abc import Callable
from typing import Any

import torch

#: Takes the Graph, the operator's fake result, and its arguments. Returns the result's value, or a
#: list of them. It serves all of an operator's overloads, and the form that works in place.
Translation = Callable[..., Any]

TRANSLATIONS: dict[str, Translation] = {}


def translates(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def working_type(dtype: torch.dtype) -> torch.dtype:
    """PyTorch does the arithmetic of the half types in float32."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
