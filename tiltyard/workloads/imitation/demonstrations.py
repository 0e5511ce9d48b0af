"""From the key `demonstrations` to its source, and to the environment that the source names."""

import re
from pathlib import Path
from typing import Any

from tiltyard.core import seeds, start_up
from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import declared_table
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.approvals import is_approved, programs_in
from tiltyard.runs.files import ScratchFolder
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import is_url
from tiltyard.runs.store import local_copy
from tiltyard.workloads.base import EvaluateOptions, StoredRun, build_workload
from tiltyard.workloads.control.config import ENVIRONMENT_KEYS, ControlRun, environment_keys
from tiltyard.workloads.imitation.minari_data import MinariSource, data_folder, local_data_set
from tiltyard.workloads.imitation.parquet import ParquetSource
from tiltyard.workloads.imitation.source import Source, printable


def open_demonstrations(name: str) -> "Source | Teacher":
    """Return the Parquet file, the Minari data set or the run that `demonstrations` names."""
    return start_up.cached_in_scope(("demonstrations", name), lambda: _open(name))


def _open(name: str) -> "Source | Teacher":
    if is_url(name):
        is_file = name.partition("?")[0].lower().endswith(".parquet")
        return ParquetSource(local_copy(name), name) if is_file else Teacher(name)
    if re.fullmatch(declared_table("names")["demonstrations"], name):
        if not (folder := data_folder(local_data_set(name))):
            raise BadInput(
                f"demonstrations={name} is no folder here, and no Minari data set in "
                f"{local_data_set('')}. To fetch it from Minari, run: minari download {name}"
            )
        return MinariSource(folder, name)
    if (path := Path(name)).is_file():
        return ParquetSource(path, name)
    if folder := data_folder(path):
        return MinariSource(folder, name)
    if not RunFolder(name).has_begun():
        raise BadInput(
            f"demonstrations={name} {'is no' if path.exists() else 'does not exist. Give a'} "
            "Parquet file, Minari data set or run."
        )
    return Teacher(name)


class Teacher:
    """A run whose best weights give the demonstrations."""

    def __init__(self, name: str) -> None:
        self._name, folder = name, RunFolder.existing(name)
        if not ("policy" in (stored := folder.read_config()) and ControlRun.has_model_of(stored)):
            raise BadInput(
                f"demonstrations={name} is no run of a policy that plays an environment."
            )
        self._saved = folder.checkpoints.choose("best")
        self._config = approved_config(self._saved.config, folder)
        self.keys = environment_keys(self._config)

    def play(self, config: ControlRun, episodes: int) -> Source:
        """Record it in the environment of `config`, on other seeds than that run's evaluation."""
        start_up.report(f"Recording {episodes:,} episodes of {self._name}")
        own = config.to_values()
        theirs = self._config["eval"]
        games = {key: theirs[key] for key in ("opponent", "opening") if key in theirs}
        values = self._config | {
            "seed": int(seeds.generator(config.seed, "demonstrations").integers(2**62)),
            "env": own["env"],
            "eval": games | {"episodes": episodes, "max_steps": config.eval.max_steps},
        }
        scratch, run = ScratchFolder(), StoredRun(self._name, self._saved, {})
        options = EvaluateOptions(record=scratch.path / "teacher.parquet")
        score = build_workload(values).evaluate(run, options)
        return TeacherRecording(scratch, self._name, score.mean_return)


class TeacherRecording(ParquetSource):
    """A teacher's episodes, in a file that lasts as long as this object."""

    def __init__(self, scratch: ScratchFolder, name: str, mean_return: float) -> None:
        super().__init__(scratch.path / "teacher.parquet", name)
        self._scratch, self.mean_return = scratch, mean_return


def default_environment(name: str, env_id: object) -> dict[str, Any]:
    """Return the keys of the environment that the demonstrations name, unless the run has another.

    A file is somebody else's, so any code that it names must be the user's own choice.
    """
    source = open_demonstrations(name)
    keys = {key: value for key, value in source.keys.items() if key in ENVIRONMENT_KEYS}
    if env_id and env_id != keys.get("env.id"):
        return {}
    if not keys.get("env.id"):
        raise BadInput(f"{name} does not say which environment it is of. Give env.id=...")
    unknown = sorted(program for program in programs_in(keys) if not is_approved(program))
    if isinstance(source, Teacher) or not unknown:  # A run has been through the gate.
        return keys
    if env_id:
        return {}
    shown = "".join(f"\n  {line}" for program in unknown for line in program.lines())
    raise BadInput(
        f"The environment of {name}, {printable(keys['env.id'])}, names code that you have not "
        f"trained with, and nothing was started:\n{shown}\n\nGive the environment yourself: "
        "env.id, with any env.kwargs, env.wrappers and env.module."
    )
