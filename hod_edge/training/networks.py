"""Training the network that ships, so that every held-out score is from one that has not seen it.

On a frozen backbone a head takes a second to train, so each fifth of the images is scored by its
own, and the one that ships learns them all. A backbone that is trained is trained once, with a
quarter of the images held out. After a gentle tuning they are given back to the head that ships.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from hod_edge.bank.building import Builder, Evidence, Fold, Screening
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.progress import progress_bar
from hod_edge.training.backbones import Backbone, TimmStages, last_mean, pretrained_backbone
from hod_edge.training.describer import Describer
from hod_edge.training.design import Design
from hod_edge.training.encoder import Network, Top, pooled
from hod_edge.training.options import FEWEST_TO_TUNE, FitOptions, growth
from hod_edge.training.patch_head import solve_patch_head
from hod_edge.training.pretrained import PooledImages, head_recipe
from hod_edge.training.screening import SCREENING_DECOYS, screen
from hod_edge.training.split import cross_validation, holdout
from hod_edge.training.tuning import tune_backbone, tuning_for

_MOST_TO_CROSS_VALIDATE = 2000  # images: of more, a quarter is plenty


class Trained(NamedTuple):
    """Rows are those of the stack."""

    network: Network
    builder: Builder
    training: np.ndarray
    held: np.ndarray
    folds: list[np.ndarray]  # the rows that each holds out: `held` alone, or those of `evidence`
    screening: Screening | None
    evidence: Evidence | None = None  # from cross-validation, if nothing is `held` out


def from_pretrained(
    stack: ImageStack,
    unknown: ImageStack | None,
    design: Design,
    options: FitOptions,
    device: torch.device,
    progress: bool,
) -> Trained:
    effort, rate, every = design.effort, options.false_alarm_rate, np.arange(len(stack))
    classes, is_hod = np.unique(stack.labels, return_inverse=True)[1], options.method == "hod"
    if is_hod and not classes.any():
        raise HodError("The hod method contrasts classes, so it needs two. Use the default method.")
    tunes = design.tunes and classes.any() and len(stack) >= FEWEST_TO_TUNE

    backbone = pretrained_backbone(effort.backbone, stack.shape, cut=design.focus == "patches")
    decoys = SCREENING_DECOYS if tunes or is_hod else effort.most_decoys
    describer = Describer(backbone, stack.preprocessing, device)
    vectors = PooledImages(describer, design, stack, every, decoys, unknown, progress)
    groups, screening = screen(vectors, stack, options.seed)
    # Only the head learns from the unknown examples, and a retrained backbone has forgotten much.
    head_leads = unknown is not None or (tunes and design.retrains)
    builder = _builder(groups, 1.0, options, novelty_share=0.5 if head_leads else 1.0)

    def top(rows: np.ndarray) -> Top:
        steps = options.steps or round(effort.head_steps * max(growth(len(rows)), 1))
        if is_hod:
            return vectors.hod_top(rows, options.dim, head_recipe(steps, options.seed))
        return vectors.default_top(rows, groups, options.dim, head_recipe(steps, options.seed))

    if tunes or len(stack) > _MOST_TO_CROSS_VALIDATE or options.chooses_k:
        held, evidence = holdout(stack, groups, rate, options.seed, design.retrains), None
        training, folds = np.setdiff1d(every[~screening.suspects], held), [held]
    else:
        folds = cross_validation(stack, groups, rate)
        evidence = _cross_validated(top, vectors, folds, builder, screening, stack, progress)
        training, held = every[evidence.learnable], every[:0]
    if tunes:
        steps = round(effort.tuning_steps * growth(len(training)))
        targets = torch.from_numpy(classes[training])
        tuning = tuning_for(backbone, len(training), design.retrains)
        tune_backbone(
            backbone, tuning, stack, training, targets, steps, options.seed, device, progress
        )
        describer = Describer(backbone, stack.preprocessing, device)
        vectors = PooledImages(
            describer, design, stack, training, effort.most_decoys, unknown, progress
        )
        if not design.retrains and len(stack) <= _MOST_TO_CROSS_VALIDATE:
            # A held-out block can be all there is of one look, so the head that ships learns it.
            evidence = _cross_validated(top, vectors, folds, builder, screening, stack, False)
            training, held = every[evidence.learnable], every[:0]
    trained_top = top(training)
    patch_head = solve_patch_head(describer, stack, training, design, options.seed)
    network = Network(backbone, pooled, trained_top, patch_head)
    return Trained(network, builder, training, held, folds, screening, evidence)


def from_scratch(
    stack: ImageStack, design: Design, options: FitOptions, device: torch.device, progress: bool
) -> Trained:
    """The paper's recipe, with no pretrained backbone to screen the images by."""
    from hod_edge.training.distributed import is_follower
    from hod_edge.training.scratch import INPUTS, train_hod

    classes = np.unique(stack.labels, return_inverse=True)[1]
    held = holdout(stack, classes, options.false_alarm_rate, options.seed)
    training = np.delete(np.arange(len(stack)), held)
    names = ("backbone", "dim", "steps", "seed", "alpha", "sigma", "start", "checkpoint")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    title = "Training" if progress else None
    body, curvature = train_hod(
        stack[training], stack.labels[training], device=device.type, progress=title, **given
    )
    if is_follower():
        raise SystemExit(0)  # under torchrun, the first process alone goes on to write the model
    builder = _builder(classes, curvature, options)
    encoder, head = body.children()
    _, resnet = encoder.children()
    backbone = Backbone(design.effort.backbone, TimmStages(resnet, INPUTS), stack.shape)
    describer = Describer(backbone, stack.preprocessing, device)
    patch_head = solve_patch_head(describer, stack, training, design, options.seed)
    network = Network(backbone, last_mean, Top(nn.Identity(), head), patch_head)
    return Trained(network, builder, training, held, [held], None)


def _builder(
    groups: np.ndarray, curvature: float, options: FitOptions, novelty_share: float = 1.0
) -> Builder:
    k, size = int(options.neighbours), int(options.bank_size)
    return Builder(groups, k, curvature, size, options.false_alarm_rate, novelty_share)


def _cross_validated(
    top: Callable[[np.ndarray], Top],
    vectors: PooledImages,
    parts: list[np.ndarray],
    builder: Builder,
    screening: Screening,
    stack: ImageStack,
    progress: bool,
) -> Evidence:
    folds = []
    for held in progress_bar(parts, "Cross-validating" if progress else None):
        training = np.setdiff1d(np.flatnonzero(~screening.suspects), held)
        folds.append(Fold(vectors.encoded(top(training)), training, held))
    return builder.evidence(folds, screening, stack.thumbnails)
