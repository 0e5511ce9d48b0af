"""The table headed train/ on each algorithm's page."""

import re

import pytest

from tests.docs.manual import differences, rows_under
from tests.docs.policies import POLICIES
from tests.running import rows, train, train_text
from tests.toy_demonstrations import RECORDING, clone
from tests.toy_games import LADDER, write_rules
from tests.toy_monsters import train_monster
from tiltyard.learner.health import CONTROL_CHECKS, MAX_LOG_PROB_GAP, TEXT_CHECKS
from tiltyard.policies.lm.config import TextConfig

# The loop and the game log these under any algorithm, so other pages describe them.
OF_THE_LOOP = {"mean_return", "mean_length", "episodes", "epoch"}
OF_THE_GAME = {
    *("success_rate", "violation_rate", "compliance", "time_to_kill", "crash_rate"),
    *("intent/Climb", "intent/Rest"),
}


def accept(action):
    return True


def moves():
    return [{"question": f"{n}?", "steps": ['{"move": 1}'], "answer": "1"} for n in range(20)]


def logged_by(policy, run):
    """Train for one update with every option that adds a metric, and return the names logged."""
    keys, shared = {"stop.updates": 1}, OF_THE_LOOP
    match policy:
        case "ppo":
            train(run, keys | {"env.id": "Pendulum-v1", "policy.start_kl_coef": 0.1})
        case "sac" | "td3":
            train(run, keys | {"env.id": "Pendulum-v1"}, policy)
        case _ if POLICIES[policy].config_type.workload == "control":
            train(run, keys, policy)
        case "ppo-lagrangian":
            keys |= LADDER | {"env.kwargs.lore": write_rules(run.parent, {"avoid": "Rest"})}
            train(run, keys | {"policy.start_kl_coef": 0.1, "env.kwargs.lesson": "low"}, "refine")
            shared = shared | OF_THE_GAME
        case "bc":
            clone(run, RECORDING, keys)
        case "distil":
            keys |= {"stages": ["generate", "curate", "sft", "distil"], "generate.practice": 0}
            train_monster(run, keys)
            run, shared = run / "distil", shared | OF_THE_GAME
        case "expert-iteration":
            keys |= {"stages": ["generate", "curate", "rlvr"], "generate.practice": 0}
            train_monster(run, keys)
            run = run / "rlvr"
        case "distil-text":
            train_text(run, "distil", keys | {"policy.teacher": "tests.toy_text:model"})
        case "srl":
            keys |= {"task.step_reward": "composite", "task.data": moves}
            train_text(run, policy, keys | {"task.rule_check": accept, "task.state_check": accept})
        case _:
            train_text(run, policy, keys)
    (row,) = rows(run)
    names = {key.removeprefix("train/") for key in row if key.startswith("train/")}
    names = {re.sub("^reward/.*", "reward/NAME", name) for name in names - shared}
    return {re.sub("^lore_compliance/.*", "lore_compliance/ID", name) for name in names}


def rows_of(policy):
    listed = [row for row in rows_under("train/") if row.page == f"algorithms/{policy}.md"]
    if policy == "srl":  # as its page says
        listed += rows_of("rlvr")[2:]
    if policy == "ppo-lagrangian":
        listed += [row for row in rows_of("ppo") if row.names != ["action_std"]]
    return listed


@pytest.mark.parametrize("policy", POLICIES)
def test_the_metrics_are_the_same(policy, run):
    logged = logged_by(policy, run)
    assert differences(logged, [name for row in rows_of(policy) for name in row.names]) == []


@pytest.mark.parametrize("policy", POLICIES)
def test_the_limits_in_bold_are_those_of_the_warnings(policy):
    is_text = issubclass(POLICIES[policy].config_type, TextConfig)
    limits = {
        sign.metric: f"{sign.side.capitalize()} {sign.limit:g}"
        for sign in (TEXT_CHECKS if is_text else CONTROL_CHECKS).values()
    } | {"train/log_prob_gap": f"Over {MAX_LOG_PROB_GAP:g}"}
    for row in rows_of(policy):
        in_bold = row.cells[-1].split("**")[1] if "**" in row.cells[-1] else None
        assert in_bold == limits.get(f"train/{row.names[0]}"), row.names
