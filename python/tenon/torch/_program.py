"""A segment as a function, which has eager PyTorch's effects on its tensors."""

import re
from typing import Any

import torch
from torch import Tensor, fx

from tenon.torch._errors import UnsupportedNodesError
from tenon.torch._export import Export, Form, Result
from tenon.torch._fallbacks import Fallbacks
from tenon.torch._memory import Memory
from tenon.torch._nodes import place_of
from tenon.torch._plans import Layout, Planner, Seeded, Setting, UnplannableError
from tenon.torch._report import current_report, is_in_backward_pass
from tenon.torch._segment import Segment
from tenon.torch._sizes import Bindings, evaluate, inverse_of
from tenon.torch._step import Call, copy_all, run_call

#: What is larger and has no gradient is taken for a weight, which does not change within a step.
_MOST_COPIED_BYTES = 64 << 20


def has_saved_tensor_hooks() -> bool:
    """As inside activation checkpointing."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _may_be_repeated_by_pytorch() -> bool:
    """Reentrant checkpointing and reversible layers run code in both passes of an autograd.Function.

    If Tenon ran it in only one of the two, the random draws would differ.
    """
    is_in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return is_in_function or (is_in_backward_pass() and not has_saved_tensor_hooks())


class Program:
    def __init__(
        self, segment: Segment, export: Export, fallbacks: Fallbacks, saves_memory: bool
    ) -> None:
        self.export = export
        self.planner = Planner(export)
        self._segment = segment
        self._fallbacks = fallbacks
        self._saves_memory = saves_memory
        is_tensor = [isinstance(each, Form) for each in export.inputs]
        #: Positions among the segment's inputs.
        self.tensor_positions = [position for position, holds in enumerate(is_tensor) if holds]
        self._number_positions = [position for position, holds in enumerate(is_tensor) if not holds]
        #: Places among the tensors, which are the model's inputs.
        places = {position: place for place, position in enumerate(self.tensor_positions)}
        self.written = {places[position]: output for position, output in export.written.items()}
        self._saved_by_eager = {places[position] for position in export.trace.saved}
        self.idle = {places[position] for position in export.trace.idle if position in places}
        self._assumed_constant = [
            position
            for position in self.tensor_positions
            if not segment.inputs[position].meta.get("example_value", torch.empty(0)).requires_grad
        ]

        # The backward pass is planned with the forward pass, so the outputs that the loss will use
        # must be guessed: those that it used last time.
        given = {result.output for result in export.results} | set(self.written.values())
        varying = [index for index in sorted(given - {None}) if export.outputs[index].requires_grad]
        losses = [index for index in varying if not export.outputs[index].shape]
        self.seeded: Seeded = tuple(losses or varying[:1])

    def load(self) -> None:
        """If Tenon refuses a node, only that one need be left to PyTorch."""
        try:
            if self.export.outputs:
                self.planner.load(Setting.current(self.export.device), self.seeded)
        except UnplannableError as error:
            names = {node.name for node in self._segment.members}
            named = names.intersection(re.findall(r'"(\w+), at ', str(error)))
            reason = re.sub(r'( in node)? "\w+, at .*?"( and \d+ more)?', "", str(error))
            raise UnsupportedNodesError(dict.fromkeys(named or names, reason)) from None

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        if not self.export.outputs:
            return tuple(self._segment.run_in_pytorch(*args))
        tensors = [args[position] for position in self.tensor_positions]
        numbers = [args[position] for position in self._number_positions]
        try:
            self._require_usual_call(args, tensors)
            layout = self.planner.layout(tensors, numbers, self.seeded)
            self.planner.plan(layout, self.seeded)
        except UnplannableError as error:
            self.fall_back(str(error))
            return tuple(self._segment.run_in_pytorch(*args))

        bindings = self.planner.bindings(layout, numbers) if numbers else layout.bindings
        if (report := current_report.get()) is not None and not is_in_backward_pass():
            report.in_tenon += evaluate(self.export.operations, bindings)
        with torch.set_grad_enabled(bool(self.planner.trained)):
            outputs = self._run(layout, tensors, numbers, bindings)
            return tuple(
                self._result(each, args, outputs, bindings) for each in self.export.results
            )

    def fall_back(self, reason: str) -> None:
        self._fallbacks.tell([f"the code from {place_of(self._segment.members[0])} on: {reason}"])

    def _require_usual_call(self, args: tuple[Any, ...], tensors: list[Tensor]) -> None:
        if torch._C._are_functorch_transforms_active():
            raise UnplannableError("it is under a transform of torch.func")
        if self.export.supplied.takes_seed and _may_be_repeated_by_pytorch():
            raise UnplannableError("its random draws may be repeated by an autograd.Function")
        if any(args[position].requires_grad for position in self._assumed_constant):
            raise UnplannableError("a tensor has come to require a gradient since the capture")
        if self.written:
            storages = [each.untyped_storage()._cdata for each in tensors]
            if len(set(storages)) < len(storages) and any(
                storages.count(storages[place]) > 1 for place in self.written
            ):
                raise UnplannableError("it writes to a tensor that shares memory with another")

    def _run(
        self, layout: Layout, tensors: list[Tensor], numbers: list[Any], bindings: Bindings
    ) -> list[Tensor]:
        device = self.export.device
        inputs = list(tensors)
        for place in layout.misplaced:
            order = self.planner.forms[place].order
            inputs[place] = (
                inputs[place].permute(order).to(device, layout.inputs[place].dtype).contiguous()
            )
            inputs[place] = inputs[place].permute(inverse_of(order))

        keeps_memory = layout.parameters and not self._saves_memory and not has_saved_tensor_hooks()
        memory = Memory.of(tensors[layout.parameters[0]]) if keeps_memory else Memory(keeps=False)
        copied = []
        for place in self._places_to_copy(layout, inputs):
            if inputs[place].requires_grad:
                inputs[place] = inputs[place].clone()
            else:
                copied.append(place)
        quiet = {
            place: output
            for place, output in self.written.items()
            if not self.export.outputs[output].requires_grad and not tensors[place].requires_grad
        }
        scratch = memory.scratch(
            (layout, tuple(copied)), [inputs[place] for place in (*copied, *quiet)]
        )
        copy_all(scratch.tensors[: len(copied)], [inputs[place] for place in copied])
        for place, copy in zip(copied, scratch.tensors, strict=False):
            inputs[place] = copy
        inputs += self.export.supplied.tensors(lambda each: evaluate(each, bindings), device)

        updates = {
            output: (tensors[place], room)
            for (place, output), room in zip(
                quiet.items(), scratch.tensors[len(copied) :], strict=True
            )
        }
        outputs = run_call(Call(self, layout, memory, scratch, inputs, numbers, updates))
        for place, output in self.written.items():
            if place not in quiet:
                tensors[place].copy_(outputs[output])
        return outputs

    def _places_to_copy(self, layout: Layout, inputs: list[Tensor]) -> list[int]:
        """The backward pass may read any input, and the caller may change those that eager PyTorch
        would not keep. A parameter's change is found, and is an error."""
        if not self.planner.trained:
            return []
        exempt = {*layout.parameters, *layout.misplaced, *self._saved_by_eager}
        return [
            place
            for place, tensor in enumerate(inputs)
            if place in self.written
            or (
                place not in self.idle
                and place not in exempt
                and (tensor.requires_grad or tensor.nbytes < _MOST_COPIED_BYTES)
            )
        ]

    def _result(
        self, result: Result, args: tuple[Any, ...], outputs: list[Tensor], bindings: Bindings
    ) -> Any:
        if result.input is not None:
            tensor = args[result.input]
        elif result.output is not None:
            tensor = outputs[result.output].to(self.export.outputs[result.output].device)
        else:
            return evaluate(result.number, bindings)
        with torch.enable_grad():
            for view in result.views:
                view_args, view_kwargs = fx.node.map_aggregate(
                    (view.args, view.kwargs), lambda each: evaluate(each, bindings)
                )
                tensor = view.operator(tensor, *view_args, **view_kwargs)
        return tensor
