"""Tenon runs a PyTorch module's forward and backward pass: `model = accelerate(model)`.

It is also a back end of PyTorch's compiler: `torch.compile(model, backend="tenon")`.
"""

from tenon.torch._errors import CaptureError, FallbackWarning
from tenon.torch._module import accelerate
from tenon.torch._report import Report, report

#: ONNX Runtime's name for it.
ORTModule = accelerate

__all__ = ["CaptureError", "FallbackWarning", "ORTModule", "Report", "accelerate", "report"]
