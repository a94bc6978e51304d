"""What ONNX Runtime's quantiser makes of a float32 file, in each of its modes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from zoo.model_cache import cached
from zoo.models import Feed


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: list[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


#: The arguments of `quantize_dynamic`.
DYNAMIC: dict[str, dict[str, Any]] = {
    "dynamic": {"weight_type": QuantType.QUInt8},
    "dynamic, both operands": {"per_channel": True, "extra_options": {"MatMulConstBOnly": False}},
}
#: The arguments of `quantize_static`.
STATIC: dict[str, dict[str, Any]] = {
    "QDQ int8": {},
    "QDQ": {"per_channel": True, "activation_type": QuantType.QUInt8},
    "QOperator": {
        "quant_format": QuantFormat.QOperator,
        "per_channel": True,
        "activation_type": QuantType.QUInt8,
    },
}
MODES = [*DYNAMIC, *STATIC]


def quantized_file(
    name: str, original: Callable[[], Path], mode: str, samples: Callable[[], list[Feed]]
) -> Path:
    def fill(folder: Path) -> None:
        target = folder / "model.onnx"
        if mode in DYNAMIC:
            quantization.quantize_dynamic(original(), target, **DYNAMIC[mode])
        else:
            quantization.quantize_static(original(), target, _Samples(samples()), **STATIC[mode])

    return cached(f"quantized-{name}-{mode}", fill) / "model.onnx"
