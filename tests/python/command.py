"""The `tenon` command, as the package installs it."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "tenon"]
MISMATCH = 3


def tenon_command(*arguments, status=0, **options):
    """What it printed: its report, or else its error."""
    command = [*COMMAND, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == status, result.stderr
    has_failed = status not in (0, MISMATCH)
    assert bool(result.stderr) == has_failed
    return result.stderr if has_failed else result.stdout
