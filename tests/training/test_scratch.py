import io

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.datasets import load_digits

from hod_edge import HodError, geometry
from hod_edge.training.augment import to_float
from hod_edge.training.scratch import resnet, train_hod

DIGITS = load_digits(n_class=2)
IMAGES = np.kron(15 * DIGITS.images[..., None], np.ones((2, 2, 3))).astype(np.uint8)
QUICK = {"backbone": "resnet18-slim", "dim": 4, "batch": 16}


@pytest.mark.parametrize(
    ("name", "millions", "width"), [("resnet18", 11.17, 512), ("resnet50", 23.5, 2048)]
)
def test_small_images_get_the_cifar_resnets(name, millions, width):
    with torch.device("meta"):
        encoder, found = resnet(name, 32)
        assert encoder[1].forward_features(torch.empty(2, 3, 32, 32)).shape == (2, width, 4, 4)
    assert found == width
    assert sum(p.numel() for p in encoder.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trained_network_tells_classes_apart_through_onnx():
    labels = 7 * DIGITS.target + 3
    network, curvature = train_hod(IMAGES[:200], labels[:200], steps=150, alpha=0.1, **QUICK)
    images, file = to_float(torch.tensor(IMAGES)).contiguous(), io.BytesIO()
    torch.onnx.export(network, (images,), file, input_names=["x"], opset_version=17, dynamo=False)
    (tangents,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": images.numpy()})
    nearest = geometry.pairwise_distance(tangents[200:], tangents[:200], curvature).argmin(1)
    assert np.mean(labels[nearest] == labels[200:]) > 0.9


def test_a_checkpoint_belongs_to_its_images(tmp_path):
    options = {"steps": 2, "checkpoint": tmp_path / "run.pt", **QUICK}
    first, again = (train_hod(IMAGES, DIGITS.target, **options)[0] for _ in range(2))
    torch.testing.assert_close(first.state_dict(), again.state_dict())
    with pytest.raises(HodError, match="other images"):
        train_hod(255 - IMAGES, DIGITS.target, **options)
    for change in ({"batch": 1}, {"dim": 3}, {"alpha": 0.1}, {"seed": 1}, {"backbone": "resnet18"}):
        with pytest.raises(HodError, match="other images or settings"):
            train_hod(IMAGES, DIGITS.target, **options | change)


def test_a_checkpoint_that_release_0_3_described_resumes(tmp_path):
    options = {"steps": 2, "checkpoint": tmp_path / "run.pt", **QUICK}
    train_hod(IMAGES, DIGITS.target, **options)
    state = torch.load(tmp_path / "run.pt")
    run, recipe = state["run"]
    state["run"] = [
        "Run(method='hod', dim=4, steps=2, batch=16, seed=0, rate_factor=1.0, "
        "temperature_factor=1.0, alpha=0.0, sigma=0.01, start=None, npos_sizes=Synthesis("
        "queue=1000, neighbour=300, boundary=200, candidates=600, kept=200, classes=1000)) "
        f"resnet18-slim {run.split()[-1]}",
        {"steps": 2, "optimiser": "adamw", "rate": 1e-3, "warmup": 0, "decay": 0.2, "seed": 0}
        | {"mixed_precision": recipe["mixed_precision"]},
    ]
    state["objective"]["head.curvature.logit"].fill_(100)
    torch.save(state, tmp_path / "run.pt")
    assert train_hod(IMAGES, DIGITS.target, **options)[1] == pytest.approx(10)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"images": IMAGES / 255}, "uint8"),
        ({"images": IMAGES[:, ::2, ::2]}, "under 9 pixels"),
        ({"labels": DIGITS.target[1:]}, "one label"),
        ({"labels": 0 * DIGITS.target}, "at least two"),
        ({"backbone": "vgg11"}, "resnet18"),
        ({"dim": 129}, "at most 128"),
        ({"alpha": -1}, "alpha"),
        ({"sigma": 0}, "sigma above 0"),
        ({"steps": 0}, "at least 1"),
        ({"start": 1}, "within the 1 steps"),
    ],
)
def test_bad_input_is_refused(wrong, message):
    with pytest.raises(HodError, match=message):
        train_hod(**{"images": IMAGES, "labels": DIGITS.target, "steps": 1, **QUICK, **wrong})
