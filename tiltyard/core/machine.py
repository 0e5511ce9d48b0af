"""This machine's cores and memory, the threads that may use them, and the user's config folder.

`import tiltyard` runs this module, so it imports nothing that is slow.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_WAITS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
_is_torch_spinning = False
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Ray sets it for a job's driver.

_CGROUPS = Path("/sys/fs/cgroup")
_CPU_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # versions 2 and 1
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def requested_threads() -> int | None:
    """Return the number of threads that the user's environment variables give each process."""
    omp, mkl = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"))
    if omp == "1" and os.environ.get(_JOB_CONFIG) and not is_set_by_job("OMP_NUM_THREADS"):
        omp = ""  # A job's driver inherits what Ray gave the actor that started it.
    # OpenMP takes a list, whose first number is for the outermost loops.
    counts = [value.partition(",")[0].strip() for value in (omp, mkl)]
    return min((int(count) for count in counts if count.isdecimal() and int(count)), default=None)


def cap_threads(threads: int) -> int:
    """Return a number of threads, lowered to what the user's environment variables allow."""
    return min(threads, requested_threads() or threads)


def prefer_sleeping() -> None:
    """Make OpenMP's threads sleep while they wait, unless the user has chosen how they do.

    By default they spin for milliseconds after each operation. On a busy machine that keeps the
    thread for which they wait off its core. OpenMP reads the variable once, as torch is imported.
    """
    global _is_torch_spinning
    if not any(map(os.environ.get, _WAITS)):
        os.environ["OMP_WAIT_POLICY"] = "passive"
        _is_torch_spinning = "torch" in sys.modules


@cache
def stop_spinning() -> None:
    """Do as `prefer_sleeping` does, in a program that had imported torch before Tiltyard.

    GNU's OpenMP has no call for it. But its manual says that it spins only 100 times while it has
    more threads than there are CPUs, so it is given that many, which sleep from then on.
    """
    if not _is_torch_spinning:
        return
    from threadpoolctl import ThreadpoolController

    controllers = ThreadpoolController().select(prefix="libgomp").lib_controllers
    libraries = [controller.dynlib for controller in controllers]
    made = threading.Event()

    def hold_threads() -> None:
        try:
            for gomp in libraries:  # An empty parallel region's threads last as long as this one.
                gomp.GOMP_parallel(gomp.omp_get_thread_num, None, gomp.omp_get_num_procs() + 1, 0)
        finally:
            made.set()
        threading.Event().wait()

    threading.Thread(target=hold_threads, name="sleeping OpenMP threads", daemon=True).start()
    made.wait()


def is_set_by_job(name: str) -> bool:
    """Return whether the runtime environment of this driver's job has that variable."""
    runtime_env = json.loads(os.environ.get(_JOB_CONFIG) or "{}").get("runtime_env") or {}
    return name in (runtime_env.get("env_vars") or {})


@contextmanager
def in_background(work: Callable[[threading.Event], None], name: str) -> Iterator[None]:
    """Run `work` in a thread. Leaving the block sets its event, and waits for it to return."""
    done = threading.Event()
    thread = threading.Thread(target=work, args=[done], name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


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
    import psutil

    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).is_file()]
    return min([psutil.virtual_memory().available, *(int(n) for n in limits if n.isdigit())])
