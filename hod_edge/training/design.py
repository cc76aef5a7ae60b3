"""What a fit chooses from the data: its focus, and with it the backbone and the input's shape."""

import math
from dataclasses import replace
from typing import NamedTuple

from hod_edge.data.sources import Source
from hod_edge.data.survey import region_shape
from hod_edge.frames.resize import Shape
from hod_edge.training.options import EFFORTS, PATCH_EFFORTS, Effort, FitOptions

_FEWEST_PIXELS = 128 * 128  # for patches: a smaller picture shows one thing, and no detail of it
_MOST_ASPECT = 4.0
_RETRAINING = 1.4  # times the steps of a gentle tuning
_LEAST_TUNED_SIZE, _STRIDE = 96, 32
_STEP_OVERHEAD = 2000  # the part of a tuning step's time that no size changes, in pixels an image


class Design(NamedTuple):
    focus: str
    effort: Effort  # with whatever the user has asked for in place of its own
    shape: Shape
    fixed_light: bool
    tunes: bool  # the backbone, if the images turn out to be enough
    retrains: bool = False  # it, in place of a gentle tuning: see confusion.py


def choose_design(source: Source, options: FitOptions) -> Design:
    """Good images of one class ask what is wrong in a frame. Several ask what the frame shows."""
    height, width = region_shape(source, options.region)
    suits_patches = len(source.classes) == 1 and height * width >= _FEWEST_PIXELS
    focus = options.focus or (
        "patches" if suits_patches and options.method == "default" else "frame"
    )
    effort = (PATCH_EFFORTS if focus == "patches" else EFFORTS)[options.effort]
    names = ("backbone", "input_size", "patch_dim", "patch_bank_size")
    asked = {name: value for name in names if (value := getattr(options, name)) is not None}
    effort = replace(effort, **asked)
    shape = (int(effort.input_size),) * 2
    if focus == "patches" and options.input_size is None and height:
        shape = _stretched(effort, width / height)
    # With one class and only decoys to tell it from, tuning does more harm than good.
    tunes = effort.tuning_steps > 0 and len(source.classes) > 1 and options.method == "default"
    return Design(focus, effort, shape, bool(options.fixed_light), tunes)


def retraining(design: Design, source: Source, options: FitOptions) -> Design:
    """Enlarging small pictures more than twice shows nothing new, so that time buys more steps."""
    effort, (height, width) = design.effort, region_shape(source, options.region)
    size = max(math.ceil(2 * (height * width) ** 0.5 / _STRIDE) * _STRIDE, _LEAST_TUNED_SIZE)
    if options.input_size or size > effort.input_size:
        size = int(effort.input_size)
    saving = (effort.input_size**2 + _STEP_OVERHEAD) / (size**2 + _STEP_OVERHEAD)
    effort = replace(
        effort, input_size=size, tuning_steps=round(_RETRAINING * saving * effort.tuning_steps)
    )
    return design._replace(effort=effort, shape=(size, size), retrains=True)


def _stretched(effort: Effort, aspect: float) -> Shape:
    """Whole cells at about this `aspect` ratio, and no more of them than the square has."""
    cell = 14 if "patch14" in effort.backbone else 16
    side = effort.input_size / cell
    rows = round(side / min(max(aspect, 1 / _MOST_ASPECT), _MOST_ASPECT) ** 0.5)
    return rows * cell, int(side**2 / rows) * cell
