"""Changing a model where it lies: one writer at a time, with its earlier files kept beside it."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from hod_edge.atomic import copy_access, remove_drafts, replacing
from hod_edge.errors import HodError
from hod_edge.model.file import ModelPath, load_model, write_model
from hod_edge.model.model import Model

HISTORY_STEPS = 10

FileStamp = tuple[int, int, int] | None


def file_stamp(path: ModelPath) -> FileStamp:
    """Something quick to read that differs once the file has been replaced."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class Editor:
    """The right to replace one model's file, for as long as `editing` holds its lock."""

    def __init__(self, path: ModelPath) -> None:
        self.path = Path(path)

    def load(self) -> Model:
        return load_model(self.path)

    def save(self, model: Model) -> None:
        with replacing(self.path) as file:
            write_model(model, file)
            # Only once the new model is known to fit on the disk may the history move.
            file.flush()
            os.fsync(file.fileno())
            if self.path.exists():
                self._push_history()

    def _push_history(self) -> None:
        slots = _slots(self.path)
        with _copying(self.path, slots[0]):
            # Up to the first free slot, from the far end: a kill leaves a gap, and the order whole.
            free = next((n for n, slot in enumerate(slots) if not slot.exists()), len(slots) - 1)
            for step in range(free, 0, -1):
                slots[step - 1].replace(slots[step])


@contextmanager
def editing(path: ModelPath, *, create: bool = False) -> Iterator[Editor]:
    """Other writers wait, and then start from the result. Readers never wait.

    The system holds the lock, so it does not outlive a writer that is killed.
    """
    from filelock import FileLock  # brings asyncio, which a detector's start-up can do without

    target = Path(path).resolve()
    if not (create or file_stamp(target)):
        load_model(path)  # says what is wrong, before a lock file is left there
    with ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            lock = target.with_name(f".{target.name}.lock")
            lock.touch()  # FileLock would wait for ever on a file that cannot be made
            with suppress(OSError):  # there may be no model yet, and the lock may be another's
                copy_access(target, lock)
                lock.chmod(lock.stat().st_mode | 0o600)
            stack.enter_context(FileLock(lock))
            for suffix in ("", ".previous", ".undone"):
                remove_drafts(target.parent, glob.escape(target.name + suffix))
            yield Editor(path)
        except OSError as error:
            raise HodError(f"Cannot write {path}: {error.strerror}. It is as it was.") from error


def history(path: ModelPath) -> list[Path]:
    """The files that `path` was before its last changes, newest first."""
    return [slot for slot in _slots(path) if file_stamp(slot)]


def undo(path: ModelPath) -> Model:
    """Go back one more step, to the very bytes. The file that this replaces is kept as .undone."""
    target, slots = Path(path).resolve(), _slots(path)
    with editing(path, create=bool(history(path))):
        if not (earlier := history(path)):
            raise HodError(f"There is nothing to undo: {slots[0]} does not exist.")
        try:
            model = load_model(earlier[0])
        except HodError as error:
            raise HodError(f"{error} Or delete it, to undo to the version before.") from error
        if target.exists():
            with _copying(target, Path(f"{target}.undone")):
                copy_access(target, earlier[0])
        earlier[0].replace(target)
        for newer, older in pairwise(slots):
            if older.exists() and not newer.exists():
                older.replace(newer)
    return model


def _slots(path: ModelPath) -> list[Path]:
    first = f"{Path(path).resolve()}.previous"
    return [Path(first), *(Path(f"{first}.{step}") for step in range(2, HISTORY_STEPS + 1))]


@contextmanager
def _copying(source: Path, target: Path) -> Iterator[None]:
    """Copies with the same owner, mode and time. The copy appears only after the block."""
    with source.open("rb") as original, replacing(target) as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        copy_access(source, Path(copy.name))
        status = source.stat()
        os.utime(copy.name, ns=(status.st_atime_ns, status.st_mtime_ns))
        yield
