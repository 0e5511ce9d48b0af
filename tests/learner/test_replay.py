import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.running import Roles, toy
from tiltyard import ReplayConfig, Segment
from tiltyard.learner.replay import NStepAdder, ReplayBuffer, SumTree


def counting(steps, name="Counting", **kwargs):
    return Roles({"env.count": 1, "collect.steps": steps} | toy(name, **kwargs))


def filled(steps, **keys):
    roles = counting(steps, ending="never")
    config = ReplayConfig(**{"warmup_steps": 0} | keys)
    replay = ReplayBuffer(config, roles.plan.environment.spaces, np.random.default_rng(0))
    replay.add([roles.collect()[1]])
    return replay, roles


@pytest.mark.parametrize("name", ["Counting", "vector_of"])
@pytest.mark.parametrize("steps", [1, 2, 12])
@pytest.mark.parametrize(
    ("ending", "last_discounts"), [("terminated", [0, 0, 0]), ("truncated", [0.125, 0.25, 0.5])]
)
def test_n_step_returns_do_not_depend_on_where_segments_end(name, steps, ending, last_discounts):
    roles, n_step = counting(steps, name, length=4, ending=ending), NStepAdder(3, 0.5, False)
    parts = [n_step.transitions(roles.collect()[1]) for _ in range(12 // steps)]
    found = {key: np.concatenate([part[key] for part in parts])[:5].tolist() for key in parts[0]}
    assert found["observations"] == [[0, 0], [0, 1], [0, 2], [0, 3], [1, 0]]
    assert found["rewards"] == [2.75, 4.5, 5, 4, 2.75]
    assert found["discounts"] == [0.125, *last_discounts, 0.125]
    assert found["next_observations"] == [[0, 3], [0, 4], [0, 4], [0, 4], [1, 3]]


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40).filter(any))
def test_the_tree_draws_in_exact_proportion(priorities):
    tree, total = SumTree(len(priorities)), sum(priorities)
    tree.set(np.arange(len(priorities)), np.array(priorities, float))
    drawn = tree.find((np.arange(total) + 0.5) / total)
    assert np.bincount(drawn, minlength=len(priorities)).tolist() == priorities
    assert all(priorities[place] for place in tree.find(np.array([0.0, 1.0])))


def test_priorities_and_importance_weights():
    replay, _ = filled(2, priority_alpha=0.5, minibatch=1000, replay_ratio=1)
    batches = replay.minibatches(beta=0.5)
    first = next(batches)
    replay.prioritise(first, np.where(first.places == 0, 1.0, -16.0))  # priorities 1 and 4
    second = next(batches)
    assert np.bincount(second.places).tolist() == pytest.approx([200, 800], abs=1)
    assert second.weights == pytest.approx(np.where(second.places == 0, 1, 0.5), abs=1e-5)


def test_a_new_transition_gets_the_highest_priority_so_far():
    replay, roles = filled(1, priority_alpha=1, replay_ratio=1)
    replay.prioritise(next(replay.minibatches()), np.full(64, 7.0))
    replay.add([roles.collect()[1]])
    assert replay.state(2**20)["priorities"] == pytest.approx([7, 7])


def test_the_ratio_of_updates_to_steps_is_fixed():
    replay, roles = filled(10, warmup_steps=15, replay_ratio=0.25)
    counts = []
    for _ in range(5):
        counts.append(len(list(replay.minibatches())))
        replay.add([roles.collect()[1]])
    assert counts == [0, 1, 2, 3, 2]


@pytest.mark.parametrize("steps", [3, 9])
def test_the_oldest_are_overwritten_and_a_smaller_replay_keeps_the_newest(steps):
    replay, roles = filled(steps, replay_size=4)
    replay.add([roles.collect()[1]])
    state = replay.state(2**20)
    assert state["rows"]["rewards"].tolist() == list(range(2 * steps - 3, 2 * steps + 1))
    smaller = ReplayBuffer(ReplayConfig(replay_size=2), roles.plan.environment.spaces, None)
    smaller.restore(state)
    assert smaller.state(2**20)["rows"]["rewards"].tolist() == [2 * steps - 1, 2 * steps]
    assert replay.state(max_bytes=10) == {}


def test_a_checkpoint_keeps_the_newest_rows_of_a_replay_that_does_not_fit():
    replay, _ = filled(10, warmup_steps=4)
    everything = replay.state(2**20)["rows"]["rewards"].tolist()
    state = replay.state(4.5 * replay._row_bytes)
    assert (state["rows"]["rewards"].tolist(), state["left_out"]) == (everything[-4:], 6)
    assert replay.state(3.5 * replay._row_bytes) == {}


def test_no_return_runs_from_a_lost_collector_s_steps_into_another_s():
    roles = Roles(toy("Counting", length=100) | {"policy.name": "dqn", "collect.steps": 4})
    first, second = roles.collect()[1], roles.collect()[1]
    successor = Roles(toy("Counting", length=100) | {"policy.name": "dqn", "collect.steps": 4})
    n_step = NStepAdder(3, 1.0, ignore_done=False)
    n_step.transitions(first)
    rows = n_step.transitions(Segment.join([successor.collect()[1], second]))
    # Step k pays k, so three in a row pay 3k + 3. The four old columns bring their steps 3 and 4.
    assert sorted(rows["rewards"]) == sorted([6, 9] * 4 + [12, 15, 18, 21] * 4)
