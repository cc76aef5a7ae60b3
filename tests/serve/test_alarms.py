"""Keeping alarms, teaching from them, and undoing that."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import hod_edge
from hod_edge import Detector, HodError, HodWarning
from hod_edge.data.sources import from_arrays
from hod_edge.model.file import load_model, save_model
from hod_edge.serve import lessons
from hod_edge.serve.alarms import Alarm, AlarmLog, new_id
from hod_edge.serve.episode import Episode


def lesson(served, alarm, method="PUT"):
    return served.ask(f"/alarms/{alarm['id']}/lesson", method)


def made_up(**more):
    record = {"id": new_id(), "camera": "gate", **more}
    return Alarm(record, bytes(4000), np.zeros((4, 64, 64, 3), np.uint8))


def test_alarms_survive_a_restart(serve, stream, tiny, views):
    served = serve(tiny, {"gate": stream()})
    alarm = served.alarm("gate", views.strange[:8])
    picture = served.ask(f"/alarms/{alarm['id']}.jpg").body
    with pytest.raises(HodError, match="another server"):
        serve(tiny, {})
    served.close()
    served = serve(tiny, {"gate": stream()})
    assert served.ask("/alarms").json == [alarm]
    assert served.ask(f"/alarms/{alarm['id']}.jpg").body == picture
    assert lesson(served, alarm).json["lesson"]


def test_the_log_keeps_to_its_limit(tmp_path):
    (mine := tmp_path / "mine.jpg").write_bytes(b"x")
    taught, *others = [made_up(lesson={"time": "then"}), *(made_up() for _ in range(30))]
    for alarm in (taught, *others):
        AlarmLog(tmp_path, 300_000).save(alarm)  # each run counts what the last one left
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 300_000
    (tmp_path / f"{others[-2].record['id']}.json").write_text("{cut")
    log = AlarmLog(tmp_path, 300_000)
    kept = [record["id"] for record in log.newest(99)]
    assert (kept[0], kept[-1]) == (others[-1].record["id"], taught.record["id"]) and mine.exists()
    assert log.has_frames(kept[0]) and log.has_frames(kept[-1]) and not log.has_frames(kept[-2])


def test_failing_to_save_is_told_once(tmp_path):
    log = AlarmLog(tmp_path / "kept", 1e6)
    (tmp_path / "kept").rmdir()
    (tmp_path / "kept").touch()
    with pytest.warns(HodWarning, match="not being saved") as caught:
        log.save(made_up())
        log.save(made_up())
    assert len(caught) == 1 and len(log) == 2 and log.problem


@pytest.mark.filterwarnings("ignore:The frame is 8-bit")
def test_teaching_sees_what_the_detector_saw(tiny, views, tmp_path):
    """With a region, and 16-bit frames whose levels are narrow."""
    model = load_model(tiny)
    view = replace(model.preprocessing, region=(0.25, 0, 0.8, 0.9), levels=(3000, 5550))
    save_model(replace(model, preprocessing=view), tiny)
    detector, log = Detector(tiny), AlarmLog(tmp_path / "kept", 1e8)
    frames = list(3000 + 10 * views.strange.astype(np.uint16).repeat(5, 1).repeat(5, 2))
    *moments, _ = hod_edge.Watch(detector, frames)
    episode = Episode("gate", view, log)
    for moment in moments:
        episode.add(moment.pixels, moment.verdict, moment.seconds)
    episode.start({"time": "now", "seconds": 0})
    kept = [lessons.EncoderInput(f, levels=view.levels) for f in log.load(episode.id).frames]
    scores, own = detector.score(frames), detector.score(kept)
    assert 16 <= len(kept) <= 32 and set(own) <= set(scores) and own.max() == scores.max()
    lessons.Teacher(detector, log, "cpu").teach(episode.id)
    assert (detector.score(frames[::4]) > detector.threshold).mean() <= 0.1


def test_a_lesson_ends_its_alarm_and_undo_brings_it_back(
    serve, stream, tiny, views, until, unknown, flagged
):
    caught = flagged(tiny, unknown[0])
    original, gate = tiny.read_bytes(), stream(views.strange[:3])
    served = serve(tiny, {"gate": gate})
    (alarm,) = until(lambda: [a for a in served.plant.alarms(1) if a["flagged"] > 6])
    assert served.ask(f"/alarms/{alarm['id']}/lesson?best=999", "PUT").status == 409
    effect = lesson(served, alarm).json["lesson"]
    assert (effect["before"]["flagged"], effect["after"]["flagged"]) == (effect["frames"], 0)
    assert effect["after"]["catch"] == effect["before"]["catch"]
    until(lambda: served.plant.alarms(1)[0]["ended"])
    assert flagged(tiny, unknown[0]) == caught > 0.3
    assert lesson(served, alarm).status == 200  # a second click changes nothing
    assert lesson(served, alarm, "DELETE").json["lesson"] is None
    assert tiny.read_bytes() == original
    until(lambda: len(served.plant.alarms(9)) == 2)


@pytest.fixture
def two_lessons(serve, stream, tiny, views):
    served = serve(tiny, {"gate": stream()})
    alarms = [served.alarm("gate", views.strange[n : n + 1]) for n in (0, 1)]
    assert all(lesson(served, alarm).json["lesson"] for alarm in alarms)
    return served, *alarms


def test_undo_keeps_later_lessons(two_lessons, tiny, views):
    served, first, second = two_lessons
    seen = [served.plant.log.load(alarm["id"]).frames[0] for alarm in (first, second)]
    assert lesson(served, first, "DELETE").status == 200
    assert [*map(Detector(tiny).is_ood, seen)] == [True, False]
    assert [bool(alarm["lesson"]) for alarm in served.plant.alarms(2)] == [True, False]
    assert lesson(served, second, "DELETE").status == 200
    assert [*map(Detector(tiny).is_ood, seen)] == [True, True]


def test_undo_never_loses_a_change_from_elsewhere(two_lessons, tiny, views, monkeypatch, until):
    served, first, second = two_lessons

    def change():
        hod_edge.bank_add(tiny, from_arrays(views.strange[50:52], ["other"] * 2))

    change()
    changed = tiny.read_bytes()
    assert "outside this page" in lesson(served, first, "DELETE").json["error"]
    assert tiny.read_bytes() == changed
    hod_edge.undo(tiny)
    monkeypatch.setattr(lessons, "undo", lambda path: change() or hod_edge.undo(path))
    assert "same moment" in lesson(served, second, "DELETE").json["error"]
    assert tiny.read_bytes() == changed
    hod_edge.undo(tiny), hod_edge.undo(tiny)
    until(lambda: [bool(alarm["lesson"]) for alarm in served.plant.alarms(2)] == [False, True])


def test_another_input_is_refused(serve, stream, tiny, fitted_path, views):
    served = serve(tiny, {"gate": stream()})
    alarm = served.alarm("gate", views.strange)
    shutil.copy(fitted_path, tiny.with_name("new.hod")).replace(tiny)
    assert "fitted again" in lesson(served, alarm).json["error"]
