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
from hod_edge.frames.pixels import as_pixels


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


def grey_tiff(path, shape, strip, bits, photometric=1, sample_format=1):
    tags = {256: shape[1], 257: shape[0], 258: bits, 259: 1, 262: photometric, 273: 134}
    tags |= {277: 1, 278: shape[0], 279: len(strip), 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    path.write_bytes(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + strip)
    return path


def test_tiff_tags_say_what_values_mean(grey, tmp_path):
    a, b = np.round(grey * (4095 / 255)).astype(np.uint16).reshape(-1, 2).T
    packed = np.stack([a >> 4, (a & 15) << 4 | b >> 8, b & 255], 1).astype(np.uint8)
    inverted = 255 - grey
    for samples, bits, photometric in [
        (packed, 12, 1),
        (inverted, 8, 0),
        (inverted.astype("<u2") * 257, 16, 0),
    ]:
        path = grey_tiff(tmp_path / "a.tif", grey.shape, samples.tobytes(), bits, photometric)
        with Image.open(path) as opened:
            for frame in (path, opened, opened):
                assert np.array_equal(
                    as_pixels(frame).resized((84, 84)), as_pixels(grey).resized((84, 84))
                )


@pytest.mark.parametrize(
    "bits, sample_format, cause",
    [
        (8, 2, "Signed"),
        (16, 2, "Signed"),
        (32, 3, "Floating"),
        (32, 1, "32-bit"),
        (64, 3, "samples"),
    ],
)
def test_tiff_without_a_white_level_is_refused(tmp_path, bits, sample_format, cause):
    path = grey_tiff(tmp_path / "a.tif", (4, 4), bytes(2 * bits), bits, 1, sample_format)
    with pytest.raises(HodError, match=cause):
        read_image(path)


@pytest.mark.parametrize(
    "suffix, channels, options",
    [
        ("png", 3, []),
        ("png", 4, []),
        ("ppm", 3, []),
        ("tif", 3, []),
        ("tif", 3, [cv2.IMWRITE_TIFF_COMPRESSION, 1]),
    ],
)
def test_colour_files_keep_all_sixteen_bits(tmp_path, suffix, channels, options):
    deep = np.random.default_rng(0).integers(4096, size=(90, 70, channels), dtype=np.uint16)
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), deep, options)
    with Image.open(path) as opened:
        for frame in (path, opened, opened):
            assert np.array_equal(as_pixels(frame).array[..., :3], deep[..., 2::-1])


@pytest.mark.filterwarnings("ignore")  # Pillow's, about the odd tag
@settings(max_examples=300)
@given(
    format=st.sampled_from(["JPEG", "PNG", "WEBP"]),
    tag=st.sampled_from([282, 283, 296, 306, 34665, 34853]),
    kind=st.integers(0, 13),
    count=st.integers(0, 4),
    value=st.sampled_from([bytes(4), b"72\0\0", b"7\0\0\0", b"\x08\0\0\0", b"\xff" * 4]),
)
def test_an_odd_exif_tag_changes_nothing(tmp_path_factory, colour, format, tag, kind, count, value):
    entries = struct.pack("<HHIIHHI4s", 274, 3, 1, 6, tag, kind, count, value)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    path, options = tmp_path_factory.getbasetemp() / "odd", {"quality": 100, "subsampling": 0}
    Image.fromarray(np.rot90(colour)).save(path, format, exif=exif, lossless=True, **options)
    assert np.abs(read_image(path).astype(int) - colour).mean() < 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_unreadable_exif_is_ignored(colour, tmp_path, suffix):
    Image.fromarray(colour).save(path := tmp_path / f"a.{suffix}", exif=b"Exif\0\0nonsense")
    assert read_image(path).shape == colour.shape


@pytest.mark.parametrize(
    "options", [[], [cv2.IMWRITE_JPEG_PROGRESSIVE, 1], [cv2.IMWRITE_JPEG_RST_INTERVAL, 1]]
)
def test_jpeg_is_read_if_only_its_end_marker_is_missing(colour, tmp_path, options):
    content, path = cv2.imencode(".jpg", colour[12:44, 18:66], options)[1].tobytes(), tmp_path / "a"
    whole = np.asarray(Image.open(io.BytesIO(content)))
    for lost in (1, 2):
        path.write_bytes(content[:-lost])
        with Image.open(path) as opened:
            for frame in (path, opened, opened):
                assert np.array_equal(as_pixels(frame).array, whole)
    for length in range(len(content) - 6):
        path.write_bytes(content[:length])
        with pytest.raises(HodError):
            read_image(path)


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
