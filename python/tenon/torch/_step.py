"""One call of a segment's model, as one node of PyTorch's autograd graph."""

import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from tenon import errors
from tenon.torch._memory import Memory, Scratch
from tenon.torch._nodes import Mode
from tenon.torch._plans import ALIGNMENT, Layout, Plan, UnplannableError
from tenon.torch._route import Route
from tenon.torch._whole_operators import ORIGINALS

if TYPE_CHECKING:
    from tenon.torch._program import Program


@dataclass
class Call:
    program: "Program"
    route: Route
    memory: Memory
    #: Copies of inputs, and then room for the new values of `buffers`.
    scratch: Scratch
    #: The model's.
    inputs: list[Any]
    numbers: list[Any]
    buffers: list[Tensor]
    #: The outputs from which others are computed.
    inner_outputs: dict[int, weakref.ref[Tensor]] = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        return self.route.layout


@dataclass
class _Tape:
    """What a forward pass leaves for the backward pass."""

    plan: Plan
    #: None once a backward pass has spent it.
    memory: Tensor | None
    #: Each with its version.
    outputs_read: list[tuple[Tensor, int]]
    scratch: Scratch | None = None

    def serves(self, seeds: dict[int, Tensor]) -> bool:
        return (
            self.memory is not None
            and self.plan.seeded == tuple(seeds)
            and all(output._version == version for output, version in self.outputs_read)
        )


def run_call(call: Call) -> Sequence[Tensor]:
    """Gives the outputs that the route calls `returned`."""
    trained = call.program.planner.trained
    if not trained:
        return _run_first_pass(call)[0]
    outputs: Sequence[Tensor] = _Step.apply(call, *[call.inputs[place] for place in trained])
    for index, output in zip(call.route.returned, outputs, strict=True):
        if index in call.program.export.feeds:
            call.inner_outputs[index] = weakref.ref(output)
    return outputs


def _run_first_pass(call: Call) -> tuple[list[Tensor], _Tape]:
    route = call.route
    rooms = call.scratch.tensors[len(route.copied.places) :]
    plan = call.program.planner.plan(call.layout, call.program.seeded)
    outputs, tape = _forward(call, plan, call.inputs, dict(zip(route.updates, rooms, strict=True)))
    for output, message in call.program.export.checks.items():
        if not outputs[output]:
            raise RuntimeError(message)
    route.updated.copy(call.buffers, rooms)
    return [outputs[index] for index in route.returned], tape


def _addresses(call: Call, inputs: list[Tensor], tape: Tensor) -> list[int]:
    addresses = [0 if each is None else each.data_ptr() for each in inputs]
    if call.program.export.supplied.takes_seed:
        addresses[-1] = tape.data_ptr() + tape.numel() - ALIGNMENT
    return addresses


