import numpy as np
import pytest
from PIL import Image

from hod_edge import HodError
from hod_edge.data import benchmarks
from hod_edge.data.sources import open_source


def listing(data, **options):
    source = open_source(data, **options)
    found = [(sample.name, sample.label) for sample in source.samples]
    assert source.count == len(found)
    return found


def pixels(data):
    return np.array([sample.load().array[..., 0] for sample in open_source(data).samples])


@pytest.fixture
def put(tmp_path, known):
    """Write the first known images under these names."""

    def write(*names):
        for name, image in zip(names, known[0], strict=False):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / name, "PNG")
        return tmp_path

    return write


def test_class_folders(put):
    folder = put("猫/a b.JPG", "dog/2024/f10.png", "dog/2024/f9.png", "dog/.a.png", ".git/a.png")
    (folder / "notes.txt").write_text("not an image")
    (folder / "dog" / "loop").symlink_to(folder)
    assert listing(folder) == [
        ("dog/2024/f9.png", "dog"),
        ("dog/2024/f10.png", "dog"),
        ("猫/a b.JPG", "猫"),
    ]


def test_flat_folder_is_one_class(put):
    assert listing(put("a.png", "b.png")) == [("a.png", "normal"), ("b.png", "normal")]


@pytest.mark.parametrize(
    "names, message",
    [
        (["train/cat/a.png", "test/cat/b.png"], "holds splits.*train"),
        (["Training/a.png", "Val/b.png"], "holds splits.*Training"),
        (["cat/a.png", "b.png"], "no class, such as b.png"),
        ([], "holds no images"),
    ],
)
def test_ambiguous_folder(put, names, message):
    with pytest.raises(HodError, match=message):
        open_source(put(*names))


def test_a_class_may_be_called_train(put):
    assert [label for _, label in listing(put("bus/a.png", "train/b.png"))] == ["bus", "train"]


@pytest.mark.parametrize("data", ["", "missing", "missing.mp4", __file__, 3])
def test_what_is_not_data(data):
    with pytest.raises(HodError, match=r"Give a folder|as a path"):
        open_source(data)


@pytest.mark.parametrize(
    "text",
    [
        "a/one 1.png 0\nb/猫.PNG tabby cat\n",
        "a/one 1.png 0\r\nb/猫.PNG tabby cat",
        "\ufeffa/one 1.png 0\nb/猫.PNG tabby cat\n",
        "\n a/one 1.png\t0 \n\n\nb/猫.PNG   tabby cat\n \n",
        '# path label\n"a\\one 1.png" 0\n./b/猫.PNG tabby cat\n',
    ],
)
def test_image_list(put, known, text):
    path = put("a/one 1.png", "b/猫.PNG") / "list.txt"
    path.write_bytes(text.encode())
    assert listing(path) == [("a/one 1.png", "0"), ("b/猫.PNG", "tabby cat")]
    assert np.array_equal(pixels(path), known[0][:2])


def test_list_in_openood_layout(put, known):
    root = put("images_classic/cifar10/train/a.png")
    path = root / "benchmark_imglist" / "cifar10" / "train_cifar10.txt"
    path.parent.mkdir(parents=True)
    path.write_text("cifar10/train/a.png -1\n")
    assert np.array_equal(pixels(path), known[0][:1])


def test_list_of_absolute_paths_keeps_none(put):
    root = put("cat/a.png")
    (root / "list.txt").write_text(f"{root}/cat/a.png\n")
    assert listing(root / "list.txt") == [("cat/a.png", "normal")]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"a.png 0\n\nnonsense\n", "Line 3 .* 'nonsense'"),
        (b"a.png 0\na.png\n", "Line 2"),
        (b"gone.png 0\n", "Cannot find .* gone.png"),
        (b"\n", "lists no images"),
        ("a.png 0".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_list(put, content, message):
    path = put("a.png") / "list.txt"
    path.write_bytes(content)
    with pytest.raises(HodError, match=message):
        open_source(path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_npz(tmp_path, known, save, order):
    path, images = tmp_path / "a.npz", np.array(known[0][:3], order=order)
    save(path, images=images, labels=[1, 0, 1], classes=["x", "é"])
    assert listing(path) == [("#0", "é"), ("#1", "x"), ("#2", "é")]
    assert np.array_equal(pixels(path), images)
    save(path, images=images, labels=[7, 8, 7])
    assert [label for _, label in listing(path)] == ["7", "8", "7"]


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"x": np.zeros((2, 8, 8))}, "needs an array 'images'"),
        ({"images": np.zeros((2, 8, 8)), "labels": [0]}, "labels of shape"),
        ({"images": np.zeros((1, 8, 8)), "labels": [2], "classes": ["a"]}, "not positions"),
        ({"images": np.full((1, 8, 8), None)}, "plain arrays"),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(HodError, match=message):
        listing(tmp_path / "a.npz")


def test_cifar_by_name(monkeypatch, known):
    def load(name, split):
        return benchmarks.Benchmark(known[0][:1], np.array([0]), [f"{name} {split}"])

    monkeypatch.setattr(benchmarks, "load_benchmark", load)
    assert listing("cifar10") == [("#0", "cifar10 train")]
    assert listing("CIFAR100", split="test") == [("#0", "cifar100 test")]
    assert listing("cifar10:train", split="test") == [("#0", "cifar10 train")]
