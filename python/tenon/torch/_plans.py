"""Tenon's plans of one export: for each device setting, set of sizes, and set of seeded outputs."""

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from tenon import _core, errors
from tenon.torch._export import Export, Form
from tenon.torch._sizes import (
    Bindings,
    bind,
    dense_strides,
    evaluate,
    same_places,
    symbols_in,
)

#: Tenon's buffers on the GPU start on multiples of this many bytes.
ALIGNMENT = 256
_KEPT_LAYOUTS = 64

#: The positions of the model's outputs that have a gradient.
Seeded = tuple[int, ...]


class UnplannableError(Exception):
    """Tenon cannot run this call. The text says why."""


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (errors.NotImplemented, errors.InvalidGraph, errors.InvalidArgument) as error:
        raise UnplannableError(" ".join(str(error).split())) from None


class Setting(NamedTuple):
    """PyTorch's settings that Tenon follows."""

    device: torch.device
    threads: int
    stream: int | None = None
    matmul_precision: str = ""
    convolution_precision: str = ""

    @classmethod
    def current(cls, device: torch.device) -> "Setting":
        if device.type != "cuda":
            return cls(device, torch.get_num_threads())
        return cls(
            device,
            1,
            torch.cuda.current_stream(device).cuda_stream,
            torch.backends.cuda.matmul.fp32_precision,
            torch.backends.cudnn.conv.fp32_precision,
        )

    def options(self) -> _core.Options:
        options = _core.Options()
        options.threads = self.threads
        if self.stream is not None:
            options.device = _core.DeviceKind.cuda
            options.device_id = self.device.index
            options.set_cuda_stream(self.stream)
            options.use_tf32 = self.matmul_precision == "tf32"
            options.use_tf32_in_convolutions = self.convolution_precision == "tf32"
        return options


