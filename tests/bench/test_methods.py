import os
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from study.experiments import END_TO_END
from study.hyperplanes import classify, fit_classifier
from study.measure import embed
from study.methods import METHODS, PROTOTYPE_METHODS, Setting, Training
from study.neighbours import nearest
from study.networks import FromScratch, Pretrained
from study.npos import SynthesisSizes
from study.together import train_together
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from hod_edge import HodError, geometry
from hod_edge.statistics.metrics import auroc
from hod_edge.training.distributed import process_group, rank, shard
from hod_edge.training.loop import Recipe, seeded
from hod_edge.training.neighbours import choose_k

PIXELS, LABELS = load_digits(return_X_y=True)
DIGITS = torch.tensor(PIXELS / 8 - 0.5).float()
TRAIN = (LABELS < 6) & (np.arange(len(LABELS)) % 2 == 0)
KNOWN, UNKNOWN = (LABELS < 6) & ~TRAIN, LABELS >= 6
TRAINING = Training(steps=100, batch=32, npos_sizes=SynthesisSizes(20, 6, 4, 12, 4))


def fit(training, *settings):
    images = DIGITS[TRAIN]

    def views(rows):
        return shard(images[rows] + 0.1 * torch.randn(len(rows), 64))

    def encoder():
        return nn.Sequential(nn.Linear(64, 32), nn.ReLU()), 32

    return train_together(training, settings, encoder, views, torch.tensor(LABELS[TRAIN]))


def embedded(trained):
    return embed(trained.head, trained.encoder(DIGITS), TRAIN)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_digits_and_notices_new_ones(method):
    setting = Setting(8, learning_rate_factor=0.1 if method in PROTOTYPE_METHODS else 3)
    points, curvature = embedded(*fit(replace(TRAINING, method=method), setting))
    bank, known, unknown = (points[rows] for rows in (TRAIN, KNOWN, UNKNOWN))
    _, rows = nearest(bank, known, 1, curvature)
    assert np.mean(LABELS[TRAIN][rows[:, 0]] == LABELS[KNOWN]) > 0.9
    assert choose_k(bank, known, unknown, curvature)[1] > 0.85
    assert (curvature not in (0, 1)) == method.startswith("hod")
    if method == "hod-curved":
        assert np.median(geometry.radius(bank, curvature)) == pytest.approx(3, abs=0.4)


def test_a_run_learns_the_same_beside_others_even_if_they_diverge():
    training, setting = replace(TRAINING, method="cider", steps=20), Setting(4, 3.0, 0.3)
    lost, beside, _ = fit(training, Setting(2, learning_rate_factor=1e30), setting, Setting(8))
    (alone,) = fit(training, setting)
    torch.testing.assert_close(beside.state_dict(), alone.state_dict(), rtol=0, atol=0)
    assert not np.isfinite(embedded(lost)[0]).any()


@pytest.mark.parametrize(("method", "twin"), [("hod-synthesis", "hod"), ("npos", "cider")])
def test_outlier_terms_reach_the_features_once_they_start(method, twin):
    def objective(name):
        with seeded(0):
            return replace(TRAINING, method=name).objective(Setting(8), nn.Identity(), 64, 6)

    def gradient(name, step):
        features = DIGITS[TRAIN][:100].requires_grad_()
        objective(name)(features, torch.tensor(LABELS[TRAIN][:100]), step).backward()
        return features.grad

    (start,) = objective(method).changes_at
    torch.testing.assert_close(gradient(method, start - 1), gradient(twin, start - 1))
    assert not torch.allclose(gradient(method, start), gradient(twin, start))


class HostWatch(TorchDispatchMode):
    """Lists the operations that a CUDA graph could not hold, when "meta" stands for the GPU."""

    def __init__(self):
        super().__init__()
        self.faults = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})  # raises if it needs a tensor's values
        tensors = [each for each in (result, *arguments) if isinstance(each, torch.Tensor)]
        if any(each.is_cpu and each.ndim for each in tensors) or "lift_fresh" in str(operation):
            self.faults.append(operation)
        return result


@pytest.mark.parametrize("method", METHODS)
def test_every_loss_can_be_recorded(method):
    objective = Training(method).objective(Setting(), nn.Identity(), 512, 100).to("meta")
    features = torch.zeros(512, 512, device="meta", requires_grad=True)
    labels, state = torch.zeros(512, dtype=torch.long, device="meta"), list(objective.buffers())
    with HostWatch() as watch:
        objective.loss(features, labels, 19_999).backward()
    assert watch.faults == []
    assert all(a is b for a, b in zip(state, objective.buffers(), strict=True))


@pytest.mark.parametrize("network", [FromScratch("resnet18"), Pretrained(END_TO_END.backbone, 64)])
def test_views_can_be_recorded(network):
    pixels = torch.zeros(9, 32, 32, 3, dtype=torch.uint8, device="meta")
    indices, inputs = torch.arange(9, device="meta"), network.inputs(pixels)
    with HostWatch() as watch:
        assert network.views(pixels, indices).shape == inputs.shape
    assert watch.faults == []


def test_the_default_run_is_the_papers():
    assert Training().recipe() == Recipe(20_000, "adamw", 1e-3, warmup=400, decay=0.2)
    objective = Training("hod-synthesis").objective(Setting(), nn.Identity(), 512, 10)
    assert (objective.alpha, objective.sigma, objective.start) == (0.1, 0.01, 1000)


def test_hyperplanes_classify_and_score():
    points, curvature = embedded(*fit(TRAINING, Setting(8, 3, 3)))
    classifier = fit_classifier(points[TRAIN], LABELS[TRAIN], curvature)
    classes, scores = classify(classifier, points, curvature)
    assert np.mean(classes[KNOWN] == LABELS[KNOWN]) > 0.9
    for name in ("energy", "softmax", "origin"):
        assert auroc(scores[name][KNOWN], scores[name][UNKNOWN]) > 0.6, name


@pytest.mark.parametrize("dim", [3, 200])
def test_flat_neighbours_are_euclidean(dim):
    bank, queries = np.random.default_rng(0).normal(0, 5, (2, 50, dim)).astype(np.float32)
    expected = np.sort(np.linalg.norm(queries[:, None] - bank, axis=2))[:, :4]
    np.testing.assert_allclose(nearest(bank, queries, 4, 0.0)[0], expected, rtol=1e-4)


def test_an_unknown_method_is_refused():
    with pytest.raises(HodError, match="Unknown method 'vos'"):
        Training("vos")


def short_runs():
    runs = (replace(TRAINING, method=method, steps=20) for method in ("hod-synthesis", "npos"))
    return [fit(run, Setting(8))[0].state_dict() for run in runs]


def test_two_processes_learn_what_one_does(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run(
        [*command, __file__, tmp_path], env=os.environ | environment, check=True, timeout=300
    )
    expected = short_runs()
    for process in (0, 1):
        found = torch.load(tmp_path / f"{process}.pt")
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


if __name__ == "__main__":
    with process_group(torch.device("cpu")):
        torch.save(short_runs(), f"{sys.argv[1]}/{rank()}.pt")
