"""Each translation against eager PyTorch in float64, with fixed sizes and with changing ones."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tenon.torch import accelerate
from tenon.torch._graph import Graph
from twins import IS_RECENT, Lambda, assert_twins_agree

pytestmark = pytest.mark.models

#: In each, x and y are [batch, 4, length, 6] floats, and i is of that shape, from 0 to 3.
EXPRESSIONS = """
x.abs().log1p() + x.sin() * y.cosh() - x.atan().exp() / (y * y + 1).sqrt()
x.erf() + y.tanh().asin() + x.sigmoid().log() + (y.abs() + 1).rsqrt() + x.expm1().neg()
x.floor() + y.round() + x.ceil() * y.sign() + i.floor()
x.add(y, alpha=2) + (3 - x) + x.sub(2, alpha=3) + 2 / y + i / 3 + 2**x + x**3 + x.abs() ** y
torch.maximum(x, y) + torch.minimum(x, x) + x % 0.7 + x.fmod(0.4) + x.data // 0.3 + (i - 2) // 2
(x > y) & (i != 2) | ~(x <= 0.5), (i & 1) ^ 3, torch.logical_or(i, x > 0), (x > 0) == (y > 0)
torch.where(x > 0, y, 2.0) + x.masked_fill(i == 1, -1) + (x / x.relu()).isinf() + x.isnan()
x.clamp(-0.5, 0.5) + x.clamp(max=y) + x.relu().clamp_min(0) + x.relu().sqrt()
F.gelu(x) + F.gelu(y, approximate="tanh") + F.silu(x) + F.mish(y) + F.hardswish(x) + F.relu6(y)
F.leaky_relu(x, 0.1) + F.elu(y, 2) + F.selu(x) + F.softplus(y, 2) + F.logsigmoid(x)
(x + 1).transpose_(1, 2).unsqueeze_(0).squeeze_(0)
F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1)
F.glu(x) + F.hardsigmoid(y[..., :3]), torch.lerp(x, y, 0.3), torch.addcmul(x, x, y)
x.flatten(1), x.permute(3, 0, 2, 1).reshape(6, -1), x[:, None].squeeze(1), x[0, 0].t()
x[:, 1:, ::2, -2:], x[-1], x[..., 2], x[:, :, :-1] * y[:, :, 1:], x[:, :1].expand(-1, 3, -1, -1)
x.split(4, -1), x.chunk(2, 1)[1], x.unbind(1)[2], torch.stack([x, y], 2), torch.cat([x, i], 2)
x.repeat(2, 1, 1, 2, 1), x.flip(0, 2), x.roll(1, 1), x.repeat_interleave(2, 1), x.tril(), x.triu(1)
F.pad(x, (1, -2, 0, 1), value=2), F.pad(y, (1, 1, 2, 0), mode="reflect")
x * torch.arange(1, 13, 2, device=x.device) + torch.ones_like(x) + x.new_zeros(x.shape[2], 1)
x + torch.eye(6).to(x)[0], torch.arange(len(x)), x[:, :, 0:] / x.shape[2]
x + x.new_full((6,), 2.5) * torch.tensor([1, 2, 3, 4, 5, 6], device=x.device)
x.detach() * x + y.data * y, x.float().double().to(torch.int32), x / x.shape[2] ** 0.5
x.gather(1, i), x.index_select(-1, i[0, 0, 0]), x[:, i[0, 0]], x[i[0, 0] % 2, :, i[0, 1] % 3]
x.scatter_add(1, i, y), x.scatter(1, i[:, :1], 2.0), F.one_hot(i, 4)
x.index_put((i[0, 0, 0] % 2, i[0, 1, 0]), y[0, 0], accumulate=True)
x.sum(), x.sum((0, 2)), x.mean(-1, keepdim=True), x.prod(1), i.sum(1), (x > 0).sum()
x.amax((1, 2)), x.min(), x.max(2), x.argmin(), x.argmax(1, keepdim=True), (i > 0).all(1), i.any()
x.var(2), x.std((0, 1), correction=0), x.norm(dim=1), F.normalize(x, 1), x.logsumexp(2)
x.cumsum(2), x.topk(2), x.sort(2, descending=True), x.softmax(1), x.log_softmax(-1)
x @ y.transpose(2, 3), x @ y[0, 0, 0], torch.einsum("bhld,bgld->hg", x, y)
F.cross_entropy(x, i[:, 0]), F.cross_entropy(x[0, :, :, 0].t(), i[0, 0, :, 0], ignore_index=1)
F.cross_entropy(x[0, 0], i[0, 0, :, 0], y[0, 0, 0].abs().detach(), label_smoothing=0.1)
F.mse_loss(x, y), F.l1_loss(x, y), F.binary_cross_entropy_with_logits(x, y.sigmoid())
F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1, return_indices=True), F.avg_pool2d(x, 2, 1, 1)
F.max_pool3d(x[None], 2, 1, return_indices=True), F.adaptive_avg_pool3d(x[None], (2, None, 3))
F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x.transpose(1, 2), (2, 3))
F.interpolate(x, scale_factor=2), F.pixel_shuffle(x, 2), F.interpolate(x[0], 11, mode="linear")
F.interpolate(x, (9, 4), mode="bicubic", align_corners=True), F.interpolate(x, scale_factor=1.5)
F.interpolate(x, scale_factor=(0.75, 2.0), mode="bilinear"), F.local_response_norm(x, 3)
F.scaled_dot_product_attention(x, y, x * y, is_causal=True, scale=0.5)
F.scaled_dot_product_attention(x, y, y, i[..., :1] + i[..., 1].unsqueeze(2) > 3, scale=0.5)
F.scaled_dot_product_attention(x, y[:, :2], y[:, 2:], x[..., :1], scale=0.5, enable_gqa=True)
F.scaled_dot_product_attention(x[0], y[0], y[0, ..., :2])
F.cosine_similarity(x, y), F.grid_sample(x, y[..., :2], padding_mode="reflection")
x.scatter_reduce(1, i, y, "amax"), x.scatter_reduce(1, i, y, "mean", include_self=False)
x.masked_scatter(i > 1, y), x.index_put((i[..., 0] > 1,), y[0, 0, 0]), x.unfold(2, 2, 2)
F.embedding_bag(i[:, 0, :, 0], x[0, :, 0]), F.adaptive_max_pool2d(x, (2, 4))
F.embedding_bag(i[:, 0, :, 0], x[0, :, 0].detach(), mode="sum"), F.rms_norm(x, [6], y[0, 0, 0])
F.affine_grid(x[:, :2, 0, :3], (len(x), 1, 3, 4), False), F.fold(x[:, :, 0], (3, 4), 2)
x.repeat_interleave(i[0, 0, 0] * 0 + torch.arange(6).to(i), 3, output_size=15)
torch._weight_norm(x, y[:, :1, :1, :1]), x.unsafe_split_with_sizes([1, 3], 1)
x.index_fill(1, i[0, 0, 0], 2)
x.new_empty_strided((2, 3), (1, 2)).fill_(2), torch.empty_permuted((2, 3), (1, 0)).fill_(3)
F.adaptive_avg_pool2d(x, (3, 4)), x.diagonal(1, 1, 3), i.double().histc(4, 0, 3)
""".strip().splitlines()

LAYERS = {
    "linear": lambda: nn.Linear(6, 3),
    "convolution": lambda: nn.Conv2d(4, 6, 3, 2, 1, groups=2),
    "transposed convolution": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    "convolution of lines": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3, dilation=2)),
    "layer norm": lambda: nn.LayerNorm(6),
    "plain layer norm": lambda: nn.LayerNorm(6, elementwise_affine=False),
    "rms norm": lambda: nn.RMSNorm(6, 1e-5),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "instance norm": lambda: nn.InstanceNorm2d(4, affine=True),
    "batch norm": lambda: nn.BatchNorm2d(4),
    "frozen batch norm": lambda: nn.BatchNorm2d(4).eval(),
    "plain batch norm": lambda: nn.Sequential(
        nn.Flatten(1, 2), nn.Flatten(0, 1), nn.BatchNorm1d(6, affine=False)
    ),
    "lstm cell": lambda: nn.Sequential(nn.Flatten(0, 2), nn.LSTMCell(6, 3)),
    "gru cell": lambda: nn.Sequential(nn.Flatten(0, 2), nn.GRUCell(6, 3)),
    "prelu": lambda: nn.PReLU(4),
    "in place": lambda: nn.Sequential(nn.Linear(6, 6), nn.ReLU(inplace=True)),
    "encoder": lambda: nn.Sequential(nn.Flatten(0, 1), nn.TransformerEncoderLayer(6, 2, 8, 0.0)),
}


def calls(device):
    torch.manual_seed(0)
    shapes = [(2, 4, 5, 6), (3, 4, 7, 6), (5, 4, 9, 6)]
    return [
        (
            *torch.randn(2, *shape, dtype=torch.float64).to(device),
            torch.randint(4, shape).to(device),
        )
        for shape in shapes
    ]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression, device):
    function = eval(f"lambda _, x, y, i: ({expression})", {"torch": torch, "F": functional})
    inputs = calls(device)
    # Integers divide in float32.
    assert_twins_agree(Lambda(function), *inputs, rtol=1e-6, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, device):
    if (name, device) == ("gru cell", "cuda") and not IS_RECENT:
        pytest.skip("Dynamo cannot trace it in this PyTorch")
    assert_twins_agree(
        LAYERS[name]().to(device, torch.float64), *(each[:1] for each in calls(device))
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(6, 5, 2),
        lambda: nn.RNN(6, 5, nonlinearity="relu", bias=False),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_recurrent_layer(make, device):
    def twice(self, x):
        return self.layer(x[:, 1], self.layer(x[:, 0])[1])

    module = Lambda(twice, layer=make()).to(device, torch.float64)
    assert_twins_agree(module, *(each[:1] for each in calls(device)))


def test_embedding_keeps_its_padding_row_still(device):
    layer = nn.Embedding(4, 3, padding_idx=1).to(device)
    assert_twins_agree(layer, *(each[2:] for each in calls(device)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        ("torch.rand_like(x)", 0.5, 12**-0.5),
        ("torch.empty_like(x).uniform_(-1, 3)", 1, 4 * 12**-0.5),
        ("torch.randn(x.shape, dtype=x.dtype, device=x.device)", 0, 1),
        ("torch.empty_like(x).normal_(2, 3)", 2, 3),
        ("torch.normal(x + 1, 0.5)", 2, 0.5),
        ("torch.randint(-2, 4, x.shape, device=x.device).to(x)", 0.5, (35 / 12) ** 0.5),
        ("torch.randint_like(x, 2)", 0.5, 0.5),
        ("torch.empty_like(x).exponential_(2)", 0.5, 0.5),
        ("torch.randperm(x.numel(), device=x.device).view_as(x).to(x) / 2e5", 0.5, 12**-0.5),
        (
            "x.detach().new_tensor([1, 0, 3]).expand(400, 3).multinomial(500, True).to(x)",
            1.5,
            0.75**0.5,
        ),
        (
            "x.detach().new_tensor([1, 3]).expand(200_000, 2).multinomial(1).view_as(x).to(x)",
            0.75,
            0.1875**0.5,
        ),
        ("torch.bernoulli(x / 4)", 0.25, 0.1875**0.5),
        ("torch.empty_like(x).bernoulli_(0.9)", 0.9, 0.3),
    ],
)
def test_random_draws(draw, mean, deviation, dtype, device):
    function = eval(f"lambda _, x: (x * {draw}, {draw})", {"torch": torch})
    module = accelerate(Lambda(function), strict=True)
    x = torch.ones(400, 500, dtype=dtype, device=device, requires_grad=True)
    torch.manual_seed(0)
    product, other = module(x)
    product.sum().backward()
    # The backward pass has the same numbers, and each draw and each call has its own.
    torch.testing.assert_close(x.grad, product.detach(), rtol=0, atol=0)
    draws = (
        torch.stack([product, other, module(x)[0], product.roll(1)]).detach().flatten(1).double()
    )
    assert (draws.corrcoef() - torch.eye(4, device=device)).abs().max() < 0.01
    assert draws.mean().item() == pytest.approx(mean, abs=0.01 * deviation + 0.01)
    assert draws.std().item() == pytest.approx(deviation, rel=0.01)
    assert "rand_like" not in draw or draws.max() < 1


def test_writing_through_views(device):
    def function(_, x, y, i):
        result = x * 1
        row = result[:, 1]
        result[:, 1:3, ::2] += y[:, :2, ::2]
        result.transpose(0, 1)[0].mul_(2)
        result.view(-1).neg_()
        result[i == 0] = 5
        with torch.no_grad():
            scale = result.abs().amax()
        return result / scale, row

    assert_twins_agree(Lambda(function), *calls(device))


@pytest.mark.parametrize("sizes", [[3, 0, 9, 4], [16, 0, 0, 0], [0, 0, 0, 16], [1, 5, 5, 5]])
@pytest.mark.parametrize("has_gradient", [False, True])
def test_experts_with_any_share_of_the_rows(has_gradient, sizes, device):
    def by_groups(_, rows, matrices, ends):
        with torch.set_grad_enabled(has_gradient):
            return torch.ops.transformers.grouped_mm_fallback(rows, matrices.mT, ends)

    pytest.importorskip("transformers.integrations.moe")
    inputs = [torch.randn(16, 6), torch.randn(4, 5, 6), torch.tensor(sizes).cumsum(0).int()]
    assert_twins_agree(Lambda(by_groups), [each.to(device) for each in inputs])


def test_pytorchs_grouped_matmul(device):
    def by_groups(_, rows, matrices, ends):
        return torch._grouped_mm(rows, matrices.mT, ends)

    # Small whole numbers, which bfloat16 multiplies exactly.
    inputs = [torch.randint(-2, 3, shape).bfloat16() for shape in [(32, 16), (3, 8, 16)]]
    inputs = [each.to(device) for each in (*inputs, torch.tensor([8, 8, 32], dtype=torch.int32))]
    assert_twins_agree(Lambda(by_groups), inputs, rtol=2e-2, atol=5e-2)


@pytest.mark.parametrize("needs_weights", [False, True])
def test_attention_layer_in_evaluation(needs_weights, device):
    def attend(self, x, padding):
        with torch.no_grad():
            results = self.layer(x, x, x, padding, needs_weights)
        return results[: 1 + needs_weights]

    layer = nn.MultiheadAttention(8, 2, batch_first=True).to(device).eval()
    inputs = [torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])]
    assert_twins_agree(Lambda(attend, layer=layer), [each.to(device) for each in inputs])


@pytest.mark.parametrize(
    ("mask", "is_causal"),
    [
        ("(k <= q) & padding", True),
        ("(q >= k) & (k > q - 3)", True),
        ("(k <= q) & (torch.diff(k, prepend=k[:1] - 1) != 1).cumsum(0).eq(0)", True),
        ("(k <= q) & (torch.diff(k, prepend=k[:1] - 2) != 1).cumsum(0).eq(0)", True),
        ("(k <= q + 1) & padding", False),
        ("(k < q) | (k == 0)", False),
        ("q <= k", False),
        ("k[1:2] <= q + 0 * k", False),
        ("(k[:1] <= q).expand(-1, len(k))", False),
    ],
)
def test_the_causal_part_of_a_mask_is_found(mask, is_causal, device, monkeypatch):
    make_mask = eval(f"lambda q, k, padding: {mask}", {"torch": torch})

    def attend(_, x, y, i):
        keys = torch.arange(x.shape[2], device=x.device)
        shown = make_mask(keys[:, None], keys, i[:, :1, None, :, 0] > 0)
        return functional.scaled_dot_product_attention(x, y, x * y, shown, scale=0.5)

    flags = set()
    add = Graph.add

    def noting(self, name, *inputs, **attributes):
        flags.update([attributes["is_causal"]] if name.endswith("Attention") else [])
        return add(self, name, *inputs, **attributes)

    monkeypatch.setattr(Graph, "add", noting)
    assert_twins_agree(Lambda(attend), *calls(device))
    assert flags == {is_causal}
