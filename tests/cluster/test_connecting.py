"""How a driver joins and leaves a Ray. None is started here."""

import json
import multiprocessing
import time

import pytest
import ray
from ray.runtime_env.runtime_env import _merge_runtime_env

from tiltyard.cluster import private_ray

UNNICED = {"RAY_worker_niceness": "0"}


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
