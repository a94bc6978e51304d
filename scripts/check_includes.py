"""Checks that includes point one way, by the table of layers in docs/architecture.md.

It also checks that no headers include each other, and that only src/base calls the system.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = (".cpp", ".h", ".cu", ".cuh")
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])(.+?)[>"]', re.MULTILINE)
#: Source for NVRTC has includes of its own.
RAW_STRING = re.compile(r'R"(\w*)\(.*?\)\1"', re.DOTALL)
#: The headers of C++ itself, of the compiler's intrinsics, and of the libraries that Tenon uses.
PORTABLE = re.compile(
    r"\w+|\w*intrin\.h|arm_neon\.h|altivec\.h|wasm_simd128\.h"
    r"|(openjpeg|png|tiffio|turbojpeg|utf8proc|zlib)\.h"
    r"|(CLI|emscripten|fast_float|flatbuffers|fmt|hwy|nanobind|nlohmann|numpy|protozero)/.+"
    r"|(re2|tao|utf8|webp)/.+"
)
#: The command cannot reach src/base, so it has one such file of its own.
MAY_CALL_THE_SYSTEM = ("src/base/", "cli/system.cpp")


def read_layers(root: Path) -> dict[str, set[str]]:
    """For each folder, all that it may include: its row's folders, and whatever those may."""
    text = (root / "docs" / "architecture.md").read_text()
    section = text.partition("## Layers")[2].partition("\n## ")[0]
    layers: dict[str, set[str]] = {}
    for row in re.findall(r"^\| `.*", section, re.MULTILINE):
        folders, _, below = (re.findall(r"`(.+?)`", cell) for cell in row.split("|")[1:4])
        # Only an earlier row is known here, so the table itself can have no cycle.
        allowed = {each for name in below for each in layers[name]}
        layers.update({folder: allowed | {folder} for folder in folders})
    return layers


def layer_of(path: Path) -> str:
    if path.is_relative_to("src/tools"):
        return "/".join(path.parts[:3])
    return "/".join(path.parts[: 2 if path.parts[0] in ("src", "include") else 1])


def includes_of(root: Path, source: Path) -> Iterator[Path | str]:
    """A file of the tree, or else the name of a header in angle brackets."""
    for bracket, name in INCLUDE.findall(RAW_STRING.sub("", (root / source).read_text())):
        folders = [source.parent] if bracket == '"' else []
        candidates = [root / folder / name for folder in [*folders, Path("src"), Path("include")]]
        found = next((path for path in candidates if path.is_file()), None)
        if found:
            yield found.resolve().relative_to(root.resolve())
        elif bracket == "<" or not name.endswith(".inc"):
            yield name


def faults_in(root: Path) -> Iterator[str]:
    layers = read_layers(root)
    tops = sorted({folder.partition("/")[0] for folder in layers})
    paths = [path for top in tops for path in (root / top).rglob("*") if path.suffix in SUFFIXES]
    graph: dict[Path, list[Path]] = {}
    for source in sorted(path.relative_to(root) for path in paths):
        layer = layer_of(source)
        if layer not in layers:
            yield f"{source}: docs/architecture.md has no row for {layer}"
            continue
        for header in includes_of(root, source):
            if isinstance(header, Path):
                graph.setdefault(source, []).append(header)
                if layer_of(header) not in layers[layer]:
                    yield f"{source} includes {header}, but {layer} may not use {layer_of(header)}"
            elif not (PORTABLE.fullmatch(header) or str(source).startswith(MAY_CALL_THE_SYSTEM)):
                yield f"{source} includes {header}; calls of the system belong in src/base"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "these include each other: " + ", ".join(sorted(set(map(str, error.args[1]))))


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(Path(__file__).parents[1])) or 0)
