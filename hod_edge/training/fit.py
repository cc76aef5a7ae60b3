"""From images to a calibrated model."""

from contextlib import ExitStack

import numpy as np

from hod_edge.bank import strays
from hod_edge.data.labels import check_teachable
from hod_edge.data.sources import Source
from hod_edge.data.stack import ImageStack
from hod_edge.data.survey import survey
from hod_edge.errors import HodError
from hod_edge.model.model import Model, Settings
from hod_edge.training.confusion import needs_retraining
from hod_edge.training.design import choose_design, retraining
from hod_edge.training.devices import explaining_memory, training_device
from hod_edge.training.loop import seeded
from hod_edge.training.measuring import measured
from hod_edge.training.networks import from_pretrained, from_scratch
from hod_edge.training.options import FitOptions
from hod_edge.training.split import usable_rows


def fit_model(source: Source, options: FitOptions, *, progress: bool) -> Model:
    device, design = training_device(options.device), choose_design(source, options)
    with seeded(options.seed), explaining_memory(), ExitStack() as opened:
        if needs_retraining(source, design, options, device):
            design = retraining(design, source, options)
        preprocessing = survey(source, design.shape, options.region, options.ignore)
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
        left_out = strays.blank(whole.thumbnails, whole.labels)
        most = None if options.preset else design.effort.most_images
        rows = usable_rows(whole, ~left_out, most, options.false_alarm_rate)
        stack = whole.subset(rows)
        if options.preset:
            trained = from_scratch(stack, design, options, device, progress)
        else:
            trained = from_pretrained(stack, unknown, design, options, device, progress)
        variant, left_out[rows] = measured(trained, stack, unknown, design, options, progress)

    settings = Settings(
        method=options.method,
        backbone=trained.network.backbone.name,
        false_alarm_rate=float(options.false_alarm_rate),
        bank_size=int(options.bank_size),
        seed=int(options.seed),
        demo=bool(source.is_sample),
        focus=design.focus,
        fixed_light=design.fixed_light,
    )
    trained_on = np.setdiff1d(whole.hashes[~left_out], stack.hashes[trained.held])
    names = tuple(whole.names[left_out].tolist())
    return Model(settings, preprocessing, {"fp32": variant}, trained_on, names)
