"""The embeddings are the pixels of real pictures, or else Gaussian classes."""

import io
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hod_edge import Detector, Guard, HodError, HodWarning

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::hod_edge.HodWarning")


def halved(images):
    return images.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(len(images), -1)


def blobs(count=300, width=48, classes=3, seed=0):
    """Rows sorted by class, their labels, fresh rows, and rows of another class."""
    rng = np.random.default_rng(seed)
    centres = np.linalg.qr(rng.normal(size=(max(width, classes + 1), classes + 1)))[0].T[:, :width]
    centres *= 4 * width**0.25 / np.linalg.norm(centres, axis=1, keepdims=True)
    labels = np.arange(count) * classes // count
    parts = labels, rng.integers(classes, size=1000), np.full(100, classes)
    rows, fresh, others = (centres[part] + rng.normal(size=(len(part), width)) for part in parts)
    return rows, labels, fresh, others


def assert_guards(guard, fresh, others, caught=0.9):
    assert guard.is_ood(fresh).mean() <= 0.1
    assert guard.is_ood(others).mean() >= caught


@pytest.fixture(scope="module")
def guard(training):
    return Guard.fit(halved(training[0]), training[1])


@pytest.fixture(scope="module")
def fresh(known):
    return halved(known[0])


@pytest.fixture
def saved(guard, tmp_path):
    guard.save(tmp_path / "a.guard")
    return tmp_path / "a.guard"


def test_real_pictures(guard, fresh, unknown):
    assert_guards(guard, fresh, halved(unknown[0]), caught=0.5)
    assert guard.is_ood(np.stack([0 * fresh[0], 30 * fresh[0], 255 - fresh[0]])).all()
    assert 0 <= guard.false_alarm_range[0] < 0.05 < guard.false_alarm_range[1] < 0.1


def test_real_pictures_without_labels_and_sorted_by_class(training, fresh, unknown):
    guard = Guard.fit(halved(training[0])[training[1].argsort(kind="stable")])
    assert_guards(guard, fresh, halved(unknown[0]), caught=0.4)


