"""A module's attributes. Its code runs only when it is captured, so it may read them but not keep
anything in them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from tenon.torch._call import PLAIN


class Settings:
    """Modules' numbers, flags and loose tensors, such as `training` and a dropout's `p`."""

    def __init__(self, modules: list[torch.nn.Module], loose: list[torch.Tensor]) -> None:
        """`loose` are the tensors that the code read, and that are no parameters or buffers."""
        self._loose = [(tensor, _form_of(tensor)) for tensor in loose]
        self._entries = [
            (vars(module), name, value)
            for module in modules
            for name, value in vars(module).items()
            if isinstance(value, (*PLAIN, torch.Tensor))
        ]

    def still_hold(self) -> bool:
        return all(_form_of(tensor) == form for tensor, form in self._loose) and all(
            table.get(name) is value or _is_equal(table.get(name), value)
            for table, name, value in self._entries
        )


def _form_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.device, tensor.requires_grad


def _is_equal(value: Any, setting: Any) -> bool:
    return isinstance(setting, PLAIN) and type(value) is type(setting) and value == setting


def _holds_fakes(value: Any) -> bool:
    return any(isinstance(each, FakeTensor) for each in pytree.tree_leaves(value))


@contextlib.contextmanager
def holding_fakes(
    module: torch.nn.Module, adopt: Callable[[torch.Tensor, str], FakeTensor], problems: list[str]
) -> Iterator[None]:
    """Lends the modules fakes of their tensors. What they store meanwhile is undone and listed."""
    with contextlib.ExitStack() as stack:
        for path, part in module.named_modules():
            for table in (vars(part), part._parameters, part._buffers):
                stack.enter_context(_lending(table, f"{path}." if path else "", adopt, problems))
            if isinstance(part, torch.nn.RNNBase):
                # It keeps a list of its weights, which it makes anew when it meets the fakes.
                lists = {name: vars(part)[name] for name in ("_flat_weights", "_flat_weight_refs")}
                stack.callback(vars(part).update, lists)
        yield


@contextlib.contextmanager
def _lending(
    table: dict[str, Any],
    prefix: str,
    adopt: Callable[[torch.Tensor, str], FakeTensor],
    problems: list[str],
) -> Iterator[None]:
    own = dict(table)
    containers = {name: value.copy() for name, value in own.items() if type(value) in (list, dict)}
    lent = {
        name: adopt(value, prefix + name) if isinstance(value, torch.Tensor) else value
        for name, value in own.items()
    }
    table.update(lent)
    try:
        yield
    finally:
        for name, value in list(table.items()):
            is_kept = name in lent and (value is lent[name] or _is_equal(value, lent[name]))
            is_setting = name in own and isinstance(own[name], PLAIN) and own[name] is not None
            if not is_kept and (_holds_fakes(value) or is_setting):
                problems.append(f"an assignment to {prefix}{name}")
                del table[name]
        for name, items in containers.items():
            if _holds_fakes(own[name]):
                problems.append(f"a tensor that is added to {prefix}{name}")
                own[name].clear()
                (own[name].extend if isinstance(items, list) else own[name].update)(items)
        table.update(
            {name: own[name] for name in own if name not in table or lent[name] is not own[name]}
        )
