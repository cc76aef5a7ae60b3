"""HOD as its paper trains it: a whole ResNet from scratch, on two augmented views of each image."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from hod_edge.errors import HodError
from hod_edge.training.augment import DRAWS_PER_VIEW, augment, to_float
from hod_edge.training.checkpoint import Checkpoint
from hod_edge.training.devices import training_device
from hod_edge.training.distributed import process_group, shard
from hod_edge.training.heads import LorentzHead
from hod_edge.training.loop import Recipe, has_bfloat16, seeded, train
from hod_edge.training.objectives import Contrastive, Objective
from hod_edge.training.synthesis import ContrastiveWithOutliers

# The slim one has a quarter of the channels and of the pixels, for short runs on a CPU.
RESNETS = ("resnet18", "resnet34", "resnet50", "resnet18-slim")
MAX_DIM = 128
STEPS, BATCH, SIGMA = 20_000, 256, 0.01
# The paper gives no head, temperature or initial curvature. Its optimiser settings are those of
# MERU (Desai et al. 2023), so these are too.
TEMPERATURE = 0.07
MAX_RADIUS = 8.0  # the paper has no bound; beyond this one float32 cannot tell neighbours apart
_MEAN, _STD = 0.5, 0.25
INPUTS = {"mean": (_MEAN,) * 3, "std": (_STD,) * 3}
_SMALL_IMAGE = 64  # pixels a side
# Below this a strided layer sees one pixel, and torch's bfloat16 gradient for it is garbage.
_LEAST_IMAGE = 9


def train_hod(
    images: np.ndarray,
    labels: np.ndarray,
    *,
    backbone: str = "resnet18",
    dim: int = MAX_DIM,
    steps: int = STEPS,
    batch: int = BATCH,
    alpha: float = 0.0,
    sigma: float = SIGMA,
    start: int | None = None,
    seed: int = 0,
    device: str = "auto",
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
    _check_settings(dim, steps, batch, alpha, sigma, start)
    check_images(images, labels)
    images, classes = np.ascontiguousarray(images), np.unique(labels, return_inverse=True)[1]
    with seeded(seed):
        encoder, width = resnet(backbone, max(images.shape[1:3]))
        objective = hod_objective(encoder, width, dim, steps, alpha=alpha, sigma=sigma, start=start)

    saved = None
    if checkpoint:
        digest = hashlib.sha256(images.data)
        digest.update(classes.data)
        settings = f"{dim=} {batch=} {alpha=} {sigma=} {start=} {backbone} {digest.hexdigest()}"
        saved = Checkpoint(Path(checkpoint), settings)
    recipe, place = hod_recipe(steps, seed), training_device(device)
    train_on_images(
        objective, images, classes, batch, recipe, place, checkpoint=saved, progress=progress
    )

    network = nn.Sequential(encoder, objective.head).eval().cpu()
    return network.to(memory_format=torch.contiguous_format), objective.head.curvature().item()


def hod_recipe(steps: int, seed: int) -> Recipe:
    return Recipe(steps, "adamw", learning_rate=1e-3, warmup=steps // 50, decay=0.2, seed=seed)


def hod_objective(
    encoder: nn.Module,
    width: int,
    dim: int,
    steps: int,
    *,
    temperature: float = TEMPERATURE,
    alpha: float = 0.0,
    sigma: float = SIGMA,
    start: int | None = None,
) -> Contrastive[LorentzHead]:
    """A linear Lorentz head on `width` features, under Eq. 7, or with `alpha` under Eq. 14."""
    head = LorentzHead(
        width, dim, hidden=0, learn_scale=True, learn_curvature=True, max_radius=MAX_RADIUS
    )
    if not alpha:
        return Contrastive(encoder, head, temperature)
    start = steps // 20 if start is None else start
    return ContrastiveWithOutliers(
        encoder, head, temperature, dim=dim, alpha=alpha, sigma=sigma, start=start
    )


class _Centre(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return (images - _MEAN) / _STD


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


def train_on_images(
    objective: Objective,
    images: np.ndarray,
    classes: np.ndarray,
    batch: int,
    recipe: Recipe,
    device: torch.device,
    **options: Any,
) -> None:
    """Train on `device`, and across processes under torchrun."""
    with process_group(device), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        views = partial(augmented_views, torch.as_tensor(images, device=device))
        targets = torch.as_tensor(classes, device=device)
        recipe = replace(recipe, mixed_precision=has_bfloat16(device))
        train_on_views(objective, views, targets, batch, recipe, **options)


def augmented_views(pixels: Tensor, indices: Tensor) -> Tensor:
    """This process's share of the papers' views, one for each index into the uint8 `pixels`."""
    draws = torch.rand(len(indices), DRAWS_PER_VIEW, device=pixels.device)
    return augment(to_float(pixels[shard(indices)]), shard(draws))


def train_on_views(
    objective: nn.Module,
    views: Callable[[Tensor], Tensor],
    classes: Tensor,
    batch: int,
    recipe: Recipe,
    **options: Any,
) -> None:
    """Train on the device of `classes`, which count from 0. `options` are those of `loop.train`.

    `views` gets the indices of a batch's images, each twice in succession, and returns this
    process's share of the encoder's inputs.
    """
    if not classes.any():
        raise HodError("This method learns by contrasting classes. Give it at least two.")
    device = classes.device

    def draw(step: int) -> Sequence[Any]:
        indices = torch.randint(len(classes), (batch,), device=device).repeat_interleave(2)
        return views(indices), shard(classes[indices]), step

    train(objective.to(device), draw, recipe, **options)


def check_images(images: np.ndarray, labels: np.ndarray) -> None:
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3 or not images.size:
        raise HodError(
            f"Give uint8 images (n, height, width, 3), not {images.dtype} {images.shape}."
        )
    if min(images.shape[1:3]) < _LEAST_IMAGE:
        raise HodError(f"These images are under {_LEAST_IMAGE} pixels a side. Enlarge them.")
    if np.shape(labels) != (len(images),):
        raise HodError(f"Give one label for each of the {len(images)} images.")


def _check_settings(
    dim: int, steps: int, batch: int, alpha: float, sigma: float, start: int | None
) -> None:
    if dim > MAX_DIM:
        raise HodError(f"The dimension can be at most {MAX_DIM}, not {dim}.")
    if min(dim, steps, batch) < 1:
        raise HodError("The dimension, the steps and the batch size must each be at least 1.")
    if not (alpha >= 0 and sigma > 0):
        raise HodError("alpha must be at least 0, and sigma above 0.")
    if start is not None and not 0 <= start < steps:
        raise HodError(f"Synthesis must start within the {steps} steps of training.")
