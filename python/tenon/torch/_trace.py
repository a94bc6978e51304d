"""A segment as a graph of ATen's operators, none of which works in place.

PyTorch's own tracing makes it, below autocast and autograd. So it has the casts that autocast adds,
and a gradient stops exactly where it has a `detach`.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.utils import _pytree as pytree

from tenon.torch._errors import first_line
from tenon.torch._nodes import Mode, example_of, name_of, tensors_in
from tenon.torch._segment import Segment, SegmentInterpreter
from tenon.torch._sizes import inverse_of, memory_order
from tenon.torch._whole_operators import ORIGINALS, kept_whole


@dataclass
class Trace:
    """The graph's outputs are the segment's, and then the new values of the inputs in `written`.

    Each of its nodes has the name of the segment's node that it comes from, as `meta["member"]`.
    """

    graph: fx.GraphModule
    #: Positions among the inputs.
    written: list[int]
    #: For each output, the inputs that its gradient reaches.
    reached: list[frozenset[int]]
    #: The inputs that eager PyTorch would keep for the backward pass.
    saved: set[int]
    #: The inputs that no gradient depends on, such as the addends of a final sum.
    idle: set[int]
    #: Eager PyTorch could differentiate one output, free what that took, and then do another.
    has_independent_outputs: bool
    #: For the names of the nodes that the graph does not stand for, the reasons.
    problems: dict[str, str]


def trace(segment: Segment) -> Trace:
    tracer = _Tracer(segment)
    with _tracing():
        fakes = [_fresh_like(_example_input(segment, node)) for node in segment.inputs]
        graph = _make_graph(lambda *args: tracer.run_functionally(args))(*fakes)
    return Trace(
        graph,
        tracer.written,
        tracer.reached,
        tracer.saved,
        _find_idle_inputs(graph.graph, tracer.saving_members),
        tracer.has_independent_outputs,
        tracer.problems,
    )


def trace_function(function: Callable[..., Any], examples: Sequence[Any]) -> fx.GraphModule:
    """For a function of tensors and numbers that has no effects."""

    def run(*fakes: Any) -> Any:
        with _functionalizing():
            args = pytree.tree_map_only(Tensor, FunctionalTensor.to_functional, fakes)
            return pytree.tree_map_only(Tensor, _value_of, function(*args))

    with Mode(True, (None, None)).entered(), _tracing():
        return _make_graph(run)(*map(_fresh_like, examples))


def _make_graph(function: Callable[..., Any]) -> Any:
    # Without a table, PyTorch would decompose `detach` into `alias`.
    return make_fx(function, decomposition_table={})


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    fake_mode = torch._guards.TracingContext.get().fake_mode
    # Autocast's cache would keep fake tensors for later.
    caches_casts = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    # Dynamo may have put off the hooks of saved tensors, by which a trace learns what is saved.
    defers_hooks = torch._C._autograd._saved_tensors_hooks_set_tracing(False)
    try:
        with torch.inference_mode(False), fake_mode, enable_python_dispatcher(), kept_whole():
            yield
    finally:
        torch._C._autograd._saved_tensors_hooks_set_tracing(defers_hooks)
        torch.set_autocast_cache_enabled(caches_casts)


@contextlib.contextmanager
def _functionalizing(note_saved: Callable[[Tensor], Tensor] = lambda each: each) -> Iterator[None]:
    """Its hooks also shield those of the caller from fake tensors."""
    key = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
    with (
        torch._C._ExcludeDispatchKeyGuard(key),
        FunctionalTensorMode(),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(note_saved, lambda each: each),
    ):
        yield


def _example_input(segment: Segment, node: fx.Node) -> Any:
    is_constant = node.op == "get_attr" and example_of(node) is None
    return getattr(segment.module, node.target) if is_constant else example_of(node)


def _fresh_like(example: Any) -> Any:
    if not isinstance(example, Tensor):
        return example
    fake = torch.empty_strided(
        example.shape, example.stride(), dtype=example.dtype, device=example.device
    )
    # A leaf could not be written to.
    with torch.enable_grad():
        return torch.ops.aten.alias(fake.requires_grad_()) if example.requires_grad else fake


def _storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


class _Tracer(SegmentInterpreter):
    def __init__(self, segment: Segment) -> None:
        super().__init__(segment)
        self.written: list[int] = []
        self.reached: list[frozenset[int]] = []
        self.saved: set[int] = set()
        #: The names of the nodes for which eager PyTorch would keep something.
        self.saving_members: set[str] = set()
        self.has_independent_outputs = False
        self.problems: dict[str, str] = {}
        #: For each storage, the tensor that was made with it, and that its views have for a base.
        self._owners: dict[int, Tensor] = {}
        #: For the storage of each input, its position.
        self._positions: dict[int, int] = {}
        self._member = ""

    def run_functionally(self, fakes: tuple[Any, ...]) -> list[Any]:
        with _functionalizing(self._note_saved):
            args = pytree.tree_map_only(Tensor, FunctionalTensor.to_functional, fakes)
            inputs = {place: each for place, each in enumerate(args) if isinstance(each, Tensor)}
            for position, tensor in inputs.items():
                self._owners[_storage_of(tensor)] = tensor
                self._positions[_storage_of(tensor)] = position
            histories = {each.grad_fn: place for place, each in inputs.items() if each.grad_fn}

            outputs = list(self.run(*args))
            # A batch norm writes to its statistics without changing their version.
            is_written = torch._functionalize_has_data_mutation
            self.written = [place for place, each in inputs.items() if is_written(each.elem)]
            outputs += [inputs[position] for position in self.written]
            steps = [getattr(each, "grad_fn", None) for each in outputs]
            self.reached = _find_reached_inputs(steps, histories)
            self.has_independent_outputs = _count_groups(steps, histories) > 1
            values: list[Any] = pytree.tree_map_only(Tensor, _value_of, outputs)
            self._claim_new_nodes(self._member)
            return values

    def run_member(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        member = self._member = node.meta["member"]
        if not torch.is_grad_enabled():
            args, kwargs = pytree.tree_map_only(Tensor, _without_gradient, (args, kwargs))
        operands = [(each, each._version, _layout_of(each)) for each in tensors_in((args, kwargs))]
        try:
            result = self._call(node, args, kwargs)
        except Exception as error:
            # The later nodes still run, so that all problems are found in one go.
            self.problems[member] = f"{name_of(node)}(), which fails to trace: {first_line(error)}"
            result = pytree.tree_map(_fresh_like, example_of(node))
        for tensor, version, layout in operands:
            if tensor._version != version:
                self._check_write(member, tensor, layout)
        for tensor in tensors_in(result):
            self._owners.setdefault(_storage_of(tensor), _base_of(tensor))
            if tensor.requires_grad and tensor.grad_fn is None:
                self.problems[member] = "a new tensor that requires a gradient"
        if self._claim_new_nodes(member) == 0 and result is None and operands:
            self.problems[member] = f"{name_of(node)}()"
        return result

    def _call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        name = name_of(node)
        if name == "_get_data_attr":
            return args[0].detach()
        result = super().run_member(node, args, kwargs)
        if name == "scaled_dot_product_attention":
            # Later views rely on the layout of the kernel that PyTorch would pick.
            order = memory_order(example_of(node))
            result = result.permute(order).contiguous().permute(inverse_of(order))
        return result

    def _check_write(self, member: str, tensor: Tensor, layout: Any) -> None:
        owner = self._owners.get(_storage_of(tensor), tensor)
        is_hidden = _base_of(tensor) is not owner or not torch.is_grad_enabled()
        if is_hidden and (owner.requires_grad or tensor.requires_grad):
            self.problems[member] = "a change of a tensor that is hidden from autograd"
        elif _storage_of(tensor) in self._positions and _layout_of(tensor) != layout:
            self.problems[member] = "a change of an input's shape, in place"

    def _note_saved(self, tensor: Tensor) -> Tensor:
        self.saving_members.add(self._member)
        if _storage_of(tensor) in self._positions:
            self.saved.add(self._positions[_storage_of(tensor)])
        return tensor

    @staticmethod
    def _claim_new_nodes(member: str) -> int:
        count = 0
        for node in reversed(get_proxy_mode().tracer.graph.nodes):
            if "member" in node.meta:
                break
            node.meta["member"] = member
            count += 1
        return count


def _find_idle_inputs(graph: fx.Graph, saving_members: set[str]) -> set[int]:
    needed: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        saves = node.meta.get("member") in saving_members or node.target in ORIGINALS
        if node in needed or (saves and node.op == "call_function"):
            needed.update(node.all_input_nodes)
    placeholders = graph.find_nodes(op="placeholder")
    return {position for position, node in enumerate(placeholders) if node not in needed}


def _earlier_steps(step: Any) -> list[Any]:
    return [earlier for earlier, _ in step.next_functions if earlier is not None]


def _find_reached_inputs(lasts: list[Any], histories: dict[Any, int]) -> list[frozenset[int]]:
    """`lasts` are nodes of autograd's graph, or None. `histories` has those of the inputs."""
    reached = {step: frozenset([position]) for step, position in histories.items()}
    reached[None] = frozenset()
    pending = list(lasts)
    while pending:
        step = pending.pop()
        earlier = [] if step in reached else _earlier_steps(step)
        if unknown := [each for each in earlier if each not in reached]:
            pending += [step, *unknown]
        elif step not in reached:
            reached[step] = frozenset().union(*map(reached.__getitem__, earlier))
    return [reached[step] for step in lasts]


def _count_groups(lasts: list[Any], histories: dict[Any, int]) -> int:
    """Two outputs are of one group if their gradients pass through the same node."""
    first_visitors: dict[Any, int] = {}
    groups: list[set[int]] = []
    for index, last in enumerate(lasts):
        met = set()
        pending = [last]
        while pending:
            step = pending.pop()
            if step is not None and step not in histories:
                pending += [] if step in first_visitors else _earlier_steps(step)
                met.add(first_visitors.setdefault(step, index))
        if met:
            joined = [group for group in groups if group & met]
            groups = [*(group for group in groups if group not in joined), met.union(*joined)]
    return len(groups)


def _without_gradient(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


def _layout_of(tensor: Tensor) -> list[Any]:
    """Expressions, since comparing symbolic sizes would add guards."""
    sizes = (*tensor.shape, *tensor.stride())
    return [each.node.expr if isinstance(each, torch.SymInt) else each for each in sizes]


def _value_of(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, FunctionalTensor):
        return tensor
    torch._sync(tensor)
    return torch._from_functional_tensor(tensor.elem)
