"""A sweep's definition, and the folder that stores it beside a run folder for each trial."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.integrations.tune.search_space import (
    Dimension,
    SearchSpace,
    parse_arguments,
    sample_trials,
)
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import programs_in_sweep
from tiltyard.runs.disk import LOCK, claim_folder
from tiltyard.runs.files import read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import is_url, relocate_paths
from tiltyard.runs.status import StatusFile
from tiltyard.training.keys import Keys
from tiltyard.training.recipe import Recipe

SCHEDULERS = ("none", "asha", "pbt")
COUNTERS = ("steps", "update", "seconds")
_BEST_WHEN_LOW = {
    *COUNTERS,
    *("mean_lap_time", "mean_off_track", "time_to_kill", "crash_rate", "worse_rate"),
    *("violation_rate", "teacher_violation_rate", "std_return", "reward_variance"),
    *("td_error", "kl", "start_kl", "clip_fraction", "log_prob_gap"),
    *("capped_episodes", "cut_off", "unscored", "dropped_groups"),
}
FORMAT = 1
_LEFT_BY_A_KILLED_START = {LOCK, ".sweep.json.partial"}


@dataclass(frozen=True)
class SweepOptions:
    """The options of `tiltyard sweep`. Those that the user left out are None."""

    samples: int | None = None
    scheduler: str | None = None
    metric: str | None = None
    mode: str | None = None
    interval: int | None = None

    def validated(self) -> Self:
        """Refuse invalid options, and return the rest with their words in lower case."""
        scheduler, mode = (word and word.lower() for word in (self.scheduler, self.mode))
        if scheduler not in (None, *SCHEDULERS):
            raise unknown_name("scheduler", str(scheduler), SCHEDULERS)
        if mode not in (None, "max", "min"):
            raise unknown_name("mode", str(mode), ["max", "min"])
        for name, count in {"samples": self.samples, "interval": self.interval}.items():
            if count is not None and not 0 < count < 10**15:
                raise BadInput(f"--{name} should be from 1 to 10^15, not {count}.")
        return replace(self, scheduler=scheduler, mode=mode)


@dataclass(frozen=True)
class Sweep:
    """A search space with its trials, as `sweep.json` stores it for a resume."""

    recipe: Recipe
    overrides: Keys
    space: SearchSpace
    python_path: list[str]  # where the user's modules were found
    samples: int
    scheduler: str
    metric: str
    mode: str
    interval: int | None  # in steps; `validate_sweep` fills it in
    trials: dict[str, Keys] = field(default_factory=dict)
    ended: dict[str, dict[str, Any]] = field(default_factory=dict)  # by trial: state and reason

    @classmethod
    def new(
        cls, recipe: Recipe, arguments: Sequence[str], options: SweepOptions, python_path: list[str]
    ) -> Self:
        """Define a sweep from the command line's arguments, and sample its trials."""
        space, overrides = parse_arguments(arguments)
        samples, metric = options.samples or 1, options.metric or "eval/mean_return"
        if not space and samples == 1:
            raise BadInput(
                "Give a key to vary, as in 'policy.lr=loguniform(1e-4,1e-2)' or "
                "'policy.clip=grid(0.1,0.2)', or --samples N to try so many seeds."
            )
        mode = options.mode or _default_mode(metric)
        how = samples, options.scheduler or "none", metric, mode, options.interval
        return cls(recipe, overrides, space, python_path, *how)._with_trials()

    def _with_trials(self) -> Self:
        seed = (self.recipe.keys | self.overrides).get("seed")
        sampled = sample_trials(self.space, self.samples, seed if isinstance(seed, int) else 0)
        named = {f"trial-{number:03d}": values for number, values in enumerate(sampled, 1)}
        kept = {name: values | self.trials.get(name, {}) for name, values in named.items()}
        return replace(self, trials=kept)

    def resumed(
        self, recipe: Recipe | None, arguments: Sequence[str], options: SweepOptions
    ) -> Self:
        """Return this sweep with any further samples, and with its failed trials to run again."""
        space, overrides = parse_arguments(arguments)
        given = {f"--{name}": value for name, value in asdict(options).items() if value}
        given |= space | overrides | {"the recipe": self.recipe.resumed_with(recipe or self.recipe)}
        stored = {f"--{name}": value for name, value in vars(self).items()}
        stored |= self.space | self.overrides | {"the recipe": self.recipe}
        stored["--samples"] = samples = max(self.samples, options.samples or 0)
        for name in (name for name, value in given.items() if stored.get(name, ...) != value):
            raise BadInput(
                f"A resume cannot change {name}, since the trials could no longer be compared. "
                "It can raise --samples. Start another sweep for anything else."
            )
        ended = {name: end for name, end in self.ended.items() if end["state"] != "failed"}
        return replace(self, samples=samples, ended=ended)._with_trials()

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Rebuild a sweep from what `sweep.json` holds."""
        space = {key: Dimension(**dimension) for key, dimension in values["space"].items()}
        return cls(
            **{**values, "recipe": Recipe.from_origin({**values, "overrides": {}}), "space": space}
        )

    @property
    def sign(self) -> int:
        """The factor that makes a better score a larger one."""
        return 1 if self.mode == "max" else -1


def _default_mode(metric: str) -> str:
    name = metric.removeprefix("eval/").removeprefix("train/")
    return "min" if name in _BEST_WHEN_LOW or "loss" in name else "max"


class SweepFolder:
    """The folder of a sweep, which holds its definition, its results and its trials' runs."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if is_url(path):
            raise BadInput(
                f"A sweep cannot go to {path}. Give a folder, which on a cluster must be on a disk "
                "that every node shares."
            )
        self.path = RunFolder(path).path
        self.best_path = self.path / "best.yaml"
        self.report_path = self.path / "report.html"
        self.status_file = StatusFile(self.path)
        self._sweep_path = self.path / "sweep.json"

    def trial(self, name: str) -> RunFolder:
        """Return the run folder of a trial."""
        return RunFolder(self.path / name)

    def has_begun(self) -> bool:
        """Return whether the folder holds a sweep's definition."""
        return self._sweep_path.is_file()

    def read(self) -> Sweep:
        """Read `sweep.json`, with its paths adapted to this job."""
        stored = read_versioned(self._sweep_path, FORMAT)
        try:
            return Sweep.from_values(relocate_paths(stored["sweep"]))
        except (LookupError, TypeError, AttributeError):
            raise BadInput(f"{self._sweep_path} is damaged.") from None

    def write(self, sweep: Sweep) -> None:
        """Write `sweep.json`, and approve the programs that it names."""
        stored = asdict(sweep) | {"recipe": sweep.recipe.to_origin()["recipe"]}
        approvals.remember(programs_in_sweep(stored))
        write_atomically(self._sweep_path, to_json({"format": FORMAT, "sweep": stored}, 1))

    @contextmanager
    def claim(self, *, resume: bool) -> Iterator[None]:
        """Lock the folder for one live sweep."""
        self._check_claim(resume)
        in_use = f"{self.path} is in use by a live sweep. Stop that one, or give another --out."
        with (
            claim_folder(self.path, BadInput(in_use), begun_with=self._sweep_path.name),
            self.status_file.held(),
        ):
            yield

    def _check_claim(self, resume: bool) -> None:
        if not self.path.is_dir():
            if resume:
                raise BadInput(f"There is no sweep to resume in {self.path}.")
        elif self.has_begun():
            if not resume:
                raise BadInput(
                    f"{self.path} already holds a sweep. "
                    "Add --resume to go on with it, or give another --out."
                )
        elif {entry.name for entry in self.path.iterdir()} - _LEFT_BY_A_KILLED_START:
            raise BadInput(f"{self.path} holds other files. Give a new or empty folder as --out.")
