"""Runs the Ray example on a cluster of two nodes: on_ray_cluster.py FOLDER

The folder has model.onnx and rows.npy, and gets scored.npz.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ray.cluster_utils import Cluster

EXAMPLE = Path(__file__).parents[3] / "examples" / "score_with_ray.py"
LOOPBACK = {"node_ip_address": "127.0.0.1"}

folder = Path(sys.argv[1])
rows = np.load(folder / "rows.npy")
(folder / "table").mkdir()
for part, ids in enumerate(np.array_split(np.arange(len(rows)), 4)):
    columns = {f"f{index}": column for index, column in enumerate(rows[ids].T)}
    pq.write_table(pa.table({"id": ids, **columns}), folder / "table" / f"{part}.parquet")

cluster = Cluster()
try:
    # Three actors of a core each do not fit on one node. The fourth core reads and writes.
    cluster.add_node(num_cpus=2, include_dashboard=False, **LOOPBACK)
    cluster.add_node(num_cpus=2, **LOOPBACK)
    paths = [folder / name for name in ("model.onnx", "table", "scored")]
    options = ["--keep", "id", "--actors", "3", "--address", cluster.address]
    subprocess.run([sys.executable, EXAMPLE, *paths, *options], check=True, timeout=600)
finally:
    cluster.shutdown()

scored = pq.read_table(folder / "scored").sort_by("id")
np.savez(folder / "scored.npz", ids=scored["id"], scores=np.stack(scored["y"].to_pylist()))
