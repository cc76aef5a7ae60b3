import base64
import io
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hod_edge import Detector, HodWarning, bank_remove, sample
from hod_edge.data.sources import from_arrays, open_source
from hod_edge.evaluation.compare import compare
from hod_edge.evaluation.report.page import write_report
from hod_edge.evaluation.sets import judge, judge_sets
from hod_edge.frames.pixels import as_pixels

MARKUP = """<script>alert("$x^$ {{ 7*7 }}")&amp; 猫"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def embedded(self, kind):
        links = (link.split(",") for link in self.links)
        return [base64.b64decode(data) for head, data in links if kind in head]


@pytest.fixture(scope="module")
def tiny():
    return Detector(Path(__file__).parents[1] / "released" / "format1.hod", device="cpu")


def assert_pictures(jpeg, image):
    shown = np.asarray(Image.open(io.BytesIO(jpeg)))
    assert np.abs(as_pixels(shown).resized((28, 28)) - image[..., None].astype(int)).mean() < 2


def test_names_stay_text(tiny, tmp_path, known, write_folder):
    folder = write_folder(tmp_path / "known", known[0][:30], [MARKUP] * 30)
    name = os.fsdecode(b"<img src=x>\xff.png")
    Image.fromarray(255 - known[0][0]).save(folder / MARKUP / name)
    unknown = {MARKUP: judge(tiny, sample.UNKNOWN)}
    write_report(tmp_path / "r.html", tiny, compare(tiny, judge(tiny, folder), unknown))
    page = Page(tmp_path / "r.html")
    assert page.text.count(MARKUP) >= 4 and "<img src=x>" in page.text
    assert "script" not in page.tags and all(link.startswith("data:") for link in page.links)
    assert len(page.embedded("svg")) == 4 and "--references" in page.text


def test_the_worst_case_stands_beside_its_reference(tiny, tmp_path, known, training):
    bank_remove(shutil.copy(tiny.path, tmp_path / "m.hod"), "sandal")  # taught from elsewhere
    tiny = Detector(tmp_path / "m.hod", device="cpu")
    familiar = judge(tiny, sample.TEST)
    unknown = {"all caught": judge(tiny, from_arrays(255 - known[0][:1], ["x"]))}
    # The first source has the right names on the wrong images.
    references = [open_source(sample.TEST), open_source(sample.TRAIN)]
    write_report(tmp_path / "r.html", tiny, compare(tiny, familiar, unknown), references)
    page, worst = Page(tmp_path / "r.html"), familiar.scores.argmax()
    nearest = familiar.images[worst].verdict.neighbours[0]
    assert_pictures(page.embedded("jpeg")[0], known[0][worst])
    assert_pictures(page.embedded("jpeg")[1], training[0][int(nearest.name[1:])])
    assert f"{familiar.flagged_share:.1%} of 400" in page.text and "None." in page.text


def test_pictures_come_from_the_right_source(tiny, tmp_path, known, training, write_folder):
    odd = 255 - known[0][0]
    first = write_folder(tmp_path / "first", known[0][:20])
    second = write_folder(tmp_path / "second", [*training[0][:3], odd, *known[0][20:25]])
    with pytest.warns(HodWarning, match="3 of 29|taken to be familiar"):
        sets = judge_sets(tiny, [str(first), str(second)], [str(sample.UNKNOWN)])
    write_report(tmp_path / "r.html", tiny, compare(tiny, *sets))
    page = Page(tmp_path / "r.html")
    assert_pictures(page.embedded("jpeg")[0], odd)
    assert "calibrate the model: 3." in page.text


def test_known_images_alone_make_a_report(tiny, tmp_path, known):
    familiar = judge(tiny, from_arrays(known[0][:20], known[1][:20]))
    write_report(tmp_path / "r.html", tiny, compare(tiny, familiar, {}))
    page = Page(tmp_path / "r.html")
    assert len(page.embedded("svg")) == 2 and "Misses" not in page.text
    assert "95% interval" in page.text


def test_a_catch_shows_its_heat_box_and_mask(scene, scene_path, tmp_path, write_folder):
    good, frame = scene.frames(2)
    frame, mask = scene.with_object(frame, (140, 110, 188, 158)), np.zeros((192, 256), bool)
    mask[110:158, 140:188] = True
    folders = [
        write_folder(tmp_path / name, [image])
        for name, image in {"test/good": good, "test/a": frame, "ground_truth/a": mask}.items()
    ]
    with Detector(scene_path, device="cpu") as detector:
        sets = judge_sets(detector, [str(folders[0])], [str(folders[1])])
        write_report(tmp_path / "r.html", detector, compare(detector, *sets))
        left, top, right, _, _ = detector.predict(frame).boxes[0]
    page = Page(tmp_path / "r.html")
    assert "The first box touches the defect" in page.text and "AUPRO" in page.text
    shown = np.asarray(Image.open(io.BytesIO(page.embedded("jpeg")[-2])), int)
    change = np.abs(shown - frame).mean(2)
    assert change[120:148, 150:178].mean() > 3 * change[:40, :60].mean()
    assert np.median(shown[top, left:right]) > 220
    assert np.median(shown[110:158, 139] @ [-1, 0, 1]) > 100  # the mask's outline is cyan
