"""Writes docs/python-reference.md from the package's source. --check only compares.

The source is parsed and not imported, so this needs no build and no PyTorch.
"""

import ast
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "python-reference.md"
MODULES = ("tenon", "tenon.training", "tenon.torch", "tenon.backend", "tenon.reports")
#: Only the package itself calls these.
INTERNAL = ("listing", "parse_report")
HEADER = ["", "| Name | Meaning |", "|---|---|"]

INTRODUCTION = """\
<!-- Written by scripts/write_python_reference.py. Do not edit. -->
# Python reference

Every public name, with the first paragraph of its docstring. `help()` has the rest, and the types.
[Python](python.md) shows how they fit together, and lists the exceptions of `tenon.errors`."""

Definition = ast.ClassDef | ast.FunctionDef


def is_public(name: str) -> bool:
    return not name.startswith("_") and name not in INTERNAL


def source_of(module: str) -> ast.Module:
    path = ROOT.joinpath("python", *module.split("."))
    text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    # The parser drops comments, so a field's becomes a string before it.
    return ast.parse(re.sub(r"^( +)#: (.*)", lambda m: m[1] + repr(m[2]), text, flags=re.M))


def definitions(module: str) -> dict[str, Definition]:
    """The module's own, or else those that its `__all__` names."""
    found: dict[str, Definition] = {}
    imported: dict[str, str] = {}
    for node in source_of(module).body:
        match node:
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                found[name] = node
            case ast.ImportFrom(module=str(origin)) if origin.startswith("tenon."):
                imported.update({each.name: origin for each in node.names})
            case ast.Assign([ast.Name(alias)], ast.Name(name)) if name in imported:
                found[alias] = definitions(imported[name])[name]
            case ast.Assign([ast.Name("__all__")], listed):
                for name in imported.keys() & ast.literal_eval(listed):
                    found[name] = definitions(imported[name])[name]
    return {name: found[name] for name in sorted(found) if is_public(name)}


def summary(node: Definition) -> str:
    text = ast.get_docstring(node)
    if not text:
        sys.exit(f"{node.name} is public, so it needs a docstring")
    return " ".join(text.split("\n\n")[0].split())


def call_of(name: str, function: ast.FunctionDef) -> str:
    if "property" in map(ast.unparse, function.decorator_list):
        return name
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    arguments = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args))
    return f"{name}({arguments})"


def row(code: str, meaning: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{code}`", meaning)) + " |"


def field_of(node: ast.AnnAssign) -> str:
    default = node.value
    if isinstance(default, ast.Call):
        default = next((each.value for each in default.keywords if each.arg == "default"), None)
    text = f"{ast.unparse(node.target)}: {ast.unparse(node.annotation)}"
    return f"{text} = {ast.unparse(default)}" if default else text


def class_section(kind: ast.ClassDef) -> list[str]:
    values: list[str] = []
    fields: dict[str, str] = {}
    rows: list[str] = []
    comment: list[str] = []
    for node in kind.body[1:]:
        match node:
            case ast.Expr(ast.Constant(str(text))):
                comment.append(text)
                continue
            case ast.Assign([ast.Name(name)]) if name.isupper():
                values.append(f"`{name}`")
            case ast.AnnAssign(ast.Name(name)) if is_public(name):
                fields[field_of(node)] = " ".join(comment)
            case ast.FunctionDef("__init__"):
                rows.append(row(call_of(kind.name, node), summary(node)))
            case ast.FunctionDef(name) if is_public(name):
                if f"{name}.setter" not in map(ast.unparse, node.decorator_list):
                    rows.append(row(call_of(name, node), summary(node)))
        comment = []
    lines = ["", f"### {kind.name}", "", summary(kind)]
    lines += [f"Values: {', '.join(values)}."] if values else []
    if any(fields.values()):
        rows = [row(*each) for each in fields.items()] + rows
    elif fields:
        lines.append(f"Fields: {', '.join(f'`{each}`' for each in fields)}.")
    return [*lines, *HEADER, *rows] if rows else lines


def module_section(module: str) -> list[str]:
    lines = ["", f"## {module}"]
    found = definitions(module)
    functions = {name: node for name, node in found.items() if isinstance(node, ast.FunctionDef)}
    if functions:
        lines += HEADER
        lines += [row(call_of(name, node), summary(node)) for name, node in functions.items()]
    for node in found.values():
        lines += class_section(node) if isinstance(node, ast.ClassDef) else []
    return lines


def main() -> None:
    lines = [line for module in MODULES for line in module_section(module)]
    text = "\n".join([INTRODUCTION, *lines]) + "\n"
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(text)
    elif PAGE.read_text() != text:
        sys.exit("docs/python-reference.md is out of date; run scripts/write_python_reference.py")


if __name__ == "__main__":
    main()
