"""Frames in, verdicts out."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from hod_edge.backends.backend import Backend, open_backend
from hod_edge.data.labels import UNKNOWN
from hod_edge.data.stack import map_ahead
from hod_edge.detector.gate import Gate
from hod_edge.detector.hints import InputHints
from hod_edge.detector.verdict import Neighbour, Verdict, majority_label
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.device import DeviceArray
from hod_edge.frames.pixels import Frame, Pixels, as_frames, as_pixels
from hod_edge.model.file import ModelPath, load_model, model_path
from hod_edge.model.model import Model
from hod_edge.model.store import file_stamp
from hod_edge.scoring.novelty import tangents


class Detector:
    """Tells whether a frame is unlike the images that a model was fitted on.

    `path` defaults to $HOD_EDGE_MODEL, else detector.hod in the working folder. A frame is a uint8
    or uint16 array (H x W, or H x W x 1, 3 or 4), a PIL image or a file path; on CUDA, also an
    array in GPU memory. `channels` is the order of arrays: "bgr" for OpenCV's. `threads` limits the
    CPU cores used. Any number of threads may share one detector.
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
        self.path = model_path(path)
        self._stamp = file_stamp(self.path)
        self.model = load_model(self.path)
        if self.model.settings.demo:
            warnings.warn(
                f"{self.path} is a demo model that knows only a few kinds of clothing. "
                "Fit one on your own images with `hod-edge fit DATA`.",
                HodWarning,
                stacklevel=2,
            )
        self._hardware, self._gate = (device, threads), Gate()
        self._use(self.model, open_backend(self.model, device, threads))
        self._bgr = channels == "bgr"
        self._hints = InputHints(self.model.preprocessing)

    def _use(self, model: Model, backend: Backend) -> None:
        self.model, self.device, self.precision = model, backend.device, backend.precision
        self._backend: Backend | None = backend
        self._variant = model.variants[backend.variant]
        self._calibration = model.calibration(backend.variant)
        self.threshold = self._calibration.threshold
        self.false_alarm_range = self._calibration.false_alarm_range()

    def reload(self) -> bool:
        """Take up the model file if it has changed, and say whether it had.

        Calls in other threads see the old model or the new one. If this raises, the old one stays.
        """
        stamp = file_stamp(self.path)
        if stamp == self._stamp:
            return False
        self._stamp = stamp  # a file that fails is not read again until it changes again
        model = load_model(self.path)
        backend = self.backend
        if model.graphs != self.model.graphs:
            backend = open_backend(model, *self._hardware)
        with self._gate.alone():
            if backend is self.backend:
                backend.update(model)
            self._use(model, backend)
        return True

    def is_ood(self, frame: Frame) -> bool:
        """Whether `frame` is something that the model was not built for."""
        with self._gate:
            return float(self._search([frame])[0][0, -1]) > self.threshold

    def predict(self, frame: Frame) -> Verdict:
        """The verdict with its score, the class if there is one, and the nearest references."""
        with self._gate:
            (distances,), (rows,) = self._search([frame])
            bank, calibration, threshold = self._variant.bank, self._calibration, self.threshold
        labels, names = bank.labels[rows].tolist(), bank.names[rows].tolist()
        neighbours = tuple(map(Neighbour, labels, names, distances.tolist()))
        score = float(distances[-1])
        is_ood = score > threshold
        return Verdict(
            is_ood=is_ood,
            score=score,
            p_value=float(calibration.p_values(distances[-1])),
            label=UNKNOWN if is_ood else majority_label(neighbours),
            neighbours=neighbours,
            threshold=threshold,
        )

    def score(self, frames: Iterable[Frame] | Frame) -> np.ndarray:
        """One float32 per frame. Higher always means less familiar."""
        scores = [s for batch in self._batches(frames) for s in self._search(batch)[0][:, -1]]
        return np.array(scores, np.float32)

    def embed(self, frames: Iterable[Frame] | Frame) -> np.ndarray:
        """Tangent vectors at the origin of hyperbolic space, (n, dim) float32."""
        batches = (list(map(self._pixels, batch)) for batch in self._batches(frames))
        encoded = map(self.backend.encode, batches)
        rows = [row for outputs in encoded for row in tangents(*outputs, self._variant.novelty)]
        return np.array(rows, np.float32).reshape(-1, self.model.settings.dim)

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            raise HodError("This detector is closed. Make a new Detector.")
        return self._backend

    def close(self) -> None:
        """Release the encoder and any device memory now, rather than when collected."""
        backend, self._backend = self._backend, None
        if backend:
            backend.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pixels(self, frame: Frame) -> Pixels:
        return self.model.preprocessing.view(as_pixels(frame, self._bgr))

    def _batches(self, frames: Iterable[Frame] | Frame) -> Iterator[list[Frame]]:
        several = as_frames(frames)
        # Any other iterable may be a camera that refills one buffer, so it is never read ahead.
        at_rest = isinstance(several, list | tuple | np.ndarray | DeviceArray)
        if isinstance(several, list | tuple) and all(isinstance(f, str | Path) for f in several):
            several = map_ahead(as_pixels, several)  # decoding takes longer than judging
        size, remaining = self.backend.batch if at_rest else 1, iter(several)
        while batch := list(islice(remaining, size)):
            yield batch

    def _search(self, frames: Sequence[Frame]) -> tuple[np.ndarray, np.ndarray]:
        batch = [as_pixels(frame, self._bgr) for frame in frames]
        distances, rows = self.backend.search(list(map(self._pixels, batch)))
        for frame, pixels, score in zip(frames, batch, distances[:, -1], strict=True):
            is_array = isinstance(frame, np.ndarray) or isinstance(pixels.array, DeviceArray)
            self._hints.observe(pixels, is_array, score > self.threshold, self._flags)
        return distances, rows

    def _flags(self, pixels: Pixels) -> bool:
        return bool(self.backend.search([self._pixels(pixels)])[0][0, -1] > self.threshold)
