"""A staged release: one file says who gets which bundle, and evidence moves it on or back."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.releases.evidence import (
    ARMS,
    OBJECTIVES,
    ArmStats,
    InvariantStats,
    Margins,
    compare_objectives,
    describe_missed_invariant,
    describe_missed_objective,
)
from tiltyard.monsters.releases.registry import Registry, RegistryEntry, now, plain_name
from tiltyard.monsters.releases.telemetry import TelemetryRecord
from tiltyard.monsters.runtime.bundle import (
    BUNDLES,
    FORMAT,
    GIT_ATTRIBUTES,
    NO_CONVERSION,
    ORIGIN,
    RELEASE,
    sha256,
)
from tiltyard.runs.store import json_bytes

STEPS = (10, 25, 50, 100)  # per cent of players
TESTING, RELEASED, ROLLED_BACK = "testing", "released", "rolled back"
_PUBLIC = ("format", "name", "stable", "candidate", "percent", "salt", "label")
_MOST_TRIES = 100  # Each failure means that somebody else's change has succeeded.

ReleaseState = dict[str, Any]


class Release:
    """Of one name. Its channel is a folder that games read, with nothing that they may not see.

    The history file decides, and changes only by compare-and-swap. The channel follows it.
    """

    def __init__(self, registry: Registry, name: str) -> None:
        self._registry, self._store = registry, registry.store
        self.name = plain_name(name.partition("@")[0])
        self._folder, self._history = f"releases/{self.name}", f"history/{self.name}.json"
        self._public_file = f"{self._folder}/{RELEASE}"
        self.channel = self._store.place_of(self._folder)

    def state(self) -> ReleaseState:
        if not (state := self._stored()[1]):
            raise BadInput(f"{self.name} has no release in {self._store.location}. Start one.")
        return state

    def is_published(self, state: ReleaseState) -> bool:
        """Return whether the channel says what `state` does. A cut-off command leaves it behind."""
        try:
            shown = self._store.read_changing(self._public_file)
            return self._store.parse(self._public_file, shown, FORMAT) == _public(state)
        except BadInput:
            return False

    def start(
        self, version: RegistryEntry, against: RegistryEntry | None, margins: Margins
    ) -> ReleaseState:
        """With nothing to compare it with, all players get it."""
        for entry in filter(None, (version, against)):
            if (entry["kind"], entry["name"]) != ("bundle", self.name):
                raise BadInput(f"{entry['version']} is no bundle of {self.name}.")
        return self._change(lambda before: self._started(before, version, against, margins))

    def _started(
        self,
        before: ReleaseState,
        version: RegistryEntry,
        against: RegistryEntry | None,
        margins: Margins,
    ) -> ReleaseState:
        if before and before["state"] == TESTING:
            raise BadInput(
                f"{self.name}@{before['candidate']} is being tested. Roll it back first."
            )
        current = (
            before["candidate" if before["state"] == RELEASED else "stable"] if before else None
        )
        stable = against["id"] if against else current
        if stable == version["id"]:
            raise BadInput(f"{version['version']} is what players have already.")
        if stable:
            _refuse_strangers(version, against or self._registry.find(f"{self.name}@{stable}"))
        for entry in filter(None, (version, against)):
            self._publish_bundle(entry)
        history = before.get("history", [])
        state = {"format": FORMAT, "name": self.name, "stable": stable, "candidate": version["id"]}
        salt = sha256(f"{version['id']} {len(history)}".encode())[:8]
        state |= {"salt": salt, "margins": margins.model_dump(), "history": history}
        return _moved(state, STEPS[0] if stable else STEPS[-1], "It was started.")

    def weigh(self, state: ReleaseState, fights: Iterable[TelemetryRecord]) -> dict[str, Any]:
        """Return the evidence: this step's `objectives`, and the `causes` for a rollback.

        Only this step's fights can move it on. Those of any step can take it back, so that the
        outcome does not depend on which files arrived first.
        """
        reached = [one for one in STEPS if one <= (state["percent"] or STEPS[-1])]
        percents = {f"{state['salt']}/{one}": one for one in (state["percent"], *reached)}
        arm_of = {state[arm]: arm for arm in ARMS}
        arms, invariants = defaultdict[tuple[str, int], ArmStats](ArmStats), InvariantStats()
        for fight in fights:
            if fight.bundle in arm_of and fight.release in percents:
                arm, percent = arm_of[fight.bundle], percents[fight.release]
                arms[arm, percent].add(fight)
                if percent:
                    invariants.add(fight, arm, percent)
        margins, broken = Margins(**state["margins"]), invariants.compare()
        steps = {
            one: compare_objectives(arms["stable", one], arms["candidate", one], margins)
            for one in percents.values()
        }
        causes = [
            describe_missed_invariant(*one)
            for one in broken.items()
            if one[1]["verdict"] == "missed"
        ]
        for percent, objectives in steps.items():
            missed = {name: one for name, one in objectives.items() if one["verdict"] == "missed"}
            causes += [
                describe_missed_objective(name, one, percent) for name, one in missed.items()
            ]
        return {
            "arms": {arm: arms[arm, state["percent"]].summary() for arm in ARMS},
            "objectives": steps[state["percent"]],
            "invariants": broken,
            "broken": {name: one["fights"] for name, one in broken.items()},
            "causes": causes,
            "waits_for": _unsettled(steps[state["percent"]], broken),
        }

    def step(self, fights: Iterable[TelemetryRecord]) -> ReleaseState:
        """Its `decision` is wait, advance, roll back or none."""
        weighed = self.state()
        found = self.weigh(weighed, fights)
        must_go = found["causes"] and weighed["stable"] and weighed["state"] != ROLLED_BACK
        decision = "none"

        def decided(state: ReleaseState) -> ReleaseState:
            """Telemetry takes a while to read, so `state` may be newer than what was weighed."""
            nonlocal decision
            if must_go:
                decision = "roll back"
                return _rolled_back(weighed, state, f"Because {'; '.join(found['causes'])}.")
            if state == weighed and state["state"] == TESTING and not found["waits_for"]:
                decision, percent = "advance", STEPS[STEPS.index(state["percent"]) + 1]
                return _moved(state, percent, "It kept its objectives.")
            decision = "wait" if state["state"] == TESTING else "none"
            if state["state"] == ROLLED_BACK and state != weighed:
                decision = "roll back"
            return state

        state = self._change(decided)
        if state != weighed and decision in ("wait", "none"):
            found = self.weigh(state, ())  # What was weighed is of a step that has ended.
        return state | found | {"decision": decision}

    def roll_back(self) -> ReleaseState:
        if not (meant := self.state())["stable"]:
            raise BadInput(f"{self.name}@{meant['candidate']} is its first: there is no way back.")
        return self._change(lambda state: _rolled_back(meant, state, "That was asked for."))

    def _change(self, change: Callable[[ReleaseState], ReleaseState]) -> ReleaseState:
        """Apply `change` to the newest state, which is empty at first, as one atomic step."""
        self._update_channel()  # An earlier command may have been cut off.
        for _ in range(_MOST_TRIES):
            stored, before = self._stored()
            if (state := change(before)) == before:
                return state
            if self._store.replace_if(self._history, stored, json_bytes(state)):
                self._update_channel()
                return state
        raise BadInput(f"Others keep changing the release of {self.name}. Try again.")

    def _stored(self) -> tuple[bytes | None, ReleaseState]:
        content = self._store.read_changing(self._history)
        return content, self._store.parse(self._history, content, FORMAT) or {}

    def _update_channel(self) -> None:
        """The channel is read before the history, so an older state never replaces a newer."""
        name = self._public_file
        for _ in range(_MOST_TRIES):
            shown = self._store.read_changing(name)
            if not (state := self._stored()[1]):
                return
            wanted = json_bytes(_public(state))
            if shown == wanted or self._store.replace_if(name, shown, wanted):
                return
        raise BadInput(f"Others keep changing {self._store.place_of(name)}. Try again.")

    def _publish_bundle(self, entry: RegistryEntry) -> None:
        self._store.write(f"{self._folder}/{GIT_ATTRIBUTES}", NO_CONVERSION)
        for file, content in self._registry.files(entry):
            if not file.startswith(f"{ORIGIN}/"):
                self._store.write(f"{self._folder}/{BUNDLES}/{entry['id']}/{file}", content)


def _unsettled(objectives: dict[str, Any], invariants: dict[str, Any]) -> list[str]:
    """Return the objectives and invariants that keep a release from moving on."""
    lacking = [name for name, one in OBJECTIVES.items() if one.is_needed and name not in objectives]
    holding = [name for name, one in objectives.items() if one["holds"]]
    return [*lacking, *holding, *(n for n, one in invariants.items() if one["verdict"] != "kept")]


def _moved(state: ReleaseState, percent: int, why: str) -> ReleaseState:
    event = {"at": now(), "candidate": state["candidate"], "percent": percent, "why": why}
    state = state | {"state": {0: ROLLED_BACK, 100: RELEASED}.get(percent, TESTING)}
    state |= {"percent": percent, "label": f"{state['salt']}/{percent}"}
    return state | {"history": [*state["history"], event]}


def _rolled_back(meant: ReleaseState, state: ReleaseState, why: str) -> ReleaseState:
    """Take back the release `meant`, whichever step it has reached since."""
    if state["salt"] != meant["salt"]:
        raise BadInput(
            f"The release was changed meanwhile: {state['name']}@{state['candidate']} has been "
            f"started after {meant['candidate']}, and was left alone. Read `release status`."
        )
    return state if state["state"] == ROLLED_BACK else _moved(state, 0, why)


def _public(state: ReleaseState) -> ReleaseState:
    return {key: state[key] for key in _PUBLIC}


def _refuse_strangers(version: RegistryEntry, stable: RegistryEntry) -> None:
    if version["signer"] != stable["signer"]:
        raise BadInput(
            f"{version['version']} is signed by {version['signer']}, and {stable['version']} by "
            f"{stable['signer']}. Games would refuse it: export it with the same --key."
        )
