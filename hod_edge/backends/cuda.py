"""The CUDA back end: a frame goes up, one graph resizes, encodes and searches, k rows come back."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from hod_edge.backends.cpu import NOT_FINITE
from hod_edge.backends.engines.loading import best_engine
from hod_edge.backends.engines.plans import variant_of
from hod_edge.cuda.driver import gpu
from hod_edge.cuda.memory import Buffer, Pinned
from hod_edge.cuda.stream import Replay, Stream
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.resize_cuda import CudaResize, Staging
from hod_edge.model.model import Model
from hod_edge.search.index_cuda import FOUND, DeviceBank

_BATCH = 8  # frames in flight: the CPU stages the next ones while the GPU works
_BLANK = Pixels(np.zeros((1, 1, 1), np.uint8))


class CudaBackend:
    """Threads take turns, since a TensorRT context serves one at a time."""

    device = "cuda"
    batch = _BATCH

    def __init__(self, model: Model) -> None:
        self._lock = threading.Lock()
        with gpu():
            self._pipeline: _Pipeline | None = _Pipeline(model)
        self.precision = self._pipeline.precision
        self.variant = variant_of(self.precision)

    def encode(self, frames: Sequence[Pixels]) -> tuple[np.ndarray, np.ndarray]:
        with self._turn() as pipeline:
            outputs = pipeline.run(frames, pipeline.engine.head, pipeline.engine.features)
        head, features = (values.view(np.float32) for values in outputs)
        _check_finite(head, features)
        return head, features

    def search(self, frames: Sequence[Pixels]) -> tuple[np.ndarray, np.ndarray]:
        with self._turn() as pipeline:
            found = pipeline.run(frames, pipeline.found)[0].view(FOUND)
        _check_finite(found["distance"])
        return found["distance"], found["row"].astype(np.int64)

    def update(self, model: Model) -> None:
        with self._turn() as pipeline:
            pipeline.use_bank(model)

    def close(self) -> None:
        if not gpu().forked:  # a child may have inherited the lock, held
            with self._lock:
                self._pipeline = None

    @contextmanager
    def _turn(self) -> Iterator["_Pipeline"]:
        with gpu(), self._lock:
            if self._pipeline is None:
                raise HodError("This detector is closed. Make a new Detector.")
            yield self._pipeline


class _Pipeline:
    """Owns everything on the GPU, which goes when this does."""

    def __init__(self, model: Model) -> None:
        self._stream = Stream()
        self.engine, self.precision = best_engine(model, self._stream)
        self._resize = CudaResize(self._stream, model.settings.input_size, self.engine.images)
        self._stagings = [Staging() for _ in range(_BATCH)]
        self.use_bank(model)

    def use_bank(self, model: Model) -> None:
        """If this fails, the bank before stays in use."""
        settings, variant = model.settings, model.variants[variant_of(self.precision)]
        tangents = variant.bank.tangents(variant.novelty)
        bank = DeviceBank(self._stream, tangents, settings.curvature, variant.novelty)
        resize, engine, k = self._resize, self.engine, settings.k
        found = Buffer(k * FOUND.itemsize)
        results = Pinned(_BATCH * max(found.nbytes, engine.head.nbytes + engine.features.nbytes))

        def enqueue() -> None:
            resize.enqueue()
            engine.enqueue()
            bank.enqueue(1, k, engine.head.address, engine.features.address, found.address)

        resize.load(_BLANK, self._stagings[0])  # the last frame's memory may be gone
        self._replay = Replay(self._stream, enqueue)
        self.found, self._results = found, results.view(np.uint8)

    def run(self, frames: Sequence[Pixels], *outputs: Buffer) -> list[np.ndarray]:
        """The bytes that each frame leaves in each of `outputs`, (n, nbytes)."""
        results = [np.empty((len(frames), output.nbytes), np.uint8) for output in outputs]
        for start in range(0, len(frames), _BATCH):
            batch = frames[start : start + _BATCH]
            landed = self._run_batch(batch, outputs).reshape(len(batch), -1)
            for result in results:
                width = result.shape[1]
                result[start : start + _BATCH], landed = landed[:, :width], landed[:, width:]
        return results

    def _run_batch(self, frames: Sequence[Pixels], outputs: Sequence[Buffer]) -> np.ndarray:
        start = end = self._results.ctypes.data
        try:
            for frame, staging in zip(frames, self._stagings, strict=False):
                self._resize.load(frame, staging)
                self._replay()
                for output in outputs:
                    if output.nbytes:
                        self._stream.copy(end, output.address, output.nbytes)
                        end += output.nbytes
        finally:
            self._stream.synchronize()  # even after a bad frame: earlier ones are still being read
        return self._results[: end - start]


def _check_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(values).all() for values in arrays):
        raise HodError(NOT_FINITE)
