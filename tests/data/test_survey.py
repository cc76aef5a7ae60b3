"""Whatever range a sensor uses, the encoder gets a picture with its contrast."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hod_edge import HodError, HodWarning
from hod_edge.data.sources import Sample, Source, from_arrays, open_source
from hod_edge.data.stack import ImageStack
from hod_edge.data.survey import survey
from hod_edge.frames.pixels import WHOLE_FRAME, as_pixels
from hod_edge.frames.preprocessing import Preprocessing

SIZE = 56
SHAPE = SIZE, SIZE


@pytest.fixture(scope="module")
def pictures(known):
    return known[0][:40].repeat(2, 1).repeat(2, 2)


def scaled(pictures, low, high):
    return np.round(low + pictures * ((high - low) / 255)).astype(np.uint16)


def surveyed(frames, region=WHOLE_FRAME):
    return survey(from_arrays(frames, "a" * len(frames)), SHAPE, region)


def test_8_bits_need_no_levels(pictures):
    assert surveyed(pictures // 8) == Preprocessing(SHAPE, aspect=1.0)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_filled_range_gives_the_8_bit_picture(pictures, bits):
    shifted = pictures.astype(np.uint16) << (bits - 8)
    for frames, error in [(scaled(pictures, 0, 2**bits - 1), 0), (shifted, 1)]:
        preprocessing = surveyed(frames)
        assert preprocessing.levels == (0, 2**bits - 1)
        seen = np.array([preprocessing(as_pixels(frame))[..., 0] for frame in frames])
        assert np.abs(seen.astype(int) - pictures).max() <= error


@settings(max_examples=25)
@given(low=st.integers(7000, 60_000), span=st.integers(30, 3000))
def test_a_narrow_range_is_stretched_with_room_on_both_sides(pictures, low, span):
    preprocessing = surveyed(scaled(pictures, low, low + span))
    values = np.array([[low - span, low, low + span, low + 1.5 * span]], np.uint16)
    colder, coldest, hottest, hotter = preprocessing(as_pixels(values))[0, [0, 20, 35, -1], 0]
    assert hottest - coldest > 140
    assert colder + 25 < coldest and hottest < hotter - 25


FAULTS = {
    "hot pixels": (np.s_[:, 3::11, 5::13], 60_000),
    "dead pixels": (np.s_[:, 10:12, 20:22], 3),
    "dead column": (np.s_[:, :, 30], 12),
    "telemetry rows": (np.s_[:, -2:], 41_000),
    "black border": (np.s_[:, :, :8], 0),
    "the sun": (np.s_[:, :9, :9], 16_383),
    "black frame": (np.s_[-1], 0),
    "saturated frame": (np.s_[0], 65_535),
    "noisy dark frames": (np.s_[5:7], np.arange(56) + 1),
    "garbled part of a frame": (np.s_[9, :20], np.arange(56) * 1000),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_of_the_sensor_do_not_move_the_levels(pictures, fault):
    frames = scaled(pictures, 7900, 8400)
    clean, (place, value) = surveyed(frames).levels, FAULTS[fault]
    frames[place] = value
    assert surveyed(frames).levels == pytest.approx(clean, abs=25)


def test_something_small_hot_and_seldom_seen_is_within_the_levels(pictures):
    frames = scaled(pictures, 29_300, 29_600)
    frames[20:23, 10:14, 10:14] = 30_700
    assert 30_900 < surveyed(frames).levels[1] < 31_200


def test_only_the_region_sets_the_levels(pictures):
    frames = scaled(pictures, 7900, 8400)
    frames[:, :10] = 12_000
    assert surveyed(frames, (0, 0.25, 1, 1)).levels[1] < 8600


def test_blank_frames_keep_the_full_range():
    assert surveyed(np.full((3, 2, 2), 900, np.uint16)).levels == (0, 65535)


def test_an_npz_is_measured_from_end_to_end(pictures, tmp_path):
    warming = scaled(pictures, 7900, 8000).repeat(10, 0)
    warming += np.arange(400, dtype=np.uint16)[:, None, None]
    np.savez_compressed(tmp_path / "a.npz", images=warming)
    black, white = survey(open_source(tmp_path / "a.npz"), SHAPE, WHOLE_FRAME).levels
    assert black < 7900 and white > 8400


def test_aspect_is_that_of_nearly_all_whole_frames(pictures):
    wide, tall = list(pictures[:, :42]), list(pictures[:, :, :42])
    assert surveyed([tall[0], *wide], (0, 0, 0.5, 1)).aspect == 4 / 3
    assert surveyed(wide + tall).aspect is None


@pytest.mark.parametrize("dtype, most", [(np.uint8, 16), (np.uint16, 144)])
def test_few_images_are_decoded(pictures, dtype, most):
    loads = []
    sample = Sample("a", "a", lambda: loads.append(1) or as_pixels(pictures[0].astype(dtype)))
    survey(Source([sample] * 5000, 5000), SHAPE, WHOLE_FRAME)
    assert 0 < len(loads) <= most


def test_a_damaged_image_is_reported_once(pictures, write_folder, tmp_path):
    (write_folder(tmp_path, pictures[:3]) / "0.png").write_bytes(b"")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HodWarning)
        source = open_source(tmp_path)
        with ImageStack(source, survey(source, SHAPE, WHOLE_FRAME)):
            assert len(caught) == 1


@pytest.mark.parametrize("shallow", [1, 20, 38])
@pytest.mark.parametrize("low, high", [(7900, 8400), (29_300, 29_800)])
def test_8_bits_mixed_with_a_narrow_range_are_refused(pictures, shallow, low, high):
    frames = [*scaled(pictures[shallow:], low, high), *pictures[:shallow]]
    with pytest.raises(HodError, match=f"mix 8-bit pictures, such as #{40 - shallow},.* #0"):
        ImageStack(from_arrays(frames, "a" * 40), surveyed(frames))


@pytest.mark.parametrize("white", [4095, 65535])
def test_8_bits_mix_with_a_filled_range(pictures, white):
    frames = [*pictures[:20], *scaled(pictures[20:], 0, white)]
    with ImageStack(from_arrays(frames, "a" * 40), surveyed(frames)) as stack:
        assert np.array_equal(stack[np.arange(40)][..., 0], pictures)
