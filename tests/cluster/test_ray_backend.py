import logging
import os
from collections import defaultdict

import gymnasium
import psutil
import pytest

from tests.running import SMALL, as_arguments, cli, column, status, toy, train, untimed, wait_until
from tests.toy_envs import GlobalDice
from tiltyard.cluster.private_ray import connected
from tiltyard.core.errors import RunFailed
from tiltyard.loop.backend import Role


@pytest.mark.parametrize("case", ["dqn", "general"])
def test_ray_and_one_process_give_the_same_metrics(tmp_path, case, monkeypatch):
    class Local(GlobalDice):  # no worker could import this class, or find its id
        pass

    monkeypatch.setitem(
        gymnasium.registry, "Local-v0", gymnasium.envs.registration.EnvSpec("Local-v0", Local)
    )
    recipe, keys = {
        "dqn": ("dqn", {"policy.warmup_steps": 100, "collect.actors": 2}),
        "general": ("ppo", {"env.id": "Local-v0", "policy.compiled": False, "policy.kl_coef": 0.2}),
    }[case]
    keys |= {"stop.updates": 8, "eval.every": 3}
    variables = {
        name: os.environ.get(name) for name in ("HOME", "PYTHONBREAKPOINT", "RAY_AUTH_MODE")
    }
    on_ray = train(tmp_path / "ray", keys, recipe, local=False)
    assert untimed(on_ray) == untimed(train(tmp_path / "local", keys, recipe))
    assert {name: os.environ.get(name) for name in variables} == variables

    actors = status(on_ray)["actors"]
    assert sorted(one["role"] for one in actors) == [
        "collector",
        "collector",
        "command",
        "evaluator",
        "learner",
    ]
    assert len({os.getpid(), *(one["pid"] for one in actors)}) == 6


def test_more_collectors_than_cores_keep_the_lag_bound_and_share_one_copy(run, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
    keys = {"collect.actors": 3, "collect.max_lag": 2, "stop.updates": 60, "checkpoint.every": 7}
    keys |= {"policy.hidden": [128, 128], "policy.epochs": 1}  # too large for Ray to send inline
    with connected():
        import ray

        from tiltyard.cluster.ray_backend import RayActor

        call, copies, readers = RayActor.call_for_pair, defaultdict(set), defaultdict(set)

        def noting_weights(actor, method, *given):
            if method == "collect":
                (place,) = ray.experimental.get_local_object_locations([given[0]]).values()
                version = ray.get(given[0]).version
                copies[version] |= {(given[0].hex(), node) for node in place["node_ids"]}
                readers[version].add(actor)
            return call(actor, method, *given)

        monkeypatch.setattr(RayActor, "call_for_pair", noting_weights)
        train(run, keys, local=False)
        assert ray.is_initialized()  # it was joined, and is left running without the run's actors
        pids = [actor["pid"] for actor in status(run)["actors"]]
        wait_until(lambda: not any(map(psutil.pid_exists, pids)), seconds=30)
    assert column(run, "update") == list(range(1, 61))
    assert 0 < max(column(run, "policy_lag")) <= 2
    assert max(map(len, readers.values())) == 3
    assert max(map(len, copies.values())) == 1


@pytest.mark.usefixtures("shared_workers")
def test_a_user_s_exception_crosses_ray_with_their_traceback_alone(run):
    keys = SMALL | toy("Faulty", fault="raise", after=20) | {"collect.actors": 1}
    result = cli("train", "ppo", *as_arguments(keys), "--out", run)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: The environment raised an exception:")
    assert result.stderr.endswith("ZeroDivisionError: the toy broke\n")
    assert result.stderr.count('File "') == 1


def test_ray_prints_the_unread_errors_of_the_user_s_program_and_none_of_ours(caplog, monkeypatch):
    with connected():
        import ray

        from tiltyard.cluster.ray_backend import RayBackend

        monkeypatch.setattr(logging.getLogger("ray._private.worker"), "handlers", [caplog.handler])
        backend = RayBackend()
        envelope, _ = backend.start(Role("collector", list, 0)).call_for_pair("pop")
        with pytest.raises(RunFailed, match="IndexError"):
            backend.get(envelope)
        del _
        ray.remote(lambda: 1 / 0).remote()
        wait_until(lambda: "ZeroDivisionError" in caplog.text)
    assert "IndexError" not in caplog.text
