"""From a backbone's feature maps to patch embeddings, by a projection that is solved, not trained.

Of a few hundred channels it keeps the directions in which a defect moves a patch most, relative to
how familiar patches vary. That is Fisher's discriminant, with a milder whitening:

    familiar  = total / tr(total) + (residual + 3 nuisance) / tr(residual)
    whitening = familiar ^ -0.3
    axes      = the strongest eigenvectors of whitening * defects * whitening

Each term is a second moment: of the descriptors, of the step from one to its nearest in other
images, of the step that nuisance causes, and of the direction of the step that a defect causes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hod_edge.bank.nuisance import with_nuisance
from hod_edge.bank.patches import ignored_cells
from hod_edge.data.stack import ImageStack
from hod_edge.search.selection import spread
from hod_edge.training.defects import with_defects
from hod_edge.training.describer import Describer
from hod_edge.training.design import Design
from hod_edge.training.encoder import descriptors

_IMAGES = 128
_QUERIES, _REFERENCES = 3000, 6000  # patches, for the residuals
_DEFECTIVE = 0.04  # of a cell's pixels
_NUISANCE_WEIGHT = 3.0
_WHITENING_POWER, _SHRINKAGE = -0.3, 0.02
_LENGTH_POWER = 0.6  # or the patches with the strongest edges would always be the furthest
_RADIUS = 0.25  # of a typical patch


class PatchHead(nn.Module):
    """`Maps.patch` -> tangents (n, rows, columns, dim), on the grid of the last of them."""

    weight: Tensor
    bias: Tensor

    def __init__(self, projection: Tensor, mean: Tensor, smooth: bool) -> None:
        super().__init__()
        self.smooth = smooth
        self.register_buffer("weight", projection.T[:, :, None, None].contiguous())
        self.register_buffer("bias", -mean @ projection)

    def forward(self, maps: list[Tensor]) -> Tensor:
        projected = functional.conv2d(descriptors(maps, self.smooth), self.weight, self.bias)
        points = projected.permute(0, 2, 3, 1)
        squared_lengths = (points * points).sum(3, keepdim=True) + 1e-12
        return points * (_RADIUS * squared_lengths ** ((_LENGTH_POWER - 1) / 2))


def solve_patch_head(
    describer: Describer, stack: ImageStack, rows: np.ndarray, design: Design, seed: int
) -> PatchHead:
    """From a sample of the images in `rows`."""
    rng, images = np.random.default_rng(seed), stack[rows[spread(len(rows), _IMAGES)]]
    grid, light = describer.grid, not design.fixed_light
    watched = torch.from_numpy(~ignored_cells(stack.preprocessing, grid))

    def describe(some: np.ndarray) -> Tensor:
        return describer.patches(some)[:, watched]

    clean, (defective, changed) = describe(images), with_defects(images, rng)
    shares = functional.adaptive_avg_pool2d(torch.from_numpy(changed).float(), grid)[:, watched]
    mean = clean.mean((0, 1))
    # Each stage has one scale, as in `Standardise`.
    variances = clean.var((0, 1)).split(describer.patch_widths)
    scale = torch.cat([(part.mean() + 1e-12).rsqrt().expand(len(part)) for part in variances])
    nuisance = describe(with_nuisance(images[::2], rng, light=light, shake=False)) - clean[::2]
    defects = (describe(defective) - clean)[shares >= min(_DEFECTIVE, float(shares.max()))]
    projection = scale[:, None] * _discriminant(
        (clean - mean) * scale,
        nuisance * scale,
        functional.normalize(defects * scale, dim=1),
        int(design.effort.patch_dim),
    )
    points = (clean - mean) @ projection
    typical = points.norm(dim=2).median() + 1e-6
    # A rotation changes no distance, and with the widest axes first the search can stop early.
    widest = torch.linalg.eigh(_moment(points)).eigenvectors.flip(1).float()
    return PatchHead(projection @ widest / typical, mean, describer.smooth)


def _discriminant(clean: Tensor, nuisance: Tensor, defects: Tensor, dim: int) -> Tensor:
    """(width, dim), by the formula above. A backbone with fewer channels gives zeros beyond."""
    total, residual = _moment(clean), _moment(_residuals(clean))
    noise = residual + _NUISANCE_WEIGHT * _moment(nuisance)
    variances, axes = torch.linalg.eigh(total / total.trace() + noise / residual.trace())
    whitening = axes * (variances + _SHRINKAGE * variances.mean()) ** _WHITENING_POWER
    _, directions = torch.linalg.eigh(whitening.T @ _moment(defects) @ whitening)
    strongest = (whitening @ directions).flip(1)[:, :dim].float()
    return functional.pad(strongest, (0, dim - strongest.shape[1]))


def _residuals(patches: Tensor) -> Tensor:
    """Of (images, cells, width). Neighbours are sought in other tenths of the images."""
    odd = torch.arange(len(patches)) * min(10, len(patches)) // len(patches) % 2 == 1
    queries, references = patches[odd].flatten(0, 1), patches[~odd].flatten(0, 1)
    queries = queries[torch.randperm(len(queries))[:_QUERIES]]
    references = references[torch.randperm(len(references))[:_REFERENCES]]
    return queries - references[torch.cdist(queries, references).argmin(1)]


def _moment(vectors: Tensor) -> Tensor:
    rows = vectors.reshape(-1, vectors.shape[-1])
    return (rows.T @ rows).double() / len(rows) + 1e-9 * torch.eye(rows.shape[1])
