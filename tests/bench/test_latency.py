import json
from functools import partial
from pathlib import Path

import harness
import latency
from click.testing import CliRunner

from hod_edge import Detector

MODEL = Path(__file__).parents[1] / "released" / "format1.hod"


def test_end_to_end_is_one_verdict_on_a_whole_frame(tmp_path, monkeypatch):
    """On a clock that ticks a second for each verdict."""
    shapes, is_ood = [], Detector.is_ood

    def counted(detector, frame):
        shapes.append(frame.shape)
        return is_ood(detector, frame)

    monkeypatch.setattr(Detector, "is_ood", counted)
    monkeypatch.setattr(harness, "timed", partial(harness.timed, clock=lambda: len(shapes)))
    options = ["--device", "cpu", "--frame", "320", "240", "--repeats", "8", "--json"]
    paths = ["--model", str(MODEL), "--output", str(tmp_path / "latency.json")]
    CliRunner().invoke(latency.main, options + paths, catch_exceptions=False)

    times = json.loads((tmp_path / "latency.json").read_text())["times"]
    assert times.pop("end to end") == {"p50_ms": 1000, "p99_ms": 1000}
    assert set(shapes) == {(240, 320, 3)}
    assert "encoder" in times and not any(stage["p99_ms"] for stage in times.values())
