import hashlib
import pickle
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from torchvision.datasets import CIFAR10, CIFAR100

from hod_edge import HodError
from hod_edge.data.benchmarks import load_benchmark

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)


@pytest.fixture
def address(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def publish(reader, folder, address, monkeypatch):
    """Point torchvision's reader at a small local archive in CIFAR's format."""
    labels = "labels" if reader is CIFAR10 else "fine_labels"
    planes = IMAGES.transpose(0, 3, 1, 2).reshape(5, -1)
    contents = {
        "train": {"data": planes[:3], labels: [1, 0, 1]},
        "test": {"data": planes[3:], labels: [0, 1]},
        "meta": {"names": ["cat", "ship"]},
    }
    archive, sums = folder / "published.tar.gz", {}
    with tarfile.open(archive, "w:gz") as tar:
        for name, content in contents.items():
            (folder / name).write_bytes(pickle.dumps(content))
            sums[name] = hashlib.md5((folder / name).read_bytes()).hexdigest()
            tar.add(folder / name, f"{reader.base_folder}/{name}")
    monkeypatch.setattr(reader, "url", f"{address}/{archive.name}")
    monkeypatch.setattr(reader, "tgz_md5", hashlib.md5(archive.read_bytes()).hexdigest())
    monkeypatch.setattr(reader, "train_list", [["train", sums["train"]]])
    monkeypatch.setattr(reader, "test_list", [["test", sums["test"]]])
    monkeypatch.setattr(reader, "meta", {"filename": "meta", "key": "names", "md5": sums["meta"]})
    return archive


@pytest.mark.parametrize(("name", "reader"), [("cifar10", CIFAR10), ("cifar100", CIFAR100)])
def test_downloads_once_and_keeps_standard_output_clean(
    name, reader, tmp_path, address, monkeypatch, capsys
):
    archive = publish(reader, tmp_path, address, monkeypatch)
    train = load_benchmark(name, "train", tmp_path / "cache")
    archive.unlink()
    test = load_benchmark(name, "test", tmp_path / "cache")
    np.testing.assert_array_equal(np.concatenate([train.images, test.images]), IMAGES)
    assert [train.classes[label] for label in train.labels] == ["ship", "cat", "ship"]
    assert capsys.readouterr().out == ""


def test_a_failed_download_says_where_to_put_the_archive(tmp_path, address, monkeypatch):
    publish(CIFAR10, tmp_path, address, monkeypatch).unlink()
    with pytest.raises(HodError, match=r"by other means into .*cache"):
        load_benchmark("cifar10", "train", tmp_path / "cache")


def test_other_names_are_refused():
    with pytest.raises(HodError, match="cifar10 or cifar100"):
        load_benchmark("cifar11")
