"""Comparing an accelerated module with its eager twin."""

import copy
import random

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tenon import steps_run
from tenon.torch import accelerate

#: In PyTorch 2.11, Dynamo ends a graph at some calls that it later learnt to follow.
IS_RECENT = torch.__version__ >= "2.12"


class Lambda(torch.nn.Module):
    """Its forward() is function(self, ...), and `parts` are its attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def outcome(module, inputs):
    """The outputs, all gradients and all buffers after one forward and backward pass."""
    module.zero_grad()
    inputs = [each.clone().requires_grad_(each.is_floating_point()) for each in inputs]
    outputs = pytree.tree_leaves(module(*inputs))
    varying = [each for each in outputs if each.requires_grad]
    weights = [torch.arange(each.numel()).cos().view(each.shape).to(each) for each in varying]
    if varying:
        torch.autograd.backward(varying, weights)
    leaves = [*inputs, *module.parameters()]
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in leaves]
    return outputs, [each.requires_grad for each in outputs], gradients, list(module.buffers())


def assert_twins_agree(module, *calls, **tolerances):
    ours = accelerate(copy.deepcopy(module), strict=True)
    for inputs in calls:
        torch.testing.assert_close(outcome(ours, inputs), outcome(module, inputs), **tolerances)


def seed_everything():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def gradients(module):
    return [each.grad for each in module.parameters()]


def assert_learns_the_same(module, script, strict=False, rtol=1e-4, atol=1e-5):
    """Returns what `script` gives for the accelerated twin. Tenon must have done some of it."""
    ours = accelerate(copy.deepcopy(module), strict=strict)
    before = steps_run().on_device
    seed_everything()
    found = script(ours)
    assert steps_run().on_device > before
    seed_everything()
    expected = script(module)
    torch.testing.assert_close(
        (found, gradients(ours), ours.state_dict()),
        (expected, gradients(module), module.state_dict()),
        rtol=rtol,
        atol=atol,
    )
    return found
