"""The programs that a stored config would start, and those that this user has approved.

A program is a command, a module, a folder of code, a remote address or a port to open. Each
workload's manifest adds its own keys, so this imports nothing that a run names. Approvals are kept
outside any run.
"""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from tiltyard.core.machine import config_folder
from tiltyard.core.plugins import declared, declared_table
from tiltyard.runs.paths import without_job_folder, without_passwords

PYTHON_PATH, MODULE, MODEL, KEPT = "python_path", "env.module", "policy.model", "env.files"
_WRAPPERS = "env.wrappers"
_EVAL_ENV = "eval.env."
_WHOLE_VALUES = (_WRAPPERS, f"eval.{_WRAPPERS}", "task.reward")
_Pairs = list[tuple[str, Any]]  # A damaged or hostile file may give one dotted key twice.

# These run nothing that their arguments name. Much else in these packages would, and any module
# also offers whatever it has imported, so a package's name alone proves nothing.
_HARMLESS_LIBRARIES = re.compile(
    r"gymnasium\.(envs\.[a-z0-9_.]+:\w+Env|wrappers(\.[a-z_]+)*[.:][A-Z]\w+)"
    r"|pettingzoo\.classic\.[a-z_]+_v\d+:(raw_|parallel_)?env"
    r"|ale_py(\.(env|vector_env)|:ALE/[\w-]+)?"
    r"|ray\.rllib\.algorithms\.ppo\.[a-z_.]+:(DefaultPPOTorchRLModule|PPOCatalog)"
)
_REFERENCE = re.compile(r"[^\W\d][\w.]*:[\w<].*", re.DOTALL)
_ADDRESS = re.compile(r"\s*[A-Za-z][\w+.-]*://.*", re.DOTALL)
# Any text with a colon under these keys is imported or unpickled. Under others, its form decides.
_IMPORTED = ("init", "callbacks", r"env\.id", r"policy\.(name|model|model_kwargs\.catalog_class)")
_NEVER_RUN = ("stages", "aws", "targets", "learner")
# transformers takes others that unpickle, or that fetch code from the Hub.
_PLAIN_MODEL_OPTIONS = re.compile(
    r"(revision|subfolder|cache_dir|local_files_only|(torch_)?dtype)=.*"
    r"|trust_remote_code=False|attn_implementation=\w+"
)
_ARGUMENTS = {
    "env.id": ("env.kwargs",),
    MODULE: ("env.id", "env.kwargs"),
    MODEL: ("policy.model_kwargs",),
}

# These approvals came from the driver of this process, or could not be written down.
_in_this_process: set[str] = set()


@dataclass(frozen=True, order=True)
class Program:
    """One thing that would be started, imported or contacted. Its values are JSON text."""

    key: str
    value: str
    arguments: tuple[str, ...] = ()  # Each is KEY=VALUE.
    files: str = ""  # a digest of its code, where that is kept in the run's own folder
    modules: tuple[str, ...] = field(default=(), compare=False)

    def lines(self) -> list[str]:
        """Return its full description in ASCII, so that no character can hide another."""
        kept = [f"which is kept in the run's folder (digest {self.files})"] if self.files else []
        more = [*(f"with {argument}" for argument in self.arguments), *kept]
        return [f"{_escaped(self.key)}={self.value}", *(f"  {line}" for line in more)]


def programs_in(config: Mapping[str, Any]) -> set[Program]:
    """Return what a config names. Its keys may be nested or dotted."""
    return set(_programs(list(_pairs(config))))


