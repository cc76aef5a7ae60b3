"""Files that earlier releases wrote, with the verdicts that they gave. Never regenerate these."""

import json
import math
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from hod_edge import Detector
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.frames.pixels import as_pixels
from hod_edge.model.file import load_model, save_model

RELEASED = Path(__file__).parents[1] / "released"
RECORDED = json.loads((RELEASED / "verdicts.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def frames(known, unknown):
    return [*known[0][:12], *unknown[0][::65], *(255 - unknown[0][unknown[1] == "bag"][-6:])]


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_verdicts(name, frames):
    detector, recorded = Detector(RELEASED / name, device="cpu"), RECORDED[name]
    verdicts = list(map(detector.predict, frames))
    assert detector.threshold == pytest.approx(recorded["threshold"], abs=1e-6)
    assert [v.score for v in verdicts] == pytest.approx(recorded["scores"], rel=1e-3, abs=1e-4)
    assert [v.p_value for v in verdicts] == pytest.approx(recorded["p_values"], abs=1e-6)
    assert [v.label for v in verdicts] == recorded["labels"]
    assert [v.neighbours[0].name for v in verdicts] == recorded["nearest"]


def test_the_recorded_int8_scores(frames):
    model, recorded = load_model(RELEASED / "format1-int8.hod"), RECORDED["format1-int8.hod"]
    int8, images = model.variants["int8"], [model.preprocessing(as_pixels(f)) for f in frames]
    scores = int8.scorer.score(CpuEncoder(int8.graph)(np.array(images)))
    assert int8.threshold == pytest.approx(recorded["int8_threshold"], abs=1e-6)
    assert scores == pytest.approx(recorded["int8_scores"], abs=0.02 * int8.threshold)


@pytest.mark.parametrize("name", RECORDED)
def test_rewritten_and_read_by_the_manual_alone(name, frames, tmp_path):
    """A reader of format 2 that follows docs/format.md, and uses nothing of the package."""
    import onnxruntime

    save_model(load_model(RELEASED / name), tmp_path / "new.hod")
    members = np.load(tmp_path / "new.hod")
    manifest = json.loads(members["manifest.json"])
    steps, bank = manifest["preprocessing"], manifest["variants"]["fp32"]["banks"]["frame"]
    session = onnxruntime.InferenceSession(members["fp32/encoder.onnx"])

    def weights(source, size):
        s, u = source // math.gcd(source, size), size // math.gcd(source, size)
        i, j = np.ogrid[:size, :source]
        if source >= size:
            return np.maximum(np.minimum((j + 1) * u, (i + 1) * s) - np.maximum(j * u, i * s), 0), s
        first, t = np.divmod(np.maximum((2 * i + 1) * s - u, 0), 2 * u)
        return (j == first) * (2 * u - t) + (j == np.minimum(first + 1, source - 1)) * t, 2 * u

    def score(frame):
        left, top, right, bottom = (round(share * 28) for share in steps["region"])
        frame = frame[top:bottom, left:right].astype(int)
        (wy, ty), (wx, tx) = map(weights, frame.shape, steps["shape"])
        image = (2 * wy @ frame @ wx.T + ty * tx) // (2 * ty * tx)
        u, *features = session.run(None, {"images": np.dstack([image] * 3)[None].astype("u1")})
        if novelty := bank["novelty"]:
            axes, heights = iter(members["fp32/frame/axes"]), [novelty["cap"]]
            for cluster, mean in zip(novelty["clusters"], members["fp32/frame/means"], strict=True):
                d = features[0][0].astype(float) - mean
                distance = (d @ d - sum((a @ d) ** 2 for a in islice(axes, cluster["axes"]))) ** 0.5
                rise = max(cluster["slope"] * (distance - cluster["radius"]), 0)
                heights.append(cluster["floor"] + rise)
            u = np.append(u, min(heights))
        u, v, root = (
            u.ravel().astype(float),
            members["fp32/frame/tangents"].astype(float),
            bank["curvature"] ** 0.5,
        )
        a, b = root * np.linalg.norm(u), root * np.linalg.norm(v, axis=1)
        cosh = np.cosh(a) * np.cosh(b) - np.sinh(a) * np.sinh(b) * (v @ u) * root**2 / (a * b)
        return np.sort(np.arccosh(np.maximum(cosh, 1)))[bank["k"] - 1] / root

    assert list(map(score, frames)) == pytest.approx(RECORDED[name]["scores"], rel=1e-3, abs=1e-4)
