"""What this machine has to give."""

import os
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_bytes() -> int:
    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).is_file()]
    return min([psutil.virtual_memory().available, *(int(one) for one in limits if one.isdigit())])
