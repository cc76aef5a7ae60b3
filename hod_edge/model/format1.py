"""Reading format 1, which releases 0.1 to 0.3 wrote. See docs/format.md."""

from dataclasses import replace
from typing import Any

import numpy as np

from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.model.archive import Archive
from hod_edge.model.model import Challenges, Encoded, HeldOut, Model, Settings, Variant
from hod_edge.scoring.novelty import FITTED, Novelty, ball
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.scorer import Bank, Scorer
from hod_edge.statistics.conformal import conformal_threshold


def read(archive: Archive, manifest: dict[str, Any]) -> Model:
    names = ("method", "backbone", "false_alarm_rate", "bank_size", "seed", "demo")
    model = Model(
        Settings(**{name: manifest[name] for name in names}),
        Preprocessing((manifest["input_size"],) * 2, tuple(manifest["region"])),
        {name: _variant(archive, manifest, name) for name in manifest["variants"]},
        archive.read_array("trained_on"),
        last_change="",
    )
    if model.dim != manifest["dim"]:
        raise ValueError(f"dim is {manifest['dim']!r}")
    return model


def _variant(archive: Archive, manifest: dict[str, Any], name: str) -> Variant:
    def encoded(part: str) -> Encoded:
        columns = ("head", "features", "labels", "names", "hashes")
        head, features, *rest = (archive.read_array(f"{name}/{part}/{c}") for c in columns)
        return Encoded(Outputs.named(head, features), *rest)

    numbers = manifest["variants"][name]["novelty"]
    novelty = numbers and _novelty(archive, f"{name}/novelty", numbers)
    rows, probes = encoded("bank"), encoded("probes").outputs
    bank = Bank(rows.outputs.head, rows.labels, rows.names, rows.hashes, np.full(len(rows), FITTED))
    scorer = Scorer(bank, novelty, manifest["curvature"], manifest["k"])
    scores = archive.read_array(f"{name}/scores")
    held_out = HeldOut(encoded("calibration"), scores, np.ones_like(scores))
    return Variant(
        archive.read(f"{name}/encoder.onnx"),
        replace(scorer, bank=replace(bank, tangents=scorer.embed(rows.outputs))),
        conformal_threshold(scores, held_out.weights, manifest["false_alarm_rate"]),
        probes,
        held_out,
        Challenges(probes[:0], rows.labels[:0]),
    )


def _novelty(archive: Archive, folder: str, numbers: dict[str, Any]) -> Novelty:
    """Here a height was ``max(weight * ((distance - centre) / spread - onset), 0)``.

    For the last `added_clusters`, the distance was ``|d @ shape|`` and the height `depth` lower.
    """
    columns = (
        archive.read_array(f"{folder}/{c}") for c in ("labels", "means", "centres", "spreads")
    )
    clusters = [
        ball(str(label), mean, centre + numbers["onset"] * spread, numbers["weight"] / spread)
        for label, mean, centre, spread in zip(*columns, strict=True)
    ]
    shapes = archive.read_array(f"{folder}/shapes") if numbers.get("added_clusters") else ()
    for place, shape in enumerate(shapes, -len(shapes)):
        # With shape = U S V', |d @ shape|^2 = s^2 (|d|^2 - sum (1 - S_i^2 / s^2) (U_i . d)^2).
        directions, gains, _ = np.linalg.svd(shape.astype(float))
        largest, cluster = float(gains[0]), clusters[place]
        shortening = 1 - (gains / largest) ** 2
        clusters[place] = replace(
            cluster,
            axes=(directions * np.sqrt(shortening)).T[shortening > 1e-5].astype(np.float32),
            radius=cluster.radius / largest,
            slope=cluster.slope * largest,
            floor=-numbers.get("depth", 0.0),
        )
    return Novelty(tuple(clusters), numbers["cap"])
