"""A Python that has the packages of requirements/clients.txt, and sees this one's as well."""

import os
import subprocess
import sys
import sysconfig
import venv
import zlib
from pathlib import Path

from programs import ROOT
from zoo.model_cache import cached

REQUIREMENTS = ROOT / "requirements" / "clients.txt"


def _install(folder):
    venv.create(folder, symlinks=True)
    own_packages = sysconfig.get_path("purelib")
    (next(folder.glob("lib/*/site-packages")) / "beneath.pth").write_text(own_packages)
    pip = [folder / "bin" / "python", "-m", "pip"]
    subprocess.check_call([*pip, "install", "--quiet", "--no-compile", "-r", REQUIREMENTS])


def client_python():
    key = zlib.crc32(REQUIREMENTS.read_bytes() + os.fsencode(Path(sys.prefix).resolve()))
    return cached(f"clients-environment-{key:08x}", _install) / "bin" / "python"
