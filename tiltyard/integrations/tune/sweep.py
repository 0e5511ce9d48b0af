"""A sweep's definition, its search space, and the folder that stores it beside its trials' runs.

Users type a search space as overrides, such as `policy.lr=loguniform(1e-4,1e-2)`.
"""

import itertools
import json
import math
import os
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput, suggest, unknown_name
from tiltyard.core.text_files import parse_yaml
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import SWEEP_FORMAT, programs_in_sweep
from tiltyard.runs.comparison.scores import RETURN, default_mode
from tiltyard.runs.disk import LOCK, claim_folder
from tiltyard.runs.files import read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import is_url, relocate_paths
from tiltyard.runs.status import StatusFile
from tiltyard.training.keys import STAGE_ORDER, Keys, flatten, read_overrides
from tiltyard.training.recipe import Recipe
from tiltyard.training.recipe_yaml import parse_value

MAX_TRIALS = 1000
LISTS, RANGES = ("grid", "choice"), ("uniform", "loguniform", "randint")
_CALL = re.compile(r"\s*([A-Za-z_.]+)\s*\((.*?)(\)?)\s*", re.DOTALL)
SCHEDULERS = ("none", "asha", "pbt")
REDUCTION_FACTOR = 3  # Successive halving keeps one in so many at each rung.
_LEFT_BY_A_KILLED_START = {LOCK, ".sweep.json.partial"}


@dataclass(frozen=True)
class Dimension:
    """The values that one key may take in a sweep."""

    kind: str
    values: list[Any]  # the choices, or the two ends of a range

    @property
    def extremes(self) -> list[Any]:
        """The values that validate the whole dimension. As in Tune, `randint` excludes its end."""
        return [self.values[0], self.values[1] - 1] if self.kind == "randint" else self.values

    def sample(self, rng: random.Random) -> Any:
        """Draw one value."""
        if self.kind in LISTS:
            return rng.choice(self.values)
        if self.kind == "randint":
            return rng.randrange(*self.values)
        if self.kind == "uniform":
            return self.clip(rng.uniform(*self.values))
        return self.clip(math.exp(rng.uniform(*map(math.log, self.values))))

    def clip(self, value: Any) -> Any:
        """Bring a value into range, and round it so that a table can show it exactly."""
        if self.kind in LISTS:
            return value
        low, high = self.extremes
        if self.kind == "randint":
            return min(max(round(value), low), high)
        scale = min(abs(value) or math.inf, high - low)
        return float(min(max(round(value, 3 - math.floor(math.log10(scale))), low), high))


SearchSpace = dict[str, Dimension]


def parse_arguments(arguments: Iterable[str]) -> tuple[SearchSpace, Keys]:
    """Return the search space and the plain overrides. Of two values for a key, the later wins."""
    parsed: dict[str, Any] = {}
    for text in arguments:
        key, _, value = text.partition("=")
        call = _CALL.fullmatch(value)
        parsed |= _read_dimension(key, call, text) if call and key else read_overrides([text])
    space = {key: item for key, item in parsed.items() if isinstance(item, Dimension)}
    fixed = {key: item for key, item in parsed.items() if key not in space}
    try:
        json.dumps([fixed, [item.values for item in space.values()]], allow_nan=False)
    except (TypeError, ValueError):
        raise BadInput("Values should be finite numbers, text, lists or mappings.") from None
    return space, fixed


def _read_dimension(key: str, call: re.Match[str], text: str) -> SearchSpace:
    kind = call[1].lower().removeprefix("tune.").removesuffix("_search")
    if kind not in LISTS + RANGES:
        raise BadInput(
            f"Unknown kind of range in {text}.{suggest(kind, LISTS + RANGES)} "
            f'Valid: {", ".join(LISTS + RANGES)}. If that is meant as text, put it in "quotes".'
        )
    if not call[3]:
        raise BadInput(f"{text} should end with a closing bracket.")
    # In a range, as in `randint(1,100)`, a comma can only part two numbers.
    values = (parse_yaml if kind in RANGES else parse_value)(f"[{call[2]}]", text)
    if not isinstance(values, list) or not values:
        raise BadInput(f"{text} has no values.")
    if len(values) == 1 and isinstance(values[0], list) and values[0]:  # Tune writes them so.
        values = values[0]
    if kind in RANGES:
        _check_range(kind, values, text)
    each = [flatten({key: value}, Path.cwd()) for value in values]  # This resolves their paths.
    name = next(iter(each[0]), STAGE_ORDER)
    is_group = name.count(".") != key.count(".") or name == STAGE_ORDER
    if is_group or any(list(item) != [name] for item in each):
        raise BadInput(f"{key} is a group of keys. Give a range to each of those that should vary.")
    return {name: Dimension(kind, [item[name] for item in each])}


