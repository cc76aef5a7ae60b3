import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hod_edge
from hod_edge import Box, Verdict
from hod_edge.detector.drawing import draw
from hod_edge.frames.pixels import as_pixels
from hod_edge.frames.preprocessing import Preprocessing

WHOLE = Preprocessing((32, 32))


def verdict_of(heat, *boxes):
    return Verdict(bool(boxes), 1.0, 0.5, "a", (), 2.0, np.array(heat, np.float32), boxes)


def drawn(frame, verdict, preprocessing=WHOLE, most_side=None, bgr=False):
    return np.asarray(draw(as_pixels(frame, bgr), verdict, preprocessing, most_side))


def test_heat_lies_over_the_region_and_only_where_it_is_high(scene):
    (frame,), heat = scene.frames(1), np.full((6, 4), 0.5)
    heat[0, 0] = 4
    picture = drawn(frame, verdict_of(heat), Preprocessing((32, 32), (0.5, 0.5, 1, 1)))
    changed = (picture != frame).any(2)
    assert changed[96:112, 128:160].all()
    changed[96:128, 128:192] = False
    assert not changed.any()


def test_boxes_shrink_with_the_picture():
    verdict = verdict_of([[0]], Box(100, 40, 200, 120, 3.0))
    picture = drawn(np.full((200, 400), 99, np.uint8), verdict, most_side=100)
    rows, columns = np.nonzero(picture[..., 0] == 255)
    assert picture.shape == (50, 100, 3)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (25, 10, 49, 29)


@pytest.mark.parametrize("form", ["bgr", "12-bit", "alpha"])
def test_every_form_of_a_frame_gives_one_picture(scene, form):
    (frame,), verdict = scene.frames(1), verdict_of([[0, 3]], Box(9, 9, 50, 50, 3.0))
    other = {
        "bgr": frame[..., ::-1],
        "12-bit": frame.astype(np.uint16) * 16,
        "alpha": np.dstack([frame, frame[..., 0]]),
    }[form]
    picture = drawn(other, verdict, Preprocessing((32, 32), levels=(0, 4080)), bgr=form == "bgr")
    assert np.array_equal(picture, drawn(frame, verdict))


def test_a_format_1_verdict_leaves_the_frame_as_it_is(tiny, unknown):
    detector, frame = hod_edge.Detector(tiny), unknown[0][0]
    picture = drawn(frame, detector.predict(frame), detector.model.preprocessing)
    assert np.array_equal(picture, np.dstack([frame] * 3))


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 120))
def test_any_size_can_be_drawn(height, width, most_side):
    verdict = verdict_of([[0, 9], [3, 0]], Box(width - 1, 0, width, height, 9.0))
    region = Preprocessing((32, 32), (0.9, 0, 1, 0.1))
    picture = drawn(np.zeros((height, width), np.uint8), verdict, region, most_side)
    assert max(picture.shape[:2]) == min(max(height, width), most_side)
