"""Image files and PIL images, as upright arrays of 8 or 16 bits."""

import io
import os
import re
import sys
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from hod_edge.addresses import redacted
from hod_edge.errors import HodError

Bytes = bytes | bytearray | memoryview

MAX_PIXELS = 80_000_000
SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".pbm", ".pgm", ".png", ".pnm"}
    | {".ppm", ".tif", ".tiff", ".webp"}
)
# Named, because some of Pillow's other readers hand the file to another program.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DEEP_COLOUR = re.compile(r"(RGB[AX]?);16([BLN])")  # Pillow's raw modes: bands and byte order
_JFIF_72_DPI = b"\xff\xd8\xff\xe0\0\x10JFIF\0\1\1\1\0\x48\0\x48\0\0"
_END_OF_JPEG = b"\xff\xd9"
# Arbitrary coded data, with each restart marker that a decoder might be waiting for.
_JPEG_FILLER = b"".join(bytes([*range(109, 255, 3), 0xFF, 0xD0 + n % 8]) for n in range(9))


class OutOfMemoryError(HodError, MemoryError):
    """Nothing is wrong with the image, so it must not be left out as a damaged one is."""


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise HodError(
            f"The image is {width} x {height}, over the limit of {MAX_PIXELS // 10**6} "
            "megapixels. Shrink it first."
        )


def read_image(source: str | os.PathLike[str] | Bytes) -> np.ndarray:
    """From a file's path, or from its content."""
    kind = HodError
    name = "the image in these bytes" if isinstance(source, Bytes) else redacted(source)
    try:
        with _file(source) as file, _opened(file) as image:
            return image_array(image)
    except UnidentifiedImageError:
        reason = "It is damaged, or not a JPEG, PNG, BMP, TIFF, WebP, GIF or PPM image."
        if name.lower().endswith((".tif", ".tiff")):
            reason = "It is damaged, or its samples are not 8- or 16-bit unsigned grey or colour."
    except Image.DecompressionBombError:
        reason = f"It is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it first."
    except MemoryError:
        kind, reason = OutOfMemoryError, "There is not enough memory. Free some, or shrink it."
    except OSError as error:
        reason = f"{error.strerror or error}."
    except (HodError, ValueError) as error:
        reason = str(error)
    raise kind(f"Cannot read {name}: {reason}")


def image_array(image: Image.Image) -> np.ndarray:
    """The pixels as they are meant to be seen: H x W, or H x W x 3 or 4 in RGB order."""
    check_size(*image.size)
    tags = getattr(image, "tag_v2", {})  # a TIFF's
    # Pillow gives 16-bit PGM files the 32-bit mode.
    deep_grey = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    signed = tags.get(Tag.SampleFormat) == (2,)
    if signed or (image.mode in ("I", "F") and not deep_grey):
        samples = "Signed" if signed else "Floating-point" if image.mode == "F" else "32-bit"
        raise HodError(
            f"{samples} samples have no agreed white level. Convert them to unsigned 8 or 16 bits."
        )
    try:
        if (deep_colour := _deep_colour(image)) is not None:
            return deep_colour
        image = _upright(_loaded(image))
        if deep_grey:  # convert() would clip at 255
            array = np.asarray(image).astype(np.uint16)
            if tags.get(Tag.BitsPerSample) == (12,):
                array = (array << 4 | array >> 8).astype(np.uint16)
            white_is_zero = tags.get(Tag.PhotometricInterpretation) == 0
            return ~array if white_is_zero else array
        if image.mode not in ("L", "RGB", "RGBA"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.asarray(image)
    except Exception as error:  # Pillow's parsers fail in many ways, and share no base
        if isinstance(error, MemoryError) or "out of memory" in str(error):
            raise OutOfMemoryError("There is not enough memory to decode the image.") from error
        raise HodError(f"The image is damaged: {error}.") from error


def _file(source: str | os.PathLike[str] | Bytes) -> IO[bytes]:
    return io.BytesIO(bytes(source)) if isinstance(source, Bytes) else Path(source).open("rb")


def _opened(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        # An odd resolution in a JPEG's EXIF fails Pillow, unless a JFIF segment gives one first.
        if not file.seekable() or file.seek(0) or file.read(2) != _JFIF_72_DPI[:2]:
            raise
        return Image.open(io.BytesIO(_JFIF_72_DPI + file.read()), formats=_FORMATS)


def _upright(image: Image.Image) -> Image.Image:
    """Unlike ImageOps.exif_transpose, this does not write the tags back, which odd ones fail."""
    try:
        turn = _UPRIGHT.get(image.getexif().get(Tag.Orientation, 1))
    except Exception:  # as viewers do, show a picture with unreadable EXIF as it is stored
        return image
    return image if turn is None else image.transpose(turn)


def _loaded(image: Image.Image) -> Image.Image:
    file: IO[bytes] | None = getattr(image, "fp", None)
    try:
        image.load()
    except OSError:
        if image.format != "JPEG" or not file or not (whole := _without_end_marker(file)):
            raise
        return whole
    return image


def _without_end_marker(file: IO[bytes]) -> Image.Image | None:
    """The picture of a JPEG that lacks only its end marker, as some cameras send them.

    Given that marker, libjpeg makes up whatever else is missing. So a picture counts as whole if
    its scans cover every coefficient, and more data after them would change no pixel.
    """
    file.seek(0)
    content = file.read().rstrip(b"\xff")  # half a marker
    ended = Image.open(stream := io.BytesIO(content + _END_OF_JPEG))
    first_scan = content.rfind(b"\xff\xda", 0, stream.tell())  # any before it are a thumbnail's
    coefficients = 0
    for scan in content[first_scan:].split(b"\xff\xda")[1:]:
        length = int.from_bytes(scan[:2], "big")
        first, last, precision = scan[length - 3 : length]
        coefficients += 0 if precision & 15 else scan[2] * (last - first + 1)
    if coefficients < 64 * len(ended.getbands()):
        return None
    filled = Image.open(io.BytesIO(content + _JPEG_FILLER + _END_OF_JPEG))
    return ended if ended.tobytes() == filled.tobytes() else None


def _deep_colour(image: Image.Image) -> np.ndarray | None:
    """All 16 bits of a colour file that is not yet loaded, or None for any other image.

    Pillow keeps each sample's high byte, which leaves 12-bit data 16 levels. Told the opposite
    byte order, it keeps the low one.
    """
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or not image.fp:
        return None
    codec, _, _, arguments = image.tile[0]
    if (codec, arguments) == ("ppm", ("RGB", 65535)):
        codec, arguments = "raw", "RGB;16B"
    raw_mode, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
    if not (deep := _DEEP_COLOUR.fullmatch(str(raw_mode))):
        return None
    little = deep[2] == "L" or (deep[2] == "N" and sys.byteorder == "little")
    halves = []
    for order in "LB" if little else "BL":
        copy = Image.open(image.fp, formats=_FORMATS)
        copy.seek(image.tell())
        copy.tile = [
            ImageFile._Tile(codec, box, offset, (f"{deep[1]};16{order}", *rest))
            for _, box, offset, _ in copy.tile
        ]
        copy.load()
        halves.append(np.asarray(_upright(copy)))
    return halves[0].astype(np.uint16) << 8 | halves[1]
