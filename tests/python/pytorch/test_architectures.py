"""Many architectures follow eager PyTorch, through three steps of new sizes and an evaluation."""

import copy
import functools
import warnings

import pytest
import torch
from torch.utils import _pytree as pytree

from architectures import ARCHITECTURES, build, loss_of
from tenon.torch import FallbackWarning, accelerate, report

pytestmark = pytest.mark.models


def take_step(model, batch):
    model.zero_grad()
    loss = loss_of(model(**copy.deepcopy(batch)))
    loss.backward()
    return loss.detach(), {name: each.grad for name, each in model.named_parameters()}


def assert_same_gradients(found, expected, tolerance):
    present = {name: each for name, each in expected.items() if each is not None}
    assert [name for name, each in found.items() if each is not None] == list(present)
    # One that is 0 but for rounding, such as that of the keys' bias, is held to the others' size.
    floor = 1e-3 * torch.stack([each.norm() for each in present.values()]).norm()
    for name, wanted in present.items():
        assert (found[name] - wanted).norm() <= tolerance * (wanted.norm() + floor), name


@functools.cache
def follow(name, device):
    """Returns Tenon's share of the work."""
    torch._dynamo.reset()
    eager, (*batches, last) = build(name, device)
    ours = accelerate(copy.deepcopy(eager))
    optimizers = [torch.optim.SGD(each.parameters(), lr=1e-3) for each in (ours, eager)]
    tolerance = 1e-3 if ARCHITECTURES[name].dtype == torch.float32 else 1e-5
    close = functools.partial(torch.testing.assert_close, rtol=tolerance, atol=tolerance / 10)
    reports = []
    with warnings.catch_warnings(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        warnings.simplefilter("ignore", FallbackWarning)
        for batch in batches:
            with report() as share:
                loss, gradients = take_step(ours, batch)
            reports.append(share)
            expected_loss, expected = take_step(eager, batch)
            close(loss, expected_loss)
            assert_same_gradients(gradients, expected, tolerance)
            for optimizer in optimizers:
                optimizer.step()
        with torch.no_grad():
            with report() as share:
                found = ours.eval()(**copy.deepcopy(last))
            reports.append(share)
            outputs = [pytree.tree_leaves(each) for each in (found, eager.eval()(**last))]
    close(*([each for each in leaves if isinstance(each, torch.Tensor)] for leaves in outputs))
    close(ours.state_dict(), eager.state_dict())
    worst = min(reports, key=lambda each: each.share)
    print(f"\n{name}: {worst}")
    return worst.share


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_it_follows_eager(name, device):
    assert follow(name, device) > 0


def test_tenon_runs_all_the_matmuls_of_nine_in_ten(device):
    shared = [name for name in ARCHITECTURES if follow(name, device) < 1]
    print(f"\nOf {len(ARCHITECTURES)}, PyTorch ran some matmuls of {len(shared)}: {shared}")
    assert len(ARCHITECTURES) >= 80
    assert len(shared) <= len(ARCHITECTURES) / 10
