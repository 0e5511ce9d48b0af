"""What a sweep is: as it was asked for, and as `sweep.json` keeps it for a resume."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.integrations.tune.sweeps.space import Dimension, Space, draw_trials, read_arguments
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


@dataclass(frozen=True)
class Options:
    """None for what the user has left out."""

    samples: int | None = None
    scheduler: str | None = None
    metric: str | None = None
    mode: str | None = None
    interval: int | None = None

    def checked(self) -> Self:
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
    recipe: Recipe
    overrides: Keys
    space: Space
    python_path: list[str]  # where the user's modules were found
    samples: int
    scheduler: str
    metric: str
    mode: str
    interval: int | None  # steps; the checks settle it
    trials: dict[str, Keys] = field(default_factory=dict)
    ended: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's state and reason

    @classmethod
    def new(
        cls, recipe: Recipe, arguments: Sequence[str], options: Options, python_path: list[str]
    ) -> Self:
        space, overrides = read_arguments(arguments)
        samples, metric = options.samples or 1, options.metric or "eval/mean_return"
        if not space and samples == 1:
            raise BadInput(
                "Give a key to vary, as in 'policy.lr=loguniform(1e-4,1e-2)' or "
                "'policy.clip=grid(0.1,0.2)', or --samples N to try so many seeds."
            )
        mode = options.mode or _usual_mode(metric)
        how = samples, options.scheduler or "none", metric, mode, options.interval
        return cls(recipe, overrides, space, python_path, *how)._with_trials()

    def _with_trials(self) -> Self:
        seed = (self.recipe.keys | self.overrides).get("seed")
        drawn = draw_trials(self.space, self.samples, seed if isinstance(seed, int) else 0)
        named = {f"trial-{number:03d}": values for number, values in enumerate(drawn, 1)}
        kept = {name: values | self.trials.get(name, {}) for name, values in named.items()}
        return replace(self, trials=kept)

    def resumed(self, recipe: Recipe | None, arguments: Sequence[str], options: Options) -> Self:
        """With more samples, if they are asked for, and another try for the trials that failed."""
        space, overrides = read_arguments(arguments)
        given = {f"--{name}": value for name, value in asdict(options).items() if value}
        given |= space | overrides | {"the recipe": self.recipe.succeeded_by(recipe)}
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
        space = {key: Dimension(**one) for key, one in values["space"].items()}
        return cls(**{**values, "recipe": Recipe(**values["recipe"]), "space": space})

    @property
    def sign(self) -> int:
        """Makes a better score a larger one."""
        return 1 if self.mode == "max" else -1


def _usual_mode(metric: str) -> str:
    name = metric.removeprefix("eval/").removeprefix("train/")
    return "min" if name in _BEST_WHEN_LOW or "loss" in name else "max"
