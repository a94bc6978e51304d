"""The ONNX graph that a capture writes, and which of its values each fake tensor holds."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import sympy
import torch
from onnx import TensorProto, helper

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._sizes import Size, expression_of

OPSET = 23
OWN_DOMAIN = "ai.tenon"
#: Stands for a value that no translation gave. No output may depend on it.
UNKNOWN = "unknown"

_TYPES = {
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
    torch.int8: TensorProto.INT8,
    torch.int16: TensorProto.INT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.uint8: TensorProto.UINT8,
    torch.bool: TensorProto.BOOL,
}
_SIZE_OPERATORS = {
    "Add": "Add",
    "Mul": "Mul",
    "Max": "Max",
    "Min": "Min",
    "FloorDiv": "Div",
    "CleanDiv": "Div",
    "Mod": "Mod",
    "PythonMod": "Mod",
}

#: A value's name, a fake tensor, or None for an input that is left out.
Operand = Any


def onnx_type(dtype: torch.dtype) -> int:
    if dtype not in _TYPES:
        raise UnsupportedFormError(f"on {dtype}")
    return _TYPES[dtype]


@dataclass
class _Storage:
    """What a tensor and its views share."""

    owner: torch.Tensor
    value: str
    #: It has a view, or is the caller's.
    is_shared: bool = False


@dataclass
class _Holder:
    tensor: torch.Tensor
    storage: _Storage
    #: Gives the tensor's value from the storage's.
    look: Callable[[str], str]
    #: It has all of the storage's elements, in their order.
    is_whole: bool
    value: str
    #: The storage's value when `value` was taken from it.
    taken_from: str


class Graph:
    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="captured")
        #: It names the nodes that are added, for messages.
        self.place = ""
        self.takes_seed = False
        self._holders: dict[int, _Holder] = {}
        self._sizes: dict[Size, str] = {}
        self._random_sites = 0

    # Nodes and constants.

    def add(self, name: str, *inputs: Operand, **attributes: Any) -> str:
        return self.add_many(name, 1, *inputs, **attributes)[0]

    def add_many(self, name: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        names = ["" if each is None else self.read(each) for each in inputs]
        outputs = [f"{len(self.proto.node)}.{index}" for index in range(count)]
        domain, _, kind = name.rpartition(".")
        node = helper.make_node(kind, names, outputs, self.place, domain=domain, **attributes)
        self.proto.node.append(node)
        return outputs

    def constant(self, values: Any, dtype: torch.dtype) -> str:
        """From a number, or from nested lists of them."""
        array = np.asarray(values)
        # Through a wide type, so that it is rounded once and wraps as PyTorch's numbers do.
        wide = torch.float64 if array.dtype.kind == "f" else torch.int64
        stored = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
        name = f"constant {len(self.proto.initializer)}"
        self.proto.initializer.append(onnx.numpy_helper.from_array(stored, name))
        return name if dtype == wide else self.cast(name, dtype)

    def cast(self, operand: Any, dtype: torch.dtype) -> str:
        """Also takes a number, which may be a size."""
        if isinstance(operand, torch.SymInt):
            operand = self.add("Reshape", self.sizes([operand]), self.sizes([]))
        elif isinstance(operand, torch.SymFloat | torch.SymBool):
            operand = float(operand) if isinstance(operand, torch.SymFloat) else bool(operand)
        if isinstance(operand, int | float):
            return self.constant(operand, dtype)
        return self.add("Cast", operand, to=onnx_type(dtype))

    def sizes(self, sizes: Sequence[Any]) -> str:
        """An int64 list, from ints and SymInts."""
        expressions = [expression_of(size) for size in sizes]
        if all(isinstance(each, int) for each in expressions):
            return self.constant(np.array(expressions, np.int64), torch.int64)
        return self.add("Concat", *map(self._size, expressions), axis=0)

    def shape(self, sizes: Sequence[Any]) -> str:
        """The same for sizes that are not negative. Tenon has to be told that of a difference."""
        listed = self.sizes(sizes)
        has_difference = any("-" in str(expression_of(size)) for size in sizes)
        return self.add("Max", listed, self.sizes([0])) if has_difference else listed

    def _size(self, size: Size) -> str:
        if size not in self._sizes:
            kind = type(size).__name__
            if isinstance(size, int | sympy.Integer):
                self._sizes[size] = self.sizes([int(size)])
            elif kind in _SIZE_OPERATORS:
                combine = functools.partial(self.add, _SIZE_OPERATORS[kind])
                operands = list(map(self._size, size.args))
                if kind == "FloorDiv" and not size.args[0].is_nonnegative:
                    operands[0] = self.add("Sub", operands[0], self.add("Mod", *operands))
                self._sizes[size] = functools.reduce(combine, operands)
            elif kind == "Pow" and size.exp.is_Integer and size.exp > 0:
                factors = [self._size(size.base)] * int(size.exp)
                self._sizes[size] = functools.reduce(functools.partial(self.add, "Mul"), factors)
            else:
                raise UnsupportedFormError(f"with the changing size {size}")
        return self._sizes[size]

    def reshape(self, operand: Operand, sizes: Sequence[Any]) -> str:
        return self.add("Reshape", operand, self.shape(sizes), allowzero=1)

    def expand(self, operand: Any, like: torch.Tensor) -> str:
        """To the type and the shape of `like`."""
        return self.add("Expand", self.cast(operand, like.dtype), self.shape(like.shape))

    def stop_gradient(self, operand: Operand) -> str:
        return self.add(f"{OWN_DOMAIN}.StopGradient", operand)

    def add_random(self, name: str, *inputs: Operand, **attributes: Any) -> str:
        """A node of Tenon's own domain, which draws from the call's seed."""
        self.takes_seed = True
        self._random_sites += 1
        return self.add(
            f"{OWN_DOMAIN}.{name}", *inputs, "seed", site=self._random_sites, **attributes
        )

    # Inputs and outputs.

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        name = f"{name} ({len(self.proto.input)})"
        sizes = [expression_of(size) for size in tensor.shape]
        declared = [size if isinstance(size, int) else str(size) for size in sizes]
        self.proto.input.append(
            helper.make_tensor_value_info(name, onnx_type(tensor.dtype), declared)
        )
        free = [(axis, size) for axis, size in enumerate(sizes) if not isinstance(size, int)]
        for axis, size in free:
            if size not in self._sizes:
                self._sizes[size] = self.add("Shape", name, start=axis, end=axis + 1)
        # Tenon takes each free axis for a size of its own, unless it is reshaped to another's.
        self.hold(tensor, self.reshape(name, tensor.shape) if free else name)
        self._holders[id(tensor)].storage.is_shared = True

    def finish(self, outputs: Sequence[str]) -> bytes:
        self._drop_dead_nodes(set(outputs))
        if self.takes_seed:
            self.proto.input.append(helper.make_tensor_value_info("seed", TensorProto.INT64, []))
        self.proto.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(OWN_DOMAIN, 1)]
        model: bytes = helper.make_model(self.proto, opset_imports=opsets).SerializeToString()
        return model

    def _drop_dead_nodes(self, needed: set[str]) -> None:
        live = []
        for node in reversed(self.proto.node):
            if not needed.isdisjoint(node.output):
                live.append(node)
                needed.update(node.input)
        if UNKNOWN in needed:
            raise UnsupportedFormError(
                "with an operator's result that only its gradient should read"
            )
        del self.proto.node[:]
        self.proto.node.extend(reversed(live))

    # Tensors. They may be views of each other and may be written to, where values never change.

    def knows(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._holders

    def hold(self, tensor: torch.Tensor, value: str) -> None:
        """For a tensor with memory of its own."""
        self._holders[id(tensor)] = _Holder(
            tensor, _Storage(tensor, value), str, True, value, value
        )

    def result_of(
        self, value: str, shape: Sequence[Any], dtype: torch.dtype, operands: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """A fake for a value that no operator of PyTorch's made. Autograd sees its operands."""
        result = sum(each.sum().to(dtype) for each in operands) * operands[0].new_ones(
            shape, dtype=dtype
        )
        self.hold(result, value if torch.is_grad_enabled() else self.stop_gradient(value))
        return result

    def is_shared(self, tensor: torch.Tensor) -> bool:
        return self._holders[id(tensor)].storage.is_shared

    def hold_view(
        self,
        tensor: torch.Tensor,
        base: torch.Tensor,
        look: Callable[[str], str],
        keeps_order: bool,
    ) -> None:
        """`look` gives the view's value from that of `base`."""
        inner = self._holders[id(base)]
        inner.storage.is_shared = True
        self._holders[id(tensor)] = _Holder(
            tensor,
            inner.storage,
            lambda stored: look(inner.look(stored)),
            inner.is_whole and keeps_order,
            look(self.read(base)),
            inner.storage.value,
        )

    def stored(self, tensor: torch.Tensor) -> str:
        """It changes whenever the tensor, or a view of it, is written to."""
        return self._holders[id(tensor)].storage.value

    def read(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        holder = self._holders[id(operand)]
        if holder.taken_from != holder.storage.value:
            holder.taken_from = holder.storage.value
            holder.value = holder.look(holder.taken_from)
        return holder.value

    def write(self, tensor: torch.Tensor, value: str) -> None:
        holder = self._holders[id(tensor)]
        storage = holder.storage
        shape = storage.owner.shape
        if storage.owner.requires_grad and not tensor.requires_grad:
            # Autograd would not see the change, and the graph cannot hide it.
            raise UnsupportedFormError("through .data or detach(), on a tensor that has a gradient")
        if tensor is storage.owner:
            storage.value = value
        elif holder.is_whole:
            storage.value = self.reshape(value, shape)
        else:
            # The same view of the elements' numbers tells where each of its own lies.
            count = functools.reduce(operator.mul, shape, 1)
            numbers = self.add("Range", *(self.cast(each, torch.int64) for each in (0, count, 1)))
            places = holder.look(self.reshape(numbers, shape))
            flat = [
                self.add("Reshape", each, self.sizes([-1]))
                for each in (storage.value, places, value)
            ]
            storage.value = self.reshape(self.add("ScatterElements", *flat), shape)
        holder.value, holder.taken_from = value, storage.value
