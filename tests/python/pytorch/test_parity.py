"""Real models follow eager PyTorch, step by step and left to run free."""

import copy

import pytest
import torch

from small_models import MODELS, bert, text, to_device
from tenon.torch import accelerate

pytestmark = pytest.mark.models

STEPS = 50
#: Float32 leaves an activation of these models a few millionths off.
ROUNDING = 1e-5


@pytest.fixture(autouse=True)
def _exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False, deterministic=True):
        yield


def start(name, device):
    torch.manual_seed(0)
    make_model, make_batch = MODELS[name]
    generator = torch.Generator().manual_seed(1)
    batches = [to_device(make_batch(generator), device) for _ in range(STEPS)]
    return make_model().to(device).train(), batches


def loss_and_gradients(model, batch):
    model.zero_grad()
    loss = model(**batch).loss
    loss.backward()
    return loss.item(), {name: each.grad.double() for name, each in model.named_parameters()}


def as_float64(batch):
    return {name: x.double() if x.is_floating_point() else x for name, x in batch.items()}


def distance_to_a_kink(layer, x):
    if isinstance(layer, torch.nn.ReLU):
        return x.abs().min()
    windows = torch.nn.functional.unfold(
        x.flatten(0, 1)[:, None], layer.kernel_size, padding=layer.padding, stride=layer.stride
    )
    first, second = windows.topk(2, dim=1).values.unbind(1)
    return (first - second)[first > 0].min()


def draw_a_smooth_batch(exact, draw):
    """Within rounding of a ReLU's kink or a pool's tie, float32 does not decide the gradient.

    One such unit moves ResNet-18's by percents, eager's too. Only the float64 model is asked.
    """
    probe = copy.deepcopy(exact)
    distances = []
    for layer in probe.modules():
        if isinstance(layer, torch.nn.ReLU | torch.nn.MaxPool2d):
            layer.register_forward_pre_hook(
                lambda own, x: distances.append(distance_to_a_kink(own, *x))
            )
    while True:
        batch = draw()
        distances.clear()
        with torch.no_grad():
            probe(**as_float64(batch))
        if all(each > ROUNDING for each in distances):
            return batch


@pytest.mark.parametrize("name", MODELS)
def test_each_step_matches(name, device):
    eager, _ = start(name, device)
    generator = torch.Generator().manual_seed(1)
    ours = accelerate(copy.deepcopy(eager), strict=True)
    exact = copy.deepcopy(eager).double()
    optimizer = torch.optim.AdamW(eager.parameters(), lr=1e-3)
    for step in range(STEPS):
        ours.load_state_dict(eager.state_dict())
        exact.load_state_dict(eager.state_dict())
        batch = draw_a_smooth_batch(exact, lambda: to_device(MODELS[name][1](generator), device))
        loss, gradients = loss_and_gradients(ours, batch)
        expected_loss, expected = loss_and_gradients(eager, batch)
        _, truth = loss_and_gradients(exact, as_float64(batch))
        assert loss == pytest.approx(expected_loss, abs=1e-4), step
        for key, gradient in gradients.items():
            own_error = (expected[key] - truth[key]).norm()
            allowed = max(1e-3 * expected[key].norm(), 3 * own_error)
            assert (gradient - expected[key]).norm() <= allowed, (step, key)
        torch.testing.assert_close(dict(ours.named_buffers()), dict(eager.named_buffers()))
        optimizer.step()


def run_free(model, batches, threads, rate=1e-3):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    losses = []
    for batch in batches:
        losses.append(loss_and_gradients(model, batch)[0])
        optimizer.step()
    torch.set_num_threads(before)
    return torch.tensor(losses, dtype=torch.float64)


@pytest.mark.parametrize("name", MODELS)
def test_a_free_run_stays_close(name, device):
    # At 1e-3 this ResNet is chaotic: one ReLU that rounds the other way takes eager itself up to
    # 5e-2 from float64, whatever its threads.
    rate = 3e-5 if name == "resnet18" else 1e-3
    # Only on the CPU does the thread count change how eager sums.
    by_threads = torch.stack([run_free(*start(name, "cpu"), count, rate) for count in (1, 2, 3)])
    spread = (by_threads.amax(0) - by_threads.amin(0)).max()
    eager = by_threads[1] if device == "cpu" else run_free(*start(name, device), 2, rate)
    model, batches = start(name, device)
    losses = run_free(accelerate(model), batches, 2, rate)
    assert (losses - eager).abs().max() <= max(1e-3, 3 * spread)
    untrained = run_free(*start(name, device), 2, rate=0)
    assert (untrained - eager).abs().max() > 0.02


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_autocast_is_as_exact_as_eagers(name, dtype, device):
    eager, batches = start(name, device)
    _, truth = loss_and_gradients(copy.deepcopy(eager).double(), as_float64(batches[0]))

    def error_of(model):
        model.zero_grad()
        with torch.autocast(device, dtype):
            output = model(**batches[0])
        (output.loss * 256).backward()
        errors = [each.grad / 256 - truth[key] for key, each in model.named_parameters()]
        return output.logits.dtype, torch.stack([each.norm() for each in errors]).norm()

    (logits_type, error), (expected_type, own_error) = error_of(accelerate(eager)), error_of(eager)
    assert logits_type == expected_type
    assert error <= 2 * own_error


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_lengths_may_change(name, device):
    eager, _ = start(name, device)
    ours = accelerate(copy.deepcopy(eager), strict=True)
    torch._dynamo.utils.counters.clear()
    generator = torch.Generator().manual_seed(0)
    for rows, length in [(4, 24), (3, 17), (4, 9), (5, 5), (2, 40), (4, 24)]:
        batch = to_device(text(generator, rows, length), device)
        found, expected = loss_and_gradients(ours, batch), loss_and_gradients(eager, batch)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_loss_are_one_node_of_autograd(name, device):
    model, (batch, *_) = start(name, device)
    output = accelerate(model)(**batch)
    assert output.loss.grad_fn is output.logits.grad_fn


def test_dropout_trains_and_follows_the_seed(device):
    model = accelerate(bert(dropout=0.1).to(device).train())
    batch = to_device(text(torch.Generator().manual_seed(0)), device)

    def loss_with(seed):
        torch.manual_seed(seed)
        return model(**batch).loss.item()

    assert loss_with(1) == loss_with(1) != loss_with(2)
    losses = run_free(model, [batch] * 40, 2)
    assert losses[-1] < losses[0] / 2
    model.eval()
    assert loss_with(1) == loss_with(2) == pytest.approx(model.module(**batch).loss.item(), 1e-4)
