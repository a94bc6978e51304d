"""Pythons, in the model cache, for packages that need other versions than .venv has."""

import os
import subprocess
import sys
import sysconfig
import venv
import zlib
from pathlib import Path

from zoo.model_cache import cached

ROOT = Path(__file__).parents[1]


def _python_with(group: str, sees_own_packages: bool) -> Path:
    requirements = ROOT / "requirements" / f"{group}.txt"

    def install(folder: Path) -> None:
        venv.create(folder, symlinks=True)
        if sees_own_packages:
            packages = next(folder.glob("lib/*/site-packages"))
            (packages / "beneath.pth").write_text(sysconfig.get_path("purelib"))
        pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin" / "python")]
        subprocess.check_call([*pip, "install", "--quiet", "--no-compile", "-r", str(requirements)])

    key = zlib.crc32(requirements.read_bytes() + os.fsencode(Path(sys.prefix).resolve()))
    return cached(f"{group}-environment-{key:08x}", install) / "bin" / "python"


def client_python() -> Path:
    """It has the programs that were written for ONNX Runtime, and sees this one's packages too."""
    return _python_with("clients", sees_own_packages=True)


def keras_exports(script: Path) -> Path:
    """The folder that a script fills with Keras, on TensorFlow."""

    def export(folder: Path) -> None:
        settings = {"PYTHONPATH": str(ROOT), "KERAS_BACKEND": "tensorflow"}
        # TensorFlow restricts the versions of NumPy and protobuf, so it is kept apart.
        python = _python_with("keras", sees_own_packages=False)
        subprocess.check_call(
            [python, script, folder], env=os.environ | settings, stdout=sys.stderr
        )

    key = zlib.crc32(script.read_bytes() + (ROOT / "requirements" / "keras.txt").read_bytes())
    return cached(f"keras-{key:08x}", export)
