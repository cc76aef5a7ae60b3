"""The two kinds of encoder, each with the way that it is shown images."""

import copy
from dataclasses import dataclass
from functools import cache
from typing import Any

import timm
import torch
from torch import Tensor, nn

from hod_edge.training import scratch
from hod_edge.training.augment import nudge, to_float


@dataclass(frozen=True)
class FromScratch:
    """An untrained ResNet, on the papers' views. `pixels` are uint8 (n, height, width, 3)."""

    name: str

    def build(self, pixels: Tensor) -> tuple[nn.Module, int]:
        return scratch.resnet(self.name, pixels.shape[1])

    def views(self, pixels: Tensor, indices: Tensor) -> Tensor:
        return scratch.augmented_views(pixels, indices)

    def inputs(self, pixels: Tensor) -> Tensor:
        return to_float(pixels)


@dataclass(frozen=True)
class Pretrained:
    """A timm network at `size` pixels a side, on mild views that never flip an image."""

    name: str
    size: int

    def build(self, pixels: Tensor) -> tuple[nn.Module, int]:
        network, _, _ = _load(self.name, pixels.device)
        return copy.deepcopy(network), network.head_hidden_size

    def views(self, pixels: Tensor, indices: Tensor) -> Tensor:
        with pixels.device:  # where the random numbers are drawn
            return self._prepared(nudge(to_float(pixels[indices])))

    def inputs(self, pixels: Tensor) -> Tensor:
        return self._prepared(to_float(pixels))

    def _prepared(self, images: Tensor) -> Tensor:
        _, mean, std = _load(self.name, images.device)
        images = nn.functional.interpolate((images - mean) / std, self.size, mode="bilinear")
        return images.contiguous(memory_format=torch.channels_last)


@cache
def _load(name: str, device: torch.device) -> tuple[Any, Tensor, Tensor]:
    # Loading draws random weights first, which must not shift the first run's head.
    with torch.random.fork_rng([]):
        network: Any = timm.create_model(name, pretrained=True, num_classes=0)
    mean, std = (
        torch.tensor(network.pretrained_cfg[key], device=device)[:, None, None]
        for key in ("mean", "std")
    )
    return network.to(device, memory_format=torch.channels_last), mean, std
