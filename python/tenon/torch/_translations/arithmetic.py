"""Element-wise operators."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from tenon.torch._graph import Graph, Operand
from tenon.torch._sizes import SYMBOLIC
from tenon.torch._translations.table import VALUE_ONLY, rewrites, translates, working_type

_SAME_NAMES = (
    *("Abs", "Neg", "Sign", "Ceil", "Floor", "Reciprocal", "Sqrt", "Mul", "Pow"),
    *("Exp", "Expm1", "Log", "Log1p", "Erf", "Sigmoid", "Relu", "Mish"),
    *(
        "Sin",
        "Cos",
        "Tan",
        "Asin",
        "Acos",
        "Atan",
        "Sinh",
        "Cosh",
        "Tanh",
        "Asinh",
        "Acosh",
        "Atanh",
    ),
)
_FUNCTIONS = {
    **{name.lower(): name for name in _SAME_NAMES},
    "sgn": "Sign",
    "silu": "Swish",
}
#: At a tie or a bound, the gradients of ONNX's are not PyTorch's.
_KINKED_FUNCTIONS = {
    "maximum": "Max",
    "minimum": "Min",
    "hardswish": "HardSwish",
    "remainder": "Mod",
}
#: Each with whether its answer is then turned round.
_COMPARISONS = {
    "eq": ("Equal", False),
    "ne": ("Equal", True),
    "lt": ("Less", False),
    "le": ("LessOrEqual", False),
    "gt": ("Greater", False),
    "ge": ("GreaterOrEqual", False),
}
_ON_BOOLS = {"Add": "Or", "Max": "Or", "Mul": "And", "Min": "And"}


def _compute(graph: Graph, name: str, out: Tensor, *operands: Any, **attributes: Any) -> str:
    """Numbers keep the digits that a half type would lose."""
    is_uniform = all(getattr(each, "dtype", None) == out.dtype for each in operands)
    dtype = out.dtype if is_uniform else working_type(_promoted(out, operands))
    name = _ON_BOOLS.get(name, name) if dtype == torch.bool else name
    result = graph.add(name, *(graph.cast(each, dtype) for each in operands), **attributes)
    return graph.cast(result, out.dtype)


def _promoted(out: Tensor, operands: tuple[Any, ...]) -> torch.dtype:
    """In place, the result may be narrower than an operand."""
    wide = [each.dtype for each in operands if isinstance(each, Tensor) and each.ndim > 0]
    return functools.reduce(torch.promote_types, wide, out.dtype)


def _function(name: str, graph: Graph, out: Tensor, *operands: Any) -> str:
    if name in ("Ceil", "Floor", "Round") and not out.is_floating_point():
        return graph.read(operands[0])
    return _compute(graph, name, out, *operands)


def _comparison(
    name: str, is_negated: bool, graph: Graph, out: Tensor, left: Tensor, right: Any
) -> str:
    dtype = torch.result_type(left, right.node.hint if isinstance(right, SYMBOLIC) else right)
    dtype = torch.uint8 if dtype == torch.bool else dtype
    result = graph.add(name, graph.cast(left, dtype), graph.cast(right, dtype))
    return graph.cast(graph.add("Not", result) if is_negated else result, out.dtype)


def _logic(name: str, is_bitwise: bool, graph: Graph, out: Tensor, *operands: Any) -> str:
    if is_bitwise and out.dtype != torch.bool:
        return _compute(graph, f"Bitwise{name}", out, *operands)
    return graph.cast(
        graph.add(name, *(graph.cast(each, torch.bool) for each in operands)), out.dtype
    )


for _aten, _onnx in _FUNCTIONS.items():
    translates(_aten)(functools.partial(_function, _onnx))
for _aten, _onnx in _KINKED_FUNCTIONS.items():
    translates(_aten, is_value_only=True)(functools.partial(_function, _onnx))
VALUE_ONLY.update(["pow.Tensor_Tensor", "pow.Scalar"])
for _aten, _test in _COMPARISONS.items():
    translates(_aten)(functools.partial(_comparison, *_test))
for _onnx in ("And", "Or", "Xor", "Not"):
    translates(f"logical_{_onnx.lower()}")(functools.partial(_logic, _onnx, False))
    translates(f"bitwise_{_onnx.lower()}")(functools.partial(_logic, _onnx, True))


def _scaled(graph: Graph, out: Tensor, operand: Any, factor: Any) -> Any:
    if not isinstance(factor, SYMBOLIC) and factor == 1:
        return operand
    dtype = working_type(out.dtype)
    return graph.add("Mul", graph.cast(operand, dtype), graph.cast(factor, dtype))


@translates("add")
def add(graph: Graph, out: Tensor, left: Any, right: Any, alpha: Any = 1) -> str:
    return _compute(graph, "Add", out, left, _scaled(graph, out, right, alpha))


@translates("sub")
def subtract(graph: Graph, out: Tensor, left: Any, right: Any, alpha: Any = 1) -> str:
    return _compute(graph, "Sub", out, left, _scaled(graph, out, right, alpha))


@translates("rsub")
def subtract_from(graph: Graph, out: Tensor, right: Any, left: Any, alpha: Any = 1) -> str:
    return _compute(graph, "Sub", out, left, _scaled(graph, out, right, alpha))


@translates("div")
def divide(
    graph: Graph, out: Tensor, left: Any, right: Any, rounding_mode: str | None = None
) -> str:
    if rounding_mode == "floor":
        return str(floor_divide(graph, out, left, right))
    quotient = _compute(graph, "Div", out, left, right)
    return quotient if rounding_mode is None else str(truncate(graph, out, quotient))


@translates("trunc")
def truncate(graph: Graph, out: Tensor, x: Operand) -> str:
    if not out.is_floating_point():
        return graph.read(x)
    is_negative = graph.add("Less", x, graph.cast(0, out.dtype))
    return graph.add("Where", is_negative, graph.add("Ceil", x), graph.add("Floor", x))


@translates("round")
def round_to_even(graph: Graph, out: Tensor, x: Tensor, decimals: int = 0) -> str:
    if decimals == 0:
        return _function("Round", graph, out, x)
    dtype = working_type(out.dtype)
    power = graph.cast(10.0 ** abs(decimals), dtype)
    there, back = ("Mul", "Div") if decimals > 0 else ("Div", "Mul")
    rounded = graph.add("Round", graph.add(there, graph.cast(x, dtype), power))
    return graph.cast(graph.add(back, rounded, power), out.dtype)


@translates("floor_divide")
def floor_divide(graph: Graph, out: Tensor, left: Any, right: Any) -> str:
    dtype = working_type(out.dtype)
    dividend, divisor = graph.cast(left, dtype), graph.cast(right, dtype)
    quotient = graph.add(
        "Div", graph.add("Sub", dividend, graph.add("Mod", dividend, divisor)), divisor
    )
    if out.is_floating_point():
        is_by_zero = graph.add("Equal", divisor, graph.cast(0, dtype))
        plain = graph.add("Div", dividend, divisor)
        quotient = graph.add("Round", graph.add("Where", is_by_zero, plain, quotient))
    return graph.cast(quotient, out.dtype)


@translates("fmod", is_value_only=True)
def truncated_remainder(graph: Graph, out: Tensor, left: Any, right: Any) -> str:
    return _compute(graph, "Mod", out, left, right, fmod=1)


@translates("rsqrt")
def reciprocal_root(graph: Graph, out: Tensor, x: Tensor) -> str:
    root = graph.add("Sqrt", graph.cast(x, working_type(out.dtype)))
    return graph.cast(graph.add("Reciprocal", root), out.dtype)


@translates("gelu")
def gelu(graph: Graph, out: Tensor, x: Tensor, approximate: str = "none") -> str:
    return graph.add("Gelu", x, approximate=approximate)


@translates("isnan")
def is_nan(graph: Graph, out: Tensor, x: Tensor) -> str:
    return graph.add("Not", graph.add("Equal", x, x))


@translates("isinf")
def is_infinite(graph: Graph, out: Tensor, x: Tensor) -> str:
    return graph.add("IsInf", x) if x.is_floating_point() else graph.expand(False, out)


@translates("where")
def where(graph: Graph, out: Tensor, condition: Operand, chosen: Any, other: Any) -> str:
    return graph.add(
        "Where", condition, graph.cast(chosen, out.dtype), graph.cast(other, out.dtype)
    )


@translates("masked_fill")
def masked_fill(graph: Graph, out: Tensor, x: Tensor, mask: Tensor, value: Any) -> str:
    return str(where(graph, out, mask, value, x))


@translates("clamp", "clamp_min", is_value_only=True)
def clamp(graph: Graph, out: Tensor, x: Tensor, low: Any = None, high: Any = None) -> str:
    result = graph.cast(x, out.dtype)
    for name, bound in (("Max", low), ("Min", high)):
        if bound is not None:
            result = _compute(graph, name, out, result, graph.cast(bound, out.dtype))
    return result


@translates("clamp_max", is_value_only=True)
def clamp_max(graph: Graph, out: Tensor, x: Tensor, high: Any) -> str:
    return str(clamp(graph, out, x, None, high))


@translates("hardtanh")
def hard_tanh(graph: Graph, out: Tensor, x: Tensor, low: Any = -1, high: Any = 1) -> str:
    """An element on a bound has none."""
    result = graph.read(x)
    for test, bound in (("LessOrEqual", low), ("GreaterOrEqual", high)):
        limit = graph.cast(bound, out.dtype)
        result = graph.add("Where", graph.add(test, result, limit), limit, result)
    return result


@translates("leaky_relu")
def leaky_relu(graph: Graph, out: Tensor, x: Tensor, slope: float = 0.01) -> str:
    is_positive = graph.add("Greater", x, graph.cast(0, x.dtype))
    return graph.add("Where", is_positive, x, _compute(graph, "Mul", out, x, slope))


@translates("elu")
def elu(
    graph: Graph, out: Tensor, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> str:
    dtype = working_type(out.dtype)
    wide = graph.cast(x, dtype)
    below = graph.add("Expm1", _scaled(graph, out, wide, input_scale))
    is_positive = graph.add("Greater", wide, graph.cast(0, dtype))
    unit = graph.add("Where", is_positive, wide, _scaled(graph, out, below, alpha))
    return graph.cast(_scaled(graph, out, unit, scale), out.dtype)


@translates("softplus")
def softplus(graph: Graph, out: Tensor, x: Tensor, beta: float = 1, threshold: float = 20) -> str:
    dtype = working_type(out.dtype)
    scaled = graph.cast(_scaled(graph, out, x, beta), dtype)
    smooth = _scaled(graph, out, graph.add("Softplus", scaled), 1 / beta)
    return str(
        where(graph, out, graph.add("Greater", scaled, graph.cast(threshold, dtype)), x, smooth)
    )


@translates("_assert_async")
def assert_true(graph: Graph, out: None, condition: Tensor, message: str = "") -> None:
    graph.require(condition, message or "an assertion on a tensor has failed")


@translates("_assert_tensor_metadata")
def assume(graph: Graph, out: None, *_args: Any, **_kwargs: Any) -> None:
    """Tracing has checked it."""


@rewrites("log2")
def binary_logarithm(x: Tensor) -> Tensor:
    """In float64, so that a power of 2 gives a whole number."""
    return (x.double().log() / math.log(2)).to(torch.result_type(x, 1.0))


@rewrites("log10")
def decimal_logarithm(x: Tensor) -> Tensor:
    return (x.double().log() / math.log(10)).to(torch.result_type(x, 1.0))


@rewrites("exp2")
def power_of_two(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


@rewrites("signbit")
def has_minus_sign(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@rewrites("atan2", is_value_only=True)
def angle(y: Tensor, x: Tensor) -> Tensor:
    ratio = torch.where(y == 0, y, torch.where(y.abs() == x.abs(), y.sign() * x.sign(), y / x))
    half_turn = torch.full_like(ratio, math.pi)
    turned = torch.where(y.signbit(), -half_turn, half_turn)
    return torch.where(x.signbit(), ratio.atan() + turned, ratio.atan())


@rewrites("fmax", is_value_only=True)
def larger_number(left: Tensor, right: Tensor) -> Tensor:
    return torch.where(right.isnan() | (left >= right), left, right)


@rewrites("fmin", is_value_only=True)
def smaller_number(left: Tensor, right: Tensor) -> Tensor:
    return torch.where(right.isnan() | (left <= right), left, right)


@rewrites("copysign", is_value_only=True)
def copy_sign(x: Tensor, signs: Any) -> Tensor:
    is_negative = torch.as_tensor(signs, device=x.device).signbit()
    return torch.where(is_negative, -x.abs(), x.abs()).to(torch.result_type(x * 1.0, signs))
