"""One added line does not change what a script learns, whatever Python does around its tensors."""

import copy
import random
import types
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from tenon import errors
from tenon.torch import accelerate
from twins import IS_RECENT, Lambda, assert_learns_the_same, assert_twins_agree

pytestmark = pytest.mark.models

WEIGHT = 1.0


@pytest.fixture
def x(device):
    return torch.randn(6, 8, generator=torch.Generator().manual_seed(1)).to(device)


def with_layers(function, device, **parts):
    torch.manual_seed(0)
    layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
    return Lambda(function, layers=layers, **parts).to(device)


def train(model, x, steps=6, before_step=lambda model, step: None):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05, weight_decay=0.5, eps=1e-3)
    losses = []
    for step in range(steps):
        before_step(model, step)
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_logsigmoid_has_a_slope_at_zero(device):
    x = torch.zeros(3, device=device, requires_grad=True)
    torch.compile(functional.logsigmoid, backend="tenon")(x).sum().backward()
    assert x.grad.tolist() == [0.5] * 3


def test_binary_cross_entropy_has_a_slope_at_zero(device):
    def loss(x, targets):
        return functional.binary_cross_entropy_with_logits(x, targets, reduction="sum")

    x = torch.zeros(2, device=device, requires_grad=True)
    torch.compile(loss, backend="tenon")(x, torch.tensor([0.0, 1.0], device=device)).backward()
    assert x.grad.tolist() == [0.5, -0.5]


def test_logits_in_place_of_probabilities_are_an_error(x):
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        accelerate(nn.BCELoss())(x, torch.ones_like(x))


def test_a_preference_loss_leaves_its_start(x, device):
    def loss(self, x):
        with torch.no_grad():
            reference = self.reference(x)
        margins = (self.layers[0](x) - reference).sum(1)
        return -functional.logsigmoid(margins[:3] - margins[3:]).mean()

    module = with_layers(loss, device)
    module.reference = copy.deepcopy(module.layers[0])
    losses = assert_learns_the_same(module, lambda model: train(model, x))
    assert losses[0] == pytest.approx(np.log(2) ** 2)
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("number", [lambda step: 1 + step / 4, lambda step: 1 + step])
@pytest.mark.parametrize("place", ["global", "dict", "arguments", "attribute"])
def test_a_schedule_is_followed(place, number, x, device):
    table = {}
    readers = {
        "global": lambda self: WEIGHT,
        "dict": lambda self: table["weight"],
        "arguments": lambda self: self.args.weight,
        "attribute": lambda self: self.weight,
    }
    read = readers[place]

    def schedule(model, step):
        weight = table["weight"] = globals()["WEIGHT"] = number(step)
        model.args.weight = model.weight = weight

    module = with_layers(
        lambda self, x: self.layers[0](x) + read(self) * self.layers[1](x),
        device,
        args=types.SimpleNamespace(),
    )
    torch._dynamo.utils.counters.clear()
    assert_learns_the_same(module, lambda model: train(model, x, 8, schedule), strict=True)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] <= 2


def test_attributes_may_be_assigned(x, device):
    def counting(self, x):
        self.calls += 1
        self.last = self.layers[0](x) / self.calls
        self.seen.append(self.last.detach().sum())
        return self.last

    def script(model):
        return train(model, x), model.calls, model.last, model.seen

    assert_learns_the_same(with_layers(counting, device, calls=0, seen=[]), script, strict=True)


def stochastic_depth(self, x):
    for layer in self.layers:
        if random.random() < 0.7:
            x = x + layer(x).tanh()
    return self.layers[0](x)


def mixup(self, x):
    share = np.random.beta(0.4, 0.4)
    return self.layers[0](share * x + (1 - share) * x[np.random.permutation(len(x))])


def jitter(self, x):
    return self.layers[0](x * random.uniform(0.5, 2) + random.randint(0, 5))


@pytest.mark.parametrize("function", [stochastic_depth, mixup, jitter])
def test_each_step_has_its_own_draws(function, x, device):
    assert_learns_the_same(with_layers(function, device), lambda model: train(model, x, 10))


def test_a_hook_may_save_a_feature_for_another_loss(x, device):
    def script(model):
        features = {}
        model(x).sum().backward()
        # It comes after the first capture, and goes before the last call.
        hook = model[0].register_forward_hook(lambda _, __, y: features.update(first=y))
        for _ in range(2):
            (model(x).sum() + features["first"].square().sum()).backward()
        hook.remove()
        saved = features.pop("first")
        model(x).sum().backward()
        return saved, len(features)

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)).to(device)
    assert_learns_the_same(network, script, strict=True)


