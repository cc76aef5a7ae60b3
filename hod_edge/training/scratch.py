"""Whole ResNets trained from scratch on augmented images: the papers' setting."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import timm
import torch
from torch import Tensor, nn

from hod_edge.errors import HodError
from hod_edge.training.augment import DICE, augment, to_float
from hod_edge.training.checkpoint import Checkpoint
from hod_edge.training.distributed import process_group, shard
from hod_edge.training.heads import LorentzHead
from hod_edge.training.methods import Embedded, Run, embed, fit_run
from hod_edge.training.objectives import Objective

# The slim one has a quarter of the channels and of the pixels, for short runs on a CPU.
RESNETS = ("resnet18", "resnet34", "resnet50", "resnet18-slim")
MAX_DIM = 128
_SMALL_IMAGE = 64  # pixels a side
# Below this a strided layer sees one pixel, and torch's bfloat16 gradient for it is garbage.
_LEAST_IMAGE = 9


class _Centre(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return 4 * images - 2


def resnet(name: str, size: int) -> tuple[nn.Module, int]:
    """An untrained encoder of images in [0, 1], and the width of its features."""
    if name not in RESNETS:
        raise HodError(f"Cannot train {name!r} from scratch. Choose from {', '.join(RESNETS)}.")
    slim = name.endswith("-slim")
    options: dict[str, Any] = {"channels": (16, 32, 64, 128)} if slim else {}
    network: Any = timm.create_model(name.removesuffix("-slim"), num_classes=0, **options)
    if size <= _SMALL_IMAGE:  # the usual CIFAR stem, which keeps the resolution
        network.conv1 = nn.Conv2d(3, 64, 3, stride=2 if slim else 1, padding=1, bias=False)
        network.maxpool = nn.Identity()
    encoder = nn.Sequential(_Centre(), network).to(memory_format=torch.channels_last)
    return encoder, network.num_features


def train_resnet(
    run: Run,
    backbone: str,
    images: np.ndarray,
    labels: np.ndarray,
    *,
    checkpoint: Path | None = None,
    progress: str | None = None,
) -> Objective:
    """Train on a GPU if there is one, and across processes under torchrun."""
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3 or not images.size:
        raise HodError(
            f"Give uint8 images (n, height, width, 3), not {images.dtype} {images.shape}."
        )
    if min(images.shape[1:3]) < _LEAST_IMAGE:
        raise HodError(f"These images are under {_LEAST_IMAGE} pixels a side. Enlarge them.")
    if np.shape(labels) != (len(images),):
        raise HodError(f"Give one label for each of the {len(images)} images.")
    images, classes = np.ascontiguousarray(images), np.unique(labels, return_inverse=True)[1]
    saved = None
    if checkpoint:
        digest = hashlib.sha256(images.data)
        digest.update(classes.data)
        saved = Checkpoint(Path(checkpoint), f"{run} {backbone} {digest.hexdigest()}")

    with process_group() as device, torch.backends.cudnn.flags(enabled=True, benchmark=True):
        pixels = torch.as_tensor(images, device=device)

        def views(rows: Tensor) -> Tensor:
            dice = torch.rand(len(rows), DICE, device=device)
            return augment(to_float(pixels[shard(rows)]), shard(dice))

        build = partial(resnet, backbone, max(images.shape[1:3]))
        targets = torch.as_tensor(classes, device=device)
        return fit_run(run, build, views, targets, progress=progress, checkpoint=saved)


def embed_images(objective: Objective, images: np.ndarray) -> Embedded:
    device = next(objective.parameters()).device
    batches = torch.as_tensor(images).split(256)
    return embed(objective, (to_float(batch.to(device)) for batch in batches))


def train_hod(
    images: np.ndarray,
    labels: np.ndarray,
    *,
    backbone: str = "resnet18",
    dim: int = Run.dim,
    steps: int = Run.steps,
    batch: int = Run.batch,
    alpha: float = 0.0,
    sigma: float = Run.sigma,
    start: int | None = None,
    seed: int = 0,
    checkpoint: Path | None = None,
    progress: str | None = None,
) -> tuple[nn.Module, float]:
    """Train the paper's HOD from scratch. The defaults are its CIFAR recipe, which needs a GPU.

    `images` are uint8 (n, height, width, 3), with one label each from at least two classes.
    `alpha` above 0 (the paper's is 0.1) adds synthetic outliers of spread `sigma` from step `start`
    (a twentieth of the way unless given). With a `checkpoint` file, the same call resumes an
    interrupted run. `progress` titles a progress bar.

    Returns a network on the CPU in eval mode, which maps float (n, 3, height, width) images in
    [0, 1] to tangents (n, dim), and its curvature. Under torchrun every process returns one: keep
    that of the process whose ``RANK`` is 0.
    """
    if dim > MAX_DIM:
        raise HodError(f"The dimension can be at most {MAX_DIM}, not {dim}.")
    method = "hod-synthesis" if alpha else "hod"
    run = Run(method, dim, steps, batch, seed, alpha=alpha, sigma=sigma, start=start)
    trained = train_resnet(run, backbone, images, labels, checkpoint=checkpoint, progress=progress)
    network = nn.Sequential(trained.encoder, trained.head).eval().cpu()
    curvature = cast(LorentzHead, trained.head).curvature().item()
    return network.to(memory_format=torch.contiguous_format), curvature
