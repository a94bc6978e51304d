"""Time and memory to convert BERT-large to float16, beside ONNX Runtime's converter."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import tenon
from bench.cpu.overheads import bert_large_file
from bench.harness.tables import print_heading, print_row
from zoo import models
from zoo.large_models import run_measured

PEER = """
import sys, onnx
from onnxruntime.transformers.float16 import convert_float_to_float16
onnx.save(convert_float_to_float16(onnx.load(sys.argv[1]), keep_io_types=True), sys.argv[2])
"""


def measure(form: str, original: Path, own: Path, rounds: int) -> None:
    peers = own.with_name("peer.onnx")
    commands: dict[str, list[str | Path]] = {
        "Tenon": [sys.executable, "-m", "tenon", "convert", original, own, "--fp16"],
        "ONNX Runtime": [sys.executable, "-c", PEER, original, peers],
    }
    figures = [[run_measured(command) for command in commands.values()] for _ in range(rounds)]
    medians = np.median(figures, axis=0)
    print_row([form, *(f"{seconds:.1f} s | {peak / 1e6:.0f} MB" for seconds, peak in medians)])


def check_batches(original: Path, converted: Path) -> None:
    feed = models.text_feed(256, 4)
    first = {name: array[:1] for name, array in feed.items()}
    exact = tenon.InferenceSession(original).run(None, first)[0][0]
    session = tenon.InferenceSession(converted)
    for batch in (first, feed):
        found = session.run(None, batch)[0]
        error = np.linalg.norm(found[0] - exact) / np.linalg.norm(exact)
        print(f"\nAt batch {len(found)}, the first row's relative error is {error:.1e}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    embedded = bert_large_file()
    with tempfile.TemporaryDirectory(dir=embedded.parents[1]) as folder:
        external, converted = Path(folder, "external.onnx"), Path(folder, "half.onnx")
        tenon.convert(embedded, external, external_data="external.data")
        print_heading("Weights", "Tenon", "Peak resident", "ONNX Runtime", "Peak resident")
        measure("embedded", embedded, converted, rounds)
        measure("external", external, converted, rounds)
        check_batches(embedded, converted)


if __name__ == "__main__":
    main()
