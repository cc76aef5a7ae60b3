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
# One worker fits the shared model for the first of these, while another goes through the second,
# which does without it. The longest files follow, so that the workers end together.
_FIRST = ("tests/test_readme.py", "tests/training/", "tests/cuda/", "tests/cli/", "tests/bank/")


def pytest_configure(config):
    """Workers share out the cores, or their libraries' idle threads would spin against them."""
    if worker := getattr(config, "workerinput", None):
        if hasattr(os, "sched_setaffinity"):
            cores, number = sorted(os.sched_getaffinity(0)), int(worker["workerid"][2:])
            os.sched_setaffinity(0, cores[number :: worker["workercount"]] or cores)
    elif config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = "1"  # before a worker imports NumPy
        config.option.loadscopereorder = False  # which puts the files with most tests first


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(start) for start in _FIRST])


@pytest.fixture
def every_core():
    """For tests of races, whose threads must run at the same time."""
    if not (_PARALLEL and hasattr(os, "sched_setaffinity")):
        yield
        return
    share = os.sched_getaffinity(0)
    os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))
    yield
    os.sched_setaffinity(0, share)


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
    return _fitted_once(request, tmp_path_factory, "training_folder")


def _fitted_once(request, tmp_path_factory, folder, suffix=""):
    shared = tmp_path_factory.getbasetemp().parent if _PARALLEL else tmp_path_factory.getbasetemp()
    path = Path(f"{os.environ.get('HOD_EDGE_TEST_MODEL') or shared / 'm.hod'}{suffix}")
    with FileLock(shared / f"{folder}.lock"):
        if not path.exists():
            hod_edge.fit(request.getfixturevalue(folder), output=path, progress=False)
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


class Scene:
    """A fixed camera on a real photograph, 256 x 192, with a little sway, flicker and noise."""

    def __init__(self):
        from sklearn.datasets import load_sample_image

        self._view = Image.fromarray(load_sample_image("china.jpg"))
        self._thing = Image.fromarray(load_sample_image("flower.jpg")).crop((230, 130, 430, 330))

    def frames(self, count, seed=1):
        rng, frames = np.random.default_rng(seed), []
        for left, top in 10 + rng.normal(0, 1.5, (count, 2)):
            view = self._view.resize((256, 192), box=(left, top, left + 540, top + 405))
            values = np.asarray(view) * rng.uniform(0.97, 1.03) + rng.normal(0, 2, (192, 256, 3))
            frames.append(values.clip(0, 255).astype(np.uint8))
        return frames

    def with_object(self, frame, box=(150, 120, 182, 152)):
        """`box` is left, top, right, bottom."""
        image = Image.fromarray(frame)
        image.paste(self._thing.resize((box[2] - box[0], box[3] - box[1])), box[:2])
        return np.asarray(image)


@pytest.fixture(scope="session")
def scene():
    return Scene()


@pytest.fixture(scope="session")
def scene_folder(tmp_path_factory, scene, write_folder):
    return write_folder(tmp_path_factory.mktemp("scene"), scene.frames(80, seed=0))


@pytest.fixture(scope="session")
def scene_path(request, tmp_path_factory):
    """The default model of `scene_folder`, in which patches lead. Read-only, as `fitted_path`."""
    return _fitted_once(request, tmp_path_factory, "scene_folder", ".scene.hod")
