"""Images and labels that a caller holds in memory."""

import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from hod_edge.data.labels import ONE_CLASS, normalised
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Frame, as_frames, as_pixels

Frames: TypeAlias = np.ndarray | Iterable[Frame]
Labels: TypeAlias = np.ndarray | Iterable[object]


def checked_frames(frames: Any, channels: str) -> list[Frame]:
    """A bad array is the caller's mistake, and is refused. Files are decoded only when needed."""
    if channels not in ("rgb", "bgr"):
        raise HodError(f"channels is 'rgb' or 'bgr', not {channels!r}.")
    grey_batch = isinstance(frames, np.ndarray) and frames.ndim == 3 and min(frames.shape) > 4
    checked: list[Frame] = []
    for row, frame in enumerate(frames if grey_batch else as_frames(frames)):
        encoded = isinstance(frame, str | os.PathLike | Image.Image)
        try:
            checked.append(frame if encoded else as_pixels(frame, channels == "bgr"))
        except HodError as error:
            raise HodError(f"Image #{row} cannot be used. {error}") from error
    if not checked:
        raise HodError("No images were given: the list or array is empty.")
    return checked


def checked_labels(labels: Labels | None, count: int, things: str = "images") -> list[str]:
    """The name of the class of each of `count` things."""
    if labels is None:
        return [ONE_CLASS] * count
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise HodError(f"`labels` is a list with one label for each of the {things}: {labels!r}.")
    # tolist() gives the plain values of arrays, tensors and their elements.
    values = [_plain(label) for label in _plain(labels)]
    if len(values) != count:
        raise HodError(f"There are {count} {things} but {len(values)} labels. Give one for each.")
    return [_name(row, value) for row, value in enumerate(values)]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _name(row: int, label: object) -> str:
    if isinstance(label, list | tuple):
        if len(label) != 1:
            raise HodError(
                f"Label #{row} has {len(label)} values. A label is one name or number: "
                "for one-hot labels, pass labels.argmax(axis=1)."
            )
        return _name(row, label[0])
    if isinstance(label, bytes):
        label = label.decode("utf-8", "replace")
    if label is None or label != label or not str(label).strip():  # NaN is unequal to itself
        raise HodError(f"Label #{row} is missing: {label!r}. Label every one, or none.")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return normalised(str(label))
