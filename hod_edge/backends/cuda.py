"""The CUDA back end. One exists only once it has matched the CPU, and fails only by GpuError."""

import copy
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hod_edge.backends.cuda_check import check_pipeline
from hod_edge.backends.cuda_pipeline import BATCH, Pipeline
from hod_edge.backends.engines.engine import Engine
from hod_edge.backends.engines.loading import best_engine
from hod_edge.backends.engines.precisions import precisions, variant_of
from hod_edge.cuda.availability import UsageError, gpu_errors
from hod_edge.cuda.driver import gpu
from hod_edge.cuda.stream import CudaStream
from hod_edge.errors import HodWarning
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.resize import check_shape
from hod_edge.frames.resize_cuda import CudaResize
from hod_edge.model.model import Model
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.scorer import Judged


class CudaBackend:
    """Threads take turns, since a TensorRT context serves one at a time.

    With a `precision`, no other is tried. Without `build`, a missing engine is a NotBuiltError.
    """

    device = "cuda"
    batch = BATCH
    _pipeline: Pipeline | None

    def __init__(self, model: Model, precision: str | None = None, *, build: bool = True) -> None:
        self._lock, wanted = threading.Lock(), [precision] if precision else precisions(model)
        with gpu_errors(), gpu():
            engine, self.precision, failures = best_engine(model, wanted, CudaStream(), build)
            self.variant = variant_of(self.precision)
            shape, ignored = model.preprocessing.shape, model.preprocessing.ignored
            resize = CudaResize(engine.stream, shape, engine.images, ignored)
            self._start(model, engine, resize)
        if failures:
            warnings.warn(
                f"Running in {self.precision.upper()}, not {wanted[0].upper()}. "
                f"{' '.join(failures.values())} Try again, or settle for this, with "
                "`hod-edge build-engine MODEL --precision ...`.",
                HodWarning,
                stacklevel=2,
            )

    def encode(self, frames: Sequence[Pixels]) -> Outputs:
        with self._turn(frames) as pipeline:
            return pipeline.outputs(pipeline.results(frames, *pipeline.engine.outputs))

    def judge(self, frames: Sequence[Pixels]) -> Judged:
        with self._turn(frames) as pipeline:
            return pipeline.judge(frames)

    def with_model(self, model: Model) -> "CudaBackend":
        with self._turn() as pipeline:
            other = copy.copy(self)
            other._start(model, pipeline.engine, pipeline.resize)
        return other

    def close(self) -> None:
        """The engine goes with the last back end that shares it."""
        if not gpu().forked:  # a child may have inherited the lock, held
            with self._lock:
                self._pipeline = None

    def _start(self, model: Model, engine: Engine, resize: CudaResize) -> None:
        pipeline = Pipeline(engine, resize, model.variants[self.variant].scorer)
        self.tolerance_used = check_pipeline(pipeline, model, self.precision)
        self.model = model
        self._pipeline = pipeline
        if failure := pipeline.graph.failure:
            message = f"No CUDA graph could be captured, so frames will take longer. {failure}"
            warnings.warn(message, HodWarning, stacklevel=2)

    @contextmanager
    def _turn(self, frames: Sequence[Pixels] = ()) -> Iterator[Pipeline]:
        for frame in frames:
            check_shape(frame.array.shape)
        with gpu_errors(), gpu(), self._lock:
            if self._pipeline is None:
                raise UsageError("This detector is closed. Make a new Detector.")
            yield self._pipeline
