"""Operators that the user writes in Python."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tenon import errors
from tenon._arrays import Array, as_input, as_output
from tenon._core import ElementType

#: How a tensor crosses to and from the library.
Typed = tuple[Array, ElementType]

# An exception cannot pass through the library, so it waits here for its thread's run to fail.
_waiting = threading.local()


@dataclass(frozen=True)
class Operator:
    domain: str
    name: str
    function: Callable[..., Any]
    output_types: Sequence[ElementType]

    def __call__(self, inputs: list[Typed | None], attributes: dict[str, Any]) -> list[Typed] | str:
        """Returns the outputs, or what went wrong."""
        try:
            keywords = {name: _unpack(value) for name, value in attributes.items()}
            results = self.function(*map(_unpack, inputs), **keywords)
            outputs = results if isinstance(results, tuple) else (results,)
            return [_pack(index, output) for index, output in enumerate(outputs)]
        except BaseException as error:
            _waiting.error = error
            return f"its function raised {type(error).__name__}: {error}"


def _unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpack(item) for item in value]
    return as_output(*value) if isinstance(value, tuple) else value


def _pack(index: int, output: object) -> Typed:
    if not hasattr(output, "__array__"):
        raise TypeError(f"output {index} must be an array, not {type(output).__name__}")
    return as_input(f"output {index}", output, None)


def raise_with_cause(failure: errors.Fail) -> NoReturn:
    """Raises a run's failure, from the exception of a custom operator if there was one."""
    cause = vars(_waiting).pop("error", None)
    if cause is not None and not isinstance(cause, Exception):
        raise cause from None
    raise failure from cause
