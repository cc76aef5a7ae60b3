"""Why a frame was flagged: something is in view, or the camera is covered, blurred or moved."""

import numpy as np

from hod_edge.backends.backend import on_host
from hod_edge.detector.verdict import Verdict
from hod_edge.frames.appearance import BLOCKS, FLAT, Appearance, Look, likeness, look_of
from hod_edge.frames.pixels import Pixels
from hod_edge.model.model import Model

OBJECT, COVERED, BLURRED, MOVED = "object", "covered", "blurred", "moved"

_OF_SCORE, _OF_THRESHOLD = 0.25, 0.5  # a frame's own distance, below which its camera is in order
# Each is a share of the least that is usual.
_CONTRAST, _GLARE_CONTRAST, _TEXTURED, _SHARPNESS, _DARK = 0.3, 0.5, 0.2, 0.85, 0.4
_GLARE = 230  # levels
_COVER, _SURE_COVER = 0.25, 0.4  # of the blocks
_COVERED_BORDER = 0.3  # of the blocks along the border
_IN_PLACE = 0.5  # likeness
_QUARTER = BLOCKS // 4
_SIDES = np.s_[:_QUARTER], np.s_[-_QUARTER:], np.s_[:, :_QUARTER], np.s_[:, -_QUARTER:]
_BORDER = np.pad(np.zeros((BLOCKS - 2, BLOCKS - 2), bool), 1, constant_values=True)


def find_reason(frame: Pixels, model: Model, verdict: Verdict, image: np.ndarray | None) -> str:
    """For a flagged `frame`. `image` is the encoder's input, which is made again if need be."""
    usual, preprocessing = model.fp32.appearance, model.preprocessing
    least = min(_OF_SCORE * verdict.score, _OF_THRESHOLD * verdict.threshold)
    if usual is None or verdict.neighbours[-1].distance < least:
        return OBJECT
    if image is None:
        image = on_host(preprocessing.view(frame)).resized(preprocessing.shape)
    look = look_of(image, preprocessing.ignored)
    return diagnose(look, usual) if look else OBJECT


def diagnose(look: Look, usual: Appearance) -> str:
    """The order matters: a blank frame has no sharpness, and a blurred one has flat parts."""
    brightness = look.brightness[np.isfinite(look.brightness)].mean()
    faint = _GLARE_CONTRAST if brightness > _GLARE else _CONTRAST
    if look.contrast < faint * usual.contrast or look.textured < _TEXTURED * usual.textured:
        return COVERED
    if look.sharpness < _SHARPNESS * usual.sharpness:
        return BLURRED
    cover = _covered_share(look, usual)
    # A camera that has turned may show some sky or wall where there was detail.
    if cover < _SURE_COVER and usual.layout is not None and _has_moved(look.detail, usual.layout):
        return MOVED
    return COVERED if cover >= _COVER else OBJECT


def _covered_share(look: Look, usual: Appearance) -> float:
    """A cover reaches in from the border. It is flat where there was detail, or flat and dark."""
    light = min(look.contrast / max(usual.contrast, 1e-6), 1)  # dusk flattens everything
    odd = look.brightness < _DARK * usual.backdrop
    if usual.layout is not None:
        odd |= usual.layout > 1.5 * FLAT
    blank, watched = odd & (look.detail < light * FLAT), np.isfinite(look.detail)
    reaches_in = blank[_BORDER].sum() >= _COVERED_BORDER * watched[_BORDER].sum()
    return float(reaches_in * blank.sum() / watched.sum())


def _has_moved(detail: np.ndarray, layout: np.ndarray) -> bool:
    """Even a large object leaves some side of the scene where it was."""
    sides = [side for side in _SIDES if np.isfinite(detail[side]).sum() >= BLOCKS]
    return all(likeness(detail[part], layout[part]) < _IN_PLACE for part in (..., *sides))
