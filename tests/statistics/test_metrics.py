import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from hod_edge import HodError
from hod_edge.statistics.metrics import aupr, auroc, false_alarm_rate, miss_rate


def draw_scores(seed, decimals):
    rng = np.random.default_rng(seed)
    known, unknown = rng.normal(0, 1, rng.integers(1, 300)), rng.normal(2, 2, rng.integers(1, 300))
    known, unknown = known.round(decimals), unknown.round(decimals)
    return known, unknown, np.r_[known, unknown], np.repeat([0, 1], [len(known), len(unknown)])


def fpr95(positive, scores):
    fpr, tpr, _ = roc_curve(positive, scores, drop_intermediate=False)
    return fpr[np.argmax(tpr >= 0.95)]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("decimals", [0, 8], ids=["ties", "distinct"])
def test_agrees_with_scikit_learn(seed, decimals):
    known, unknown, scores, is_unknown = draw_scores(seed, decimals)
    assert auroc(known, unknown) == pytest.approx(roc_auc_score(is_unknown, scores))
    assert aupr(known, unknown) == pytest.approx(average_precision_score(is_unknown, scores))
    assert miss_rate(known, unknown) == pytest.approx(fpr95(1 - is_unknown, -scores))
    assert false_alarm_rate(known, unknown) == pytest.approx(fpr95(is_unknown, scores))


def test_agrees_with_pytorch_ood():
    peer = pytest.importorskip("pytorch_ood.metrics").OODMetrics()
    import torch

    known, unknown, scores, is_unknown = draw_scores(0, 8)
    peer.update(torch.tensor(scores), torch.tensor(-is_unknown))
    expected = peer.compute()
    assert auroc(known, unknown) == pytest.approx(expected["AUROC"])
    assert false_alarm_rate(known, unknown) == pytest.approx(expected["FPR95TPR"])
    # It integrates precision by trapezoids.
    assert aupr(known, unknown) == pytest.approx(expected["AUPR-OUT"], abs=0.005)


@pytest.mark.parametrize("metric", [auroc, aupr, miss_rate, false_alarm_rate])
@pytest.mark.parametrize("scores", [[], [1.0, np.nan], [[1.0, 2.0]]])
def test_unusable_scores_are_refused(metric, scores):
    with pytest.raises(HodError, match="unknown"):
        metric([1.0], scores)


def test_a_percentage_is_refused():
    with pytest.raises(HodError, match=r"0\.95"):
        miss_rate([1.0], [2.0], 95)
