import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from study import cache, networks
from study.experiments import PRESETS
from study.figures import Results
from study.measure import measure_knn
from study.splits import Sources, load_splits

from hod_edge import HodError

BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, training, known, unknown):
    """Fashion-MNIST under the file names of the CIFAR-10 benchmark."""
    folder = tmp_path_factory.mktemp("benchmark")
    np.savez(folder / "cifar10_train.npz", images=training[0][:250], labels=training[1][:250])
    np.savez(folder / "cifar10_test.npz", images=known[0][:60], labels=known[1][:60])
    noise = np.random.default_rng(0).integers(0, 256, (10, 28, 28), np.uint8)
    for name in ("textures", "places", "svhn", "mnist"):
        np.savez(folder / f"{name}.npz", images=noise)
    for place, name in enumerate(["tin_val", "cifar100_sample", "tin_cifar10"]):
        np.savez(folder / f"{name}.npz", images=unknown[0][place::3][:20])
    return folder


def sources(folder, *far):
    names = ("cifar10_train", "cifar10_test", "tin_val", "tin_cifar10", *far)
    train, test, validation, near, *far = (folder / f"{name}.npz" for name in names)
    return Sources(train, test, validation, [near], far)


@pytest.fixture
def study(tmp_path):
    main = runpy.run_path(str(BENCH / "dimensions.py"))["main"]

    def run(options, *paths):
        folders = ["--cache", tmp_path / "cache", "--output", tmp_path]
        arguments = [*options.split(), *map(str, [*paths, *folders])]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


def read_rows(path):
    rows = json.loads(path.read_text())["rows"]
    return [{key: value for key, value in row.items() if key != "search_us"} for row in rows]


def test_the_frozen_study_measures_every_line_and_resumes(study, folder, tmp_path, monkeypatch):
    options = "--known cifar10 --method hod --method npos --dim 2 --seeds 2 --steps 10 --data"
    assert study(options, folder).exit_code == 0
    rows = read_rows(tmp_path / "frozen-cifar10.json")
    lines = {row["line"]: row for row in rows}
    assert lines.keys() == {
        *("knn", "mahalanobis", "rmd", "novelty", "npos", "npos-features", "npos+novelty"),
        *("hod", "hod-energy", "hod-softmax", "hod-origin", "hod+novelty"),
    }
    assert lines["knn"]["auroc"]["svhn"] > 95 and lines["knn"]["accuracy"] > 60
    assert lines["hod+novelty"]["auroc"]["svhn"] > lines["hod"]["auroc"]["svhn"]
    assert lines["hod"]["bytes"] == 4 * (961 * 256 + 256 * 2 + 200 * 2)  # neck, head, bank
    for plot in ("frozen", "frozen-novelty", "frozen-disk"):
        assert np.asarray(Image.open(tmp_path / f"dimensions-{plot}.png")).std() > 10

    monkeypatch.delattr(networks.Networks, "_train")
    monkeypatch.delattr(networks, "pooled_features")
    study(options, folder)
    assert read_rows(tmp_path / "frozen-cifar10.json") == rows


def test_from_scratch_on_any_data(study, folder, tmp_path, training_folder):
    options = "--preset short --method cider --dim 3 --steps 20 --batch 16 --size 16"
    data = sources(folder, "svhn")
    paths = ["--train", training_folder, "--test", data.test, "--validation", data.validation]
    study(options, *paths, "--near", *data.near, "--far", *data.far)
    (row,) = read_rows(tmp_path / f"short-{training_folder.name}.json")
    assert row["auroc"].keys() == {"tin_cifar10", "svhn"}
    assert row["accuracy"] > 30


@pytest.mark.parametrize(
    ("file", "kept"),
    [
        ("study/npos.py", False),
        ("hod_edge/training/losses.py", False),
        ("hod_edge/native/search/lorentz.h", False),
        ("study/figures.py", True),
    ],
)
def test_a_change_to_the_code_empties_the_cache(folder, tmp_path, monkeypatch, file, kept):
    copies = [shutil.copytree(source, tmp_path / source.name) for source in cache.SOURCE_FOLDERS]
    monkeypatch.setattr(cache, "SOURCE_FOLDERS", copies)
    splits = load_splits(sources(folder, "svhn"), 8)

    def cached(value):
        return networks.Networks(PRESETS["short"], splits, tmp_path).cache.json(
            "key", lambda: value
        )

    assert cached("before") == cached("again") == "before"
    with (tmp_path / file).open("a") as source:
        source.write("changed")
    assert cached("after") == ("before" if kept else "after")


def test_missing_data_is_explained(study, tmp_path):
    assert "Give --data" in study("--train x").output
    assert "cifar10_train.npz does not exist" in study("--data", tmp_path).output


def test_held_out_images_are_not_trained_on_and_test_sets_choose_nothing(folder):
    splits = load_splits(sources(folder, "svhn"), 8, train_limit=150, test_limit=40)
    assert list(splits.sizes.values()) == [150, 50, 20, 40, 20, 10]
    points = splits.images.reshape(len(splits.images), -1).astype(np.float32)
    bank, held_out, _ = splits.for_tuning(points)
    assert not set(map(bytes, bank)) & set(map(bytes, held_out))

    before = measure_knn(splits, points, 0.0)
    points[splits.slices["test"].start :] = 0
    after = measure_knn(splits, points, 0.0)
    assert (after["k"], after["validation_auroc"]) == (before["k"], before["validation_auroc"])
    assert after["auroc"]["svhn"] == 50 < before["auroc"]["svhn"]


def test_two_sets_cannot_share_a_name(folder):
    with pytest.raises(HodError, match="Two sets"):
        load_splits(sources(folder, "svhn", "svhn"), 8)


def test_sets_are_averaged_within_a_seed_before_the_spread_is_taken():
    seeds = [{"auroc": {"a": 10, "b": 30, "c": 99}}, {"auroc": {"a": 40, "b": 20, "c": 99}}]
    summary = Results(["a", "b"], ["c"], seeds).summary(seeds, "auroc", "near")
    assert summary == pytest.approx((25, 50**0.5))
