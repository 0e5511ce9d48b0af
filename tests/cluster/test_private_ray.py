"""How a driver starts, joins and leaves a Ray."""

import json
import multiprocessing
import subprocess
import sys
import time

import psutil
import pytest
import ray
from ray.runtime_env.runtime_env import _merge_runtime_env

from tests.running import ROOT, SMALL, rows, status, toy, wait_until
from tests.watching import strays, watched_variables
from tiltyard.cluster import private_ray

UNNICED = {"RAY_worker_niceness": "0"}


@pytest.mark.parametrize(("imports", "forked"), [("tiltyard", False), ("ray, tiltyard", True)])
def test_it_keeps_to_loopback_and_out_of_the_home_folder(run, tmp_path, imports, forked):
    home, variables = tmp_path / "home", watched_variables(tmp_path, forked)
    keys = (
        SMALL | toy("Simulator", folder=str(tmp_path)) | {"collect.actors": 1, "stop.steps": None}
    )
    program = f"import {imports}; tiltyard.train('ppo', {keys}, out={str(run)!r})"

    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, env=variables) as process:
        try:
            wait_until(lambda: process.poll() is not None or len(rows(run)) > 3)
            driver = psutil.Process(process.pid)
            family = [driver, *driver.children(recursive=True)]
            sockets = [one for member in family for one in member.net_connections("inet")]
            (agent,) = [one for one in family if "DashboardAgent" in " ".join(one.cmdline())]
        finally:
            process.terminate()

    assert sum(one.status == psutil.CONN_LISTEN for one in sockets) > 5
    assert strays(tmp_path, sockets) == set()
    assert all(
        (tmp_path / f"watched.{pid}").exists()
        for pid in (agent.pid, status(run)["actors"][0]["pid"])
    )
    assert list(home.iterdir()) == []
    assert (tmp_path / "env-0.closed").read_text() == str(home)  # workers have the real one


@pytest.mark.parametrize("given", [{}, UNNICED], ids=["plain", "with --entrypoint-num-cpus"])
def test_ray_accepts_the_priority_that_a_job_asks_for(monkeypatch, given):
    job, merged = {"env_vars": given}, []

    def init(runtime_env, **_):
        merged.append(_merge_runtime_env(job, runtime_env))  # None where `ray.init` would raise

    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"runtime_env": job}))
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    monkeypatch.delenv("RAY_worker_niceness", raising=False)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    with private_ray.connected():
        assert merged == [{"env_vars": UNNICED}]


def test_a_process_forked_meanwhile_does_not_keep_a_private_ray_from_ending(tmp_path):
    (home := tmp_path / "ray").mkdir()
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])
    try:
        with private_ray._reaper(home):
            forked.start()
        assert (forked.is_alive(), home.exists()) == (True, False)
    finally:
        forked.kill()
        forked.join()
