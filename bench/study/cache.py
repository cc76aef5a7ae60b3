"""Results kept on disk as they arrive, so that an interrupted study goes on where it stopped."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import hod_edge
from hod_edge.atomic import replacing

SOURCE_FOLDERS = (Path(__file__).parent, Path(hod_edge.__file__).parent)
_LIBRARIES = ("numpy", "timm", "torch")


def code_digest() -> str:
    """Changes with any source or library that a result could depend on. Plots are not cached."""
    digest = hashlib.sha256(repr([*map(version, _LIBRARIES)]).encode())
    for folder in SOURCE_FOLDERS:
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".py", ".cpp", ".h") and path.name != "figures.py":
                digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


@dataclass(frozen=True)
class Cache:
    """Entries are named by the `repr` of their key."""

    folder: Path

    def path(self, key: object, suffix: str) -> Path:
        return self.folder / (hashlib.sha256(repr(key).encode()).hexdigest()[:16] + suffix)

    def json(self, key: object, compute: Callable[[], Any]) -> Any:
        path = self.path(key, ".json")
        if not path.exists():
            text = json.dumps(compute())
            with replacing(path) as file:
                file.write(text.encode())
        return json.loads(path.read_text())

    def arrays(self, key: object, compute: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        path = self.path(key, ".npz")
        if not path.exists():
            arrays = compute()
            with replacing(path) as file:
                np.savez(file, **arrays)
        with np.load(path) as saved:
            return {name: a if a.ndim else a.item() for name, a in saved.items()}
