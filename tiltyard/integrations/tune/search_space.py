"""Search spaces as users type them, such as `policy.lr=loguniform(1e-4,1e-2)`, and their trials."""

import itertools
import json
import math
import random
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.text_files import parse_yaml
from tiltyard.training.keys import STAGE_ORDER, Keys, flatten, read_overrides
from tiltyard.training.recipe_yaml import parse_value

MAX_TRIALS = 1000
LISTS, RANGES = ("grid", "choice"), ("uniform", "loguniform", "randint")
_CALL = re.compile(r"\s*([A-Za-z_.]+)\s*\((.*?)(\)?)\s*", re.DOTALL)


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
    found: dict[str, Any] = {}
    for text in arguments:
        key, _, value = text.partition("=")
        call = _CALL.fullmatch(value)
        found |= _read_dimension(key, call, text) if call and key else read_overrides([text])
    space = {key: item for key, item in found.items() if isinstance(item, Dimension)}
    fixed = {key: item for key, item in found.items() if key not in space}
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


def sample_trials(space: SearchSpace, samples: int, seed: int) -> list[Keys]:
    """Return each point of the grid, `samples` times. More samples only extend the list."""
    grid = {key: item.values for key, item in space.items() if item.kind == "grid"}
    count = samples * math.prod(map(len, grid.values()))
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
