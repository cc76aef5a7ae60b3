"""Fits on data as people have it: with strays, a night, few images, a raw sensor."""

import io

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import hod_edge
from hod_edge import HodError, HodWarning
from hod_edge.cli.main import main
from hod_edge.data.sources import from_arrays

pytestmark = [pytest.mark.trains, pytest.mark.filterwarnings("ignore:Images unlike all the rest")]


QUICK = {"effort": "fast", "input_size": 64, "steps": 30, "progress": False}


@pytest.fixture
def fit(tmp_path):
    def run(images, labels=None, **options):
        source = from_arrays(images, ["a"] * len(images) if labels is None else labels)
        return hod_edge.fit(source, output=tmp_path / "m.hod", **QUICK | options)

    return run


@pytest.fixture(scope="module")
def views(photo_crops):
    """Of a slightly shaky fixed camera."""
    return lambda count, seed=0: photo_crops("china", count, side=400, seed=seed, within=(20, 20))


@pytest.fixture(scope="module")
def visited(views, photo_crops):
    frames = views(20, seed=2)
    frames[:, 20:44, 20:44] = photo_crops("flower", 20)[:, 20:44, 20:44]
    return frames


def share(detector, frames):
    return np.mean(detector.score(list(frames)) > detector.threshold)


def night(frames):
    return (frames.mean(3, keepdims=True) / 2).repeat(3, 3).astype(np.uint8)


@pytest.fixture(scope="module")
def recording(views, photo_crops, tmp_path_factory):
    """The detector of a recording with six wrong frames and a black one, and those frames."""
    wrong, frames = photo_crops("flower", 6, seed=5), views(150)
    source = from_arrays([*frames[:70], *wrong, *frames[70:], 0 * frames[0]], ["a"] * 157)
    with pytest.warns(HodWarning, match=r"left out(.|\n)*#156"):
        detector = hod_edge.fit(source, output=tmp_path_factory.mktemp("fit") / "m.hod", **QUICK)
    return detector, [*wrong, 0 * frames[0]]


def test_strays_in_a_recording_are_named_and_not_learnt(recording, views, visited):
    detector, strays = recording
    assert {f"#{row}" for row in (*range(70, 76), 156)} <= set(detector.model.strays)
    assert len(detector.model.strays) <= 9
    assert share(detector, [*visited, *strays]) == 1
    assert share(detector, views(100, seed=1)) < 0.12


def test_wrong_scenes_among_classes_cost_no_catch(fit, training, unknown, photo_crops):
    images, labels = list(training[0][:400]), list(training[1][:400])
    caught = share(fit(images, labels), unknown[0])
    for place, stray in zip(range(0, 400, 20), photo_crops("china", 20), strict=True):
        images.insert(place, stray), labels.insert(place, labels[place])
    detector = fit(images, labels)
    assert share(detector, unknown[0]) >= caught - 0.07
    assert share(detector, photo_crops("china", 40, seed=1)) == 1


@pytest.mark.parametrize("start", [0, 128])
def test_night_is_learnt_wherever_it_lies(fit, views, visited, start):
    frames = views(160)
    frames[start : start + 32] = night(frames[start : start + 32])
    detector, fresh = fit(frames), views(60, seed=1)
    assert share(detector, fresh) < 0.15 and share(detector, night(fresh)) < 0.3
    assert share(detector, visited) == 1 and share(detector, night(visited)) > 0.8


def test_thirty_similar_parts_fit(fit, views, visited):
    detector = fit(views(30))
    assert len(detector.model.fp32.scorer.bank) >= 28
    assert share(detector, views(100, seed=1)) <= detector.false_alarm_range[1]
    assert share(detector, visited) > 0.9


