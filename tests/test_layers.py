"""Imports point one way, and torch stays in training."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "hod_edge"
LAYERS = [
    "errors",
    "_native",
    "sample",
    "atomic",
    "cores",
    "progress",
    "geometry",
    "statistics",
    "cuda",
    "search",
    "frames",
    "data",
    "scoring",
    "model",
    "backends",
    "detector",
    "bank",
    "deploy",
    "watch",
    "training",
    "evaluation",
    "cli",
]
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports(path):
    layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for top, *below in imported(path):
        if top == "hod_edge":
            assert LAYERS.index(below[0]) <= LAYERS.index(layer)
        if top in ("torch", "torchvision", "timm"):
            assert layer == "training" or path == PACKAGE / "data" / "benchmarks.py"
