"""A source decoded once and kept on disk, so that memory does not grow with its pixels."""

import copy
import hashlib
import math
import tempfile
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np

from hod_edge.cores import usable_cores
from hod_edge.data.sources import Data, Sample, Source, open_source
from hod_edge.data.thumbnails import thumbnailer
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.decode import OutOfMemoryError
from hod_edge.frames.levels import bulk_range, is_narrow
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.resize import resize
from hod_edge.progress import progress_bar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_ahead(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map` on every core. Unlike an executor's, it holds only a few items at a time."""
    workers = min(usable_cores(), 8)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def load_each(
    source: Source,
    prepare: Callable[[Pixels], _Result],
    unreadable: list[str],
    progress: str | None = None,
) -> Iterator[tuple[int, Sample, _Result]]:
    """Each readable sample, after its position and before its prepared pixels.

    Why the others could not be read is added to `unreadable`, and given in one warning at the end.
    """

    def load(sample: Sample) -> tuple[Sample, _Result | HodError]:
        try:
            return sample, prepare(sample.load())
        except OutOfMemoryError:
            raise
        except HodError as error:
            return sample, error

    loaded = map_ahead(load, source.samples)
    bar = progress_bar(loaded, progress, source.count)
    any_read = False
    for position, (sample, result) in enumerate(bar):
        if isinstance(result, HodError):
            named = sample.name in str(result)
            unreadable.append(str(result) if named else f"{sample.name}: {result}")
        else:
            any_read = True
            yield position, sample, result
    if not any_read:
        raise HodError(" ".join(["No image could be read.", *unreadable[:1]]))
    if unreadable:
        heading = f"Unreadable images left out: {len(unreadable)}."
        warnings.warn("\n  ".join([heading, *unreadable]), HodWarning, stacklevel=3)


def image_hash(image: np.ndarray) -> int:
    """Of the encoder's input before any mask is painted on it. Part of the file format."""
    return int.from_bytes(hashlib.sha256(image.data).digest()[:8], "little")


def _depth(pixels: Pixels) -> str:
    """A 16-bit image is "faint" if its levels leave it dark or nearly flat."""
    if pixels.array.itemsize == 1:
        return "8-bit"
    (black, white), (low, _, high) = pixels.levels, bulk_range(pixels.array)
    if low == high:
        return "blank"
    return "faint" if min(high - black, 4 * (high - low)) <= (white - black) / 4 else "16-bit"


class ImageStack:
    """The distinct images of `data`, preprocessed as the encoder sees them.

    `stack[rows]` is uint8 (len(rows), *shape, 3). `names`, `labels`, `hashes` and `thumbnails`
    have one entry per row. Images that cannot be read are left out, named in a warning and listed
    in `unreadable`; `repeats` counts the exact copies left out.
    """

    def __init__(self, data: Data, preprocessing: Preprocessing, *, progress: bool = False) -> None:
        source = open_source(data)
        self.shape = preprocessing.shape
        self.unreadable: list[str] = []
        self.repeats = 0
        self._thumbnail = thumbnailer(preprocessing.ignored)
        self.preprocessing, self._lock = preprocessing, threading.Lock()
        self._places: list[tuple[int, int, tuple[int, ...], np.dtype]] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        entries: dict[int, tuple[str, str, np.ndarray]] = {}
        depths: dict[str, list[str]] = defaultdict(list)
        first_of: dict[str, str] = {}  # each class's first image, until one of them is read

        def noted(sample: Sample) -> Sample:
            first_of.setdefault(sample.label, sample.name)
            return sample

        source = replace(source, samples=map(noted, source.samples))
        loaded = load_each(source, self._prepare, self.unreadable, "Reading" if progress else None)
        try:
            for _, sample, (stored, digest, thumbnail, depth) in loaded:
                depths[depth].append(sample.name)
                first_of[sample.label] = ""
                if digest in entries:
                    self.repeats += 1
                    continue
                entries[digest] = (sample.name, sample.label, thumbnail)
                self._places.append((self._file.tell(), stored.nbytes, stored.shape, stored.dtype))
                self._file.write(stored.tobytes())
            self._file.flush()
        except OSError as error:
            raise HodError(
                f"Cannot keep the resized images in {tempfile.gettempdir()}: {error.strerror}. "
                "Make room there, or point TMPDIR elsewhere."
            ) from error
        if lost := [label for label, name in first_of.items() if name]:
            self._file.close()
            raise HodError(
                f"No image of the class {lost[0]!r} could be read, such as {first_of[lost[0]]}. "
                "Replace its files, or move them out."
            )
        self._check_depths(depths)
        self.hashes = np.array(list(entries), np.uint64)
        self.names, self.labels, self.thumbnails = map(
            np.array, zip(*entries.values(), strict=True)
        )

    def _prepare(self, pixels: Pixels) -> tuple[np.ndarray, int, np.ndarray, str]:
        pixels = self.preprocessing.view(pixels)
        image = pixels.resized(self.shape)
        # Enlarging again when read is cheaper than storing the enlargement.
        is_smaller = math.prod(pixels.array.shape) * pixels.array.itemsize < image.nbytes
        stored = np.asarray(pixels.array) if is_smaller and not pixels.bgr else image
        return stored, image_hash(image), self._thumbnail(image), _depth(pixels)

    def _check_depths(self, names: dict[str, list[str]]) -> None:
        """8-bit and 16-bit images are comparable only if the latter fill a sensor's range."""
        narrow = is_narrow(self.preprocessing.levels)
        unlike = names["faint"] + names["16-bit"] if narrow else names["faint"]
        if names["8-bit"] and unlike and (narrow or len(unlike) > len(names["16-bit"])):
            self._file.close()
            raise HodError(
                f"The images mix 8-bit pictures, such as {names['8-bit'][0]}, with 16-bit ones "
                f"that use only a part of their range, such as {unlike[0]}. No one scale suits "
                "both. Keep the kind that the camera will give."
            )

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), *self.shape, 3), np.uint8)
        for image, row in zip(images, rows, strict=True):
            offset, length, shape, dtype = self._places[row]
            with self._lock:
                self._file.seek(offset)
                stored = np.frombuffer(self._file.read(length), dtype).reshape(shape)
            resize(stored, self.shape, levels=self.preprocessing.levels, out=image)
        return self.preprocessing.paint(images)

    def subset(self, rows: np.ndarray) -> "ImageStack":
        """Of only these rows. It shares this stack's file, and closes with it."""
        part = copy.copy(self)
        part._places = [self._places[row] for row in rows]
        for column in ("names", "labels", "hashes", "thumbnails"):
            setattr(part, column, getattr(self, column)[rows])
        return part

    def batches(self, rows: np.ndarray, progress: str | None = None) -> Iterator[np.ndarray]:
        """The images of `rows`, a few at a time. `progress` titles a progress bar."""
        with progress_bar(None, progress, len(rows)) as bar:
            for start in range(0, len(rows), 16):
                images = self[rows[start : start + 16]]
                yield images
                bar.update(len(images))

    def __enter__(self) -> "ImageStack":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
