"""Taking up changes to a model's file beside the watch loop: an engine may take minutes."""

import threading
import warnings
import weakref
from collections import deque

from hod_edge.detector.detector import Detector
from hod_edge.errors import HodWarning

_INTERVAL = 0.2  # seconds


class Reloader:
    """While entered, a thread reloads `detector` whenever its file changes."""

    def __init__(self, detector: Detector) -> None:
        self.count = 0
        self._detector, self._stopping = detector, threading.Event()
        self._turn = threading.Lock()  # or an older file, slower to load, could win
        self._failures: deque[str] = deque(maxlen=8)
        # Weakly, or an unfinished watch would keep its detector from being freed at exit.
        reload = weakref.WeakMethod(self.reload)
        self._thread = threading.Thread(target=_repeat, args=(reload, self._stopping), daemon=True)

    def __enter__(self) -> "Reloader":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(2)  # enough for a new bank; nobody should wait for a new engine

    def warn_of_failures(self) -> None:
        """In the caller's thread, where a filter that turns warnings into errors is heard."""
        while self._failures:
            error = self._failures.popleft()
            warnings.warn(f"Keeping the model in use. {error}", HodWarning, stacklevel=1)

    def reload(self) -> None:
        """Now, for a caller who has just changed the file."""
        try:
            with self._turn:
                self.count += self._detector.reload()
        except Exception as error:  # whatever it is, the old model still works
            self._failures.append(str(error))


def _repeat(method: weakref.WeakMethod, stopping: threading.Event) -> None:
    while not stopping.wait(_INTERVAL) and (call := method()):
        call()
        del call
