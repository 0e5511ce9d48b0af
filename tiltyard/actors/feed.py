"""How problems that stay on the driver's disk reach a collector, which may be on another node.

The driver reads each collector's next few problems, and sends them along with its call.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from tiltyard.actors.text import TextCollector
from tiltyard.core.errors import RunFailed
from tiltyard.core.mapped import select
from tiltyard.core.payloads import Broadcast, Envelope, Group, Settings
from tiltyard.tasks.interface import Problem

_ROLLOUTS_IN_STOCK = 2  # A collector may begin on problems before it reports their steps.


@dataclass
class ProblemFeed:
    """The driver's end, which tops up one collector's stock of problems."""

    problems: Sequence[Problem]
    order: Iterator[int]  # the collector's own stream of their indices
    most_in_rollout: int  # problems, with every refill
    steps_per_problem: int

    def __call__(self, last_steps: int) -> list[Problem]:
        """Return as many problems as the last rollout took, or a whole stock before the first."""
        count = last_steps // self.steps_per_problem or _ROLLOUTS_IN_STOCK * self.most_in_rollout
        return list(select(self.problems, np.fromiter(islice(self.order, count), int)))


class FedCollector(TextCollector):
    """The collector's end, which takes its problems from what the driver has sent."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._stock: deque[Problem] = deque()
        self._problems = self._take_from_stock()

    def collect(
        self,
        broadcast: Broadcast,
        settings: Settings,
        steps: int = 0,
        problems: Sequence[Problem] = (),
    ) -> tuple[Envelope, list[Group]]:
        """Add the problems to the stock, and then make a rollout."""
        self._stock.extend(problems)
        return super().collect(broadcast, settings, steps)

    def _take_from_stock(self) -> Iterator[Problem]:
        while self._stock:
            yield self._stock.popleft()
        raise RunFailed(
            "The policy has taken more problems than it has counted steps for. A large data set "
            "is read only as fast as those steps use it up."
        )