@settings(max_examples=8)
@given(st.integers(8, 200), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_false_alarms_hold_and_strangers_are_caught(width, classes, labelled, seed):
    rows, labels, fresh, others = blobs(300, width, classes, seed)
    assert_guards(Guard.fit(rows, labels if labelled else None), fresh, others)


@pytest.mark.parametrize("shape", [(45, 1000, 3), (400, 100, 70)], ids=["wide", "many classes"])
def test_few_rows(shape):
    rows, labels, fresh, others = blobs(*shape)
    assert_guards(Guard.fit(rows, labels), fresh, others, caught=0.7)


@pytest.mark.parametrize("width", [1, 2])
def test_the_gap_between_two_classes_is_unfamiliar(width):
    noise, labels = np.random.default_rng(0).normal(size=(900, width)), np.arange(900) % 2
    rows = noise + 10 + 20 * labels[:, None]
    assert_guards(Guard.fit(rows[:300], labels[:300]), rows[300:], noise + 20)


def test_a_higher_rate_flags_more():
    rows, labels, fresh, _ = blobs(600)
    assert 0.12 < Guard.fit(rows, labels, false_alarm_rate=0.2).is_ood(fresh).mean() < 0.25


def test_scale_and_copies_change_nothing():
    rows, labels, fresh, _ = blobs()
    expected = Guard.fit(rows, labels).score(fresh)
    for scale in (1e-200, 1e200):
        assert np.allclose(
            Guard.fit(scale * rows, labels).score(scale * fresh), expected, atol=1e-3
        )
    assert np.array_equal(Guard.fit(rows.repeat(3, 0), labels.repeat(3)).score(fresh), expected)


def test_constant_columns():
    rows, labels, fresh, others = blobs()
    rows, fresh, others = (
        np.pad(part, ((0, 0), (9, 9)), constant_values=(0, 1e4)) for part in (rows, fresh, others)
    )
    assert_guards(guard := Guard.fit(rows, labels), fresh, others)
    assert guard.is_ood(fresh + 20 * np.eye(66)[0]).all()


@pytest.mark.parametrize("noise, shuffled", [(0.3, False), (0.03, True)])
def test_near_copies_do_not_lower_the_threshold(noise, shuffled):
    rows, labels, fresh, others = blobs(90)
    rng = np.random.default_rng(0)
    rows = rows.repeat(6, 0) + noise * rng.normal(size=(540, 48))
    order = rng.permutation(540) if shuffled else np.arange(540)
    assert_guards(Guard.fit(rows[order], labels.repeat(6)[order]), fresh, others)


def test_a_short_recording_is_said_to_be_too_little():
    walk = np.random.default_rng(0).normal(size=(90, 48)).cumsum(0) + 50
    with pytest.warns(HodWarning, match="independent"):
        assert Guard.fit(walk).false_alarm_range == (0, 1)


@pytest.mark.parametrize("factor", [0, 1, 1e9])
@pytest.mark.parametrize("labelled", [True, False])
def test_strays_are_named_and_not_learnt(factor, labelled):
    rows, labels, fresh, others = blobs()
    places = [5, 6, 150, 290][: 4 if factor else 1]
    rows[places] = factor * others[: len(places)]
    with pytest.warns(HodWarning, match="left out"):
        guard = Guard.fit(rows, labels if labelled else None)
    assert guard.strays == places
    assert_guards(guard, fresh, np.r_[others, factor * others])


def test_tiny_classes_are_learnt():
    rows, labels, fresh, others = blobs()
    tiny = np.r_[others[:2], -others[:1]]
    guard = Guard.fit(np.r_[rows, tiny], [*labels, "pair", "pair", "single"])
    assert not guard.is_ood(tiny).any()
    assert_guards(guard, fresh, -fresh)


def test_every_form_gives_the_same_score(guard, fresh):
    rows = fresh[:5].round()
    expected = guard.score(rows)
    assert expected.dtype == np.float32
    for form in (rows.tolist(), list(rows), rows.astype(np.uint8), rows[:, :, None, None]):
        assert np.array_equal(guard.score(form), expected)
    assert np.allclose([guard.score(row)[0] for row in rows], expected, rtol=1e-5)
    assert [type(guard.is_ood(row)) for row in rows] == [bool] * 5
    assert np.array_equal(guard.is_ood(rows), expected > guard.threshold)
    assert guard.score(rows[:0]).shape == (0,)


def test_tensors():
    torch = pytest.importorskip("torch")
    rows, labels, fresh, _ = blobs(90)
    guard = Guard.fit(torch.tensor(rows, requires_grad=True), torch.tensor(labels))
    assert guard.threshold == Guard.fit(rows, labels).threshold
    halves = torch.tensor(fresh[:5]).bfloat16()
    assert np.array_equal(guard.score(list(halves)), guard.score(halves.float().numpy()))


@pytest.mark.parametrize(
    "embedding, message",
    [
        (np.full(196, np.nan), "NaN"),
        (np.r_[np.ones((2, 196)), np.full((1, 196), np.inf)], "#2 holds NaN or infinity"),
        (np.ones(195), "195 values each.*196"),
        (np.ones((196, 1)), "1 values each"),
        (np.ones((1, 196, 7, 7)), "Average a feature map"),
        ([[1.0] * 196, [1.0]], "differ in width"),
        ([], "shape"),
        (None, "real numbers"),
        ("a.png", "real numbers"),
    ],
)
def test_what_cannot_be_judged(guard, embedding, message):
    for call in (guard.is_ood, guard.score):
        with pytest.raises(HodError, match=message):
            call(embedding)


ROWS = blobs(60)[0]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((ROWS[:29],), "needs 30 and there are 29"),
        ((ROWS[:0],), "there are 0"),
        ((ROWS[:1].repeat(50, 0),), "49 exact copies"),
        ((ROWS, None, 0.001), "needs 1010"),
        ((ROWS, None, 5), "between 0 and 1"),
        ((ROWS, [0, 1]), "60 embeddings but 2 labels"),
        ((ROWS, range(60)), "alone in their class"),
        ((ROWS[0],), r"\(n, width\)"),
        ((np.where(ROWS > 3, np.nan, ROWS),), "NaN"),
    ],
)
def test_what_cannot_be_fitted(arguments, message):
    with pytest.raises(HodError, match=message):
        Guard.fit(*arguments)


