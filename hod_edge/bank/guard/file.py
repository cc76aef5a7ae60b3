"""A guard's file: the container of a model, with members of its own. See docs/guard.md."""

import math
from contextlib import closing, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from hod_edge.addresses import redacted
from hod_edge.atomic import replacing
from hod_edge.bank.guard.fitting import Fitted, only_ball
from hod_edge.bank.guard.process import GaussianProcess
from hod_edge.errors import HodError
from hod_edge.model.archive import Archive
from hod_edge.model.file import DAMAGE, ModelPath
from hod_edge.scoring.scorer import Bank, Scorer
from hod_edge.statistics.conformal import Calibration

_VERSION = 1
_PROCESS = [field.name for field in fields(GaussianProcess)]


def save_guard(guard: Fitted, path: ModelPath) -> None:
    if _is_model(path):
        raise HodError(f"{path} is a detector's model, and would be lost. Choose another path.")
    scorer, calibration = guard.scorer, guard.calibration
    assert scorer.novelty
    (ball,) = scorer.novelty.clusters
    manifest = {
        "guard": _VERSION,
        "threshold": calibration.threshold,
        "false_alarm_rate": calibration.rate,
        "stray_share": calibration.stray_share,
        "k": scorer.k,
        "curvature": scorer.curvature,
        "novelty": {"radius": ball.radius, "slope": ball.slope, "cap": scorer.novelty.cap},
    }
    arrays = {name: getattr(guard.process, name) for name in _PROCESS} | {
        "tangents": scorer.bank.tangents,
        "scores": calibration.scores,
        "weights": calibration.weights,
        "strays": guard.strays,
    }
    with replacing(Path(path)) as file, closing(Archive(file, writing=True)) as archive:
        archive.write_json("manifest", manifest)
        for name, array in arrays.items():
            archive.write_array(name, array)


def load_guard(path: ModelPath) -> Fitted:
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise HodError(f"Cannot open the guard {redacted(path)}: {error.strerror}.") from None
    try:
        with file, closing(Archive(file)) as archive:
            manifest = archive.read_json("manifest")
            if "format" not in manifest and manifest["guard"] <= _VERSION:
                return _read(archive, manifest)
    except DAMAGE as error:
        raise HodError(
            f"{path} is damaged or is not a guard ({error}). Copy it or fit it again."
        ) from error
    if "format" in manifest:
        raise HodError(
            f"{path} is a detector's model, not a guard. Open it with hod_edge.Detector."
        )
    raise HodError(f"{path} is a guard of a later version, {manifest['guard']}. Upgrade hod-edge.")


def _is_model(path: ModelPath) -> bool:
    if Path(path).is_file():
        with suppress(*DAMAGE), Path(path).open("rb") as file, closing(Archive(file)) as archive:
            return "format" in archive.read_json("manifest")
    return False


def _read(archive: Archive, manifest: dict[str, Any]) -> Fitted:
    """Raises an error of `DAMAGE` if the parts could give a wrong verdict or none."""
    arrays = {
        name: archive.read_array(name) for name in (*_PROCESS, "tangents", "scores", "weights")
    }
    (count, width), (rows, dim) = arrays["landmarks"].shape, arrays["tangents"].shape
    shapes = {
        "centre": (width,),
        "spread": (1,),
        "damping": (len(arrays["damping"]), width),
        "head": (count, dim - 1),
        "explained": (count, count),
        "weights": arrays["scores"].shape,
    }
    for name, array in arrays.items():
        sound = array.shape == shapes.get(name, array.shape) and array.dtype.kind == "f"
        if not (sound and array.size and np.isfinite(array).all()):
            raise ValueError(f"{name} is not valid")
    novelty, threshold, rate = (manifest[n] for n in ("novelty", "threshold", "false_alarm_rate"))
    positive = (threshold, rate, 1 - rate, novelty["slope"], novelty["cap"], *arrays["spread"])
    if not (all(0 < value < math.inf for value in positive) and math.isfinite(novelty["radius"])):
        raise ValueError("a setting is not valid")

    process = GaussianProcess(*(arrays[name] for name in _PROCESS))
    nameless = np.full(rows, "")
    bank = Bank(arrays["tangents"], nameless, nameless, *np.zeros((2, rows), int))
    scorer = Scorer(bank, only_ball(**novelty), manifest["curvature"], manifest["k"])
    scorer.score(process(process.centre[None]))  # the search checks its bank, k and curvature
    evidence = arrays["scores"], arrays["weights"], float(manifest["stray_share"])
    calibration = Calibration(threshold, rate, *evidence)
    return Fitted(process, scorer, calibration, archive.read_array("strays"))