def _check_range(kind: str, ends: list[Any], text: str) -> None:
    kinds, what = ((int,), "whole numbers") if kind == "randint" else ((int, float), "numbers")
    if len(ends) != 2 or not all(type(end) in kinds and abs(end) < 1e300 for end in ends):
        raise BadInput(f"{text} should have two {what}, as in {kind}(1,10).")
    if ends[0] >= ends[1]:
        raise BadInput(f"{text} should have its low end first, and below its high end.")
    if kind == "loguniform" and ends[0] <= 0:
        raise BadInput(f"{text} should lie above 0. uniform may start from 0.")


def sample_trials(space: SearchSpace, samples: int, seed: int, copies: int = 1) -> list[Keys]:
    """Return each point of the grid, `samples` times. More samples only extend the list.

    Each will be trained `copies` times, which counts towards the limit.
    """
    grid = {key: item.values for key, item in space.items() if item.kind == "grid"}
    count = copies * samples * math.prod(map(len, grid.values()))
    if count > MAX_TRIALS:
        raise BadInput(f"That is {count:,} trials, and a sweep may have {MAX_TRIALS:,}.")
    trials: list[Keys] = []
    for sample, *point in itertools.product(range(samples), *grid.values()):
        rng = random.Random(f"{seed} {len(trials)}")
        sampled = {key: item.sample(rng) for key, item in space.items()}
        # With nothing random, a second sample would only repeat the first.
        repeats = samples > 1 and len(grid) == len(space) and "seed" not in space
        own_seed = {"seed": seed + sample} if repeats else {}
        trials.append(sampled | dict(zip(grid, point, strict=True)) | own_seed)
    return trials


