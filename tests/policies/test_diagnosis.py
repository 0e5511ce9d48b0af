"""The check of a run's first groups, on a real command actor."""

import json

import pytest

from tiltyard.actors.command import CommandActor, CommandSpec, RunLimits
from tiltyard.core.payloads import Envelope, Tally, UpdateReport
from tiltyard.monsters.workloads.text_plans import GameTextPlan
from tiltyard.policies.rlvr import RLVR, RLVRConfig

SOUND = dict.fromkeys(
    ("cut_off", "unscored", "dropped_groups", "tied_groups", "echoed_thoughts"), 0
)
OUTCOME = SOUND | {"success_rate": 0.5, "reward/exact": 0.5}
STEPS = SOUND | {"well_formed": 1, "exact_match": 0}
TIED = {"tied_groups": 1}
WRONG = OUTCOME | {"success_rate": 0, "reward/exact": 0}


def told(shares, updates=30, resume_at=None, state=None, advice=None, **keys):
    """Return each warning and any ending, with its update. An update has 16 completions."""
    spec = CommandSpec.of(RLVR, RLVRConfig(name="rlvr", model="none", **keys), advice)
    command, found = CommandActor(spec, state or {}, limits=RunLimits(updates=updates)), []
    for update in range(1, updates + 1):
        (tally := Tally()).add(shares(update) if callable(shares) else shares)
        envelope = Envelope(0, 16, 0, {}, [], [], {}, tally)
        output = command.observe([envelope], UpdateReport({"kl": None}, {}))
        found += [(update, alert.message) for alert in output.alerts]
        if output.ending:
            return [*found, (update, output.ending.reason)]
        if update == resume_at:
            stored = json.loads(json.dumps(output.state))
            command = CommandActor(spec, stored, limits=RunLimits(updates=updates))
    return found


@pytest.mark.parametrize(
    ("shares", "update", "evidence", "key"),
    [
        (WRONG | TIED | {"cut_off": 15 / 16}, 2, "30 of 32 completions were cut", "max_new_tokens"),
        (WRONG | TIED | {"cut_off": 0.75}, 8, "96 of 128 completions were cut", "max_new_tokens"),
        (
            STEPS | {"echoed_thoughts": 3 / 8},
            2,
            "echoed the prompt in 12 of 32",
            "task.step_prompt",
        ),
        (WRONG | TIED, 8, "none of 128 completions were right", "task.reward"),
        (WRONG | {"reward/format": 0.5}, 8, "the first reward was always 0", "task.data"),
        (OUTCOME | TIED | {"success_rate": 1}, 8, "128 of 128 completions were right", "task.data"),
        (OUTCOME | TIED, 8, "16 groups had the same reward", "policy.temperature"),
        (STEPS | TIED, 8, "16 groups had the same reward", "policy.temperature"),
        (STEPS | TIED | {"well_formed": 0}, 8, "did not close a thought", "task.step_prefill"),
        (WRONG | TIED | {"unscored": 1}, 2, "None for 32 of 32", "task.reward"),
    ],
)
def test_a_cause_is_told_once_with_its_counts_and_its_key(shares, update, evidence, key):
    ((at, message),) = told(shares)
    assert at == update
    assert message.startswith(f"In the first {2 * update} groups, ")
    assert evidence in message
    assert key in message
    assert told(shares, resume_at=1) == told(shares, resume_at=3) == [(at, message)]
    if not shares["unscored"]:  # A game scores every fight, and refuses the keys of `task`.
        ((_, in_a_game),) = told(shares, advice=GameTextPlan.alert_advice)
        assert evidence in in_a_game
        assert "task." not in in_a_game


@pytest.mark.parametrize(
    "shares",
    [
        OUTCOME,
        STEPS,  # SRL learns with no exact match.
        WRONG | {"reward/exact": 0.3},  # So does a graded reward that never reaches success.
        OUTCOME | {"success_rate": 1},  # Its rewards still differ.
        OUTCOME | {"cut_off": 0.75, "echoed_thoughts": 1 / 16},
        lambda update: OUTCOME | {"cut_off": update == 1},
        lambda update: OUTCOME if update == 8 else WRONG | TIED,
        lambda update: OUTCOME if update <= 8 else WRONG | TIED | {"echoed_thoughts": 0.5},
    ],
)
def test_a_run_that_can_learn_at_its_start_is_told_nothing(shares):
    assert told(shares) == []


def test_small_groups_need_as_many_completions_and_a_short_run_is_judged_at_its_end():
    assert [update for update, _ in told(WRONG | TIED, group_size=2)] == [8]
    assert [update for update, _ in told(WRONG | TIED, updates=3)] == [3]
    assert told(WRONG | TIED, updates=1) == []


def test_an_echo_that_training_teaches_is_told_when_it_has_taken_over():
    ((update, message),) = told(lambda update: STEPS | {"echoed_thoughts": update > 12})
    assert update == 17
    assert message.startswith("In the last 16 groups, the thought only echoed the prompt in 80 of")


def test_an_ending_says_what_to_try_whether_or_not_a_warning_did():
    futile = WRONG | TIED | {"dropped_groups": 1}
    (_, warning), (update, ending) = told(futile)
    assert (update, "warm up" in warning, "warm up" in ending) == (16, True, True)
    assert "easier fights" in told(futile, advice=GameTextPlan.alert_advice)[1][1]
    ((update, ending),) = told(lambda update: OUTCOME if update == 1 else futile, updates=200)
    assert (update, "warm up" in ending) == (100, True)


def test_a_run_from_before_the_check_is_not_checked_on_a_resume():
    memory = {"has_kept": True, "recent": [{"groups": 2, "dropped": 0, "solved": 1}]}
    assert told(WRONG | TIED | {"cut_off": 1}, state={"memory": memory}) == []
