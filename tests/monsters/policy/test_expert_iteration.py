"""Expert iteration, on the ladder, where a step lasts two ticks."""

from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tiltyard
from tests.running import rows, train_text
from tests.toy_games import write_rules
from tests.toy_monsters import LEARNING, TAUGHT, ladder_world, planned, train_monster
from tiltyard.monsters.policy.branches import improved_policy, try_branches
from tiltyard.monsters.policy.expert import GAMMA, Expert, Practice, Tick, step_returns
from tiltyard.monsters.policy.expert_roles import expert_part
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.policy.verifier import StepVerifier
from tiltyard.runs.folder import RunFolder

UP, JUMP = 0, 2  # moves
# Only jumps reach the top in time, and the planner's two seconds cannot tell.
HURRIED = {
    "env.kwargs.options": {"declaration": TAUGHT.replace("max_seconds: 3", "max_seconds: 1")},
    "env.kwargs.settings": {"top": 16, "birds": 0},
}


def test_a_steps_return_is_discounted_by_the_tick_and_cut_off_where_a_fight_ends():
    both, first, none = np.array([0, 1]), np.array([0]), np.array([], int)
    ticks = [
        Tick(both, np.array([9, 9]), np.array([1, 2]), np.array([False, False])),
        Tick(none, none, np.array([2, 4]), np.array([False, True])),
        Tick(first, np.array([4]), np.array([4, 0]), np.array([False, False])),
    ]
    returns = step_returns(ticks, np.array([8, 100]), gamma=0.5, mix=0.25)
    # The last step earns 4 + 8 / 2, and the one before it sees a quarter of that and 3/4 of 4.
    assert returns.tolist() == [1 + 2 / 2 + 5 / 4, 2 + 4 / 2, 8]


def test_a_share_grows_by_e_for_each_temperature_of_value():
    shares = improved_policy(np.log([[0.6, 0.2, 0.2]]), np.array([[1, 1.1, -np.inf]]), 0.1)
    assert shares[0] == pytest.approx(np.array([3, np.e, 0]) / (3 + np.e))


@given(arrays(float, (2, 4), elements=st.floats(-50, 50)), st.floats(1e-3, 10))
def test_the_shares_are_never_worth_less_than_the_experts_own(numbers, temperature):
    log_probs, values = torch.tensor(numbers[:1]).log_softmax(1).numpy(), numbers[1:]
    shares = improved_policy(log_probs, values, temperature)
    assert shares.sum() == pytest.approx(1)
    assert (shares * values).sum() >= (np.exp(log_probs) * values).sum() - 1e-6


@pytest.mark.parametrize("saves", [True, False])
def test_a_branch_is_worth_its_reward_and_the_critics_value_also_after_a_restart(saves):
    prompter = GamePrompter(ladder_world(saves=saves))
    expert, one = Expert(prompter), np.ones(2, int)
    torch.nn.init.constant_(expert.critic[-1].bias, 0.5)
    with closing(StepVerifier(prompter)) as verifier:
        fights = verifier.keep(2)
        fights.begin([prompter.spec.scenario(0)] * 2)  # The top is at 8.
        for _ in range(2):
            fights.play(np.arange(2), np.array([JUMP, UP]), one)
        assert list(fights.endings) == [0]
        fights.restart([5])
        assert fights.scenarios[0] == prompter.spec.scenario(5)
        before, tried = fights.features.copy(), np.zeros((2, 6), bool)
        tried[:, [UP, JUMP]] = tried[0, 5] = True
        values, changes = try_branches(verifier, expert, fights, tried)
        assert (fights.features == before).all()
    later = 0.5 * GAMMA**2
    assert values[tried] == pytest.approx(
        [0.02 + later, 0.04 + later, later - 0.02, 0.02 + later, 1.04]
    )
    assert (values[~tried] == -np.inf).all()
    assert changes[0, [UP, 5], 0].tolist() == [2, 0]


