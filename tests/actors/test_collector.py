import numpy as np
import pytest

from tests.running import Roles, make_plan, toy
from tiltyard import RunFailed, Segment
from tiltyard.core import seeds

ONE = {"env.count": 1, "collect.steps": 4}
BATCHES = {
    "serial": lambda kind, **kwargs: toy(kind, **kwargs),
    **{
        mode: lambda kind, mode=mode, **kwargs: toy("vector_of", kind=kind, mode=mode, **kwargs)
        for mode in ("NextStep", "SameStep", "Disabled")
    },
}


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_every_way_of_resetting_gives_the_same_transitions(batch, ending):
    roles = Roles(ONE | BATCHES[batch]("Counting", ending=ending))
    envelopes, segments = zip(*(roles.collect() for _ in range(3)), strict=True)

    def trained_on(read):
        return np.concatenate([read(one)[one.valid] for one in segments])[:7].tolist()

    seen = [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2], [2, 0]]
    assert trained_on(lambda one: one.observations[:-1]) == seen
    assert trained_on(Segment.next_observations) == [[episode, step + 1] for episode, step in seen]
    assert trained_on(lambda one: one.rewards) == [1, 2, 3, 1, 2, 3, 1]
    assert trained_on(lambda one: getattr(one, ending)) == [step == 2 for _, step in seen]
    assert trained_on(lambda one: one.terminated & one.truncated) == [False] * 7
    assert sum(one.steps for one in envelopes) == (9 if batch == "NextStep" else 12)
    assert [(one.returns[0], one.lengths[0]) for one in envelopes] == [(6, 3)] * 3


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("where", ["observation", "info", "method"])
@pytest.mark.parametrize("policy", ["ppo", "dqn"])
def test_masks_are_obeyed_from_every_source(policy, where, batch):
    keys = {"policy.name": policy, "env.count": 3} | BATCHES[batch]("Masked", where=where)
    _, segment = Roles(keys).collect()  # the environment raises on a masked action
    turns = segment.observations[:-1, :, -3:] if segment.observations.shape[2] == 3 else None
    masks = segment.masks[:-1][segment.valid]
    assert (masks.sum(axis=1) == 2).all()
    assert turns is None or np.array_equal(masks[:, :3], turns[segment.valid])
    assert set(segment.actions[segment.valid].ravel()) == {0, 1, 2, 3}
    assert segment.ending_masks.all()  # the last state allows nothing, and that is no error


def test_an_all_false_mask_names_the_environment():
    with pytest.raises(
        RunFailed, match=r"Environment 0 of .*Masked gave an action mask that allows no"
    ):
        Roles(toy("Masked", dead_end=True)).collect()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("observation", "nan in its observation"), ("reward", "a reward that is no finite number")],
)
@pytest.mark.parametrize("batch", ["serial", "NextStep"])
def test_a_nan_names_the_environment_and_the_field(batch, fault, cause):
    with pytest.raises(RunFailed, match=f"Environment 0 of .* gave {cause}"):
        Roles(BATCHES[batch]("Faulty", fault=fault)).collect()


def test_what_is_recorded_is_what_was_seen_and_chosen():
    _, segment = Roles(ONE | toy("Unruly")).collect()
    assert segment.observations[:, 0].tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1]]
    assert segment.ending_observations.tolist() == [[0, 3]]
    assert np.abs(segment.actions).max() < 10


def test_joined_segments_keep_their_endings():
    parts = [
        Roles({"env.count": 2} | toy("Counting", length=length)).collect()[1] for length in (3, 5)
    ]
    side_by_side = np.concatenate([part.next_observations() for part in parts], axis=1)
    assert np.array_equal(Segment.join(parts).next_observations(), side_by_side)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_every_environment_has_its_own_seed(name):
    plan = make_plan({"env.id": name, "env.count": 6, "collect.actors": 2})
    broadcast = plan.learners()[0].build().broadcast()
    collectors = [role.build(cancelled=lambda: False) for role in plan.collectors()]
    starts = np.concatenate([one.collect(broadcast, {})[1].observations[0] for one in collectors])
    assert len(np.unique(starts, axis=0)) == 6


def test_evaluation_seeds_lie_apart_from_training_seeds():
    for seed in range(50):
        assert (
            seeds.first_training_seed(seed, 3) + 2**20
            < 2**30
            <= seeds.first_evaluation_seed(seed)
            < 2**31
        )


@pytest.mark.parametrize(("batch", "expected"), [("serial", [3, 6]), ("NextStep", [4, 8])])
def test_the_mode_is_told_to_forget_just_before_an_episode_s_first_step(
    batch, expected, monkeypatch
):
    roles = Roles({"env.count": 1, "collect.steps": 8} | BATCHES[batch]("Counting"))
    mode, acts, resets = roles.collector._mode, [], []
    act = mode.act
    monkeypatch.setattr(mode, "act", lambda *given: acts.append(1) or act(*given))
    monkeypatch.setattr(mode, "reset", lambda envs: resets.append(len(acts)))
    roles.collect()
    assert resets == expected
