"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hod_edge.errors import HodError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block finishes."""
    target = path.resolve()  # replace what a link points to, not the link
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                if target.exists():
                    copy_access(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave the new name on no data
            draft.replace(target)
            _sync_folder(target.parent)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise HodError(f"Cannot write {path}: {error.strerror}. It is as it was.") from error


def copy_access(source: Path, target: Path) -> None:
    """The mode and, where allowed, the owner: a service must still own what sudo has changed."""
    status = source.stat()
    with suppress(AttributeError, PermissionError):  # Windows has no owners
        os.chown(target, status.st_uid, status.st_gid)
    target.chmod(status.st_mode)


def remove_drafts(folder: Path, pattern: str) -> None:
    """Clear away what killed writers of matching files left. Only for a caller with their lock."""
    for draft in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}.part"):
        draft.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Make a renaming outlast a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
