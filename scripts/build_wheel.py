"""Builds the source distribution, a self-contained wheel and its companions into dist/."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import old_linux

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"
#: Debian's packages of the libraries whose code is in the wheel.
DEBIAN_PACKAGES = {
    "CLI11": "libcli11-dev",
    "fast_float": "libfast-float-dev",
    "flatbuffers": "libflatbuffers-dev",
    "fmt": "libfmt-dev",
    "highway": "libhwy-dev",
    "nlohmann-json": "nlohmann-json3-dev",
    "PEGTL": "tao-pegtl-dev",
    "protozero": "libprotozero-dev",
    "re2": "libre2-dev",
    "utf8proc": "libutf8proc-dev",
    "utfcpp": "libutfcpp-dev",
}


def tool(name: str, *arguments: str | Path, **settings: str) -> None:
    subprocess.run([sys.executable, "-m", name, *arguments], check=True, env=os.environ | settings)


def build(folder: Path, is_portable: bool) -> Path:
    """Returns a wheel that has RE2 and utf8proc in it."""
    tree = ROOT / "build" / ("wheel" if is_portable else "wheel-native")
    tree.mkdir(parents=True, exist_ok=True)
    options = [f"-Cbuild-dir={tree}", "-Clogging.level=WARNING"]
    repair_options: list[str] = []
    settings: dict[str, str] = {}
    if is_portable:
        defines = old_linux.cmake_settings(tree).items()
        options += [f"-Ccmake.define.{name}={value}" for name, value in defines]
        repair_options = ["--plat", old_linux.PLATFORM, "--only-plat"]
        libraries = old_linux.string_libraries() / "lib"
        settings["PKG_CONFIG_LIBDIR"] = str(libraries / "pkgconfig")
        settings["AUDITWHEEL_LD_LIBRARY_PATH"] = str(libraries)
    tool("build", "--wheel", "--no-isolation", "--outdir", folder, *options, ROOT, **settings)
    (plain,) = folder.glob("*.whl")
    repair = ["repair", *repair_options]
    tool("auditwheel", *repair, "--wheel-dir", folder / "repaired", plain, **settings)
    (repaired,) = folder.glob("repaired/*.whl")
    return repaired


def licences(is_portable: bool) -> dict[str, str]:
    """The texts, from the packages that the build used."""
    files = {
        name: Path("/usr/share/doc", DEBIAN_PACKAGES[name], "copyright") for name in DEBIAN_PACKAGES
    }
    # Debian's files only refer to it.
    files["Apache-2.0"] = Path("/usr/share/common-licenses/Apache-2.0")
    if is_portable:
        for record in old_linux.string_libraries().glob("conda-meta/*.json"):
            package = json.loads(record.read_text())
            (text,) = Path(package["extracted_package_dir"], "info/licenses").iterdir()
            files[package["name"].removeprefix("lib")] = text
        files["libstdc++"] = next(old_linux.system().glob("share/licenses/libstdc++/*"))
    of_nanobind = {path.name: path for path in importlib.metadata.files("nanobind") or []}
    files["nanobind"] = Path(of_nanobind["LICENSE"].locate())
    texts = {name: path.read_text() for name, path in files.items()}
    texts["robin-map"] = of_nanobind["robin_map.h"].read_text().partition("#ifndef")[0]
    return texts


def pack_with_licences(wheel: Path, texts: dict[str, str]) -> None:
    tool("wheel", "unpack", wheel, "--dest", wheel.parent)
    (metadata,) = wheel.parent.glob("*/*.dist-info")
    folder = metadata / "licenses" / "bundled"
    folder.mkdir(parents=True)
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
    tool("wheel", "pack", metadata.parent, "--dest-dir", DIST)


def main() -> None:
    obstacle = old_linux.obstacle()
    is_portable = obstacle is None
    texts = licences(is_portable)
    shutil.rmtree(DIST, ignore_errors=True)
    tool("build", "--sdist", "--no-isolation", "--outdir", DIST, ROOT)
    with tempfile.TemporaryDirectory() as scratch:
        pack_with_licences(build(Path(scratch), is_portable), texts)
    tool("auditwheel", "show", *DIST.glob("*.whl"))
    # They lie apart, so that nobody installs or uploads one by accident.
    for project in sorted((ROOT / "companion").iterdir()):
        tool("build", "--wheel", "--no-isolation", "--outdir", DIST / "companion", project)
    for path in sorted(DIST.rglob("*.*")):
        print(f"{path.relative_to(ROOT)}: {path.stat().st_size / 1e6:.1f} MB")
    if not is_portable:
        print(f"The wheel needs a Linux as new as this one, since {obstacle}.")


if __name__ == "__main__":
    main()
