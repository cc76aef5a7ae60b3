import tracemalloc

import numpy as np
import pytest
from PIL import ImageFile

from hod_edge import HodError, HodWarning
from hod_edge.data.sources import from_arrays
from hod_edge.data.stack import ImageStack, image_hash
from hod_edge.frames.pixels import as_pixels
from hod_edge.frames.preprocessing import Preprocessing


@pytest.mark.parametrize("size", [16, 64])
def test_holds_what_the_detector_would_see(known, size):
    images, region = known[0][:20], (0.25, 0.0, 1.0, 0.5)
    with ImageStack(
        from_arrays(images, known[1][:20]), Preprocessing((size, size + 8), region)
    ) as stack:
        expected = [as_pixels(image).cropped(region).resized((size, size + 8)) for image in images]
        assert np.array_equal(np.concatenate(list(stack.batches(np.arange(20)))), expected)
        assert list(stack.labels) == list(known[1][:20])


@pytest.mark.parametrize("size", [16, 64], ids=["stored resized", "stored as it came"])
def test_holds_and_hashes_images_with_their_levels(known, size):
    images = known[0][:20].astype(np.uint16) + 7900
    with ImageStack(
        from_arrays(images, "a" * 20), Preprocessing((size, size + 8), levels=(7900, 8155))
    ) as stack:
        expected = [as_pixels(image).resized((size, size + 8)) for image in known[0][:20]]
        assert np.array_equal(stack[np.arange(20)], expected)
        assert stack.hashes.tolist() == list(map(image_hash, expected))


def test_lack_of_memory_leaves_no_image_out(tmp_path, known, write_folder, monkeypatch):
    def fail(image):
        raise MemoryError

    write_folder(tmp_path, known[0][:3])
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", fail)
    with pytest.raises(HodError, match=r"^Cannot read .*0\.png: There is not enough memory"):
        ImageStack(tmp_path, Preprocessing((32, 32)))


def test_copies_are_counted(known):
    with ImageStack(from_arrays(known[0][[0, 1, 0]], "aaa"), Preprocessing((32, 32))) as stack:
        assert (len(stack), stack.repeats) == (2, 1)


def test_unreadable_images_are_named_and_counted(tmp_path, known, write_folder):
    write_folder(tmp_path, known[0][:3])
    (tmp_path / "0.png").write_bytes((tmp_path / "0.png").read_bytes()[:100])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "gone.png").symlink_to("nowhere")
    with pytest.warns(HodWarning, match=r"(?s)left out: 3.*0\.png.*empty\.jpg.*gone\.png"):
        stack = ImageStack(tmp_path, Preprocessing((32, 32)))
    with stack:
        assert list(stack.names) == ["1.png", "2.png"]


@pytest.mark.filterwarnings("ignore:Unreadable")
def test_a_class_cannot_vanish(tmp_path, known, write_folder):
    write_folder(tmp_path, known[0][:3], ["cat", "dog", "cat"])
    (tmp_path / "dog" / "1.png").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(HodError, match=r"class 'dog' could be read, such as dog/1\.png"):
        ImageStack(tmp_path, Preprocessing((32, 32)))


def test_nothing_readable(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(HodError, match=r"No image could be read.*a\.png"):
        ImageStack(tmp_path, Preprocessing((32, 32)))


@pytest.mark.parametrize("form", ["folder", "npz"])
def test_memory_does_not_grow_with_the_pixels(tmp_path, training, write_folder, form):
    def peak(count):
        images = training[0][:count].repeat(8, 1).repeat(8, 2)
        data = tmp_path / f"{count}.npz"
        if form == "folder":
            write_folder(data, images)
        else:
            np.savez(data, images=images)
        tracemalloc.start()
        with ImageStack(data, Preprocessing((128, 128))) as stack:
            assert sum(map(len, stack.batches(np.arange(count)))) == count
        result = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result

    assert peak(600) - peak(60) < 0.1 * 540 * 128 * 128 * 3
