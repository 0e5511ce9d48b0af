import random

import numpy as np
import pytest
import torch

import tiltyard
from tests.running import column, rows, status, told, toy, train, untimed
from tests.toy_envs import SPACES
from tiltyard import RunFailed

DISCRETE = ["discrete", "multi_discrete", "multi_binary", "choices"]
DQN = {"policy.warmup_steps": 200}


@pytest.mark.parametrize(
    ("recipe", "keys"), [("ppo", {}), ("dqn", DQN), ("ppo", toy("GlobalDice"))]
)
def test_a_seed_repeats_and_another_does_not(tmp_path, recipe, keys):
    first, again, other = (
        untimed(train(tmp_path / str(place), keys | {"seed": seed, "eval.every": 2}, recipe))
        for place, seed in enumerate([1, 1, 2])
    )
    assert first == again != other


def test_training_from_the_stored_config_repeats_the_run(tmp_path):
    first = train(tmp_path / "a", DQN | {"seed": 5}, "dqn")
    second = tiltyard.train(first.path / "config.yaml", out=tmp_path / "b", local=True, quiet=True)
    assert untimed(first) == untimed(second)


def test_the_caller_s_generators_are_left_alone(run):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draws(lambda: tiltyard.load(train(run, toy("GlobalDice")))) == draws(lambda: None)


@pytest.mark.parametrize("max_lag", [0, 1, 3])
def test_the_lag_reaches_its_bound_and_never_passes_it(run, max_lag):
    train(run, {"collect.max_lag": max_lag, "stop.updates": 12, "checkpoint.every": 5})
    assert max(column(run, "policy_lag")) == max_lag
    assert column(run, "update") == list(range(1, 13))


def test_the_buffer_s_bytes_bound_the_lag_too(run):
    train(run, {"collect.max_lag": 3, "collect.buffer_mb": 0.001, "stop.updates": 8})
    assert set(column(run, "policy_lag")) == {0}


@pytest.mark.parametrize("limit", [{"stop.updates": 5}, {"stop.updates": None, "stop.steps": 600}])
def test_nothing_is_collected_only_to_be_dropped(run, limit):
    keys = toy("Faulty", fault="raise", after=5 * 32) | {"collect.max_lag": 3} | limit
    train(run, keys)
    assert told(run, "recovery") == []  # one more rollout would have raised
    assert column(run, "steps") == [128, 256, 384, 512, 640]


@pytest.mark.parametrize(
    ("key", "limit"), [("steps", 300), ("updates", 2), ("seconds", 0.05), ("return", 5)]
)
def test_each_limit_ends_the_run_with_an_evaluation_and_a_checkpoint(run, key, limit):
    result = train(run, {"stop.updates": None, "stop.steps": None, f"stop.{key}": limit})
    assert (status(run)["state"], status(run)["reason"]) == ("finished", f"reached stop.{key}")
    assert rows(run)[-1]["eval/mean_return"] is not None
    assert (run / f"checkpoints/last-{result.updates:08d}").is_dir()
    assert (result.updates, result.steps) == (len(rows(run)), rows(run)[-1]["steps"])


def test_answers_are_read_at_a_fixed_later_update(run):
    train(run, {"eval.every": 4, "stop.updates": 11})
    scored = {row["update"]: row["eval/update"] for row in rows(run) if row["eval/update"]}
    assert scored == {6: 4, 10: 8, 11: 11}


def test_the_best_checkpoint_holds_the_weights_that_were_scored(run):
    train(run, {"eval.every": 2, "stop.updates": 14, "policy.lr": 0.03, "eval.episodes": 5})
    scores = [score for score in column(run, "eval/mean_return") if score is not None]
    assert max(scores) > scores[-1]
    assert tiltyard.evaluate(run).mean_return == max(scores) == status(run)["best"]["mean_return"]
    assert tiltyard.evaluate(run, checkpoint="last").mean_return == scores[-1]


@pytest.mark.parametrize("recipe", ["ppo", "dqn"])
def test_every_row_has_the_same_names(run, recipe):
    train(run, toy("Counting", length=100) | {"stop.updates": 12, "eval.every": 4}, recipe)
    assert len({tuple(row) for row in rows(run)}) == 1
    assert rows(run)[0]["train/mean_return"] is None
    assert rows(run)[-1]["train/mean_return"] == 5050


def test_in_one_process_too_the_time_goes_to_the_role_that_took_it(run):
    train(run, {"collect.steps": 256})
    spent = {
        name: sum(column(run, f"time/{name}")) for name in ("collect", "environment", "inference")
    }
    assert spent["collect"] >= spent["environment"] + spent["inference"] > 0


def test_settings_are_those_that_were_used(run):
    falling = {"start": 1, "end": 0, "updates": 4}
    train(run, {"policy.epsilon": falling, "policy.lr": falling | {"start": 0.004}}, "dqn")
    assert column(run, "settings/epsilon") == [1, 0.75, 0.5, 0.25]
    assert column(run, "settings/lr") == pytest.approx([0.004, 0.003, 0.002, 0.001])


@pytest.mark.parametrize(
    ("recipe", "observation", "action"),
    [("ppo", name, name) for name in SPACES] + [("dqn", "nested", name) for name in DISCRETE],
)
def test_every_kind_of_space_trains_and_acts(run, recipe, observation, action):
    keys = toy("AnySpaces", observation=observation, action=action) | {"stop.updates": 2}
    train(run, keys | (DQN if recipe == "dqn" else {}), recipe)
    assert rows(run)[-1]["train/loss"] is not None
    assert SPACES[action].contains(tiltyard.load(run).act(SPACES[observation].sample()))


def test_an_exception_before_the_first_update_ends_the_run_with_their_traceback(run, tmp_path):
    keys = toy("Simulator", folder=str(tmp_path), fail_after=20)
    with pytest.raises(
        RunFailed, match=r'last\):\n  File ".*toy_envs.py", line \d+, in step'
    ) as caught:
        train(run, keys)
    assert str(caught.value).endswith("ZeroDivisionError: the simulator broke")
    assert status(run)["state"] == "failed"
    assert told(run, "recovery") == []
    assert [path.suffix for path in tmp_path.glob("env-*")] == [".closed"] * 7  # 4, 2 and the probe


def test_diverged_weights_are_never_saved(run):
    exploding = {"start": 1e-30, "end": 1e38, "updates": 3, "shape": "exponential"}
    with pytest.raises(RunFailed, match="diverged"):
        train(
            run,
            {
                "policy.lr": exploding,
                "policy.activation": "relu",
                "checkpoint.every": 1,
                "collect.max_lag": 1,
                "stop.updates": 9,
            },
        )
    network = tiltyard.load(run, checkpoint="last")._mode.network
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_a_sick_run_is_warned_once(run, capsys):
    train(run, {"policy.lr": 0.5, "policy.target_kl": None, "stop.updates": 60})
    warnings = capsys.readouterr().err.splitlines()
    assert any(line.startswith("Warning: Entropy has stayed under 0.1") for line in warnings)
    assert len({line[:20] for line in warnings}) == len(warnings)
    assert "Entropy has stayed" in (run / "report.html").read_text()


def test_a_stall_is_told_once(run, monkeypatch):
    monkeypatch.setattr("tiltyard.loop.recorder.STALL_SECONDS", 0)
    train(run)
    assert (run / "events.jsonl").read_text().count("No update for") == 1
