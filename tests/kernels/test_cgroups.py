"""A container's limits, read from made-up trees of control groups."""

import os

import pytest

from evermeans.increment import budget
from evermeans.kernels.runtime import cgroups
from evermeans.kernels.runtime.threads import available_threads


def version_1(folder, quota, period=100_000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


@pytest.fixture
def contained(tmp_path, monkeypatch):
    """Puts the process in these groups, with these files, on a machine with 64 cores."""
    monkeypatch.setattr(cgroups, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cgroups, "MOUNTS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _process: set(range(64)), raising=False)

    def contain(memberships, files):
        for name, content in (files | ({"memberships": memberships} if memberships else {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        cgroups.cpu_quota.cache_clear()

    yield contain
    cgroups.cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("memberships", "files", "threads"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "125000 50000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": ""}, 64),
        ("0::/pod/a:b", {"pod/a:b/cpu.max": "400000 100000", "pod/cpu.max": "800000 100000"}, 4),
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "300000 100000"}, 3),
        ("0::/pod/job", {"other/cpu.max": "100000 100000"}, 64),
        (
            "4:cpu,cpuacct:/pod/job\n0::/",
            version_1("cpu,cpuacct/pod/job", -1) | version_1("cpu,cpuacct/pod", 500000),
            5,
        ),
        ("4:cpuacct,cpu:/docker/name-on-the-host", version_1("cpu", 150_000), 2),
        ("4:cpu:/\n3:cpuset:/job", version_1("cpu", -1) | version_1("cpu/job", 100_000), 64),
        (None, {}, 64),
    ],
)
def test_a_cpu_quota_limits_the_default_number_of_threads(contained, memberships, files, threads):
    contained(memberships, files)
    assert available_threads() == threads


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/pod/job", {"pod/job/memory.max": "max", "pod/memory.max": 4096}),
        ("5:memory:/pod/job\n0::/", {"memory/pod/job/memory.limit_in_bytes": 4096}),
    ],
)
def test_a_memory_limit_is_found_in_either_version(contained, memberships, files):
    contained(memberships, files)
    assert budget._machine_bytes() == 4096
