"""Each hint comes once, for its own cause only, and at a bounded cost."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hod_edge
from hod_edge import HodWarning
from hod_edge.detector.hints import InputHints
from hod_edge.frames.pixels import Pixels, as_pixels
from hod_edge.frames.preprocessing import Preprocessing

THERMAL, TWELVE_BITS, FULL = (7775, 8525), (0, 4095), (0, 65535)


@pytest.fixture(scope="module")
def grey(known):
    return known[0][0]


@pytest.fixture(scope="module")
def red(grey):
    return (grey[..., None] * [1, 0.5, 0.1]).astype(np.uint8)


@pytest.fixture
def said():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HodWarning)
        yield lambda: [str(warning.message) for warning in caught]


def is_blue(pixels):
    """The verdict of a model that knows red and grey things."""
    red, _, blue = pixels.resized((1, 1)).ravel()
    return blue > red


def show(frames, flags=is_blue, is_array=True, threads=1, **preprocessing):
    """The number of extra verdicts that the hints asked for."""
    hints, asked = InputHints(Preprocessing((32, 32), **preprocessing)), []

    def observe(frame):
        pixels = frame if isinstance(frame, Pixels) else as_pixels(frame)
        hints.observe(pixels, is_array, flags(pixels), lambda p: asked.append(1) or flags(p))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(observe, frames))
    return len(asked)


@pytest.mark.parametrize("threads", [1, 4])
def test_swapped_colours_are_named_after_and_among_familiar_frames(said, red, grey, threads):
    blue = red[..., ::-1]
    show([grey] * 50 + [red] * 50 + [blue, blue, grey] * 40, threads=threads)
    (message,) = said()
    assert 'channels="bgr"' in message


def test_the_hint_names_the_other_order(said, red):
    show([Pixels(red, bgr=True)] * 6)
    assert 'channels="rgb"' in said()[0]


def test_no_runs_are_spent_on_files_grey_frames_or_lone_alarms(said, red, grey):
    assert show([red[..., ::-1]] * 50, is_array=False) == 0
    assert show([grey, np.dstack([grey] * 3)] * 50, flags=lambda _: True) == 0
    assert show([red, red, red[..., ::-1]] * 50) == 0
    assert not said()


def test_a_long_event_costs_few_runs_and_leaves_some_for_a_swap(said, red):
    def flags(pixels):
        return pixels.array.shape[0] == 9 or is_blue(pixels)

    assert show([red[10:19]] * 2000, flags) <= 12
    assert not said()
    show([red[10:19]] * 100 + [red[..., ::-1]] * 100, flags)
    assert len(said()) == 1


def test_runs_are_bounded_for_good(said, red):
    assert show(([red[..., ::-1]] * 3 + [red] * 3) * 100) == 24
    assert not said()


@pytest.mark.parametrize(
    "levels, low, high, warns",
    [
        (FULL, 0, 1023, True),
        (FULL, 0, 16383, True),
        (FULL, 7900, 8400, True),
        (FULL, 0, 65535, False),
        (TWELVE_BITS, 3000, 65535, True),
        (TWELVE_BITS, 0, 1023, True),
        (TWELVE_BITS, 0, 4095, False),
        (THERMAL, 29_300, 29_800, True),
        (THERMAL, 7900, 8400, False),
        (THERMAL, 0, 0, False),
    ],
)
def test_another_range_is_named(said, grey, levels, low, high, warns):
    frame = (low + grey / 255 * (high - low)).astype(np.uint16)
    assert show([frame] * 40, lambda _: True, levels=levels) == 0
    assert len(said()) == warns
    assert all(f"{levels[0]} (black) to {levels[1]} (white)" in message for message in said())


def test_dusk_is_not_another_range(said, grey):
    deep = grey.astype(np.uint16)
    show([deep * 257] + [deep * 16] * 40, lambda _: True)
    assert not said()


@pytest.mark.parametrize("levels, warns", [(THERMAL, True), (TWELVE_BITS, False), (FULL, False)])
def test_8_bits_suit_all_but_a_narrow_range(said, grey, levels, warns):
    show([grey] * 3, levels=levels)
    assert ["is 8-bit" in message for message in said()] == [True] * warns


@pytest.mark.parametrize(
    "aspect, warns", [(16 / 9, True), (3 / 4, True), (1.36, False), (None, False)]
)
def test_another_aspect_ratio_is_named(said, grey, aspect, warns):
    show([grey[:21]] * 3, aspect=aspect, region=(0, 0, 0.5, 1))
    assert ["28 x 21" in message for message in said()] == [True] * warns


def test_a_detector_names_unscaled_12_bit_frames(fitted_path, known):
    frames = known[0][:10].astype(np.uint16) * 16
    with hod_edge.Detector(fitted_path, device="cpu") as detector:
        with pytest.warns(HodWarning, match="bit depth") as caught:
            scores = detector.score(frames)
        assert len(caught) == 1
        assert np.array_equal(scores, detector.score(frames))
