"""Tenon runs a PyTorch module's forward and backward pass: `model = accelerate(model)`."""

from tenon.torch._errors import CaptureError
from tenon.torch._module import accelerate

#: ONNX Runtime's name for it.
ORTModule = accelerate

__all__ = ["CaptureError", "ORTModule", "accelerate"]
