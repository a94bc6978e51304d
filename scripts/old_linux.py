"""Links a build so that it runs on an older Linux than the one that compiled it.

The objects stay as they are. They are linked against glibc 2.28 and the libstdc++ of GCC 7, and the
few functions that this lacks come from a newer libstdc++.a. All these are conda-forge's.
"""

import platform
import subprocess
from pathlib import Path

import conda_forge

PLATFORM = "manylinux_2_28_x86_64"
_TRIPLE = "x86_64-conda-linux-gnu"
#: Newer headers read this flag to skip atomic operations. Zero is always safe.
_MISSING_FLAG = '__attribute__((visibility("hidden"))) char __libc_single_threaded = 0;'


def obstacle() -> str | None:
    """Why this machine cannot link that way, if it cannot."""
    library, version = platform.libc_ver()
    if platform.machine() != "x86_64" or library != "glibc":
        return "this is not x86-64 with glibc"
    if tuple(map(int, version.split("."))) >= (2, 38):
        return "the headers of glibc 2.38 and later call functions that older ones lack"
    if not conda_forge.is_available():
        return "micromamba is not installed"
    return None


def system() -> Path:
    compiler = subprocess.check_output(["g++", "-dumpversion"], text=True).strip()
    return conda_forge.cached(
        "old-linux",
        "--no-deps",
        "sysroot_linux-64=2.28",
        "libgcc-ng=7.5.0",
        "libstdcxx-ng=7.5.0",
        f"libstdcxx-devel_linux-64={compiler}",
    )


def string_libraries() -> Path:
    """The last RE2 that does not need Abseil."""
    return conda_forge.cached("old-linux-strings", "--no-deps", "re2=2022.06.01", "libutf8proc")


def library_folders() -> list[Path]:
    root = system() / _TRIPLE / "sysroot"
    return [root / "lib64", root / "usr/lib64", system() / "lib"]


def cmake_settings(scratch: Path) -> dict[str, str]:
    flag = scratch / "single_threaded.o"
    compile_flag = ["g++", "-xc", "-fPIC", "-c", "-", "-o", str(flag)]
    subprocess.run(compile_flag, input=_MISSING_FLAG, text=True, check=True)
    flags = [f"--sysroot={system() / _TRIPLE / 'sysroot'}", "-Wl,--exclude-libs,ALL"]
    for folder in [*library_folders(), string_libraries() / "lib"]:
        flags += [f"-B{folder}", f"-L{folder}", f"-Wl,-rpath-link,{folder}"]
    (archive,) = system().glob(f"lib/gcc/{_TRIPLE}/*/libstdc++.a")
    # The shared library comes first, so that the archive gives only what is still missing.
    libraries = ["-lstdc++", str(archive), str(flag), "-lpthread", "-ldl", "-lrt"]
    kinds = ("EXE", "MODULE", "SHARED")
    settings = {f"CMAKE_{kind}_LINKER_FLAGS": " ".join(flags) for kind in kinds}
    return settings | {"CMAKE_CXX_STANDARD_LIBRARIES": " ".join(libraries)}
