import os
import shutil

import numpy as np
import pytest
from PIL import Image

import hod_edge
from hod_edge import HodError
from hod_edge.data import benchmarks
from hod_edge.data.sources import from_arrays, open_source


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
        (["images/train/a.png", "images/val/b.png"], "images holds splits.*images/train"),
        (["training_set/a.png", "test_set/b.png"], "holds splits.*training_set"),
        (["seg_test/a.png", "seg_train/b.png"], "such as .*seg_train"),
        (["train2017/a.png", "val2017/b.png"], "holds splits"),
        (["TrainData/a.png", "Test images/b.png"], "holds splits"),
        (["nut/train/good/a.png", "nut/test/bent/b.png"], "nut holds splits"),
        (["good/a.png", "ground_truth/a.png"], "ground_truth holds masks"),
        (["Data/Images/Normal/a.jpg", "Data/Masks/Anomaly/a.png"], "Masks holds masks"),
        (["ok/a.jpg", "ok/a_mask.png"], "a_mask.png is the mask"),
        (["cat/a.png", "dog/b.CR2", "dog/c.NEF"], r"cannot be read, such as dog/b.CR2 \(2 in"),
        (["a.png", "phone.HEIC"], "cannot be read, such as phone.HEIC"),
        (["cat/a.png", "dog/b.npy"], "cannot be read"),
        (["cat/a.png", "b.mp4"], "no class, such as b.mp4"),
        (["cat/a.png", "b.png"], "no class, such as b.png"),
        ([], "holds no images"),
    ],
)
def test_ambiguous_folder(put, names, message):
    with pytest.raises(HodError, match=message):
        open_source(put(*names))


@pytest.mark.parametrize(
    "classes",
    [
        ["train"],
        ["bus", "train"],
        ["freight train", "test tube"],
        ["invalid", "valid"],
        ["train", "valve"],
        ["mask", "no_mask"],
        ["caps", "labels"],
        ["unknown"],
    ],
)
def test_classes_that_only_sound_like_a_layout(put, classes):
    assert [label for _, label in listing(put(*(f"{c}/a.png" for c in classes)))] == classes


@pytest.mark.parametrize(
    "names, labels",
    [
        (["images/a.png", "labels/a.txt"], ["normal"]),
        (["images/cat/a.png", "images/dog/b.png"], ["cat", "dog"]),
        (["data/train/cat/a.png", "data/train/dog/b.png"], ["cat", "dog"]),
        (["ok/monday/a.png", "ok/tuesday/b.png"], ["ok", "ok"]),
        (["7/monday/a.png"], ["7"]),
    ],
)
def test_a_lone_folder_with_a_generic_name_is_no_class(put, names, labels):
    assert [label for _, label in listing(put(*names))] == labels


@pytest.mark.parametrize(
    "extra",
    [
        "ok/@eaDir/a.png/SYNOPHOTO_THUMB_S.jpg",
        "__MACOSX/ok/a.png",
        "$RECYCLE.BIN/S-1-5/b.png",
        "#recycle/b.png",
        "ok/a.CR2",
        "mean.npy",
    ],
)
def test_what_is_no_picture_of_its_own_is_passed_over(put, extra):
    assert listing(put("ok/a.png", extra)) == [("ok/a.png", "ok")]


def test_a_fifo_is_never_opened(put):
    os.mkfifo(fifo := put("a.png") / "b.png")
    assert listing(fifo.parent) == [("a.png", "normal")]
    with pytest.raises(HodError, match="is a pipe"):
        open_source(fifo)


def test_a_class_behind_a_broken_link_is_missed(put):
    (folder := put("cat/a.png")).joinpath("dog").symlink_to("unmounted/dog")
    with pytest.raises(HodError, match="dog is a link to nothing"):
        open_source(folder)


def test_videos_join_their_class_in_name_order(put, known):
    cv2 = pytest.importorskip("cv2")
    folder = put("a/1.png", "a/10.png")
    for name in ("a/2.avi", "b/2.avi"):
        (folder / name).parent.mkdir(exist_ok=True)
        writer = cv2.VideoWriter(str(folder / name), cv2.VideoWriter_fourcc(*"MJPG"), 25, (28, 28))
        for image in known[0][:2]:
            writer.write(np.dstack([image] * 3))
        writer.release()
    names = ["a/1.png", "a/2.avi#0", "a/2.avi#1", "a/10.png", "b/2.avi#0", "b/2.avi#1"]
    assert listing(folder) == [(name, name[0]) for name in names]
    assert np.abs(pixels(folder)[-2:].astype(int) - known[0][:2]).mean() < 8


