"""One update as a row of `metrics.jsonl`."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tiltyard.actors.command import Orders
from tiltyard.core.payloads import Envelope, Metrics, UpdateReport


def make_row(
    orders: Orders,
    envelopes: Sequence[Envelope],
    report: UpdateReport,
    evaluation: Metrics,
    seconds: float,
    lap: dict[str, float],
) -> dict[str, Any]:
    # When collectors run ahead, they may have acted under different settings: the oldest counts.
    oldest = min(envelopes, key=lambda envelope: envelope.version)
    busy = {name: fmean(one.seconds[name] for one in envelopes) for name in oldest.seconds}
    return {
        "update": orders.counters.updates,
        "steps": orders.counters.steps,
        "seconds": round(seconds, 6),
        "policy_lag": orders.counters.updates - 1 - oldest.version,
        "collectors": len(envelopes),
        **named("train", orders.metrics | report.metrics),
        **named("settings", {**oldest.settings, **report.settings}),
        **named("eval", evaluation),
        **named("time", {name: round(spent, 6) for name, spent in (lap | busy).items()}),
        "time/learner_idle_share": report.idle_share,
    }


def named(group: str, values: Mapping[str, float | None]) -> Metrics:
    return {
        f"{group}/{name}": value if value is not None and math.isfinite(value) else None
        for name, value in values.items()
    }
