"""anomalib's PatchCore and PaDiM: its torch models, image reader and pre-processing, at 256 px."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from anomalib.data.utils import read_image
from anomalib.models import Padim, Patchcore
from anomalib.models.components import KCenterGreedy
from defects import Answer
from harness import wall_clock
from torch import Tensor
from torchvision.transforms.v2.functional import resize, to_dtype

SIZE = 256
CORESET, DEFAULT_CORESET = 0.01, 0.1
TIMED_ROWS = 2560  # the coreset of 250 images
DEFAULT = "PatchCore, WideResNet-50"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
_FEWEST_STEPS = 20
_BLOCK = 512  # rows, which then stay in the cache

_MODELS = {
    "PaDiM, ResNet-18": Padim,
    "PatchCore, MobileNetV3": partial(Patchcore, MOBILENET, layers=(2, 3)),  # strides 8 and 16
    DEFAULT: Patchcore,
}


class BlockwiseGreedy(KCenterGreedy):
    """anomalib's sampler with the same result, less a copy of all the features at every step."""

    min_distances: Tensor | None

    def update_distances(self, cluster_center: Tensor) -> None:
        centre, blocks = self.features[cluster_center], self.features.split(_BLOCK)
        new = torch.cat([torch.linalg.norm(rows - centre, dim=1, keepdim=True) for rows in blocks])
        self.min_distances = new if self.min_distances is None else self.min_distances.minimum(new)


class ClockedGreedy(KCenterGreedy):
    """anomalib's sampler as it is. It notes when each step begins, and stops after a `deadline`."""

    def __init__(self, patches: Tensor, deadline: float) -> None:
        super().__init__(patches, DEFAULT_CORESET)
        self.starts: list[float] = []
        self._deadline = deadline

    def update_distances(self, cluster_center: Tensor) -> None:
        self.starts.append(wall_clock())
        if len(self.starts) > _FEWEST_STEPS and self.starts[-1] > self._deadline:
            raise TimeoutError
        super().update_distances(cluster_center)


class FitTimes(NamedTuple):
    """Every step of the sampler does the same work, so the rest can be projected."""

    seconds: float
    steps_done: int
    steps: int
    step_seconds: float

    @property
    def projected_seconds(self) -> float:
        return self.seconds + (self.steps - self.steps_done) * self.step_seconds


class Peer:
    def __init__(self, name: str, seed: int = 0) -> None:
        torch.manual_seed(seed)
        np.random.seed(seed)  # the sampler's random projection draws from both
        module = _MODELS[name](post_processor=False, evaluator=False, visualizer=False)
        self._model, self._transform = module.model, module.pre_processor.transform
        self._is_patchcore = isinstance(module, Patchcore)

    def fit(self, images: Sequence[Path]) -> None:
        self._embed(images)
        if self._is_patchcore:
            self._model.memory_bank = BlockwiseGreedy(self._patches(), CORESET).sample_coreset()
        else:
            self._model.fit()
        self._model.eval()

    def time_default_fit(self, images: Sequence[Path], most_seconds: float) -> FitTimes:
        start = wall_clock()
        self._embed(images)
        sampler = ClockedGreedy(self._patches(), start + most_seconds)
        with suppress(TimeoutError):
            sampler.sample_coreset()
        seconds, step = wall_clock() - start, float(np.median(np.diff(sampler.starts)))
        return FitTimes(seconds, len(sampler.starts), sampler.coreset_size - 1, step)

    def fill(self, frames: Sequence[np.ndarray], rows: int) -> None:
        """Give PatchCore a bank of `rows` patches: its search takes as long on any."""
        self._model.train()
        for frame in frames:
            self.predict(frame)
        patches = self._patches()
        self._model.memory_bank = patches[torch.linspace(0, len(patches) - 1, rows).long()]
        self._model.eval()

    @property
    def bank_bytes(self) -> int:
        if self._is_patchcore:
            return self._model.memory_bank.nbytes
        return sum(buffer.nbytes for buffer in self._model.gaussian.buffers())

    def answer(self, path: Path) -> Answer:
        found = self._run(read_image(path, as_tensor=True))
        return Answer(float(found.pred_score), found.anomaly_map[0, 0].numpy())

    def predict(self, frame: np.ndarray) -> object:
        """The frame is shrunk as bytes, which is quicker than anomalib's own way, as floats."""
        image = resize(torch.from_numpy(frame).permute(2, 0, 1), [SIZE, SIZE])
        return self._run(to_dtype(image, scale=True))

    def _embed(self, images: Sequence[Path]) -> None:
        self._model.train()
        for path in images:
            self._run(read_image(path, as_tensor=True))

    @torch.inference_mode()
    def _run(self, image: Tensor) -> Any:
        return self._model(self._transform(image[None]).contiguous())  # as its loader gives it

    def _patches(self) -> Tensor:
        patches = torch.vstack(self._model.embedding_store)
        self._model.embedding_store.clear()
        return patches


def pipelines(frames: list[np.ndarray], threads: int) -> dict[str, Callable[[int], object]]:
    """From a frame to PatchCore's score and anomaly map."""
    torch.set_num_threads(threads)

    def pipeline(name: str) -> Callable[[int], object]:
        peer = Peer(name)
        peer.fill(frames, TIMED_ROWS)
        return lambda count: peer.predict(frames[count % len(frames)])

    return {name: pipeline(name) for name in _MODELS if name.startswith("PatchCore")}
