from collections.abc import Iterable

from tenon import errors


class CaptureError(errors.NotImplemented):
    """The module does something that Tenon cannot record, and so cannot run."""

    @classmethod
    def listing(cls, module: object, problems: Iterable[str]) -> "CaptureError":
        lines = "".join(f"\n  {problem}" for problem in problems)
        return cls(f"Tenon cannot capture {type(module).__name__}:{lines}")


class UnsupportedFormError(Exception):
    """An operator has arguments that its translation lacks. The text follows its name."""
