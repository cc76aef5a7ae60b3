"""Figures kept on disk as they arrive, under the name of the code and machine that made them."""

import ast
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from harness import hardware

import hod_edge
from hod_edge.atomic import replacing

PACKAGES = {"study": Path(__file__).parent, "hod_edge": Path(hod_edge.__file__).parent}


def provenance() -> dict[str, str]:
    """All that a figure depends on, besides its images and settings."""
    machine = {key: value for key, value in hardware().items() if key != "cores"}
    if torch.cuda.is_available():
        machine["gpu"] = torch.cuda.get_device_name()
    libraries = {name: version(name) for name in ("numpy", "timm", "torch")}
    return {"code": code_digest()} | machine | libraries


def code_digest() -> str:
    """Of the search kernels and all that `study.jobs` imports, less comments and layout."""
    trees, waiting = {}, ["study.jobs"]
    while waiting:
        package, *rest = (name := waiting.pop()).split(".")
        if name not in trees and package in PACKAGES and rest:
            path = PACKAGES[package].joinpath(*rest).with_suffix(".py")
            if path.is_file():
                trees[name] = ast.parse(path.read_bytes())
                waiting += _imported(trees[name])
    kernels = sorted((PACKAGES["hod_edge"] / "native" / "search").glob("*.[ch]*"))
    sources = [ast.unparse(trees[name]) for name in sorted(trees)]
    return _digest(sources + [path.read_bytes() for path in kernels if path.suffix != ".cu"])


def _imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def _digest(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Cache:
    """Entries are named by the `repr` of their key."""

    folder: Path

    @classmethod
    def under(cls, root: Path, origin: dict[str, str]) -> "Cache":
        return cls(root / _digest(origin))

    def path(self, key: object, suffix: str = ".json") -> Path:
        return self.folder / (_digest(key) + suffix)

    def read(self, key: object) -> Any:
        """None if there is no such entry."""
        return json.loads(self.path(key).read_bytes()) if self.path(key).exists() else None

    def write(self, key: object, value: object) -> None:
        with replacing(self.path(key)) as file:
            file.write(json.dumps(value).encode())
