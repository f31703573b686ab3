"""Imports follow the layers in docs/architecture.md, and class names are unique."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = re.findall(r"^\| `(\w+)/`", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.MULTILINE)
TREES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        file.read_bytes()
    )
    for file in sorted((ROOT / "cnncli").rglob("*.py"))
}
ENTRY_POINTS = ("cnncli", "cnncli.__main__")


def find_imports(module):
    """Return the cnncli modules that `module` imports, including in functions and under TYPE_CHECKING."""
    imports = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            imports |= {member if member in TREES else node.module for member in members}
    return imports & TREES.keys()


@pytest.mark.parametrize("module", [name for name in TREES if name not in ENTRY_POINTS])
def test_module_imports_only_lower_layers(module):
    allowed = PACKAGES[PACKAGES.index(module.split(".")[1]) :]
    assert all(name not in ENTRY_POINTS and name.split(".")[1] in allowed for name in find_imports(module))
    assert ast.get_docstring(TREES[module])


def test_imports_have_no_cycle():
    order = list(graphlib.TopologicalSorter({name: find_imports(name) for name in TREES}).static_order())
    assert sorted(order) == sorted(TREES)


def test_api_does_not_import_cli():
    assert not any(
        imported.startswith("cnncli.cli")
        for name in TREES
        if ".api" in name
        for imported in find_imports(name)
    )


def test_class_names_are_unique():
    names = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
