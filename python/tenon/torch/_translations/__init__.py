"""ATen's operators, in ONNX's. One that is not here goes through PyTorch's own decomposition."""

from tenon.torch._translations import arithmetic, indexing, layers, randomness, reductions, shapes
from tenon.torch._translations.table import TRANSLATIONS, Translation

__all__ = [
    "RESHAPES",
    "TRANSLATIONS",
    "Translation",
    "arithmetic",
    "indexing",
    "layers",
    "randomness",
    "reductions",
    "shapes",
]

RESHAPES = shapes.RESHAPES
