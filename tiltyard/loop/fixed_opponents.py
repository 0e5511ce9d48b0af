"""An environment's own opponents in the driver, drawn as the members of self-play's pool are."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiltyard.core.opponent_pool import OpponentPool
from tiltyard.core.payloads import Envelope, Metrics, PoolDraw, Tally

FIXED_POOL_METRICS = ("pool_score", "pool_lowest")


class FixedOpponents:
    """A pool of opponents that the collectors' environments hold already, and know by number."""

    def __init__(self, count: int, state: Mapping[str, Any] | None) -> None:
        self.pool = OpponentPool(count)
        if state and len(state["members"]) == count:  # A resume may have been given others.
            self.pool = OpponentPool.restored(state, count)
        for number in range(len(self.pool.members), count):
            self.pool.add(str(number), {})

    def arguments_for(self, collector: object) -> list[object]:
        """Return the draw for a collector's next rollout."""
        return [PoolDraw({int(name): share for name, share in self.pool.shares().items()}, {})]

    def observe(self, envelopes: Sequence[Envelope], *_: object) -> Metrics:
        """Count an update's games, and return the metrics."""
        results = Tally.merged(envelope.results for envelope in envelopes)
        self.pool.record(results)
        lowest = min(member.score for member in self.pool.members.values())
        return dict(zip(FIXED_POOL_METRICS, (results.overall_mean(), lowest), strict=True))
