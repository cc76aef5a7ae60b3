"""Filling a variant's bank and calibrating it, through the very graph that ships."""

import numpy as np

from hod_edge.backends.encoder import Encode
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.model.model import Encodings, Settings, Variant
from hod_edge.model.probes import probe_images
from hod_edge.scoring.novelty import Novelty
from hod_edge.search.index import rows_within
from hod_edge.search.selection import select_rows


def encode_rows(
    encode: Encode, stack: ImageStack, rows: np.ndarray, progress: str | None = None
) -> Encodings:
    outputs = [encode(images) for images in stack.batches(rows, progress)]
    head, features = map(np.concatenate, zip(*outputs, strict=True))
    return Encodings(head, features, stack.labels[rows], stack.names[rows], stack.hashes[rows])


def encode_probes(encode: Encode, size: int) -> Encodings:
    head, features = encode(probe_images(size))
    blank = np.full(len(head), "")
    return Encodings(head, features, blank, blank, np.zeros(len(head), np.uint64))


def bank_rows(labels: np.ndarray, hashes: np.ndarray, settings: Settings) -> np.ndarray:
    """The positions, among these candidates, that a bank within the model's size limit keeps."""
    rows = select_rows(labels, hashes, rows_within(settings.bank_size, settings.dim))
    if len(rows) < settings.k:
        raise HodError(
            f"k = {settings.k} is above the bank's size, {len(rows)} rows. "
            "Lower k, add images or raise the bank size."
        )
    return rows


def scores_against(
    bank: Encodings, queries: Encodings, novelty: Novelty | None, settings: Settings
) -> np.ndarray:
    index = bank.index(novelty, settings.curvature)
    return index.search(queries.tangents(novelty), settings.k)[0][:, -1]


def calibrated(
    settings: Settings,
    graph: bytes,
    novelty: Novelty | None,
    bank: Encodings,
    calibration: Encodings,
    probes: Encodings,
) -> Variant:
    """The variant whose threshold comes from scoring `calibration` against `bank`."""
    scores = scores_against(bank, calibration, novelty, settings)
    return Variant(graph, novelty, bank, calibration, scores, probes)
