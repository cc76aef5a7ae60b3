"""Teaching a model makes those images familiar, and costs no catch."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hod_edge
from hod_edge import Detector, HodError, HodWarning, bank_add, bank_remove, calibrate
from hod_edge.bank import limits
from hod_edge.data.sources import from_arrays
from hod_edge.model.file import load_model, save_model
from hod_edge.model.summary import per_class, summarise

RELEASED = Path(__file__).parents[1] / "released"

pytestmark = pytest.mark.filterwarnings("ignore:Images unlike all the rest")


def with_settings(path, **values):
    model = load_model(path)
    save_model(replace(model, settings=replace(model.settings, **values)), path)


def false_alarms(path, images):
    detector = Detector(path, device="cpu")
    return detector.score(images) > detector.threshold


def test_a_new_class_admits_nothing_else(model_copy, known, unknown, as_class, flagged):
    """The class is as foreign as the wrong scenes, so novelty alone cannot tell them apart."""
    tiles = np.tile(known[0][:200], (3, 3))
    noise = np.random.default_rng(0).integers(0, 256, (30, 28, 28), np.uint8)
    wrong = [*noise, *np.tile(unknown[0][::13], (8, 8)), *known[0][:30, 8:16, 8:16]]
    caught = flagged(model_copy, wrong)
    assert flagged(model_copy, tiles[100:150]) > 0.8 and caught > 0.7

    update = bank_add(model_copy, as_class(tiles[:100], "tiled"))
    assert update.images["added"] + update.images["strays"] == 100
    assert per_class(update.after)["tiled"]["held_out"] >= 18
    assert flagged(model_copy, tiles[100:]) <= 0.2
    assert flagged(model_copy, wrong) >= caught - 0.02
    assert flagged(model_copy, known[0][:200]) <= 0.12


def test_a_look_alike_class_comes_and_goes(model_copy, bags, as_class):
    before = Detector(model_copy, device="cpu")
    bank_add(model_copy, as_class(bags[:100], "bag"))
    after = Detector(model_copy, device="cpu")
    assert np.mean([after.predict(bag).label == "bag" for bag in bags[100:]]) >= 0.7

    bank_remove(model_copy, "bag")
    assert after.reload() and after.threshold == before.threshold
    assert after.score(bags[100:]) == pytest.approx(before.score(bags[100:]))


def test_more_good_images_cost_no_catch(model_copy, known, unknown, flagged, caught):
    update = bank_add(model_copy, from_arrays(*known))
    assert flagged(model_copy, unknown[0]) >= caught - 0.01
    assert flagged(model_copy, known[0]) <= update.images["strays"] / len(known[0])
    assert update.after.fp32.threshold == update.before.fp32.threshold


def test_a_flat_folder_of_false_alarms_joins_its_classes(
    model_copy, known, training, unknown, flagged, caught, write_folder, tmp_path
):
    """Held-out images are among them, both the fit's and a calibration's."""
    calibrate(model_copy, from_arrays(*known))
    images = np.concatenate([known[0], training[0][:800]])
    alarms = images[false_alarms(model_copy, images)]
    update = bank_add(model_copy, write_folder(tmp_path / "alarms", alarms))
    assert len(alarms) > 20 and update.after.classes == update.before.classes
    assert false_alarms(model_copy, alarms).sum() == len(update.strays) <= 3
    bank_add(model_copy, tmp_path / "alarms", force=True)
    assert flagged(model_copy, alarms) == 0
    assert flagged(model_copy, unknown[0]) >= caught - 0.01


@pytest.mark.parametrize("count", [1, 6, 30])
def test_teaching_a_new_view(model_copy, known, unknown, count, as_class, flagged):
    tiles = np.tile(known[0][known[1] == "coat"][:count], (3, 3))
    assert flagged(model_copy, tiles) > 0.8
    update = bank_add(model_copy, as_class(tiles, "coat"), force=True)
    assert update.images["added"] == count and update.images["still_flagged"] == 0
    assert flagged(model_copy, tiles) == 0
    assert flagged(model_copy, (0.98 * tiles).round().astype(np.uint8)) <= 0.1
    assert flagged(model_copy, np.tile(unknown[0][:30], (8, 8))) == 1


def test_a_still_clip_leaves_the_other_classes_alone(model_copy, known, bags, as_class, flagged):
    noise = np.random.default_rng(0).normal(0, 2, (400, 28, 28))
    rate = flagged(model_copy, known[0])
    update = bank_add(model_copy, as_class((bags[0] + noise).clip(0, 255).astype("u1"), "still"))
    assert flagged(model_copy, known[0]) == pytest.approx(rate, abs=0.005)
    ranges = (model.calibration().false_alarm_range for model in (update.before, update.after))
    assert next(ranges) == pytest.approx(next(ranges), abs=0.015)


def test_strays_are_left_out_and_named(model_copy, known, photo_crops, flagged):
    wrong = [*photo_crops("china", 4), np.zeros((28, 28), np.uint8)]
    source = from_arrays([*known[0][:100], *wrong], [*known[1][:100], *["coat"] * 5])
    with pytest.warns(HodWarning, match=r"left out(.|\n)*#104"):
        update = bank_add(model_copy, source)
    assert {f"#{row}" for row in range(100, 105)} <= set(update.strays) and len(update.strays) < 8
    assert flagged(model_copy, wrong) == 1


def test_blank_frames_are_refused_unless_forced(model_copy, as_class, flagged):
    blanks, content = (
        np.arange(30, dtype="u1").repeat(784).reshape(30, 28, 28),
        model_copy.read_bytes(),
    )
    with pytest.raises(HodError, match="#0 is blank"):
        bank_add(model_copy, as_class(blanks[:9], "coat"))
    assert model_copy.read_bytes() == content
    update = bank_add(model_copy, as_class(blanks, "coat"), force=True)
    assert flagged(model_copy, blanks) == 0 and update.after.fp32.catch()["blank"] < 1


def test_adding_again_changes_nothing(tiny, bags, as_class):
    bank_add(tiny, as_class(bags[:9], "bag"))
    content = tiny.read_bytes()
    assert bank_add(tiny, as_class(bags[:9], "bag")).images["skipped"] == 9
    assert tiny.read_bytes() == content
    assert "bag" not in hod_edge.undo(tiny).classes


def test_names_of_new_classes(model_copy, bags, write_folder, tmp_path, as_class):
    folder = write_folder(tmp_path / "negative bag", 255 - bags[:5])
    assert "negative bag" in bank_add(model_copy, folder).after.classes
    decomposed = unicodedata.normalize("NFD", "métal 袋")
    assert "métal 袋" in bank_add(model_copy, as_class(bags[:4]), label=decomposed).after.classes
    assert "métal 袋" not in bank_remove(model_copy, decomposed).after.classes
    for label in (" ", "Unknown"):
        with pytest.raises(HodError, match="label"):
            bank_add(model_copy, as_class(bags[5:9]), label=label)
    with pytest.raises(HodError, match="label of flagged frames"):
        bank_add(model_copy, as_class(bags[5:9], "unknown"))


def test_a_full_bank_makes_room(tiny, bags, as_class, flagged):
    limit = summarise(load_model(tiny))["bank_bytes"]
    with_settings(tiny, bank_size=limit)
    for label, images in (("bag", bags[:100]), ("coat", bags[100:104])):
        after = bank_add(tiny, as_class(images, label)).after
        assert summarise(after)["bank_bytes"] <= limit
    assert min(row["bank_rows"] for row in per_class(after).values()) >= 10
    assert flagged(tiny, bags[100:104]) == 0


def test_growth_is_bounded_and_counted(model_copy, bags, as_class, flagged, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ADDED_BYTES", 3000)  # about six balls
    odd, start = 255 - bags, summarise(load_model(model_copy))["novelty_bytes"]
    bank_add(model_copy, as_class(odd[:1], "negative"))
    updates = [bank_add(model_copy, as_class(odd[n : n + 3], "coat")) for n in (1, 4, 7, 10)]
    assert summarise(updates[-1].after)["novelty_bytes"] < start + 3500
    assert sum(update.images["forgotten"] for update in updates) >= 6
    assert flagged(model_copy, odd[[0, 10, 11, 12]]) == 0 and flagged(model_copy, odd[1:4]) == 1
    with pytest.raises(HodError, match="no room for another class"):
        bank_add(model_copy, from_arrays(odd[20:27], list("abcdefg")))


@pytest.mark.parametrize("name", ["format1-int8.hod", "format1-hod.hod", "format1-taught.hod"])
def test_released_files_can_be_updated(name, tmp_path, bags, known, as_class):
    (path := tmp_path / name).write_bytes((RELEASED / name).read_bytes())
    added = bank_add(path, as_class(bags[:50], "bag"), force="hod" in name[:-4], device="cpu")
    assert added.images["still_flagged"] == 0
    calibrate(path, from_arrays(*known), device="cpu")
    model = bank_remove(path, "coat").after
    for variant in model.variants.values():
        assert "bag" in variant.scorer.bank.labels and "coat" not in variant.scorer.bank.labels
        assert variant.threshold == pytest.approx(model.fp32.threshold, rel=0.1)
    if int8 := model.variants.get("int8"):  # through its own graph
        assert (int8.held_out.images.outputs.head != model.fp32.held_out.images.outputs.head).any()
    for _ in range(3):
        hod_edge.undo(path)
    assert path.read_bytes() == (RELEASED / name).read_bytes()


def test_updates_at_once_all_arrive(every_core, tiny, bags, as_class):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: bank_add(tiny, as_class(bags[n::4], f"bag {n}")), range(4)))
    assert {f"bag {n}" for n in range(4)} <= set(load_model(tiny).classes)


def test_refused_removals_change_nothing(tiny):
    with_settings(tiny, false_alarm_rate=0.001)
    content = tiny.read_bytes()
    with pytest.raises(HodError, match=r"no class 'cot'\. It has: coat, "):
        bank_remove(tiny, "cot")
    with pytest.raises(HodError, match="the threshold needs 999"):
        bank_remove(tiny, "coat")
    assert tiny.read_bytes() == content


def test_many_updates_in_any_order(model_copy, training, known, unknown, flagged, caught):
    rng, size = np.random.default_rng(0), model_copy.stat().st_size
    for step in range(16):
        change, pool = ((bank_add, known), (calibrate, [part[800:] for part in training]))[
            rng.integers(2)
        ]
        rows = np.sort(rng.permutation(200)[: 25 + step])
        change(model_copy, from_arrays(pool[0][rows], pool[1][rows]))
    assert flagged(model_copy, unknown[0]) >= caught - 0.03
    assert flagged(model_copy, known[0][200:]) <= 0.1
    assert model_copy.stat().st_size < size + 400_000
