"""Whatever happens to a writer, the model is whole and no update is lost."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from hod_edge import HodError, undo
from hod_edge.model.file import load_model
from hod_edge.model.store import previous_path, store_model, update_model

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return Path(
        shutil.copy(Path(__file__).parents[1] / "released" / "format1.hod", tmp_path / "m.hod")
    )


def count_up(path):
    """The seed serves as a counter of updates."""
    update_model(path, lambda m: replace(m, settings=replace(m.settings, seed=m.settings.seed + 1)))


def counts(path):
    return load_model(path).settings.seed, load_model(previous_path(path)).settings.seed


def exit_codes(*targets):
    children = [multiprocessing.get_context("fork").Process(target=target) for target in targets]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def test_undo_and_redo(path):
    with pytest.raises(HodError, match="nothing to undo"):
        undo(path)
    count_up(path)
    assert counts(path) == (1, 0)
    undo(path)
    assert counts(path) == (0, 1)
    path.write_text("damaged")
    assert undo(path).settings.seed == 1


def test_fit_keeps_the_model_that_it_replaces(path):
    model = load_model(path)
    store_model(replace(model, settings=replace(model.settings, seed=9)), path)
    assert counts(path) == (9, 0)


def test_no_change_keeps_the_backup(path):
    count_up(path)
    update_model(path, lambda model: model)
    assert counts(path) == (1, 0)


def test_links_and_permissions_survive(path):
    path.chmod(0o640)
    link = path.with_name("link.hod")
    link.symlink_to(path)
    count_up(link)
    assert link.is_symlink() and counts(path) == (1, 0)
    assert {file.stat().st_mode & 0o777 for file in (path, previous_path(path))} == {0o640}


def test_missing_model_leaves_nothing_behind(tmp_path):
    with pytest.raises(HodError, match="no model"):
        count_up(tmp_path / "typo" / "m.hod")
    assert not list(tmp_path.iterdir())


def test_writers_at_once_lose_nothing(path):
    assert exit_codes(*[lambda: [count_up(path) for _ in range(10)]] * 4) == [0] * 4
    assert counts(path) == (40, 39)


def test_killed_at_any_line(path):
    def killed_at(last):
        lines = itertools.count()

        def trace(frame, event, _):
            if Path(frame.f_code.co_filename).name not in ("store.py", "atomic.py"):
                return None
            if event == "line" and next(lines) == last:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace

        sys.settrace(trace)
        count_up(path)

    count_up(path)
    for line in itertools.count():
        before = counts(path)[0]
        [code] = exit_codes(lambda line=line: killed_at(line))
        now, kept = counts(path)
        assert now in (before, before + 1) and kept in (now - 1, now)
        if code != -signal.SIGKILL:
            break
    assert (code, now) == (0, before + 1) and line > 40
    assert not list(path.parent.glob(".*.part"))


def test_full_disk(path):
    def update_without_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        with pytest.raises(HodError, match="It is as it was"):
            count_up(path)

    count_up(path)
    assert exit_codes(update_without_room) == [0]
    assert counts(path) == (1, 0) and not list(path.parent.glob(".*.part"))


def test_a_folder_that_takes_no_files_is_an_error(fitted_path):
    with pytest.raises(HodError, match="Cannot write"):
        store_model(load_model(fitted_path), "/proc/m.hod")