def test_a_saved_feature_has_all_of_its_gradient(x, device):
    def script(model):
        in_dict, in_list = {}, []
        model[0].register_forward_hook(lambda _, __, y: in_dict.update(first=y))
        model[1].register_forward_hook(lambda _, __, y: in_list.append(y))
        model[2].register_forward_hook(lambda layer, _, y: setattr(layer, "last", y))
        loss = model(x).square().sum()
        return torch.autograd.grad(loss, [in_dict["first"], *in_list, model[2].last])

    network = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2), nn.Tanh()).to(device)
    assert_learns_the_same(network, script, strict=True)


@pytest.mark.parametrize("watch", [torch.Tensor.retain_grad, lambda y: y.register_hook(print)])
def test_watching_a_result_that_feeds_another_is_an_error(watch, x, device):
    def scoring(self, x):
        scores = self.layers[0](x)
        return scores.square().sum(), scores

    loss, scores = accelerate(with_layers(scoring, device))(x)
    watch(scores)
    with pytest.raises(errors.NotImplemented, match="retain_grad"):
        loss.backward()


def test_hooks_of_the_backward_pass(x, device):
    def hooked(self, x):
        y = self.layers[0](x)
        y.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        return self.layers[2](self.layers[1](y))

    def script(model):
        seen = []
        model.layers[1].register_full_backward_hook(lambda _, __, out: seen.append(out[0].clone()))
        return train(model, x, 3), seen

    assert_learns_the_same(with_layers(hooked, device), script)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -context.factor * gradient, None


def straight_through(self, x):
    y = self.layers[0](x) * 2
    y.data.round_()
    return self.layers[1](y)


def clamped_weights(self, x):
    with torch.no_grad():
        self.layers[1].weight.clamp_(-0.2, 0.2)
    return self.layers[1](self.layers[0](x))


def added_to_detached(self, x):
    y = self.layers[0](x).detach()
    y += self.layers[1](x)
    return y


def written_after_a_break(self, x):
    y = self.layers[0](x)
    rows = y[:3]
    z = y * 2
    torch._dynamo.graph_break()
    rows.mul_(z[3:].sigmoid())
    z.relu_()
    torch._dynamo.graph_break()
    y += self.layers[1](z)
    return y + rows.sum()


def branching(self, x):
    x = self.layers[0](x)
    for layer in self.layers[1:]:
        x = layer(x) if x.sum() > 0 else -layer(x)
    return x


def forces(self, x):
    positions = self.layers[0](x)
    energy = self.layers[1](positions).tanh().sum()
    return self.layers[2](torch.autograd.grad(energy, positions, create_graph=True)[0])


def catching(self, x):
    try:
        return self.layers[0](x)[:, 99]
    except IndexError:
        return self.layers[1](x)


def momentum_contrast(self, x):
    queries = self.layers[0](x)
    with torch.no_grad():
        for own, slow in zip(self.layers[0].parameters(), self.layers[1].parameters(), strict=True):
            slow.data = 0.9 * slow.data + 0.1 * own.data
        keys = self.layers[1](x)
    return queries @ keys.t()


MIXED = {
    "an assignment to .data": momentum_contrast,
    "a gradient inside": forces,
    "an error that is caught": catching,
    "a branch on data": branching,
    "a Function": lambda self, x: self.layers[1](Reversal.apply(self.layers[0](x), 0.5)),
    "an unknown operator": lambda self, x: self.layers[1](self.layers[0](x).exp().lgamma()),
    "a Fourier transform": lambda self, x: self.layers[1](torch.fft.fft(self.layers[0](x)).real),
    "nonzero": lambda self, x: self.layers[0](x)[(x[:, 0] > 0).nonzero()[:, 0]],
    "a mask for an index": lambda self, x: self.layers[1](self.layers[0](x)[x[:, 0] > 0]),
    "item": lambda self, x: self.layers[1](self.layers[0](x) / x.abs().max().item()),
    "a size from data": lambda self, x: self.layers[0](x)[: (x[:, 0] > 0).sum().item()],
    "a transform": lambda self, x: self.layers[1](torch.vmap(torch.sin)(self.layers[0](x))),
    "a write through .data": straight_through,
    "a write under no_grad": clamped_weights,
    "a write to what is detached": added_to_detached,
    "writes after a break": written_after_a_break,
}


