import re

import pytest

import tiltyard
from tests.running import ROOT
from tiltyard.api.families import FamiliesConfig
from tiltyard.api.pipeline import CompareConfig
from tiltyard.loop.config import RunConfig
from tiltyard.policies.distil import DistilConfig
from tiltyard.policies.ppo import PPO
from tiltyard.teachers.curation.sifting import CurateConfig
from tiltyard.teachers.models.questions import TeacherConfig
from tiltyard.teachers.stages.config import GenerateConfig, LoreConfig

MANUAL = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))


@pytest.mark.parametrize("name", tiltyard.__all__)
def test_every_public_name_exists_and_is_in_the_manual(name):
    assert getattr(tiltyard, name) is not None
    assert re.search(rf"`(tiltyard\.)?{name}\b", MANUAL)


@pytest.mark.parametrize("policy", ["ppo", "dqn", "srl", "rlvr", "sft", "dpo"])
def test_every_key_is_in_the_manual(policy):
    given = {"task": {"data": "any"}, "policy": {"name": policy, "model": "any"}}
    if policy in ("ppo", "dqn"):
        given = {"env": {"id": "any"}, "policy": {"name": policy}}
    values = RunConfig.build(given).to_values()
    keys = [
        f"{name}.{key}" for name, part in values.items() if isinstance(part, dict) for key in part
    ]
    assert [key for key in keys if f"`{key}`" not in MANUAL] == []


def test_every_key_of_a_monsters_stages_is_in_the_manual():
    parts = [("lore", LoreConfig), ("generate", GenerateConfig), ("curate", CurateConfig)]
    parts += [("families", FamiliesConfig), ("compare", CompareConfig), ("policy", DistilConfig)]
    keys = [f"{name}.{key}" for name, part in parts for key in part.key_names()]
    assert [key for key in keys + TeacherConfig.key_names() if f"`{key}`" not in MANUAL] == []


def test_a_policy_is_checked_as_it_is_registered():
    class Unfinished(tiltyard.Policy):
        config_type = tiltyard.PolicyConfig

    class Undeclared(PPO):
        config_type = tiltyard.PolicyConfig

    for name, policy, cause in [
        ("mine", Unfinished, "has no learn_mode"),
        ("mine", Undeclared, "declares the setting lr"),
        ("mine", dict, "subclass of tiltyard.Policy"),
        ("ppo", PPO, "choose another name"),
    ]:
        with pytest.raises(tiltyard.BadInput, match=cause):
            tiltyard.register_policy(name, policy)
