"""The learner of several policies, which gives each one a `Learner` of its own in one process."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from tiltyard.core.payloads import (
    Broadcast,
    Metrics,
    Segment,
    Settings,
    UpdateReport,
    Weights,
    named_part,
    own_settings,
    policy_metric,
    under_name,
)
from tiltyard.learner.learner import Learner, LearnerBlueprint, StoreAddress
from tiltyard.policies.team import ALONE, Team


class MultiPolicyLearner:
    """The role that updates each policy from its own segments.

    Their weights travel together, under `NAME/`. A metric with no name is the mean of theirs.
    """

    def __init__(
        self,
        blueprints: Mapping[str, LearnerBlueprint],
        device: str,
        seed: int,
        weights: Weights | None,
        state: Mapping[str, Any],
        team: Team = ALONE,
    ) -> None:
        states = state.get("policies", {})
        self._learners = {
            name: Learner(
                blueprint,
                device,
                seed,
                named_part(name, weights or {}) or None,
                states.get(name, {}),
                team,
            )
            for name, blueprint in blueprints.items()
        }
        self._first = next(iter(self._learners.values()))  # All use the process group of this one.

    def host_rendezvous(self, *locations: Mapping[str, Any]) -> StoreAddress:
        """Open a store for the learners at these locations, and return its address."""
        return self._first.host_rendezvous(*locations)

    def join_team(self, store_address: StoreAddress, location: Mapping[str, Any]) -> None:
        """Join the other data-parallel learners."""
        self._first.join_team(store_address, location)

    def broadcast(self) -> Broadcast:
        """Return a copy of all the weights, with their version."""
        return _joined({name: learner.broadcast() for name, learner in self._learners.items()})

    def learn(self, settings: Settings, *payloads: Mapping[str, Segment]) -> None:
        """Make one update of each policy."""
        for name, learner in self._learners.items():
            learner.learn(*_share_of(name, settings, payloads))

    def update(
        self, settings: Settings, *payloads: Mapping[str, Segment]
    ) -> tuple[UpdateReport, Broadcast]:
        """Learn, check the results, and return one report and all the weights."""
        reports, broadcasts = {}, {}
        for name, learner in self._learners.items():
            reports[name], broadcasts[name] = learner.update(*_share_of(name, settings, payloads))
        values: dict[str, list[float]] = {}
        metrics: Metrics = {}
        for name, report in reports.items():
            for key, value in report.metrics.items():
                metrics[policy_metric(name, key)] = value
                values.setdefault(key, []).extend([] if value is None else [value])
        means = {key: fmean(numbers) if numbers else None for key, numbers in values.items()}
        # Each counts the others' work as its own idle time.
        busy = [1 - each.idle_share for each in reports.values() if each.idle_share is not None]
        idle_share = round(max(0, 1 - sum(busy)), 4) if busy else None
        return UpdateReport(means | metrics, settings, idle_share), _joined(broadcasts)

    def state(self, replay_bytes: float) -> dict[str, Any]:
        """Return all that a resume needs beside the weights. The replays share `replay_bytes`."""
        each = replay_bytes / len(self._learners)
        return {"policies": {name: learner.state(each) for name, learner in self._learners.items()}}

    def close(self) -> None:
        """Remove what the rendezvous left behind."""
        self._first.close()


def _share_of(
    name: str, settings: Settings, payloads: tuple[Mapping[str, Segment], ...]
) -> tuple[Any, ...]:
    return own_settings(name, settings), *(payload[name] for payload in payloads)


def _joined(broadcasts: Mapping[str, Broadcast]) -> Broadcast:
    weights: dict[str, Any] = {}
    for name, broadcast in broadcasts.items():
        weights |= under_name(name, broadcast.weights)
    return Broadcast(broadcast.version, weights)
