import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import quality
from click.testing import CliRunner
from defects import Answer, figures, inspection_sets
from inspection import our_keys, thinned
from inspection_tables import by_detector, by_patch_bank
from PIL import Image
from runs import Key, Run, read_runs, save_run

from hod_edge import Detector, HodError
from hod_edge.training.options import FitOptions

SQUARE = np.s_[8:32, 36:60]


@pytest.fixture
def data(tmp_path, photo_crops, write_folder):
    """One set: views of a photograph, four of them with a magenta square."""
    folder, images = tmp_path / "inspection" / "wall", photo_crops("china", 64, 300, within=6)
    images[60:, SQUARE[0], SQUARE[1]] = (255, 0, 255)
    write_folder(folder / "train/good", images[:40])
    write_folder(folder / "test/good", images[40:60])
    write_folder(folder / "test/square", images[60:])
    (masks := folder / "ground_truth/square").mkdir(parents=True)
    mask = np.zeros((64, 64), bool)
    mask[SQUARE] = True
    for row in range(4):
        Image.fromarray(mask).save(masks / f"{row}_mask.png")
    return tmp_path


def run(detector, name, misses, seed=0, **options):
    return Run(Key(detector, options, name, seed), {"misses": misses}, {})


def invoke(data, *options):
    paths = ["--data", str(data), "--output", str(data / "runs.json")]
    return CliRunner().invoke(quality.main, [*paths, "--suite", "inspection", *options])


def test_figures_of_known_answers(data):
    on, off = (50, 20, 64, 40, 1.0), (0, 0, 36, 64, 1.0)
    said = {"0": (0.0, []), "1": (1.0, [on, off]), "2": (1.0, [off, on]), "3": (1.0, [])}

    def answer(path):
        heat = (np.asarray(Image.open(path)) == (255, 0, 255)).all(2).astype(np.float32)
        if path.parent.name == "good":
            return Answer(0.5, heat, path.stem == "0")
        score, boxes = said[path.stem]
        return Answer(score, heat, score > 0.5, boxes)

    (problem,) = inspection_sets(data, [])
    common = {"AUROC": 75, "misses": 25, "pixel AUROC": 100, "AUPRO": 100}
    shipped = {"shipped misses": 25, "false alarms": 5, "box on defect": 100 / 3}
    assert figures(problem, answer) == pytest.approx(common | shipped)
    assert figures(problem, lambda path: Answer(*answer(path)[:2])) == pytest.approx(common)


def test_a_wrong_name_or_a_missing_mask_is_refused(data):
    with pytest.raises(HodError, match="Choose from wall"):
        inspection_sets(data, ["floor"])
    (data / "inspection/wall/ground_truth/square/2_mask.png").unlink()
    with pytest.raises(HodError, match="2_mask"):
        inspection_sets(data, [])


def test_writers_at_once_lose_no_run_and_a_repeat_replaces(tmp_path):
    path, runs = tmp_path / "runs.json", [run("a", "tile", 1.0, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: save_run(path, each), runs))
    save_run(path, again := run("a", "tile", 2.0, 7))
    assert sorted(read_runs(path), key=lambda each: each.key.seed) == [*runs[:7], again]


def test_another_file_is_left_as_it_is(data):
    (data / "runs.json").write_text(text := json.dumps({"suite": "camera", "runs": []}))
    assert "Name another file" in invoke(data, "--no-peers").output
    assert (data / "runs.json").read_text() == text


def test_means_weigh_sets_alike_and_need_them_all_but_bottle():
    runs = [run("a", "tile", 10), run("a", "tile", 30, seed=1), run("a", "screw", 50)]
    runs += [run("a", "bottle", 0), run("b", "tile", 1), run("a", "tile", 99, patch_dim=2)]
    rows = by_detector(runs, ["bottle", "screw", "tile"])
    assert [(row["detector"], row["misses"]) for row in rows if row["set"] == "mean"] == [("a", 35)]


def test_a_sweep_has_a_row_for_each_dimension_and_size():
    swept = {"patch_dim": (16, 4), "patch_bank_size": (1000, 2000)}
    keys = our_keys(["screw", "tile"], 2, {"effort": "fast"}, swept)
    runs = [Run(key, {"misses": key.options["patch_dim"] + key.seed}, {}) for key in keys]
    rows = by_patch_bank(runs, ["screw", "tile"])
    assert [(row["patch_dim"], row["patch_bank_size"], row["mean"]) for row in rows] == [
        (dim, size, dim + 0.5) for dim in (4, 16) for size in (1000, 2000)
    ]


def test_peers_get_every_image_unless_there_are_too_many():
    images = list(range(640))
    assert thinned(images, None) == thinned(images, 640) == images
    assert thinned(images, 320) == images[::2] and thinned(images, 319) == images[::3]


def test_a_real_model_is_measured_once(tmp_path, scene, scene_path, write_folder, monkeypatch):
    """The shared model stands for the fit, which would take most of a minute."""
    folder, frames, mask = tmp_path / "inspection/view", scene.frames(8), np.zeros((192, 256), bool)
    mask[120:152, 150:182] = True
    write_folder(folder / "train/good", frames[:1])
    write_folder(folder / "test/good", frames[1:6])
    write_folder(folder / "test/thing", map(scene.with_object, frames[6:]))
    write_folder(folder / "ground_truth/thing", [mask, mask])
    fits = []

    def fit(train, output, progress, **options):
        fits.append((train, FitOptions.of(**options)))
        return Detector(scene_path)

    monkeypatch.setattr("inspection.fit", fit)
    data, options = tmp_path, ["--no-peers", "--seeds", "1", "--patch-dim", "64"]
    first = invoke(data, *options)
    assert first.exit_code == 0, first.output
    (saved,) = read_runs(data / "runs.json")
    assert saved.figures["shipped misses"] == 0 and saved.figures["box on defect"] == 100
    assert saved.figures["pixel AUROC"] > 85
    assert "1 of 1 runs are already" in invoke(data, *options).output
    assert read_runs(data / "runs.json") == [saved]
    assert fits == [(folder / "train", FitOptions(patch_dim=64))]


def test_the_blockwise_sampler_chooses_as_anomalibs():
    peers = pytest.importorskip("anomalib_peers")
    features, chosen = peers.torch.randn(3000, 40), []
    for sampler in (peers.KCenterGreedy, peers.BlockwiseGreedy):
        peers.torch.manual_seed(0)
        np.random.seed(0)
        chosen.append(sampler(features, 0.01).select_coreset_idxs())
    assert chosen[0] == chosen[1]
