"""From images to a calibrated model."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank import strays
from hod_edge.bank.building import Fold
from hod_edge.bank.challenges import ALTERED_SOURCES, make_challenges
from hod_edge.bank.encoding import encode_images
from hod_edge.data.labels import check_teachable
from hod_edge.data.sources import Source
from hod_edge.data.stack import ImageStack
from hod_edge.data.survey import survey
from hod_edge.errors import HodError
from hod_edge.model.model import HeldOut, Model, Settings, Variant
from hod_edge.model.probes import probe_images
from hod_edge.search.selection import spread
from hod_edge.training.export import export_graph
from hod_edge.training.loop import seeded
from hod_edge.training.neighbours import choose_k
from hod_edge.training.networks import Trained, from_pretrained, from_scratch
from hod_edge.training.options import EFFORTS, FitOptions
from hod_edge.training.split import usable_rows


def fit_model(source: Source, options: FitOptions, *, progress: bool) -> Model:
    side = int(options.input_size)
    preprocessing = survey(source, (side, side), options.region, options.ignore)
    with seeded(options.seed), ExitStack() as opened:
        whole = opened.enter_context(ImageStack(source, preprocessing, progress=progress))
        for label in np.unique(whole.labels).tolist():
            check_teachable(label)
        unknown = None
        if options.unknown is not None:
            unknown = opened.enter_context(ImageStack(options.unknown, preprocessing))
            if (both := np.isin(unknown.hashes, whole.hashes)).any():
                raise HodError(
                    f"{unknown.names[both][0]} is among both the known and the unknown images. "
                    "Remove it from one of them."
                )
        left_out, most = (
            strays.blank(whole.thumbnails, whole.labels),
            EFFORTS[options.effort].most_images,
        )
        rows = usable_rows(
            whole, ~left_out, None if options.preset else most, options.false_alarm_rate
        )
        stack = whole.subset(rows)
        if options.preset:
            trained = from_scratch(stack, options, progress)
        else:
            trained = from_pretrained(stack, unknown, options, progress)
        variant, left_out[rows] = _measured(trained, stack, unknown, options, progress)

    settings = Settings(
        method=options.method,
        backbone=trained.backbone,
        false_alarm_rate=float(options.false_alarm_rate),
        bank_size=int(options.bank_size),
        seed=int(options.seed),
        demo=bool(source.is_sample),
    )
    trained_on = np.setdiff1d(whole.hashes[~left_out], stack.hashes[trained.held])
    names = tuple(whole.names[left_out].tolist())
    return Model(settings, preprocessing, {"fp32": variant}, trained_on, names)


def _measured(
    trained: Trained,
    stack: ImageStack,
    unknown: ImageStack | None,
    options: FitOptions,
    progress: bool,
) -> tuple[Variant, np.ndarray]:
    """Everything that is measured through the graph that will ship, and which images are strays."""
    graph, builder = export_graph(trained.network, stack.shape), trained.builder
    encode = CpuEncoder(graph)
    images = encode_images(
        encode, stack, np.arange(len(stack)), "Calibrating" if progress else None
    )
    fold = Fold(images, trained.training, trained.held)
    if unknown is not None and options.chooses_k:
        head, examples = (
            images.outputs.head,
            encode_images(encode, unknown, np.arange(len(unknown))),
        )
        bank, known = head[builder.bank_rows(fold)], head[fold.held]
        k, _ = choose_k(bank, known, examples.outputs.head, builder.curvature)
        builder = replace(builder, k=k)
    evidence = trained.evidence or builder.evidence([fold], trained.screening, stack.thumbnails)
    familiar = stack[fold.training[spread(len(fold.training), ALTERED_SOURCES)]]
    variant = Variant(
        graph,
        builder.scorer(
            fold._replace(training=fold.training[~evidence.strays[fold.training]]), evidence.scale
        ),
        evidence.threshold,
        encode(probe_images(stack.shape)),
        HeldOut(images[evidence.rows], evidence.scores, evidence.weights),
        make_challenges(encode, stack.preprocessing, familiar),
        float(evidence.strays.mean()),
    )
    return variant, evidence.strays
