"""Past alarms on disk: for each, a record, a picture and the frames to teach from."""

import io
import json
import re
import secrets
import threading
import warnings
from collections import defaultdict
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hod_edge.atomic import remove_drafts, replacing
from hod_edge.errors import HodError, HodWarning
from hod_edge.model.store import HISTORY_STEPS

Record = dict[str, Any]  # see docs/serving.md

_RECORD, _PICTURE, _FRAMES = _KINDS = ".json", ".jpg", ".npy"
_OURS = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{6}")
_BLOCK = 4096  # bytes; the least that a file takes
_FOR_FRAMES = 0.8  # of the limit. They are 50 times the size of the rest, so they go first.


class Alarm(NamedTuple):
    record: Record
    picture: bytes  # JPEG
    frames: np.ndarray  # (n, height, width, 3), as the encoder took them


class AlarmLog:
    """Keeps the newest alarms that fit in `limit` bytes. Deletes only files that it named.

    A full disk is no reason to stop watching: `problem` then says why nothing is being saved.
    """

    def __init__(self, folder: Path, limit: float) -> None:
        self.problem: str | None = None
        self._folder, self._limit = folder, limit
        self._records: dict[str, Record] = {}  # by id, oldest first; never changed in place
        self._sizes: dict[str, dict[str, int]] = {kind: {} for kind in _KINDS}
        self._index = threading.Lock()
        # One for each camera, so that none waits while another's alarm is written.
        self._writing: dict[str, threading.Lock] = defaultdict(threading.Lock)
        folder.mkdir(exist_ok=True)
        remove_drafts(folder, "*")
        for key in sorted({path.stem for path in folder.iterdir() if _OURS.fullmatch(path.stem)}):
            try:
                self._note(json.loads(self._path(key, _RECORD).read_bytes()) | {"on": False})
            except (FileNotFoundError, ValueError):  # killed before the record, which comes last
                self._delete(key, *_KINDS)

    def newest(self, count: int) -> list[Record]:
        with self._index:
            return list(self._records.values())[: -count - 1 : -1]

    def __len__(self) -> int:
        return len(self._records)

    def record(self, key: str) -> Record:
        if not (record := self._records.get(key)):
            raise HodError("This alarm is no longer kept.")
        return record

    def has_frames(self, key: str) -> bool:
        return key in self._sizes[_FRAMES]

    def picture(self, key: str) -> bytes:
        try:
            return self._path(self.record(key)["id"], _PICTURE).read_bytes()
        except OSError as error:
            raise HodError(f"This alarm's picture cannot be read: {error.strerror}.") from error

    def load(self, key: str) -> Alarm:
        with self._writing[self.record(key)["camera"]]:
            try:
                return Alarm(self.record(key), self.picture(key), np.load(self._path(key, _FRAMES)))
            except (OSError, ValueError, EOFError) as error:
                raise HodError("This alarm's frames are no longer kept.") from error

    def save(self, alarm: Alarm) -> None:
        """A new alarm or a later view of one. What has been taught from stays as it was."""
        record, frames = alarm.record, io.BytesIO()
        np.save(frames, alarm.frames)
        with self._writing[record["camera"]]:
            earlier = self._records.get(record["id"], {})
            if earlier.get("lesson") and not record.get("lesson"):
                return
            record = record | {key: earlier[key] for key in ("on", "ended") if key in earlier}
            self._write(record, {_PICTURE: alarm.picture, _FRAMES: frames.getvalue()})

    def amend(self, key: str, **changes: object) -> None:
        with suppress(HodError), self._writing[self.record(key)["camera"]]:
            self._write(self.record(key) | changes, {})

    def _write(self, record: Record, files: dict[str, bytes]) -> None:
        try:
            for kind, content in (files | {_RECORD: json.dumps(record).encode()}).items():
                with replacing(self._path(record["id"], kind)) as file:
                    file.write(content)
            self.problem = None
        except HodError as error:
            if not self.problem:
                warnings.warn(f"Alarms are not being saved. {error}", HodWarning, stacklevel=1)
            self.problem = str(error)
        self._note(record)

    def _note(self, record: Record) -> None:
        key, sizes = record["id"], self._sizes
        with self._index:
            self._records[key], sizes[_RECORD][key] = record, _BLOCK
            for kind in _KINDS:
                with suppress(OSError):
                    sizes[kind][key] = -(-self._path(key, kind).stat().st_size // _BLOCK) * _BLOCK
            while sum(sizes[_FRAMES].values()) > _FOR_FRAMES * self._limit:
                self._delete(self._first_to_go(_FRAMES), _FRAMES)
            while sum(sum(own.values()) for own in sizes.values()) > self._limit:
                self._delete(self._first_to_go(_RECORD), *_KINDS)

    def _first_to_go(self, kind: str) -> str:
        """The oldest. The frames of the latest lessons go last, since an undo may need them."""
        taught = [key for key in self._sizes[_FRAMES] if self._records[key].get("lesson")]
        needed = sorted(taught, key=lambda key: self._records[key]["lesson"]["time"])
        return min(self._sizes[kind], key=lambda key: (key in needed[-HISTORY_STEPS:], key))

    def _delete(self, key: str, *kinds: str) -> None:
        for kind in kinds:
            self._sizes[kind].pop(key, None)
            with suppress(OSError):
                self._path(key, kind).unlink()
        if _RECORD in kinds:
            self._records.pop(key, None)

    def _path(self, key: str, kind: str) -> Path:
        return self._folder / (key + kind)


def new_id() -> str:
    """Unique, and in the order of time."""
    return f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(3)}"
