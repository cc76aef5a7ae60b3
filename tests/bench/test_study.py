import shutil
from pathlib import Path

import dimensions
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from study import cache, jobs
from study.benchmarks import Limits, Sources, load_benchmark
from study.measure import measure_knn
from study.results import Results
from study.search import Search, chosen, setting_at
from study.tables import report

from hod_edge import HodError

QUICK = "--known cifar10 --dim 2 --dim 4 --seeds 1 --steps 3 --batch 4"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, training, known, unknown):
    """Fashion-MNIST under the file names of the CIFAR-10 benchmark."""
    folder = tmp_path_factory.mktemp("benchmark")
    np.savez(folder / "cifar10_train.npz", images=training[0][:100], labels=training[1][:100])
    np.savez(folder / "cifar10_test.npz", images=known[0][:20], labels=known[1][:20])
    noise = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
    for name in ("textures", "places", "svhn", "mnist"):
        np.savez(folder / f"{name}.npz", images=noise)
    for place, name in enumerate(["tin_val", "cifar100_sample", "tin_cifar10"]):
        np.savez(folder / f"{name}.npz", images=unknown[0][place::3][:10])
    return folder


def sources(folder, *far, validation="tin_val"):
    names = ("cifar10_train", "cifar10_test", "tin_cifar10", *far)
    train, test, near, *far = (folder / f"{name}.npz" for name in names)
    return Sources(train, test, validation and folder / f"{validation}.npz", [near], far, size=8)


def study(output, options, *paths):
    arguments = [*options.split(), *paths, "--cache", output / "cache", "--output", output]
    return CliRunner().invoke(dimensions.main, [*map(str, arguments)], catch_exceptions=False)


def test_figures_repeat_in_other_processes_and_come_back_from_the_cache(
    folder, tmp_path, monkeypatch
):
    options = f"{QUICK} --preset paper --backbone resnet18-slim --data"
    here, there, name = tmp_path / "here", tmp_path / "there", "paper-cifar10.json"
    assert study(here, options, folder).exit_code == 0
    study(there, f"--jobs 2 {options}", folder)
    first = (here / name).read_text()
    assert first == (there / name).read_text()
    results = Results.read(here / name)
    assert results.lines == ["npos", "npos-features", "hod"] + [
        f"hod-{score}" for score in ("energy", "softmax", "origin")
    ]
    assert results.cell("hod", 2)[0]["auroc"] != results.cell("hod", 4)[0]["auroc"]
    for plot in ("paper", "paper-cifar10-disk"):
        assert np.asarray(Image.open(here / f"dimensions-{plot}.png")).std() > 10

    monkeypatch.delattr(jobs.Job, "figures")
    study(here, options, folder)
    assert (here / name).read_text() == first
    (there / "paper-cifar10.md").unlink()
    study(there, "--preset paper --redraw")
    assert (there / "paper-cifar10.md").read_text("utf-8") == report(results)


def test_fine_tuning_on_any_data_uses_what_its_search_chose(folder, tmp_path):
    data = sources(folder, "svhn")
    options = "--method npos --dim 2 --tuned-dim 2 --widenings 0 --seeds 1 --steps 3 --batch 4"
    paths = ["--train", data.train, "--test", data.test, "--near", *data.near, "--far", *data.far]
    study(tmp_path, f"{options} --input-size 32", *paths)
    results = Results.read(tmp_path / "end-to-end-cifar10_train.json")
    ((search,), (row,)) = results.searches, results.cell("npos", 2)
    *point, _ = max(search["trials"], key=lambda trial: trial[-1])
    assert len({trial[-1] for trial in search["trials"]}) > 1
    assert vars(setting_at(2, point)).items() <= row.items()
    assert search["on_edge"] == (point != [0, 0])


def test_a_search_widens_until_its_best_point_is_enclosed():
    search, rounds = Search(8), 0
    while search.on_edge:
        search.areas |= {(x, y): -((x - 3) ** 2) - (y + 1) ** 2 for x, y in search.next_points()}
        rounds += 1
    assert search.best == (3, -1)
    assert {(2, -1), (4, -1), (3, 0), (3, -2)} <= search.areas.keys()
    assert len(search.areas) == 2 + 3 * rounds