def test_the_expert_practises_only_in_character(tmp_path):
    prompter = GamePrompter(ladder_world(lore=write_rules(tmp_path, {"avoid": "Jump"})))
    with closing(Practice(prompter, 512, np.random.default_rng(0))) as practice:
        steps, wins = practice.play(Expert(prompter))
    assert set(steps.moves.tolist()) == set(range(6)) - {JUMP}
    assert len(wins) >= 16


@pytest.fixture(scope="module")
def imitator(tmp_path_factory):
    run = tmp_path_factory.mktemp("imitator") / "run"
    keys = {"stages": ["generate", "curate", "sft"], "generate.practice": 0, "generate.variants": 1}
    train_monster(
        run, HURRIED | LEARNING | keys | {"stages.sft.stop.updates": 80}, "# Climber\n\nIt is thin."
    )
    scores = rows(run / "sft")[-1]
    assert (scores["eval/same_move"], scores["eval/success_rate"]) == (1, 0)
    return run


def train_on(imitator, run, stage, updates, **policy):
    policy = {"lr": 5e-3, "minibatches": 2, "head_start": 0} | policy
    keys = {f"stages.{stage}.policy.{key}": value for key, value in policy.items()}
    train_monster(
        run, HURRIED | keys | {"stages": [stage], "init": imitator, "stop.updates": updates}
    )
    return rows(run / stage)


def test_srl_waits_for_the_expert_and_then_wins_what_imitation_loses(imitator, run):
    logged = train_on(imitator, run, "srl", 45, practice=1024, head_start=15 * 1024, expert_lr=1e-2)
    assert [row["train/tokens"] > 0 for row in logged] == [False] * 15 + [True] * 30
    assert logged[0]["train/expert_success_rate"] < 0.1 < logged[-1]["train/expert_success_rate"]
    assert (logged[-1]["eval/success_rate"], logged[-1]["eval/violation_rate"]) == (1, 0)


def test_rlvr_wins_by_its_branches_alone_when_the_expert_learns_nothing(imitator, run):
    keys = {"practice": 1, "expert_lr": 0, "suggestions": 6, "branch_temperature": 0.003}
    logged = train_on(imitator, run, "rlvr", 30, group_size=2, **keys)
    assert (logged[-1]["eval/success_rate"], logged[-1]["eval/violation_rate"]) == (1, 0)


def test_the_expert_is_resumed_and_handed_on_but_is_no_part_of_the_model(imitator, tmp_path, run):
    def expert(folder):
        return expert_part(RunFolder.existing(folder).checkpoints.choose("last").weights)

    train_on(imitator, run, "srl", 2, practice=64, head_start=9 * 64)
    assert "practises alone for 9 updates" in (run / "srl/events.jsonl").read_text()
    tiltyard.train(None, {"stop.updates": 3}, out=run, resume=True, local=True, quiet=True)
    assert expert(run / "srl")["practised"] == 3 * 64
    train_on(run, tmp_path / "next", "rlvr", 1, practice=10, expert_lr=0, lr=0)
    before, after = expert(run / "srl"), expert(tmp_path / "next/rlvr")
    assert (after["practised"], before["actor.4.weight"].any()) == (3 * 64 + 10, True)
    np.testing.assert_equal(after["actor.4.weight"], before["actor.4.weight"])
    prompt = planned(imitator)[0]["steps"][0]["prompt"]
    said = [tiltyard.load(folder).generate(prompt) for folder in (imitator, tmp_path / "next")]
    assert said[0] == said[1]


def test_grpo_still_trains_on_whole_fights(imitator, run):
    keys = {"stages": [{"name": "grpo", "policy.name": "rlvr"}], "init": imitator}
    train_monster(run, HURRIED | keys | {"stop.updates": 1, "samples.groups": 1})
    (fight,) = RunFolder(run / "grpo").read_samples().groups(1)
    assert (fight.expected, max(sample.turns for sample in fight.samples) > 1) == (None, True)


def test_a_text_task_is_refused(run):
    with pytest.raises(tiltyard.BadInput, match="plays a game"):
        train_text(run, "sft", {"policy.name": "expert-iteration"})
