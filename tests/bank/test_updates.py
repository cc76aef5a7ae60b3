import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hod_edge
from hod_edge import Detector, HodError, HodWarning, bank_add, bank_remove, calibrate
from hod_edge.data.sources import from_arrays
from hod_edge.model.file import load_model
from hod_edge.model.store import update_model
from hod_edge.model.summary import per_class, summarise


@pytest.fixture
def tiny(tmp_path):
    return Path(
        shutil.copy(Path(__file__).parents[1] / "released" / "format1.hod", tmp_path / "tiny.hod")
    )


@pytest.fixture(scope="module")
def bags(unknown):
    return unknown[0][unknown[1] == "bag"]


def as_class(images, label):
    return from_arrays(images, [label] * len(images))


def flagged(path, images):
    detector = Detector(path, device="cpu")
    return np.mean(detector.score(list(images)) > detector.threshold)


def with_settings(path, **values):
    update_model(path, lambda model: replace(model, settings=replace(model.settings, **values)))


def test_a_new_class_admits_nothing_else(model_copy, known, unknown):
    """The class is as foreign as the wrong scenes, so novelty alone cannot tell them apart."""
    tiles = np.tile(known[0][:200], (3, 3))
    noise = np.random.default_rng(0).integers(0, 256, (30, 28, 28), np.uint8)
    wrong = [*noise, *np.tile(unknown[0][::13], (8, 8)), *known[0][:30, 8:16, 8:16]]
    caught = flagged(model_copy, wrong)
    assert flagged(model_copy, tiles[100:150]) > 0.8 and caught > 0.7

    update = bank_add(model_copy, as_class(tiles[:100], "tiled"))
    assert update.images["added"] + update.images["held_out"] == 100
    assert per_class(update.after)["tiled"]["held_out"] >= 20
    assert flagged(model_copy, tiles[100:]) <= 0.2
    assert flagged(model_copy, wrong) >= caught - 0.02
    assert flagged(model_copy, known[0][:200]) <= 0.12


def test_an_added_class_lies_below_all_else_in_novelty(tiny, bags, known):
    bank_remove(tiny, "sandal")
    update = bank_add(tiny, as_class(255 - bags[:100], "negative"))
    detector, threshold = Detector(tiny, device="cpu"), update.before.calibration().threshold
    assert np.median(detector.embed(255 - bags[100:])[:, -1]) == pytest.approx(-threshold / 2)
    assert detector.embed(known[0])[:, -1].min() >= 0


def test_a_look_alike_class_comes_and_goes(model_copy, bags):
    before = Detector(model_copy, device="cpu")
    bank_add(model_copy, as_class(bags[:100], "bag"))
    after = Detector(model_copy, device="cpu")
    assert np.mean([after.predict(bag).label == "bag" for bag in bags[100:]]) >= 0.7

    bank_remove(model_copy, "bag")
    assert after.reload() and after.threshold == pytest.approx(before.threshold)
    assert after.score(bags[100:]) == pytest.approx(before.score(bags[100:]))


@pytest.mark.parametrize("count", [1, 6, 30])
def test_correcting_false_alarms(model_copy, known, unknown, count):
    tiles = np.tile(known[0][known[1] == "coat"][:count], (3, 3))
    wrong = np.tile(unknown[0][:30], (8, 8))
    assert flagged(model_copy, tiles) > 0.8
    update = bank_add(model_copy, as_class(tiles, "coat"))
    assert update.images["added"] == count and update.images["still_flagged"] == 0
    assert flagged(model_copy, tiles) == 0
    assert flagged(model_copy, (0.98 * tiles).round().astype(np.uint8)) <= 0.1
    assert flagged(model_copy, wrong) == 1


def test_adding_again_changes_nothing(tiny, bags):
    bank_add(tiny, as_class(bags[:10], "bag"))
    content = tiny.read_bytes()
    assert bank_add(tiny, as_class(bags[:10], "bag")).images["skipped"] == 10
    assert tiny.read_bytes() == content
    assert "bag" not in hod_edge.undo(tiny).classes


