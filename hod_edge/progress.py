"""Progress bars."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

_Item = TypeVar("_Item")


def progress_bar(
    items: Iterable[_Item] | None, title: str | None, total: int | None = None, initial: int = 0
) -> "tqdm[_Item]":
    """A bar on stderr that goes when done. Silent without a title, or if stderr is no terminal."""
    from tqdm import tqdm  # a tenth of a detector's start-up, which never needs it

    return tqdm(items, title, total, leave=False, initial=initial, disable=None if title else True)
