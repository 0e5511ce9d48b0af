import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.running import Roles, toy
from tiltyard import BadInput
from tiltyard.core.spaces import ActionLayout
from tiltyard.policies.dqn import DQNConfig, TargetNetwork
from tiltyard.policies.networks.distributions import JointActions
from tiltyard.policies.networks.models import QNetwork

DQN = {"policy.name": "dqn", "policy.warmup_steps": 0}


@pytest.mark.parametrize(
    ("terminal", "ignore_done", "value"), [(False, False, 5), (True, False, 1), (True, True, 5)]
)
def test_only_a_terminal_state_stops_the_bootstrap(terminal, ignore_done, value):
    keys = {"policy.gamma": 0.8, "policy.ignore_done": ignore_done, "policy.target_every": 20}
    roles = Roles(DQN | toy("Steady", terminal=terminal) | keys)
    for _ in range(30):
        roles.update()
    assert roles.learner._network(torch.ones(1, 1))[0].tolist() == pytest.approx(
        [value] * 2, abs=0.1
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"target_every": 3}, [0, 0, 1, 1]), ({"target_tau": 0.5}, [0.5, 0.75, 0.875, 0.9375])],
)
def test_the_target_follows_hard_or_soft(keys, expected):
    online = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(online.weight)
    target = TargetNetwork(online, DQNConfig(**keys))
    torch.nn.init.ones_(online.weight)
    assert [target.update() or target.model.weight.item() for _ in range(4)] == expected


def test_duelling_centres_the_advantages_on_the_value():
    network = QNetwork(1, (), 2, "relu", duelling=True)
    network.body.linears[0].bias.data = torch.tensor([1.0, 3, 10])
    assert network(torch.zeros(1, 1)).tolist() == [[9, 11]]


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
def test_epsilon_is_the_share_of_random_actions(epsilon):
    _, segment = Roles(DQN | toy("Steady") | {"policy.epsilon": epsilon, "env.count": 64}).collect()
    rarer = min(segment.actions.mean(), 1 - segment.actions.mean())
    assert rarer == pytest.approx(epsilon / 2, abs=0.03)


def test_combinations_of_choices():
    actions = JointActions(ActionLayout(spaces.MultiDiscrete([2, 3])))
    masks = np.bool_([[0, 1, 1, 1, 0]])
    assert actions.index_of(np.float32([[1, 2], [0, 1]])).tolist() == [5, 1]
    assert actions.allowed(masks).tolist() == [[False, False, False, True, True, False]]
    assert actions.best(np.arange(6.0)[None], masks).tolist() == [[1, 1]]
    with pytest.raises(BadInput, match="at most 4,096"):
        JointActions(ActionLayout(spaces.MultiBinary(40)))
