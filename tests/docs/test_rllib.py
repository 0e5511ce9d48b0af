"""The page for those who come from Stable-Baselines3 or RLlib: its tables and its translation."""

import pytest

from tests.docs.manual import PAGES, ROWS, code_in
from tiltyard.core.errors import BadInput
from tiltyard.policies.dqn import DQNConfig
from tiltyard.policies.ppo import PPOConfig
from tiltyard.policies.sac import SACConfig
from tiltyard.policies.td3 import TD3Config

CONFIGS = (PPOConfig, DQNConfig, SACConfig, TD3Config)
NOT_SETTINGS = {"auto", "make_vec_env", "exploration_*"}


def settings():
    for row in ROWS:
        if (row.page, row.heading) == ("rllib.md", "Tiltyard"):
            ours = [name for name in code_in(row.cells[0]) if "." in name]
            theirs = set(filter(str.islower, code_in(row.cells[2]))) - NOT_SETTINGS
            yield from ((name, ours) for name in theirs if f"policy.{name}" not in ours)


def test_each_of_sb3s_settings_is_answered_with_the_key_beside_it():
    pairs = list(settings())
    assert len(pairs) > 30
    for theirs, ours in pairs:
        config = next(one for one in CONFIGS if theirs not in one.key_names())
        with pytest.raises(BadInput, match="Here that is") as caught:
            config.read({theirs: 1}, "policy")
        assert any(key in str(caught.value) for key in ours), caught.value


def test_the_translation_of_sb3s_script_reaches_its_goal(tmp_path, monkeypatch):
    blocks = [one.content for one in PAGES["rllib.md"] if one.info == "python"]
    monkeypatch.chdir(tmp_path)
    exec(blocks[1].replace(" out=", " local=True, quiet=True, out="), scope := {})
    assert scope["run"].best_return >= 475
    assert scope["run"].steps < 100_000
    assert scope["mean_return"] > 300
    assert scope["action"] in (0, 1)
