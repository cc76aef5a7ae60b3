"""A scorer's two searches on the GPU: the frame's k nearest rows, and each cell's nearest."""

import numpy as np

from hod_edge.cuda.memory import Tensor
from hod_edge.cuda.stream import CudaStream
from hod_edge.scoring.patches import CURVATURE
from hod_edge.scoring.scorer import Judged, Nearest, Scorer
from hod_edge.search.index_cuda import FOUND, Clusters, DeviceBank


class CudaScorer:
    """Reads an engine's `outputs` where they lie. Both searches fill `found`, for a single copy."""

    def __init__(self, stream: CudaStream, scorer: Scorer, outputs: dict[str, Tensor]) -> None:
        self._scorer, self._outputs = scorer, outputs
        novelty, patches = scorer.novelty, scorer.patches
        clusters = Clusters(**novelty.packed._asdict(), cap=novelty.cap) if novelty else None
        self._frame_bank = DeviceBank(stream, scorer.bank.tangents, scorer.curvature, clusters)
        self._patch_bank = DeviceBank(stream, patches.tangents, CURVATURE) if patches else None
        self._cells = patches.ignored.size if patches else 0
        self.found = Tensor(FOUND, (scorer.k + self._cells,))

    def enqueue(self) -> None:
        k, outputs, found = self._scorer.k, self._outputs, self.found.address
        features = outputs["features"].address if self._scorer.novelty else 0
        self._frame_bank.enqueue(1, k, outputs["head"].address, features, found)
        if self._patch_bank:
            patches = outputs["patches"].address
            self._patch_bank.enqueue(self._cells, 1, patches, 0, found + k * FOUND.itemsize)

    def split(self, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """n copies of `found` -> the frames' neighbours, (n, k), and the cells', (n, cells)."""
        return found[:, : self._scorer.k], found[:, self._scorer.k :]

    def judged(self, found: np.ndarray) -> Judged:
        (of_frames, of_cells), patches = self.split(found), self._scorer.patches
        nearest = Nearest(of_frames["distance"], of_frames["row"].astype(np.int64))
        distances = of_cells["distance"].reshape(-1, *patches.ignored.shape) if patches else None
        return self._scorer.combine(nearest, distances)
