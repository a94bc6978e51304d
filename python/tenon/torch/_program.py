"""Runs a capture, as one node of PyTorch's autograd graph, on memory that PyTorch allocates.

The backward pass is planned with the forward pass, so which outputs the loss uses must be guessed
beforehand: those that it used last time. After a wrong guess the forward pass runs again.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch

from tenon import _core, errors
from tenon.torch._call import Call
from tenon.torch._capture import Capture
from tenon.torch._memory import Memory, Scratch
from tenon.torch._sizes import Bindings, bind, evaluate

#: Tenon's buffers on the GPU start on multiples of this many bytes.
_ALIGNMENT = 256
_KEPT_SHAPES = 64

Shapes = tuple[tuple[int, ...], ...]
#: The positions of the outputs that have a gradient.
Seeded = tuple[int, ...]


@dataclass
class _Gradient:
    """Where one lies in the block that holds them all."""

    place_among_trained: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    byte_offset: int


@dataclass
class _Plan:
    passes: _core.Passes
    seeded: Seeded
    output_shapes: list[list[int]]
    tape_bytes: int
    #: The positions of the outputs that the backward pass reads.
    outputs_read: list[int]
    gradients: list[_Gradient]
    gradient_bytes: int


class Program:
    def __init__(self, capture: Capture, memory: Memory) -> None:
        self.capture = capture
        self.memory = memory
        self.device: torch.device = capture.key.context[0]
        is_on_gpu = self.device.type == "cuda"
        self.stream = torch.cuda.current_stream(self.device).cuda_stream if is_on_gpu else None
        self._options = _options_for(self.device, self.stream)
        self._bind = functools.lru_cache(16 * _KEPT_SHAPES)(
            functools.partial(bind, capture.shapes, capture.conditions)
        )
        self._backprops: dict[Seeded, _core.Backprop] = {}
        self._plans: dict[tuple[Seeded, Shapes], _Plan] = {}

        outputs = capture.outputs[: len(capture.outputs) - len(capture.written)]
        varying = [index for index, output in enumerate(outputs) if output.requires_grad]
        losses = [index for index in varying if not outputs[index].shape]
        self.seeded: Seeded = tuple(losses or varying[:1])

    def serves(self, call: Call) -> bool:
        return (
            call.key == self.capture.key
            and self._bind(call.shapes) is not None
            and self.capture.settings.still_hold()
        )

    def run(self, call: Call) -> Any:
        capture = self.capture
        given = [*call.arguments, *capture.held]
        inputs = [
            each.contiguous() if each.device == self.device else each.to(self.device)
            for each in given
        ]
        # The backward pass needs the values from before.
        written = [inputs[position] for position in capture.written]
        scratch = self.memory.scratch(written, self.stream)
        with torch.no_grad():
            _copy_all(scratch.before, written)
        for position, copy in zip(capture.written, scratch.before, strict=True):
            inputs[position] = copy
        if capture.takes_seed:
            inputs.append(torch.empty((), dtype=torch.int64, device=self.device).random_())
        run = _Run(self, call.shapes, inputs, scratch)
        outputs = list(_Step.apply(run, *(inputs[position] for position in capture.trained)))
        first_written = len(outputs) - len(capture.written)
        _copy_all([given[position] for position in capture.written], outputs[first_written:])
        del outputs[first_written:]
        moved = [
            each.to(output.device) for each, output in zip(outputs, capture.outputs, strict=False)
        ]
        return capture.result.fill(moved, self.bindings(call.shapes))

    def bindings(self, shapes: Shapes) -> Bindings:
        bindings = self._bind(shapes)
        assert bindings is not None
        return bindings

    def plan(self, seeded: Seeded, shapes: Shapes, inputs: list[torch.Tensor]) -> _Plan:
        plan = self._plans.pop((seeded, shapes), None) or self._make_plan(seeded, shapes, inputs)
        self._plans[seeded, shapes] = plan
        if len(self._plans) > _KEPT_SHAPES:
            del self._plans[next(iter(self._plans))]
        return plan

    def _make_plan(self, seeded: Seeded, shapes: Shapes, inputs: list[torch.Tensor]) -> _Plan:
        capture = self.capture
        if seeded not in self._backprops:
            self._backprops[seeded] = _core.Backprop(
                capture.model, capture.trained, seeded, self._options
            )
        backprop = self._backprops[seeded]
        bindings = self.bindings(shapes)
        output_shapes = [
            [int(evaluate(size, bindings)) for size in each.shape] for each in capture.outputs
        ]
        passes = backprop.plan(
            [*(each.shape for each in inputs), *(output_shapes[index] for index in seeded)]
        )
        if passes.output_shapes() != output_shapes:
            raise errors.Fail(
                f"Tenon finds the shapes {passes.output_shapes()}, PyTorch {output_shapes}"
            )

        gradients = []
        offset = 0
        for place, has_gradient in enumerate(backprop.has_gradient()):
            like = inputs[capture.trained[place]]
            if has_gradient:
                strides = tuple(math.prod(like.shape[axis + 1 :]) for axis in range(like.ndim))
                gradients.append(_Gradient(place, like.dtype, like.shape, strides, offset))
                offset += -(-like.nbytes // _ALIGNMENT) * _ALIGNMENT
        is_read = passes.used_by_backward()[len(inputs) + len(seeded) :]
        outputs_read = [index for index in range(len(output_shapes)) if is_read[index]]
        return _Plan(
            passes, seeded, output_shapes, passes.tape_bytes(), outputs_read, gradients, offset
        )


def _copy_all(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    """A CNN has hundreds of statistics, and one kernel copies all those of a type."""
    for dtype in {each.dtype for each in targets}:
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0].dtype == dtype]
        if any(each.requires_grad for pair in pairs for each in pair):
            for target, source in pairs:
                target.copy_(source)
        else:
            torch._foreach_copy_(*map(list, zip(*pairs, strict=True)))


def _options_for(device: torch.device, stream: int | None) -> _core.Options:
    options = _core.Options()
    options.threads = torch.get_num_threads()
    if stream is not None:
        options.device = _core.DeviceKind.cuda
        options.device_id = device.index
        options.set_cuda_stream(stream)
        options.use_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        options.use_tf32_in_convolutions = torch.backends.cudnn.conv.fp32_precision == "tf32"
    return options


class _Run:
    """One call, from its forward pass to its backward pass."""

    def __init__(
        self, program: Program, shapes: Shapes, inputs: list[torch.Tensor], scratch: Scratch
    ) -> None:
        self.program = program
        self.shapes = shapes
        #: Autograd takes these over, so that it frees them and sees if they are changed.
        self.inputs = inputs
        self.plan = program.plan(program.seeded, shapes, inputs)
        self._tape: torch.Tensor | None = None
        self._scratch = scratch

    def _addresses(self, inputs: list[torch.Tensor], tape: torch.Tensor) -> list[int]:
        addresses = [each.data_ptr() for each in inputs]
        if self.program.capture.takes_seed:
            addresses[-1] = tape.data_ptr() + tape.numel() - _ALIGNMENT
        return addresses

    def forward(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        plan = self.plan
        capture = self.program.capture
        memory, device = self.program.memory, self.program.device
        tape = memory.tape(device, self.program.stream, plan.tape_bytes + _ALIGNMENT)
        if capture.takes_seed:
            # Many steps read it, and the GPU replays only those whose memory stays where it was.
            tape[-_ALIGNMENT:].view(torch.int64).copy_(inputs[-1])
        ready = dict(enumerate(self._scratch.after, len(capture.outputs) - len(capture.written)))
        outputs = [
            ready[index]
            if index in ready and not output.requires_grad
            else memory.result(index, device, plan.output_shapes[index], output.dtype)
            for index, output in enumerate(capture.outputs)
        ]
        plan.passes.forward(
            self._addresses(inputs, tape)
            + [0] * len(plan.seeded)
            + [each.data_ptr() for each in outputs]
            + [0] * len(plan.gradients)
            + [tape.data_ptr()]
        )
        self._tape = tape
        return outputs

    def backward(
        self,
        inputs: list[torch.Tensor],
        outputs_read: list[torch.Tensor],
        seeds: dict[int, torch.Tensor],
    ) -> list[torch.Tensor | None]:
        """Returns the gradient of each trained input."""
        program = self.program
        if self._tape is None or tuple(seeds) != self.plan.seeded:
            self._tape = None
            program.seeded = tuple(seeds)
            self.plan = program.plan(program.seeded, self.shapes, inputs)
            outputs = self.forward(inputs)
            outputs_read = [outputs[index] for index in self.plan.outputs_read]
        plan, tape, self._tape = self.plan, self._tape, None
        assert tape is not None

        output_addresses = [0] * len(plan.output_shapes)
        for index, output in zip(plan.outputs_read, outputs_read, strict=True):
            output_addresses[index] = output.data_ptr()
        block = program.memory.result(
            "gradients", program.device, [plan.gradient_bytes], torch.uint8
        )
        start = block.data_ptr()
        plan.passes.backward(
            self._addresses(inputs, tape)
            + [each.data_ptr() for each in seeds.values()]
            + output_addresses
            + [start + each.byte_offset for each in plan.gradients]
            + [tape.data_ptr()]
        )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self._scratch = Scratch([], [])
        typed = {dtype: block.view(dtype) for dtype in {each.dtype for each in plan.gradients}}
        results: list[torch.Tensor | None] = [None] * len(program.capture.trained)
        for each in plan.gradients:
            offset = each.byte_offset // each.dtype.itemsize
            results[each.place_among_trained] = typed[each.dtype].as_strided(
                each.shape, each.strides, offset
            )
        return results


class _Step(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, run: _Run, *_trained: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs, run.inputs = run.inputs, []
        outputs = run.forward(inputs)
        if run.program.capture.trained:
            context.run = run
            context.input_count = len(inputs)
            context.set_materialize_grads(False)
            context.save_for_backward(*inputs, *(outputs[index] for index in run.plan.outputs_read))
            described = zip(outputs, run.program.capture.outputs, strict=True)
            context.mark_non_differentiable(
                *(each for each, output in described if not output.requires_grad)
            )
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise errors.NotImplemented("an accelerated module does not support create_graph=True")
        saved = list(context.saved_tensors)
        inputs = [each.contiguous() for each in saved[: context.input_count]]
        seeds = {
            index: each.contiguous() for index, each in enumerate(gradients) if each is not None
        }
        return (None, *context.run.backward(inputs, saved[context.input_count :], seeds))
