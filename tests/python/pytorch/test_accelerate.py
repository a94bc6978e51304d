"""What a training script does around the model works as before."""

import copy
import dataclasses
import gc
import inspect
import io
import types
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tenon import errors
from tenon.torch import CaptureError, ORTModule, accelerate, report
from tenon.torch._memory import Memory
from twins import Lambda, assert_learns_the_same, assert_twins_agree, gradients

pytestmark = pytest.mark.models


@pytest.fixture
def network(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 8)).to(
        device
    )


@pytest.fixture
def x(device):
    return torch.randn(6, 8, generator=torch.Generator().manual_seed(1)).to(device)


def test_it_is_the_same_module(network, x):
    ours = ORTModule(network)
    assert isinstance(ours, nn.Sequential)
    assert ours.module is network
    assert list(ours.state_dict()) == list(network.state_dict())
    assert inspect.signature(ours.forward) == inspect.signature(network.forward)
    assert not ours.eval().module.training
    assert type(ours[:2]) is nn.Sequential
    file = io.BytesIO()
    torch.save(ours, file)
    file.seek(0)
    for other in (copy.deepcopy(ours), torch.load(file, weights_only=False)):
        assert other.module is not network
        assert_close(other(x), network(x))


def test_a_loop_with_scheduler_scaling_clipping_and_accumulation(network, x, device):
    def script(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        scaler = torch.amp.GradScaler(device)
        for _ in range(5):
            optimizer.zero_grad()
            for part in x.chunk(2):
                scaler.scale(model(part).square().mean()).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
        with torch.inference_mode():
            return model.eval()(x)

    assert_learns_the_same(network, script)


def test_two_forward_passes_and_a_retained_graph(network, x):
    def script(model):
        loss = (model(x) * model(x.flip(0) * 2)).mean()
        loss.backward(retain_graph=True)
        loss.backward()

    assert_learns_the_same(network, script)


def test_the_loss_may_use_any_outputs(x, device):
    heads = Lambda(lambda self, x: (self.a(x), self.b(x)), a=nn.Linear(8, 2), b=nn.Linear(8, 2))

    def script(model):
        seen = []
        for used in ([1], [0, 1], [0]):
            model.zero_grad()
            outputs = model(x)
            sum(outputs[index].square().sum() for index in used).backward()
            seen.append(gradients(model))
        return seen

    assert_learns_the_same(heads.to(device), script)


def test_tied_frozen_and_replaced_weights(x, device):
    network = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).to(device)
    network[2].weight = network[0].weight

    def script(model):
        model[0].bias.requires_grad = False
        model(x).sum().backward()
        first = copy.deepcopy(gradients(model))
        model[0].bias.requires_grad = True
        model[1] = nn.Sigmoid()
        model[2].bias = nn.Parameter(torch.ones(8, device=device))
        model(x).sum().backward()
        return first

    assert_learns_the_same(network, script)


@dataclasses.dataclass
class Answer:
    values: dict
    rows: int


def test_keyword_arguments_and_structured_results(x):
    def function(self, pair, *, factor=1, shift=None):
        total = (pair["a"] + pair["b"][0]) * factor * self.gain
        return Answer(
            {"total": total if shift is None else total + shift, "none": None}, len(total)
        )

    module = Lambda(function, gain=1.0)
    ours = accelerate(module)
    for rows, gain, named in [
        (6, 1.0, {}),
        (4, 1.0, {}),
        (3, 1.0, {}),
        (3, 2.0, {}),
        (3, 2.0, {"factor": 3, "shift": x[0]}),
    ]:
        module.gain = gain
        pair = {"a": x[:rows], "b": [x[-rows:]]}
        found, expected = ours(pair, **named), module(pair, **named)
        assert found.rows == rows
        assert_close(found.values, expected.values)


def test_code_that_branches_on_a_size(device):
    module = Lambda(lambda _, x: x.sin() if len(x) > 4 else x.cos())
    assert_twins_agree(
        module, *([torch.randn(size, device=device)] for size in (2, 3, 5, 4, 9, 1, 0))
    )


def test_a_tensor_from_outside_is_read_at_every_call(device):
    table = torch.ones(3, device=device)
    ours = accelerate(Lambda(lambda _, x: x + table.sum()))
    x = torch.zeros(2, device=device)
    assert ours(x).tolist() == [3, 3]
    table.mul_(2)
    assert ours(x).tolist() == [6, 6]
    table.data = table[:1].clone()
    assert ours(x).tolist() == [2, 2]


def test_dropout_has_one_mask_in_both_passes(device):
    x = torch.ones(64, 64, device=device, requires_grad=True)
    y = accelerate(nn.Dropout(0.25))(x)
    y.sum().backward()
    assert_close(x.grad, y.detach())
    assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)


