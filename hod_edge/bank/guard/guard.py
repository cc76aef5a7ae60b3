"""`Guard`, and the checks of what it is given."""

import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hod_edge.bank.guard.file import load_guard, save_guard
from hod_edge.bank.guard.fitting import Fitted, fitted
from hod_edge.bank.guard.process import log_polar
from hod_edge.data.arrays import Labels, checked_labels
from hod_edge.errors import HodError, HodWarning
from hod_edge.model.file import ModelPath

_BATCH = 1024
_NAMED = 20


class Guard:
    """Tells whether an embedding, from any network, is unlike those that it was fitted on.

    Make one with `Guard.fit`, or open a saved one by its `path`. It never changes, so any number of
    threads may share it. Embeddings are arrays, lists or torch tensors: one of shape (width,), or
    several of shape (n, width).
    """

    def __init__(self, path: ModelPath) -> None:
        if not isinstance(path, str | os.PathLike):
            raise HodError(
                "Guard(path) opens a saved guard. To make one, use Guard.fit(embeddings)."
            )
        self._fitted: Fitted = load_guard(path)

    @classmethod
    def fit(
        cls, embeddings: ArrayLike, labels: Labels | None = None, false_alarm_rate: float = 0.05
    ) -> "Guard":
        """Fit on familiar `embeddings`, with the class of each if they have classes.

        Keep the frames of a recording in their order, so that neighbours are held out together.
        """
        rows = _checked(embeddings)
        if rows.ndim == 1:
            raise HodError(f"Fitting needs embeddings of shape (n, width), not {rows.shape}.")
        names = np.array(checked_labels(labels, len(rows), "embeddings"))
        guard = cls.__new__(cls)
        guard._fitted = fitted(rows, names, float(false_alarm_rate))
        _warn_of(guard._fitted)
        return guard

    def is_ood(self, embedding: ArrayLike) -> Any:
        """A bool for one embedding, and an array of them for several."""
        rows = _checked(embedding)
        flags = self._score(rows) > self.threshold
        return bool(flags[0]) if rows.ndim == 1 else flags

    def score(self, embeddings: ArrayLike) -> np.ndarray:
        """One float32 per embedding. Higher always means less familiar."""
        return self._score(_checked(embeddings))

    def save(self, path: ModelPath) -> None:
        """Write one file, atomically."""
        save_guard(self._fitted, path)

    @property
    def threshold(self) -> float:
        """Scores above it are flagged."""
        return self._fitted.calibration.threshold

    @property
    def false_alarm_range(self) -> tuple[float, float]:
        """The 5th and 95th percentile of the real rate, or (0, 1) if the evidence is too little."""
        return self._fitted.calibration.false_alarm_range

    @property
    def width(self) -> int:
        return self._fitted.process.width

    @property
    def strays(self) -> list[int]:
        """The positions of the embeddings that the fit left out, as unlike all the rest."""
        return self._fitted.strays.tolist()

    def __repr__(self) -> str:
        return f"Guard(width={self.width}, threshold={self.threshold:.4g})"

    def _score(self, rows: np.ndarray) -> np.ndarray:
        if rows.shape[-1] != self.width:
            raise HodError(
                f"The embeddings have {rows.shape[-1]} values each, and the guard was fitted on "
                f"{self.width}. Take both from the same layer of the same network."
            )
        rows, process, scorer = np.atleast_2d(rows), self._fitted.process, self._fitted.scorer
        scores = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _BATCH):
            batch = slice(start, start + _BATCH)
            scores[batch] = scorer.score(process(log_polar(rows[batch])))
        return scores


def _checked(embeddings: Any) -> np.ndarray:
    """Finite floats, (width,) or (n, width)."""
    try:
        several = isinstance(embeddings, list | tuple)
        rows = np.asarray([*map(_untracked, embeddings)] if several else _untracked(embeddings))
    except ValueError:
        raise HodError("The embeddings differ in width. Take them all from one layer.") from None
    if rows.dtype.kind not in "biuf":
        raise HodError(
            "Embeddings are real numbers in an array, a list or a tensor, "
            f"not {type(embeddings).__name__} of {rows.dtype}."
        )
    if rows.ndim > 2 and sum(side != 1 for side in rows.shape[1:]) <= 1:  # such as (n, width, 1, 1)
        rows = rows.reshape(len(rows), max(rows.shape[1:]))
    if rows.ndim not in (1, 2) or not rows.shape[-1]:
        raise HodError(
            f"Embeddings have the shape (width,) or (n, width), not {rows.shape}. "
            "Average a feature map or a sequence of tokens to one vector first."
        )
    if len(faulty := np.flatnonzero(~np.isfinite(rows).all(-1))):
        raise HodError(
            f"Embedding #{faulty[0]} holds NaN or infinity ({len(faulty)} in all), which cannot be "
            "judged. Check the network's input, and for overflow in half precision."
        )
    return rows


def _untracked(values: Any) -> Any:
    """NumPy refuses a torch tensor that has a gradient, lies on a GPU or holds bfloat16."""
    if not hasattr(values, "detach"):
        return values
    return (values.float() if values.element_size() < 4 else values).detach().cpu().numpy()


def _warn_of(guard: Fitted) -> None:
    if count := len(guard.strays):
        rows = ", ".join(map(str, guard.strays[:_NAMED])) + ", ..." * (count > _NAMED)
        message = f"Embeddings unlike all the rest were left out: {count}, at positions {rows}."
        warnings.warn(message, HodWarning, stacklevel=3)
    if (calibration := guard.calibration).images_lacking:
        warnings.warn(
            f"These embeddings count as only {calibration.independent_images:.0f} independent "
            f"ones, too few to promise a false-alarm rate of {calibration.rate:g}. "
            "Add more, from other times and places, or if they are sorted by class, pass labels.",
            HodWarning,
            stacklevel=3,
        )
