"""Checks a change of settings, from `tiltyard set` or from a callback, without importing torch."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.options import option
from tiltyard.core.schedules import Range, dump_number
from tiltyard.training.keys import Overrides, read_overrides


def read_changes(settings: Mapping[str, Sequence[Any]], overrides: Overrides) -> dict[str, object]:
    """Return the new value of each setting by its name. `settings` has the ends of each range."""
    ranges = {f"policy.{name}": ends for name, ends in settings.items()}
    changes: dict[str, object] = {}
    for key, value in read_overrides(overrides).items():
        if key not in ranges:
            hint = suggest(key.removeprefix("policy."), settings).replace("mean ", "mean policy.")
            raise BadInput(
                f"{key} is not a setting of this run.{hint} "
                f"Valid: {', '.join(ranges) or 'none'}. "
                f"Other keys change with {option(resume=True)}."
            )
        try:
            number = None if value is None else dump_number(Range(*ranges[key]).read(value))
        except ValueError as error:
            raise BadInput(f"{key}={reprlib.repr(value)}: {error}.") from None
        changes[key.removeprefix("policy.")] = number
    if not changes:
        raise BadInput(f"Give key=value, for one of: {', '.join(ranges)}.")
    return changes
