"""Commands whose stdout or stderr is closed, broken or full."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hod_edge import sample

MODEL = Path(__file__).parents[1] / "released" / "format1.hod"
PROGRAM = [sys.executable, "-c", "from hod_edge.cli.main import main; main()"]
FULL = "Error: Cannot write the output: No space left on device.\n"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


def run(arguments, descriptor, fault):
    """The status, and what the other of the two streams received."""
    reader, writer = os.pipe()
    os.close(reader)
    redirect = {"closed": "&-", "full": "/dev/full", "broken": f"&{writer}"}[fault]
    command = ["bash", "-c", f'exec "$@" {descriptor}>{redirect}', "-", *PROGRAM, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, pass_fds=[writer])
    os.close(writer)
    return done.returncode, done.stderr if descriptor == 1 else done.stdout


@pytest.mark.parametrize("arguments", [["--help"], ["info", MODEL]], ids=["help", "info"])
@pytest.mark.parametrize(
    ("fault", "expected"), [("closed", (0, "")), ("broken", (1, "")), ("full", (1, FULL))]
)
def test_a_bad_stdout_ends_the_command_cleanly(arguments, fault, expected):
    assert run(arguments, 1, fault) == expected


@pytest.mark.parametrize("fault", ["closed", "broken", "full"])
def test_a_bad_stderr_changes_neither_results_nor_status(fault, tmp_path, known, write_folder):
    folder = write_folder(tmp_path, known[0][:3])
    (folder / "unreadable.png").touch()  # for a warning
    arguments = ["eval", MODEL, "--known", folder, "--unknown", sample.UNKNOWN, "--json"]
    status, output = run(arguments, 2, fault)
    assert (status, json.loads(output)["known"]["unreadable"]) == (0, 1)
    assert run(["eval"], 2, fault) == (2, "")


def test_names_that_the_terminal_cannot_encode_are_escaped(tmp_path, known, write_folder):
    command = [*PROGRAM, "predict", MODEL, write_folder(tmp_path / "猫", known[0][:1])]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "l1"})
    assert done.returncode == 0 and rb"\u732b" in done.stdout
