"""How much evidence a sequence of related frames holds."""

import numpy as np


def autocorrelation_time(series: np.ndarray) -> float:
    """``1 + 2 * (the sum of autocorrelations)``: n such values tell as much as n / this would.

    `series` is (n,) or (n, width), with mean zero. The sum ends at the first lag whose correlation
    chance could explain.
    """
    count = len(series)
    spectrum = np.abs(np.fft.rfft(series.reshape(count, -1), 2 * count, axis=0)) ** 2
    covariances = np.fft.irfft(spectrum.sum(1))[:count]
    correlations = covariances[1:] / (covariances[0] + 1e-30)
    significant = np.logical_and.accumulate(correlations > min(2 / count**0.5, 0.4))
    return float(1 + 2 * correlations[significant].sum())


def evidence_weights(scores: np.ndarray, thumbnails: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The weights of a `Calibration`, for images that are in time order within each group.

    Both the scores and the pictures are asked: over a short clip, the scores may vary by little
    more than noise while the scene has hardly changed.
    """
    order = groups.argsort(kind="stable")
    times = []
    for values in (scores.argsort().argsort(), thumbnails.reshape(len(scores), -1)):
        series = values[order].astype(np.float32)
        for group in np.unique(groups):
            series[groups[order] == group] -= series[groups[order] == group].mean(0)
        times.append(autocorrelation_time(series))
    return np.full(len(scores), 1 / max(times), np.float32)
