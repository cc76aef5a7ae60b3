import numpy as np
import pytest
from sklearn.covariance import ledoit_wolf
from sklearn.datasets import load_digits, make_blobs

from hod_edge import HodError
from hod_edge.statistics.mahalanobis import (
    OODMetric,
    compute_mahalanobis_distance,
    compute_mean_and_covariance,
)
from hod_edge.statistics.metrics import auroc


def correlated_classes(seed, count=600):
    rng = np.random.default_rng(seed)
    dim, classes = rng.integers(1, 12), rng.integers(2, 8)
    labels = rng.integers(classes, size=count)
    rows = rng.normal(size=(count, dim)) + 3 * rng.normal(size=(classes, dim))[labels]
    return rows @ rng.normal(size=(dim, dim)) + 100, labels, rng.normal(100, 5, (50, dim))


def by_definition(rows, means, covariance):
    offsets = rows[:, None] - means
    return np.einsum("nci,ij,ncj->nc", offsets, np.linalg.pinv(covariance), offsets)


def test_separates_the_documentations_example():
    rows, labels = make_blobs(n_samples=1000, n_features=1024, centers=10, random_state=0)
    train, fresh = (labels < 5) & (np.arange(1000) < 800), (labels < 5) & (np.arange(1000) >= 800)
    metric = OODMetric(rows[train], labels[train])
    assert metric.compute_rmd(rows[fresh]).max() < metric.compute_rmd(rows[labels >= 5]).min()
    assert (metric.means.shape, metric.means_bg.shape) == ((5, 1024), (1, 1024))
    assert metric.covariance.shape == metric.covariance_bg.shape == (1024, 1024)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("count", [20, 600], ids=["shrunk", "plain"])
def test_rmd_is_the_difference_of_the_two_distances(seed, count):
    rows, labels, queries = correlated_classes(seed, count)
    metric = OODMetric(rows, labels)
    distances = by_definition(queries, metric.means, metric.covariance)
    background = by_definition(queries, metric.means_bg, metric.covariance_bg)[:, 0]
    found = compute_mahalanobis_distance(queries, metric.means, metric.covariance)
    np.testing.assert_allclose(found, distances, rtol=1e-6)
    np.testing.assert_allclose(
        metric.compute_rmd(queries), distances.min(1) - background, atol=1e-7 * distances.max()
    )


def test_plenty_of_data_is_not_shrunk():
    rows, labels, _ = correlated_classes(0)
    np.testing.assert_allclose(OODMetric(rows, labels).covariance_bg, np.cov(rows.T, bias=True))


def test_agrees_with_ood_detection():
    peer = pytest.importorskip("ood_detection.core")
    rows, labels, queries = correlated_classes(0)
    expected = peer.OODMetric(rows, labels).compute_rmd(queries)
    np.testing.assert_allclose(OODMetric(rows, labels).compute_rmd(queries), expected, rtol=1e-6)


def test_digits_with_dead_pixels_are_shrunk_like_scikit_learn():
    rows, labels = load_digits(return_X_y=True)
    means, covariance = compute_mean_and_covariance(rows, labels)
    np.testing.assert_allclose(covariance, ledoit_wolf(rows - means[labels])[0], atol=1e-10)
    train = (labels < 6) & (np.arange(len(rows)) % 2 == 0)
    scores = OODMetric(rows[train], labels[train]).compute_rmd(rows)
    assert auroc(scores[(labels < 6) & ~train], scores[labels >= 6]) > 0.9


@pytest.mark.parametrize("rename", [lambda y: 1000 - 7 * y, lambda y: [f"é{n}" for n in y]])
def test_label_values_do_not_matter(rename):
    rows, labels, queries = correlated_classes(1)
    expected = OODMetric(rows, labels).compute_rmd(queries)
    np.testing.assert_allclose(OODMetric(rows, rename(labels)).compute_rmd(queries), expected)


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([[0.0], [1.0]], [3, 3], "one class"),
        ([[0.0], [1.0]], [0, 1], "No class varies"),
        ([[0.0], [1.0]], [0], "one label per row"),
        ([[0.0], [np.nan]], [0, 1], "NaN"),
        ([[0.0], [1.0]], [None, 1], "sorted"),
        ([0.0, 1.0], [0, 1], "shape"),
        ([["a"], ["b"]], [0, 1], "numbers"),
    ],
)
def test_bad_training_data_is_refused(rows, labels, message):
    with pytest.raises(HodError, match=message):
        OODMetric(rows, labels)


def test_queries_need_the_training_width():
    metric = OODMetric([[0, 1], [1, 0], [5, 5], [6, 7]], [0, 0, 1, 1])
    assert metric.compute_rmd(np.empty((0, 2))).shape == (0,)
    with pytest.raises(HodError, match=r"\(n, 2\)"):
        metric.compute_rmd(np.zeros((1, 3)))
