"""Masks as people save them, and the input pixels that they take out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter
from sklearn.datasets import load_sample_image

from hod_edge import HodError
from hod_edge.frames.mask import read_mask, touched_pixels
from hod_edge.frames.pixels import WHOLE_FRAME, Pixels
from hod_edge.frames.preprocessing import Preprocessing


def drawn():
    draw = ImageDraw.Draw(canvas := Image.new("1", (320, 240)))
    draw.ellipse((21, 30, 130, 101), 1)
    draw.line((150, 220, 300, 90), 1, 9)
    return np.asarray(canvas)


MARKED = drawn()
PHOTO = load_sample_image("china.jpg")[:240, :320]


def painted(stroke, background, dtype=np.uint8):
    marked = MARKED[..., None] if np.ndim(stroke) else MARKED
    return np.where(marked, stroke, background).astype(dtype)


def with_palette(colours, **info):
    image = Image.fromarray(painted(1, 0))
    image.putpalette(colours)
    image.info |= info
    return image


IMAGES = {
    "grey.png": Image.fromarray(painted(255, 0)),
    "ones.png": Image.fromarray(painted(1, 0)),
    "video range.png": Image.fromarray(painted(235, 16)),
    "one bit.png": Image.fromarray(MARKED),
    "one bit.tif": Image.fromarray(MARKED),
    "deep.png": Image.fromarray(painted(65535, 0, np.uint16)),
    "deep ones.png": Image.fromarray(painted(1, 0, np.uint16)),
    "rgb.bmp": Image.fromarray(painted((255, 255, 255), 0)),
    "blue.png": Image.fromarray(painted((0, 0, 255), 0)),
    "labelled.png": with_palette([0, 0, 0, 128, 0, 0]),
    "palette layer.gif": with_palette([255, 255, 255, 0, 0, 0], transparency=0),
    "opaque.png": Image.fromarray(painted((255,) * 4, (0, 0, 0, 255))),
    "white strokes.png": Image.fromarray(painted((255,) * 4, (255, 255, 255, 0))),
    "black strokes.png": Image.fromarray(painted((0, 0, 0, 255), (255, 255, 255, 0))),
    "translucent.png": Image.fromarray(painted((200, 30, 30, 90), 0)),
    "grey and alpha.png": Image.fromarray(painted((0, 255), 0)),
    "grey.jpg": Image.fromarray(painted(255, 0)),
    "rgb.jpg": Image.fromarray(painted((255, 255, 255), 0)),
}


@pytest.mark.parametrize("name", IMAGES)
def test_every_way_of_saving_marks_the_same(name, tmp_path):
    IMAGES[name].save(tmp_path / name)
    for mask in (tmp_path / name, IMAGES[name]):
        np.testing.assert_array_equal(read_mask(mask), MARKED)


@pytest.mark.parametrize("dtype", [bool, np.int32, np.int64, np.float32, np.float64])
def test_arrays_of_any_type(dtype):
    for mask in (MARKED.astype(dtype), MARKED[..., None].astype(dtype)):
        np.testing.assert_array_equal(read_mask(mask), MARKED)


def test_a_soft_edge_counts_from_its_middle():
    soft = IMAGES["grey.png"].filter(ImageFilter.GaussianBlur(2))
    assert (read_mask(soft) != MARKED).mean() < 0.002


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (PHOTO, "photograph"),
        (PHOTO // 8, "photograph"),
        (load_sample_image("flower.jpg"), "photograph"),
        (np.where(MARKED[..., None], 255, PHOTO), "photograph"),
        (np.dstack([PHOTO, painted(0, 255)]), "photograph"),
        (np.where(np.arange(320) < 12, 1, painted(2, 0)), "dim area"),
        (painted(np.nan, 0, float), "finite"),
        (painted(1, -1, int), "at least 0"),
        (np.full((4, 4), "a"), "booleans"),
        (MARKED[None], "H x W"),
        (MARKED[:0], "H x W"),
        ([[0, 1]], "not list"),
        ("no such mask.png", "Cannot read no such mask.png"),
    ],
)
def test_what_is_not_clearly_a_mask_is_refused(mask, cause):
    with pytest.raises(HodError, match=cause):
        read_mask(mask)


def shapes(most):
    return st.tuples(st.integers(1, most), st.integers(1, most))


@settings(max_examples=150)
@given(
    mask=shapes(24),
    frame=shapes(10),
    shape=shapes(10),
    region=st.sampled_from([WHOLE_FRAME, (0.15, 0.3, 0.85, 0.95)]),
    seed=st.integers(0, 99),
)
def test_exactly_the_pixels_that_a_marked_one_reaches(mask, frame, shape, region, seed):
    """At these sizes every weight is large enough for one white pixel to show in the resize."""
    marked = np.random.default_rng(seed).random(mask) < 2 / np.prod(mask)
    fine = marked.repeat(frame[0], 0).repeat(frame[1], 1)
    in_frame = fine.reshape(frame[0], mask[0], frame[1], mask[1]).any((1, 3))
    white = Pixels(255 * in_frame[..., None].astype(np.uint8))
    reached = Preprocessing(shape, region)(white)[..., 0] > 0
    np.testing.assert_array_equal(touched_pixels(marked, [frame], region, shape), reached)


@pytest.mark.parametrize("shape", [(50, 90), (300, 333)])
def test_nothing_inside_the_mask_changes_the_input(shape):
    region = (0.1, 0.05, 0.93, 1.0)
    ignored = touched_pixels(MARKED, [(240, 320), (480, 640)], region, shape)
    preprocessing = Preprocessing(shape, region, ignored=ignored)
    for scale in (1, 2):
        photo, marked = (a.repeat(scale, 0).repeat(scale, 1) for a in (PHOTO, MARKED[..., None]))
        image = preprocessing(Pixels(photo))
        assert np.array_equal(image, preprocessing(Pixels(np.where(marked, ~photo, photo))))
        assert not image[ignored].any()
        assert np.array_equal(image[~ignored], preprocessing.unpainted(Pixels(photo))[~ignored])


def test_masks_are_compared_by_value():
    one, same, other, none = (
        Preprocessing(MARKED.shape, ignored=mask) for mask in (MARKED, MARKED.copy(), ~MARKED, None)
    )
    assert one == same and len({one, same, other, none}) == 3
