import pytest

import tiltyard
from tiltyard.policies.ppo import PPO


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
