"""Which images `hod-edge eval` counts, however they are given."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from hod_edge import Detector, bank_add, sample
from hod_edge.cli.main import main

MODEL = Path(__file__).parents[1] / "released" / "format1.hod"


def evaluate(*arguments):
    """The figures, and everything that was printed."""
    result = CliRunner().invoke(main, ["eval", "--json", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout.splitlines()[-1]), result.output


def refusal(*arguments):
    result = CliRunner().invoke(main, ["eval", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code
    return result.output


@pytest.fixture(scope="module")
def fresh(tmp_path_factory, known, write_folder):
    return write_folder(tmp_path_factory.mktemp("fresh"), known[0][:40], known[1][:40])


@pytest.fixture(scope="module")
def strange(tmp_path_factory, unknown, write_folder):
    return write_folder(tmp_path_factory.mktemp("strange"), unknown[0][:20], unknown[1][:20])


@pytest.fixture(scope="module")
def expected(fresh, strange, known):
    figures, output = evaluate(MODEL, "--known", fresh, "--unknown", strange)
    detector = Detector(MODEL)
    false_alarms = np.mean(detector.score(known[0][:40]) > detector.threshold)
    assert (figures["known"]["images"], figures["known"]["false_alarms"]) == (40, false_alarms)
    assert figures["known"]["accuracy"] > 0.6 and "Warning" not in output
    return figures


@pytest.fixture
def mixed(fresh, tmp_path):
    return shutil.copytree(fresh, tmp_path / "mixed")


def assert_same_but_for(figures, expected, **left_out):
    counts = expected["known"]["left_out"] | left_out
    assert figures["known"] == expected["known"] | {"left_out": counts}
    assert figures["unknown"] == expected["unknown"]


@settings(max_examples=20)
@given(st.data())
def test_any_order_and_grouping_of_options_gives_the_same(fresh, strange, expected, data):
    classes, cut = sorted(fresh.iterdir()), data.draw(st.integers(1, 4))
    groups = [
        [MODEL],
        ["--known", *classes[:cut]],
        [f"--known={classes[cut]}", *classes[cut + 1 :]],
        ["--unknown", strange],
        ["--device", "cpu"],
    ]
    words = [word for group in data.draw(st.permutations(groups)) for word in group]
    assert evaluate(*words)[0] == expected


@pytest.mark.parametrize("patterns", [["*/*.png"], ["*", "*"], ["*", "*/*.png"]], ids=str)
def test_files_and_repeats_count_once(fresh, strange, expected, patterns):
    paths = [path for pattern in patterns for path in fresh.glob(pattern)]
    assert evaluate(MODEL, "--unknown", strange, "--known", *paths)[0] == expected
    assert evaluate(MODEL, "--unknown", strange, "--known", fresh, "--", *paths)[0] == expected


def test_each_unknown_is_a_set(fresh, strange):
    first, *rest = sorted(strange.iterdir())
    figures, _ = evaluate(MODEL, "--unknown", first, "--known", fresh, "--unknown", *rest)
    counts = {name: row["images"] for name, row in figures["unknown"].items()}
    assert counts == {str(path): len([*path.iterdir()]) for path in (first, *rest)}


def test_images_that_the_model_has_seen_are_left_out(
    mixed, strange, expected, training, write_folder
):
    for row in range(30):  # renamed
        write_folder(mixed / training[1][row] / f"copy{row}", training[0][row : row + 1])
    figures, output = evaluate(MODEL, "--known", mixed, "--unknown", strange)
    assert_same_but_for(figures, expected, seen=30)
    assert "30 of 70 images, that the model has learnt" in output


def test_taught_images_leave_nothing_to_measure(strange, tmp_path, unknown, write_folder):
    model = shutil.copy(MODEL, tmp_path / "m.hod")
    bags = write_folder(tmp_path / "bag", unknown[0][unknown[1] == "bag"][-40:])
    bank_add(model, bags)
    assert "no images but those that the model has learnt" in refusal(
        model, "--known", bags, "--unknown", strange
    )


@pytest.mark.parametrize("pattern", [None, "*", "*/*.png"])
def test_a_class_that_the_model_lacks_is_left_out(
    mixed, strange, expected, unknown, write_folder, pattern
):
    write_folder(mixed / "bag", unknown[0][unknown[1] == "bag"][-10:])
    paths = mixed.glob(pattern) if pattern else [mixed]
    figures, output = evaluate(MODEL, "--known", *paths, "--unknown", strange)
    assert_same_but_for(figures, expected, other_class=10)
    assert "does not have" in output and "bag" in output


def test_images_without_the_models_labels_all_count(
    fresh, strange, expected, known, write_folder, tmp_path
):
    days = write_folder(tmp_path / "days", known[0][:40], ["monday", "tuesday"] * 20)
    figures, output = evaluate(MODEL, "--known", days, "--unknown", strange)
    assert figures["unknown"] == expected["unknown"] and figures["known"]["accuracy"] is None
    assert "All are taken to be familiar" in output
    assert evaluate(MODEL, "--known", *sorted(days.iterdir()), "--unknown", strange)[0] == figures

    flat = write_folder(tmp_path / "flat", known[0][40:50])
    figures, _ = evaluate(MODEL, "--known", fresh, flat, "--unknown", strange)
    assert figures["known"]["images"] == 50
    assert figures["known"]["accuracy"] == expected["known"]["accuracy"]


def test_an_image_on_both_sides_counts_on_neither(mixed, strange, expected, tmp_path):
    shutil.copy(next(strange.glob("*/*.png")), mixed / "coat" / "stray.png")
    figures, _ = evaluate(MODEL, "--known", mixed, "--unknown", strange)
    (other,) = figures["unknown"].values()
    assert (other["images"], other["left_out"]) == (19, {"in_both": 1})
    assert figures["known"]["false_alarms"] == expected["known"]["false_alarms"]
    assert "both known and unknown" in refusal(MODEL, "--known", mixed, "--unknown", mixed)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([MODEL, "--known", "--unknown", sample.UNKNOWN], "'--known' requires an argument"),
        ([MODEL, "--known", sample.TEST, "--unknown"], "'--unknown' requires an argument"),
        (["--known", sample.TEST, "--unknown", sample.UNKNOWN], "Missing argument 'MODEL'"),
        ([MODEL, "x", "--known", sample.TEST, "--unknown", sample.UNKNOWN], "extra argument (x)"),
        ([MODEL, "--known", sample.TEST, "gone", "--unknown", sample.UNKNOWN], "gone does not"),
    ],
)
def test_wrong_commands_are_explained(words, cause):
    assert cause in refusal(*words)


def test_known_images_alone_give_false_alarms_with_an_interval(fresh, expected):
    figures, _ = evaluate(MODEL, "--known", fresh)
    assert figures == expected | {"unknown": {}, "overall": None}
    low, high = figures["known"]["intervals"]["false_alarms"]
    assert low <= figures["known"]["false_alarms"] < high < 0.3
    printed = CliRunner().invoke(main, ["eval", str(MODEL), "--known", str(fresh)]).stdout
    assert f"false alarms ({100 * low:.1f}-{100 * high:.1f})" in printed


def test_the_table_has_each_image_and_keeps_names_as_text(
    fresh, unknown, write_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    odd = write_folder(Path('=1+"猫",\n2'), unknown[0][:2], ["007", "-1"])
    np.savez("more.npz", images=unknown[0][2:4])
    figures, _ = evaluate(MODEL, "--known", fresh, "--unknown", odd, "more.npz", "--table", "t.csv")
    with Path("t.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["set"], row["path"], row["label"]) for row in rows[40:]] == [
        (f"'{odd}", f"'{odd}/007/0.png", "'007"),
        (f"'{odd}", f"'{odd}/-1/1.png", "'-1"),
        ("more.npz", "more.npz#0", ""),
        ("more.npz", "more.npz#1", ""),
    ]
    scores = Detector(MODEL).score([row["path"] for row in rows[:40]])
    assert [float(row["score"]) for row in rows[:40]] == pytest.approx(scores, 1e-3)
    outcomes = [row["outcome"] for row in rows]
    assert outcomes.count("false alarm") / 40 == figures["known"]["false_alarms"]
    assert outcomes.count("miss") / 4 == figures["overall"]["misses"]
    assert "not a .csv file" in refusal(MODEL, "--known", fresh, "--table", "more.npz")
