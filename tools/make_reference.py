"""Writes docs/reference.md from the package's signatures and docstrings: python tools/make_reference.py"""

import ast
import inspect
from pathlib import Path

import hubel as hb
from hubel import plots

MODULES = [
    hb,
    hb.nn,
    hb.nn.init,
    hb.nn.utils,
    hb.optim,
    hb.data,
    hb.models,
    hb.weights,
    hb.onnx,
    hb.experiments,
    hb.report,
    plots,
    hb.mpi,
    hb.cuda,
]
WITH_METHODS = [hb.Trainer, hb.Model, hb.nn.Module, hb.optim.Optimizer, hb.data.Samples]
STUB = {
    node.name: node
    for node in ast.parse(Path(hb.__file__).with_name("_core.pyi").read_text()).body
    if hasattr(node, "name")
}


def describe(name, value):
    """A table row, from the source or for the engine's names from their stub."""
    is_native = value.__module__.endswith("_core")
    node = STUB[value.__name__] if is_native else ast.parse(inspect.cleandoc("\n" + inspect.getsource(value))).body[0]
    words = " ".join((ast.get_docstring(node) or "As in PyTorch.").split("\n\n")[0].split())
    if isinstance(node, ast.ClassDef):
        node = next((part for part in node.body if getattr(part, "name", "") == "__init__"), None)
    if node:
        for argument in (part for part in ast.walk(node.args) if isinstance(part, ast.arg)):
            argument.annotation = None
        name += f"({ast.unparse(node.args).removeprefix('self').removeprefix(', ')})"
    return f"| `{name}` | {words} |".replace("`|", "`\\|")


def public_names(module):
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", "").startswith(module.__name__)]
    names = getattr(module, "__all__", own + ["resnet18", "resnet50"] * (module is hb.models))
    return [
        name
        for name in names
        if name[0] != "_" and getattr(getattr(module, name), "__module__", "").startswith("hubel")
    ]


def main():
    lines = ["# Python reference", "", "`tools/make_reference.py` writes this page. `help()` has the whole docstrings."]
    for owner in MODULES + WITH_METHODS:
        is_class = inspect.isclass(owner)
        names = (
            [name for name, part in vars(owner).items() if inspect.isfunction(part) and name[0] != "_"]
            if is_class
            else public_names(owner)
        )
        lines += ["", f"## {owner.__name__}", "", "| Name | What it does |", "|---|---|"]
        lines += [describe(name, getattr(owner, name)) for name in names]
    (Path(__file__).parents[1] / "docs/reference.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
