"""The generated pages are current, and the examples use nothing that they leave out."""

import ast
import importlib
import json
import re
import runpy
from pathlib import Path

import pytest

import aiem_jax

ROOT = Path(__file__).parents[1]
GENERATE = runpy.run_path(str(ROOT / "docs/generate.py"))
EXAMPLES = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*.ipynb")])


@pytest.mark.parametrize("page", GENERATE["PAGES"])
def test_a_reference_is_what_the_source_gives(page):
    written = (ROOT / "docs" / page).read_text()
    assert written == GENERATE["PAGES"][page](), "run `python docs/generate.py`"


def test_every_public_name_loads_and_type_checkers_know_it():
    stub = ast.parse((ROOT / "aiem_jax/__init__.pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    typed = {alias.name: node.module for node in imports for alias in node.names}
    assert set(typed) == set(aiem_jax.__all__)
    for name, module in typed.items():
        assert getattr(aiem_jax, name) is getattr(importlib.import_module(module), name)


def test_every_type_in_a_public_signature_is_exported():
    files = (ast.parse(path.read_text()) for path in (ROOT / "aiem_jax").rglob("*.py"))
    statements = [node for tree in files for node in tree.body]
    aliases = [node.targets[0] for node in statements if isinstance(node, ast.Assign)]
    ours = {node.name for node in statements if isinstance(node, ast.ClassDef)}
    ours |= {node.id for node in aliases if isinstance(node, ast.Name)}
    page = GENERATE["api_page"]().partition("## `aiem_jax.tasks`")[0]
    signatures = " ".join(re.findall(r"(?:^- `|^`|```python\n)([^`]*)`", page, re.MULTILINE))
    used = set(re.findall(r"(?<![\w.])(?:files\.)?([A-Z][a-z]\w+)", signatures))
    assert {"Event", "Gathered", "PathLike"} <= used
    assert used & ours - {"Mesh"} <= set(aiem_jax.__all__)  # that one is JAX's


def source_of(path):
    if path.suffix == ".py":
        return path.read_text()
    cells = json.loads(path.read_text())["cells"]
    sources = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    return "\n".join(source for source in sources if not source.startswith("!"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_uses_only_documented_names(path):
    modules = GENERATE["public_modules"]()
    public = {f"aiem_jax.{name}" for name in [*aiem_jax.__all__, *modules]}
    public |= {f"aiem_jax.{module}.{name}" for module in modules for name in modules[module]}
    public |= {f"aiem_jax.config.{name}" for name in aiem_jax.PUBLIC["Configs"]["config"]}
    nodes, bound = list(ast.walk(ast.parse(source_of(path)))), {}
    for node in nodes:
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
            bound[alias.asname or alias.name] = prefix + alias.name
    used = set(bound.values())
    for node in nodes:
        owner = bound.get(ast.unparse(node.value)) if isinstance(node, ast.Attribute) else None
        if owner in ("aiem_jax", *(f"aiem_jax.{module}" for module in modules)):
            used.add(f"{owner}.{node.attr}")
    ours = {name for name in used if name.startswith("aiem_jax.")}
    assert ours and ours <= public
