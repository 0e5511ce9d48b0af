"""Tables that a user has written with pandas."""

import numpy as np
import pandas as pd
import pytest

import tiltyard
from tests.running import make_plan, toy
from tests.toy_demonstrations import Follow, cartpole_table, examples_in, written
from tiltyard.core.schedules import Counters
from tiltyard.workloads.imitation import source, store

TABLE = cartpole_table()
WIDE = pd.DataFrame(TABLE["obs"].tolist()).add_prefix("obs_")
ENDS = TABLE.index % 10 == 9


@pytest.fixture(autouse=True)
def _several_chunks(monkeypatch):
    monkeypatch.setattr(source, "CHUNK_FEATURES", 64 * 7)


def with_cell(name, row, value, table=TABLE):
    return table.assign(**{name: [value if at == row else old for at, old in table[name].items()]})


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.rename(columns={"obs": " Observations", "action": "ACTIONS", "episode": "eps_id"}),
        TABLE.assign(action=TABLE["action"].astype(float), next_obs=None, state="running"),
        TABLE.assign(action=TABLE["action"].astype("category"), episode=TABLE["episode"].map(hex)),
        TABLE.assign(action=[[bool(action)] for action in TABLE["action"]]).set_index("episode"),
        WIDE.iloc[:, ::-1].assign(action=TABLE["action"], done=ENDS),
        TABLE.drop(columns="episode").assign(terminated=False, truncated=ENDS),
    ],
)
def test_the_usual_layouts_give_the_same_steps(table, tmp_path):
    examples, episodes = examples_in(written(table, tmp_path))
    assert examples.observations.tolist() == TABLE["obs"].tolist()
    assert examples.actions[:, 0].tolist() == TABLE["action"].tolist()
    assert episodes.tolist() == TABLE["episode"].tolist()


def test_dicts_and_tuples_are_read_as_pandas_writes_them(tmp_path):
    table = pd.DataFrame({"obs": [{"turn": 2}], "action": [3]})
    for form in (table, pd.json_normalize(table.to_dict("records"))):
        examples, _ = examples_in(written(form, tmp_path), toy("Masked"))
        assert (examples.observations.tolist(), examples.masks.all()) == ([[0, 0, 1]], True)
    table = pd.DataFrame({"obs": [(20, 3, 1)], "action": [0]})
    examples, _ = examples_in(written(table, tmp_path), {"env.id": "Blackjack-v1"})
    assert examples.observations[0].nonzero()[0].tolist() == [20, 32 + 3, 43 + 1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE[:0], "has no steps"),
        (TABLE.drop(columns="action"), "has no action: .* Its columns are obs, episode"),
        (TABLE.assign(Obs=TABLE["obs"]), "has the columns obs and Obs"),
        (WIDE.drop(columns="obs_1").assign(action=0), "skips or repeats a number"),
        (TABLE.assign(obs=[[1, 2, 3]] * 40), r"shape \(3,\), where this environment's has \(4,\)"),
        (TABLE.assign(obs="\x1b[2J[1 2 3 4]"), r"obs should hold numbers, and not '\\x1b"),
        (with_cell("obs", 9, [1.0]), "row 10: a list in obs has 1 items, and earlier ones have 4"),
        (with_cell("obs", 9, [0, 0, np.nan, 0]), "row 10: obs lacks a value, or holds NaN"),
        (with_cell("obs", 9, [0, 0, 1e300, 0]), "row 10: the observation holds inf"),
        (with_cell("action", 9, None), "row 10: action lacks a value"),
        (with_cell("action", 9, 2), r"row 10: the action holds 2, which lies outside Discrete\(2"),
        (with_cell("action", 9, 0.5), "row 10: the action holds 0.5"),
    ],
)
def test_a_fault_is_named_with_its_row(table, message, tmp_path):
    with pytest.raises(tiltyard.BadInput, match=message):
        examples_in(written(table, tmp_path))


def test_an_observation_outside_its_space_and_a_masked_action_are_refused(tmp_path):
    table = pd.DataFrame({"obs.turn": [0] * 5, "action": 3, "action_mask": [[1, 0, 0, 1]] * 5})
    with pytest.raises(tiltyard.BadInput, match=r"row 4: The observation.* 7 lies outside it"):
        examples_in(written(with_cell("obs.turn", 3, 7, table), tmp_path), toy("Masked"))
    with pytest.raises(tiltyard.BadInput, match="row 3: the action is one that its mask forbids"):
        examples_in(written(with_cell("action", 2, 1, table), tmp_path), toy("Masked"))


def test_actions_beyond_their_bounds_are_clipped_only_on_request(tmp_path):
    file = written(pd.DataFrame({"obs": [0.0] * 3, "action": [8.000001, 3.5, 0.0]}), tmp_path)
    with pytest.raises(tiltyard.BadInput, match=r"row 3: .* give policy\.clip_actions=true"):
        examples_in(file, {"env.id": Follow})
    examples, _ = examples_in(file, {"env.id": Follow, "policy.clip_actions": True})
    assert examples.actions[:, 0].tolist() == [1, -0.5, -1]


def test_what_is_missing_or_no_table_or_too_long_is_refused(tmp_path, monkeypatch):
    with pytest.raises(tiltyard.BadInput, match="does not exist"):
        examples_in(file := tmp_path / "steps.csv")
    for content in ("", "obs,action"):
        file.write_text(content)
        with pytest.raises(tiltyard.BadInput, match="cannot be read as a Parquet file"):
            examples_in(file)
    monkeypatch.setattr(store, "MAX_STEPS", 39)
    with pytest.raises(tiltyard.BadInput, match="more than 39 steps"):
        examples_in(written(TABLE, tmp_path))


def test_each_epoch_has_every_step_once_and_none_of_a_held_out_episode(tmp_path):
    keys = {"policy.name": "bc", "demonstrations": written(TABLE, tmp_path)}
    plan = make_plan(keys | {"policy.eval_share": 0.25, "env.count": 1, "collect.steps": 20})
    held, feed = plan.held_out.observations[:, 0], plan.collector(0, Counters()).feed
    first, second = np.concatenate([feed(0).observations[:, 0] for _ in range(3)]).reshape(2, 30)
    assert len(set(held // 10)) == 1
    assert sorted([*first, *held]) == sorted([*second, *held]) == list(range(40))
    assert first.tolist() != second.tolist()
