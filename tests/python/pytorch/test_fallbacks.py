"""What PyTorch runs between Tenon's graphs is named in one warning, reported, or refused."""

import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn

from tenon.torch import CaptureError, FallbackWarning, accelerate, report
from twins import Lambda

pytestmark = pytest.mark.models


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x @ torch.eye(4)

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


def in_a_loop(x):
    for _ in range(2):
        x = x if torch.rand([]) < 0.0 else -x
    return x


CASES = [
    (lambda x: x.lgamma() + x.cummax(0).values, r"lgamma.*, at test_fallbacks.py:\d+\n.*cummax"),
    (lambda x: x if x.sum() > 0 else -x, r"branching, at test_fallbacks.py:\d+"),
    (in_a_loop, r"branching, at test_fallbacks.py:\d+"),
    (lambda x: x[x[:, 0] > -9], r"test_fallbacks.py:\d+"),
    (Doubling.apply, "autograd.Function"),
    (lambda x: (x * 2).data.sign_(), "hidden from autograd"),
    (lambda x: nn.functional.avg_pool1d(x.long(), 1).float(), "AveragePool: it takes floats"),
]


def around(function):
    def forward(self, x):
        self.calls += 1
        return self.last(function(self.first(x)))

    return Lambda(forward, first=nn.Linear(4, 4), last=nn.Linear(4, 4), calls=0)


@pytest.mark.parametrize(("function", "message"), CASES)
def test_one_warning_names_it(function, message):
    ours = accelerate(around(function))
    with pytest.warns(FallbackWarning, match=message) as caught:
        [ours(torch.ones(rows, 4)) for rows in (3, 3, 5)]
    assert [each.category for each in caught].count(FallbackWarning) == 1


@pytest.mark.parametrize(("function", "message"), CASES)
def test_strict_refuses_it_before_anything_has_run(function, message):
    module = around(function)
    with pytest.raises(CaptureError, match=message):
        accelerate(module, strict=True)(torch.ones(3, 4))
    assert module.calls == 0


@pytest.mark.parametrize(("function", "message"), CASES)
def test_the_back_end_warns_too(function, message):
    torch._dynamo.reset()
    with pytest.warns(FallbackWarning, match=message):
        torch.compile(around(function), backend="tenon")(torch.ones(3, 4))


def test_the_back_end_has_the_strict_option():
    compiled = torch.compile(torch.lgamma, backend="tenon", options={"strict": True})
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="CaptureError"):
        compiled(torch.ones(3))


@pytest.mark.filterwarnings("ignore::tenon.torch.FallbackWarning")
def test_the_report_gives_the_share():
    ours = accelerate(around(Doubling.apply))
    with report() as found:
        ours(torch.ones(3, 4)).sum().backward()
    matmul = 2 * 3 * 4 * 4
    assert (found.in_tenon, found.in_pytorch.total()) == (2 * matmul, matmul)
    assert "Tenon ran 66.7%" in str(found)
    assert "autograd.Function" in str(found)


def test_a_model_that_runs_whole_has_no_warning():
    with warnings.catch_warnings(), report() as found:
        warnings.simplefilter("error", FallbackWarning)
        accelerate(around(torch.sin))(torch.ones(3, 4))
    assert (found.share, found.reasons) == (1, [])


def test_the_back_end_is_found_without_an_import():
    code = """
import sys, torch
y = torch.compile(torch.nn.Linear(3, 3), backend="tenon")(torch.ones(3))
assert sys.modules["tenon"].steps_run().on_device > 0
"""
    subprocess.run([sys.executable, "-c", code], check=True)
