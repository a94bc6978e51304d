"""The benchmark's int8 and float16 models."""

from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from zoo import seeded
from zoo.model_cache import cached, download
from zoo.models import MINILM_ONNX, Feed, exported_file, image_feed, minilm_file


class _Photographs(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self._feeds = ({"image": image[None]} for image in image_feed(8)["image"])

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def int8_resnet_file(form: str) -> Path:
    """Quantised by ONNX Runtime, as "QDQ" or "QOperator", with a scale for each filter."""

    def fill(folder: Path) -> None:
        quantization.quantize_static(
            exported_file("resnet", "torchscript"),
            folder / "model.onnx",
            _Photographs(),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )

    return cached(f"bench-resnet-{form}", fill) / "model.onnx"


def int8_minilm_file() -> Path:
    """As published: its activations are quantised in each run."""

    def fill(folder: Path) -> None:
        quantization.quantize_dynamic(minilm_file(), folder / "model.onnx", per_channel=True)

    if seeded.is_on():
        return cached("bench-minilm-int8", fill) / "model.onnx"
    return download(MINILM_ONNX, "onnx/model_quantized.onnx")


def float16_file(name: str, original: Path) -> Path:
    def fill(folder: Path) -> None:
        model = convert_float_to_float16(onnx.load(original), keep_io_types=True)
        onnx.save(model, folder / "model.onnx")

    return cached(f"bench-{name}-float16", fill) / "model.onnx"
