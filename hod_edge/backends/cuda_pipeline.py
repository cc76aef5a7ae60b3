"""One frame on the GPU: it goes up, one CUDA graph resizes, encodes and searches both banks."""

from collections.abc import Sequence

import numpy as np

from hod_edge.backends.cuda_scorer import CudaScorer
from hod_edge.backends.engines.engine import Engine
from hod_edge.cuda.memory import Pinned
from hod_edge.cuda.stream import CudaGraph
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.resize_cuda import CudaResize
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.scorer import Judged, Scorer
from hod_edge.search.index_cuda import FOUND

BATCH = 8  # frames in flight: the CPU stages the next ones while the GPU works
_BLANKS = [Pixels(np.full((1, 1, 1), level, np.uint8)) for level in (0, 255)]
_COLOURED = Pixels(probe_images((8, 8))[3])


class Pipeline:
    """A scorer behind an engine and a resize, which other pipelines may share by taking turns.

    Every tensor is zeroed before each frame. A stage that does nothing therefore gives the same
    result as one that writes zeros, and `_is_suspect` knows those results.
    """

    def __init__(self, engine: Engine, resize: CudaResize, scorer: Scorer) -> None:
        self.engine, self.resize = engine, resize
        self._stream = stream = engine.stream
        self.scorer = on_gpu = CudaScorer(stream, scorer, engine.outputs)
        self._tensors = {"found": on_gpu.found, **engine.tensors}
        self._results = Pinned(0).view(np.uint8)

        def frame() -> None:  # with no reference to self, so that no cycle delays freeing
            stream.zero(*engine.tensors.values())
            resize.enqueue()
            engine.enqueue()
            on_gpu.enqueue()

        resize.load(_COLOURED)  # the last frame's memory may be gone
        self.graph = CudaGraph(stream, frame)
        stream.zero(*engine.tensors.values())
        on_gpu.enqueue()
        no_outputs = stream.download(on_gpu.found, np.uint64)
        self._unwritten = np.stack([no_outputs, np.zeros_like(no_outputs)])
        self._blanks = {found.tobytes() for found in self.run(_BLANKS)["found"]}

    def judge(self, frames: Sequence[Pixels]) -> Judged:
        return self.scorer.judged(self.results(frames)["found"])

    def results(self, frames: Sequence[Pixels], *names: str) -> np.ndarray:
        """As `run`, but raises rather than return what only a fault can have given."""
        results = self.run(frames, *names)
        if not np.isfinite(results["found"]["distance"]).all():
            raise HodError("The GPU gave a non-finite value, so there is no verdict.")
        for frame, found in zip(frames, results["found"], strict=True):
            if self._is_suspect(found):  # which a blank frame's rightly is
                coloured, again = self.run([_COLOURED, frame])["found"]
                if self._is_suspect(coloured) or again.tobytes() != found.tobytes():
                    raise HodError("The GPU's result does not depend on the frame.")
        return results

    def _is_suspect(self, found: np.ndarray) -> bool:
        """Whether it is a blank frame's, or the engine or a search has left any part unwritten.

        One cell is enough: a distance of 0 would hide whatever is there.
        """
        return found.tobytes() in self._blanks or (found.view(np.uint64) == self._unwritten).any()

    def run(self, frames: Sequence[Pixels], *names: str) -> np.ndarray:
        """A record for each frame, of what the scorer "found" and the engine's `names`."""
        tensors = {name: self._tensors[name] for name in ("found", *names)}
        results = np.empty(len(frames), [(name, t.dtype) for name, t in tensors.items()])
        if self._results.nbytes < BATCH * results.itemsize:
            self._results = Pinned(BATCH * results.itemsize).view(np.uint8)
        for start in range(0, len(frames), BATCH):
            batch, address = frames[start : start + BATCH], self._results.ctypes.data
            arrived = self._results[: len(batch) * results.itemsize]
            arrived.fill(0)
            try:
                for frame in batch:
                    self.resize.load(frame)
                    self._stream.zero(self.scorer.found)  # here, in case the graph never runs
                    self.graph.launch()
                    for tensor in tensors.values():
                        self._stream.copy(address, tensor.address, tensor.nbytes)
                        address += tensor.nbytes
            finally:
                self.resize.staging.drain()  # even after a bad frame: earlier ones are being read
            results[start : start + BATCH] = arrived.view(results.dtype)
        return results

    def search(self, outputs: Outputs) -> np.ndarray:
        """For checking: what is "found" for each row, as if the engine had given `outputs`."""
        found = []
        for row in range(len(outputs)):
            for name, tensor in self.engine.outputs.items():
                self._stream.upload(getattr(outputs, name)[row], tensor)
            self.scorer.enqueue()
            found.append(self._stream.download(self.scorer.found, FOUND))
        return np.stack(found)

    def outputs(self, results: np.ndarray) -> Outputs:
        return Outputs.named(**{name: results[name].copy() for name in self.engine.outputs})
