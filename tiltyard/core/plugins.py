"""The workloads' manifests, through which a lower layer reaches an upper one without importing it.

Each workload's folder has a `workload.toml`, whose fields are those of `Manifest`. It names classes
as `module:name`, so that a run imports only the workload that it uses.
"""

import pkgutil
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]

# To register a workload, add its folder. One that claims runs goes before those that it extends.
WORKLOAD_FOLDERS = [
    _PACKAGE / "monsters",
    _PACKAGE / "workloads/text",
    _PACKAGE / "workloads/imitation",
    _PACKAGE / "workloads/control",
]


@dataclass(frozen=True)
class Manifest:
    """What one workload adds to Tiltyard. Only `workloads` is required.

    `monsters/workload.toml` has an example of nearly every field.
    """

    # A policy's config asks for a workload by name, and this table gives that name's class.
    workloads: Mapping[str, str]
    policies: Mapping[str, str] = field(default_factory=dict)  # by `policy.name`
    environments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by Gymnasium id
    pipeline: str | None = None  # This function makes the `Pipeline` of a recipe with stages.
    artefacts: str | None = None  # This function finds the `Artefact` at a path.
    red_team: str | None = None  # This config class validates the keys of `find_exploits`.
    outline: str | None = None  # This class reads a checkpoint's `Spaces.outline`.

    # It takes a run from the workloads after it if the value of one of these keys matches. Where
    # manifests give one name to different policies, the first that claims the run has that name.
    claims: Mapping[str, str] = field(default_factory=dict)
    stages: Sequence[str] = ()  # Stages with these names are its own, and train no policy.

    # These say how its keys are read. A key that ends in a dot stands for the items of a list.
    groups: Sequence[str] = ()  # The entries of these merge one by one with a base recipe's.
    paths: Sequence[str] = ()  # These name a file or a folder.
    not_paths: Mapping[str, str] = field(default_factory=dict)  # A value that matches is no path.
    # A value that matches is a name, unless there is such a folder.
    names: Mapping[str, str] = field(default_factory=dict)
    models: Sequence[str] = ()  # These name a model's folder, or else a model on the Hub.
    runs: Sequence[str] = ()  # These name another run.
    texts: Sequence[str] = ()  # A command line's value for these is taken as typed, not as YAML.
    objects: Sequence[str] = ()  # In Python, these take a class or a function.
    flags: Sequence[str] = ()  # These arguments of an environment or a model are booleans.
    commands: Sequence[str] = ()  # These arguments name a program.
    short_keys: Mapping[str, str] = field(default_factory=dict)  # Each stands for a longer key.
    stage_inputs: Sequence[str] = ()  # These may name a file of an earlier stage.
    kept_files: Mapping[str, str] = field(default_factory=dict)  # A run copies these, by this name.
    run_files: Sequence[str] = ()  # These match the other files that its runs write.
    # A run that was stored before its policy had one of these keys was trained with that value.
    former_defaults: Mapping[str, Any] = field(default_factory=dict)
    # Run folders of format 1 store these sections with these keys, whatever their environment.
    unused_sections: Mapping[str, Sequence[str]] = field(default_factory=dict)

    # These tell the approval gate what a stored run could start, as `commands` and `objects` do.
    harmless: Sequence[str] = ()  # These `module:name`s run nothing that their arguments name.
    imported: Sequence[str] = ()  # A key that matches is imported if its value has a colon.
    never_run: Sequence[str] = ()  # Nothing below a key that matches is a program.
    ports: Sequence[str] = ()  # These open a port.
    recipe_keys: Sequence[str] = ()  # These name another recipe to train.
    # The program that each key names is given the listed keys as its arguments.
    program_arguments: Mapping[str, Sequence[str]] = field(default_factory=dict)
    kept_arguments: Sequence[str] = ()  # These `env.kwargs.*` name a data file that a run copies.
    side_runs: Sequence[str] = ()  # Runs in folders with these names lie beside the stages.
    # A folder that has this file has a run in that sub-folder.
    inner_runs: Mapping[str, str] = field(default_factory=dict)
    # This JSON file stores overrides in that field.
    override_files: Mapping[str, str] = field(default_factory=dict)

    alerts: Mapping[str, str] = field(default_factory=dict)  # A run warns if this metric is over 0.
    best_when_low: Sequence[str] = ()  # A sweep ranks the lowest value of these metrics first.
    not_compared: Sequence[str] = ()  # `compare` skips these, which do not affect learning.
    channels: Mapping[str, str] = field(default_factory=dict)  # A SageMaker channel sets that key.
    job_warnings: Mapping[str, str] = field(default_factory=dict)  # An AWS plan warns of each key.

    def claims_run(self, values: Mapping[str, Any]) -> bool:
        """Return whether one of the nested `values` makes the run this workload's."""
        for key, pattern in self.claims.items():
            value: Any = values
            for name in key.split("."):
                value = value.get(name) if isinstance(value, Mapping) else None
            if value is not None and re.search(pattern, str(value)):
                return True
        return False


def manifests() -> list[Manifest]:
    """Return the manifest of each registered workload, in order."""
    return [_read_manifest(folder) for folder in WORKLOAD_FOLDERS]


def declared(name: str) -> tuple[str, ...]:
    """Return all that the manifests list under the field `name`."""
    return tuple(item for manifest in manifests() for item in getattr(manifest, name))


def declared_table(name: str) -> dict[str, Any]:
    """Return the manifests' tables under the field `name`, joined into one."""
    tables = (getattr(manifest, name) for manifest in reversed(manifests()))
    return {key: value for table in tables for key, value in table.items()}


def load_plugin(reference: str) -> Any:
    """Import and return the class or function that `module:name` names."""
    return pkgutil.resolve_name(reference)


@cache
def _read_manifest(folder: Path) -> Manifest:
    return Manifest(**tomllib.loads((folder / "workload.toml").read_text("utf-8")))
