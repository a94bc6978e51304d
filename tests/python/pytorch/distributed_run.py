"""One rank of test_distributed.py, which starts it under torchrun."""

import sys

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from tenon.torch import accelerate, report

STEPS = 6
ROWS = 8
SETTINGS = {"lr": 0.1, "momentum": 0.9}


class LanguageModel(torch.nn.Sequential):
    def forward(self, tokens):
        scores = super().forward(tokens[:, :-1])
        return torch.nn.functional.cross_entropy(scores.transpose(1, 2), tokens[:, 1:]), scores


def make_model(device):
    torch.manual_seed(0)
    table = torch.nn.Embedding(50, 16)
    head = torch.nn.Linear(16, 50)
    head.weight = table.weight
    # Wide enough for several buckets of gradients.
    layer = torch.nn.TransformerEncoderLayer(16, 2, 20_000, 0.0, "gelu", batch_first=True)
    return LanguageModel(table, layer, head).to(device)


def make_sharded_model(device, is_sharded_first):
    model = make_model(device)
    model = model if is_sharded_first else accelerate(model)
    mesh = init_device_mesh(device, (distributed.get_world_size(),))
    for part in (model[1], model):
        fully_shard(part, mesh=mesh)
    return accelerate(model) if is_sharded_first else model


def train(model, optimizer, device, rank=0, ranks=1):
    generator = torch.Generator().manual_seed(1)
    for _ in range(STEPS):
        tokens = torch.randint(50, (ROWS, 9), generator=generator).chunk(ranks)[rank].to(device)
        optimizer.zero_grad()
        loss, _scores = model(tokens)
        loss.backward()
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
    compiled = torch.compile(
        DistributedDataParallel(make_model(device), bucket_cap_mb=1), backend="tenon"
    )
    train(compiled, torch.optim.SGD(compiled.parameters(), **SETTINGS), device, rank, ranks)
    torch.save(compiled.module.state_dict(), f"{folder}/compiled{rank}.pt")
    for name in ("sharded first", "sharded last"):
        model = make_sharded_model(device, name == "sharded first")
        with report() as share:
            train(model, torch.optim.SGD(model.parameters(), **SETTINGS), device, rank, ranks)
        assert share.share == 1, share
        state = {key: each.full_tensor() for key, each in model.state_dict().items()}
        torch.save(state, f"{folder}/{name}{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
