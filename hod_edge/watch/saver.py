"""Saving flagged frames without ever filling the disk."""

import io
import re
import warnings
from collections import deque
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
from PIL import Image

from hod_edge.atomic import replacing
from hod_edge.errors import HodError, HodWarning

_OURS = re.compile(r"flagged-\d{8}T\d{12}Z-\d{8,}\.(jpg|png)")


class FrameSaver:
    """Keeps the newest frames that fit in `limit` bytes. Deletes only files that it named."""

    def __init__(self, folder: Path, limit: float) -> None:
        self._folder, self._limit, self._failing = folder, limit, False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            earlier = sorted(path for path in folder.iterdir() if _OURS.fullmatch(path.name))
            self._files = deque((path.name, path.stat().st_size) for path in earlier)
        except OSError as error:
            raise HodError(f"Cannot save frames in {folder}: {error.strerror}.") from error
        self._bytes = sum(size for _, size in self._files)

    def save(self, image: np.ndarray, frame: int) -> Path | None:
        """Where the RGB `image` went. Failing to save is no reason to stop watching."""
        content = io.BytesIO()
        if image.dtype == np.uint16 and (image == image[..., :1]).all():
            suffix = "png"  # a thermal picture may lie within a few of JPEG's 256 levels
            Image.fromarray(image[..., 0]).save(content, "PNG", compress_level=1)
        else:
            suffix = "jpg"
            image = (image >> 8).astype(np.uint8) if image.dtype == np.uint16 else image
            Image.fromarray(image).save(content, "JPEG", quality=95, subsampling=0)
        name = f"flagged-{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}Z-{frame:08}.{suffix}"
        try:
            self._write(name, content.getvalue())
        except (HodError, OSError) as error:
            if not self._failing:
                warnings.warn(f"Frames are not being saved. {error}", HodWarning, stacklevel=1)
            self._failing = True
            return None
        self._failing = False
        return self._folder / name

    def _write(self, name: str, content: bytes) -> None:
        if len(content) > self._limit:
            raise HodError(f"One takes {len(content) / 1e6:.2g} MB, which is over the limit.")
        while self._bytes + len(content) > self._limit:
            (self._folder / self._files[0][0]).unlink(missing_ok=True)
            self._bytes -= self._files.popleft()[1]
        with replacing(self._folder / name) as file:
            file.write(content)
        self._files.append((name, len(content)))
        self._bytes += len(content)
