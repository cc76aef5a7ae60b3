import json
import shutil

import class_peers
import classes
import numpy as np
import pytest
import quality
import torch
from click.testing import CliRunner

from hod_edge.data.sources import from_arrays
from hod_edge.data.stack import ImageStack
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.model.file import load_model
from hod_edge.training.options import EFFORTS, Effort


@pytest.fixture
def data(tmp_path, training, known, unknown, photo_crops, write_folder):
    for part, (images, labels) in {"train": training, "test": known, "unknown": unknown}.items():
        write_folder(tmp_path / "camera/clothes" / part, images[:40], labels[:40])
    for name in ("trash", "steel", "land"):
        write_folder(tmp_path / "camera" / name / "test", photo_crops("china", 3))
    return tmp_path


def test_every_detector_is_measured_once(data, fitted_path, monkeypatch):
    fits = []

    def fit_file(source, path, options, progress):
        fits.append(options.seed)
        return load_model(shutil.copy(fitted_path, path))

    monkeypatch.setattr(classes, "fit_file", fit_file)
    monkeypatch.setattr(class_peers, "detectors", lambda *_: {})  # pytorch-ood needs more images
    monkeypatch.setitem(EFFORTS, "default", Effort(EFFORTS["default"].backbone, 64, 40, 0, 10, 1))
    command = ["--data", data, "--seeds", "1", "--output", data / "runs.json"]
    first, again = (CliRunner().invoke(quality.main, list(map(str, command))) for _ in range(2))
    assert first.exit_code == 0, first.exception
    assert fits == [0] and first.stdout == again.stdout
    runs = {r["key"]["detector"]: r["figures"] for r in json.loads(command[-1].read_bytes())}
    kinds = {name.split(":")[0] for name in runs}
    assert kinds == {"hod_edge", "frozen", "fine-tuned", "our features"}
    assert runs["hod_edge"]["wrong scenes"] == 0 < runs["hod_edge"]["near AUROC"] - 50
    assert runs["our features: shrunk Mahalanobis"]["wrong scenes"] == 0


def test_the_peers_get_the_vectors_that_our_head_does(detector, training):
    """Those are centred on the training images, with a mean variance of 1."""
    variant, (images, labels) = detector.model.fp32, training
    preprocessing = Preprocessing(detector.model.preprocessing.shape)
    with ImageStack(from_arrays(images[:100], labels[:100]), preprocessing) as stack:
        vectors = class_peers.pooled(variant.graph)(stack)
    assert vectors.shape[1] > 1000 and torch.linalg.norm(vectors.mean(0)) < 0.3 * 1000**0.5
    np.testing.assert_allclose(vectors.var(0).mean(), 1, atol=0.2)
