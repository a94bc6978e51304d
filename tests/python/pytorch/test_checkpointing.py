"""Activation checkpointing saves as much memory as in eager PyTorch, and changes no result."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import peak_memory
from tenon.torch import accelerate
from twins import Lambda, assert_learns_the_same

pytestmark = pytest.mark.models


def blocks(device, *more):
    torch.manual_seed(0)
    made = (
        nn.Sequential(nn.Linear(8, 8), *(kind(8) for kind in more), nn.GELU()) for _ in range(3)
    )
    return nn.ModuleList(made).to(device)


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("more", [(), (nn.BatchNorm1d,)], ids=["plain", "batch norm"])
def test_inside_the_model(more, is_reentrant, device):
    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=is_reentrant)
        return x

    def script(model):
        for rows in (4, 6):
            model(torch.randn(rows, 8).to(device).requires_grad_()).square().sum().backward()

    assert_learns_the_same(Lambda(forward, blocks=blocks(device, *more)), script, strict=not more)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_around_the_model(is_reentrant, device):
    def script(model):
        x = torch.randn(4, 8).to(device).requires_grad_()
        for _ in range(2):
            x = checkpoint(model, x, use_reentrant=is_reentrant)[1]
        x.sum().backward()

    module = Lambda(lambda self, x: tuple(each(x) for each in self.blocks), blocks=blocks(device))
    assert_learns_the_same(module, script, strict=True)


@pytest.mark.filterwarnings("ignore::tenon.torch.FallbackWarning")
@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("is_inside", [False, True])
def test_dropout_is_repeated_exactly(is_inside, is_reentrant, device):
    def checkpointed(function):
        return lambda x: checkpoint(function, x, use_reentrant=is_reentrant)

    if is_inside:
        run = accelerate(Lambda(lambda self, x: checkpointed(self.drop)(x), drop=nn.Dropout()))
    else:
        run = checkpointed(accelerate(nn.Dropout()))
    x = torch.ones(32, 32, device=device, requires_grad=True)
    y = run(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y.detach())


def test_saved_tensors_may_be_offloaded(device):
    def script(model):
        with torch.autograd.graph.save_on_cpu(pin_memory=device == "cuda"):
            loss = model(torch.randn(8, 4).to(device).t()).sum()
        loss.backward()

    assert_learns_the_same(nn.Sequential(*blocks(device)), script, strict=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of resident pages")
@pytest.mark.parametrize("name", peak_memory.MODELS)
def test_peak_memory(name, device):
    def growth(*options):
        # With this, glibc gives back every large block, so that pages count as tensors do.
        environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
        command = [sys.executable, peak_memory.__file__, name, device, *options]
        return int(subprocess.check_output(command, env=environment).split()[-1])

    ours, eagers, plain = growth("tenon", "checkpoint"), growth("checkpoint"), growth("tenon")
    print(f"\n{name} on {device}: {ours} MB, eager {eagers} MB, without checkpointing {plain} MB")
    assert ours <= 1.2 * eagers
    assert ours < plain / 2
