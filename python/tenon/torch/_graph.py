"""The ONNX graph that an export writes, and which of its values each fake tensor holds."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import sympy
import torch
from onnx import TensorProto, helper
from torch.utils._python_dispatch import _disable_current_modes

from tenon.torch._errors import UnsupportedFormError
from tenon.torch._sizes import SYMBOLIC, Size, expression_of, inverse_of, is_symbolic

OPSET = 23
OWN_DOMAIN = "ai.tenon"
#: Stands for a result that a translation leaves out, since only PyTorch's gradient reads it.
UNKNOWN = "unknown"

ONNX_TYPES = {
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

#: No gradient passes through these.
_CONSTANT_RESULTS = (f"{OWN_DOMAIN}.StopGradient", "Shape")

#: A value's name, a fake tensor, or None for an input that is left out.
Operand = Any


def onnx_type(dtype: torch.dtype) -> int:
    if dtype not in ONNX_TYPES:
        raise UnsupportedFormError(f"on {dtype}")
    return ONNX_TYPES[dtype]


@dataclass
class Supplied:
    """The model's last inputs, which each call makes for itself, in this order."""

    #: Each comes as an empty tensor, of the shape [size, 0].
    sizes: list[Size] = field(default_factory=list)
    #: Each comes as a scalar of the type, so it may change without a new plan.
    numbers: list[tuple[Size, torch.dtype]] = field(default_factory=list)
    takes_seed: bool = False

    def shapes(self, evaluate: Callable[[Size], Any]) -> list[list[int]]:
        scalars = len(self.numbers) + self.takes_seed
        return [*([evaluate(size), 0] for size in self.sizes), *([] for _ in range(scalars))]

    def tensors(self, evaluate: Callable[[Size], Any], device: torch.device) -> list[torch.Tensor]:
        made = [torch.empty(0, device=device) for _ in self.sizes]
        for number, dtype in self.numbers:
            made.append(torch.full((), evaluate(number), dtype=dtype, device=device))
        if self.takes_seed:
            made.append(torch.empty((), dtype=torch.int64, device=device).random_())
        return made


