"""`hod_edge.fit`, which imports torch only once it is called with something that can work."""

import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

from hod_edge.bank import strays
from hod_edge.bank.challenges import blind_spots
from hod_edge.data.arrays import Labels
from hod_edge.data.sources import Data, open_source
from hod_edge.detector.detector import Detector
from hod_edge.errors import HodError, HodWarning
from hod_edge.model.file import DEFAULT_PATH, ModelPath, check_output
from hod_edge.model.model import Model
from hod_edge.model.store import editing
from hod_edge.training.options import FitOptions


def fit(
    data: Data,
    dim: int = FitOptions.dim,
    output: ModelPath = DEFAULT_PATH,
    *,
    labels: Labels | None = None,
    channels: str = "rgb",
    progress: bool = True,
    **options: Any,
) -> Detector:
    """Fit a detector on the images in `data`, write it to `output` and open it.

    For frames in memory, `labels` has the class of each, and `channels` is "bgr" for those of
    OpenCV. `options` are those of `FitOptions`, such as `false_alarm_rate` and `seed`. If anything
    fails, a model already at `output` stays as it was.
    """
    if np.ndim(dim):
        raise HodError("The second argument is `dim`. Pass labels by name: labels=...")
    chosen = FitOptions.of(dim=dim, **options)
    fit_file(open_source(data, labels=labels, channels=channels), output, chosen, progress=progress)
    return Detector(output, channels=channels, device="cpu" if chosen.device == "cpu" else "auto")


def fit_file(data: Data, output: ModelPath, options: FitOptions, *, progress: bool) -> Model:
    source = open_source(data)
    check_output(output)
    if not all(map(find_spec, ("torch", "torchvision", "timm", "onnx"))):
        raise HodError('Fitting needs the train extra. In the checkout: pip install -e ".[train]"')
    from hod_edge.training.fit import fit_model

    model = fit_model(source, options, progress=progress)
    strays.warn_of(model.strays)
    _check_both_sides(model, strict=options.is_standard)
    with editing(output, create=True) as editor:
        editor.save(model)
    return model


def _check_both_sides(model: Model, strict: bool) -> None:
    if passing := blind_spots(model.fp32):
        if strict:
            raise HodError(
                f"The model would accept {passing}, so it was not written. The images vary too "
                "much for their number, or many of them are blank or of other scenes. Remove "
                "those, sort the rest into class folders, or add more. --force writes it anyway."
            )
        warnings.warn(f"This model accepts {passing}.", HodWarning, stacklevel=1)