def programs_in_origin(origin: Mapping[str, Any]) -> set[Program]:
    """Return what the recipe and overrides of a run.json name, in any stage.

    A resume may take a layer away, and so uncover a value in the layer below it.
    """
    recipe, keys, programs = _mapping(origin.get("recipe")), dict[str, Any](), set[Program]()
    for layer in (recipe.get("shipped"), recipe.get("own"), origin.get("overrides")):
        keys |= _mapping(layer)
        shared = list(_pairs(keys))
        stages: dict[str, _Pairs] = {}
        for key, value in shared:
            if stage := re.fullmatch(r"stages\.([^.]+)\.(.+)", key, re.IGNORECASE | re.DOTALL):
                stages.setdefault(stage[1], []).extend(_pairs({stage[2]: value}))
        for stage_pairs in ([], *stages.values()):
            inherited = [pair for pair in shared if pair[0] not in dict(stage_pairs)]
            programs.update(_programs(stage_pairs + inherited))
    return programs


def harmless_references() -> set[str]:
    """Return Tiltyard's own classes and functions that a run may name without approval."""
    environments = declared_table("environments").values()
    entry_points = (spec[key] for spec in environments for key in spec if "entry_point" in key)
    return {*declared("harmless"), *declared_table("policies").values(), *entry_points}