class Dense(NamedTuple):
    """A tensor with no gaps."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, form: Form, bindings: Bindings) -> "Dense":
        shape = tuple(evaluate(size, bindings) for size in form.shape)
        return cls(shape, dense_strides(shape, form.order), form.dtype)

    def fits(self, tensor: torch.Tensor) -> bool:
        """For a tensor of its shape: whether that lies as it does."""
        strides = tensor.stride()
        return strides == self.strides or same_places(self.shape, strides, self.strides)

    def nbytes(self) -> int:
        return int(torch.Size(self.shape).numel() * self.dtype.itemsize)


@dataclass
class Gradient:
    place_among_trained: int
    dense: Dense
    #: The parameters' gradients share one block. None for another, which is freed sooner.
    byte_offset: int | None


@dataclass
class Plan:
    passes: _core.Passes
    seeded: Seeded
    tape_bytes: int
    #: The positions among the model's inputs and outputs of those that the backward pass reads.
    inputs_read: set[int]
    outputs_read: list[int]
    gradients: list[Gradient]
    block_bytes: int
    #: The places among the trained inputs of those whose gradient is zeros, as through round().
    flat: list[int]


@dataclass(eq=False)
class Layout:
    """What all calls have in common whose tensors have the same forms."""

    setting: Setting
    bindings: Bindings
    inputs: list[Dense]
    outputs: list[Dense]
    #: Positions among the model's inputs: of those that lie otherwise or elsewhere than it wants.
    misplaced: list[int]
    parameters: list[int]
    plans: dict[Seeded, Plan] = field(default_factory=dict)


class Planner:
    def __init__(self, export: Export) -> None:
        self._export = export
        self.forms = [each for each in export.inputs if isinstance(each, Form)]
        self.trained = [place for place, form in enumerate(self.forms) if form.requires_grad]
        self._patterns = [each for each in export.inputs if not isinstance(each, Form)]
        sizes = [size for form in (*self.forms, *export.outputs) for size in form.shape]
        deciding = symbols_in([*sizes, *export.supplied.sizes, export.operations])
        #: The numbers that decide sizes. Others may change without a new plan.
        self._deciding = [
            index for index, each in enumerate(self._patterns) if symbols_in([each]) & deciding
        ]
        self._fixed = [
            None if symbols_in(each.shape) else Dense.of(each, {}) for each in self.forms
        ]
        self._layouts: OrderedDict[Any, Layout | UnplannableError] = OrderedDict()
        self._backprops: dict[tuple[Setting, Seeded], _core.Backprop] = {}

    def bindings(self, layout: Layout, numbers: list[Any]) -> Bindings:
        return layout.bindings | bind(self._patterns, numbers)

    def circumstances(self, numbers: list[Any]) -> tuple[Any, ...]:
        """All but the tensors that decides a layout."""
        return Setting.current(self._export.device), *(numbers[index] for index in self._deciding)

    def layout(self, tensors: list[torch.Tensor], numbers: list[Any], seeded: Seeded) -> Layout:
        """It has a plan for `seeded`, unless it has been met before."""
        setting, *sizes = self.circumstances(numbers)
        # Dynamo does not see every change of a parameter, and a wrong size would corrupt memory.
        forms = [(each.shape, each.stride(), each.dtype, each.device) for each in tensors]
        key = (setting, *sizes, *forms)
        layout = self._layouts.pop(key, None)
        if layout is None:
            try:
                layout = self._make_layout(setting, tensors, numbers)
                self.plan(layout, seeded)
            except UnplannableError as error:
                layout = UnplannableError(str(error))
        self._layouts[key] = layout
        if len(self._layouts) > _KEPT_LAYOUTS:
            self._layouts.popitem(last=False)
        if isinstance(layout, UnplannableError):
            raise UnplannableError(str(layout))
        return layout

    def _make_layout(
        self, setting: Setting, tensors: list[torch.Tensor], numbers: list[Any]
    ) -> Layout:
        changed = UnplannableError("a tensor that has changed its shape or type since the capture")
        bindings = bind(self._patterns, numbers)
        for form, fixed, tensor in zip(self.forms, self._fixed, tensors, strict=True):
            if len(form.shape) != tensor.ndim:
                raise changed
            bindings |= {} if fixed else bind(form.shape, tensor.shape)
        try:
            pairs = zip(self.forms, self._fixed, strict=True)
            inputs = [fixed or Dense.of(form, bindings) for form, fixed in pairs]
            outputs = [Dense.of(form, bindings) for form in self._export.outputs]
        except TypeError:
            raise UnplannableError("a size that its inputs do not tell") from None

        misplaced = []
        for place, (dense, tensor) in enumerate(zip(inputs, tensors, strict=True)):
            # PyTorch 2.11 passes a draw of Python's as a scalar of another type than it has traced.
            if dense.shape != tensor.shape or (dense.dtype != tensor.dtype and tensor.ndim > 0):
                raise changed
            if (tensor.device, tensor.dtype) != (setting.device, dense.dtype) or not dense.fits(
                tensor
            ):
                misplaced.append(place)
        parameters = [
            place for place, each in enumerate(tensors) if isinstance(each, torch.nn.Parameter)
        ]
        return Layout(setting, bindings, inputs, outputs, misplaced, parameters)

    def load(self, setting: Setting, seeded: Seeded) -> _core.Backprop:
        if (setting, seeded) not in self._backprops:
            with _refusals():
                backprop = _core.Backprop(
                    self._export.model, self.trained, seeded, setting.options()
                )
            self._backprops[setting, seeded] = backprop
        return self._backprops[setting, seeded]

    def plan(self, layout: Layout, seeded: Seeded) -> Plan:
        if seeded not in layout.plans:
            with _refusals():
                layout.plans[seeded] = self._make_plan(layout, seeded)
        return layout.plans[seeded]

    def _make_plan(self, layout: Layout, seeded: Seeded) -> Plan:
        export = self._export
        backprop = self.load(layout.setting, seeded)
        inputs = _in_memory_order(layout.inputs, self.forms)
        inputs += export.supplied.shapes(functools.partial(evaluate, bindings=layout.bindings))
        outputs = _in_memory_order(layout.outputs, export.outputs)
        passes = backprop.plan([*inputs, *(outputs[index] for index in seeded)])
        if passes.output_shapes() != outputs:
            raise UnplannableError(
                f"the shapes {outputs}, for Tenon finds {passes.output_shapes()}"
            )

        gradients = []
        flat = []
        reached = set().union(*(export.reached[index] for index in seeded))
        offset = 0
        parameters = set(layout.parameters)
        for place, has_gradient in enumerate(backprop.has_gradient()):
            dense = layout.inputs[self.trained[place]]
            if has_gradient and self.trained[place] not in reached:
                raise UnplannableError("a gradient that PyTorch would not give")
            if has_gradient and self.trained[place] in parameters:
                gradients.append(Gradient(place, dense, offset))
                offset += -(-dense.nbytes() // ALIGNMENT) * ALIGNMENT
            elif has_gradient:
                gradients.append(Gradient(place, dense, None))
            elif self.trained[place] in reached:
                flat.append(place)
        is_read = passes.used_by_backward()
        if any(is_read[place] for place in export.idle):
            raise UnplannableError("its backward pass reads a tensor that PyTorch's would not")
        first_output = len(inputs) + len(seeded)
        return Plan(
            passes,
            seeded,
            passes.tape_bytes(),
            {index for index in range(len(self.forms)) if is_read[index]},
            [index for index in range(len(outputs)) if is_read[first_output + index]],
            gradients,
            offset,
            flat,
        )


def _in_memory_order(tensors: list[Dense], forms: list[Form]) -> list[list[int]]:
    pairs = zip(tensors, forms, strict=True)
    return [[dense.shape[axis] for axis in form.order] for dense, form in pairs]
