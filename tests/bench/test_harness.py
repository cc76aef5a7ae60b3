from functools import partial

import harness
import pytest


@pytest.fixture
def spend(monkeypatch):
    """Moves the harness's clock on by so many seconds. Nothing else does."""
    spent = []
    monkeypatch.setattr(harness, "timed", partial(harness.timed, clock=lambda: sum(spent)))
    return spent.append


def test_calls_take_turns_and_warming_up_is_not_counted(spend):
    order = []

    def call(name, count):
        order.append(name)
        spend(100 if count < 0 else count)

    times = harness.durations({name: partial(call, name) for name in "ab"}, 6, warm_up=1)
    assert times["a"].tolist() == times["b"].tolist() == [0, 1, 2, 3, 4, 5]
    assert "".join(order) == "aaabbb" * 2 + "aabb" * 2


def test_percentiles_are_in_milliseconds(spend):
    times = harness.time_calls({"call": spend}, 101)["call"]
    assert times == pytest.approx({"p50_ms": 50_000, "p99_ms": 99_000})


def test_a_single_call_runs_as_often_as_asked(spend):
    costs = [3, 2, 50]
    assert harness.time_repeats(lambda: spend(costs.pop()), 2, warm_up=1).tolist() == [2, 3]
