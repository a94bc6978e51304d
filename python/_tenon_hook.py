"""Replaces ONNX Runtime when it is first sought. Until then it costs a process next to nothing.

`tenon.pth` installs it in a process that `replace_onnxruntime()` or `python -m tenon` started, and
the companion distribution installs it in every process.
"""

import sys

# Importing typing would slow the start of every process.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.abc import MetaPathFinder
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

_PACKAGE = "onnxruntime"


def _replace() -> "MetaPathFinder":
    from tenon.drop_in import install_finder

    return install_finder()


class _Tripwire:
    @staticmethod
    def find_spec(
        fullname: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        return _replace().find_spec(fullname, path, target) if fullname == _PACKAGE else None

    @staticmethod
    def find_distributions(context: "DistributionFinder.Context") -> "list[Distribution]":
        """A package may ask for ONNX Runtime's version before it imports it."""
        if context.name == _PACKAGE:
            _replace()
        return []


def install() -> None:
    if _Tripwire not in sys.meta_path:
        sys.meta_path.insert(0, _Tripwire)
