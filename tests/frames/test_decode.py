"""The same picture gives the same verdict however it is stored or passed."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from hod_edge import HodError
from hod_edge.frames.decode import read_image


@pytest.fixture(scope="module")
def grey(known):
    return np.ascontiguousarray(known[0][0].repeat(2, 0).repeat(3, 1))


@pytest.fixture(scope="module")
def colour(grey):
    """Few enough colours for a palette."""
    return np.dstack([grey, grey // 2, 255 - grey])


def assert_scores_as(detector, reference, image, path, **options):
    image.save(path, **options)
    with Image.open(path) as opened:
        scores = detector.score([path, str(path), opened])
    assert scores == pytest.approx(detector.score(reference)[0], rel=1e-5)


LOSSLESS = ["png", "bmp", "tif", "webp", "gif", "ppm", "PNG"]


@pytest.mark.parametrize("suffix", LOSSLESS)
def test_lossless_formats(detector, grey, colour, tmp_path, suffix):
    for array in (grey, colour):
        path = tmp_path / f"ein Bild 猫.{suffix}"
        assert_scores_as(detector, array, Image.fromarray(array), path, lossless=True)


@pytest.mark.parametrize(
    "mode, suffix",
    [("RGBA", "png"), ("RGBA", "tif"), ("RGBA", "webp"), ("CMYK", "tif"), ("P", "png")],
)
def test_colour_modes(detector, colour, tmp_path, mode, suffix):
    image = Image.fromarray(colour).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_scores_as(detector, colour, image, tmp_path / f"a.{suffix}", lossless=True)


@pytest.mark.parametrize("mode", ["LA", "RGB", "RGBA", "P"])
def test_grey_in_any_mode(detector, grey, tmp_path, mode):
    assert_scores_as(detector, grey, Image.fromarray(grey).convert(mode), tmp_path / "a.png")


def test_array_layouts(detector, grey, colour):
    alpha = np.dstack([colour, np.full_like(grey, 255)])
    wide = colour.astype(np.uint16) * 257
    frames = [colour, alpha, wide, wide.astype(">u2"), np.asfortranarray(colour)]
    assert len(set(detector.score(frames))) == 1
    assert len(set(detector.score([grey, grey[..., None], np.dstack([grey] * 3)]))) == 1


@pytest.mark.parametrize("suffix", ["png", "tif", "pnm"])
def test_sixteen_bits_are_scaled_not_clipped(detector, grey, colour, tmp_path, suffix):
    for array in (grey, colour):
        path = tmp_path / f"deep.{suffix}"
        cv2.imwrite(str(path), np.atleast_3d(array)[..., ::-1].astype(np.uint16) * 257)
        with Image.open(path) as opened:
            assert detector.score([path, opened]) == pytest.approx(detector.score(array)[0])


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation, turns", [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(detector, colour, tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.rot90(colour, turns))
    assert_scores_as(detector, colour, stored, tmp_path / f"a.{suffix}", exif=exif, lossless=True)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_rotated_jpeg(colour, tmp_path, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(np.rot90(colour)).convert(mode)
    stored.save(tmp_path / "a.JPG", exif=exif, quality=100, subsampling=0)
    assert np.abs(read_image(tmp_path / "a.JPG").astype(int) - colour).mean() < 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 2)])
def test_any_aspect_ratio(detector, shape):
    flat = detector.score(np.full((64, 64), 90, np.uint8))
    assert detector.score(np.full(shape, 90, np.uint8)) == flat


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_huge_image_is_refused_by_its_header(tmp_path, side):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(HodError, match="80 megapixels"):
        read_image(tmp_path / "a.png")


def test_float_image_is_refused(tmp_path):
    Image.fromarray(np.ones((4, 4), np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(HodError, match="white level"):
        read_image(tmp_path / "a.tif")


@pytest.mark.filterwarnings("ignore")  # Pillow's, about damaged metadata
@settings(max_examples=600)
@given(
    format=st.sampled_from(["PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM"]),
    place=st.integers(0, 250),
    value=st.integers(0, 255),
    cut=st.booleans(),
)
def test_damaged_file_is_read_or_named(tmp_path_factory, colour, format, place, value, cut):
    content, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(colour).save(content, format, exif=exif)
    damaged = bytearray(content.getvalue())
    damaged[place] = value
    path = tmp_path_factory.getbasetemp() / "damaged.png"
    path.write_bytes(damaged[: place + 1] if cut else damaged)
    try:
        assert read_image(path).size
    except HodError as error:
        assert "damaged.png" in str(error)
