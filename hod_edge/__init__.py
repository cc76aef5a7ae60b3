"""Tells a camera on an edge device when, and where, it sees something it was not built for."""

import os
from pkgutil import extend_path

# A checkout shadows the installed package, which is where the compiled extension lives.
__path__ = extend_path(__path__, __name__)
# Both libraries report on their use unless told otherwise before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

from hod_edge.bank.add import bank_add
from hod_edge.bank.calibrate import calibrate
from hod_edge.bank.guard.guard import Guard
from hod_edge.bank.remove import bank_remove
from hod_edge.bank.threshold import set_threshold
from hod_edge.detector.boxes import Box
from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import Neighbour, Verdict
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.yuv import yuv_frame
from hod_edge.model.store import undo
from hod_edge.search.index import LorentzIndex
from hod_edge.statistics.mahalanobis import (
    OODMetric,
    compute_mahalanobis_distance,
    compute_mean_and_covariance,
)
from hod_edge.training.api import fit
from hod_edge.training.ignore import ignore
from hod_edge.watch.watch import Watch

__all__ = [
    "Box",
    "Detector",
    "Guard",
    "HodError",
    "HodWarning",
    "LorentzIndex",
    "Neighbour",
    "OODMetric",
    "Verdict",
    "Watch",
    "bank_add",
    "bank_remove",
    "calibrate",
    "compute_mahalanobis_distance",
    "compute_mean_and_covariance",
    "fit",
    "ignore",
    "set_threshold",
    "undo",
    "yuv_frame",
]
