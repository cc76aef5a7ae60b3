"""The default thread count, on made-up times: 1 is a call on one thread."""

import numpy as np
import pytest

from hod_edge.backends import cpu
from hod_edge.backends.sharing import Sharing
from hod_edge.model.file import load_model
from hod_edge.model.probes import probe_images


def mean_time(sharing, shared_times):
    total = 0.0
    for seconds in shared_times:
        total += (spent := seconds if sharing.on else 1.0)
        sharing.record(sharing.on, spent)
    return total / len(shared_times)


def test_idle_cores_are_used():
    assert mean_time(Sharing(), [0.6] * 2000) < 0.62


@pytest.mark.parametrize("times", [[3.0], [1.05], [0.6] * 9 + [8.0]], ids=str)
def test_busy_cores_cost_almost_nothing(times):
    assert mean_time(Sharing(), np.resize(times, 5000)) < 1.01


def test_it_follows_a_load_that_comes_and_goes():
    sharing = Sharing()
    phases = [mean_time(sharing, [seconds] * 10_000) for seconds in (0.6, 3.0, 0.6)]
    assert phases[0] < 0.62 and phases[1] < 1.01 and phases[2] < 0.7


def test_an_encoder_tries_more_threads_and_answers_the_same(tiny, monkeypatch):
    monkeypatch.setattr(cpu, "usable_cores", lambda: 2)
    model = load_model(tiny)
    encode, image = cpu.CpuEncoder(model.fp32.graph), probe_images(model.preprocessing.shape)[:1]
    threads, heads = zip(*((encode.threads, encode(image).head) for _ in range(40)), strict=True)
    assert threads[0] == 1 and 2 in threads
    np.testing.assert_allclose(heads, heads[:1] * 40, atol=1e-5)
