"""The reasons why PyTorch runs parts of a model, on their way to the user."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tenon.torch._errors import CaptureError, FallbackWarning, listed
from tenon.torch._nodes import place_in

#: A dict serves as a set that keeps its order.
Reasons = dict[str, None]

_for_warning: contextvars.ContextVar[Reasons | None] = contextvars.ContextVar("warn", default=None)
for_report: contextvars.ContextVar[Reasons | None] = contextvars.ContextVar("report", default=None)


def reason_for_break(description: str, stack: Sequence[Any]) -> str:
    """From Dynamo's description of a graph break, which goes on for many lines."""
    place = place_in([(frame.filename, frame.lineno) for frame in stack])
    return f"{description.strip().splitlines()[0]}, at {place}"


class Fallbacks:
    """Those of one graph, or of one accelerated module. Each is warned of once."""

    def __init__(self, is_strict: bool) -> None:
        self._is_strict = is_strict
        self._lasting: Reasons = {}
        self._warned: set[str] = set()

    def add(self, reasons: Iterable[str]) -> None:
        """For reasons that hold at every call."""
        self._lasting |= dict.fromkeys(reasons)
        if self._is_strict and self._lasting:
            raise CaptureError.listing(self._lasting)

    def announce(self) -> None:
        if self._lasting:
            self.tell(self._lasting)

    def tell(self, reasons: Iterable[str]) -> None:
        """For reasons that hold in this call."""
        reasons = dict.fromkeys(reasons)
        if self._is_strict:
            raise CaptureError.listing(reasons)
        if (reported := for_report.get()) is not None:
            reported |= reasons
        if (gathered := _for_warning.get()) is not None:
            gathered |= reasons
        elif new := [each for each in reasons if each not in self._warned]:
            self._warned.update(new)
            message = (
                f"PyTorch runs these parts of the model, between Tenon's graphs:{listed(new)}\n"
                "tenon.torch.report() gives the share that Tenon runs."
            )
            warnings.warn(message, FallbackWarning, stacklevel=2)

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        """What all the graphs of a call have to tell becomes one warning, at its end."""
        gathered: Reasons = {}
        token = _for_warning.set(gathered)
        try:
            yield
        finally:
            _for_warning.reset(token)
        if gathered:
            self.tell(gathered)
