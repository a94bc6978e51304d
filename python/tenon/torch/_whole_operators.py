"""Operators that Tenon takes whole, where PyTorch's tracing would take them apart.

Each has a stand-in with its schema in the namespace `tenon`. PyTorch's Python dispatcher, which
only tracing uses, hands calls over to that while `kept_whole()` is in force in the thread.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from tenon.torch._sizes import dense_strides, memory_order

aten = torch.ops.aten

_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)
_library = torch.library.Library("tenon", "DEF")
_kept: contextvars.ContextVar[Collection[Any]] = contextvars.ContextVar("kept", default=())

ATTENTION = aten.scaled_dot_product_attention.default
RECURRENT = (aten.rnn_tanh.input, aten.rnn_relu.input, aten.gru.input, aten.lstm.input)
RESIZING = (
    aten.upsample_nearest1d.vec,
    aten.upsample_nearest2d.vec,
    aten.upsample_nearest3d.vec,
    aten.upsample_linear1d.vec,
    aten.upsample_bilinear2d.vec,
    aten.upsample_trilinear3d.vec,
    aten.upsample_bicubic2d.vec,
)
#: For each stand-in, PyTorch's operator.
ORIGINALS: dict[Any, Any] = {}


@contextlib.contextmanager
def kept_whole(operators: Collection[Any] = (ATTENTION, *RECURRENT, *RESIZING)) -> Iterator[None]:
    token = _kept.set(operators)
    try:
        yield
    finally:
        _kept.reset(token)


def _attention_result(query: Tensor, key: Tensor, value: Tensor, *_rest: Any, **named: Any) -> Any:
    batches = [each.shape[:-2] for each in (query, key, value)]
    if named.get("enable_gqa"):
        batches[1:] = [(*each[:-1], 1) for each in batches[1:]]
    return query.new_empty(*torch.broadcast_shapes(*batches), query.shape[-2], value.shape[-1])


def _recurrent_results(x: Tensor, first: Any, *rest: Any) -> Any:
    *_, is_bidirectional, batch_first = rest
    states = [first] if isinstance(first, Tensor) else first
    shape = (*x.shape[:2], states[0].shape[2] * (2 if is_bidirectional else 1))
    strides = dense_strides(shape, (1, 0, 2) if batch_first else (0, 1, 2))
    return x.new_empty_strided(shape, strides), *(x.new_empty(each.shape) for each in states)


def _resized_result(x: Tensor, sizes: Any, *rest: Any) -> Any:
    shape = (
        *x.shape[:2],
        *torch._decomp.decompositions.upsample_compute_output_size(x.shape, sizes, rest[-1]),
    )
    is_channels_last = x.ndim > 3 and memory_order(x) == (0, *range(2, x.ndim), 1)
    order = memory_order(x) if is_channels_last else range(x.ndim)
    return x.new_empty_strided(shape, dense_strides(shape, order))


def _never_runs(*_args: Any) -> Any:
    raise AssertionError("a stand-in is only traced")


def _add_stand_in(original: Any, describe_results: Callable[..., Any]) -> None:
    name = original.overloadpacket.__name__
    _library.define(name + "(" + str(original._schema).partition("(")[2])
    stand_in = getattr(torch.ops.tenon, name).default
    torch.library.register_fake(stand_in, describe_results, lib=_library)
    torch.library.register_autograd(stand_in, _never_runs, lib=_library)
    ORIGINALS[stand_in] = original

    def choose(usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return (stand_in if original in _kept.get() else usual)(*args, **kwargs)

    composite = original.py_kernels.get(_KEYS[1], functools.partial(original._op_dk, _KEYS[1]))
    for key in _KEYS:
        original.py_kernels[key] = functools.partial(
            choose, original.py_kernels.get(key, composite)
        )
    original._dispatch_cache.clear()


_add_stand_in(ATTENTION, _attention_result)
for _operator in RECURRENT:
    _add_stand_in(_operator, _recurrent_results)
for _operator in RESIZING:
    _add_stand_in(_operator, _resized_result)
