"""Whatever happens to a writer, the model is whole and no update is lost."""

import itertools
import multiprocessing
import os
import resource
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from hod_edge import HodError, undo
from hod_edge.model.file import load_model
from hod_edge.model.store import editing, history

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def path(tiny):
    return tiny


def count_up(path):
    """The seed serves as a counter of updates."""
    with editing(path) as editor:
        model = editor.load()
        editor.save(replace(model, settings=replace(model.settings, seed=model.settings.seed + 1)))


def counts(path):
    return tuple(load_model(file).settings.seed for file in (path, *history(path)))


def exit_codes(*targets):
    children = [multiprocessing.get_context("fork").Process(target=target) for target in targets]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def test_undo_goes_back_step_by_step_to_the_very_bytes(path):
    contents = []
    for _ in range(3):
        contents.append(path.read_bytes())
        count_up(path)
    assert counts(path) == (3, 2, 1, 0) and history(path)[0].name == "tiny.hod.previous"
    for content in reversed(contents):
        undone = path.read_bytes()
        undo(path)
        assert path.read_bytes() == content and Path(f"{path}.undone").read_bytes() == undone
    with pytest.raises(HodError, match="nothing to undo"):
        undo(path)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("damaged")])
def test_undo_mends_a_lost_model(path, damage):
    count_up(path)
    damage(path)
    assert undo(path).settings.seed == 0 and counts(path) == (0,)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_survives_sudo(path):
    os.chown(path, 1234, 1234)
    count_up(path), count_up(path), undo(path)
    assert {(file.stat().st_uid, file.stat().st_gid) for file in path.parent.iterdir()} == {
        (1234, 1234)
    }


def test_links_and_permissions_survive(path):
    path.chmod(0o640)
    link = path.with_name("link.hod")
    link.symlink_to(path)
    count_up(link)
    assert link.is_symlink() and counts(path) == (1, 0)
    assert {file.stat().st_mode & 0o777 for file in (path, *history(path))} == {0o640}


def test_missing_model_leaves_nothing_behind(tmp_path):
    with pytest.raises(HodError, match="no model"):
        count_up(tmp_path / "typo" / "m.hod")
    assert not list(tmp_path.iterdir())


def test_writers_at_once_lose_nothing(every_core, path):
    assert exit_codes(*[lambda: [count_up(path) for _ in range(10)]] * 4) == [0] * 4
    assert counts(path) == tuple(range(40, 29, -1))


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
        now, *kept = counts(path)
        assert now in (before, before + 1) and kept == sorted(kept, reverse=True)
        assert kept[0] in (now - 1, now)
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


def test_a_folder_that_takes_no_files_is_an_error():
    with pytest.raises(HodError, match="Cannot write"), editing("/proc/m.hod", create=True):
        pass
