"""PettingZoo's parallel environments as a batch, with a row for each seat of each game."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.envs.batch import SerialBatch, StepResult
from tiltyard.envs.multi_agent import step_together
from tiltyard.envs.source import EnvSource


class ParallelBatch(SerialBatch):
    """A batch of games, in which an agent's episode runs from its joining to its leaving.

    An empty seat is not `valid`. What an agent is paid after it has left belongs to that episode,
    until the game is over or the agent joins again. What it is paid before it first joins is added
    to its first step.
    """

    def __init__(
        self, source: EnvSource, spaces: Spaces, count: int, first_index: int, **extra: Any
    ) -> None:
        super().__init__(source, spaces, count, first_index, **extra)
        self._agents = list(self.envs[0].possible_agents)
        self._seat_of = {agent: seat for seat, agent in enumerate(self._agents)}
        self.seats = len(self._agents)
        self._mask_methods = [None] * self.rows
        self._present = np.zeros(self.rows, bool)
        self._has_left = np.zeros(self.rows, bool)
        self._paid_early = np.zeros((2, self.rows))

    def _reset(self, first_seed: int) -> None:
        self._present[:] = self._has_left[:] = self._paid_early[:] = False
        self._clear_current()
        for game, env in enumerate(self.envs):
            self._begin_game(game, *env.reset(seed=first_seed + game))

    def _step(self, actions: Array, playing: Array | None) -> StepResult:
        self._copy_current()
        rewards = np.zeros((2, self.rows))  # to learn from, and the game's own
        terminated, truncated = np.zeros((2, self.rows), bool)
        playing = np.ones(self.count, bool) if playing is None else playing
        valid = self._present & playing.repeat(self.seats)
        decoded = self.spaces.action.decode(actions)
        for game in np.flatnonzero(playing).tolist():
            seats = self._rows_of(game)
            rows = {agent: row for agent, row in seats.items() if valid[row]}
            moves = {agent: decoded[row] for agent, row in rows.items()}
            answer, own = step_together(self.envs[game], self._meters[game], moves, self.name)
            observations, paid, *flags, infos = answer
            for kind, amounts in zip(rewards, (paid, own), strict=True):
                for agent in amounts.keys() & seats.keys():
                    kind[seats[agent] : seats[agent] + 1] = amounts[agent]
            staying = set(self.envs[game].agents)
            for agent, row in rows.items():
                terminated[row], truncated[row] = (flag.get(agent, False) for flag in flags)
                terminated[row] |= agent not in staying and not truncated[row]
                self._infos[row] = infos.get(agent)
                if agent in observations:
                    self._observe(row, observations[agent], infos.get(agent))
            newcomers = [new for new in staying - rows.keys() if not any(f.get(new) for f in flags)]
            self._add_agents(game, newcomers, observations, infos)

        is_early = ~valid & ~self._has_left
        rewards += self._paid_early
        self._paid_early, rewards[:, is_early] = np.where(is_early, rewards, 0), 0

        ended = np.flatnonzero(terminated | truncated)
        endings = self._end_episodes(ended)
        self._present[ended] = False
        is_over = playing & ~self._present.reshape(self.count, -1).any(1)
        over, settled = np.flatnonzero(is_over), self._settle(ended, is_over.repeat(self.seats))
        stayed = valid & self._present
        for game in over.tolist() if self.restarts else ():
            self._begin_game(game, *self.envs[game].reset())
        restarted = np.flatnonzero(self._present & ~stayed)
        flagged = terminated, truncated, valid, ended, restarted, over
        return StepResult(rewards[0], *flagged, *endings, rewards[1], settled)

    def _settle(self, ended: Array, is_over: Array) -> Array:
        """Return the rows of the agents that have left and can be paid no more for that episode."""
        self._has_left[ended] = True
        settled = np.flatnonzero(self._has_left & (is_over | self._present))
        self._has_left[settled] = False
        self._paid_early[:, is_over] = 0
        return settled

    def _rows_of(self, game: int) -> dict[Any, int]:
        return {agent: game * self.seats + seat for agent, seat in self._seat_of.items()}

    def _begin_game(
        self, game: int, observations: Mapping[Any, Any], infos: Mapping[Any, Any]
    ) -> None:
        if not self._add_agents(game, list(self.envs[game].agents), observations, infos):
            raise self._fault(game * self.seats, "no agent with an observation at its reset")

    def _add_agents(
        self, game: int, agents: list[Any], observations: Mapping[Any, Any], infos: Any
    ) -> bool:
        agents = [agent for agent in agents if agent in observations]
        for agent in agents:
            if agent not in self._seat_of:
                raise BadInput(f"{self.name} has an agent {agent}, which possible_agents lacks.")
            row = game * self.seats + self._seat_of[agent]
            self._present[row] = True
            self._observe(row, observations[agent], infos.get(agent))
        return bool(agents)

    def _label(self, row: int) -> str:
        game, seat = divmod(row, self.seats)
        return f"Agent {self._agents[seat]} in environment {self.first_index + game} of {self.name}"
