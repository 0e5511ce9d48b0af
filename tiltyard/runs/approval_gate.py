"""The gate between a stored config and the programs that it names, and `tiltyard.approve`.

Whatever acts on a stored config passes it through `approved_config` first. Reading one to show
or compare it starts nothing, and needs no approval.
"""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeVar

from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import declared, declared_table
from tiltyard.core.references import is_registered_object
from tiltyard.runs import approvals
from tiltyard.runs.approvals import (
    KEPT,
    MODEL,
    MODULE,
    PYTHON_PATH,
    Program,
    programs_in,
    programs_in_origin,
)
from tiltyard.runs.checkpoints import DamagedCheckpoint
from tiltyard.runs.files import read_versioned
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import RLLIB_PREFIX, relocate_paths, was_submitted

VARIABLE = "TILTYARD_APPROVED"
SWEEP_FORMAT = 2  # This is the newest format of sweep.json.
_CODE_LENGTH = 20  # That is too many hex digits to find another program with the same code.
# Training and opening write these, and none is a program unless a command names it.
_DATA = re.compile(
    r".*\.(jsonl?|yaml|safetensors|html|partial|lock|heartbeat)|(.*/)?(__pycache__|tensorboard)/.*"
    r"|(.*/)?samples\.parquet"
)
_Config = TypeVar("_Config", bound=Mapping[str, Any])


@dataclass(frozen=True)
class Approval:
    """All the programs that a run, a sweep or another stored folder would start."""

    source: str
    programs: frozenset[Program]

    @property
    def code(self) -> str:
        """A short digest that stands for exactly these programs."""
        return approvals.digest_of(self.programs)[:_CODE_LENGTH]

    @property
    def command(self) -> str:
        """The command line that approves these programs."""
        return shlex.join(["tiltyard", "approve", self.source, "--code", self.code])

    def lines(self) -> list[str]:
        """Return the programs as lines of text, in a fixed order."""
        return [line for program in sorted(self.programs) for line in program.lines()]

    def to_json(self) -> dict[str, Any]:
        """Return what `tiltyard approve --json` and the studio show."""
        shown = {"programs": self.lines(), "code": self.code, "command": self.command}
        return {"source": self.source} | shown


class NotApproved(BadInput):
    """A stored run names a program that this user has neither trained with nor approved."""

    def __init__(self, approval: Approval) -> None:
        super().__init__(approval)
        self.approval = approval

    def __str__(self) -> str:
        approval = self.approval
        shown = "\n".join(f"  {line}" for line in approval.lines())
        return (
            f"{approval.source} names programs that you have not approved, and nothing was "
            f"started. Opening it may run or contact:\n\n{shown}\n\nIf you trust all of that, "
            f"approve it:\n\n  {approval.command}\n\nIn Python that is "
            f"tiltyard.approve({approval.source!r}, {approval.code!r}), and in a job or a "
            f"container {VARIABLE}={approval.code}."
        )


def approved_config(config: _Config, folder: RunFolder, replaced: Collection[str] = ()) -> _Config:
    """Return a config that was read from `folder`, or raise `NotApproved`.

    The user's own values take the place of the keys in `replaced`, so those start nothing.
    """
    # Opening a run never reads the RLlib checkpoint that it began from.
    read = {key: value for key, value in config.items() if not _is_imported(key, value)}
    needed = {program for program in programs_in(read) if program.key not in replaced}
    _require(_with_files(needed, folder), folder, replaced)
    return config


def require_approval(folder: RunFolder, given: Collection[str] = ()) -> None:
    """Raise `NotApproved` unless all that a resume with the keys `given` could start may do so."""
    _require(_stored_in(folder, checkpoints=False), folder, given)


def programs_of(run: str | os.PathLike[str]) -> Approval:
    """Return all that a run, a bundle, a sweep or a red team's folder would start."""
    folder = RunFolder(run) if _has_stored_keys(RunFolder(run)) else RunFolder.existing(run)
    return Approval(str(folder.location), frozenset(_stored_in(folder)))