def test_dimensions_between_two_searches_get_a_setting_between_theirs():
    searches = [Search(2, {(2, 0): 1}), Search(8, {(0, -2): 1})]
    expected = [setting_at(2, (2, 0)), setting_at(4, (1, -1)), setting_at(64, (0, -2))]
    assert [chosen(searches, dim) for dim in (2, 4, 64)] == expected


@pytest.mark.parametrize(
    ("file", "addition", "kept"),
    [
        ("study/npos.py", "changed = 1", False),
        ("hod_edge/geometry.py", "changed = 1", False),
        ("hod_edge/native/search/lorentz.h", "changed", False),
        ("study/npos.py", "# a comment", True),
        ("study/figures.py", "changed = 1", True),
    ],
)
def test_the_cache_knows_the_code_that_filled_it(tmp_path, monkeypatch, file, addition, kept):
    copies = {name: shutil.copytree(path, tmp_path / name) for name, path in cache.PACKAGES.items()}
    monkeypatch.setattr(cache, "PACKAGES", copies)
    cache.Cache.under(tmp_path, cache.provenance()).write("key", "before")
    with (tmp_path / file).open("a") as source:
        source.write(addition)
    found = cache.Cache.under(tmp_path, cache.provenance()).read("key")
    assert found == ("before" if kept else None)


def test_missing_input_is_explained(tmp_path):
    assert "Give --data" in study(tmp_path, "--train x").output
    assert "train does not exist" in study(tmp_path, "--data", tmp_path).output
    assert "holds no results" in study(tmp_path, "--redraw").output
    with pytest.raises(HodError, match="does not hold results"):
        Results.read(Path(__file__))


@pytest.mark.parametrize("validation", ["tin_val", None])
def test_tuning_sees_no_reported_image_and_trains_on_none_that_it_scores(folder, validation):
    benchmark = load_benchmark(sources(folder, "svhn", validation=validation), Limits())
    tuning, reported = benchmark.tuning, benchmark.reported
    parts = [set(map(bytes, tuning.images[part])) for part in tuning.slices.values()]
    parts.append(set(map(bytes, reported.images[reported.slices["test"].start :])))
    assert all(parts) and len(set.union(*parts)) == sum(map(len, parts))
    assert (tuning.train_labels.max() < reported.train_labels.max()) == (validation is None)


def test_test_sets_choose_nothing(folder):
    splits = load_benchmark(sources(folder, "svhn"), Limits(train=60, test=15)).reported
    assert list(splits.sizes.values()) == [60, 20, 10, 15, 10, 5]
    points = splits.images.reshape(len(splits.images), -1).astype(np.float32)
    before = measure_knn(splits, points, 0.0)[0]
    points[splits.slices["test"].start :] = 0
    after = measure_knn(splits, points, 0.0)[0]
    assert after["validation_auroc"] == before["validation_auroc"]
    assert after["auroc"]["svhn"] == 50 < before["auroc"]["svhn"]


def test_two_sets_cannot_share_a_name(folder):
    with pytest.raises(HodError, match="Two sets"):
        load_benchmark(sources(folder, "svhn", "svhn"), Limits())


def test_differences_are_paired_by_seed_and_only_clear_ones_win():
    def rows(line, dim, rates):
        for seed, rate in enumerate(rates):
            sets = {"a": rate - 5, "b": rate + 5, "c": 100 - rate}
            figures = dict.fromkeys(("miss_rate", "false_alarm_rate", "auroc"), sets)
            yield {"line": line, "dim": dim, "seed": seed} | figures

    listed = [*rows("hod", 2, (10, 40, 70)), *rows("npos", 2, (19, 50, 81))]
    listed += [*rows("hod", 4, (10, 40, 70)), *rows("npos", 4, (40, 50, 60))]
    results = Results({"kinds": {"near": ["a", "b"], "far": ["c"]}}, [], listed)
    assert results.summary("hod", 2, "auroc", "near") == pytest.approx((40, 30))
    gap = results.difference("hod", "npos", 2, "miss_rate", "near")
    assert gap == pytest.approx((-10, 4.303 / 3**0.5), abs=1e-3)
    assert "| hod | npos | near | 2 | none |\n| hod | npos | far | none | 2 |" in report(results)
