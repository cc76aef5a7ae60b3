"""From a trained network to a variant: its banks and threshold, through the graph that ships."""

from dataclasses import replace

import numpy as np

from hod_edge.bank.building import Builder, Fold
from hod_edge.bank.encoding import bulk_encoder, encode_images
from hod_edge.bank.measuring import Measurement
from hod_edge.data.stack import ImageStack
from hod_edge.model.model import Encoded, Variant
from hod_edge.search.index import rows_within
from hod_edge.training.design import Design
from hod_edge.training.export import export_graph
from hod_edge.training.neighbours import choose_k
from hod_edge.training.networks import Trained
from hod_edge.training.options import FitOptions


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
    encode, title = bulk_encoder(graph), "Calibrating" if progress else None
    images = encode_images(encode, stack, np.arange(len(stack)), title)
    fold = Fold(images, trained.training, trained.held)
    if unknown is not None and options.chooses_k:
        builder = _with_best_k(
            builder, fold, encode_images(encode, unknown, np.arange(len(unknown)))
        )
    evidence = trained.evidence or builder.evidence([fold], trained.screening, stack.thumbnails)
    measurement = Measurement(
        graph,
        encode,
        stack,
        builder,
        rows_within(design.effort.patch_bank_size, images.outputs.patches.shape[3]),
        # Only the frame's head learns from unknown examples, so with them it must be heard.
        "both" if design.focus == "patches" and unknown is not None else design.focus,
        judges=options.method == "default",
        fixed_light=design.fixed_light,
        seed=options.seed,
    )
    return measurement.variant(fold, evidence, trained.folds)


def _with_best_k(builder: Builder, fold: Fold, unknown: Encoded) -> Builder:
    head = fold.images.outputs.head
    bank, known = head[builder.bank_rows(fold)], head[fold.held]
    return replace(builder, k=choose_k(bank, known, unknown.outputs.head, builder.curvature)[0])
