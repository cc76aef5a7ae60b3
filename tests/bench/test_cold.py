from functools import partial

import harness


def test_cold_calls_alternate_and_warming_up_is_not_counted(monkeypatch):
    calls = []
    monkeypatch.setattr(harness, "timed", partial(harness.timed, clock=lambda: sum(calls)))
    times = harness.cold_durations({"a": calls.append, "b": lambda _: calls.append(100)}, 3)
    assert times["a"].tolist() == [0, 1, 2] and times["b"].tolist() == [100] * 3
    assert calls[-6:] == [0, 100, 1, 100, 2, 100]
