"""Files that `eval --record` writes, and runs as teachers."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

import tiltyard
from tests.running import cli_here, make_plan, rows, told, toy, train
from tests.toy_demonstrations import RECORDING, clone, examples_in
from tests.toy_envs import SPACES, AnySpaces
from tiltyard.core.payloads import Broadcast
from tiltyard.loop.local import call_once
from tiltyard.policies.blueprint import Blueprint
from tiltyard.policies.random_policy import RandomPolicy
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.control import recording
from tiltyard.workloads.control.plan import evaluator_role

UNTRAINED = {"stop.updates": 1, "policy.compiled": False, "policy.epochs": 1, "collect.steps": 4}


class Logged(AnySpaces):
    """One episode of three steps, which keeps what it has shown and been given."""

    def __init__(self, observation, action):
        picture = spaces.Dict({"eye": spaces.Box(0, 255, (6, 6, 3), np.uint8), **SPACES["nested"]})
        self.observation_space, self.action_space = SPACES.get(observation, picture), SPACES[action]

    def reset(self, *, seed=None, options=None):
        Logged.seen, Logged.taken = [self.observation_space.sample()], []
        return self.seen[-1], {}

    def step(self, action):
        self.taken.append(action)
        self.seen.append(self.observation_space.sample())
        return self.seen[-1], 0.0, len(self.taken) == 3, False, {}


def record_random_play(keys, file):
    plan = make_plan({"policy.compiled": False} | keys)
    blueprint = Blueprint(RandomPolicy(plan.config.policy, plan.environment.spaces), None)
    with recording.recorded(plan.config, plan.environment, file) as environment:
        call_once(evaluator_role(plan.config, environment, blueprint), "evaluate", Broadcast(0, {}))
    return plan.environment.spaces


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    keys = {"env.kwargs.sutton_barto_reward": True, "env.count": 2}
    return train(tmp_path_factory.mktemp("teacher") / "run", UNTRAINED | keys)


@pytest.mark.parametrize("space", [*SPACES, "picture"])
def test_every_space_is_read_back_as_it_was_played(space, tmp_path):
    kwargs = {"observation": space, "action": space if space in SPACES else "nested"}
    keys = {"env.id": Logged, "env.kwargs": kwargs, "eval.episodes": 1}
    layouts = record_random_play(keys, file := tmp_path / "steps.parquet")
    seen, taken = Logged.seen[:3], list(Logged.taken)
    examples, _ = examples_in(file, keys)
    features = np.empty((3, layouts.observation.size), np.float32)
    for observation, row in zip(seen, features, strict=True):
        layouts.observation.encode(observation, row)
    packed = recording.Packing(layouts.observation).pack(features)
    np.testing.assert_array_equal(examples.observations, packed)
    for read, played in zip(layouts.action.decode(examples.actions), taken, strict=True):
        flat = (spaces.flatten(layouts.action.space, action) for action in (read, played))
        np.testing.assert_allclose(*flat, atol=1e-5)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_file_has_the_episodes_that_are_scored_and_no_other_step(mode, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_GROUP_STEPS", 4)
    keys = toy("vector_of", mode=mode) | {"env.count": 2, "eval.episodes": 3}
    record_random_play(keys, file := tmp_path / "steps.parquet")
    table = pd.read_parquet(file).sort_values(["episode", "step"])
    assert table["episode"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert [seen[1] for seen in table["observation"]] == table["step"].tolist() == [0, 1, 2] * 3
    assert table["reward"].tolist() == [1, 2, 3] * 3
    assert table["terminated"].tolist() == [False, False, True] * 3
    assert not table["truncated"].any()


def test_an_episode_that_is_cut_off_ends_truncated(tmp_path):
    record_random_play(toy("Counting") | {"eval.max_steps": 2}, file := tmp_path / "steps.parquet")
    assert pd.read_parquet(file)["truncated"].tolist() == [False, True] * 2


@pytest.mark.parametrize("where", ["info", "observation"])
def test_masks_are_recorded_and_keep_forbidden_options_out_of_the_loss(where, run, tmp_path):
    record_random_play(toy("Masked", where=where), file := tmp_path / "steps.parquet")
    masks = examples_in(file, toy("Masked", where=where))[0].masks
    assert masks[:2].tolist() == [[True, False, False, True], [False, True, False, True]]
    clone(run, file, toy("Masked", where=where) | {"policy.lr": 0})
    assert rows(run)[0]["train/loss"] == pytest.approx(np.log(2), abs=0.02)


def test_the_command_records_a_file_that_names_its_environment(teacher, run, tmp_path):
    file = tmp_path / "new/steps.parquet"
    score = json.loads(cli_here("eval", teacher.path, "--episodes=3", "--record", file, "--json"))
    table, content = pd.read_parquet(file), file.read_bytes()
    assert len(table) == pytest.approx(3 * score["mean_length"])
    assert table["reward"].sum() == pytest.approx(3 * score["mean_return"])
    with pytest.raises(tiltyard.BadInput, match="exists already"):
        tiltyard.evaluate(teacher, record=file)
    assert [path.read_bytes() for path in file.parent.iterdir()] == [content]
    env = RunFolder(clone(run, file)).read_config()["env"]
    assert (env["id"], env["kwargs"]) == ("CartPole-v1", {"sutton_barto_reward": True})


def test_a_failed_evaluation_leaves_no_file(tmp_path):
    with pytest.raises(tiltyard.RunFailed, match="allows no action"):
        record_random_play(toy("Masked", dead_end=True), tmp_path / "steps.parquet")
    assert list(tmp_path.iterdir()) == []


def first_evaluated(run, folder):
    """Return the observation at which the run's own evaluation begins."""
    score = tiltyard.evaluate(run, {"seed": 0}, record=folder / "evaluated.parquet")
    assert score == tiltyard.evaluate(run)
    return pd.read_parquet(folder / "evaluated.parquet")["observation"][0]