def approve(run: str | os.PathLike[str], code: str | None = None) -> list[str]:
    """Let the programs that a run or a bundle names start, and return them as lines of text.

    With the `code` from a refusal, they are approved only if they are still those that it showed.
    """
    approval = programs_of(run)
    if code is not None and code.strip().lower() != approval.code:
        raise BadInput(
            f"The code {code} is not for what {approval.source} names, so nothing was approved. "
            "Open it again to see what it would start."
        )
    approvals.remember(approval.programs)
    return approval.lines()


def approve_own(folder: RunFolder) -> None:
    """Approve what this user's own job or sweep has written, perhaps on another machine."""
    approvals.remember(_stored_in(folder, checkpoints=False))


@contextmanager
def refusal_source(source: str | os.PathLike[str]) -> Iterator[None]:
    """Make a refusal name `source`, and not a passing copy of it or a folder within it."""
    try:
        yield
    except NotApproved as error:
        raise NotApproved(replace(error.approval, source=os.fspath(source))) from None


def _has_stored_keys(folder: RunFolder) -> bool:
    inner_runs = declared_table("inner_runs")
    names = ["config.yaml", *(f"{name}/config.yaml" for name in inner_runs.values())]
    names += [*inner_runs, "sweep.json", *declared_table("override_files")]
    return any(folder.fetch(name).is_file() for name in names)


def _require(needed: Iterable[Program], folder: RunFolder, replaced: Collection[str]) -> None:
    lacking = [program for program in needed if not approvals.is_approved(program)]
    if "env.id" not in replaced:
        lacking = [program for program in lacking if not _is_registered(program)]
    if all(_is_at_hand(program, folder) for program in lacking):
        return
    whole = Approval(str(folder.location), frozenset([*_stored_in(folder), *lacking]))
    if whole.code not in re.split(r"[\s,]+", os.environ.get(VARIABLE, "").lower()):
        raise NotApproved(whole)


def _stored_in(folder: RunFolder, *, checkpoints: bool = True, depth: int = 2) -> set[Program]:
    """Return a folder's programs. `depth` reaches a trial's stages, and ends a loop of links."""
    named, parts = set[Program](), list(declared_table("inner_runs").values())
    if folder.has_begun():
        named = programs_in(folder.read_config()) | programs_in_origin(folder.read_origin())
        for kind in ("best", "last") if checkpoints else ():
            with suppress(DamagedCheckpoint):  # Nothing will start from it.
                if checkpoint := folder.checkpoints.newest(kind):
                    named |= programs_in(checkpoint.config)
        imported = {item for item in named if _is_imported(item.key, json.loads(item.value))}
        if imported and folder.checkpoints.newest("last"):  # It will never read its start again.
            named -= imported
        parts = [*stages, *declared("side_runs")] if (stages := folder.stage_names()) else []
    elif (path := folder.fetch("sweep.json")).is_file():
        named = programs_in_sweep(relocate_paths(read_versioned(path, SWEEP_FORMAT)).get("sweep"))
        parts = [trial.name for trial in path.parent.glob("trial-*")]
    else:
        for name, field in declared_table("override_files").items():
            if (path := folder.fetch(name)).is_file():
                named |= programs_in_origin({"overrides": read_versioned(path, 1).get(field)})
    found = _with_files(named, folder)
    for name in parts if depth else ():
        if re.fullmatch(r"[\w-]+", str(name)) and (part := folder.stage(name)).has_begun():
            found |= _stored_in(part, checkpoints=checkpoints, depth=depth - 1)
    return found


def programs_in_sweep(sweep: Any) -> set[Program]:
    """Return what any trial names, or any further one could, from the values in sweep.json."""
    try:
        space = sweep["space"].items()
        drawn = [*sweep["trials"].values(), *({k: v} for k, axis in space for v in axis["values"])]
        origins = (sweep | {"overrides": sweep["overrides"] | values} for values in drawn)
        folders = programs_in({PYTHON_PATH: sweep[PYTHON_PATH]})
        return folders.union(programs_in_origin(sweep), *map(programs_in_origin, origins))
    except (LookupError, TypeError, AttributeError):
        raise BadInput("The sweep's sweep.json is damaged.") from None


def _is_imported(key: str, value: object) -> bool:
    return key == "init" and str(value).startswith(RLLIB_PREFIX)


