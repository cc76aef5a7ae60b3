import io
import sys

import pytest

from hod_edge.progress import progress_bar


@pytest.mark.parametrize(
    "terminal, title, shown",
    [(True, "Reading", True), (False, "Reading", False), (True, None, False)],
)
def test_bar_is_drawn_only_on_a_terminal(monkeypatch, terminal, title, shown):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    assert list(progress_bar(range(3), title)) == [0, 1, 2]
    assert bool(stderr.getvalue()) == shown
