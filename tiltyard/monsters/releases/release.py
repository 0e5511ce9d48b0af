"""A staged release: one file says who gets which bundle, and evidence moves it on or back."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.monsters.releases import evidence
from tiltyard.monsters.releases.evidence import ArmStats, InvariantStats, Margins, TelemetryRecord
from tiltyard.monsters.releases.registry import ModelRegistry, RegistryEntry, now, plain_name
from tiltyard.monsters.runtime import bundle
from tiltyard.monsters.runtime.bundle import FORMAT, sha256
from tiltyard.runs.store import json_bytes

STEPS = (10, 25, 50, 100)  # per cent of players
TESTING, RELEASED, ROLLED_BACK = "testing", "released", "rolled back"
_PUBLIC = ("format", "name", "stable", "candidate", "percent", "salt", "label")
_MOST_TRIES = 100  # Each failure means that somebody else's change has succeeded.

ReleaseState = dict[str, Any]


class Release:
    """The staged release of one monster. Its `channel` is the public folder that games read.

    The history file is the source of truth, and changes only by compare-and-swap. The channel
    follows it.
    """

    def __init__(self, registry: ModelRegistry, name: str) -> None:
        self._registry, self._store = registry, registry.store
        self.name = plain_name(name.partition("@")[0])
        self._folder, self._history = f"releases/{self.name}", f"history/{self.name}.json"
        self._public_file = f"{self._folder}/{bundle.RELEASE}"
        self.channel = self._store.place_of(self._folder)

    def state(self) -> ReleaseState:
        """Return the release's stored state, or raise `BadInput` if none was ever started."""
        if not (state := self._read_history()[1]):
            raise BadInput(f"{self.name} has no release in {self._store.location}. Start one.")
        return state

    def is_published(self, state: ReleaseState) -> bool:
        """Return whether the channel agrees with `state`. An interrupted command leaves it old."""
        try:
            shown = self._store.read_changing(self._public_file)
            return self._store.parse(self._public_file, shown, FORMAT) == _public_part(state)
        except BadInput:
            return False

    def start(
        self, version: RegistryEntry, against: RegistryEntry | None, margins: Margins
    ) -> ReleaseState:
        """Give a version to the first share of players, or to all if there is no other version."""
        for entry in filter(None, (version, against)):
            if (entry["kind"], entry["name"]) != ("bundle", self.name):
                raise BadInput(f"{entry['version']} is not a bundle of {self.name}.")
        return self._change(lambda before: self._start_state(before, version, against, margins))

    def _start_state(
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
        current = before.get("candidate" if before.get("state") == RELEASED else "stable")
        stable = against["id"] if against else current
        if stable == version["id"]:
            raise BadInput(f"{version['version']} is already the version that players have.")
        if stable:
            _require_same_signer(version, against or self._registry.find(f"{self.name}@{stable}"))
        for entry in filter(None, (version, against)):
            self._publish_bundle(entry)
        history = before.get("history", [])
        state = {"format": FORMAT, "name": self.name, "stable": stable, "candidate": version["id"]}
        salt = sha256(f"{version['id']} {len(history)}".encode())[:8]
        state |= {"salt": salt, "margins": margins.model_dump(), "history": history}
        if not stable:
            return _at_percent(state, STEPS[-1], "It is the first version, so it needs no test.")
        return _at_percent(state, STEPS[0], "This is the first step of the release.")

    def weigh(self, state: ReleaseState, fights: Iterable[TelemetryRecord]) -> dict[str, Any]:
        """Return the evidence: this step's `objectives`, and any `causes` for a rollback.

        Only this step's fights can advance the release. Those of any step can roll it back, so that
        the outcome does not depend on which files arrived first.
        """
        reached = [step for step in STEPS if step <= (state["percent"] or STEPS[-1])]
        percents = {f"{state['salt']}/{step}": step for step in (state["percent"], *reached)}
        arm_of = {state[arm]: arm for arm in evidence.ARMS}
        arms, invariants = defaultdict[tuple[str, int], ArmStats](ArmStats), InvariantStats()
        for fight in fights:
            if fight.bundle in arm_of and fight.release in percents:
                arm, percent = arm_of[fight.bundle], percents[fight.release]
                arms[arm, percent].add(fight)
                if percent:
                    invariants.add(fight, arm, percent)
        margins, broken = Margins(**state["margins"]), invariants.compare()
        causes = [
            evidence.describe_missed_invariant(name, result)
            for name, result in broken.items()
            if result["verdict"] == "missed"
        ]
        steps = {}
        for percent in percents.values():
            stable, candidate = arms["stable", percent], arms["candidate", percent]
            steps[percent] = evidence.compare_objectives(stable, candidate, margins)
            for name, result in steps[percent].items():
                if result["verdict"] == "missed":
                    causes.append(evidence.describe_missed_objective(name, result, percent))
        return {
            "arms": {arm: arms[arm, state["percent"]].summary() for arm in evidence.ARMS},
            "objectives": steps[state["percent"]],
            "invariants": broken,
            "broken": {name: result["fights"] for name, result in broken.items()},
            "causes": causes,
            "waits_for": _waiting_for(steps[state["percent"]], broken),
        }

    def step(self, fights: Iterable[TelemetryRecord]) -> ReleaseState:
        """Weigh the fights and act on them. The `decision` is wait, advance, roll back or none."""
        weighed = self.state()
        findings = self.weigh(weighed, fights)
        causes = "; ".join(findings["causes"])
        must_roll_back = causes and weighed["stable"] and weighed["state"] != ROLLED_BACK
        decision = "none"

        def decide(state: ReleaseState) -> ReleaseState:
            # Telemetry takes a while to read, so `state` may be newer than what was weighed.
            nonlocal decision
            if must_roll_back:
                decision = "roll back"
                return _roll_back(weighed, state, f"That is because {causes}.")
            if state == weighed and state["state"] == TESTING and not findings["waits_for"]:
                decision, percent = "advance", STEPS[STEPS.index(state["percent"]) + 1]
                return _at_percent(state, percent, "The candidate passed the previous step.")
            decision = "wait" if state["state"] == TESTING else "none"
            if state["state"] == ROLLED_BACK and state != weighed:
                decision = "roll back"
            return state

        state = self._change(decide)
        if state != weighed and decision in ("wait", "none"):
            findings = self.weigh(state, ())  # What was weighed is of a step that has ended.
        return state | findings | {"decision": decision}

    def roll_back(self) -> ReleaseState:
        """Give every player the stable version again."""
        if not (meant := self.state())["stable"]:
            raise BadInput(f"{self.name} has no earlier version to roll back to.")
        return self._change(lambda state: _roll_back(meant, state, "A user requested that."))

    def _change(self, change: Callable[[ReleaseState], ReleaseState]) -> ReleaseState:
        """Apply `change` to the newest state, which is empty at first, as one atomic step."""
        self._update_channel()  # An earlier command may have been cut off.
        for _ in range(_MOST_TRIES):
            stored, before = self._read_history()
            if (state := change(before)) == before:
                return state
            if self._store.replace_if(self._history, stored, json_bytes(state)):
                self._update_channel()
                return state
        raise BadInput(f"Others keep changing the release of {self.name}. Try again.")

    def _read_history(self) -> tuple[bytes | None, ReleaseState]:
        content = self._store.read_changing(self._history)
        return content, self._store.parse(self._history, content, FORMAT) or {}

    def _update_channel(self) -> None:
        """Write the channel. Reading it before the history keeps an old state from winning."""
        name = self._public_file
        for _ in range(_MOST_TRIES):
            shown = self._store.read_changing(name)
            if not (state := self._read_history()[1]):
                return
            wanted = json_bytes(_public_part(state))
            if shown == wanted or self._store.replace_if(name, shown, wanted):
                return
        raise BadInput(f"Others keep changing {self._store.place_of(name)}. Try again.")

    def _publish_bundle(self, entry: RegistryEntry) -> None:
        self._store.write(f"{self._folder}/{bundle.GIT_ATTRIBUTES}", bundle.NO_CONVERSION)
        for file, content in self._registry.files(entry):
            if not file.startswith(f"{bundle.ORIGIN}/"):
                self._store.write(f"{self._folder}/{bundle.BUNDLES}/{entry['id']}/{file}", content)


def _waiting_for(objectives: dict[str, Any], invariants: dict[str, Any]) -> list[str]:
    """Return the objectives and invariants that keep a release from moving on."""
    lacking = [n for n, o in evidence.OBJECTIVES.items() if o.is_needed and n not in objectives]
    holding = [name for name, result in objectives.items() if result["holds"]]
    unsettled = [name for name, result in invariants.items() if result["verdict"] != "kept"]
    return [*lacking, *holding, *unsettled]


def _at_percent(state: ReleaseState, percent: int, why: str) -> ReleaseState:
    event = {"at": now(), "candidate": state["candidate"], "percent": percent, "why": why}
    state = state | {"state": {0: ROLLED_BACK, 100: RELEASED}.get(percent, TESTING)}
    state |= {"percent": percent, "label": f"{state['salt']}/{percent}"}
    return state | {"history": [*state["history"], event]}


def _roll_back(meant: ReleaseState, state: ReleaseState, why: str) -> ReleaseState:
    """Take back the release `meant`, whichever step it has reached since."""
    if state["salt"] != meant["salt"]:
        raise BadInput(
            f"The release was changed meanwhile: {state['name']}@{state['candidate']} has been "
            f"started after {meant['candidate']}, and was left alone. Read `release status`."
        )
    return state if state["state"] == ROLLED_BACK else _at_percent(state, 0, why)


def _public_part(state: ReleaseState) -> ReleaseState:
    return {key: state[key] for key in _PUBLIC}


def _require_same_signer(version: RegistryEntry, stable: RegistryEntry) -> None:
    if version["signer"] != stable["signer"]:
        raise BadInput(
            f"{version['version']} is signed by {version['signer']}, and {stable['version']} by "
            f"{stable['signer']}. Games would refuse it: export it with the same --key."
        )
