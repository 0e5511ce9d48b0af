"""Self-play in the driver: it adds the run's weights to the pool, and tells collectors of them."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import Field

from tiltyard.actors.command import CommandOutput
from tiltyard.core.config import Section
from tiltyard.core.opponent_pool import OpponentPool
from tiltyard.core.payloads import Broadcast, Envelope, Metrics, PoolDraw, Tally
from tiltyard.loop.backend import Actor, Backend, Future

POOL_METRICS = ("elo", "pool_score", "pool_size")


class SelfPlayConfig(Section):
    """The `self_play.*` keys."""

    enabled: bool | None = None  # A new run decides this by trying the game.
    every: int = Field(20, ge=1)  # updates between additions to the pool
    size: int = Field(16, ge=2, le=256)
    latest: float = Field(0.5, ge=0, le=1)  # This share of games is between the latest weights.
    teams: tuple[str | tuple[str, ...], ...] = ()  # Each has one or more patterns for its agents.


class SelfPlay:
    """The run's pool of its own earlier weights, and what each collector holds of it."""

    def __init__(
        self, config: SelfPlayConfig, state: Mapping[str, Any] | None, backend: Backend
    ) -> None:
        self._config, self._backend = config, backend
        self.pool = (
            OpponentPool.restored(state, config.size) if state else OpponentPool(config.size)
        )
        self._stored: dict[str, Future] = {}  # The object store has these members' weights already.
        self._sent: WeakKeyDictionary[Actor, set[str]] = WeakKeyDictionary()

    def add_if_due(self, weights: Future, command: CommandOutput) -> None:
        """Add the weights to the pool if it is empty, or if `self_play.every` calls for them."""
        update, members = command.counters.updates, self.pool.members
        if not members or (update % self._config.every == 0 and str(update) not in members):
            self.pool.add(str(update), self._backend.get(weights).weights, dict(command.collect))
            known = self._stored | {str(update): weights}
            self._stored = {name: known[name] for name in known if name in members}

    def arguments_for(self, collector: Actor) -> list[object]:
        """Return the draw for a collector's next rollout, and the members that it has not got."""
        members, share = self.pool.members, 1 - self._config.latest
        new = [name for name in members if name not in self._sent.get(collector, ())]
        self._sent[collector] = set(members)
        draw = PoolDraw(
            {int(name): share * own for name, own in self.pool.shares().items()},
            {int(name): members[name].details for name in new},
        )
        sent = (
            self._stored.get(name) or Broadcast(int(name), members[name].weights) for name in new
        )
        return [draw, *sent]

    def observe(
        self, envelopes: Sequence[Envelope], weights: Future, command: CommandOutput
    ) -> Metrics:
        """Count an update's games, add its weights if they are due, and return the metrics."""
        results = Tally.merged(envelope.results for envelope in envelopes)
        self.pool.record(results)
        self.add_if_due(weights, command)
        score = results.overall_mean()
        rating = None if score is None else self.pool.rating
        return dict(zip(POOL_METRICS, (rating, score, len(self.pool.members)), strict=True))