def test_a_damaged_video_in_a_folder_is_named(put):
    (folder := put("a.png")).joinpath("b.mp4").write_bytes(b"no video")
    with pytest.raises(HodError, match=r"b\.mp4"):
        open_source(folder)


def test_labels_are_composed_wherever_they_come_from(put, known):
    label = "me\u0301tal"
    folder = put(f"{label}/a.png")
    (folder / "a.txt").write_text(f"{label}/a.png {label}", encoding="utf-8")
    np.savez(folder / "a.npz", images=known[0][:1], labels=[label])
    for data in (folder, folder / "a.txt", folder / "a.npz", from_arrays(known[0][:1], [label])):
        assert listing(data)[0][1] == "m\u00e9tal"


@pytest.mark.parametrize("data", ["", "missing", "missing.mp4", __file__, 3, None])
def test_what_is_not_data(data):
    with pytest.raises(HodError, match=r"Give a folder|not int|is None"):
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


def test_frames_in_memory(put, known):
    images = known[0][:6]
    paths = [put("a.png") / "a.png", *map(Image.fromarray, images[1:])]
    for data in (images, images[..., None], list(images), iter(images), paths):
        source = open_source(data)
        assert np.array_equal(pixels(source), images)
        assert listing(source) == [(f"#{row}", "normal") for row in range(6)]
    assert pixels(images[:, :8, :8]).shape == (6, 8, 8)
    assert listing(np.dstack([images[0]] * 3)) == [("#0", "normal")]


@pytest.mark.parametrize(
    "labels",
    [[7, 8], ("7", "8"), np.array([7.0, 8.0]), np.array([[7], [8]]), np.array([b"7", b"8"])],
)
def test_labels_of_frames_in_memory(known, labels):
    assert listing(known[0][:2], labels=labels) == [("#0", "7"), ("#1", "8")]


def test_bgr_arrays_give_the_same_picture(known):
    rgb = np.stack([known[0][:5], known[0][5:10], known[0][10:15]], axis=-1)
    samples = open_source(rgb[..., ::-1], channels="bgr").samples
    assert np.array_equal([sample.load().resized((28, 28)) for sample in samples], rgb)


FRAMES = np.zeros((5, 32, 32, 3), np.uint8)


@pytest.mark.parametrize(
    "data, labels, message",
    [
        (FRAMES, [0, 1], "5 images but 2 labels"),
        (FRAMES, "abcde", "one label for each"),
        (FRAMES, np.eye(5), "one-hot"),
        (FRAMES, [0, 1, None, 1, 0], "#2 is missing"),
        (FRAMES, [0, 1, 1, np.nan, 0], "#3 is missing"),
        (FRAMES / 255, None, "float64.*Scale it to uint8"),
        (FRAMES.transpose(0, 3, 1, 2), None, "channels-first"),
        ([FRAMES[0], None], None, "#1 .* is None"),
        (FRAMES[:0], None, "empty"),
        ([], None, "empty"),
        ("cifar10", [0], "goes with arrays"),
    ],
)
def test_bad_frames_in_memory(tmp_path, data, labels, message):
    with pytest.raises(HodError, match=message):
        hod_edge.fit(data, labels=labels, output=tmp_path / "a.hod")


def test_labels_in_the_wrong_place(tiny):
    with pytest.raises(HodError, match="by name"):
        hod_edge.fit(FRAMES, np.arange(5))
    with pytest.raises(HodError, match="not both"):
        hod_edge.bank_add(tiny, FRAMES, label="a", labels="abcde")


@pytest.mark.filterwarnings("ignore::hod_edge.HodWarning")
@pytest.mark.parametrize("change", [hod_edge.bank_add, hod_edge.calibrate])
@pytest.mark.parametrize("labelled", [True, False])
def test_arrays_change_a_model_as_their_file_does(tmp_path, tiny, known, change, labelled):
    arrays = {"images": known[0][:60]} | ({"labels": known[1][:60]} if labelled else {})
    np.savez(tmp_path / "a.npz", **arrays)
    first, second = (shutil.copy(tiny, tmp_path / name) for name in ("1.hod", "2.hod"))
    change(first, tmp_path / "a.npz")
    change(second, arrays["images"], labels=arrays.get("labels"))
    old, by_file, by_arrays = (
        (detector.threshold, detector.score(known[0][40:80]).tolist())
        for detector in map(hod_edge.Detector, (tiny, first, second))
    )
    assert by_arrays == by_file != old
