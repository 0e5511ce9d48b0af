"""The table headed train/ on each algorithm's page."""

import pytest

from tests.docs.manual import ROOT, differences, rows_under
from tiltyard.core.plugins import declared_table
from tiltyard.learner.health import CONTROL_CHECKS, MAX_LOG_PROB_GAP, TEXT_CHECKS
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.registry import find_policy

SAMPLED = {"policies/text/sampled.py": "cut_off unscored dropped_groups"}
# Only some runs or only collectors report these, so no learn mode declares them. By their file.
UNDECLARED = {
    "ppo": {"policies/ppo.py": "action_std start_kl"},
    "distil": {"actors/tutoring.py": "teacher_violation_rate"},
    "rlvr": SAMPLED
    | {"envs/tasks/outcomes.py": "success_rate reward/NAME", "envs/tasks/task.py": "step_reward"},
    "srl": SAMPLED
    | {"envs/tasks/step_rewards.py": "well_formed similarity exact_match rules state"},
}


def rows_of(policy):
    rows = [row for row in rows_under("train/") if row.page == f"algorithms/{policy}.md"]
    if policy == "srl":  # as its page says
        rows += rows_of("rlvr")[2:]
    return rows


@pytest.mark.parametrize("policy", declared_table("policies"))
def test_the_metrics_are_the_same(policy):
    logged = [*find_policy(policy).learn_mode.monitored]
    for file, names in UNDECLARED.get(policy, {}).items():
        source = (ROOT / "tiltyard" / file).read_text().replace("{name}", "NAME")
        logged += [name for name in names.split() if f'"{name}"' in source]
    assert differences(logged, [name for row in rows_of(policy) for name in row.names]) == []


@pytest.mark.parametrize("policy", declared_table("policies"))
def test_the_limits_in_bold_are_those_of_the_warnings(policy):
    is_text = issubclass(find_policy(policy).config_type, TextConfig)
    limits = {
        sign.metric: f"{sign.side.capitalize()} {sign.limit:g}"
        for sign in (TEXT_CHECKS if is_text else CONTROL_CHECKS).values()
    } | {"train/log_prob_gap": f"Over {MAX_LOG_PROB_GAP:g}"}
    for row in rows_of(policy):
        in_bold = row.cells[-1].split("**")[1] if "**" in row.cells[-1] else None
        assert in_bold == limits.get(f"train/{row.names[0]}"), row.names
