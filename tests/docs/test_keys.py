"""Tables headed Key, or a prefix of keys. A row's defaults are in the order of its keys."""

import importlib
import pkgutil
import re
from contextlib import suppress
from typing import NamedTuple

import pytest

import tiltyard
from tests.docs.commands import mentions, whole_lines
from tests.docs.manual import PAGES, ROWS, differences, inline, rows_under
from tests.docs.policies import POLICIES
from tiltyard.actors.text import TextCollectConfig
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.plugins import declared_table
from tiltyard.core.schedules import Schedule
from tiltyard.core.text_files import parse_yaml
from tiltyard.integrations.aws.plan import JobConfig
from tiltyard.monsters.game.env import GameEnvBase
from tiltyard.monsters.game.match import MatchConfig
from tiltyard.monsters.pipeline.generate import GenerateRun
from tiltyard.monsters.pipeline.planner_stages import CurateRun
from tiltyard.monsters.workloads.text import GameTaskConfig
from tiltyard.policies.lm.config import TextConfig
from tiltyard.workloads.control.config import ControlRun
from tiltyard.workloads.imitation.workload import ImitationRun
from tiltyard.workloads.text.config import TextRun

# A section that no run holds is written under its name, as `RedTeamConfig` is under `redteam.`.
OTHER_PREFIXES = {"Margins": "", "ServeConfig": "args.", "ModuleOptions": "policy.model_kwargs."}
# These are one key's value, a base of others, or part of a file.
NO_SECTIONS = {
    *("Schedule", "Target", "WrapperConfig", "GivenAdapter", "RulesUsed", "PolicyOrigin"),
    *("PolicyConfig", "RunConfig", "StageConfig", "GameConfig", "BaseEvalConfig", "JobConfig"),
    *("Part", "Instance", "JobArguments", "ChatServerConfig"),
}
PATTERNS = {"targets.SCORE": "targets", "collect.resources.*": "collect.resources"}
WORDS = object()  # a cell that is no value


class Entry(NamedTuple):
    default: object
    is_setting: bool


def value_in(cell):
    cell = cell.strip()
    if not re.fullmatch(r"`[^`]*`|[\d.,e-]*|\[.*\]|true|false", cell):
        return WORDS
    with suppress(BadInput):
        return parse_yaml(re.sub(r"`|(?<=\d),(?=\d{3})", "", cell), "the manual") if cell else None
    return cell.strip("`")


def documented():
    """By page and key. What follows a `;` in a default is a recipe's."""
    for row in ROWS:
        prefix = row.heading if row.heading.endswith(".") else ""
        if not (prefix or row.heading == "Key") or prefix.startswith("env.kwargs."):
            continue
        cells = re.split(r", (?![^\[{]*[\]}])", row.default.partition(";")[0])
        if len(cells) != len(row.names):
            cells = [row.default.partition(";")[0]] * len(row.names)
        for name, cell in zip(row.names, cells, strict=True):
            entry = Entry(value_in(cell), f"`{name}` *" in row.cells[0])
            yield (row.page, PATTERNS.get(name, prefix + name)), entry


def defaults(section, prefix=""):
    found = {}
    for name, field in section.model_fields.items():
        key = re.sub(r"^teachers\.(lore|planner|verifier)\.", "teachers.ROLE.", prefix)
        key, kind = key + (field.alias or name), field.annotation
        if isinstance(kind, type) and issubclass(kind, Section):
            found |= defaults(kind, f"{key}.")
        elif key != "env":  # optional in `curate`, and elsewhere a section
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            found[key] = as_written(default)
    return found


def as_written(value):
    if isinstance(value, Schedule):
        return value.model_dump(exclude_defaults=True)
    if value in ((), {}):
        return None
    return list(value) if isinstance(value, tuple) else value


def held_by(section):
    kinds = (field.annotation for field in section.model_fields.values())
    return [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)]


def plain_sections():
    for module in pkgutil.walk_packages(tiltyard.__path__, "tiltyard."):
        if module.name != "tiltyard.__main__":
            importlib.import_module(module.name)
    return [
        kind
        for kind in sorted([*Section.__subclasses__(), *JobConfig.__subclasses__()], key=repr)
        if kind.__module__.startswith("tiltyard.")
        and kind.__name__[0] != "_"
        and kind.__name__ not in NO_SECTIONS
    ]


