"""An accelerated model in DistributedDataParallel and in FSDP2, under torchrun."""

import os
import socket
import subprocess
import sys

import pytest
import torch

import distributed_run

pytestmark = pytest.mark.models


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_nodes_end_with_the_weights_of_one_process(device, tmp_path):
    """Two nodes on loopback with gloo, or one rank with NCCL."""
    nodes = 1 if device == "cuda" else 2
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nnodes={nodes}",
        "--nproc-per-node=1",
    ]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    children = [
        subprocess.Popen(
            [*command, f"--node-rank={node}", distributed_run.__file__, device, tmp_path],
            env=environment,
        )
        for node in range(nodes)
    ]
    try:
        assert [child.wait(300) for child in children] == [0] * nodes
    finally:
        for child in children:
            child.terminate()

    model = distributed_run.make_model(device)
    distributed_run.train(
        model, torch.optim.SGD(model.parameters(), **distributed_run.SETTINGS), device
    )
    saved = sorted(tmp_path.glob("*.pt"))
    assert len(saved) == 5 * nodes
    for path in saved:
        torch.testing.assert_close(torch.load(path), model.state_dict(), rtol=1e-4, atol=1e-5)
