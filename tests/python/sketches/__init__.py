"""Random graphs over the operators of every family. See sketch.py."""

from sketches import images, layers, tensors
from sketches.sketch import STEPS, Sketch

__all__ = ["STEPS", "Sketch", "images", "layers", "tensors"]