def test_a_weight_that_changes_before_the_backward_pass_is_an_error(network, x):
    loss = accelerate(network)(x).sum()
    with torch.no_grad():
        network[3].weight.zero_()
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_a_call_keeps_nothing_alive(network, x):
    ours = accelerate(network)
    ours(x)
    gc.disable()
    try:
        argument = x.clone()
        output = ours(argument)
        references = [weakref.ref(argument), weakref.ref(output)]
        del argument, output
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def test_a_deleted_model_is_freed(device):
    ours = accelerate(nn.Sequential(nn.Linear(8, 8), nn.Tanh()).to(device))
    ours(torch.ones(2, 8, device=device)).sum().backward()
    references = [weakref.ref(each) for each in (ours[0].weight, Memory.of(ours[0].weight))]
    del ours
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_a_few_sizes_of_images_are_captured_each_and_then_all_at_once(device):
    torch._dynamo.utils.counters.clear()
    images = [torch.randn(2 + side % 3, 1, side, side, device=device) for side in range(5, 13)]
    assert_twins_agree(
        nn.Conv2d(1, 2, 3).to(device).double(), *([each.double()] for each in images)
    )
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 4


def test_memory_that_the_caller_still_has_is_not_reused():
    layer = nn.Linear(600, 600)
    ours = accelerate(layer)
    inputs = torch.randn(3, 600, 600)
    kept = []
    for x in inputs:
        y = ours(x)
        (gradient,) = torch.autograd.grad(y.square().sum(), layer.weight)
        kept.append((y.detach().numpy()[0], gradient[0]))
        del y, gradient
    for x, (row, gradient) in zip(inputs, kept, strict=True):
        assert_close(torch.from_numpy(row), layer(x)[0], rtol=1e-4, atol=1e-4)
        assert_close(gradient, 2 * layer(x)[:, 0] @ x, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("index", [5, -1])
def test_a_bad_index_is_reported(index, device):
    ours = accelerate(nn.Embedding(5, 4).to(device))

    def steps():
        # A GPU tells of it a pass later.
        for _ in range(2):
            ours(torch.tensor([0, index], device=device)).sum().item()

    with pytest.raises(errors.InvalidArgument, match="out of range"):
        steps()


def test_calls_that_overlap_keep_their_own_statistics(device):
    # Its output depends on the buffers that it updates.
    eager = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)).to(device)
    with torch.no_grad():
        eager.parametrizations.weight.original.normal_()
    ours = accelerate(copy.deepcopy(eager))
    for module in (ours, eager):
        for _ in range(2):
            first = module(torch.ones(8, device=device)).sum()
            first.backward(retain_graph=True)
            second = module(torch.ones(8, device=device)).square().sum()
            (first + second).backward()
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())
    torch.testing.assert_close(
        *([each.grad for each in module.parameters()] for module in (ours, eager))
    )


def test_a_parameter_may_change_its_type_and_its_shape(x, device):
    def script(model):
        results = [model(x)]
        model.weight.data, model.bias.data = model.weight.data[:3], model.bias.data[:3]
        results.append(model(x))
        return *results, model.double()(x.double())

    assert_learns_the_same(nn.Linear(8, 8).to(device), script)


def test_any_method_has_its_layers_accelerated(x, device):
    class Scorer(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({"net": nn.Sequential(nn.Linear(8, 8), nn.Tanh())})

        def loss(self, x):
            return self.parts["net"](x).sum()

    assert_learns_the_same(Scorer().to(device), lambda model: model.loss(x).backward(), strict=True)


def test_wrapping_forward_leaves_the_original_alone(network, x):
    ours = accelerate(network)
    plain = ours.forward
    ours.forward = types.MethodType(lambda self, x: plain(x) + 1, ours)
    with report() as share:
        expected = ours.module(x)
    assert share.in_tenon == 0
    assert_close([ours(x), copy.deepcopy(ours)(x)], [expected + 1] * 2)


def test_pytorchs_own_error_is_raised(network, x):
    ours = accelerate(network)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        ours(x[:, :3])
    with report() as share:
        ours(x)
    assert (share.share, share.reasons) == (1, [])


def test_misuse_is_explained(network, x):
    with pytest.raises(TypeError, match="not function"):
        accelerate(lambda x: x)
    with pytest.raises(CaptureError, match="accelerated already"):
        accelerate(accelerate(network))
    y = accelerate(nn.Dropout())(x.requires_grad_())
    with pytest.raises(errors.NotImplemented, match="create_graph"):
        torch.autograd.grad(y.sum(), x, create_graph=True)
