"""Image files and PIL images, as upright arrays of 8 or 16 bits."""

import os

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from hod_edge.errors import HodError

MAX_PIXELS = 80_000_000
SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Named, because some of Pillow's other readers hand the file to another program.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise HodError(
            f"The image is {width} x {height}, over the limit of {MAX_PIXELS // 10**6} "
            "megapixels. Shrink it first."
        )


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            return image_array(image)
    except UnidentifiedImageError:
        reason = "It is damaged, or not a JPEG, PNG, BMP, TIFF, WebP, GIF or PPM image."
    except Image.DecompressionBombError:
        reason = f"It is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it first."
    except OSError as error:
        reason = f"{error.strerror or error}."
    except (HodError, ValueError) as error:
        reason = str(error)
    raise HodError(f"Cannot read {os.fspath(path)}: {reason}")


def image_array(image: Image.Image) -> np.ndarray:
    """The pixels as they are meant to be seen: H x W, or H x W x 3 or 4 in RGB order."""
    check_size(*image.size)
    # Pillow gives 16-bit PGM files the 32-bit mode.
    sixteen_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    if image.mode in ("I", "F") and not sixteen_bits:
        raise HodError("A 32-bit image has no agreed white level. Convert it to 8 or 16 bits.")
    try:
        image.load()
        if image.getexif().get(0x0112, 1) != 1:  # orientation; transposing copies even when upright
            image = ImageOps.exif_transpose(image)
        if sixteen_bits:
            return np.asarray(image).astype(np.uint16)  # convert() would clip at 255
        if image.mode not in ("L", "RGB", "RGBA"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.asarray(image)
    except Exception as error:  # Pillow's parsers fail in many ways, and share no base
        raise HodError(f"The image is damaged: {error}.") from error