def loose_sections():
    sections = plain_sections()
    holders = (ControlRun, TextRun, GenerateRun, CurateRun, TextCollectConfig, *sections)
    held = {kind for holder in (*holders, *held_by(ControlRun)) for kind in held_by(holder)}
    for section in (one for one in sections if one not in held):
        name = section.__name__
        yield section, OTHER_PREFIXES.get(name, f"{name.removesuffix('Config').lower()}.")


def scopes():
    """The pages that a reader takes before the general ones, the keys, and the settings."""
    for name, policy in POLICIES.items():
        is_text = issubclass(policy.config_type, TextConfig)
        pages = [f"algorithms/{name}.md", *["algorithms/rlvr.md"] * (name == "srl")]
        pages += ["algorithms/sac.md"] * (name == "td3")
        pages += ["algorithms/ppo.md"] * (name == "ppo-lagrangian")
        keys = defaults(TextRun if is_text else ImitationRun if name == "bc" else ControlRun)
        keys = {key: value for key, value in keys.items() if not key.startswith("policy.")}
        keys |= defaults(policy.config_type, "policy.")
        settings = {f"policy.{one}" for one in policy.settings()}
        yield name, ([*pages, *["language-models.md"] * is_text], keys, settings)
    yield "generate", (["monsters.md"], defaults(GenerateRun), ())
    yield "curate", ([], defaults(CurateRun), ())
    yield "a game's task", ([], defaults(GameTaskConfig, "task."), ())
    for section, prefix in loose_sections():
        yield section.__name__, ([], defaults(section, prefix), ())


DOCUMENTED, SCOPES = dict(documented()), dict(scopes())
GENERAL = [page for page in PAGES if not page.startswith(("algorithms/", "language-models"))]
KEYS = {key for _, keys, _ in SCOPES.values() for key in keys}


def place_of(key, pages):
    return next(((page, key) for page in pages + GENERAL if (page, key) in DOCUMENTED), None)


def faults(key, default, is_setting, entry):
    if entry is None:
        yield f"{key} is not in the manual"
        return
    if entry.default != default and (entry.default, default) != (WORDS, None):
        yield f"{key} is {default!r} by default"
    if entry.is_setting != is_setting:
        yield f"{key} should have a * only if it is a setting, and is_setting={is_setting}"


@pytest.mark.parametrize("scope", SCOPES)
def test_every_key_is_in_the_manual_with_its_default(scope):
    pages, keys, settings = SCOPES[scope]
    assert [
        fault
        for key, default in keys.items()
        for fault in faults(key, default, key in settings, DOCUMENTED.get(place_of(key, pages)))
    ] == []


def test_every_row_is_the_one_place_of_a_key():
    used = {place_of(key, pages) for pages, keys, _ in SCOPES.values() for key in keys}
    assert {
        (page, key)
        for page, key in DOCUMENTED.keys() - used
        if key not in declared_table("short_keys")
    } == set()


def test_a_games_arguments_are_the_same():
    listed = {name for row in rows_under("env.kwargs.") for name in row.names}
    assert (
        differences({*GameEnvBase.game_arguments, *MatchConfig._fields} - {"rules"}, listed) == []
    )


def is_known(key):
    key = re.sub(r"^stages\.\w+\.", "", key)
    key = re.sub(r"^teachers\.(lore|planner|verifier)\.", "teachers.ROLE.", key)
    return key in ("stages", *declared_table("short_keys")) or any(
        f"{key}.".startswith(f"{one}.") for one in KEYS
    )


@pytest.mark.parametrize("page", PAGES)
def test_command_lines_and_running_text_name_only_real_keys(page):
    given = [word for _, words in whole_lines(page) + mentions(page) for word in words]
    keys = [word.partition("=")[0] for word in given if re.match(r"[\w.]+=", word)]
    sections = "|".join({key.partition(".")[0] for key in KEYS if "." in key})
    for code in inline(page, "code_inline"):
        keys += re.findall(rf"^((?:{sections})\.[\w.]*\w)(?:=|$)", code.content)
    files = (".yaml", ".json", ".md", ".parquet", ".sqlite")
    assert [key for key in keys if not (is_known(key) or key.endswith(files))] == []
