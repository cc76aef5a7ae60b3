import json
from collections import Counter

import numpy as np
import pytest
import scene as benchmark
from click.testing import CliRunner
from synthetic import Cutout, at_border, dusk, turned


@pytest.fixture(scope="module")
def frames(photo_crops):
    return photo_crops("china", 4, 300, within=6)[:, :48]


def disc(top, left):
    return np.hypot(*np.ogrid[-top : 48 - top, -left : 64 - left]) < 5


def with_disc(frame, mask):
    return np.where(mask[..., None], np.uint8([255, 0, 255]), frame)


@pytest.mark.parametrize(("side", "line"), [*enumerate([0, -1, np.s_[:, 0], np.s_[:, -1]])])
def test_an_object_moves_whole_to_the_border(frames, side, line):
    mask, rng = disc(20, 30), np.random.default_rng(0)
    thing = at_border(Cutout.of(with_disc(frames[0], mask), mask), frames[1], side, rng)
    changed = (thing.pasted(frames[1]) != frames[1]).any(2)
    assert changed[line].any() and changed.sum() == mask.sum()


def test_an_object_that_would_not_show_is_not_placed():
    grey = np.full((48, 64, 3), 100, np.uint8)
    assert at_border(Cutout.of(grey + 20, disc(20, 30)), grey, 0, np.random.default_rng(0)) is None


def test_near_the_edge_is_within_eight_percent_of_any_side():
    assert all(benchmark.is_near_edge(disc(*at)) for at in [(7, 30), (40, 30), (20, 8), (20, 55)])
    assert not any(benchmark.is_near_edge(disc(*at)) for at in [(8, 9), (39, 54)])


def test_a_turned_camera_sees_another_view_with_no_blank_corners(frames):
    frame = np.maximum(frames[0], 1)
    view = turned(frame, np.random.default_rng(0))
    assert view.shape == frame.shape and view.min() > 0
    assert np.abs(view.astype(int) - frame).mean() > 15


def test_a_dusk_fades_and_gains_its_object_half_way(frames):
    mask = disc(20, 30)
    thing = Cutout.of(with_disc(frames[0], mask), mask)
    empty, left = (np.array(list(dusk(frames, 13, each, 0))) for each in (None, thing))
    assert empty[-1].mean() / empty[0].mean() == pytest.approx(0.5, abs=0.02)
    assert (empty != left).any((1, 2, 3)).tolist() == [False] * 6 + [True] * 7


def test_alarms_are_counted_on_either_side_of_half_way():
    events = [{"event": "alarm_start", "frame": frame} for frame in (49, 54, 80)]
    events += [{"event": "drift", "frame": 90}, {"event": "summary", "frames": 100, "flagged": 40}]
    assert list(benchmark.alarm_counts(events, 100).values()) == [40, 1, 2, 4]


def test_seeds_are_averaged_and_their_reasons_pooled():
    tallies = [(10, Counter(object=1)), (30, Counter(object=2, moved=1))]
    runs = [{"shake": {"frames": 10, "flagged": n, "reasons": why}} for n, why in tallies]
    (row,) = benchmark.over_seeds(runs)
    assert list(row.values()) == ["shake", 10, 20, 10, 30, "object 75%, moved 25%"]


def test_a_scenes_model_flags_objects_and_little_else(scene, scene_path, tmp_path, write_folder):
    frames, masks = scene.frames(4), np.zeros((2, 192, 256), bool)
    masks[0, 110:150, 140:180] = masks[1, 2:42, 190:230] = True
    objects = list(map(scene.with_object, frames, [(140, 110, 180, 150), (190, 2, 230, 42)]))
    write_folder(tmp_path / benchmark.CLEAN, frames)
    for kind in (benchmark.SMALL, benchmark.LEFT):
        write_folder(tmp_path / "unknown" / kind, objects)
        write_folder(tmp_path / "masks" / kind, masks)
    options = ["--data", tmp_path, "--model", scene_path, "--output", tmp_path / "new/scene.json"]
    result = CliRunner().invoke(benchmark.main, [*map(str, options), "--dusk-frames", "24"])
    assert result.exit_code == 0, result.output

    (run,) = json.loads((tmp_path / "new/scene.json").read_text())["runs"]
    kinds = run["kinds"]
    assert kinds["unknown/object_0.5 near the edge"]["frames"] == 1
    assert kinds["unknown/object_0.5 on the border"]["frames"] == 2
    assert kinds[benchmark.CLEAN]["flagged"] <= 25
    assert kinds["unknown/object_2"]["flagged"] == kinds["broken/black"]["flagged"] == 100
    alarms = [(each["alarms, first half"], each["second half"]) for each in run["dusks"]]
    assert alarms == [(0, 0), (0, 1)]
