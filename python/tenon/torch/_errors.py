from collections.abc import Iterable

from tenon import errors


def listed(lines: Iterable[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)


class CaptureError(errors.NotImplemented):
    """Tenon cannot run all of a model, and may not leave the rest to PyTorch."""

    @classmethod
    def listing(cls, reasons: Iterable[str]) -> "CaptureError":
        return cls(f"Tenon cannot run all of this model, and strict is set:{listed(reasons)}")


class FallbackWarning(UserWarning):
    """PyTorch runs a part of a model, between Tenon's graphs."""


class UnsupportedFormError(Exception):
    """An operator has arguments that its translation lacks. The text follows its name."""


class UnsupportedNodesError(Exception):
    """Nodes of Dynamo's graph that PyTorch must run: for each one's name, the reason."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
