import os
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from study.hyperplanes import classify, fit_classifier
from study.methods import METHODS, PROTOTYPE_METHODS, Run, embed, train_encoder
from study.neighbours import nearest, tune_k
from study.npos import SynthesisSizes
from torch import nn

from hod_edge import HodError
from hod_edge.statistics.metrics import auroc
from hod_edge.training import scratch
from hod_edge.training.distributed import process_group, rank, shard
from hod_edge.training.loop import Recipe, seeded

PIXELS, LABELS = load_digits(return_X_y=True)
DIGITS = torch.tensor(PIXELS / 8 - 0.5).float()
TRAIN = (LABELS < 6) & (np.arange(len(LABELS)) % 2 == 0)
KNOWN, UNKNOWN = (LABELS < 6) & ~TRAIN, LABELS >= 6
RUN = Run(dim=8, steps=100, batch=32, npos_sizes=SynthesisSizes(20, 6, 4, 12, 4))


def fit(run):
    images = DIGITS[TRAIN]

    def views(rows):
        return shard(images[rows] + 0.1 * torch.randn(len(rows), 64))

    def encoder():
        return nn.Sequential(nn.Linear(64, 32), nn.ReLU()), 32

    return train_encoder(run, encoder, views, torch.tensor(LABELS[TRAIN]))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_digits_and_notices_new_ones(method):
    learning_rate_factor = 0.1 if method in PROTOTYPE_METHODS else 3
    found = embed(
        fit(replace(RUN, method=method, learning_rate_factor=learning_rate_factor)), [DIGITS]
    )
    bank, known, unknown = (found.embeddings[rows] for rows in (TRAIN, KNOWN, UNKNOWN))
    _, rows = nearest(bank, known, 1, found.curvature)
    assert np.mean(LABELS[TRAIN][rows[:, 0]] == LABELS[KNOWN]) > 0.9
    assert tune_k(bank, known, unknown, found.curvature)[1] > 0.85
    assert (found.curvature not in (0, 1)) == method.startswith("hod")


@pytest.mark.parametrize(("method", "twin"), [("hod-synthesis", "hod"), ("npos", "cider")])
def test_outlier_terms_reach_the_features_once_they_start(method, twin):
    def gradient(name, step):
        with seeded(0):
            objective = replace(RUN, method=name).objective(nn.Identity(), 64, 6)
        features = DIGITS[TRAIN][:100].requires_grad_()
        objective(features, torch.tensor(LABELS[TRAIN][:100]), step).backward()
        return features.grad

    torch.testing.assert_close(gradient(method, 0), gradient(twin, 0))
    assert not torch.allclose(gradient(method, 99), gradient(twin, 99))


@pytest.mark.parametrize("method", METHODS)
def test_no_loss_reads_a_value_back_from_its_device(method):
    """Meta tensors have no values, so whatever would make a GPU wait raises here."""
    objective = Run(method).objective(nn.Identity(), 512, 100).to("meta")
    features = torch.zeros(512, 512, device="meta", requires_grad=True)
    objective.loss(features, torch.zeros(512, dtype=torch.long, device="meta"), 19_999).backward()
    assert features.grad.shape == features.shape


def test_the_default_run_is_the_papers():
    assert Run().recipe() == Recipe(20_000, "adamw", learning_rate=1e-3, warmup=400, decay=0.2)
    objective = Run("hod-synthesis").objective(nn.Identity(), 512, 10)
    assert (objective.alpha, objective.sigma, objective.start) == (0.1, 0.01, 1000)


def test_hyperplanes_classify_and_score():
    found = embed(fit(replace(RUN, learning_rate_factor=3, temperature_factor=3)), [DIGITS])
    classifier = fit_classifier(found.embeddings[TRAIN], LABELS[TRAIN], found.curvature)
    classes, scores = classify(classifier, found.embeddings, found.curvature)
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
        Run("vos")


def short_runs():
    runs = (replace(RUN, method=method, steps=20) for method in ("hod-synthesis", "npos"))
    return [fit(run).state_dict() for run in runs]


def test_two_processes_learn_what_one_does(tmp_path, monkeypatch):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run(
        [*command, __file__, tmp_path], env=os.environ | environment, check=True, timeout=300
    )
    monkeypatch.setattr(scratch, "has_bfloat16", lambda _: False)
    expected = short_runs()
    for process in (0, 1):
        found = torch.load(tmp_path / f"{process}.pt")
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


if __name__ == "__main__":
    scratch.has_bfloat16 = lambda _: False  # its rounding depends on how the batch is split
    with process_group():
        torch.save(short_runs(), f"{sys.argv[1]}/{rank()}.pt")
