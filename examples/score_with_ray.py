"""Scores a table with an ONNX model, on the actors of a Ray cluster.

python score_with_ray.py MODEL INPUT OUTPUT [--actors N] [--address HOST:PORT]

INPUT is a Parquet file or folder. The model takes one float32 matrix, whose columns are those of
the table, without any that --keep names. OUTPUT gets the kept columns and the model's first output.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import tenon

Batch = dict[str, NDArray[Any]]


class Scorer:
    """Each actor loads the model once."""

    def __init__(self, model: bytes, features: list[str], threads: int) -> None:
        # Ray gives an actor a share of the cores, but does not hold it to that.
        options = tenon.SessionOptions(intra_op_num_threads=threads)
        self.session = tenon.InferenceSession(model, options)
        self.input = self.session.get_inputs()[0].name
        self.output = self.session.get_outputs()[0].name
        self.features = features

    def __call__(self, batch: Batch) -> Batch:
        rows = np.column_stack([batch[name] for name in self.features]).astype(np.float32)
        (scores,) = self.session.run([self.output], {self.input: rows})
        kept = {name: column for name, column in batch.items() if name not in self.features}
        return kept | {self.output: scores}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--keep", nargs="*", default=[], help="columns that are no features")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each actor")
    parser.add_argument("--address", help="of a running cluster; by default one is started here")
    arguments = parser.parse_args()

    ray.init(arguments.address)
    table = ray.data.read_parquet(arguments.input)
    features = [name for name in table.columns() if name not in arguments.keep]
    # The model travels as bytes, so the other machines need not have its file.
    scored = table.map_batches(
        Scorer,
        fn_constructor_args=(arguments.model.read_bytes(), features, arguments.threads),
        compute=ray.data.ActorPoolStrategy(size=arguments.actors),
        num_cpus=arguments.threads,
        batch_size=4096,
    )
    scored.write_parquet(arguments.output)


if __name__ == "__main__":
    main()