def test_a_saved_guard_is_the_same(guard, saved, fresh):
    opened, content = Guard(str(saved)), saved.read_bytes()
    assert np.array_equal(opened.score(fresh), guard.score(fresh))
    for name in ("threshold", "false_alarm_range", "strays", "width"):
        assert getattr(opened, name) == getattr(guard, name)
    opened.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [content]


def test_a_model_is_neither_opened_nor_overwritten(guard, tiny):
    content = tiny.read_bytes()
    with pytest.raises(HodError, match="model, not a guard"):
        Guard(tiny)
    with pytest.raises(HodError, match="would be lost"):
        guard.save(tiny)
    assert tiny.read_bytes() == content


def test_a_guard_is_not_opened_as_a_detector(saved):
    with pytest.raises(HodError, match="is a guard, not a model"):
        Detector(saved)


def test_what_is_no_guard(saved, fresh):
    with pytest.raises(HodError, match=r"use Guard\.fit"):
        Guard(fresh)
    with pytest.raises(HodError, match="Cannot open"):
        Guard(saved.with_name("missing"))
    content = saved.read_bytes()
    for damaged in (b"", content[:-100], content[:9000] + b"xx" + content[9002:]):
        saved.write_bytes(damaged)
        with pytest.raises(HodError, match="damaged"):
            Guard(saved)


def rewritten(path, member, content):
    with ZipFile(path) as old, ZipFile(new := path.with_name("new.guard"), "w") as file:
        for name in old.namelist():
            file.writestr(name, content if name == member else old.read(name))
    return new


def test_every_array_is_checked(saved):
    with np.load(saved) as file:
        arrays = {name: file[name] for name in file if name not in ("manifest.json", "strays")}
    for name, array in arrays.items():
        for wrong in (array * np.nan, array[..., 1:], array.astype(object)):
            np.save(content := io.BytesIO(), wrong)
            with pytest.raises(HodError, match="damaged"):
                Guard(rewritten(saved, f"{name}.npy", content.getvalue()))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"guard": 2}, "Upgrade"),
        ({"threshold": float("nan")}, "damaged"),
        ({"threshold": 1e999}, "damaged"),
        ({"k": 10**6}, "damaged"),
        ({"novelty": {"radius": 0, "slope": -1, "cap": 4}}, "damaged"),
    ],
)
def test_the_manifest_is_checked(saved, change, message):
    with ZipFile(saved) as file:
        manifest = json.loads(file.read("manifest.json"))
    with pytest.raises(HodError, match=message):
        Guard(rewritten(saved, "manifest.json", json.dumps(manifest | change)))


WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, scipy=None, sklearn=None)
import numpy, hod_edge
hod_edge.Guard.fit(numpy.random.default_rng(0).normal(size=(60, 32))).save(sys.argv[1])
assert hod_edge.Guard(sys.argv[1]).is_ood([9.0] * 32)
"""


def test_numpy_is_enough(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, tmp_path / "a.guard"], check=True)


def test_the_example(tmp_path, monkeypatch, capsys):
    pytest.importorskip("sklearn")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/guard_classifier.py"))
    familiar, unfamiliar = map(int, re.findall(r"(\d+)% unknown", capsys.readouterr().out))
    assert familiar <= 10
    assert unfamiliar >= 75
