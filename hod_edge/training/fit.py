"""From images to a calibrated model."""

from dataclasses import replace

import numpy as np

from hod_edge.images.sources import Data, open_source
from hod_edge.images.stack import ImageStack
from hod_edge.model.parts import Model, Settings, Variant
from hod_edge.runtime.encoder import CpuEncoder
from hod_edge.search.selection import select_rows
from hod_edge.training.backbones import Backbone
from hod_edge.training.export import export_graph
from hod_edge.training.loop import seeded
from hod_edge.training.options import FitOptions
from hod_edge.training.pretrained import train_encoder
from hod_edge.training.split import Split, split_images
from hod_edge.updates.clusters import balancing_weight, fit_novelty
from hod_edge.updates.variant import bank_rows, calibrated, encode_probes, encode_rows

_MOST_TRAINING = 10_000  # images


def fit_model(data: Data, options: FitOptions, *, progress: bool) -> Model:
    source, size = open_source(data), options.input_size
    with seeded(options.seed), ImageStack(source, size, options.region, progress=progress) as stack:
        split = split_images(stack, options.false_alarm_rate, options.seed)
        rows = split.training
        rows = rows[select_rows(stack.labels[rows], stack.hashes[rows], _MOST_TRAINING)]
        split = replace(split, training=rows)

        backbone = Backbone(options.backbone, size)
        settings = _settings(options, backbone.name, curvature=1.0, demo=source.is_sample)
        graph = export_graph(train_encoder(backbone, stack, rows, options, progress), size)
        variant = _measure(graph, settings, stack, split, progress)
        return Model(settings, {"fp32": variant}, np.delete(stack.hashes, split.calibration))


def _settings(options: FitOptions, backbone: str, curvature: float, demo: bool) -> Settings:
    left, top, right, bottom = map(float, options.region)
    return Settings(
        dim=int(options.dim),
        method=options.method,
        backbone=backbone,
        input_size=int(options.input_size),
        region=(left, top, right, bottom),
        curvature=curvature,
        k=int(options.k),
        false_alarm_rate=float(options.false_alarm_rate),
        bank_size=int(options.bank_size),
        seed=int(options.seed),
        demo=demo,
    )


def _measure(
    graph: bytes, settings: Settings, stack: ImageStack, split: Split, progress: bool
) -> Variant:
    """Take the bank, the novelty scale and the threshold from the graph that will ship."""
    encode = CpuEncoder(graph)
    training, validation, calibration = (
        encode_rows(encode, stack, rows, "Calibrating" if progress else None)
        for rows in (split.training, split.validation, split.calibration)
    )
    bank = training[bank_rows(training.labels, training.hashes, settings)]
    novelty = None
    if settings.method == "default":
        weight = balancing_weight(bank.head, validation.head, settings.k)
        novelty = fit_novelty(training.features, training.labels, validation.features, weight)
    probes = encode_probes(encode, settings.input_size)
    return calibrated(settings, graph, novelty, bank, calibration, probes)
