"""The other side of a threshold: images that a model must still flag, and what follows if not."""

import numpy as np
from PIL import Image, ImageDraw

from hod_edge.bank.encoding import encode_array
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.resize import Shape, resize
from hod_edge.model.model import Challenges, Variant
from hod_edge.scoring.outputs import Encode

BLANK, FOREIGN, ALTERED = "blank", "foreign", "altered"
DESCRIPTIONS = {BLANK: "blank frames", FOREIGN: "foreign scenes", ALTERED: "altered images"}
ALTERED_SOURCES = 64  # familiar images that the altered ones are made from

_LEAST_CATCH = {BLANK: 0.75, FOREIGN: 0.5}
# There are eight alterations, and an update may make any one of them familiar.
_MOST_LOST = {BLANK: 0.05, FOREIGN: 0.05, ALTERED: 0.15}


def make_challenges(
    encode: Encode, preprocessing: Preprocessing, familiar: np.ndarray | None = None
) -> Challenges:
    """Blank frames, foreign scenes and, if there are `familiar` images, altered copies of those."""
    rng, shape = np.random.default_rng(0), preprocessing.shape
    blanks = zip((0, 3, 10, 90, 170, 245, 252, 255), (0, 1, 3, 2, 2, 3, 1, 0), strict=True)
    foreign = foreign_scenes(shape)
    images = {
        BLANK: [rng.normal(level, noise, (*shape, 3)).clip(0, 255) for level, noise in blanks],
        FOREIGN: foreign,
        ALTERED: [] if familiar is None else _altered(familiar, foreign),
    }
    every = np.array([image for own in images.values() for image in own]).astype(np.uint8)
    outputs = encode_array(encode, preprocessing.paint(every))
    return Challenges(outputs, np.repeat(list(images), [len(own) for own in images.values()]))


def foreign_scenes(shape: Shape) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    grains = (4, 4), (16, 16), (64, 64), shape
    noise = [rng.integers(256, size=(*grain, 3), dtype=np.uint8) for grain in grains]
    scenes = [_dead_leaves(rng, max(shape), grey=n % 4 == 0) for n in range(28)]
    return [resize(image, shape) for image in (*scenes, *noise)]


def blind_spots(variant: Variant) -> str:
    """What passes that no camera's model should accept, for a message. Empty if nothing does."""
    catch = variant.catch()
    return " and ".join(
        f"{1 - catch[kind]:.0%} of {DESCRIPTIONS[kind]}"
        for kind, least in _LEAST_CATCH.items()
        if catch[kind] < least
    )


def lost_catch(before: Variant, after: Variant) -> str:
    """What `after` flags clearly less of, of what `before` mostly caught. Empty if nothing."""
    old, new = before.catch(), after.catch()
    return " and ".join(
        f"{new[kind]:.0%} of {DESCRIPTIONS[kind]}, down from {old[kind]:.0%}"
        for kind in old
        if old[kind] > 0.5 and old[kind] - new[kind] > _MOST_LOST[kind]
    )


def _dead_leaves(rng: np.random.Generator, size: int, grey: bool) -> np.ndarray:
    """Overlapping shapes whose sizes follow a power law, as those in natural images do."""
    side, tint = 2 * size, rng.uniform(40, 215, 3)
    draw = ImageDraw.Draw(canvas := Image.new("RGB", (side, side), tuple(tint.astype(int))))
    radii = side * np.minimum(rng.uniform(0.02, 0.08) / np.sqrt(rng.random(200)), 0.4)
    for radius in radii:
        centre, half = rng.uniform(0, side, 2), radius * rng.uniform(0.3, 1, 2)
        colour = (tint + rng.normal(0, 50) + rng.normal(0, 25, 3)).clip(0, 255).astype(int)
        shape = draw.ellipse if rng.random() < 0.6 else draw.rectangle
        shape([*(centre - half), *(centre + half)], tuple(colour))
    return np.atleast_3d(np.asarray(canvas.convert("L") if grey else canvas))


def _altered(images: np.ndarray, foreign: list[np.ndarray]) -> list[np.ndarray]:
    """What can happen to a camera or in front of it. Changes of light are not among them."""
    shape = height, width = images.shape[1], images.shape[2]
    thirds, coarse = (height // 3, width // 3), (max(height // 16, 4), max(width // 16, 4))
    centre = tuple(slice(third, -third) for third in thirds)
    middle = np.zeros((*shape, 1), bool)
    middle[centre] = True
    left = np.arange(width)[:, None] < width // 2
    altered = []
    for n, image in enumerate(images):
        choices = (
            resize(resize(image, coarse), shape),  # defocused
            resize(image[centre], shape),  # zoomed in
            np.roll(image, thirds, axis=(0, 1)),  # knocked aside
            resize(np.rot90(image), shape),
            np.rot90(image, 2),
            255 - image,
            np.where(left, 20, image),  # half covered
            np.where(middle, foreign[n % len(foreign)], image),
        )
        altered.append(choices[n % len(choices)])
    return altered
