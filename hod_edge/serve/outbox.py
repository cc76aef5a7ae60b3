"""Messages that the broker has not yet acknowledged. They outlast it, and this process."""

import json
import warnings
from collections import deque
from contextlib import suppress
from pathlib import Path

from hod_edge.atomic import remove_drafts, replacing
from hod_edge.errors import HodError, HodWarning
from hod_edge.watch.moment import Event

MOST_WAITING = 10_000


class Outbox:
    """Any thread may `put`, and one may take. On a full disk, events wait in memory only."""

    def __init__(self, folder: Path) -> None:
        self.dropped = 0
        self._folder = folder
        self._waiting: deque[Event] = deque()
        folder.mkdir(exist_ok=True)
        remove_drafts(folder, "*")
        for path in sorted(folder.glob("*Z-*.json")):
            with suppress(OSError, ValueError):
                self._waiting.append(json.loads(path.read_bytes()))

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, event: Event) -> None:
        with suppress(HodError), replacing(self._path(event)) as file:
            file.write(json.dumps(event).encode())
        self._waiting.append(event)

    def oldest(self) -> Event | None:
        """It stays the oldest until `sent`."""
        return self._waiting[0] if self._waiting else None

    def sent(self) -> None:
        self._forget(self._waiting.popleft())

    def trim(self) -> None:
        """Drop the oldest beyond the limit, but not the first, which may be on its way."""
        while len(self._waiting) > MOST_WAITING:
            self._forget(self._waiting[1])
            del self._waiting[1]
            self.dropped += 1
            message = f"Over {MOST_WAITING} events wait for the broker, so the oldest are dropped."
            warnings.warn(message, HodWarning, stacklevel=1)

    def _forget(self, event: Event) -> None:
        with suppress(OSError):
            self._path(event).unlink()

    def _path(self, event: Event) -> Path:
        return self._folder / f"{event['id']}.json"
