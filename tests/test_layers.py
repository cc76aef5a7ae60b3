"""Imports point one way, torch stays in training, and the study stays in bench/."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE, BENCH = ROOT / "hod_edge", ROOT / "bench"
LAYERS = [
    "errors",
    "addresses",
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
    "serve",
    "training",
    "evaluation",
    "cli",
]
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})
BENCH_NAMES = {"bench", "study", *(path.stem for path in BENCH.glob("*.py"))}


def imported(path):
    """Every import, wherever it stands, as the parts of its dotted name."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def import_cycle(folder):
    """The names of some modules under `folder` that import each other in a ring, or None."""
    files = [*folder.rglob("*.py"), *folder.rglob("*.pyi")]
    paths = {path.relative_to(folder.parent).with_suffix("").parts: path for path in files}
    paths = {name[:-1] if name[-1] == "__init__" else name: path for name, path in paths.items()}

    def module_of(parts):
        prefixes = (tuple(parts[:length]) for length in range(len(parts), 0, -1))
        return next((prefix for prefix in prefixes if prefix in paths), None)

    graph = {name: set(map(module_of, imported(path))) - {None} for name, path in paths.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return {".".join(name) for name in error.args[1]}
    return None


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports(path):
    layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for top, *below in imported(path):
        assert top not in BENCH_NAMES
        if top == "hod_edge":
            assert LAYERS.index(below[0]) <= LAYERS.index(layer)
        if top in ("torch", "torchvision", "timm"):
            assert layer == "training" or path == PACKAGE / "data" / "benchmarks.py"


@pytest.mark.parametrize("folder", [PACKAGE, BENCH / "study"], ids=lambda folder: folder.name)
def test_no_modules_import_each_other(folder):
    assert import_cycle(folder) is None


def test_a_cycle_through_a_function_is_found(tmp_path):
    (folder := tmp_path / "ring").mkdir()
    (folder / "a.py").write_text("from ring import b")
    (folder / "b.py").write_text("import ring.c")
    (folder / "c.py").write_text("def late():\n    from ring.a import b")
    assert import_cycle(folder) == {"ring.a", "ring.b", "ring.c"}


def test_the_package_names_nothing_of_the_study():
    study = re.compile("study|npos|cider|sphericalhead|euclideanhead|frozenfeatures", re.IGNORECASE)
    for path in MODULES:
        nodes = ast.walk(ast.parse(path.read_text()))
        names = {getattr(node, key, None) or "" for node in nodes for key in ("name", "id")}
        assert not any(map(study.search, [*names, *path.relative_to(PACKAGE).parts])), path


def test_only_the_harness_reads_the_wall_clock():
    readers = [path.name for path in BENCH.rglob("*.py") if "perf_counter" in path.read_text()]
    assert readers == ["harness.py"]


def test_tests_of_the_package_import_no_benchmark():
    for path in ROOT.glob("tests/**/*.py"):
        if path.parent.name != "bench":
            assert not {top for top, *_ in imported(path)} & BENCH_NAMES, path
