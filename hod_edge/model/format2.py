"""Reading and writing format 2. Every name here is part of it: see docs/format.md."""

from typing import Any

import numpy as np

from hod_edge.frames.appearance import Appearance
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.model.archive import Archive, NewerFormat
from hod_edge.model.model import Challenges, Encoded, HeldOut, Model, Settings, Variant
from hod_edge.scoring.novelty import Cluster, Novelty
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.patches import PatchScorer
from hod_edge.scoring.scorer import Bank, Scorer

_SETTINGS = (
    "method",
    "backbone",
    "false_alarm_rate",
    "bank_size",
    "seed",
    "demo",
    "focus",
    "fixed_light",
)
_PATCH = ("offset", "weight", "onset")
_APPEARANCE = ("contrast", "sharpness", "textured", "backdrop")
_OUTPUTS = ("head", "features", "patches")
_CLUSTER = ("label", "radius", "slope", "floor", "addition")


def write(archive: Archive, model: Model) -> None:
    preprocessing = model.preprocessing
    manifest = {
        "format": 2,
        "settings": {name: getattr(model.settings, name) for name in _SETTINGS},
        "preprocessing": {
            "shape": preprocessing.shape,
            "region": preprocessing.region,
            "levels": preprocessing.levels,
            "aspect": preprocessing.aspect,
            "ignored": preprocessing.ignored is not None,
        },
        "precision": {"chosen": model.precision, "refused": model.refused},
        "threshold_by_hand": model.threshold_by_hand,
        "variants": {
            name: {
                "threshold": v.threshold,
                "stray_share": v.stray_share,
                "banks": _describe_banks(v.scorer),
                "appearance": v.appearance and _describe_appearance(v.appearance),
            }
            for name, v in model.variants.items()
        },
    }
    archive.write_json("manifest", manifest)
    if preprocessing.ignored is not None:
        archive.write_array("ignored", np.packbits(preprocessing.ignored, axis=1))
    for name, variant in model.variants.items():
        _write_variant(archive, name, variant)
    archive.write_json("updates/last", {"change": model.last_change, "strays": model.strays})
    archive.write_array("updates/trained_on", model.trained_on)


def read(archive: Archive, manifest: dict[str, Any]) -> Model:
    last = archive.read_json("updates/last")
    return Model(
        Settings(**{name: manifest["settings"][name] for name in _SETTINGS}),
        _read_preprocessing(archive, manifest["preprocessing"]),
        {name: _read_variant(archive, name, v) for name, v in manifest["variants"].items()},
        archive.read_array("updates/trained_on"),
        tuple(last["strays"]),
        last["change"],
        manifest["precision"]["chosen"],
        dict(manifest["precision"]["refused"]),
        manifest["threshold_by_hand"],
    )


def _read_preprocessing(archive: Archive, steps: dict[str, Any]) -> Preprocessing:
    _refuse_unknown(steps, "shape", "region", "levels", "aspect", "ignored")
    shape, ignored = tuple(steps["shape"]), None
    if steps["ignored"]:
        ignored = np.unpackbits(archive.read_array("ignored"), axis=1)[:, : shape[1]].astype(bool)
    region, levels = tuple(steps["region"]), tuple(steps["levels"])
    return Preprocessing(shape, region, levels, steps["aspect"], ignored)


def _refuse_unknown(entries: dict[str, Any], *known: str) -> None:
    """A bank or a mask that this release passed over would change verdicts without a word."""
    if unknown := entries.keys() - known:
        raise NewerFormat(f"a model's {min(unknown)!r}")


def _describe_banks(scorer: Scorer) -> dict[str, Any]:
    novelty = scorer.novelty and {
        "cap": scorer.novelty.cap,
        "clusters": [
            {name: getattr(cluster, name) for name in _CLUSTER} | {"axes": len(cluster.axes)}
            for cluster in scorer.novelty.clusters
        ],
    }
    return {
        "frame": {"curvature": scorer.curvature, "k": scorer.k, "novelty": novelty},
        "patch": scorer.patches and {name: getattr(scorer.patches, name) for name in _PATCH},
    }


def _describe_appearance(appearance: Appearance) -> dict[str, Any]:
    layout = None if appearance.layout is None else appearance.layout.tolist()
    return {name: getattr(appearance, name) for name in _APPEARANCE} | {"layout": layout}


def _read_appearance(entry: dict[str, Any]) -> Appearance:
    layout = None if entry["layout"] is None else np.array(entry["layout"], np.float32)
    return Appearance(**{name: entry[name] for name in _APPEARANCE}, layout=layout)


