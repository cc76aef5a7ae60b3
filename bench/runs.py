"""A JSON file of finished runs, so that a long benchmark can resume, and processes can share it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from hod_edge.atomic import replacing
from hod_edge.errors import HodError


class Key(NamedTuple):
    detector: str
    options: dict[str, Any]
    set: str
    seed: int


class Run(NamedTuple):
    key: Key
    figures: dict[str, float]
    versions: dict[str, str]  # and the processor


def read_runs(path: Path) -> list[Run]:
    if not path.exists():
        return []
    try:
        return [Run(Key(**run.pop("key")), **run) for run in json.loads(path.read_bytes())]
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise HodError(f"{path} does not hold this benchmark's runs. Name another file.") from error


def save_run(path: Path, run: Run) -> None:
    """Add `run` to what the file holds now, in place of any with the same key."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        runs = [other for other in read_runs(path) if other.key != run.key] + [run]
        lines = (json.dumps(each._asdict() | {"key": each.key._asdict()}) for each in runs)
        with replacing(path) as file:
            file.write(("[\n" + ",\n".join(lines) + "\n]\n").encode())
