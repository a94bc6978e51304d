"""Which of a call's tensors are copied on their way into Tenon and out of it."""

import itertools
from typing import Any

import torch
from torch import Tensor

from tenon.torch._export import Export
from tenon.torch._plans import Layout, UnplannableError

#: What is larger and has no gradient is taken for a weight, which does not change within a step.
_MOST_COPIED_BYTES = 64 << 20


class Batch:
    """Tensors that are copied together: a CNN has hundreds, and one kernel takes a type."""

    def __init__(self, places: list[int], layout: Layout) -> None:
        def type_at(place: int) -> str:
            return str(layout.inputs[place].dtype)

        self.places = sorted(places, key=type_at)
        counts = [len(list(group)) for _, group in itertools.groupby(self.places, type_at)]
        bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
        self._groups = list(itertools.starmap(slice, bounds))

    def pick(self, tensors: list[Tensor]) -> list[Tensor]:
        return [tensors[place] for place in self.places]

    def copy(self, targets: list[Tensor], sources: list[Tensor]) -> None:
        for group in self._groups:
            torch._foreach_copy_(targets[group], sources[group])


class Route:
    """For all calls whose tensors have the forms and the flags of `tensors`.

    The backward pass may read any input, and the caller may change those that eager PyTorch would
    not keep. So those are copied. A parameter is not: its change is found, and is an error.
    """

    def __init__(self, export: Export, layout: Layout, tensors: list[Tensor]) -> None:
        if any(tensors[place].requires_grad for place in export.assumed_constant):
            raise UnplannableError("a tensor has come to require a gradient since the capture")
        self.layout = layout
        self._guards = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        self._written = export.written
        self._addresses: list[int] = []

        exempt = {*layout.parameters, *layout.misplaced, *export.saved_by_eager, *export.idle}
        private = [
            place
            for place, tensor in enumerate(tensors)
            if place in export.written
            or (
                place not in exempt and (tensor.requires_grad or tensor.nbytes < _MOST_COPIED_BYTES)
            )
        ] * any(export.reached)
        #: Autograd follows these copies, and the writes to `assigned`.
        self.cloned = [place for place in private if tensors[place].requires_grad]
        self.assigned = [
            place
            for place, output in export.written.items()
            if export.outputs[output].requires_grad or tensors[place].requires_grad
        ]
        self.copied = Batch(list({*private} - {*self.cloned}), layout)
        self.updated = Batch(list(export.written.keys() - {*self.assigned}), layout)
        #: The outputs that are the new values of `updated`, and all the others.
        self.updates = [export.written[place] for place in self.updated.places]
        self.returned = sorted({*range(len(export.outputs))} - {*self.updates})
        held = {*layout.parameters, *export.idle, *self.updated.places}
        #: The inputs that autograd keeps for the backward pass.
        self.saved = [place for place in range(len(tensors)) if place not in held]

    def serves(self, tensors: list[Tensor]) -> Any:
        return self._guards.check(*tensors)

    def require_separate_memory(self, tensors: list[Tensor]) -> None:
        if not self._written:
            return
        addresses = list(map(Tensor.data_ptr, tensors))
        if addresses != self._addresses:
            storages = [each.untyped_storage()._cdata for each in tensors]
            if len(set(storages)) < len(storages) and any(
                storages.count(storages[place]) > 1 for place in self._written
            ):
                raise UnplannableError("it writes to a tensor that shares memory with another")
            self._addresses = addresses
