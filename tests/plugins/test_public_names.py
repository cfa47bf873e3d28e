import ast
from importlib import import_module
from pathlib import Path

import pytest

FILES = sorted(Path(__file__).parents[2].glob("plugins/*/*/*.py"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: "/".join(path.parts[-2:]))
def test_the_plugin_packages_import_public_names_only(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "lightning_gnn":
            public = {*getattr(import_module(node.module), "__all__", ()), "ops", "testing"}
            assert {each.name for each in node.names} <= public
