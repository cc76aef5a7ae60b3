"""A detector in other processes, and what it keeps to itself."""

import os
import pickle
import subprocess
import sys

import pytest

from hod_edge import Detector


def python(code, *arguments, **environment):
    env = {k: v for k, v in os.environ.items() if "TELEMETRY" not in k} | environment
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=env, timeout=60, check=True, capture_output=True, text=True)


def test_it_pickles_as_its_path_and_options(tiny, photo_crops, monkeypatch):
    monkeypatch.chdir(tiny.parent)
    detector = Detector(tiny.name, device="cpu", channels="bgr", threads=1)
    content, frame = pickle.dumps(detector), photo_crops("flower", 1)[0]
    monkeypatch.chdir("/")
    assert len(content) < 1000 and not detector.reload()
    assert pickle.loads(content).predict(frame) == detector.predict(frame)


@pytest.mark.parametrize("threads", [2, 4])
@pytest.mark.parametrize("work", ["assert detector.score(frame) == score", "pass"])
def test_a_forked_child_uses_it_frees_it_and_exits(tiny, threads, work):
    code = f"""
import gc, os, sys, numpy, hod_edge
detector, frame = hod_edge.Detector(sys.argv[1], threads={threads}), numpy.eye(32, dtype="u1")
score = detector.score(frame)
if not os.fork():
    {work}
    detector.close()
    del detector
    gc.collect()
    sys.exit(0)
assert os.wait()[1] == 0 and detector.score(frame) == score
"""
    python(code, tiny)


def test_telemetry_is_off_before_onnxruntime_loads(tiny, tmp_path):
    code = """
import os, sys
class Guard:
    def find_spec(self, name, *_):
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.meta_path.insert(0, Guard())
import hod_edge
hod_edge.Detector(sys.argv[1], device="cpu")
print("onnxruntime" in sys.modules)
"""
    (home := tmp_path / "home").mkdir()
    assert python(code, tiny, HOME=str(home)).stdout == "True\n"
    assert not list(home.iterdir())
