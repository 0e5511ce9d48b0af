"""This machine's cores and memory, and the folder of the user's settings."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_CPU_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # versions 2 and 1
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def config_folder() -> Path:
    """Return the folder that has this user's signing key and approvals."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "tiltyard"


def core_count() -> int:
    """Return the cores that this process may use, within any CPU quota of its container."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([cores or 1, *_quotas()]))


def _quotas() -> Iterator[int]:
    """Threads beyond a quota use it up early in each period, and then all of them stand still."""
    for names in _CPU_QUOTAS:
        files = [_CGROUPS / name for name in names]
        if all(file.is_file() for file in files):
            quota, period = " ".join(file.read_text() for file in files).split()
            if quota.isdigit():  # Otherwise it is "max" or -1.
                yield int(quota) // int(period)


def available_bytes() -> int:
    """Return the memory that is free, within any limit of this process's container."""
    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).is_file()]
    return min([psutil.virtual_memory().available, *(int(n) for n in limits if n.isdigit())])
