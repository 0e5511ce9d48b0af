"""Hears how each trial goes, tells the user, and keeps the sweep's folder current."""

from typing import Any

from tiltyard.integrations.tune.sweeps.definition import Sweep
from tiltyard.integrations.tune.sweeps.folder import SweepFolder
from tiltyard.integrations.tune.sweeps.standings import publish, ranked, read_standing
from tiltyard.integrations.tune.trials.lineage import last_stage, replaced, values_in_force
from tiltyard.runs.report.comparison import Standing, shown
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys


class Ledger:
    def __init__(self, sweep: Sweep, folder: SweepFolder, console: Console) -> None:
        self._sweep, self._folder, self._console = sweep, folder, console
        self._standings = {name: self._read(name) for name in sweep.trials}
        self._announced: set[str] = set()

    def _read(self, name: str) -> Standing:
        return read_standing(self._sweep, name, self._folder.trial(name))

    def left(self) -> dict[str, Keys]:
        """The trials that are still to run, with their values as they stand."""
        return {name: self._values(name) for name in self._unfinished()}

    def _unfinished(self) -> list[str]:
        return [
            name
            for name, one in self._standings.items()
            if name not in self._sweep.ended and one.state != "finished"
        ]

    def _values(self, name: str) -> Keys:
        return values_in_force(self._folder.trial(name), self._sweep.trials[name])

    def has_steered(self) -> bool:
        trials = (last_stage(self._folder.trial(name)) for name in self._sweep.trials)
        return any(trial.requests.after(0) for trial in trials)

    def begin(self) -> None:
        self._folder.write(self._sweep)
        self.publish("running")

    def warn(self, message: str) -> None:
        self._console.tell("warning", message)

    def started(self, name: str) -> None:
        if name not in self._announced:  # PBT starts a trial again after each pause
            self._announced.add(name)
            values = self._values(name).items()
            listed = " ".join(f"{key}={shown(value)}" for key, value in values)
            self._console.tell("note", f"{name} started: {listed}")

    def ended(self, name: str, state: str, reason: str | None) -> None:
        run = self._folder.trial(name)
        status = run.read_status()
        is_unrecorded = status.pop("lost", False) or status.get("state", state) != state
        if state == "failed" and is_unrecorded:  # its process had no time to
            run.write_status(status | {"state": state, "reason": reason})
        self._sweep.ended[name] = {"state": state, "reason": reason or status.get("reason")}
        self._folder.write(self._sweep)
        self._standings[name] = standing = self._read(name)
        self._console.tell("note", self._last_words(standing))
        self.publish("running")

    def _last_words(self, trial: Standing) -> str:
        total = len(self._standings)
        score = "no score" if trial.score is None else f"{self._sweep.metric} {trial.score:.6g}"
        outcome = trial.cause if trial.state == "failed" else score
        return (
            f"{trial.name} {trial.state} ({total - len(self._unfinished())} of {total}): {outcome}"
        )

    def publish(self, state: str, reason: str | None = None) -> dict[str, Any]:
        if state != "running":
            for name in self._announced - self._sweep.ended.keys():
                self._standings[name] = self._read(name)
        own = ranked(self._sweep, list(self._standings.values()))
        trials = own if state == "running" else self._final_ranking()
        return publish(self._sweep, self._folder, trials, state, reason)

    def _final_ranking(self) -> list[Standing]:
        """Rank the trials, and with them a run that PBT has replaced if that beats them all."""
        trials = list(self._standings.values())
        runs = {name: replaced(self._folder.trial(name)) for name in self._sweep.trials}
        earlier = [read_standing(self._sweep, *one) for one in runs.items() if one[1].has_begun()]
        leader = ranked(self._sweep, trials + earlier)[0]
        return ranked(self._sweep, trials if leader.name in runs else [leader, *trials])

    def has_a_winner(self) -> bool:
        return self._final_ranking()[0].rank is not None
