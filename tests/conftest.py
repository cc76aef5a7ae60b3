"""Real images, and one real model fitted on them, for every test."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings
from PIL import Image

import hod_edge
from hod_edge import sample

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_PARALLEL = "PYTEST_XDIST_WORKER" in os.environ
if _PARALLEL:
    os.environ["OMP_NUM_THREADS"] = "1"  # or each worker's torch would claim every core


def _load(path):
    with np.load(path) as file:
        return file["images"], file["classes"][file["labels"]]


@pytest.fixture(scope="session")
def training():
    """Images (n, 28, 28) and class names; `known` and `unknown` are alike."""
    return _load(sample.TRAIN)


@pytest.fixture(scope="session")
def known():
    return _load(sample.TEST)


@pytest.fixture(scope="session")
def unknown():
    return _load(sample.UNKNOWN)


@pytest.fixture(scope="session")
def write_folder():
    """Save images as PNG files: in class folders if they have labels, else flat."""

    def write(folder, images, labels=None):
        for row, image in enumerate(images):
            path = folder / ("" if labels is None else labels[row]) / f"{row}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
        return folder

    return write


@pytest.fixture(scope="session")
def training_folder(tmp_path_factory, training, write_folder):
    images, labels = training
    return write_folder(tmp_path_factory.mktemp("train"), images[:800], labels[:800])


@pytest.fixture(scope="session")
def fitted_path(request, tmp_path_factory):
    """The default model of `training_folder`, read-only.

    $HOD_EDGE_TEST_MODEL keeps it between runs, and lets the runtime be tested without torch.
    """
    shared = tmp_path_factory.getbasetemp().parent if _PARALLEL else tmp_path_factory.getbasetemp()
    path = Path(os.environ.get("HOD_EDGE_TEST_MODEL") or shared / "m.hod")
    with FileLock(shared / "fitting.lock"):
        if not path.exists():
            hod_edge.fit(request.getfixturevalue("training_folder"), output=path, progress=False)
    return path


@pytest.fixture
def model_copy(fitted_path, tmp_path):
    """A copy of the fitted model that a test may change."""
    return Path(shutil.copy(fitted_path, tmp_path / "detector.hod"))


@pytest.fixture(scope="session")
def detector(fitted_path):
    with hod_edge.Detector(fitted_path, device="cpu") as opened:
        yield opened


@pytest.fixture
def tiny(tmp_path):
    """A copy of a small format 1 model: five kinds of clothing, and sandals added later."""
    return Path(shutil.copy(Path(__file__).parent / "released/format1.hod", tmp_path / "tiny.hod"))


@pytest.fixture(scope="session")
def flagged():
    """The share of some images that a model's file flags."""

    def share(path, images):
        detector = hod_edge.Detector(path, device="cpu")
        return np.mean(detector.score(list(images)) > detector.threshold)

    return share


@pytest.fixture(scope="session")
def photo_crops():
    """Square crops of a real photograph, "china" or "flower", as 64 x 64 RGB."""
    from sklearn.datasets import load_sample_image

    def crops(name, count, side=128, seed=0, within=None):
        photo = Image.fromarray(load_sample_image(f"{name}.jpg"))
        reach = within or np.subtract(photo.size, side)
        corners = np.random.default_rng(seed).uniform(0, reach, (count, 2))
        boxes = [(x, y, x + side, y + side) for x, y in corners]
        return np.array([photo.resize((64, 64), box=box) for box in boxes])

    return crops
