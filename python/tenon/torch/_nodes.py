"""What a node of Dynamo's graph is: its mode, its place, and whether it is for PyTorch alone."""

import contextlib
import operator
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import TensorVariable, VariableTracker
from torch._dynamo.variables.base import AttributeMutationExisting, ValueMutationExisting
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils import _pytree as pytree

from tenon.torch._graph import ONNX_TYPES
from tenon.torch._sizes import SYMBOLIC

_DEVICES = ("cpu", "cuda")
#: These change a setting that no result of Tenon's depends on.
_OTHER_SETTINGS = re.compile(
    r"_sdpa_kernel|_set_sdp_|_backend_from_string|_log_api|_record_func|requires_grad_allowed"
)
#: Between the two, PyTorch runs everything: the tensors there are wrappers of its own.
_OPENS_TRANSFORM = re.compile(r"_increment_nesting|enter_dual_level")
_CLOSES_TRANSFORM = re.compile(r"_decrement_nesting|exit_dual_level")
_AROUND_TRANSFORM = re.compile(r"lazy_load_decomp|_saved_tensors_hooks_|_set_fwd_grad_enabled")
#: These change a tensor's identity or its history, and not its elements.
_ON_HISTORY = (
    *("requires_grad_", "detach_", "setattr", "grad"),
    *("set_", "shallow_copy_data_", "resize_", "resize_as_"),
)
#: Tracing takes these apart before autograd sees them, and the parts have other slopes at a kink.
_DECOMPOSED_EARLY = ("multi_margin_loss", "multilabel_margin_loss")


class Mode(NamedTuple):
    """The settings under which a node runs."""

    has_gradients: bool
    #: For each device, the type of its autocast, or None.
    autocast: tuple[torch.dtype | None, ...]

    @classmethod
    def current(cls) -> "Mode":
        types = (
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
            for device in _DEVICES
        )
        return cls(torch.is_grad_enabled(), tuple(types))

    def with_autocast(self, device: str, dtype: Any, enabled: bool, _caches: Any) -> "Mode":
        types = dict(zip(_DEVICES, self.autocast, strict=True))
        if device in types:
            chosen = dtype or types[device] or torch.get_autocast_dtype(device)
            types[device] = chosen if enabled else None
        return self._replace(autocast=tuple(types.values()))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.has_gradients))
            for device, dtype, now in zip(
                _DEVICES, self.autocast, Mode.current().autocast, strict=True
            ):
                if dtype != now:
                    stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
            yield


def name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", None) or str(node.target)


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def place_of(node: fx.Node) -> str:
    """The line of the user's code, where there is one outside PyTorch."""
    frames = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
    return place_in([(file, int(line)) for file, line in frames])


def place_in(frames: list[tuple[str, int]]) -> str:
    """The frames are files and lines, from the outermost to the innermost."""
    libraries = tuple(f"{Path(file).parent}/" for file in (torch.__file__, __file__))
    libraries += ("<eval_with_key>",)
    own = [frame for frame in frames if not frame[0].startswith(libraries)] or frames
    return f"{Path(own[-1][0]).name}:{own[-1][1]}" if own else "an unknown place"


def note_modes(graph: fx.Graph, mode: Mode) -> set[fx.Node]:
    """Gives each node its mode, and returns the nodes that only change a setting."""
    settings = set()
    before: dict[Any, Mode] = {}
    for node in graph.nodes:
        node.meta["mode"] = mode
        name = name_of(node) if node.op == "call_function" else ""
        if name == "_set_grad_enabled":
            mode = mode._replace(has_gradients=bool(node.args[0]))
        elif name == "_enter_autocast":
            before[node] = mode
            mode = mode.with_autocast(*node.args)
        elif name == "_exit_autocast":
            mode = mode._replace(autocast=before[node.args[0]].autocast)
        elif name == "_enter_inference_mode":
            before[node] = mode
            mode = mode._replace(has_gradients=not node.args[0])
        elif name == "_exit_inference_mode":
            mode = mode._replace(has_gradients=before[node.args[0]].has_gradients)
        elif not _OTHER_SETTINGS.search(name):
            continue
        settings.add(node)
    return settings


def reads_a_python_float(node: fx.Node) -> bool:
    """Dynamo passes one that has been seen to change as a tensor, and takes it out again."""
    if name_of(node) != "item" or not isinstance(example_of(node), torch.SymFloat):
        return False
    return not node.meta.get("unbacked_bindings") and not _depends_on_data(example_of(node))


def find_assertions(graph: fx.Graph) -> list[fx.Node]:
    """The nodes that read a tensor's number, and work with it, only to raise an error."""
    numbers: dict[fx.Node, None] = {}
    for node in graph.nodes:
        operands = node.all_input_nodes
        if node.op.startswith("call") and not tensors_in(example_of(node)):
            is_derived = any(each in numbers for each in operands) and not tensors_in(
                list(map(example_of, operands))
            )
            if is_derived or (name_of(node) == "item" and not reads_a_python_float(node)):
                numbers[node] = None
    for node in reversed(list(numbers)):
        if any(user not in numbers for user in node.users):
            del numbers[node]
    return list(numbers)


