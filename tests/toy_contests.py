"""Small PettingZoo games for several policies and self-play, and scripts that play them."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseWrapper


class Nim(AECEnv):
    """Take one to three from a pile. Whoever takes the last wins 1, and the other loses 1.

    A move pays the other player `toll` for each that it takes. `pile=0` draws one of 5, 6 and 7,
    from each of which the first player can win.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    possible_agents = ("First", "Second")

    def __init__(self, pile=0, toll=0, prizes=(1, -1), render_mode=None):
        self.first_pile, self.toll, self.prizes = pile, toll, prizes
        fields = {"pile": spaces.Discrete(21), "action_mask": spaces.MultiBinary(3)}
        self._spaces = spaces.Dict(fields), spaces.Discrete(3, start=1)

    def observation_space(self, agent):
        return self._spaces[0]

    def action_space(self, agent):
        return self._spaces[1]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.pile = self.first_pile or int(self.rng.integers(5, 8))
        self.agents, self.agent_selection = list(self.possible_agents), "First"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {"pile": self.pile} for agent in self.agents}

    def observe(self, agent):
        return {"pile": self.pile, "action_mask": np.int8(np.arange(3) < self.pile)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert 1 <= action <= min(3, self.pile)
        self.pile -= action
        self.agent_selection = other = "Second" if mover == "First" else "First"
        won, lost = (0, 0) if self.pile else self.prizes
        self.rewards = {mover: won, other: lost + self.toll * action}
        self.terminations = dict.fromkeys(self.agents, not self.pile)
        self._cumulative_rewards[mover] = 0
        return self._accumulate_rewards()

    def render(self):
        return np.full((16, 16, 3), 10 * self.pile, np.uint8)

    def close(self):
        pass


class Story(Nim):
    """Three agents go through fixed turns, whatever they choose. Each sees its seat and the turn.

    The first moves twice running, the third is put out, and a time limit ends the other two.
    """

    possible_agents = ("a", "b", "c")
    movers = "aabcabaa"
    payments = (
        *((0, 1, 2), (4, 0, 0), (8, 0, 16), (64, 0, 32)),
        *((0, 256, -128), (512, 0, 0), (1024, 2048, 0)),
    )

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.turn, self.agent_selection = 0, "a"

    def observe(self, agent):
        return np.float32([self.possible_agents.index(agent), self.turn])

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        paid = dict(zip(self.possible_agents, self.payments[self.turn], strict=True))
        self.turn += 1
        self.rewards = {agent: paid[agent] for agent in self.agents}
        self.terminations = {agent: (agent, self.turn) == ("c", 5) for agent in self.agents}
        self.truncations = dict.fromkeys(self.agents, self.turn == 7)
        self.agent_selection, self._cumulative_rewards[mover] = self.movers[self.turn], 0
        self._accumulate_rewards()
        return self._deads_step_first()


class Tenfold(BaseWrapper):
    def last(self, observe=True):
        seen, paid, *rest = self.env.last(observe)
        return seen, 10 * paid, *rest


def take_one(observation):
    return 1


def take_three(observation):
    return 3


def perfect(observation, action_mask, rng):
    return observation["pile"] % 4 or int(rng.choice(np.flatnonzero(action_mask))) + 1


class Quiz(ParallelEnv):
    """Each agent is shown a cue in a space of its own, and is paid for naming it, once.

    As a `contest`, each also loses what the other is paid.
    """

    def __init__(self, sizes=(2, 3), contest=False):
        names = [f"{'red' if n % 2 == 0 else 'blue'}_{n // 2}" for n in range(len(sizes))]
        self.possible_agents, self.contest = names, contest
        self._spaces = {name: spaces.Discrete(n) for name, n in zip(names, sizes, strict=True)}

    def observation_space(self, agent):
        return self._spaces[agent]

    action_space = observation_space

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.cues = {agent: int(self.rng.integers(self._spaces[agent].n)) for agent in self.agents}
        return dict(self.cues), {}

    def step(self, actions):
        right = {agent: float(actions[agent] == cue) for agent, cue in self.cues.items()}
        lead = sum(value if "red" in agent else -value for agent, value in right.items())
        paid = {agent: lead if "red" in agent else -lead for agent in right}
        self.agents = []
        return self.cues, paid if self.contest else right, dict.fromkeys(right, True), {}, {}


def contest(name, **kwargs):
    return {"env.id": f"tests.toy_contests:{name}", "env.kwargs": kwargs}


def script(name):
    return f"tests.toy_contests:{name}"