@dataclass(frozen=True)
class SweepOptions:
    """The options of `tiltyard sweep`. Those that the user left out are None."""

    samples: int | None = None
    scheduler: str | None = None
    metric: str | None = None
    mode: str | None = None
    interval: int | None = None
    seeds: int | None = None

    def validated(self) -> Self:
        """Refuse invalid options, and return the rest with their words in lower case."""
        scheduler, mode = (word and word.lower() for word in (self.scheduler, self.mode))
        if scheduler not in (None, *SCHEDULERS):
            raise unknown_name("scheduler", str(scheduler), SCHEDULERS)
        if mode not in (None, "max", "min"):
            raise unknown_name("mode", str(mode), ["max", "min"])
        counts = {"samples": self.samples, "interval": self.interval, "seeds": self.seeds}
        for name, count in counts.items():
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
    seeds: int | None = None  # If it is given, each config has so many trials and is ranked whole.

    @classmethod
    def new(
        cls, recipe: Recipe, arguments: Sequence[str], options: SweepOptions, python_path: list[str]
    ) -> Self:
        """Define a sweep from the command line's arguments, and sample its trials."""
        space, overrides = parse_arguments(arguments)
        samples, metric = options.samples or 1, options.metric or RETURN
        if not space and samples == (options.seeds or 1) == 1:
            raise BadInput(
                "Give a key to vary, as in 'policy.lr=loguniform(1e-4,1e-2)' or "
                "'policy.clip=grid(0.1,0.2)', or --seeds N to try so many seeds."
            )
        mode = options.mode or default_mode(metric)
        how = samples, options.scheduler or "none", metric, mode, options.interval
        return cls(recipe, overrides, space, python_path, *how, seeds=options.seeds)._with_trials()

    def _with_trials(self) -> Self:
        seed = (self.recipe.keys | self.overrides).get("seed")
        first = seed if isinstance(seed, int) else 0
        sampled = sample_trials(self.space, self.samples, first, self.seeds or 1)
        named = {f"trial-{number:03d}": values for number, values in enumerate(sampled, 1)}
        if self.seeds:
            self._check_seeds()
            named = {
                f"{name}-seed-{seed}": values | {"seed": seed}
                for name, values in named.items()
                for seed in range(first, first + self.seeds)
            }
        kept = {name: values | self.trials.get(name, {}) for name, values in named.items()}
        return replace(self, trials=kept)

    def _check_seeds(self) -> None:
        for key in (*self.space, *self.overrides.keys() - {"seed"}):
            if re.fullmatch(r"(stages\.[^.]+\.)?seed", key):
                raise BadInput(
                    f"--seeds chooses the seeds itself, so leave out {key}. "
                    "A plain seed=N gives the first of them."
                )
        if self.scheduler == "pbt":
            raise BadInput(
                "PBT copies runs between trials, so no trial keeps a config that --seeds could "
                "rank. Use --scheduler asha, or repeat the sweep with another seed=N."
            )
        if self.samples > 1 and all(item.kind == "grid" for item in self.space.values()):
            raise BadInput(
                "No range is random, so --samples would repeat the same trials. Raise --seeds."
            )

    @cached_property
    def configs(self) -> dict[str, list[str]]:
        """The names of each config's trials, in a sweep with `seeds`."""
        configs: dict[str, list[str]] = {}
        for name in self.trials:
            configs.setdefault(f"config-{name.split('-')[1]}", []).append(name)
        return configs

    def resumed(
        self, recipe: Recipe | None, arguments: Sequence[str], options: SweepOptions
    ) -> Self:
        """Return this sweep with any further samples or seeds, and its failed trials to retry."""
        space, overrides = parse_arguments(arguments)
        given = {f"--{name}": value for name, value in asdict(options).items() if value}
        given |= space | overrides | {"the recipe": self.recipe.resumed_with(recipe or self.recipe)}
        stored = {f"--{name}": value for name, value in vars(self).items()}
        stored |= self.space | self.overrides | {"the recipe": self.recipe}
        stored["--samples"] = samples = max(self.samples, options.samples or 0)
        stored["--seeds"] = seeds = self.seeds and max(self.seeds, options.seeds or 0)
        for name in (name for name, value in given.items() if stored.get(name, ...) != value):
            raise BadInput(
                f"A resume cannot change {name}, since the trials could no longer be compared. "
                "It can raise --samples, or a --seeds that was given. Start another sweep for "
                "anything else."
            )
        ended = {name: end for name, end in self.ended.items() if end["state"] != "failed"}
        if seeds and (samples, seeds, ended) != (self.samples, self.seeds, self.ended):
            # With new results to come, the configs that were stopped are judged again.
            ended = {name: end for name, end in ended.items() if end["state"] != "stopped"}
        return replace(self, samples=samples, seeds=seeds, ended=ended)._with_trials()

    @property
    def sign(self) -> int:
        """The factor that makes a better score a larger one."""
        return 1 if self.mode == "max" else -1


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
        stored = read_versioned(self._sweep_path, SWEEP_FORMAT)
        try:
            values = relocate_paths(stored["sweep"])
            space = {key: Dimension(**dimension) for key, dimension in values["space"].items()}
            recipe = Recipe.from_origin({**values, "overrides": {}})
            return Sweep(**{**values, "recipe": recipe, "space": space})
        except (LookupError, TypeError, AttributeError):
            raise BadInput(f"{self._sweep_path} is damaged.") from None

    def write(self, sweep: Sweep) -> None:
        """Write `sweep.json`, and approve the programs that it names."""
        stored = asdict(sweep) | {"recipe": sweep.recipe.to_origin()["recipe"]}
        approvals.remember(programs_in_sweep(stored))
        if not sweep.seeds:  # Format 2 added only this, so earlier releases can read the rest.
            del stored["seeds"]
        version = SWEEP_FORMAT if sweep.seeds else 1
        write_atomically(self._sweep_path, to_json({"format": version, "sweep": stored}, 1))

    @contextmanager
    def claim(self, *, resume: bool) -> Iterator[None]:
        """Lock the folder for one live sweep."""
        self._check_claim(resume)
        in_use = f"{self.path} is in use by a live sweep. Stop that one, or give another --out."
        lock = claim_folder(self.path, BadInput(in_use), begun_with=self._sweep_path.name)
        with lock, self.status_file.held():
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