def _with_files(programs: Iterable[Program], folder: RunFolder) -> set[Program]:
    """Note the code that lies in the run's folder, so that an approval lapses when it changes."""
    roots, marked = (_root_of(folder.path.resolve()), _root_of(folder.path).resolve()), set()
    for program in programs:
        inside = [
            path for path in _paths(program, folder) if any(_lies_in(path, root) for root in roots)
        ]
        marked.add(replace(program, files=_digest_of_code(roots[0], inside)) if inside else program)
    return marked


def _root_of(root: Path) -> Path:
    """Return the outermost folder of a stage's run, a bundle or a sweep."""
    for _ in range(2):
        outer = [mark for mark, name in declared_table("inner_runs").items() if name == root.name]
        marks = outer or ["run.json", "sweep.json"]
        root = root.parent if any((root.parent / name).is_file() for name in marks) else root
    return root


def _paths(program: Program, folder: RunFolder) -> list[Path]:
    """Return each word of a command, or a folder of code, as a path."""
    key, value = program.key.removeprefix("eval."), json.loads(program.value)
    if key == KEPT:
        return [folder.path / f"{value}.yaml"]
    if key not in (PYTHON_PATH, MODEL, *declared("commands"), *declared("recipe_keys")):
        return []
    words = list(map(str, value)) if isinstance(value, list) else [str(value)]
    if key in declared("commands") and isinstance(value, str):
        with suppress(ValueError):  # Such a command cannot start.
            words = [*shlex.split(value), value]
    plain = (word for word in words if word and "\0" not in word)
    return [Path(os.path.expanduser(folder.beside(word))).absolute() for word in plain]  # noqa: PTH111


def _lies_in(path: Path, root: Path) -> bool:
    """A module may also lie within an archive there, and a link may lead into it or out."""
    real_paths = (Path(os.path.realpath(real)) for real in (path, path.parent))
    exists = os.path.exists(path) or any(map(os.path.isfile, path.parents))  # noqa: PTH110
    return exists and any(real.is_relative_to(root) for real in real_paths)


def _digest_of_code(root: Path, named: Iterable[Path]) -> str:
    """A program may load any file beside it, so all count that are not the run's own data."""
    files = {path for path in root.rglob("*") if not _DATA.fullmatch(str(path.relative_to(root)))}
    digest = hashlib.sha256()
    for path in filter(Path.is_file, [*sorted(files), *named]):
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def _is_registered(program: Program) -> bool:
    """Return whether it is the module of an id that this process has, and so is not imported."""
    if program.key != MODULE:
        return False
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    pairs = (argument.partition("=") for argument in program.arguments)
    specs = [registry.get(value.strip('"')) for key, _, value in pairs if key.lower() == "env.id"]
    return bool(specs) and all(
        spec and not str(spec.entry_point).startswith("gymnasium.") for spec in specs
    )


def _is_at_hand(program: Program, folder: RunFolder) -> bool:
    """Return whether the user's own program or job has brought this code with it."""
    if program.files:
        return False
    value = json.loads(program.value)
    if program.key == PYTHON_PATH:
        return value in sys.path or was_submitted(value)
    if program.key in declared("commands"):
        first = _paths(program, folder)[:1]
        return any(was_submitted(path) and os.access(path, os.X_OK) for path in first)
    return bool(program.modules) and all(_is_own(module, folder) for module in program.modules)


def _is_own(reference: str, folder: RunFolder) -> bool:
    if is_registered_object(reference) or " (object " in reference:  # No import finds the latter.
        return True
    parts = reference.partition(":")[0].split(".")
    if parts[0] in sys.stdlib_module_names or not all(map(str.isidentifier, parts)):
        return False
    stored = folder.read_config().get(PYTHON_PATH) if folder.has_begun() else None
    file = _first_file_of(parts, [*map(str, stored or ()), *sys.path])
    return bool(
        file and was_submitted(file) and not _lies_in(file, _root_of(folder.path.resolve()))
    )


def _first_file_of(module: list[str], folders: list[str]) -> Path | None:
    """Return the first file that importing a module would run. Its package may have none."""
    spec = PathFinder.find_spec(module[0], folders) if module else None
    if spec is None or spec.origin:
        return Path(str(spec.origin)) if spec else None
    return _first_file_of(module[1:], list(spec.submodule_search_locations or ()))
