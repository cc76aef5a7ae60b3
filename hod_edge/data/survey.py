"""Measuring, on the training images, how their camera's frames are to be preprocessed."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from hod_edge.data.sources import Sample, Source
from hod_edge.data.stack import map_ahead
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.levels import FULL_RANGE, SENSOR_RANGES, Levels, is_narrow, sparse
from hod_edge.frames.mask import Mask, read_mask, touched_pixels
from hod_edge.frames.pixels import Region
from hod_edge.frames.preprocessing import ASPECT_TOLERANCE, Preprocessing
from hod_edge.frames.resize import Shape

_GLANCE, _SURVEY = 16, 128  # images: enough for the aspect ratio, and enough for levels
_HEADROOM = 0.25  # of the span of the training values, on each side


class _Measures(NamedTuple):
    shape: Shape
    bits: int
    values: tuple[float, float, float] | None  # lowest, median, highest; None if 8-bit or blank

    @property
    def aspect(self) -> float:
        return self.shape[1] / self.shape[0]


def survey(
    source: Source, shape: Shape, region: Region, ignore: Mask | None = None
) -> Preprocessing:
    """From a bounded number of images spread over `source`."""
    marked = None if ignore is None else read_mask(ignore)
    measure = partial(_measure, region=region, marked=marked)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # reading the whole source will give them
        frames = list(_measure_some(source, _GLANCE, measure))
        if any(frame.bits == 16 for frame in frames):
            frames = list(_measure_some(source, _SURVEY, measure))
    values = np.array([frame.values for frame in frames if frame.values])
    levels = _levels(*_range_without_strays(*values.T)) if len(values) else FULL_RANGE
    if is_narrow(levels) and 2 * len(values) < sum(frame.bits == 8 for frame in frames):
        levels = FULL_RANGE
    aspect = _common([frame.aspect for frame in frames])
    ignored = _ignored(marked, frames, region, shape) if marked is not None and frames else None
    return Preprocessing(shape, region, levels, aspect, ignored)


def region_shape(source: Source, region: Region) -> tuple[float, float]:
    """The median height and width of the `region`, in pixels; zeros if no image can be read."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        measure = partial(_measure, region=region, marked=None)
        shapes = [frame.shape for frame in _measure_some(source, _GLANCE, measure)]
    height, width = np.median(shapes or [(0, 0)], axis=0)
    return height * (region[3] - region[1]), width * (region[2] - region[0])


def _ignored(
    marked: np.ndarray, frames: list[_Measures], region: Region, shape: Shape
) -> np.ndarray | None:
    height, width = marked.shape
    alike = [f.shape for f in frames if abs(width / height / f.aspect - 1) <= ASPECT_TOLERANCE]
    if 2 * len(alike) < len(frames):
        other = next(frame.shape for frame in frames if frame.shape not in alike)
        raise HodError(
            f"The mask is {width} x {height}, another aspect ratio than the frames' "
            f"{other[1]} x {other[0]}. Draw it over a whole frame, even if there is a region."
        )
    ignored = touched_pixels(marked, set(alike), region, shape)
    if ignored.all():
        raise HodError(
            "The mask covers all that the model would look at. White marks what to ignore, so "
            "leave the rest black."
        )
    if not ignored.any():
        message = "The mask marks nothing that the model looks at. White marks what to ignore."
        warnings.warn(message, HodWarning, stacklevel=1)
    return ignored if ignored.any() else None


def _measure_some(
    source: Source, count: int, measure: Callable[[Sample], _Measures | None]
) -> Iterator[_Measures]:
    samples = _spread(source, count, for_levels=count == _SURVEY)
    return filter(None, map_ahead(measure, samples))


def _spread(source: Source, count: int, for_levels: bool) -> Iterable[Sample]:
    """About `count` samples, evenly spaced."""
    total, samples = source.count or count, source.samples
    places = np.linspace(0, total - 1, min(count, total)).round().astype(int)
    if isinstance(samples, Sequence):
        return [samples[place] for place in places if place < len(samples)]
    if source.parts:
        edges = np.cumsum([0, *(part.count or 0 for part in source.parts)])
        shares = zip(source.parts, np.diff(places.searchsorted(edges)), strict=True)
        return (
            sample for part, share in shares if share for sample in _spread(part, share, for_levels)
        )
    # A video or an array has one shape and depth: unless levels are sought, one frame tells all.
    first = list(islice(samples, 1))
    if not for_levels or not first or first[0].load().array.itemsize == 1:
        return first * len(places)
    return islice(samples, 0, None, -(-total // count))


def _measure(sample: Sample, region: Region, marked: np.ndarray | None) -> _Measures | None:
    with suppress(HodError):
        pixels = sample.load()
        shape, array = pixels.array.shape[:2], pixels.cropped(region).array
        if array.itemsize == 1:
            return _Measures(shape, 8, None)
        if marked is not None:  # zero counts as no measurement
            array = array * ~touched_pixels(marked, [shape], region, array.shape[:2])[..., None]
        return _Measures(shape, 16, _values(array))
    return None


def _values(array: np.ndarray) -> tuple[float, float, float] | None:
    """The lowest, median and highest value of a frame, with its sensor's defects left out.

    An extreme counts if it fills 3 x 3 pixels or a twentieth of the frame. Hot and dead pixels,
    dead columns and rows of telemetry do neither.
    """
    array = sparse(array, 320)
    # Zero marks borders and missing readings, and 2^n - 1 saturation: neither is a measurement.
    top = int(array.max())
    valid = (array > 0) & (array != top if top >= 255 and not top & (top + 1) else True)
    if not valid.any():
        return None
    low, middle, high = np.percentile(array[valid], [5, 50, 95])
    high = max(high, _eroded(np.where(valid, array, 0)).max(initial=0))
    low = min(low, 65535 - int(_eroded(np.where(valid, ~array, 0)).max(initial=0)))
    return (low, middle, high) if low < high else None


def _eroded(array: np.ndarray) -> np.ndarray:
    """The minimum of each 3 x 3 window."""
    array = np.minimum.reduce([array[:-2], array[1:-1], array[2:]])
    return np.minimum.reduce([array[:, :-2], array[:, 1:-1], array[:, 2:]])


def _range_without_strays(
    lows: np.ndarray, middles: np.ndarray, highs: np.ndarray
) -> tuple[float, float]:
    """A frame is a stray if its median lies more than a span outside the range of nine in ten.

    Of the others, the second most extreme counts: something hot that is seldom in view belongs to
    the range, and one half-garbled frame does not.
    """
    tenth = math.ceil((len(lows) - 2) / 10)
    low, high = np.sort(lows)[tenth], np.sort(highs)[-1 - tenth]
    kept = (2 * low - high <= middles) & (middles <= 2 * high - low)
    second = int(kept.sum() > 2)
    return np.sort(lows[kept])[second], np.sort(highs[kept])[-1 - second]


def _levels(low: float, high: float) -> Levels:
    """The whole range of a sensor if the values fill it, else theirs with room on each side."""
    white = next(white for _, white in SENSOR_RANGES if high <= white)
    if low <= white / 3 <= high - low:
        return 0, white
    room = _HEADROOM * (high - low)
    return max(math.floor(low - room), 0), min(math.ceil(high + room), 65535)


def _common(aspects: list[float]) -> float | None:
    """The aspect ratio of nine frames in ten, if there is one."""
    if not aspects:
        return None
    median = sorted(aspects)[len(aspects) // 2]
    alike = np.abs(np.divide(aspects, median) - 1) <= ASPECT_TOLERANCE
    return median if alike.mean() >= 0.9 else None
