"""Every operator that PyTorch describes, on its own samples, against eager PyTorch.

Those that Tenon leaves to PyTorch are here too, so whatever it takes on is checked.
"""

import functools
import warnings

import pytest
import torch
from torch.utils import _pytree as pytree

from tenon.torch import _translate, report
from tenon.torch._translations import table

pytestmark = pytest.mark.models

try:
    from torch.testing._internal.common_methods_invocations import op_db
except ImportError:
    # It needs expecttest, which `make test-models` installs.
    pytest.skip("PyTorch's descriptions of its operators cannot be read", allow_module_level=True)

OPERATORS = {each.full_name: each for each in op_db}
#: Zeros, the bounds of the activations and losses, and few enough numbers that many tie.
KINKS = [0, 0, 0, 1, 1, -1, 0.5, -0.5, 2, 3, -3, 6]
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4}
#: PyTorch leaves open the order in which these take elements that tie, and its own kernels differ.
BY_RANK = ("topk", "msort", "argsort", "quantile")
#: PyTorch has no samples that reach these. test_operators_of_aten.py and test_scripts.py have.
WITHOUT_SAMPLES = {
    *("bernoulli", "exponential", "multinomial", "native_dropout", "normal", "normal_functional"),
    *("rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm", "uniform"),
    *("gru", "lstm", "rnn_relu", "rnn_tanh", "_thnn_fused_gru_cell", "_thnn_fused_lstm_cell"),
    *("_native_multi_head_attention", "_transformer_encoder_layer_fwd", "_fused_rms_norm"),
    *("_grouped_mm", "transformers.grouped_mm_fallback", "_embedding_bag_forward_only"),
    *("_weight_norm_interface", "affine_grid_generator", "col2im", "repeat_interleave"),
    *("empty_permuted", "new_empty_strided", "unsafe_split_with_sizes"),
    *("_is_all_true", "_assert_tensor_metadata"),
}
RANDOM = ("bernoulli", "normal", "uniform", "rand", "exponential", "multinomial", "dropout")


def is_tensor(value):
    return isinstance(value, torch.Tensor)


def copy_of(value):
    if not is_tensor(value) or value.layout != torch.strided:
        return value
    return value.detach().clone().requires_grad_(value.requires_grad)


def with_kinks(value):
    if not is_tensor(value) or not value.is_floating_point() or value.layout != torch.strided:
        return value
    drawn = torch.tensor(KINKS)[torch.randint(len(KINKS), value.shape)]
    return drawn.to(value).requires_grad_(value.requires_grad)


def without_ties(x):
    ranks = torch.randperm(x.numel()).view(x.shape) - x.numel() // 2
    return ranks.to(x).requires_grad_(x.requires_grad)


def outcome(function, calls):
    """For each call, its results and the gradients of its arguments."""
    calls = pytree.tree_map(copy_of, calls)
    results = [pytree.tree_leaves(each) for each in function(calls)]
    varying = [y for each in results for y in each if is_tensor(y) and y.requires_grad]
    weights = [torch.arange(1, 1 + y.numel()).cos().view(y.shape).to(y) for y in varying]
    if varying:
        torch.autograd.backward(varying, weights)
    gradients = [[x.grad for x in pytree.tree_leaves(call) if is_tensor(x)] for call in calls]
    return list(zip(results, gradients, strict=True))


def assert_same(found, expected, tolerance):
    (values, gradients), (expected_values, expected_gradients) = found, expected
    close = functools.partial(
        torch.testing.assert_close, rtol=tolerance, atol=tolerance, equal_nan=True
    )
    close(values, expected_values)
    for gradient, wanted in zip(gradients, expected_gradients, strict=True):
        if wanted is None:
            assert gradient is None
        elif wanted.layout == torch.strided:
            # Where PyTorch multiplies 0 by infinity, Tenon may give the limit.
            close(gradient.masked_fill(wanted.isnan(), torch.nan), wanted)


def usable_calls(operator, device, dtype):
    """Those on which eager PyTorch works, each with its outcome."""
    has_gradient = operator.supports_autograd and dtype in operator.supported_backward_dtypes(
        device
    )
    torch.manual_seed(0)
    samples = operator.sample_inputs(device, dtype, requires_grad=has_gradient)
    calls = [((each.input, *each.args), each.kwargs) for each in samples]
    if operator.name == "sort":
        calls = [
            (
                args[:1],
                dict(zip(["dim", "descending"], args[1:], strict=False)) | named | {"stable": True},
            )
            for args, named in calls
        ]
    if any(word in operator.name for word in BY_RANK):
        calls = [((without_ties(x), *rest), named) for (x, *rest), named in calls]
    elif dtype.is_floating_point and operator.name not in ("searchsorted", "bucketize"):
        calls += pytree.tree_map(with_kinks, calls)
    if operator.name == "nn.functional.binary_cross_entropy":
        # On a GPU, its error for any other number would spoil all later tests.
        calls = pytree.tree_map_only(torch.Tensor, lambda x: copy_of(x.clamp(0, 1)), calls)
    for call in calls:
        try:
            yield call, outcome(functools.partial(call_all, function_of(operator)), [call])[0]
        except (RuntimeError, ValueError, IndexError, AssertionError):
            continue


def function_of(operator):
    """PyTorch wraps attention in a function that sets the seed, which Dynamo does not enter."""
    if operator.name != "nn.functional.scaled_dot_product_attention":
        return operator.op
    attend = torch.nn.functional.scaled_dot_product_attention
    return lambda *args, **named: attend(*args, **named | {"dropout_p": 0.0})


def call_all(function, calls):
    return [function(*args, **kwargs) for args, kwargs in calls]


@functools.cache
def check(name, device, dtype):
    """Returns the operators of ATen that Tenon translated on the way."""
    operator = OPERATORS[name]
    usable = list(usable_calls(operator, device, dtype))
    function = function_of(operator)
    met = set()
    translate = _translate._Operator.translate

    def noting(self):
        values = translate(self)
        met.add(self._name)
        return values

    torch._dynamo.reset()
    compiled = torch.compile(
        lambda calls: call_all(function, calls), backend="tenon", dynamic=False
    )
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(), report() as shares:
        patch.setattr(_translate._Operator, "translate", noting)
        warnings.simplefilter("ignore")
        found = outcome(compiled, [call for call, _ in usable])
    for ours, (call, expected) in zip(found, usable, strict=True):
        try:
            assert_same(ours, expected, TOLERANCES.get(dtype, 1e-6))
        except AssertionError as error:
            raise AssertionError(f"{error}\nfor {call}\nfound {ours}\nwanted {expected}") from None
    # Such a failure would leave a whole model to PyTorch, and not one operator.
    assert not [each for each in shares.reasons if each.startswith("the code from")]
    return met


def cases(device):
    for name, operator in OPERATORS.items():
        if not any(word in name for word in (*RANDOM, "empty", "jiterator")):
            supported = operator.supported_dtypes(device)
            yield from (
                (name, dtype) for dtype in (torch.float64, torch.int64) if dtype in supported
            )


@pytest.mark.parametrize(("name", "dtype"), list(cases("cpu")), ids=str)
def test_operator(name, dtype, device):
    check(name, device, dtype)


def test_each_translation_is_checked():
    met = set().union(*(check(name, "cpu", dtype) for name, dtype in cases("cpu")))
    known = {*table.TRANSLATIONS, *table.REWRITES, *table.SMOOTH, *table.ELEMENTWISE, *table.LOSSES}
    assert known - met <= WITHOUT_SAMPLES
