"""The newest frame of a camera or a network stream, which is opened again whenever it is lost."""

import threading
import time
from collections.abc import Generator
from contextlib import closing
from typing import Protocol

from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels

# All in seconds.
LONGEST_SILENCE = 300.0
_SHORTEST_SILENCE, _SILENCE_AT_FIRST = 5.0, 30.0
_HALF_LIFE = 60.0  # of the longest wait for a frame
_FIRST_RETRY, _LAST_RETRY = 0.25, 5.0
_HEARTBEAT = 0.2


class Feed(Protocol):
    can_be_abandoned: bool  # while it waits for a frame, to connect again or to exit
    lost: int  # frames that came damaged

    def connect(self) -> Generator[Pixels | None, None, None]:
        """Frames until the connection ends, and None for other signs of life.

        Raises ConnectionError, without the address, if there is no connection to be had.
        """


class LiveVideo:
    """A thread drains the feed, so that a slow consumer skips frames and never falls behind.

    A feed that cannot be opened at first is an error. Later it is tried for as long as it takes.
    """

    def __init__(self, feed: Feed, name: str) -> None:
        self.reconnects = self.skipped = 0
        self._feed, self._name = feed, name
        self._arrived, self._closed = threading.Condition(), threading.Event()
        self._newest: tuple[int, float, Pixels] | Exception | None = None
        self._start: float | None = None  # when the first connection was made
        self._count, self._heard, self._longest_wait = 0, 0.0, 0.0

    @property
    def lost(self) -> int:
        return self._feed.lost

    def __iter__(self) -> Generator[tuple[int, float, Pixels | None], None, None]:
        """Each frame after its number and time. While none comes, None five times a second."""
        supervisor = threading.Thread(target=self._supervise, daemon=True)
        supervisor.start()
        number = -1
        try:
            while True:
                with self._arrived:
                    self._arrived.wait_for(lambda: self._newest, _HEARTBEAT)
                    newest, self._newest = self._newest, None
                if isinstance(newest, Exception):
                    raise newest
                if newest:
                    self.skipped += newest[0] - number - 1
                    number = newest[0]
                yield newest or (max(number, 0), self._seconds(), None)
        finally:
            self._closed.set()
            supervisor.join()

    def _seconds(self) -> float:
        return 0.0 if self._start is None else time.monotonic() - self._start

    def _supervise(self) -> None:
        pause = _FIRST_RETRY
        while not self._closed.is_set():
            count, opened, abandoned = self._count, threading.Event(), threading.Event()
            reader = threading.Thread(target=self._read, args=(opened, abandoned), daemon=True)
            self._heard = time.monotonic()
            reader.start()
            while reader.is_alive() and not (self._closed.is_set() or self._stalled()):
                reader.join(_HEARTBEAT)
            abandoned.set()
            if self._closed.is_set():
                reader.join(1 if self._feed.can_be_abandoned else 15)
            elif reader.is_alive() and opened.is_set():  # it may only be slower than was thought
                self._longest_wait = time.monotonic() - self._heard
            elif reader.is_alive() and self._start is None:
                self._fail(ConnectionError(f"No video came in {_SILENCE_AT_FIRST:.0f} seconds"))
            pause = _FIRST_RETRY if self._count > count else min(2 * pause, _LAST_RETRY)
            self._closed.wait(pause)

    def _stalled(self) -> bool:
        least = _SHORTEST_SILENCE if self._count >= 8 else _SILENCE_AT_FIRST
        limit = min(max(3 * self._longest_wait, least), LONGEST_SILENCE)
        # A pipeline with a missing element never finishes opening.
        may_end = self._feed.can_be_abandoned or self._start is None
        return may_end and time.monotonic() - self._heard > limit

    def _read(self, opened: threading.Event, abandoned: threading.Event) -> None:
        try:
            with closing(self._feed.connect()) as frames:
                for pixels in frames:
                    if abandoned.is_set():
                        return
                    if not opened.is_set():
                        opened.set()
                        self.reconnects += self._start is not None
                        self._start = self._start or time.monotonic()
                    if pixels is not None:
                        self._take(pixels)
        except (ConnectionError, HodError) as error:
            if self._start is None or (isinstance(error, HodError) and not self._count):
                self._fail(error)
        except Exception as error:
            self._fail(error)

    def _take(self, pixels: Pixels) -> None:
        wait = time.monotonic() - self._heard
        self._heard += wait
        self._longest_wait = max(wait, self._longest_wait * 0.5 ** (wait / _HALF_LIFE))
        with self._arrived:
            self._newest = self._count, self._seconds(), pixels
            self._arrived.notify()
        self._count += 1

    def _fail(self, error: Exception) -> None:
        """Have `error` raised in the consumer's thread."""
        if isinstance(error, ConnectionError):
            error = HodError(
                f"Cannot open {self._name}: {error}. Check that it is on and reachable, "
                "that you may use it, and that no other program holds it."
            )
        self._closed.set()
        with self._arrived:
            self._newest = error
            self._arrived.notify()
