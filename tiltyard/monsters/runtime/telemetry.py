"""The JSON lines that a runtime writes: telemetry for each fight, and recordings of decisions."""

import math
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.monster import CAUSES, Decisions, Monster
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.runs.files import JsonLines

FORMAT, RECORDING_FORMAT = 1, 1
OUTCOMES = ("won", "died", "lost", "draw", "left")

TelemetryLine = dict[str, Any]
Sink = Callable[[TelemetryLine], object]


class TelemetryCounter:
    """Keeps counts in each NPC's row, and turns them into a line of telemetry."""

    def __init__(self, monster: Monster) -> None:
        self._monster, encoder, tree = monster, monster.encoder, monster.outline.tree
        self.names = [*encoder.own_names, *(f"entity.{name}" for name in encoder.entity_names)]
        self._intent_of = tree.intent_of
        drift = monster.described["drift"]
        self._usual, self._whitening = np.array(drift["mean"]), np.array(drift["whitening"])
        self.memory = [
            ("state", np.float64, (len(self.names),)),  # the sum over readable states
            ("sighted", np.int64),
            ("causes", np.int64, 1 + len(CAUSES)),
            ("intents", np.int32, (len(tree.intents),)),
            ("violations", np.int64),
            ("total_ms", np.float64),
            ("most_ms", np.float64),
        ]

    def add(self, npcs: Array, decided: Decisions, milliseconds: float) -> None:
        """Count one decision of each NPC."""
        rows, is_sighted = np.arange(len(npcs)), ~decided.is_blind
        npcs["state"] += self._monster.encoder.summary(decided.features) * is_sighted[:, None]
        npcs["sighted"] += is_sighted
        npcs["causes"][rows, decided.causes] += 1
        npcs["intents"][rows, self._intent_of[decided.actions]] += 1
        npcs["violations"] += decided.violates
        npcs["total_ms"] += milliseconds
        npcs["most_ms"] = np.maximum(npcs["most_ms"], milliseconds)

    def drift(self, states: Array) -> Array:
        """Return a mean state's Mahalanobis distance. It is below 1 in 99% of training's fights."""
        return np.asarray(np.linalg.norm((states - self._usual) @ self._whitening.T, axis=-1))

    def fight(self, npc: Any, outcome: str) -> TelemetryLine:
        """Return the line of telemetry for an NPC whose fight has ended."""
        monster, ticks, sighted = self._monster, int(npc["ticks"]), int(npc["sighted"])
        seconds, state = ticks * monster.described["tick_ms"] / 1000, npc["state"] / max(sighted, 1)
        means = (float(f"{mean:.5g}") for mean in state.tolist())
        return {
            "telemetry": FORMAT,
            "bundle": monster.id,
            "species": monster.described["species"],
            "serial": int(npc["serial"]),  # This keeps two fights' lines apart.
            "level": int(npc["level"]) / FULL,
            "outcome": outcome,
            "seconds": seconds,
            "time_to_kill": seconds if outcome == "won" else None,
            "intent": monster.outline.tree.intents[npc["intents"].argmax()],
            "decisions": ticks,
            "latency_ms": round(float(npc["total_ms"]) / max(ticks, 1), 4),
            "most_latency_ms": round(float(npc["most_ms"]), 4),
            "fallbacks": dict(zip(CAUSES, npc["causes"][1:].tolist(), strict=True)),
            "violations": int(npc["violations"]),
            "drift": round(float(self.drift(state)), 4) if sighted else None,
            "state": dict(zip(self.names, means, strict=True)) if sighted else None,
        }


def feedback_fields(rating: Any, broken: Any) -> TelemetryLine:
    """Return `rating` and `broken` in the types that telemetry has, whatever the game gave."""
    try:
        rating = float(rating) if math.isfinite(float(rating)) else None
    except (TypeError, ValueError, OverflowError):
        rating = None
    return {"rating": rating, "broken": str(broken)[:1000] if broken else None}


def as_sink(target: str | os.PathLike[str] | Sink | None, name: str) -> Sink | None:
    """Return a function that writes lines. In a folder, each process gets a file of its own."""
    if not isinstance(target, str | os.PathLike):
        return target
    (path := Path(target).expanduser()).mkdir(parents=True, exist_ok=True)
    return JsonLines(path / f"{name}-{uuid.uuid4().hex[:12]}.jsonl").append


def decision_lines(
    bundle: str, npcs: Array, states: StateBatch, actions: Array
) -> Iterator[TelemetryLine]:
    """Yield a recording's line for each NPC. A state that could not be read has an empty `own`."""
    entities = np.split(states.entities, states.counts.cumsum())
    for row, npc in enumerate(npcs):
        yield {
            "recording": RECORDING_FORMAT,
            "fight": int(npc["serial"]),
            "bundle": bundle,
            "level": int(npc["level"]) / FULL,
            "own": [] if states.is_missing[row] else json_floats(states.own[row]),
            "entities": [] if states.is_missing[row] else json_floats(entities[row]),
            "legal": states.legal[row].astype(int).tolist(),
            "action": int(actions[row]),
        }


def outcome_line(serial: int, outcome: str) -> TelemetryLine:
    """Return the line that ends a fight in a recording."""
    return {"recording": RECORDING_FORMAT, "fight": serial, "outcome": outcome}


def json_floats(values: Array) -> list[float | None]:
    """Return each float32 in the fewest digits that give it back, or None if it is not finite."""
    short = map(float, values.astype(np.float32).ravel().astype(str))
    return [value if math.isfinite(value) else None for value in short]
