"""Class labels."""

import unicodedata

from hod_edge.errors import HodError

ONE_CLASS = "normal"  # the label of images that come without one
UNKNOWN = "unknown"  # the label of a flagged frame


def normalised(label: str) -> str:
    """NFC, as keyboards type it. macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", label)


def check_teachable(label: str) -> None:
    """Refuse a label that cannot name a familiar class."""
    if not label.strip():
        raise HodError("The label is empty. Name the class, or leave the label out.")
    if label.casefold() == UNKNOWN:
        raise HodError(
            f"A class cannot be called {label!r}: that is the label of flagged frames. Rename it, "
            "or if these images should be flagged, move them out and pass them as --unknown."
        )