def test_a_recording_has_other_episodes_than_the_evaluation(teacher, tmp_path):
    tiltyard.evaluate(teacher, record=tmp_path / "steps.parquet")
    recorded = np.stack(pd.read_parquet(tmp_path / "steps.parquet")["observation"])
    assert not (recorded == first_evaluated(teacher, tmp_path)).all(1).any()


def test_a_run_teaches_its_own_actions_on_other_seeds_than_the_evaluations(teacher, tmp_path):
    examples, episodes = examples_in(teacher.path, {"policy.teacher_episodes": 3})
    assert set(episodes) == {0, 1, 2}
    chosen = tiltyard.load(teacher).act_batch(examples.observations)
    np.testing.assert_array_equal(examples.actions[:, 0], chosen)
    evaluated = first_evaluated(teacher, tmp_path)
    assert not (examples.observations == evaluated).all(1).any()
    run = clone(tmp_path / "run", teacher, {"policy.teacher_episodes": 2})
    assert told(run, "note")[0].endswith("The teacher's mean return in them is -1.")


def test_a_file_of_format_1_opens(run):
    examples, episodes = examples_in(RECORDING)
    assert episodes.tolist() == [0] * 4 + [1] * 4
    np.testing.assert_array_equal(examples.actions[:, 0], pd.read_parquet(RECORDING)["action"])
    assert RunFolder(clone(run, RECORDING)).read_config()["env"]["id"] == "CartPole-v1"


@pytest.mark.parametrize(
    ("header", "keys", "message"),
    [
        ({"format": 2}, {}, "needs a newer Tiltyard"),
        ({"spaces": {}}, {}, "is damaged"),
        ({}, {"env.id": "Acrobot-v1"}, r"recorded with observation in a Box of shape \(4,\)"),
        ({"keys": {"env.id": "planted:Env"}}, {}, "names code that you have not trained with"),
        ({"keys": {"env.id": "CartPole-v1", "env.module": "planted"}}, {}, "names code"),
        ({"keys": {"policy.model": "planted:Model"}}, {}, "Give env.id"),
    ],
)
def test_a_file_that_does_not_suit_is_refused_and_runs_nothing(header, keys, message, tmp_path):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    table = pq.read_table(RECORDING)
    stored = json.loads(table.schema.metadata[recording.METADATA_KEY]) | header
    table = table.replace_schema_metadata({recording.METADATA_KEY: json.dumps(stored)})
    pq.write_table(table, file := tmp_path / "steps.parquet")
    with pytest.raises(tiltyard.BadInput, match=message):
        clone(tmp_path / "run", file, keys | {"python_path": str(tmp_path)})
