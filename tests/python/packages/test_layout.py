"""Rules of the source's layout that the includes do not show."""

import re

from programs import ROOT

SOURCES = [path for path in (ROOT / "src").rglob("*.*") if path.name != "CMakeLists.txt"]


def files_with(pattern):
    found = (path for path in SOURCES if re.search(pattern, path.read_text()))
    return {path.relative_to(ROOT / "src").as_posix() for path in found}


def test_only_the_list_of_devices_names_the_gpu_back_end():
    # ONNX Runtime's own interface has such names.
    outside = {name for name in files_with("(?i)cuda") if not name.startswith(("cuda/", "ort/"))}
    assert outside == {"runtime/session/devices.cpp"}


def test_only_the_tile_library_has_ptx():
    names = {name for name in files_with(r"\basm\b") if name.startswith("cuda/")}
    assert {name.rpartition("/")[0] for name in names} == {"cuda/tiles"}


def test_the_files_that_the_manual_names_exist():
    paths = [path.relative_to(ROOT).as_posix() for path in SOURCES]
    for page in ("docs/architecture.md", "CONTRIBUTING.md"):
        names = re.findall(r"`([\w/]+\.(?:h|cpp|cu|cuh))`", (ROOT / page).read_text())
        others = [
            path.as_posix() for top in ("include", "tests") for path in (ROOT / top).rglob("*")
        ]
        missing = [
            name for name in names if not any(path.endswith(name) for path in paths + others)
        ]
        assert missing == []
