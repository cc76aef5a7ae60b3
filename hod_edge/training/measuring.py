"""From a trained network to a variant: its banks and threshold, through the graph that ships."""

from dataclasses import replace

import numpy as np

from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank.building import Builder, Fold
from hod_edge.bank.challenges import ALTERED_SOURCES, make_challenges
from hod_edge.bank.encoding import encode_array, encode_images
from hod_edge.bank.fusion import Copies, Fusion
from hod_edge.bank.held_out import tolerant_threshold
from hod_edge.bank.nuisance import with_nuisance
from hod_edge.bank.patches import ignored_cells
from hod_edge.data.stack import ImageStack
from hod_edge.frames.appearance import appearance_of
from hod_edge.model.model import Encoded, HeldOut, Variant
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Encode
from hod_edge.search.index import rows_within
from hod_edge.search.selection import spread
from hod_edge.statistics.dependence import evidence_weights
from hod_edge.training.design import Design
from hod_edge.training.export import export_graph
from hod_edge.training.neighbours import choose_k
from hod_edge.training.networks import Trained
from hod_edge.training.options import FitOptions

_COPIED = 120  # training images that get a copy under nuisance, and as many held-out ones
_CROSS_VALIDATED = 0.75  # the weight of such a score: the folds share most of their training images


def measured(
    trained: Trained,
    stack: ImageStack,
    unknown: ImageStack | None,
    design: Design,
    options: FitOptions,
    progress: bool,
) -> tuple[Variant, np.ndarray]:
    """The variant, and which of the stack's images are strays."""
    graph, builder = export_graph(trained.network, stack.shape), trained.builder
    encode, title = CpuEncoder(graph), "Calibrating" if progress else None
    images = encode_images(encode, stack, np.arange(len(stack)), title)
    fold = Fold(images, trained.training, trained.held)
    if unknown is not None and options.chooses_k:
        builder = _with_best_k(
            builder, fold, encode_images(encode, unknown, np.arange(len(unknown)))
        )
    evidence = trained.evidence or builder.evidence([fold], trained.screening, stack.thumbnails)
    training = fold.training[~evidence.strays[fold.training]]

    patches = images.outputs.patches
    fusion = Fusion(
        patches,
        _copies(encode, stack, (training, fold.held), design, options.seed),
        ignored_cells(stack.preprocessing, (patches.shape[1], patches.shape[2])),
        rows_within(design.effort.patch_bank_size, patches.shape[3]),
        # Only the frame's head learns from unknown examples, so with them it must be heard.
        "both" if design.focus == "patches" and unknown is not None else design.focus,
        judges=options.method == "default",
    )
    frame_scorer = builder.scorer(fold._replace(training=training), evidence.scale)
    scorer, rows, scores, strays = fusion.fused(frame_scorer, evidence, training, trained.folds)

    weights = evidence_weights(scores.images, stack.thumbnails[rows], builder.groups[rows])
    weights *= _CROSS_VALIDATED if trained.evidence else 1
    held_out = HeldOut(images[rows].condensed(scorer), scores.images, weights)
    familiar = stack[training[spread(len(training), ALTERED_SOURCES)]]
    variant = Variant(
        graph,
        scorer,
        tolerant_threshold(held_out, scores.copies, builder.rate),
        encode(probe_images(stack.shape)),
        held_out,
        make_challenges(encode, stack.preprocessing, familiar).condensed(scorer),
        float(strays.mean()),
        scores.copies,
        appearance_of(familiar, stack.preprocessing.ignored),
    )
    return variant, strays


def _with_best_k(builder: Builder, fold: Fold, unknown: Encoded) -> Builder:
    head = fold.images.outputs.head
    bank, known = head[builder.bank_rows(fold)], head[fold.held]
    return replace(builder, k=choose_k(bank, known, unknown.outputs.head, builder.curvature)[0])


def _copies(
    encode: Encode, stack: ImageStack, parts: tuple[np.ndarray, ...], design: Design, seed: int
) -> Copies:
    sources = np.concatenate([rows[spread(len(rows), _COPIED)] for rows in parts])
    rng, light = np.random.default_rng(seed), not design.fixed_light
    copies = with_nuisance(stack[sources], rng, light=light, shake=True)
    return Copies(encode_array(encode, stack.preprocessing.paint(copies)), sources)
