"""Finds the Linux control groups whose limits apply to this process, and reads their CPU quota."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

MEMBERSHIPS = Path("/proc/self/cgroup")
MOUNTS = Path("/sys/fs/cgroup")


def cgroup_folders(controller: str) -> list[Path]:
    """Return the folders of this process's group and of the groups above it, in both versions of the layout.

    Some may not exist: a container sees its own group at the top, whatever its name on the host.
    """
    try:
        lines = os.fsdecode(MEMBERSHIPS.read_bytes()).splitlines()
    except OSError:
        return []
    folders = []
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        group = Path(name.lstrip("/"))
        if not controllers:  # version 2 has one tree for all controllers
            mounts = {MOUNTS}
        elif controller in controllers.split(","):  # "cpu,cpuacct" is mounted under that name, as "cpu", or both
            mounts = {MOUNTS / controllers, MOUNTS / controller}
        else:
            continue
        folders += [mount / level for mount in mounts for level in (group, *group.parents)]
    return folders


@cache
def cpu_quota() -> int | None:
    """Return the tightest quota in cores, rounded up, or None if there is none. It is read once in a process."""
    quotas = []
    for folder in cgroup_folders("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # version 2 writes "max" for no quota, and version 1 writes -1
                allowed, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if allowed > 0 and period > 0:
                    quotas.append(-(-allowed // period))
    return min(quotas, default=None)
