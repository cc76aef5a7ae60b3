"""Frames in, verdicts out."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from numbers import Integral
from pathlib import Path

import numpy as np

from hod_edge.backends.backend import open_backend, open_fallback
from hod_edge.cuda.availability import GpuError, warn_of_fallback
from hod_edge.data.stack import map_ahead
from hod_edge.detector.snapshot import Snapshot
from hod_edge.detector.verdict import Verdict
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.decode import Bytes
from hod_edge.frames.device import DeviceArray
from hod_edge.frames.pixels import Frame, Pixels, as_frames, as_pixels, is_array
from hod_edge.model.file import ModelPath, load_model, model_path
from hod_edge.model.model import Model, Variant
from hod_edge.model.store import file_stamp
from hod_edge.scoring.scorer import Judged

_BATCH_PIXELS = 4 * 160 * 160  # larger inputs gain nothing from sharing a pass on a CPU


class Detector:
    """Tells whether a frame is unlike the images that a model was fitted on.

    `path` defaults to $HOD_EDGE_MODEL, else detector.hod in the working folder. A frame is a uint8
    or uint16 array or tensor (H x W, or H x W x 1, 3 or 4), a PIL image, or a file's path or bytes;
    on CUDA, also an array in GPU memory. `channels` is the order of arrays: "bgr" for OpenCV's.
    `threads` fixes the CPU cores for one frame, which otherwise follow the machine's load. Any
    number of threads may share one detector. It pickles as these arguments.
    """

    def __init__(
        self,
        path: ModelPath | None = None,
        *,
        device: str = "auto",
        channels: str = "rgb",
        threads: int | None = None,
    ) -> None:
        if channels not in ("rgb", "bgr"):
            raise HodError(f"channels is 'rgb' or 'bgr', not {channels!r}.")
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise HodError(f"threads is {threads!r}. Pass 1 or more, or None for the default.")
        self.path = model_path(path)
        self._file = self.path.absolute()  # the working folder may change
        self._device, self._channels, self._threads = device, channels, threads
        self._stamp, self._closed = file_stamp(self.path), False
        model = load_model(self.path)
        if model.settings.demo:
            warnings.warn(
                f"{self.path} is a demo model that knows only a few kinds of clothing. "
                "Fit one on your own images with `hod-edge fit DATA`.",
                HodWarning,
                stacklevel=2,
            )
        self._snapshot = Snapshot.of(open_backend(model, device, threads))

    def is_ood(self, frame: Frame) -> bool:
        """Whether `frame` is something that the model was not built for."""
        snapshot, _, judged = self._judge(self._current(), [frame])
        return float(judged.scores[0]) > snapshot.variant.threshold

    def predict(self, frame: Frame) -> Verdict:
        """The verdict with its score, its class or where the unknown is, and a heat map."""
        snapshot, (pixels,), judged = self._judge(self._current(), [frame])
        return snapshot.verdict(pixels, judged, 0)

    def predict_batch(self, frames: Iterable[Frame] | Frame) -> list[Verdict]:
        """A verdict for each frame or crop. They may differ in size and kind."""
        snapshot, verdicts = self._current(), []
        height, width = snapshot.backend.model.preprocessing.shape
        size = max(snapshot.backend.batch, _BATCH_PIXELS // (height * width))
        for batch in _batches(frames, size):
            snapshot, pixels, judged = self._judge(snapshot, batch)
            verdicts += [snapshot.verdict(each, judged, row) for row, each in enumerate(pixels)]
        return verdicts

    def score(self, frames: Iterable[Frame] | Frame) -> np.ndarray:
        """One float32 per frame. Higher always means less familiar."""
        snapshot, scores = self._current(), []
        for batch in _batches(frames, snapshot.backend.batch):
            snapshot, _, judged = self._judge(snapshot, batch)
            scores += judged.scores.tolist()
        return np.array(scores, np.float32)

    def embed(self, frames: Iterable[Frame] | Frame) -> np.ndarray:
        """Tangent vectors at the origin of hyperbolic space, (n, dim) float32."""
        snapshot = self._current()
        model, tangents = snapshot.backend.model, []
        for batch in _batches(frames, snapshot.backend.batch):
            views = [model.preprocessing.view(self.as_pixels(frame)) for frame in batch]
            try:
                outputs = snapshot.backend.encode(views)
            except GpuError as error:
                snapshot = self._fall_back(snapshot, error)
                outputs = snapshot.backend.encode(views)
            tangents += list(snapshot.variant.scorer.embed(outputs))
        return np.array(tangents, np.float32).reshape(-1, model.dim)

    def as_pixels(self, frame: Frame) -> Pixels:
        """The frame checked, decoded if need be, and marked with this detector's channel order."""
        return as_pixels(frame, self._channels == "bgr")

    def reload(self) -> bool:
        """Take up the model file if it has changed, and say whether it had.

        A call in another thread sees the old model or the new one. If this raises, the old stays.
        """
        old, stamp = self._current(), file_stamp(self._file)
        if stamp == self._stamp:
            return False
        self._stamp = stamp  # a file that fails is not read again until it changes again
        model, before = load_model(self._file), old.backend.model
        if _encoder_of(model) != _encoder_of(before):
            self._snapshot = Snapshot.of(open_backend(model, self._device, self._threads))
            return True
        try:
            self._snapshot = Snapshot.of(old.backend.with_model(model), old.hints)
        except GpuError as error:
            backend = open_fallback(model, self._device, self._threads, error)
            self._snapshot = Snapshot.of(backend, old.hints)
            warn_of_fallback(error)
        return True

    @property
    def model(self) -> Model:
        return self._snapshot.backend.model

    @property
    def variant(self) -> Variant:
        return self._snapshot.variant

    @property
    def threshold(self) -> float:
        return self._snapshot.variant.threshold

    @property
    def false_alarm_range(self) -> tuple[float, float]:
        return self._snapshot.calibration.false_alarm_range

    @property
    def device(self) -> str:
        return self._snapshot.backend.device

    @property
    def precision(self) -> str:
        return self._snapshot.backend.precision

    def close(self) -> None:
        """Release any device memory now, rather than when collected."""
        self._closed = True
        self._snapshot.backend.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[Path], "Detector"], tuple[Path]]:
        reopen = partial(
            Detector, device=self._device, channels=self._channels, threads=self._threads
        )
        return reopen, (self._file,)

    def _current(self) -> Snapshot:
        if self._closed:
            raise HodError("This detector is closed. Make a new Detector.")
        return self._snapshot

    def _judge(
        self, snapshot: Snapshot, frames: Sequence[Frame]
    ) -> tuple[Snapshot, list[Pixels], Judged]:
        """With the snapshot that did the judging, which is another if the GPU fails."""
        batch = list(map(self.as_pixels, frames))
        try:
            judged, threshold = snapshot.judge(batch), snapshot.variant.threshold
            for frame, pixels, score in zip(frames, batch, judged.scores.tolist(), strict=True):
                unordered = is_array(frame) or isinstance(pixels.array, DeviceArray)
                snapshot.hints.observe(pixels, unordered, score > threshold, snapshot.flags)
        except GpuError as error:
            return self._judge(self._fall_back(snapshot, error), frames)
        return snapshot, batch, judged

    def _fall_back(self, failed: Snapshot, error: GpuError) -> Snapshot:
        backend = open_fallback(failed.backend.model, self._device, self._threads, error)
        snapshot = Snapshot.of(backend, failed.hints)
        if self._snapshot is failed:  # or another thread has fallen back, or reloaded
            self._snapshot = snapshot
            warn_of_fallback(error)
        return snapshot


def _encoder_of(model: Model) -> tuple[object, ...]:
    return model.graphs, model.preprocessing, model.precision, model.refused


def _batches(frames: Iterable[Frame] | Frame, size: int) -> Iterator[list[Frame]]:
    several = as_frames(frames)
    # Any other iterable may be a camera that refills one buffer, so it is never read ahead.
    at_rest = isinstance(several, list | tuple | np.ndarray | DeviceArray)
    files = str | Path | Bytes
    if isinstance(several, list | tuple) and all(isinstance(frame, files) for frame in several):
        several = map_ahead(as_pixels, several)  # decoding takes longer than judging
    remaining = iter(several)
    while batch := list(islice(remaining, size if at_rest else 1)):
        yield batch
