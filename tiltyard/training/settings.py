"""`tiltyard set`: checks a change of settings, and leaves it for the run to find."""

import os
import reprlib

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.schedules import Range, dump_number
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Overrides, read_overrides


def change_settings(run: str | os.PathLike[str], overrides: Overrides) -> dict[str, object]:
    """Leave a checked change for a live run. The run has stored each range, so no torch loads."""
    folder = RunFolder.existing(run)
    settings = folder.read_origin()["settings"]
    ranges = {f"policy.{name}": ends for name, ends in settings.items()}
    changes: dict[str, object] = {}
    for key, value in read_overrides(overrides).items():
        if key not in ranges:
            hint = suggest(key.removeprefix("policy."), settings).replace("mean ", "mean policy.")
            raise BadInput(
                f"{key} is not a setting of this run.{hint} "
                f"Valid: {', '.join(ranges) or 'none'}. Other keys change on --resume."
            )
        try:
            number = None if value is None else dump_number(Range(*ranges[key]).read(value))
        except ValueError as error:
            raise BadInput(f"{key}={reprlib.repr(value)}: {error}.") from None
        changes[key.removeprefix("policy.")] = number
    if not changes:
        raise BadInput(f"Give key=value, for one of: {', '.join(ranges)}.")
    folder.requests.add(changes)
    return changes
