"""Changing a model where it lies: one writer at a time, and the one before kept beside it."""

import glob
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hod_edge.atomic import remove_drafts, replacing
from hod_edge.errors import HodError
from hod_edge.model.file import ModelPath, load_model, write_model
from hod_edge.model.model import Model


def previous_path(path: ModelPath) -> Path:
    """Where the model that `path` held before its last change is kept."""
    return Path(f"{Path(path).resolve()}.previous")


def file_stamp(path: ModelPath) -> tuple[int, int, int] | None:
    """Something quick to read that differs once the file has been replaced."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def store_model(model: Model, path: ModelPath) -> None:
    """Put `model` in the place of whatever is at `path`."""
    with _only_writer(path):
        _replace(model, path)


def update_model(path: ModelPath, change: Callable[[Model], Model]) -> Model:
    """Replace the model at `path` with `change(model)`, and return that.

    Other writers wait, and then start from the result. Readers never wait. If `change` raises or
    returns its argument, nothing is written.
    """
    if not Path(path).is_file():
        load_model(path)  # says what is wrong, before a lock file is left there
    with _only_writer(path):
        model = load_model(path)
        changed = change(model)
        if changed is not model:
            _replace(changed, path)
        return changed


def undo(path: ModelPath) -> Model:
    """Go back to the model before the last change. Undoing twice makes the change again."""
    previous = previous_path(path)
    if not previous.exists():
        raise HodError(f"There is nothing to undo: {previous} does not exist.")
    with _only_writer(path):
        model = load_model(previous)
        _replace(model, path)
        return model


@contextmanager
def _only_writer(path: ModelPath) -> Iterator[None]:
    """The system holds the lock, so it does not outlive a writer that is killed."""
    from filelock import FileLock  # brings asyncio, which a detector's start-up can do without

    target = Path(path).resolve()
    with ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            lock = target.with_name(f".{target.name}.lock")
            lock.touch()  # FileLock would wait for ever on a file that cannot be made
            stack.enter_context(FileLock(lock))
            for file in (target, previous_path(target)):
                remove_drafts(file.parent, glob.escape(file.name))
        except OSError as error:
            raise HodError(f"Cannot write {path}: {error.strerror}. It is as it was.") from error
        yield


def _replace(model: Model, path: ModelPath) -> None:
    with replacing(Path(path)) as file:
        write_model(model, file)
        # Only once the new model is known to fit on the disk may the older backup go.
        file.flush()
        os.fsync(file.fileno())
        if Path(path).exists():
            with Path(path).open("rb") as current, replacing(previous_path(path)) as backup:
                shutil.copyfileobj(current, backup)
                shutil.copymode(path, backup.name)
