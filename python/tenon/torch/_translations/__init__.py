"""ATen's operators, in ONNX's or in other ones of ATen's. Importing this fills the table."""

from tenon.torch._translations import (
    arithmetic,
    attention,
    experts,
    images,
    indexing,
    layers,
    randomness,
    recurrent,
    reductions,
    shapes,
    table,
)

__all__ = [
    "arithmetic",
    "attention",
    "experts",
    "images",
    "indexing",
    "layers",
    "randomness",
    "recurrent",
    "reductions",
    "shapes",
    "table",
]