def _write_variant(archive: Archive, name: str, variant: Variant) -> None:
    bank, novelty, held_out = variant.scorer.bank, variant.scorer.novelty, variant.held_out
    archive.write(f"{name}/encoder.onnx", variant.graph)
    arrays = {
        f"{name}/frame/tangents": bank.tangents,
        f"{name}/calibration/scores": held_out.scores,
        f"{name}/calibration/weights": held_out.weights,
        f"{name}/calibration/nuisance": variant.nuisance,
        f"updates/{name}/frame/hashes": bank.hashes,
        f"updates/{name}/frame/additions": bank.additions,
        f"updates/{name}/held_out/hashes": held_out.images.hashes,
    }
    if novelty:
        arrays[f"{name}/frame/means"] = novelty.packed.means
        arrays[f"{name}/frame/axes"] = novelty.packed.axes
    for folder, outputs in (
        (f"{name}/probes", variant.probes),
        (f"updates/{name}/held_out", held_out.images.outputs),
        (f"updates/{name}/challenges", variant.challenges.outputs),
    ):
        arrays |= {f"{folder}/{output}": getattr(outputs, output) for output in _OUTPUTS}
    texts = {
        f"{name}/frame/labels": bank.labels,
        f"{name}/frame/names": bank.names,
        f"updates/{name}/held_out/labels": held_out.images.labels,
        f"updates/{name}/held_out/names": held_out.images.names,
        f"updates/{name}/challenges/kinds": variant.challenges.kinds,
    }
    if patches := variant.scorer.patches:
        arrays[f"{name}/patch/tangents"] = patches.tangents
        arrays[f"{name}/patch/ignored"] = patches.ignored
        texts[f"updates/{name}/patch/labels"] = patches.labels
    for member, array in arrays.items():
        archive.write_array(member, array)
    for member, array in texts.items():
        archive.write_json(member, array.tolist())


def _read_variant(archive: Archive, name: str, entry: dict[str, Any]) -> Variant:
    array, updates = archive.read_array, f"updates/{name}"

    def texts(member: str) -> np.ndarray:
        return np.array(archive.read_json(member), str)

    def outputs(folder: str) -> Outputs:
        return Outputs(*(array(f"{folder}/{output}") for output in _OUTPUTS))

    _refuse_unknown(entry["banks"], "frame", "patch")
    frame, patch = entry["banks"]["frame"], entry["banks"]["patch"]
    patches = None
    if patch is not None:
        patches = PatchScorer(
            array(f"{name}/patch/tangents"),
            texts(f"{updates}/patch/labels"),
            array(f"{name}/patch/ignored"),
            **{key: patch[key] for key in _PATCH},
        )
    bank = Bank(
        array(f"{name}/frame/tangents"),
        texts(f"{name}/frame/labels"),
        texts(f"{name}/frame/names"),
        array(f"{updates}/frame/hashes"),
        array(f"{updates}/frame/additions"),
    )
    novelty = frame["novelty"] and _read_novelty(archive, f"{name}/frame", frame["novelty"])
    images = Encoded(
        outputs(f"{updates}/held_out"),
        texts(f"{updates}/held_out/labels"),
        texts(f"{updates}/held_out/names"),
        array(f"{updates}/held_out/hashes"),
    )
    return Variant(
        archive.read(f"{name}/encoder.onnx"),
        Scorer(bank, novelty, frame["curvature"], frame["k"], patches),
        entry["threshold"],
        outputs(f"{name}/probes"),
        HeldOut(images, array(f"{name}/calibration/scores"), array(f"{name}/calibration/weights")),
        Challenges(outputs(f"{updates}/challenges"), texts(f"{updates}/challenges/kinds")),
        entry["stray_share"],
        array(f"{name}/calibration/nuisance"),
        entry["appearance"] and _read_appearance(entry["appearance"]),
    )


def _read_novelty(archive: Archive, folder: str, entry: dict[str, Any]) -> Novelty:
    means, axes = archive.read_array(f"{folder}/means"), archive.read_array(f"{folder}/axes")
    counts = [cluster["axes"] for cluster in entry["clusters"]]
    if sum(counts) != len(axes) or min(counts) < 0:
        raise ValueError("the clusters do not match their axes")
    parts = zip(entry["clusters"], means, np.split(axes, np.cumsum(counts)[:-1]), strict=True)
    clusters = (Cluster(mean=m, axes=a, **{key: c[key] for key in _CLUSTER}) for c, m, a in parts)
    return Novelty(tuple(clusters), entry["cap"])