def test_a_class_smaller_than_k_accepts_itself(fit, training, known, unknown):
    images, labels = training
    common, rare = (np.flatnonzero(labels == label) for label in ("coat", "trouser"))
    rows = np.r_[common[:100], rare[:3]]
    detector = fit(images[rows], labels[rows])
    assert {detector.predict(image).label for image in images[rare[:3]]} == {"trouser"}
    assert share(detector, known[0][known[1] == "coat"]) < 0.2 and share(detector, unknown[0]) > 0.6


def test_a_short_pan_promises_nothing_and_says_so(fit, photo_crops):
    strip = np.hstack(photo_crops("china", 3, side=400))
    detector = fit([strip[:, x : x + 128] for x in range(60)])
    assert detector.false_alarm_range == (0, 1)
    output = CliRunner().invoke(main, ["info", str(detector.path)]).output
    assert "cannot promise 5%" in output and "more" in output and "of foreign scenes" in output


def test_a_thermal_range_is_stored_and_applied(fit, views, visited):
    def raw(frames):
        return (7900 + 2 * frames.mean(3)).astype(np.uint16)

    detector = fit(raw(views(80)))
    assert 7700 < detector.model.preprocessing.levels[0] < 7950
    assert share(detector, raw(views(60, seed=1))) < 0.15 and share(detector, raw(visited)) > 0.9


def test_a_blind_fit_fails_and_with_other_settings_says_what_passes(fit, tmp_path):
    rng = np.random.default_rng(0)
    walls = rng.normal(
        rng.uniform(0, 255, (80, 1, 1, 1)), rng.uniform(0, 3, (80, 1, 1, 1)), (80, 128, 128, 3)
    )
    walls = walls.clip(0, 255).astype(np.uint8)
    with pytest.raises(HodError, match=r"would accept \d+% of blank frames"):
        fit(walls, input_size=None, steps=None)
    assert not (tmp_path / "m.hod").exists()
    with pytest.warns(HodWarning, match=r"accepts \d+% of blank frames"):
        assert fit(walls).model.fp32.catch()["blank"] < 0.75


def test_no_class_is_called_unknown(fit, training):
    with pytest.raises(HodError, match="label of flagged frames"):
        fit(training[0][:40], ["unknown", "a"] * 20)


@pytest.mark.parametrize("level", [20, 128])
def test_a_lens_that_is_often_covered_stays_unfamiliar(fit, views, level):
    covered = np.random.default_rng(0).normal(level, 3, (40, 64, 64, 3)).astype(np.uint8)
    covered[:, :4, :20] = 255  # a timestamp
    detector = fit([*views(100), *covered[:20]])
    assert share(detector, covered[20:]) == 1 and len(detector.model.strays) >= 20


def test_a_tiny_class_with_strays_in_it_fits(fit, training, known, photo_crops):
    images = [*training[0][:90], *photo_crops("china", 2), training[0][90]]
    detector = fit(images, [*training[1][:90], *["mixed"] * 3])
    assert share(detector, known[0]) < 0.2 and share(detector, photo_crops("flower", 10)) == 1


def test_dusk_can_be_taught_and_an_object_at_dusk_still_shows(fit, views, visited):
    detector, fresh = fit(views(100), fixed_light=True), night(views(50, seed=1))
    assert share(detector, fresh) == 1
    hod_edge.bank_add(detector.path, from_arrays(night(views(50, seed=3)), ["a"] * 50))
    assert detector.reload() and share(detector, fresh) < 0.2
    assert share(detector, visited) == 1 and share(detector, night(visited)) > 0.8


def test_in_fixed_light_a_slight_tint_is_flagged(fit, scene):
    detector, fresh = fit(scene.frames(40, seed=0), fixed_light=True), scene.frames(10)
    assert share(detector, fresh) <= 0.1
    assert share(detector, [(frame * (1, 0.95, 0.88)).astype(np.uint8) for frame in fresh]) == 1


def test_a_jpeg_of_a_familiar_frame_is_familiar(recording, views):
    def saved(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=95)
        return Image.open(file)

    assert share(recording[0], map(saved, views(60, seed=1))) < 0.15
