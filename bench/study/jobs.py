"""One piece of work, from images to figures. The cache watches what this module imports."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hod_edge.training.devices import training_device
from hod_edge.training.objectives import Objective
from study.measure import Figures, measure
from study.methods import Setting, Training
from study.networks import FromScratch, Pretrained
from study.splits import Splits
from study.together import train_together

_PIXELS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Job:
    """A run for each of the `settings`. `images` is the digest of their `Splits`."""

    images: str
    network: FromScratch | Pretrained
    training: Training
    settings: tuple[Setting, ...]

    def figures(self, splits: Splits, **options: Any) -> list[Figures]:
        """`options` are those of `train_together`."""
        with _repeatable():
            pixels = torch.as_tensor(splits.images, device=training_device())
            classes = torch.as_tensor(splits.train_labels, device=pixels.device)
            return [
                measure(self.training.method, trained, self._features(trained, pixels), splits)
                for trained in self.train(pixels, classes, **options)
            ]

    def train(self, pixels: Tensor, classes: Tensor, **options: Any) -> list[Objective]:
        build, views = partial(self.network.build, pixels), partial(self.network.views, pixels)
        with _repeatable():
            return train_together(self.training, self.settings, build, views, classes, **options)

    @torch.no_grad()
    def _features(self, trained: Objective, pixels: Tensor) -> Tensor:
        """Without mixed precision, whose noise would cost the most at a large radius."""
        batches = pixels.split(max(_PIXELS_AT_ONCE // pixels.shape[1] ** 2, 1))
        return torch.cat([trained.encoder(self.network.inputs(batch)) for batch in batches])


@contextmanager
def _repeatable() -> Iterator[None]:
    """Sums in a fixed order: one thread, and convolutions that are not chosen by a stopwatch."""
    cudnn = torch.backends.cudnn
    threads, before = torch.get_num_threads(), (cudnn.deterministic, cudnn.benchmark)
    torch.set_num_threads(1)
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        cudnn.deterministic, cudnn.benchmark = before