def _is_harmless(text: str) -> bool:
    return text in harmless_references() or bool(_HARMLESS_LIBRARIES.fullmatch(text))


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _pairs(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        key = f"{prefix}{str(name).strip()}"
        if isinstance(value, Mapping) and key.lower() not in _WHOLE_VALUES:
            yield from _pairs(value, f"{key}.")
        elif key.lower().startswith("task.reward."):  # The function's name is the key.
            yield "task.reward", key[len("task.reward.") :]
        else:
            yield key, without_passwords(value)


def _programs(pairs: _Pairs) -> Iterator[Program]:
    """`eval.env` is laid over `env`, so it may give new arguments to a program that `env` names."""
    yield from _plain_programs([pair for pair in pairs if not _is_for_evaluation(pair[0])])
    own = [
        (key[len("eval.") :], value)
        for key, value in pairs
        if _is_for_evaluation(key) and (value is not None or key.count(".") > 2)
    ]
    if not own:
        return
    given = {key for key, _ in own}
    inherited = [pair for pair in pairs if pair[0].lower().startswith("env.")]
    merged = own + [pair for pair in inherited if pair[0] not in given]
    own_keys = {key.lower() for key in given}
    for program in _plain_programs(merged):
        is_own = program.key.lower() in own_keys
        yield replace(program, key=f"eval.{program.key}") if is_own else program


def _is_for_evaluation(key: str) -> bool:
    return key.lower().startswith(_EVAL_ENV)


def _plain_programs(pairs: _Pairs) -> Iterator[Program]:
    data_files = declared("kept_arguments")
    commands_and_ports = declared("commands") + declared("ports")
    never_run = re.compile(rf"({'|'.join(_NEVER_RUN + declared('never_run'))})(\..*)?")
    for written, value in pairs:
        if (key := written.lower()).startswith(KEPT):
            # The run's own NAME.yaml becomes env.kwargs.NAME, even where that is the command.
            names = [written[len(KEPT) + 1 :]] if key != KEPT else _texts(value)
            yield from (Program(KEPT, _json(name)) for name in names if name not in data_files)
        elif value in (None, "") or never_run.fullmatch(key):
            continue
        elif key in declared("recipe_keys"):
            # A file may name anything. A bare name is a shipped recipe's.
            files = (entry for entry in _texts(value) if re.search("[./~]", entry))
            yield from (Program(key, _json(file)) for file in files)
        elif key.startswith(_WRAPPERS):
            for entry in value if isinstance(value, list | tuple) else [value]:
                texts = _texts([written[len(_WRAPPERS) :], entry])
                if names := [text for text in texts if _is_dotted_name(text)]:
                    yield Program(written, _json(entry), modules=tuple(names))
        elif key == "track":  # A resume would send the run to the user's own account.
            yield from (Program(key, _json(name.lower())) for name in _texts(value))
        elif key == PYTHON_PATH:
            yield from (Program(key, _json(folder)) for folder in _texts(value))
        elif key in commands_and_ports or (key == MODEL and _may_load_code(value, pairs)):
            yield Program(key, _json(value), _arguments(key, pairs))
        else:
            for text in (text for text in _texts(value) if _is_program(key, text)):
                modules = () if _ADDRESS.fullmatch(text) else (text,)
                yield Program(key, _json(text), _arguments(key, pairs), modules=modules)


def _is_dotted_name(text: str) -> bool:
    return ("." in text or ":" in text) and not _is_harmless(text)


def _is_program(key: str, text: str) -> bool:
    if _is_harmless(text):
        return False
    if key == MODULE or _ADDRESS.fullmatch(text) or _REFERENCE.fullmatch(text):
        return True
    patterns = (*_IMPORTED, *declared("imported"), *map(re.escape, declared("objects")))
    is_imported = any(re.fullmatch(pattern, key) for pattern in patterns)
    return is_imported and ":" in text and not text.startswith("/")


def _may_load_code(model: object, pairs: _Pairs) -> bool:
    """Return whether a model's name or folder comes with options that could run its code."""
    given = _below(_ARGUMENTS[MODEL], pairs)
    options = (f"{key.removeprefix('policy.model_kwargs.')}={value}" for key, value in given)
    is_pretrained = ":" not in str(model) or str(model).startswith("/")
    is_plain = str(model).lower() == "lstm" or all(map(_PLAIN_MODEL_OPTIONS.fullmatch, options))
    return is_pretrained and not is_plain


def _arguments(key: str, pairs: _Pairs) -> tuple[str, ...]:
    groups = tuple((declared_table("program_arguments") | _ARGUMENTS).get(key, ()))
    if key.endswith(".url"):  # A server is sent the secret in the variable that this key names.
        groups = (f"{key[:-3]}key_variable",)
    if key.startswith("policies.") and key.endswith(".model"):
        groups = (f"{key}_kwargs",)
    given = _below(groups, pairs)
    return tuple(sorted({f"{_escaped(name)}={_json(value)}" for name, value in given}))


def _below(groups: tuple[str, ...], pairs: _Pairs) -> Iterable[tuple[str, Any]]:
    return (
        (key, value) for key, value in pairs if key.lower().startswith(groups) and value is not None
    )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.items() if isinstance(value, Mapping) else value:
            yield from _texts(part)


def _json(value: object) -> str:
    return json.dumps(value, default=str)


def _escaped(key: str) -> str:
    return _json(key)[1:-1]


def approvals_folder() -> Path:
    """Return the folder that has a file for each approved program, named by its digest."""
    return config_folder() / "approved"


def digest_of(programs: Iterable[Program]) -> str:
    """Return a digest of the programs that is the same in any order, and in any job."""
    texts = sorted(without_job_folder("\n".join(program.lines())) for program in programs)
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def is_approved(program: Program) -> bool:
    """Return whether this user has trained with a program or approved it."""
    digest = digest_of([program])
    return digest in _in_this_process or os.path.isfile(approvals_folder() / digest)  # noqa: PTH113


def remember(programs: Iterable[Program]) -> None:
    """Approve programs. With no home to write to, the approval lasts as long as this process."""
    folder = approvals_folder()
    for program in filterfalse(is_approved, programs):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / digest_of([program])).write_text("\n".join(program.lines()) + "\n")
        except OSError as error:
            _in_this_process.add(digest_of([program]))
            warnings.warn(
                f"Cannot write to {folder}: {error.strerror}. This run's code is approved only "
                "until this program ends. XDG_CONFIG_HOME chooses another folder.",
                stacklevel=1,
            )


def forget(programs: Iterable[Program]) -> None:
    """Withdraw the approval of programs."""
    for digest in (digest_of([program]) for program in programs):
        _in_this_process.discard(digest)
        (approvals_folder() / digest).unlink(missing_ok=True)


def approved_digests() -> frozenset[str]:
    """Return all approvals, for `adopt` in a process that works for this one on another node."""
    return frozenset(_in_this_process | {path.name for path in approvals_folder().glob("*")})


def adopt(digests: Iterable[str]) -> None:
    """Accept another process's approvals for as long as this one lives."""
    _in_this_process.update(digests)
