"""PettingZoo's two APIs behind one: a game says whose turn it is, and what each has been paid."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from tiltyard.core.errors import BadInput
from tiltyard.core.spaces import ActionLayout, ObservationLayout, Spaces
from tiltyard.core.spaces.layouts import MASK_KEY
from tiltyard.envs.wrappers import Meter, metered_step

MOST_AGENTS = 10_000


@dataclass(frozen=True)
class Seats:
    """A game's `possible_agents`, and the spaces of each. Equal spaces are one object."""

    agents: tuple[str, ...]
    spaces: tuple[Spaces, ...]
    takes_turns: bool
    is_simultaneous: bool  # Its agents move together, even if its API asks them one by one.

    @property
    def are_alike(self) -> bool:
        """Whether one policy could play every agent."""
        return all(spaces is self.spaces[0] for spaces in self.spaces)

    def with_masks(self, agents: set[str]) -> "Seats":
        """Return the seats with masks for these agents, and for all that have the same spaces."""
        masked = {
            id(own): replace(own, masked=True)
            for agent, own in zip(self.agents, self.spaces, strict=True)
            if agent in agents or (own.action.choices and _declares_mask(own))
        }
        return replace(self, spaces=tuple(masked.get(id(own), own) for own in self.spaces))


def _declares_mask(spaces: Spaces) -> bool:
    """An agent that moves late has shown no mask yet, but its observation may have the field."""
    return MASK_KEY in getattr(spaces.observation.space, "keys", tuple)()


def read_seats(env: Any, name: str) -> Seats:
    """Return the seats that a PettingZoo environment declares, as yet without masks."""
    agents = list(getattr(env, "possible_agents", ()))
    if not 0 < len(agents) <= MOST_AGENTS:
        raise BadInput(
            f"{name} has {len(agents):,} possible_agents; it may have 1 to {MOST_AGENTS:,}."
        )
    kinds: list[Spaces] = []

    def spaces_of(agent: Any) -> Spaces:
        observed, offered = (_space(env, kind, agent) for kind in ("observation", "action"))
        for known in islice(reversed(kinds), 100):
            if known.observation.space == observed and known.action.space == offered:
                return known
        kinds.append(Spaces(ObservationLayout(observed), ActionLayout(offered)))
        return kinds[-1]

    takes_turns = hasattr(env, "agent_iter")
    together = not takes_turns or bool(getattr(env, "metadata", {}).get("is_parallelizable"))
    return Seats(tuple(map(str, agents)), tuple(map(spaces_of, agents)), takes_turns, together)


def _space(env: Any, kind: str, agent: Any) -> Any:
    space_of = getattr(env, f"{kind}_space", None)
    return space_of(agent) if callable(space_of) else getattr(env, f"{kind}_spaces")[agent]


class Turn(NamedTuple):
    """What a game tells one agent. It must be read before the next, which may reuse its arrays."""

    agent: Any
    observation: Any  # None if it is shown nothing
    info: Any
    reward: Any  # since its last turn, to learn from
    own_reward: Any  # the same, before any wrapper changed it
    moves: bool  # It must act now.
    terminated: bool = False
    truncated: bool = False


class ParallelGame:
    """A game with PettingZoo's parallel API. It is over when a step leaves nobody to move."""

    def __init__(self, env: Any, meter: Meter | None, name: str) -> None:
        self.env, self._meter, self._name = env, meter, name

    def reset(self, seed: int | None) -> Iterator[Turn]:
        """Begin a game, and yield the turns of those who move first."""
        observations, infos = self.env.reset(seed=seed)
        for agent in (agent for agent in self.env.agents if agent in observations):
            yield Turn(agent, observations[agent], infos.get(agent), 0, 0, moves=True)

    def step(self, actions: dict[Any, Any]) -> Iterator[Turn]:
        """Make these moves, and yield a turn for each agent that they concern."""
        answer, own = step_together(self.env, self._meter, dict(actions), self._name)
        observations, paid, terminations, truncations, infos = answer
        staying = dict.fromkeys(self.env.agents)
        known = (agent for agent in self.env.possible_agents if agent in paid)
        for agent in {**actions, **staying, **dict.fromkeys(known)}:
            acted, seen = agent in actions, observations.get(agent)
            truncated = bool(truncations.get(agent))
            terminated = bool(terminations.get(agent)) or not (agent in staying or truncated)
            moves = not (terminated or truncated) and (acted or seen is not None)
            rewards = paid.get(agent, 0), own.get(agent, 0)
            ending = acted and terminated, acted and truncated
            yield Turn(
                agent, seen if acted or moves else None, infos.get(agent), *rewards, moves, *ending
            )

    def unpaid(self) -> Mapping[Any, Any]:
        """Return the own rewards that no turn has told of yet, for a game that is cut off."""
        return {}


class TurnBasedGame(ParallelGame):
    """A game with PettingZoo's AEC API, in which one agent moves at a time."""

    def __init__(self, env: Any, meter: Meter | None, name: str) -> None:
        super().__init__(env, meter, name)
        self._unwrapped = getattr(meter, "layer", None)  # Its rewards are the game's own.

    def reset(self, seed: int | None) -> Iterator[Turn]:
        self.env.reset(seed=seed)
        return self._until_next_move()

    def step(self, actions: dict[Any, Any]) -> Iterator[Turn]:
        self.env.step(*actions.values())
        return self._until_next_move()

    def _until_next_move(self) -> Iterator[Turn]:
        """An agent that has ended gets one more turn, in which the loser hears of its loss."""
        env, gone = self.env, []
        while env.agents:
            if (agent := env.agent_selection) in gone:
                raise BadInput(
                    f"{self._name} keeps selecting {agent}, which has ended. In PettingZoo's API, "
                    "step then calls self._was_dead_step(action)."
                )
            seen, paid, terminated, truncated, info = env.last()
            own = self._unwrapped._cumulative_rewards.get(agent, 0) if self._unwrapped else paid
            moves = not (terminated or truncated)
            yield Turn(agent, seen, info, paid, own, moves, bool(terminated), bool(truncated))
            if moves:
                return
            gone.append(agent)
            env.step(None)

    def unpaid(self) -> Mapping[Any, Any]:
        owed = (self._unwrapped or self.env)._cumulative_rewards
        return {agent: owed[agent] for agent in owed if agent != self.env.agent_selection}


def step_together(env: Any, meter: Meter | None, actions: dict[Any, Any], name: str) -> Any:
    """Return the answer of a parallel environment's `step`, and its own rewards."""
    idle = [agent for agent in env.agents if agent not in actions]
    try:
        return metered_step(env, meter, actions)
    except KeyError as error:
        if not (error.args and error.args[0] in idle):
            raise
        raise BadInput(
            f"{name} wants an action from {error.args[0]}, which it has ended or shown "
            "nothing. PettingZoo's API takes such an agent out of `agents`."
        ) from None