class Graph:
    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="captured")
        #: It names the nodes that are added, for messages.
        self.place = ""
        self.supplied = Supplied()
        #: For each value that must be true, the message.
        self.checks: dict[str, str] = {}
        #: The additions and multiplications of its matmuls, convolutions and attention.
        self.operations: Any = 0
        self._values: dict[int, tuple[torch.Tensor, str]] = {}
        self._varying: set[str] = set()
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
        if name not in _CONSTANT_RESULTS and not self._varying.isdisjoint(names):
            self._varying.update(outputs)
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

    def tensor(self, real: torch.Tensor) -> str:
        """For one whose elements are part of the code, as those of torch.tensor() are."""
        with _disable_current_modes():
            values = real.tolist()
        return self.reshape(self.constant(values, real.dtype), real.shape)

    def cast(self, operand: Any, dtype: torch.dtype) -> str:
        """Also takes a number, which may be symbolic."""
        if isinstance(operand, SYMBOLIC):
            operand = self._number(operand)
        if isinstance(operand, int | float):
            return self.constant(operand, dtype)
        return self.add("Cast", operand, to=onnx_type(dtype))

    def _number(self, number: Any) -> Any:
        expression = expression_of(number)
        if not is_symbolic(expression):
            return expression
        is_integer = isinstance(number, torch.SymInt)
        if is_integer and all(each in self._sizes for each in expression.free_symbols):
            return self.add("Reshape", self._size(expression), self.sizes([]))
        wanted = (expression, torch.float64 if isinstance(number, torch.SymFloat) else torch.int64)
        if wanted not in self.supplied.numbers:
            self.supplied.numbers.append(wanted)
        return f"number {self.supplied.numbers.index(wanted)}"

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
                self._sizes[size] = self.add("Shape", f"size {len(self.supplied.sizes)}", end=1)
                self.supplied.sizes.append(size)
        return self._sizes[size]

    def reshape(self, operand: Operand, sizes: Sequence[Any]) -> str:
        return self.add("Reshape", operand, self.shape(sizes), allowzero=1)

    def transpose(self, operand: Operand, order: Sequence[int]) -> str:
        is_idle = list(order) == sorted(order)
        return self.read(operand) if is_idle else self.add("Transpose", operand, perm=list(order))

    def count_to(self, end: Any) -> str:
        """The int64 list from 0 up to `end`."""
        first, one = (self.constant(each, torch.int64) for each in (0, 1))
        bound = self.add("Reshape", self.shape([end]), self.sizes([]))
        return self.reshape(self.add("Range", first, bound, one), [end])

    def expand(self, operand: Any, like: torch.Tensor) -> str:
        """To the type and the shape of `like`."""
        return self.add("Expand", self.cast(operand, like.dtype), self.shape(like.shape))

    def stop_gradient(self, operand: Operand) -> str:
        return self.add(f"{OWN_DOMAIN}.StopGradient", operand)

    def with_gradient_of(self, value: Operand, surrogate: Operand) -> str:
        if not self.varies(surrogate):
            return self.read(value)
        return self.add(f"{OWN_DOMAIN}.WithGradientOf", self.stop_gradient(value), surrogate)

    def add_random(self, name: str, *inputs: Operand, **attributes: Any) -> str:
        """A node of Tenon's own domain, which draws from the call's seed."""
        self.supplied.takes_seed = True
        self._random_sites += 1
        return self.add(
            f"{OWN_DOMAIN}.{name}", *inputs, "seed", site=self._random_sites, **attributes
        )

    def require(self, condition: Operand, message: str) -> None:
        """A call raises an error unless the one element of `condition` is true."""
        self.checks[self.reshape(self.cast(condition, torch.bool), [])] = message

    # Inputs and outputs.

    def add_inputs(self, inputs: Iterable[tuple[str, torch.Tensor, Sequence[int], bool]]) -> None:
        """Each with its name, the order of its axes in memory, and whether it is trained."""
        inputs = list(inputs)
        for name, tensor, order, is_trained in inputs:
            sizes = [expression_of(tensor.shape[axis]) for axis in order]
            self._declare(
                name, tensor.dtype, [str(each) if is_symbolic(each) else each for each in sizes]
            )
            self._varying.update([name] if is_trained else [])
            for axis, size in enumerate(sizes):
                if is_symbolic(size) and size not in self._sizes:
                    self._sizes[size] = self.add("Shape", name, start=axis, end=axis + 1)
        for name, tensor, order, _ in inputs:
            value = self.transpose(name, inverse_of(order))
            # Tenon takes each free axis for a size of its own, unless it is reshaped to another's.
            is_free = any(is_symbolic(expression_of(size)) for size in tensor.shape)
            self.hold(tensor, self.reshape(value, tensor.shape) if is_free else value)

    def _declare(self, name: str, dtype: torch.dtype, shape: Sequence[int | str]) -> None:
        self.proto.input.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))

    def finish(self, outputs: Sequence[str]) -> bytes:
        self._drop_dead_nodes(set(outputs))
        for index in range(len(self.supplied.sizes)):
            self._declare(f"size {index}", torch.float32, [f"size {index}", 0])
        for index, (_, dtype) in enumerate(self.supplied.numbers):
            self._declare(f"number {index}", dtype, [])
        if self.supplied.takes_seed:
            self._declare("seed", torch.int64, [])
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
        del self.proto.node[:]
        self.proto.node.extend(reversed(live))

    # The fake tensors of the traced graph.

    def hold(self, tensor: torch.Tensor, value: str) -> None:
        self._values[id(tensor)] = (tensor, value)

    def hold_all(self, tensors: Sequence[torch.Tensor], values: Any) -> None:
        """From what a translation gives: one value, or a list that may stop short."""
        values = [values] if isinstance(values, str) else list(values or [])
        for index, tensor in enumerate(tensors):
            self.hold(tensor, values[index] if index < len(values) else UNKNOWN)
            if not tensor.is_floating_point():
                self._varying.discard(self.read_or_unknown(tensor))

    def hold_same(self, tensor: torch.Tensor | None, other: torch.Tensor) -> None:
        if tensor is not None:
            self.hold(tensor, self.read_or_unknown(other))

    def read_or_unknown(self, operand: Operand) -> str:
        return operand if isinstance(operand, str) else self._values[id(operand)][1]

    def read(self, operand: Operand) -> str:
        value = self.read_or_unknown(operand)
        if value == UNKNOWN:
            raise UnsupportedFormError("on a result that only a gradient should read")
        return value

    def varies(self, operand: Any) -> bool:
        """Whether a gradient may be asked of it. It takes numbers too."""
        if isinstance(operand, torch.Tensor):
            return operand.is_floating_point() and self.read_or_unknown(operand) in self._varying
        return isinstance(operand, str) and operand in self._varying