@pytest.mark.parametrize("name", MIXED)
def test_pytorch_runs_what_tenon_cannot(name, x, device):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_learns_the_same(with_layers(MIXED[name], device), lambda model: train(model, x))
    # On a GPU a backward pass has a thread of its own, and so tells of itself apart.
    most = 2 if (name, device) == ("a gradient inside", "cuda") else 1
    assert 1 <= [each.category.__name__ for each in caught].count("FallbackWarning") <= most


def test_a_weight_behind_a_rounding_still_decays(x, device):
    module = with_layers(lambda self, x: self.layers[1](self.layers[0](x).round()), device)
    assert_learns_the_same(module, lambda model: train(model, x, 2), strict=True)


def test_a_queue_may_change_before_the_backward_pass(x, device):
    def script(model):
        loss = model(x).square().sum()
        model.queue.normal_()
        loss.backward()

    module = with_layers(lambda self, x: self.layers[0](x) @ self.queue.clone(), device)
    module.register_buffer("queue", torch.ones(8, 4, device=device))
    assert_learns_the_same(module, script, strict=True)


def test_a_result_may_change_before_the_backward_pass(x, device):
    def script(model):
        loss, scores = model(x)
        scores.detach().zero_()
        loss.backward()

    def scoring(self, x):
        scores = self.layers[0](x)
        return functional.cross_entropy(scores, x.argmax(1)), scores

    assert_learns_the_same(with_layers(scoring, device), script, strict=True)


def test_independent_losses_need_no_retained_graph(x, device):
    def script(model):
        for loss in model(x):
            loss.backward()

    module = with_layers(lambda self, x: [each(x).square().sum() for each in self.layers], device)
    assert_learns_the_same(module, script, strict=True)


def test_a_gradient_penalty(x, device):
    def script(model):
        points = x.clone().requires_grad_()
        scores = model(points)
        (slopes,) = torch.autograd.grad(scores.sum(), points, create_graph=True)
        (scores.mean() + slopes.square().sum()).backward()

    def critic(self, x):
        y = self.layers[0](x).tanh()[None]
        return self.layers[1](
            functional.scaled_dot_product_attention(y, y, y[..., :4]).repeat(1, 1, 2)
        )

    assert_learns_the_same(with_layers(critic, device), script)


def test_results_share_memory_and_lie_as_eagers_do(x, device):
    def views(self, x):
        y = self.layers[0](x)
        return y, y[1:, ::2], x.t(), (x.t() * 2).unsqueeze(0), y.detach()

    def script(model):
        argument = x.clone()
        results = model(argument)
        results[1].mul_(2)
        results[0].sum().backward()
        results[2].zero_()
        return results, argument, [(each.stride()[-2:], each.requires_grad) for each in results]

    assert_learns_the_same(with_layers(views, device), script, strict=True)


def test_arguments_that_share_memory(x, device):
    def writing(self, first, second):
        first.mul_(2)
        return self.layers[0](second)

    def script(model):
        shared = x.clone()
        return model(x.clone(), x.clone()), model(shared[:], shared[:]), shared

    assert_learns_the_same(with_layers(writing, device), script)


def test_channels_last(device):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 2, 3))
    images = torch.randn(2, 3, 9, 9, dtype=torch.float64, device=device)
    network.to(device, torch.float64, memory_format=torch.channels_last)
    assert_twins_agree(network, [images.contiguous(memory_format=torch.channels_last)], [images])


def test_assertions_on_values(x, device):
    def checked(self, x):
        torch._assert(x.isfinite().all(), "not finite")
        torch._check_tensor_all(x < 100)
        return self.layers[0](x)

    def script(model):
        with pytest.raises((AssertionError, RuntimeError), match="not finite"):
            model(x / 0)
        with pytest.raises(RuntimeError):
            model(x + 200)
        return train(model, x, 2)

    assert_learns_the_same(with_layers(checked, device), script, strict=IS_RECENT)


@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_with_padding_in_evaluation(norm_first, device):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, norm_first=norm_first)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=not norm_first).to(device)

    def script(model):
        results = []
        for length in (5, 7):
            x = torch.randn(3, length, 8).to(device)
            padding = (torch.arange(length) >= length - torch.arange(3)[:, None]).to(device)
            model.train()(x, src_key_padding_mask=padding)[~padding].sin().sum().backward()
            with torch.no_grad():
                results.append(model.eval()(x, src_key_padding_mask=padding))
        return results

    assert_learns_the_same(encoder, script, strict=IS_RECENT)
