"""One rank of test_distributed.py, which starts it under torchrun."""

import sys

import torch
from torch import distributed
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from tenon.torch import accelerate

STEPS = 6
ROWS = 8
SETTINGS = {"lr": 0.1, "momentum": 0.9}


def make_model(device):
    torch.manual_seed(0)
    table = torch.nn.Embedding(50, 16)
    head = torch.nn.Linear(16, 50)
    head.weight = table.weight
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    return torch.nn.Sequential(table, layer, head).to(device)


def train(model, optimizer, device, rank=0, ranks=1):
    generator = torch.Generator().manual_seed(1)
    for _ in range(STEPS):
        tokens = torch.randint(50, (ROWS, 9), generator=generator).chunk(ranks)[rank].to(device)
        optimizer.zero_grad()
        scores = model(tokens[:, :-1])
        torch.nn.functional.cross_entropy(scores.transpose(1, 2), tokens[:, 1:]).backward()
        optimizer.step()


def main(device, folder):
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    for name in ("plain", "zero"):
        model = DistributedDataParallel(accelerate(make_model(device)))
        if name == "zero":
            optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, **SETTINGS)
        else:
            optimizer = torch.optim.SGD(model.parameters(), **SETTINGS)
        train(model, optimizer, device, rank, ranks)
        torch.save(model.module.state_dict(), f"{folder}/{name}{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
