"""The study's methods on the cached features of a frozen pretrained backbone."""

from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from hod_edge.progress import progress_bar
from hod_edge.training.augment import DRAWS_PER_VIEW, augment, to_float
from hod_edge.training.distributed import local_device
from hod_edge.training.loop import seeded
from hod_edge.training.whitening import Whitening
from study.methods import Embedded, Run, embed, encode, train_encoder

INPUT_SIZE = 128
NECK_WIDTH = 256


def pooled_features(backbone: str, images: np.ndarray, *, augmented: bool = False) -> np.ndarray:
    """The unit-length mean of a timm CNN's last feature map, for each image or one view of it."""
    device = local_device()
    with seeded(0):
        network: Any = timm.create_model(backbone, pretrained=True)
        network = network.eval().to(device, memory_format=torch.channels_last)
        mean, std = (
            torch.tensor(network.pretrained_cfg[key], device=device)[:, None, None]
            for key in ("mean", "std")
        )

        def prepare(pixels: Tensor) -> Tensor:
            batch = to_float(pixels.to(device))
            if augmented:
                batch = augment(batch, torch.rand(len(batch), DRAWS_PER_VIEW, device=device))
            batch = (batch - mean) / std
            return nn.functional.interpolate(batch, INPUT_SIZE, mode="bilinear", antialias=True)

        def pool(batch: Tensor) -> Tensor:
            return network.forward_features(batch).float().mean((2, 3))

        batches = progress_bar(torch.as_tensor(images).split(32), "Features")
        features = encode(pool, map(prepare, batches))
    return nn.functional.normalize(features).cpu().numpy()


class FrozenFeatures:
    """Trains a method on cached features, whose first rows are the training images.

    Every method gets the same trainable layer, the neck, in the place of a ResNet. Without it
    NPOS's outlier term, which acts on the encoder, would have nothing to train.
    `second_views` are the features of one augmented copy of each training image.
    """

    def __init__(self, features: np.ndarray, second_views: np.ndarray, labels: np.ndarray) -> None:
        training = features[: len(labels)]
        mean, std = training.mean(0), training.std(0) + 1e-6
        self.inputs = torch.from_numpy((np.concatenate([features, second_views]) - mean) / std)
        self.labels = torch.as_tensor(labels).long()
        self.count, self.width = features.shape
        self.neck_bytes = 4 * (self.width + 1) * NECK_WIDTH  # the standardisation folds into it

    def whitened(self) -> tuple[np.ndarray, int]:
        """What the novelty coordinate of each image is computed from, and that step's bytes."""
        with seeded(0):
            whitening = Whitening(self.inputs[: len(self.labels)], self.labels)
        size = sum(array.nbytes for array in whitening.buffers())
        return whitening(self.inputs[: self.count]).numpy(), size

    def train_and_embed(self, run: Run) -> Embedded:
        offsets = torch.tensor([0, self.count]).repeat(run.batch)

        def neck() -> tuple[nn.Module, int]:
            return nn.Sequential(nn.Linear(self.width, NECK_WIDTH), nn.ReLU()), NECK_WIDTH

        trained = train_encoder(
            run, neck, lambda indices: self.inputs[indices + offsets], self.labels
        )
        return embed(trained, self.inputs[: self.count].split(2048))
