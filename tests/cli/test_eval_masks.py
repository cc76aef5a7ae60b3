"""`hod-edge eval` on a set in MVTec AD's layout."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from sklearn.metrics import roc_auc_score

from hod_edge import Detector
from hod_edge.cli.main import main
from hod_edge.evaluation.sets import judge
from hod_edge.model.file import load_model, save_model
from hod_edge.statistics.localisation import enlarge

BOXES = {"left": (30, 60, 78, 108), "right": (170, 110, 218, 158)}


def run(*arguments, code=0):
    result = CliRunner().invoke(main, ["eval", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def evaluate(*arguments):
    result = run("--json", *arguments)
    return json.loads(result.stdout.splitlines()[-1]), result.output


def mask_of(box):
    mask = np.zeros((192, 256), np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = 255
    return mask


@pytest.fixture(scope="module")
def root(tmp_path_factory, scene, write_folder):
    root, frames = tmp_path_factory.mktemp("set"), iter(scene.frames(8))
    write_folder(root / "train/good", [next(frames)])
    write_folder(root / "test/good", [next(frames) for _ in range(3)])
    for kind, box in BOXES.items():
        write_folder(root / "test" / kind, [scene.with_object(next(frames), box) for _ in range(2)])
        (root / "ground_truth" / kind).mkdir(parents=True)
        for row in range(2):
            Image.fromarray(mask_of(box)).save(root / "ground_truth" / kind / f"{row}_mask.png")
    return root


@pytest.fixture(scope="module")
def expected(scene_path, root):
    figures, output = evaluate(scene_path, root)
    assert "Warning" not in output
    return figures


@pytest.fixture
def copy(root, tmp_path):
    return shutil.copytree(root, tmp_path / "copy")


def exact_pixel_auroc(model, root, columns=np.s_[:], watched=np.s_[:]):
    """By scikit-learn, of a model whose region is `columns`, on the `watched` ones of those."""
    heats, masks, detector = [], [], Detector(model, device="cpu")
    for path in root.glob("test/*/*.png"):
        mask = mask_of(BOXES.get(path.parent.name, (0, 0, 0, 0)))[:, columns] > 0
        if path.parent.name == "good" or mask[:, watched].any():
            heats.append(enlarge(detector.predict(path).heat, mask.shape)[:, watched])
            masks.append(mask[:, watched])
    return roc_auc_score(np.ravel(masks), np.ravel(heats))


def test_a_set_gives_pixel_and_box_figures(scene_path, root, expected):
    overall = expected["overall"]
    assert list(expected["unknown"]) == [str(root / "test" / kind) for kind in BOXES]
    assert (expected["known"]["images"], overall["images"], overall["masks"]["used"]) == (3, 4, 4)
    assert overall["misses"] == 0 and overall["box_on_defect"] == 1
    assert overall["pixel_auroc"] == pytest.approx(exact_pixel_auroc(scene_path, root), abs=1e-4)
    assert overall["pixel_auroc"] > 0.9 and overall["aupro"] > 0.7
    assert len(overall["intervals"]) == 8
    assert all(low <= overall[key] <= high for key, (low, high) in overall["intervals"].items())


@pytest.mark.parametrize(
    "words",
    [
        "test",
        "--known .",
        "--known test",
        "--known test/good --unknown test/",
        "--known test/good --unknown test/left test/right",
    ],
)
def test_any_way_to_name_it_gives_the_same(scene_path, root, expected, words, monkeypatch):
    monkeypatch.chdir(root)
    figures, _ = evaluate(*words.split(), scene_path)
    assert list(figures["unknown"]) == ["test/left", "test/right"]
    assert (figures["known"], figures["overall"]) == (expected["known"], expected["overall"])


def test_masks_as_people_save_them(scene_path, copy, expected):
    left, right = (mask_of(box) for box in BOXES.values())
    white, masks = np.full_like(left, 255), copy / "ground_truth"
    Image.fromarray(left // 255).save(masks / "left/0_mask.png")
    Image.fromarray(np.dstack([left, 0 * left, 0 * left, white])).save(masks / "left/1_mask.png")
    Image.fromarray(np.dstack([white, white, white, right])).save(masks / "right/0_mask.png")
    (masks / "right/1_mask.png").rename(masks / "right/1.png")
    assert evaluate(scene_path, copy)[0]["overall"] == expected["overall"]


def test_unusable_masks_are_named_and_their_images_still_count(scene_path, copy, expected):
    masks = copy / "ground_truth"
    (masks / "left/0_mask.png").unlink()
    Image.new("L", (256, 192)).save(masks / "left/1_mask.png")
    Image.new("L", (128, 96), 255).save(masks / "right/0_mask.png")
    (masks / "right/1_mask.png").write_text("no picture")
    figures, output = evaluate(scene_path, copy)
    overall = figures["overall"]
    assert overall["auroc"] == expected["overall"]["auroc"] and overall["pixel_auroc"] is None
    assert list(overall["masks"].values()) == [0, 1, 1, 1, 1, 0]
    assert f"is missing, such as {masks / 'left/0_mask.png'}" in output
    assert f"marks nothing, such as {masks / 'left/1_mask.png'}" in output
    assert "(128 x 96, for an image of 256 x 192)" in output and "cannot be read" in output
    assert "pixel AUROC" in run(scene_path, copy).stdout


def test_only_what_the_model_watches_counts(scene_path, root, tmp_path):
    """The right half is its region, and the left half of that is ignored."""
    model = load_model(scene_path)
    height, width = model.preprocessing.shape
    ignored = np.tile(np.arange(width) < width // 2, (height, 1))
    preprocessing = replace(model.preprocessing, region=(0.5, 0, 1, 1), ignored=ignored)
    save_model(replace(model, preprocessing=preprocessing), path := tmp_path / "m.hod")
    figures, output = evaluate(path, root)
    assert figures["overall"]["masks"]["unwatched"] == 2 and "does not watch" in output
    exact = exact_pixel_auroc(path, root, np.s_[128:], np.s_[64:])
    assert figures["overall"]["pixel_auroc"] == pytest.approx(exact, abs=1e-4)


def test_the_table_has_boxes_and_says_which_touch(scene_path, copy, tmp_path):
    Image.fromarray(mask_of((0, 0, 8, 8))).save(copy / "ground_truth/right/1_mask.png")
    figures, _ = evaluate(scene_path, copy, "--table", tmp_path / "t.csv")
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines()))
    assert [row["box_on_defect"] for row in rows] == ["", "", "", "1", "1", "1", "0"]
    assert figures["overall"]["box_on_defect"] == 0.75
    verdict = Detector(scene_path).predict(rows[-1]["path"])
    assert (rows[-1]["outcome"], rows[-1]["reason"]) == ("catch", verdict.reason or "")
    np.testing.assert_allclose(json.loads(rows[-1]["boxes"]), verdict.boxes, 1e-3)


def test_without_masks_or_heat_maps_the_other_figures_remain(scene_path, tiny, copy, expected):
    figures, output = evaluate(tiny, copy)
    assert figures["overall"]["masks"] is None and "gives no heat maps" in output
    shutil.rmtree(copy / "ground_truth")
    overall = evaluate(scene_path, copy)[0]["overall"]
    assert overall["masks"] is None and overall["auroc"] == expected["overall"]["auroc"]


def test_another_layout_is_explained(scene_path, root):
    assert "has no folder test/good" in run(scene_path, root / "ground_truth", code=1).output
    assert "Missing option '--known'" in run(scene_path, "--unknown", root, code=2).output


def test_no_heat_map_is_kept(scene_path, root):
    judged = judge(Detector(scene_path), root / "test/left")
    assert all(image.verdict.heat is None and image.verdict.boxes for image in judged.images)
