"""The command mode of `ppo-lagrangian`, which gives each behaviour of the lore a multiplier.

Nothing here imports torch, so the command actor never loads it.
"""

import math
from collections.abc import Sequence
from typing import Any

from tiltyard.core.payloads import Metrics, named_part, under_name
from tiltyard.core.schedules import Counters
from tiltyard.monsters.game.adherence import LORE_COMPLIANCE
from tiltyard.policies.command_modes import KLCommand

LORE_COEF = "lore_coef"
# The bounds keep a multiplier within reach of the value that it will next need.
LOWEST, HIGHEST = 0.1, 100.0


def coef_setting(behaviour: str) -> str:
    """Return the name of the setting that is a behaviour's multiplier."""
    return f"{LORE_COEF}/{behaviour}"


def adapt_lore_coef(coef: float, share: float, target: float, rate: float) -> float:
    """Take one step of exponentiated dual ascent: coef * exp(rate * (target - share)).

    A multiplier that starts outside the bounds moves only towards them.
    """
    return min(max(coef * math.exp(rate * (target - share)), min(coef, LOWEST)), max(coef, HIGHEST))


class LoreCommand(KLCommand):
    """A command mode that raises a behaviour's multiplier while it is kept less than the target."""

    def __init__(self, config: Any, names: Sequence[str]) -> None:
        self._behaviours = list(named_part(LORE_COEF, dict.fromkeys(names)))
        super().__init__(config, [name for name in names if not name.startswith(f"{LORE_COEF}/")])

    def observe(self, metrics: Metrics) -> None:
        super().observe(metrics)
        coefs, target, rate = self._coefs(), self.config.lore_target, self.config.lore_lr
        for name, share in named_part(LORE_COMPLIANCE, metrics).items():
            if share is not None:  # It is None if no fight that ended has called for the behaviour.
                coefs[name] = adapt_lore_coef(coefs[name], share, target, rate)
        self.memory |= {"first_lore_coef": self.config.lore_coef, "lore_coefs": coefs}

    def decide(self, counters: Counters) -> dict[str, float]:
        return super().decide(counters) | under_name(LORE_COEF, self._coefs())

    def _coefs(self) -> dict[str, float]:
        """Return the multipliers. A resume with another `lore_coef` starts them anew."""
        first = self.config.lore_coef
        adapted = self.memory["lore_coefs"] if self.memory.get("first_lore_coef") == first else {}
        return {name: adapted.get(name, first) for name in self._behaviours}