def test_names_for_images_without_a_class(tiny, bags, write_folder, tmp_path):
    folder = write_folder(tmp_path / "hand bag", bags[:5])
    assert "hand bag" in bank_add(tiny, folder).after.classes
    assert "袋" in bank_add(tiny, as_class(bags[5:9], "x"), label="袋").after.classes
    for label in load_model(tiny).classes[1:]:
        with_settings(tiny, false_alarm_rate=0.3)
        bank_remove(tiny, label)
    assert bank_add(tiny, folder).after.classes == ["coat"]


def test_a_full_bank_makes_room(tiny, bags):
    limit = summarise(load_model(tiny))["bank_bytes"]
    with_settings(tiny, bank_size=limit)
    for label, images in (("bag", bags[:100]), ("coat", bags[100:104])):
        after = bank_add(tiny, as_class(images, label)).after
        assert summarise(after)["bank_bytes"] <= limit
    assert min(row["bank_rows"] for row in per_class(after).values()) >= 15
    assert flagged(tiny, bags[100:104]) == 0


def test_every_variant_is_updated(tiny, bags, known):
    update_model(tiny, lambda m: replace(m, variants=m.variants | {"int8": m.variants["fp32"]}))
    bank_add(tiny, as_class(bags[:50], "bag"), device="cpu")
    calibrate(tiny, from_arrays(*known), device="cpu")
    first, second = bank_remove(tiny, "coat").after.variants.values()
    assert "bag" in second.bank.labels and "coat" not in second.novelty.labels
    assert np.array_equal(first.bank.hashes, second.bank.hashes)
    assert first.scores == pytest.approx(second.scores, abs=1e-4)


@pytest.mark.trains
def test_without_a_novelty_coordinate(tmp_path, training, bags):
    path, source = tmp_path / "m.hod", from_arrays(training[0][:80], training[1][:80])
    hod_edge.fit(source, output=path, method="hod", input_size=32, progress=False)
    assert bank_add(path, as_class(bags[:40], "bag")).images["still_flagged"] == 0
    assert "bag" not in bank_remove(path, "bag").after.classes


def test_updates_at_once_all_arrive(tiny, bags):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: bank_add(tiny, as_class(bags[n::4], f"bag {n}")), range(4)))
    assert {f"bag {n}" for n in range(4)} <= set(load_model(tiny).classes)


def test_refused_removals_change_nothing(tiny, known):
    calibrate(tiny, as_class(known[0][known[1] == "coat"], "coat"))
    content = tiny.read_bytes()
    with pytest.raises(HodError, match=r"no class 'cot'\. It has: coat, "):
        bank_remove(tiny, "cot")
    with pytest.raises(HodError, match="only 0 held-out"):
        bank_remove(tiny, "coat")
    assert tiny.read_bytes() == content


def test_calibration_restores_the_rate_under_new_conditions(tiny, training):
    shifted = np.roll(training[0][300:], 3, axis=2)
    assert flagged(tiny, shifted[600:]) > 0.15
    update = calibrate(tiny, as_class(shifted[:600], "normal"), false_alarm_rate=0.1)
    assert 0.06 < flagged(tiny, shifted[600:]) < 0.14
    assert sum(row["held_out"] for row in per_class(update.after).values()) == 600


def test_calibration_skips_what_was_learnt(tiny, training, bags):
    with pytest.raises(HodError, match="0 of these 200"):
        calibrate(tiny, from_arrays(training[0][:200], training[1][:200]))
    bank_add(tiny, as_class(bags[:10], "coat"))
    images = calibrate(tiny, as_class([*training[0][150:300], *bags[:10]], "normal")).images
    assert (images["held_out"], images["skipped"]) == (100, 60)


def test_calibration_leaves_out_foreign_classes(tiny, known, bags):
    source = from_arrays([*known[0], *bags], [*known[1], *["bag"] * len(bags)])
    with pytest.warns(HodWarning, match="left out: bag"):
        assert calibrate(tiny, source).images["held_out"] == len(known[0])


def test_far_out_calibration_warns_and_leaves_room_above(tiny, known):
    with pytest.warns(HodWarning, match="use `bank add`"):
        variant = calibrate(tiny, as_class(255 - known[0], "normal")).after.variants["fp32"]
    coordinates = variant.novelty.coordinate(variant.calibration.features)
    assert np.quantile(coordinates, 0.95) < variant.novelty.cap / 2
