"""Other programs, and where the tree's own are."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
#: Put before a command, this gives it a network of its own, which has only loopback.
NO_NETWORK = [
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
]


def output_of(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def cpp_build():
    """The folder that `make test` builds the C++ tests in, unless TENON_BUILD names another."""
    folder = Path(os.environ.get("TENON_BUILD", ROOT / "build" / "test"))
    if not (folder / "libtenon.a").exists():
        pytest.skip("the C++ library is not built; `make test` builds it")
    return folder
