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
from tenon.torch._plans import Planner, Seeded, Setting, UnplannableError
from tenon.torch._report import current_report, is_in_backward_pass
from tenon.torch._route import Route
from tenon.torch._segment import Segment
from tenon.torch._sizes import Bindings, evaluate, inverse_of
from tenon.torch._step import Call, run_call


def has_saved_tensor_hooks() -> bool:
    """As inside activation checkpointing."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _may_be_repeated_by_pytorch() -> bool:
    """Reentrant checkpointing and reversible layers run code in both passes of a Function.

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
        self._last: tuple[Any, Route] | None = None

        # The backward pass is planned with the forward pass, so the outputs that the loss will use
        # must be guessed: those that it used last time.
        varying = [index for index, output in enumerate(export.outputs) if output.requires_grad]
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
            route = self._route_for(tensors, numbers)
            layout = route.layout
            self.planner.plan(layout, self.seeded)
        except UnplannableError as error:
            self.fall_back(str(error))
            return tuple(self._segment.run_in_pytorch(*args))

        bindings = self.planner.bindings(layout, numbers) if numbers else layout.bindings
        if (report := current_report.get()) is not None and not is_in_backward_pass():
            report.in_tenon += evaluate(self.export.operations, bindings)
        with torch.set_grad_enabled(bool(self.planner.trained)):
            outputs = self._run(route, tensors, numbers, bindings)
            return tuple(
                self._result(each, args, outputs, bindings) for each in self.export.results
            )

    def fall_back(self, reason: str) -> None:
        self._fallbacks.tell([f"the code from {place_of(self._segment.members[0])} on: {reason}"])

    def _route_for(self, tensors: list[Tensor], numbers: list[Any]) -> Route:
        if torch._C._are_functorch_transforms_active():
            raise UnplannableError("it is under a transform of torch.func")
        if self.export.supplied.takes_seed and _may_be_repeated_by_pytorch():
            raise UnplannableError("its random draws may be repeated by an autograd.Function")
        circumstances, last = self.planner.circumstances(numbers), self._last
        if last is None or last[0] != circumstances or not last[1].serves(tensors):
            layout = self.planner.layout(tensors, numbers, self.seeded)
            last = self._last = (circumstances, Route(self.export, layout, tensors))
        last[1].require_separate_memory(tensors)
        return last[1]

    def _run(
        self, route: Route, tensors: list[Tensor], numbers: list[Any], bindings: Bindings
    ) -> dict[int, Tensor]:
        device, layout = self.export.device, route.layout
        inputs = list(tensors)
        for place in layout.misplaced:
            order = self.planner.forms[place].order
            moved = inputs[place].permute(order).to(device, layout.inputs[place].dtype)
            inputs[place] = moved.contiguous().permute(inverse_of(order))
        for place in route.cloned:
            inputs[place] = inputs[place].clone()

        keeps_memory = layout.parameters and not self._saves_memory and not has_saved_tensor_hooks()
        memory = Memory.of(tensors[layout.parameters[0]]) if keeps_memory else Memory(keeps=False)
        originals = route.copied.pick(inputs)
        purpose = (layout, route.copied.places, route.updated.places)
        scratch = memory.scratch(purpose, originals + route.updated.pick(inputs))
        route.copied.copy(scratch.tensors, originals)
        for place, copy in zip(route.copied.places, scratch.tensors, strict=False):
            inputs[place] = copy
        inputs += self.export.supplied.tensors(lambda each: evaluate(each, bindings), device)

        call = Call(self, route, memory, scratch, inputs, numbers, route.updated.pick(tensors))
        outputs = dict(zip(route.returned, run_call(call), strict=True))
        for place in route.assigned:
            tensors[place].copy_(outputs[self.export.written[place]])
        return outputs

    def _result(
        self, result: Result, args: tuple[Any, ...], outputs: dict[int, Tensor], bindings: Bindings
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
