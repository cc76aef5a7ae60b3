"""From images to a calibrated model."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from torch import nn

from hod_edge.backends.encoder import CpuEncoder
from hod_edge.bank.clusters import balancing_weight, fit_novelty
from hod_edge.bank.variant import bank_rows, calibrated, encode_probes, encode_rows
from hod_edge.data.sources import Source
from hod_edge.data.stack import ImageStack
from hod_edge.data.survey import survey
from hod_edge.errors import HodError
from hod_edge.model.model import Model, Settings
from hod_edge.search.selection import select_rows
from hod_edge.training.backbones import Backbone
from hod_edge.training.distributed import is_follower
from hod_edge.training.encoder import Encoder
from hod_edge.training.export import export_graph
from hod_edge.training.loop import seeded
from hod_edge.training.neighbours import choose_k
from hod_edge.training.options import EFFORTS, FitOptions
from hod_edge.training.pretrained import default_encoder, hod_encoder
from hod_edge.training.scratch import train_hod
from hod_edge.training.split import Split, split_images


def fit_model(source: Source, options: FitOptions, *, progress: bool) -> Model:
    size = int(options.input_size)
    with seeded(options.seed), ExitStack() as opened:
        preprocessing = survey(source, size, options.region)
        stack = opened.enter_context(ImageStack(source, preprocessing, progress=progress))
        unknown = None
        if options.unknown is not None:
            unknown = opened.enter_context(ImageStack(options.unknown, preprocessing))
            if (both := np.isin(unknown.hashes, stack.hashes)).any():
                raise HodError(
                    f"{unknown.names[both][0]} is among both the known and the unknown images. "
                    "Remove it from one of them."
                )
        split = split_images(stack, options.false_alarm_rate, options.seed)

        if options.preset:
            network, curvature = _from_scratch(stack, split.training, options, progress)
            settings = _settings(options, options.backbone, curvature, source)
        else:
            rows, most = split.training, EFFORTS[options.effort].most_images
            rows = rows[select_rows(stack.labels[rows], stack.hashes[rows], most)]
            split = replace(split, training=rows)
            backbone = Backbone(options.backbone, size)
            if options.method == "hod":
                network = hod_encoder(backbone, stack, rows, options, progress)
            else:
                network = default_encoder(backbone, stack, rows, unknown, options, progress)
            settings = _settings(options, backbone.name, 1.0, source)

        graph = export_graph(network, size)
        return _measure(graph, settings, stack, split, unknown, options.k is None, progress)


def _from_scratch(
    stack: ImageStack, rows: np.ndarray, options: FitOptions, progress: bool
) -> tuple[nn.Module, float]:
    names = ("backbone", "dim", "steps", "seed", "alpha", "sigma", "start", "checkpoint")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    title = "Training" if progress else None
    network, curvature = train_hod(stack[rows], stack.labels[rows], progress=title, **given)
    if is_follower():
        raise SystemExit(0)  # under torchrun, the first process alone goes on to write the model
    return Encoder(network, nn.Identity(), None), curvature


def _settings(options: FitOptions, backbone: str, curvature: float, source: Source) -> Settings:
    left, top, right, bottom = map(float, options.region)
    return Settings(
        dim=int(options.dim),
        method=options.method,
        backbone=backbone,
        input_size=int(options.input_size),
        region=(left, top, right, bottom),
        curvature=curvature,
        k=int(options.neighbours),
        false_alarm_rate=float(options.false_alarm_rate),
        bank_size=int(options.bank_size),
        seed=int(options.seed),
        demo=source.is_sample,
    )


def _measure(
    graph: bytes,
    settings: Settings,
    stack: ImageStack,
    split: Split,
    unknown: ImageStack | None,
    k_is_free: bool,
    progress: bool,
) -> Model:
    """Take the bank, the novelty scale and the threshold from the graph that will ship.

    The hod method chooses k on the `unknown` examples, if there are any and it is free to.
    """
    encode = CpuEncoder(graph)
    training, validation, calibration = (
        encode_rows(encode, stack, rows, "Calibrating" if progress else None)
        for rows in (split.training, split.validation, split.calibration)
    )
    bank = training[bank_rows(training.labels, training.hashes, settings)]
    novelty = None
    if settings.method == "default":
        weight = balancing_weight(bank.head, validation.head, settings.k)
        if unknown is not None:
            weight /= 2  # only the head has learnt from the examples
        novelty = fit_novelty(training.features, training.labels, validation.features, weight)
    elif unknown is not None and k_is_free:
        examples = encode_rows(encode, unknown, np.arange(len(unknown)))
        k, _ = choose_k(bank.head, validation.head, examples.head, settings.curvature)
        settings = replace(settings, k=k)
    probes = encode_probes(encode, settings.input_size)
    variant = calibrated(settings, graph, novelty, bank, calibration, probes)
    return Model(settings, {"fp32": variant}, np.delete(stack.hashes, split.calibration))
