"""Files that earlier releases wrote, with the verdicts that they gave. Never regenerate these."""

import json
from pathlib import Path

import pytest

from hod_edge import Detector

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
