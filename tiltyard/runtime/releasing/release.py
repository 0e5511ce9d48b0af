"""A staged release: one file says who gets which bundle, and evidence moves it on or back."""

from collections.abc import Iterable
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.runtime.arms import BUNDLES, FORMAT, RELEASE
from tiltyard.runtime.bundle import GIT_ATTRIBUTES, NO_CONVERSION, ORIGIN, sha256
from tiltyard.runtime.releasing.evidence import (
    OBJECTIVES,
    RULE_BROKEN,
    Arm,
    Margins,
    broken_invariants,
    compare,
)
from tiltyard.runtime.releasing.fights import Logged
from tiltyard.runtime.releasing.registry import Entry, Registry, now, plain_name

STEPS = (10, 25, 50, 100)  # per cent of players
TESTING, RELEASED, ROLLED_BACK = "testing", "released", "rolled back"

State = dict[str, Any]


class Release:
    """Of one name. Its channel is a folder that games read, with nothing that they may not see."""

    def __init__(self, registry: Registry, name: str) -> None:
        self._registry, self._shelf = registry, registry.shelf
        self.name = plain_name(name.partition("@")[0])
        self._folder = f"releases/{self.name}"
        self.channel = self._shelf.place_of(self._folder)

    def state(self) -> State:
        if (state := self._stored()) is None:
            raise BadInput(f"{self.name} has no release in {self._shelf.location}. Start one.")
        return state

    def start(self, version: Entry, against: Entry | None, margins: Margins) -> State:
        """With nothing to compare it with, all players get it."""
        before = self._stored()
        if before and before["state"] == TESTING:
            raise BadInput(
                f"{self.name}@{before['candidate']} is being tested. Roll it back first."
            )
        for entry in filter(None, (version, against)):
            if (entry["kind"], entry["name"]) != ("bundle", self.name):
                raise BadInput(f"{entry['version']} is no bundle of {self.name}.")
        current = before and before["candidate" if before["state"] == RELEASED else "stable"]
        stable = against["id"] if against else current
        if stable == version["id"]:
            raise BadInput(f"{version['version']} is what players have already.")
        if stable:
            _refuse_strangers(version, against or self._registry.find(f"{self.name}@{stable}"))
        for entry in filter(None, (version, against)):
            self._publish(entry)
        history = before["history"] if before else []
        state = {"format": FORMAT, "name": self.name, "stable": stable, "candidate": version["id"]}
        salt = sha256(f"{version['id']} {len(history)}".encode())[:8]
        state |= {"salt": salt, "margins": margins.model_dump(), "history": history}
        return self._move(state, STEPS[0] if stable else STEPS[-1], "It was started.")

    def weigh(self, state: State, fights: Iterable[Logged]) -> dict[str, Any]:
        """Only this step's fights are evidence, but those of any step may break an invariant."""
        arms = {state["stable"]: Arm(), state["candidate"]: Arm()}
        stable, candidate = arms.values()
        is_the_games = False  # its flags may leave a monster only what a rule forbids
        for fight in fights:
            is_the_games |= fight.bundle == state["stable"] and fight.violations > 0
            if fight.bundle == state["candidate"] and fight.release.startswith(state["salt"]):
                candidate.broken.update(broken_invariants(fight))
            if fight.bundle in arms and fight.release == state["label"]:
                arms[fight.bundle].add(fight)
        if is_the_games:
            del candidate.broken[RULE_BROKEN]
        return {
            "arms": {"stable": stable.summary(), "candidate": candidate.summary()},
            "objectives": compare(stable, candidate, Margins(**state["margins"])),
            "broken": dict(candidate.broken.most_common(10)),
        }

    def step(self, fights: Iterable[Logged]) -> State:
        """Its `decision` is wait, advance, roll back or none."""
        state = self.state()
        found = self.weigh(state, fights)
        verdicts = {name: one["verdict"] for name, one in found["objectives"].items()}
        causes = [
            *found["broken"],
            *(f"it missed {n}" for n in verdicts if verdicts[n] == "missed"),
        ]
        needed = [name for name, one in OBJECTIVES.items() if one.is_needed]
        decision = "wait" if state["state"] == TESTING else "none"
        if self.state() != state:  # telemetry takes a while to read
            raise BadInput("The release was changed meanwhile. Step again.")
        if causes and state["stable"] and state["state"] != ROLLED_BACK:
            decision = "roll back"
            state = self._move(state, 0, f"Because {'; '.join(causes)}.")
        elif decision == "wait" and all(verdicts.get(name) == "kept" for name in needed):
            percent = STEPS[STEPS.index(state["percent"]) + 1]
            decision = "advance"
            state = self._move(state, percent, "It kept its objectives.")
        return state | found | {"decision": decision}

    def roll_back(self) -> State:
        if (state := self.state())["state"] == ROLLED_BACK:
            return state
        if not state["stable"]:
            raise BadInput(f"{self.name}@{state['candidate']} is its first: there is no way back.")
        return self._move(state, 0, "That was asked for.")

    def _move(self, state: State, percent: int, why: str) -> State:
        event = {"at": now(), "candidate": state["candidate"], "percent": percent, "why": why}
        state = state | {"state": {0: ROLLED_BACK, 100: RELEASED}.get(percent, TESTING)}
        state |= {"percent": percent, "label": f"{state['salt']}/{percent}"}
        state["history"] = [*state["history"], event]
        public = ("format", "name", "stable", "candidate", "percent", "salt", "label")
        # The channel first: should the other fail, the next step does the same again.
        self._shelf.write_json(f"{self._folder}/{RELEASE}", {key: state[key] for key in public})
        self._shelf.write_json(f"history/{self.name}.json", state)
        return state

    def _stored(self) -> State | None:
        return self._shelf.read_json(f"history/{self.name}.json", FORMAT)

    def _publish(self, entry: Entry) -> None:
        self._shelf.write(f"{self._folder}/{GIT_ATTRIBUTES}", NO_CONVERSION)
        for file, content in self._registry.files(entry):
            if not file.startswith(f"{ORIGIN}/"):
                self._shelf.write(f"{self._folder}/{BUNDLES}/{entry['id']}/{file}", content)


def _refuse_strangers(version: Entry, stable: Entry) -> None:
    if version["signer"] != stable["signer"]:
        raise BadInput(
            f"{version['version']} is signed by {version['signer']}, and {stable['version']} by "
            f"{stable['signer']}. Games would refuse it: export it with the same --key."
        )
