"""An .npz of `images`, and perhaps `labels` and `classes`, read one image at a time."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib import format as npy

from hod_edge.errors import HodError
from hod_edge.frames.decode import check_size


class Npz:
    """`labels` holds each image's class as text, or is None."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            shape: tuple[int, ...] = ()
            if "images" in file:
                with file.zip.open("images.npy") as member:
                    shape = _header(member)[0]
            labels, classes = file.get("labels"), file.get("classes")
        if len(shape) not in (3, 4) or not shape[0]:
            raise HodError(f"{path} needs an array 'images' of shape N x H x W or N x H x W x C.")
        check_size(shape[2], shape[1])
        self.count = shape[0]
        self.labels = None if labels is None else self._named(labels, classes)

    def images(self) -> Iterator[np.ndarray]:
        with self._open() as file, file.zip.open("images.npy") as member:
            (_, *shape), by_columns, dtype = _header(member)
            if by_columns or dtype.hasobject:  # no image lies in one piece
                yield from file["images"]
                return
            for _ in range(self.count):
                content = member.read(math.prod(shape) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(shape)

    def _named(self, labels: np.ndarray, classes: np.ndarray | None) -> list[str]:
        path = self._path
        if labels.shape not in ((self.count,), (self.count, 1)):
            raise HodError(f"{path} has {self.count} images but labels of shape {labels.shape}.")
        if classes is not None and labels.dtype.kind in "iu":
            if labels.min() < 0 or labels.max() >= classes.size:
                raise HodError(f"{path} has labels that are not positions in its array 'classes'.")
            labels = classes.ravel()[labels]
        if labels.dtype.kind == "S":
            labels = np.char.decode(labels, "utf-8", "replace")
        return labels.ravel().astype(str).tolist()

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with self._path.open("rb") as raw, np.lib.npyio.NpzFile(raw) as file:
                yield file
        except (BadZipFile, EOFError, KeyError, OSError, ValueError, zlib.error) as error:
            raise HodError(
                f"Cannot read {self._path} as an .npz of plain arrays: {error}"
            ) from error


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = npy.read_magic(member) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(member)
