"""Training what follows a backbone on its cached output, which takes about a second each time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hod_edge.bank.nuisance import compressed, with_nuisance
from hod_edge.data.stack import ImageStack
from hod_edge.model.model import Encoded
from hod_edge.progress import progress_bar
from hod_edge.scoring.outputs import Outputs
from hod_edge.search.selection import spread
from hod_edge.training.augment import float_batches, to_bytes
from hod_edge.training.decoys import DECOYS, FINE_DECOYS, decoy_classes
from hod_edge.training.describer import Describer
from hod_edge.training.design import Design
from hod_edge.training.encoder import Dampen, Standardise, Top
from hod_edge.training.heads import LorentzHead
from hod_edge.training.loop import Recipe, train
from hod_edge.training.losses import contrastive_loss
from hod_edge.training.sampling import Pool
from hod_edge.training.whitening import Whitening

_HIDDEN = 256
# All classes reach this radius, so distances mean the same in each. Further out, a known image
# between two classes would score higher than the novelty coordinate has room to answer.
_MAX_RADIUS = 1.0
_TEMPERATURE = 0.2
_DROPOUT = 0.5
_DAMPED = {"frame": 32, "patches": 64}  # directions
_COPIED = 128  # images, to see where nuisance moves them
_REAL_PAIRS, _DECOY_PAIRS, _UNKNOWN_PAIRS = 26, 38, 8  # in a batch


class PooledImages:
    """A stack's pooled vectors, with those of about `decoys` decoys of the images in `sources`.

    `unknown` holds examples of what should be flagged, if the user has any.
    """

    def __init__(
        self,
        describer: Describer,
        design: Design,
        stack: ImageStack,
        sources: np.ndarray,
        decoys: int,
        unknown: ImageStack | None,
        progress: bool,
    ) -> None:
        self._vectors, self._stack, self._unknown = describer.frames, stack, unknown
        batches = stack.batches(np.arange(len(stack)), "Encoding" if progress else None)
        self._images = torch.cat([*map(self._vectors, batches)])
        self._widths, self._decoys = describer.pooled_widths, []
        kinds = DECOYS + FINE_DECOYS if design.retrains else DECOYS
        for alter in progress_bar(kinds if decoys else (), "Making decoys" if progress else None):
            rows = sources[torch.randperm(len(sources))[: decoys // len(kinds)].numpy()]
            altered = (to_bytes(alter(images)) for images in float_batches(stack, rows))
            self._decoys.append((rows, torch.cat([*map(self._vectors, altered)])))
        self._damped = _DAMPED[design.focus]
        self._moves = self._nuisance_moves(sources[spread(len(sources), _COPIED)], design)
        if unknown is not None:
            batches = unknown.batches(np.arange(len(unknown)))
            self._examples = torch.cat([*map(self._vectors, batches)])

    def standardised(self) -> np.ndarray:
        return Standardise(self._images, self._widths)(self._images).numpy()

    def encoded(self, top: Top) -> Encoded:
        stack = self._stack
        return Encoded(_outputs(top, self._images), stack.labels, stack.names, stack.hashes)

    def outputs(self, top: Top, images: np.ndarray) -> Outputs:
        """Of other `images` than the stack's."""
        return _outputs(top, self._vectors(images))

    def default_top(self, rows: np.ndarray, groups: np.ndarray, dim: int, recipe: Recipe) -> Top:
        """Of pooled vectors, trained on `rows` and their decoys to tell their `groups` apart."""
        standardise, classes = Standardise(self._images[rows], self._widths), _numbered(groups)
        dampen = Dampen(
            standardise(self._images[rows]), self._moves * standardise.scale, self._damped
        )
        body = nn.Sequential(standardise, dampen)
        images, decoys, labels = body(self._images[rows]), [], []
        for kind, (sources, vectors) in enumerate(self._decoys):
            own = np.isin(sources, rows)
            decoys.append(body(vectors[torch.from_numpy(own)]))
            labels.append(decoy_classes(classes[sources[own]], kind, int(classes.max()) + 1))
        pools = [
            Pool(images, classes[rows], _REAL_PAIRS),
            Pool(torch.cat(decoys), torch.cat(labels), _DECOY_PAIRS),
        ]
        if self._unknown is not None:
            kinds = -1 - _numbered(self._unknown.labels)
            pools.append(Pool(body(self._examples), kinds, _UNKNOWN_PAIRS))
        whitening = Whitening(images, _numbered(groups[rows]), torch.cat(decoys))
        return Top(body, _trained_head(pools, dim - 1, recipe), whitening).eval()

    def hod_top(self, rows: np.ndarray, dim: int, recipe: Recipe) -> Top:
        """The paper's loss alone, on the user's classes."""
        standardise = Standardise(self._images[rows], self._widths)
        classes = _numbered(self._stack.labels[rows])
        pool = Pool(standardise(self._images[rows]), classes, _REAL_PAIRS + _DECOY_PAIRS)
        return Top(standardise, _trained_head([pool], dim, recipe)).eval()

    def _nuisance_moves(self, rows: np.ndarray, design: Design) -> Tensor:
        """Where patches lead, the frame's evidence can afford to overlook light and shake too."""
        images = self._stack[rows]
        copies = np.array([compressed(image, 90 + n % 10) for n, image in enumerate(images)])
        if design.focus == "patches":
            rng, light = np.random.default_rng(0), not design.fixed_light
            most = np.arange(len(rows)) % 4 > 0
            copies[most] = with_nuisance(images[most], rng, light=light, shake=True)
        return self._vectors(copies) - self._images[rows]


@torch.no_grad()
def _outputs(top: Top, vectors: Tensor) -> Outputs:
    return Outputs.named(**{name: values.numpy() for name, values in top(vectors).items()})


def _numbered(labels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.unique(labels, return_inverse=True)[1])


def _trained_head(pools: list[Pool], dim: int, recipe: Recipe) -> LorentzHead:
    width = pools[0].features.shape[1]
    head = LorentzHead(width, dim, hidden=_HIDDEN, max_radius=_MAX_RADIUS)
    # On a CPU, fresh random masks would cost as much as the head itself.
    masks = nn.functional.dropout(torch.ones(1024, width), _DROPOUT)

    def draw(_: int) -> Sequence[Tensor]:
        vectors, classes = map(torch.cat, zip(*(pool.draw() for pool in pools), strict=True))
        return vectors * masks[torch.randint(len(masks), classes.shape)], classes

    train(_HeadLoss(head), draw, recipe)
    return head


def head_recipe(steps: int, seed: int) -> Recipe:
    return Recipe(steps, learning_rate=2e-3, warmup=steps // 10, decay=0.2, seed=seed)


class _HeadLoss(nn.Module):
    def __init__(self, head: LorentzHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, vectors: Tensor, classes: Tensor) -> Tensor:
        return contrastive_loss(self.head.distances(self.head(vectors)), classes, _TEMPERATURE)
