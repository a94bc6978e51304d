"""Runs a module's forward() once on fake tensors, and keeps what it did as an ONNX model."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from tenon.torch._attributes import Settings, holding_fakes
from tenon.torch._call import Call, Key
from tenon.torch._errors import CaptureError, UnsupportedFormError
from tenon.torch._graph import Graph
from tenon.torch._recorder import DEPENDS_ON_DATA, FunctionWatcher, Recorder
from tenon.torch._result import ResultTemplate
from tenon.torch._sizes import Size, Symbols, expression_of


@dataclass
class Output:
    dtype: torch.dtype
    shape: list[Size]
    device: torch.device
    requires_grad: bool


@dataclass
class Capture:
    """The model's inputs are the call's arguments, `held`, and the seed if it takes one.

    Its outputs are the result's tensors, and then the new values of the inputs in `written`.
    """

    model: bytes
    takes_seed: bool
    held: list[torch.Tensor]
    outputs: list[Output]
    #: Positions among the inputs.
    trained: list[int]
    written: list[int]
    result: ResultTemplate

    # What a call must have in common with the captured one.
    key: Key
    settings: Settings
    shapes: list[list[Size]]
    conditions: list[Any]


def capture(call: Call, changing_axes: set[tuple[int, int]]) -> Capture:
    """`changing_axes` are pairs of a tensor argument's number and an axis."""
    try:
        return _Capturer(call).capture(changing_axes)
    except UnsupportedFormError as error:
        raise CaptureError.listing(call.module, [f"it works {error}"]) from None


class _Capturer:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._graph = Graph()
        self._symbols = Symbols()
        self._fake_mode = fake_tensor.FakeTensorMode(shape_env=self._symbols.environment)
        self._recorder = Recorder(self._graph, call.module, self._adopt)
        #: The model's inputs.
        self._fakes: list[torch.Tensor] = []
        self._first_values: list[str] = []
        self._held: dict[torch.Tensor, torch.Tensor] = {}
        self._problems: list[str] = []

    def capture(self, changing_axes: set[tuple[int, int]]) -> Capture:
        call = self._call
        for number, tensor in enumerate(call.arguments):
            shape = [
                self._symbols.free(size) if (number, axis) in changing_axes else size
                for axis, size in enumerate(tensor.shape)
            ]
            self._add_input(f"argument {number}", tensor, shape)
        shapes = [[expression_of(size) for size in fake.shape] for fake in self._fakes]
        fakes = iter(list(self._fakes))
        leaves = [next(fakes) if isinstance(each, torch.Tensor) else each for each in call.leaves]
        for name, tensor in (*call.module.named_parameters(), *call.module.named_buffers()):
            self._adopt(tensor, name)
        state_count = len(self._held)

        result = ResultTemplate(self._run(*pytree.tree_unflatten(leaves, call.structure)))
        tensors = [
            each if self._graph.knows(each) else self._adopt(each) for each in result.tensors
        ]
        result.tensors = []
        trained = self._follow_gradients(tensors)
        written = self._written_inputs()
        self._report_problems()
        tensors += [self._fakes[position] for position in written]
        return Capture(
            model=self._graph.finish([self._graph.read(each) for each in tensors]),
            takes_seed=self._graph.takes_seed,
            held=list(self._held),
            outputs=[
                Output(
                    each.dtype,
                    list(map(expression_of, each.shape)),
                    each.device,
                    each.requires_grad and torch.is_grad_enabled(),
                )
                for each in tensors
            ],
            trained=trained,
            written=written,
            result=result,
            key=call.key,
            settings=Settings(call.modules, list(self._held)[state_count:]),
            shapes=shapes,
            conditions=self._symbols.conditions(),
        )

    def _add_input(self, name: str, tensor: torch.Tensor, shape: Any) -> torch.Tensor:
        device = self._call.device
        is_plain = (
            type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        )
        if not is_plain:
            self._problems.append(f"{name} is a {type(tensor).__name__} of layout {tensor.layout}")
        if tensor.device != device and not (tensor.is_cpu and tensor.ndim == 0):
            self._problems.append(f"{name} is on {tensor.device}, and the rest on {device}")
        if device.type not in ("cpu", "cuda"):
            raise UnsupportedFormError(f"on {device}, and not on the CPU or a CUDA GPU")
        with self._fake_mode:
            fake = torch.empty(shape, dtype=tensor.dtype, device=tensor.device)
        fake.requires_grad = tensor.requires_grad
        fake._is_param = isinstance(tensor, torch.nn.Parameter)
        self._graph.add_input(name, fake)
        self._fakes.append(fake)
        self._first_values.append(self._graph.stored(fake))
        return fake

    def _adopt(self, tensor: torch.Tensor, name: str = "a tensor from outside") -> torch.Tensor:
        if tensor not in self._held:
            self._held[tensor] = self._add_input(name, tensor, tensor.shape)
        return self._held[tensor]

    def _run(self, args: Any, kwargs: Any) -> Any:
        module = self._call.module
        try:
            with (
                holding_fakes(module, self._adopt, self._problems),
                _choosing_plain_operators(),
                self._fake_mode,
                self._recorder,
                FunctionWatcher(self._recorder),
            ):
                return type(module).forward(module, *args, **kwargs)
        except DEPENDS_ON_DATA as error:
            self._report_problems(error)
            raise

    def _follow_gradients(self, outputs: list[torch.Tensor]) -> list[int]:
        """The inputs that get a gradient. Autograd's own graph of the fakes tells."""
        pending = [each.grad_fn for each in outputs]
        reached = {id(each) for each in outputs}
        seen = {None}
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                reached.add(id(getattr(node, "variable", None)))
                pending += [earlier for earlier, _ in node.next_functions]
        custom = {
            each.name()
            for each in seen
            if isinstance(each, torch.autograd.function.BackwardCFunction)
        }
        self._problems += [f"the torch.autograd.Function of {name}" for name in sorted(custom)]
        return [
            position
            for position, fake in enumerate(self._fakes)
            if id(fake) in reached and fake.requires_grad and torch.is_grad_enabled()
        ]

    def _written_inputs(self) -> list[int]:
        return [
            position
            for position, fake in enumerate(self._fakes)
            if self._graph.stored(fake) != self._first_values[position]
        ]

    def _report_problems(self, cause: Exception | None = None) -> None:
        for problem, places in self._recorder.problems.items():
            more = f" and {len(places) - 1} more" if len(places) > 1 else ""
            self._problems.append(f"{problem}, in {places[0]}{more}")
        if self._problems:
            raise CaptureError.listing(self._call.module, self._problems) from cause


@contextlib.contextmanager
def _choosing_plain_operators() -> Iterator[None]:
    """PyTorch must pick no library's own operator, and autocast must keep no fake for later."""
    caches_casts = torch.is_autocast_cache_enabled()
    uses_cudnn = torch.backends.cudnn.enabled
    torch.set_autocast_cache_enabled(False)
    torch.backends.cudnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.set_autocast_cache_enabled(caches_casts)
        torch.backends.cudnn.enabled = uses_cudnn