def restore_gradient_flags(graph: fx.Graph, arguments: Sequence[Any]) -> None:
    """An input's example is as the graph leaves it, and an assignment to .data clears its flag."""
    for node, argument in zip(graph.find_nodes(op="placeholder"), arguments, strict=True):
        example = example_of(node)
        if getattr(argument, "requires_grad", False) and not example.requires_grad:
            node.meta["example_value"] = example.detach().requires_grad_()


def find_stored_tensors() -> set[fx.Node]:
    """Those that the code being captured leaves in older objects, as a hook does with a feature."""
    effects = InstructionTranslator.current_tx().output.side_effects
    of_older = (AttributeMutationExisting, ValueMutationExisting)
    changed = [
        each for each in effects._get_modified_vars() if isinstance(each.mutation_type, of_older)
    ]
    assigned = [effects.store_attr_mutations.get(each, {}) for each in changed]
    found = set()

    def note(variable: Any) -> None:
        if type(variable) is TensorVariable:
            found.add(variable.proxy.node)

    VariableTracker.visit(note, (changed, assigned))
    return found


class SizeFromDataError(Exception):
    """Dynamo assumes things of such a size, as that it is not 1, which eager PyTorch does not."""


def require_known_sizes(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if _depends_on_data(tensors_in(example_of(node))):
            raise SizeFromDataError(f"a size that depends on data, at {place_of(node)}")


def is_item_of(node: fx.Node) -> bool:
    """It takes one of a node's several results."""
    if node.target is not operator.getitem or not isinstance(node.args[0], fx.Node):
        return False
    is_constant = isinstance(node.args[1], int)
    return is_constant and not isinstance(example_of(node.args[0]), torch.Tensor)


def find_foreign_nodes(nodes: list[fx.Node], device: torch.device) -> dict[fx.Node, str]:
    """Those that are for PyTorch on the face of it, each with the reason."""
    reasons = {}
    depth = 0
    for node in nodes:
        name = name_of(node)
        depth += bool(_OPENS_TRANSFORM.search(name))
        is_transformed = depth > 0 or _AROUND_TRANSFORM.search(name)
        reason = "a transform of torch.func" if is_transformed else _reason_for(node, device)
        depth -= bool(_CLOSES_TRANSFORM.search(name))
        if reason is not None:
            reasons[node] = reason
    unknown = next((node for node in nodes if node not in reasons and _may_be_setting(node)), None)
    if unknown is not None:
        later = nodes[nodes.index(unknown) :]
        reasons |= dict.fromkeys(later, f"what follows {name_of(unknown)}()")
    return reasons


def _may_be_setting(node: fx.Node) -> bool:
    """It neither takes nor gives a tensor or a number, as a change of stream does not."""
    values = [example_of(each) for each in (node, *node.all_input_nodes)]
    kinds = (torch.Tensor, int, float, *SYMBOLIC)
    return not any(isinstance(each, kinds) for each in pytree.tree_leaves(values))


def _depends_on_data(value: Any) -> bool:
    leaves = [each for each in pytree.tree_leaves(value) if isinstance(each, SYMBOLIC)]
    return any(map(has_free_unbacked_symbols, [*leaves, *tensors_in(value)]))


def _reason_for(node: fx.Node, device: torch.device) -> str | None:
    name = name_of(node)
    if name == "autograd_function_apply":
        return "a torch.autograd.Function"
    if (
        isinstance(node.target, torch._ops.HigherOrderOperator)
        or node.op == "call_module"
        or name in (*_ON_HISTORY, *_DECOMPOSED_EARLY)
    ):
        return f"{name}()"
    values = [example_of(each) for each in (node, *node.all_input_nodes)]
    if _depends_on_data(values):
        return "a size or a number that depends on data"
    return next(filter(None, (_reason_in(each, device) for each in tensors_in(values))), None)


def _reason_in(tensor: torch.Tensor, device: torch.device) -> str | None:
    if not isinstance(tensor, FakeTensor):
        return f"a {type(tensor).__name__}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "a sparse or nested tensor"
    if tensor.dtype not in ONNX_TYPES:
        return f"a tensor of {tensor.dtype}"
    # Other tensors of the CPU's are indices and numbers, and are copied to the GPU.
    is_copied = tensor.device.type == "cpu" and not isinstance(tensor, torch.nn.Parameter)
    if tensor.device != device and not is_copied:
        return f"a tensor on {tensor.device}, beside those on {device}"
    return None if device.type in _DEVICES else f"a tensor on {device}"


def device_of(graph: fx.Graph) -> torch.device:
    devices = (each.device for node in graph.nodes for each in tensors_in(example_of(node)))
    return next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
