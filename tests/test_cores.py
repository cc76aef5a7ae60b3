import math

import pytest

from hod_edge import cores

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b:c", {"a/cpu.max": "50000 100000", "a/b:c/cpu.max": "300000 100000"}, 0.5),
        ("4:memory:/\n2:cpu,cpuacct:/docker/1", V1 | {"cpu/cpu.cfs_quota_us": "200000\n"}, 2),
        ("2:cpu,cpuacct:/\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_tightest_quota_counts(tmp_path, membership, files, quota):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": membership}).items():
        if text:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
    assert cores.cgroup_quota(tmp_path) == quota


@pytest.mark.parametrize(("quota", "usable"), [(0.2, 1), (2.5, 3), (99, 8), (math.inf, 8)])
def test_a_quota_limits_the_cores(monkeypatch, quota, usable):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "cgroup_quota", lambda: quota)
    assert cores.usable_cores() == usable
