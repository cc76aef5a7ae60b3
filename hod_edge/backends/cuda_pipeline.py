"""One frame on the GPU: it goes up, one CUDA graph resizes, encodes and searches, k rows return."""

from collections.abc import Sequence

import numpy as np

from hod_edge.backends.engines.engine import Engine
from hod_edge.cuda.memory import Pinned, Tensor
from hod_edge.cuda.stream import CudaGraph
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.resize_cuda import CudaResize
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.scorer import Judged, Nearest, Scorer
from hod_edge.search.index_cuda import FOUND, Clusters, DeviceBank

BATCH = 8  # frames in flight: the CPU stages the next ones while the GPU works
_BLANKS = [Pixels(np.full((1, 1, 1), level, np.uint8)) for level in (0, 255)]
_COLOURED = Pixels(probe_images((8, 8))[3])


class Pipeline:
    """A scorer behind an engine and a resize, which other pipelines may share by taking turns.

    Every tensor is zeroed before each frame. A stage that does nothing therefore gives the same
    result as one that writes zeros. Those results, and a white frame's, are the `_suspects`.
    """

    def __init__(self, engine: Engine, resize: CudaResize, scorer: Scorer) -> None:
        self.engine, self.resize, self._scorer = engine, resize, scorer
        self._stream = stream = engine.stream
        self._found = found = Tensor(FOUND, (scorer.k,))
        self._tensors = {"found": found, **engine.tensors}
        self._results = Pinned(0).view(np.uint8)
        novelty, k = scorer.novelty, scorer.k
        clusters = Clusters(**novelty.packed._asdict(), cap=novelty.cap) if novelty else None
        bank = DeviceBank(stream, scorer.bank.tangents, scorer.curvature, clusters)
        features = engine.outputs["features"].address if novelty else 0

        def search() -> None:
            bank.enqueue(1, k, engine.outputs["head"].address, features, found.address)

        def frame() -> None:  # with no reference to self, so that no cycle delays freeing
            stream.zero(*engine.tensors.values())
            resize.enqueue()
            engine.enqueue()
            search()

        resize.load(_COLOURED)  # the last frame's memory may be gone
        self._search, self.graph = search, CudaGraph(stream, frame)
        stream.zero(*engine.tensors.values())
        search()
        no_outputs = stream.download(found, FOUND)
        results = (*self.run(_BLANKS)["found"], no_outputs)
        self._suspects = {bytes(found.nbytes), *(result.tobytes() for result in results)}

    def judge(self, frames: Sequence[Pixels]) -> Judged:
        patches = self._scorer.patches
        results = self.results(frames, *["patches"] * bool(patches))
        found = results["found"]
        nearest = Nearest(found["distance"], found["row"].astype(np.int64))
        return self._scorer.combine(
            nearest, patches.distances(results["patches"]) if patches else None
        )

    def results(self, frames: Sequence[Pixels], *names: str) -> np.ndarray:
        """As `run`, but raises rather than return what only a fault can have given."""
        results = self.run(frames, *names)
        if not np.isfinite(results["found"]["distance"]).all():
            raise HodError("The GPU gave a non-finite value, so there is no verdict.")
        for frame, found in zip(frames, results["found"], strict=True):
            if found.tobytes() in self._suspects:  # which a blank frame's rightly is
                coloured, again = map(np.ndarray.tobytes, self.run([_COLOURED, frame])["found"])
                if coloured in self._suspects or again != found.tobytes():
                    raise HodError("The GPU's result does not depend on the frame.")
        return results

    def run(self, frames: Sequence[Pixels], *names: str) -> np.ndarray:
        """A record for each frame, of its neighbours, "found", and the engine's tensors `names`."""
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
                    self._stream.zero(self._found)  # outside the graph, in case that never runs
                    self.graph.launch()
                    for tensor in tensors.values():
                        self._stream.copy(address, tensor.address, tensor.nbytes)
                        address += tensor.nbytes
            finally:
                self.resize.staging.drain()  # even after a bad frame: earlier ones are being read
            results[start : start + BATCH] = arrived.view(results.dtype)
        return results

    def search(self, outputs: Outputs) -> np.ndarray:
        """For checking: the neighbours, (n, k) FOUND, as if the engine had given `outputs`."""
        found = []
        for row in range(len(outputs)):
            for name, tensor in self.engine.outputs.items():
                self._stream.upload(getattr(outputs, name)[row], tensor)
            self._search()
            found.append(self._stream.download(self._found, FOUND))
        return np.stack(found)

    def outputs(self, results: np.ndarray) -> Outputs:
        return Outputs.named(**{name: results[name].copy() for name in self.engine.outputs})
