"""What was compiled for this machine, kept in the user's cache folder."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from hod_edge.atomic import remove_drafts, replacing
from hod_edge.errors import HodError, HodWarning


def cache_folder() -> Path:
    if named := os.environ.get("HOD_EDGE_CACHE"):
        return Path(named)
    from platformdirs import user_cache_path  # which a bare test machine can then do without

    return user_cache_path("hod-edge")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class CacheEntry:
    """The file for `key`, which lists everything that its bytes depend on.

    Its name ends in its own checksum, so a damaged file is never read, while a sound one stays in
    the plain form that other tools can open.
    """

    def __init__(self, suffix: str, *key: bytes | str) -> None:
        parts = (_digest(part.encode() if isinstance(part, str) else part) for part in key)
        self._folder, self._suffix = cache_folder(), suffix
        self._stem = _digest("".join(parts).encode())
        self._pattern = f"{self._stem}-*{suffix}"

    def path(self, data: bytes) -> Path:
        return self._folder / f"{self._stem}-{_digest(data)}{self._suffix}"

    def read(self) -> bytes | None:
        with suppress(OSError):
            for path in self._files():
                if self.path(data := path.read_bytes()) == path:
                    return data
        return None

    def write(self, data: bytes) -> None:
        path = self.path(data)
        try:
            with replacing(path) as file:
                file.write(data)
        except HodError as error:
            advice = "Until HOD_EDGE_CACHE names a writable folder, every start builds again."
            warnings.warn(f"{error} {advice}", HodWarning, stacklevel=2)
        else:
            self.remove(but=path)

    def remove(self, but: Path | None = None) -> None:
        with suppress(OSError):
            for path in set(self._files()) - {but}:
                path.unlink()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other process that is making this entry."""
        with ExitStack() as stack:
            with suppress(OSError):  # a folder that cannot be written has nothing to wait for
                self._folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._folder / f".{self._stem}.lock"))
                remove_drafts(self._folder, self._pattern)
            yield

    def _files(self) -> list[Path]:
        return list(self._folder.glob(self._pattern))
