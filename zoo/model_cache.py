"""The folder that keeps exported models between runs, and downloads of published ones."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download


def download(repository: str, name: str) -> Path:
    return Path(hf_hub_download(repository, name))


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon"
    folder = Path(os.environ.get("TENON_CACHE_DIR") or default) / "models"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """The cache's subfolder of this name. On first use, `fill` is given it empty."""
    folder = cache_folder() / name
    if not folder.exists():
        # Filled aside, so that interrupted work is never taken for whole.
        with tempfile.TemporaryDirectory(dir=cache_folder()) as aside:
            work = Path(aside) / "model"
            work.mkdir()
            fill(work)
            shutil.move(work, folder)
    return folder
