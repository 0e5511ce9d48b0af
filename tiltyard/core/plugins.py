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
    _PACKAGE / "workloads/control",
]


@dataclass(frozen=True)
class Manifest:
    """What one workload adds to Tiltyard."""

    # These name its classes.
    workloads: Mapping[str, str]  # by the `workload` of the policy's config
    policies: Mapping[str, str] = field(default_factory=dict)  # by `policy.name`
    environments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by Gymnasium id
    pipeline: str | None = None  # makes the `Pipeline` of a recipe with stages
    artefacts: str | None = None  # finds the `Artefact` at a path
    red_team: str | None = None  # validates the keys of `Workload.find_exploits`
    outline: str | None = None  # reads a stored `Spaces.outline`

    # These say which runs it takes from the workloads after it.
    claims: Mapping[str, str] = field(default_factory=dict)  # a pattern for each key's value
    stages: Sequence[str] = ()  # the names of its stages that train no policy

    # These say how its keys are read. A name that ends in a dot stands for the items of a list.
    groups: Sequence[str] = ()  # whose entries merge one by one with those of a recipe below
    paths: Sequence[str] = ()  # that name a file or a folder
    not_paths: Mapping[str, str] = field(default_factory=dict)  # a pattern for the exceptions
    models: Sequence[str] = ()  # that name a model's folder, or else a model on the Hub
    texts: Sequence[str] = ()  # that are taken as typed on a command line, and not as YAML
    objects: Sequence[str] = ()  # that take a class or a function in Python
    flags: Sequence[str] = ()  # among the arguments of its environments and models
    commands: Sequence[str] = ()  # likewise, the arguments that name a program
    short_keys: Mapping[str, str] = field(default_factory=dict)
    stage_inputs: Sequence[str] = ()  # that may name a file of an earlier stage
    kept_files: Mapping[str, str] = field(default_factory=dict)  # the name of a run's own copy
    # Runs of format 1 store these sections with these keys, whatever their environment.
    unused_sections: Mapping[str, Sequence[str]] = field(default_factory=dict)

    # These tell the approval gate what a stored run of it could start.
    # It also reads `commands` and `objects`.
    harmless: Sequence[str] = ()  # further `module:name`s that run nothing their arguments name
    imported: Sequence[str] = ()  # patterns of other keys that are imported if they have a colon
    never_run: Sequence[str] = ()  # patterns of keys under which nothing is a program
    recipe_keys: Sequence[str] = ()  # that name another recipe to train
    program_arguments: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by its key
    kept_arguments: Sequence[str] = ()  # the `env.kwargs.*` that name a data file that a run keeps
    side_runs: Sequence[str] = ()  # folders of runs that lie beside the stages
    inner_runs: Mapping[str, str] = field(default_factory=dict)  # a run's folder, by its marker
    override_files: Mapping[str, str] = field(default_factory=dict)  # the field of stored keys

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
