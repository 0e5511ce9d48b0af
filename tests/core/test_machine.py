import json
import os
import subprocess
import sys

import pytest

from tests.running import ROOT, make_plan
from tiltyard.core import machine
from tiltyard.core.machine import requested_threads

WIDE = {"policy.hidden": [512, 512]}
# Prints the CPU time that waiting threads burn, before and after a role with two threads starts.
TORCH_FIRST = """
import time
import torch
from tiltyard.loop.backend import Role, RoleHost

def burnt():
    before, ones = time.process_time() - time.thread_time(), torch.ones(200_000)
    for _ in range(20):
        ones.add_(1)
        time.sleep(0.01)
    return time.process_time() - time.thread_time() - before

torch.set_num_threads(2)
spinning = burnt()
RoleHost(Role("learner", object, 0, threads=2), bool)
print(spinning, burnt(), torch.get_num_threads())
"""


@pytest.fixture(autouse=True)
def _with_no_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OMP_", "GOMP_", "KMP_", "MKL_", "RAY_JOB_")):
            monkeypatch.delenv(name)


def printed_by(code):
    return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()


@pytest.mark.parametrize(
    ("variable", "keys", "learner", "collector"),
    [
        ("1", WIDE | {"collect.cpus": 4}, 1, 1),
        ("3", WIDE | {"collect.cpus": 4}, 3, 3),
        ("3", {}, 1, 1),
        ("1", WIDE | {"learner.threads": 2}, 2, 1),
    ],
)
def test_the_users_count_is_obeyed(monkeypatch, variable, keys, learner, collector):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    plan = make_plan(keys)
    assert (plan.learners()[0].threads, plan.collectors()[0].threads) == (learner, collector)


@pytest.mark.parametrize(
    ("omp", "mkl", "asked"), [("4,2", "", 4), ("4", "2", 2), ("0", "", None), ("all", "", None)]
)
def test_the_variables_are_read_as_torch_reads_them(monkeypatch, omp, mkl, asked):
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setenv("MKL_NUM_THREADS", mkl)
    assert requested_threads() == asked


@pytest.mark.parametrize(("given", "asked"), [({}, None), ({"OMP_NUM_THREADS": "1"}, 1)])
def test_the_one_thread_that_ray_gives_a_job_is_not_the_users(monkeypatch, given, asked):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    job = {"runtime_env": {"env_vars": given}, "metadata": {}}
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(job))
    assert requested_threads() == asked


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_cores_are_counted_within_a_containers_quota(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.core_count() == cores


@pytest.mark.parametrize(
    ("given", "policy"),
    [({}, "passive"), ({"OMP_WAIT_POLICY": "active"}, "active"), ({"GOMP_SPINCOUNT": "9"}, "None")],
)
def test_threads_sleep_unless_the_user_has_chosen(monkeypatch, given, policy):
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    code = "import os, sys, tiltyard; print(os.getenv('OMP_WAIT_POLICY'), 'torch' in sys.modules)"
    assert printed_by(code) == [policy, "False"]


@pytest.mark.skipif(sys.platform != "linux" or machine.core_count() < 2, reason="nothing spins")
def test_threads_sleep_in_a_program_that_imported_torch_first():
    spinning, sleeping, threads = map(float, printed_by(TORCH_FIRST))
    assert (sleeping < spinning / 3, threads) == (True, 2)
