"""A fit with a mask, on frames that have a screen in one corner."""

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from hod_edge import Detector, HodError, HodWarning, bank_add
from hod_edge.bank.strays import blank
from hod_edge.cli.main import main
from hod_edge.data.sources import from_arrays
from hod_edge.data.stack import ImageStack
from hod_edge.data.survey import survey
from hod_edge.frames.pixels import WHOLE_FRAME
from hod_edge.statistics.metrics import auroc

SCREEN = np.zeros((28, 28), bool)
SCREEN[:10, 18:] = True


def showing(images, seed):
    noise = np.random.default_rng(seed).integers(256, size=images.shape, dtype=np.uint8)
    return np.where(SCREEN, noise, images)


def unlabelled(images):
    return from_arrays(images, "a" * len(images))


def surveyed(images, mask=SCREEN, region=WHOLE_FRAME):
    return survey(unlabelled(images), (32, 40), region, mask)


def test_the_screen_changes_no_score(training, known, unknown, tmp_path):
    data, mask, path = (str(tmp_path / name) for name in ("data.npz", "mask.jpg", "m.hod"))
    np.savez(data, images=showing(training[0][:150], 0), labels=training[1][:150])
    Image.fromarray(SCREEN.repeat(9, 0).repeat(9, 1)).save(mask)
    quick = ["--effort", "fast", "--input-size", "64", "--steps", "30"]
    result = CliRunner().invoke(main, ["fit", data, "-o", path, "--ignore", mask, *quick])
    assert result.exit_code == 0 and "14.1% of the encoder's input" in result.output

    detector, familiar, strange = Detector(path), known[0][:100], unknown[0][::4]
    scores = detector.score(familiar)
    assert np.array_equal(scores, detector.score(showing(familiar, 1)))
    assert np.mean(scores > detector.threshold) < 0.15
    assert auroc(scores, detector.score(strange)) > 0.7

    sandals = unknown[0][unknown[1] == "sandal"][:40]
    np.savez(tmp_path / "more.npz", images=showing(sandals, 2), labels=["sandal"] * 40)
    before = detector.score(sandals)
    bank_add(path, tmp_path / "more.npz", force=True)
    assert detector.reload() and detector.model.preprocessing.ignored_share == 0.140625
    assert np.median(detector.score(sandals)) < detector.threshold < np.median(before)


def test_a_stack_is_painted_and_its_hashes_are_not(known):
    images, preprocessing = known[0][:8], surveyed(known[0][:8])
    with (
        ImageStack(unlabelled(images), preprocessing) as masked,
        ImageStack(unlabelled(showing(images, 0)), preprocessing) as other,
        ImageStack(unlabelled(images), surveyed(images, None)) as plain,
    ):
        rows = np.arange(len(images))
        assert np.array_equal(masked.hashes, plain.hashes)
        assert np.array_equal(masked[rows], preprocessing.paint(plain[rows]))
        assert np.array_equal(masked[rows], other[rows])
        assert np.array_equal(masked.thumbnails, other.thumbnails)


@pytest.mark.parametrize("mask", [SCREEN, ~np.roll(SCREEN, (9, -9), (0, 1))], ids=["some", "most"])
def test_a_covered_lens_is_blank_whatever_the_mask_hides(known, mask):
    images = known[0][:20].copy()
    images[:3] = np.where(mask, images[:3], np.reshape([0, 130, 255], (3, 1, 1)))
    with ImageStack(unlabelled(images), surveyed(images, mask)) as stack:
        assert np.flatnonzero(blank(stack.thumbnails, stack.labels)).tolist() == [0, 1, 2]


def test_something_hot_in_the_mask_leaves_the_levels_alone(known):
    thermal = 8000 + known[0][:20].astype(np.uint16)
    hot = np.where(SCREEN, 30_000, thermal).astype(np.uint16)
    assert surveyed(hot).levels == surveyed(thermal).levels != surveyed(hot, None).levels


@pytest.mark.parametrize(
    ("mask", "region", "cause"),
    [
        (SCREEN[:21], WHOLE_FRAME, "28 x 21, another aspect ratio than the frames' 28 x 28"),
        (np.ones((5, 5)), WHOLE_FRAME, "covers all"),
        (SCREEN, (0.7, 0, 1, 0.3), "covers all"),
    ],
)
def test_a_mask_that_does_not_suit_the_frames_is_refused(known, mask, region, cause):
    with pytest.raises(HodError, match=cause):
        surveyed(known[0][:8], mask, region)


def test_a_mask_outside_the_region_is_dropped_with_a_warning(known):
    with pytest.warns(HodWarning, match="marks nothing"):
        assert surveyed(known[0][:8], region=(0, 0.5, 1, 1)).ignored is None