def _forward(
    call: Call, plan: Plan, inputs: list[Tensor], rooms: dict[int, Tensor]
) -> tuple[list[Tensor], _Tape]:
    device, stream = call.layout.setting.device, call.layout.setting.stream
    tape = call.memory.tape(
        device, stream, -(-plan.tape_bytes // ALIGNMENT) * ALIGNMENT + ALIGNMENT
    )
    if call.program.export.supplied.takes_seed:
        # Many steps read it, and the GPU replays only those whose memory stays where it was.
        tape[-ALIGNMENT:].view(torch.int64).copy_(inputs[-1])
    outputs = [
        rooms[index] if index in rooms else call.memory.result(index, device, *dense)
        for index, dense in enumerate(call.layout.outputs)
    ]
    plan.passes.forward(
        _addresses(call, inputs, tape)
        + [0] * len(plan.seeded)
        + [each.data_ptr() for each in outputs]
        + [0] * len(plan.gradients)
        + [tape.data_ptr()]
    )
    read = [(outputs[index].detach(), outputs[index]._version) for index in plan.outputs_read]
    return outputs, _Tape(plan, tape, read)


def _backward(call: Call, tape: _Tape, inputs: list[Tensor], seeds: dict[int, Tensor]) -> list[Any]:
    plan, memory, tape.memory = tape.plan, tape.memory, None
    assert memory is not None
    device, forms = call.layout.setting.device, call.program.export.outputs
    dense_seeds = [seed.permute(forms[index].order).contiguous() for index, seed in seeds.items()]
    output_addresses = [0] * len(forms)
    for index, (output, _) in zip(plan.outputs_read, tape.outputs_read, strict=True):
        output_addresses[index] = output.data_ptr()

    block = call.memory.result("gradients", device, [plan.block_bytes], [1], torch.uint8)
    start = block.data_ptr()
    results: list[Tensor | None] = [None] * len(call.program.planner.trained)
    gradient_addresses = []
    for each in plan.gradients:
        if each.byte_offset is None:
            purpose = ("gradient", each.place_among_trained)
            own = results[each.place_among_trained] = call.memory.result(
                purpose, device, *each.dense
            )
            gradient_addresses.append(own.data_ptr())
        else:
            gradient_addresses.append(start + each.byte_offset)
    plan.passes.backward(
        _addresses(call, inputs, memory)
        + [each.data_ptr() for each in dense_seeds]
        + output_addresses
        + gradient_addresses
        + [memory.data_ptr()]
    )
    # Now, while the GPU is busy.
    typed = {dtype: block.view(dtype) for dtype in {each.dense.dtype for each in plan.gradients}}
    for each in plan.gradients:
        if each.byte_offset is not None:
            shape, strides, dtype = each.dense
            offset = each.byte_offset // dtype.itemsize
            results[each.place_among_trained] = typed[dtype].as_strided(shape, strides, offset)
    for place in plan.flat:
        results[place] = _zeros(call.layout, call.program.planner.trained[place])
    tape.outputs_read = []
    return results


class _TraceInterpreter(fx.Interpreter):  # type: ignore[misc]
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return ORIGINALS.get(target, target)(*args, **kwargs)


def _backward_in_pytorch(call: Call, inputs: list[Tensor], seeds: dict[int, Tensor]) -> list[Any]:
    """Repeats the forward pass there too. Its gradients can be differentiated in turn."""
    program = call.program
    if program.export.supplied.takes_seed:
        raise errors.NotImplemented(
            "PyTorch cannot repeat Tenon's random draws, as create_graph=True needs it to; "
            "call the model's .module for that loss"
        )
    creates_graph = torch.is_grad_enabled()
    with Mode(True, (None, None)).entered(), sdpa_kernel(SDPBackend.MATH):
        # A gradient stops at these, even if one input comes from another.
        own = [
            each.view_as(each).to(form.device)
            for each, form in zip(inputs, program.planner.forms, strict=False)
        ]
        tensors, numbers = iter(own), iter(call.numbers)
        is_tensor = set(program.tensor_positions).__contains__
        positions = range(len(program.export.inputs))
        args = [next(tensors if is_tensor(position) else numbers) for position in positions]
        outputs = _TraceInterpreter(program.export.trace.graph).run(*args)
        seeded = [index for index in seeds if outputs[index].requires_grad]
        gradients = torch.autograd.grad(
            [outputs[index] for index in seeded],
            [own[place] for place in program.planner.trained],
            [seeds[index].to(outputs[index].device) for index in seeded],
            create_graph=creates_graph,
            allow_unused=True,
        )
    return [each if each is None else each.to(program.export.device) for each in gradients]


class _Step(torch.autograd.Function):  # type: ignore[misc]
    """Autograd keeps the inputs and the tape, so it frees them, and checkpointing drops them."""

    @staticmethod
    def forward(context: Any, call: Call, *_trained: Tensor) -> tuple[Tensor, ...]:
        outputs, tape = _run_first_pass(call)
        # Under checkpointing the backward pass gets the tape of a later call, perhaps by another
        # plan. So what is saved is a token of a fixed form, whose storage has the tape.
        token = torch.empty(0, device=call.layout.setting.device)
        token.untyped_storage().tenon_tape = tape
        tape.scratch = call.scratch
        route, inputs = call.route, call.inputs
        places = [*route.saved, *range(len(call.layout.inputs), len(inputs))]
        context.save_for_backward(token, *[inputs[place] for place in places])
        context.places = places
        # The call keeps the parameters, since autograd would refuse a change even of one that is
        # not read again. It keeps the old values of the buffers too.
        for place in (*places, *call.program.export.idle):
            inputs[place] = None
        context.versions = _versions_of(call)
        context.kept = None
        context.call = call
        call.buffers, call.scratch = [], Scratch([])

        context.set_materialize_grads(False)
        forms = [call.program.export.outputs[index] for index in route.returned]
        context.mark_non_differentiable(
            *(each for each, form in zip(outputs, forms, strict=True) if not form.requires_grad)
        )
        return tuple(outputs)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        call: Call = context.call
        program = call.program
        seeds = {
            index: each
            for index, each in zip(call.route.returned, gradients, strict=True)
            if each is not None
        }
        if not seeds:
            return (None,) * (1 + len(program.planner.trained))
        _refuse_watchers(call, seeds)
        saved = context.kept or context.saved_tensors
        if program.export.trace.has_independent_outputs and _leaves_outputs(call, seeds):
            context.kept = saved
        token, *others = saved
        tape: Any = getattr(token.untyped_storage(), "tenon_tape", None)
        is_ready = tape is not None and tape.serves(seeds) and not torch.is_grad_enabled()
        inputs = _inputs_again(
            context, others, tape.plan.inputs_read if is_ready else range(len(call.inputs))
        )
        if torch.is_grad_enabled():
            program.fall_back("its backward pass, under create_graph=True")
            return (None, *_backward_in_pytorch(call, inputs, seeds))
        if not is_ready:
            if tape is not None:
                tape.memory = None
            try:
                plan = program.planner.plan(call.layout, tuple(seeds))
            except UnplannableError as error:
                program.fall_back(f"its backward pass: {error}")
                return (None, *_backward_in_pytorch(call, inputs, seeds))
            program.seeded = plan.seeded
            _, tape = _forward(call, plan, inputs, {})
        return (None, *_backward(call, tape, inputs, seeds))


def _refuse_watchers(call: Call, seeds: dict[int, Tensor]) -> None:
    """Autograd sees no gradient that passes from one of the outputs to another."""
    for index, reference in call.inner_outputs.items():
        output = reference()
        if (
            output is not None
            and _is_watched(output)
            and not call.program.export.feeds[index].isdisjoint(seeds)
        ):
            raise errors.NotImplemented(
                "register_hook() and retain_grad() would miss a part of this result's gradient, "
                "since the model has computed another result from it. Call them in forward() or "
                "in a forward hook, or on a tensor that such a hook has saved."
            )


def _is_watched(output: Tensor) -> bool:
    """PyTorch's own hooks, such as FSDP's, only ask when the backward pass has come."""
    hooks = [getattr(each, "func", each) for each in (output._backward_hooks or {}).values()]
    origins = [str(getattr(each, "__module__", "")) for each in hooks]
    return output.retains_grad or not all(each.startswith("torch.") for each in origins)


def _leaves_outputs(call: Call, seeds: dict[int, Tensor]) -> bool:
    return len(seeds) < sum(form.requires_grad for form in call.program.export.outputs)


def _versions_of(call: Call) -> list[int | None]:
    parameters = [call.inputs[place] for place in call.layout.parameters]
    return [None if each is None else each._version for each in parameters]


def _inputs_again(context: Any, saved: list[Tensor], read: Collection[int]) -> list[Any]:
    """The model's inputs. Those that are not `read` may be None."""
    call: Call = context.call
    layout, forms = call.layout, call.program.planner.forms
    if (versions := _versions_of(call)) != context.versions:
        for place, old, new in zip(layout.parameters, context.versions, versions, strict=True):
            if old != new and place in read:
                raise RuntimeError(
                    f"a parameter of shape {list(layout.inputs[place].shape)} that the backward "
                    "pass needs has been modified by an inplace operation since the forward pass"
                )
    inputs = list(call.inputs)
    for place, tensor in zip(context.places, saved, strict=True):
        # A hook that has moved it away may bring it back in another layout.
        is_in_place = place >= len(forms) or layout.inputs[place].fits(tensor)
        inputs[place] = tensor if is_in_place else _zeros(layout, place).copy_(tensor)
    # No gradient depends on these, so any elements serve.
    for place in call.program.export.idle.intersection(read):
        inputs[place] = _zeros(layout, place).requires_grad_(forms[place].requires_grad)
    return inputs


def _zeros(layout: Layout, place: int) -> Tensor:
    shape, strides, dtype = layout.inputs[place]
    return torch.empty_strided(shape, strides, dtype=dtype, device=layout.setting.device).zero_()
