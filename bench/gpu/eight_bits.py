"""Times ResNet-50 in int8 and BERT-large in float8 against Tenon's own float16.

All the files come from `tenon.convert`. Errors are against PyTorch in float32.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch

import tenon
from bench.gpu.contests import bound_run, error_of
from bench.harness.paired import time_in_turns
from bench.harness.tables import print_heading, print_row
from zoo import gpu_models

ROUNDS = 3
BURST_SECONDS = 0.1
CALIBRATION_ROWS = 4


def images(batch: int) -> Any:
    return torch.randn(batch, 3, 224, 224, device="cuda")


def texts(batch: int) -> Any:
    return torch.randint(1000, 30000, (batch, 128), device="cuda")


#: The model, its inputs, its batches, and how it is converted.
CASES: dict[str, tuple[Any, Any, tuple[int, ...], dict[str, Any]]] = {
    "ResNet-50, int8": (gpu_models.resnet50, images, (1, 64, 128, 256, 512), {"quantize": "int8"}),
    "BERT-large, float8": (
        gpu_models.bert_large,
        texts,
        (1, 32),
        {"quantize": "float8", "precision": "float16"},
    ),
}


def write_files(name: str, model: Any, folder: Path) -> list[Path]:
    """The one in 8 bits, and the one in float16."""
    _, inputs, _, conversion = CASES[name]
    original, narrow, half = (folder / f"{name} {each}.onnx" for each in ("32", "8", "16"))
    if not half.exists():
        samples = inputs(CALIBRATION_ROWS)
        gpu_models.export(model, samples, original)
        tenon.convert(original, narrow, calibrate={"x": samples.cpu().numpy()}, **conversion)
        tenon.convert(original, half, precision="float16")
    return [narrow, half]


def race(name: str, folder: Path) -> None:
    build, inputs, batches, _ = CASES[name]
    model = build("cuda")
    files = write_files(name, model, folder)
    sessions = [tenon.InferenceSession(file, device="cuda") for file in files]
    for batch in batches:
        x = inputs(batch)
        expected = model(x)
        outputs = [torch.empty_like(expected) for _ in sessions]
        runs = [bound_run(own, {"x": x}, y) for own, y in zip(sessions, outputs, strict=True)]
        times = time_in_turns(runs, ROUNDS, BURST_SECONDS, pause=0)
        narrow, half = map(statistics.median, times)
        errors = ", ".join(f"{error_of(y, expected):.1e}" for y in outputs)
        figures = [f"{1e3 * narrow:.3f}", f"{batch / narrow:,.0f}", f"{1e3 * half:.3f}"]
        print_row([name, batch, *figures, f"{half / narrow:.2f}x", errors])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of a model's name")
    parser.add_argument("--folder", type=Path, help="where to keep the files between runs")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    print_heading(
        "Model", "Batch", "8 bits, ms", "Inputs a second", "float16, ms", "Ratio", "Errors of both"
    )
    with tempfile.TemporaryDirectory() as temporary:
        for name in CASES:
            if options.only in name:
                race(name, options.folder or Path(temporary))


if __name__ == "__main__":
    main()
