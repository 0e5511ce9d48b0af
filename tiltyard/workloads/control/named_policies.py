"""A run's named policies in its checkpoints, and one of them as a checkpoint of its own.

A lone learning policy is stored like that of any other run. Every other has `NAME/` before the
names of its weights. Frozen policies are stored too, so that a run never needs another's folder.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import StrictBool

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import named_part
from tiltyard.core.references import extend_import_path
from tiltyard.loop.config import import_path_of
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.base import InitRun

FORMAT = 1
MAIN = "main"  # This policy plays the agents that `agents` does not name.
LINEUP_KEYS = ("agents", "policies", "init_policy", "self_play")


class PolicyOrigin(Section):
    """The keys of `policies.NAME` beside those of `policy`."""

    frozen: StrictBool = False
    init: str | None = None
    init_policy: str | None = None


ORIGIN_KEYS = tuple(PolicyOrigin.key_names())


def stored_policies(saved: Checkpoint) -> dict[str, dict[str, Any]]:
    """Return each policy's `spaces`, its `agents`, and whether it `learns`."""
    if (stored := saved.spaces.get("policies")) is None:
        return {MAIN: {"spaces": saved.spaces, "agents": [], "learns": True}}
    if stored["format"] > FORMAT:
        raise BadInput("A newer Tiltyard stored this run's policies. Upgrade to open it.")
    return dict(stored["named"])


def with_policies(spaces: Mapping[str, Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's spaces with what `stored_policies` reads."""
    return {**spaces, "policies": {"format": FORMAT, "named": dict(named)}}


def learner_names(saved: Checkpoint) -> list[str]:
    """Return the names of the policies that the run trained."""
    return [name for name, stored in stored_policies(saved).items() if stored["learns"]]


def own_keys(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `policies.NAME` that stand in for those of `policy`."""
    return {key: value for key, value in entry.items() if key not in ORIGIN_KEYS}


def choose_policy(
    saved: Checkpoint, name: str | None, source: str, remedy: str, agent: str | None = None
) -> str:
    """Return the named policy, or the only learner if it suits `agent`, or else its player."""
    named, learners = stored_policies(saved), learner_names(saved)
    if name is not None:
        if name.lower() not in named:
            raise unknown_name(f"policy of {source}:", name, named)
        return name.lower()
    played = [each for each in (*learners, *named) if agent in named[each]["agents"]]
    if len(learners) == 1 and not (played and _have_other_spaces(named, learners[0], played[0])):
        return learners[0]
    if not played:
        raise BadInput(f"{source} trained the policies {', '.join(learners)}. Name one: {remedy}.")
    return played[0]


def _have_other_spaces(named: Mapping[str, Any], one: str, other: str) -> bool:
    ours, theirs = named[one]["spaces"], named[other]["spaces"]
    return any(ours[kind] != theirs[kind] for kind in ("observation", "action"))


def select_policy(saved: Checkpoint, name: str) -> Checkpoint:
    """Return the checkpoint as if its run had trained this policy alone."""
    if "policies" not in saved.spaces:
        return saved
    named, entry = stored_policies(saved), saved.config.get("policies", {}).get(name, {})
    weights = named_part(name, saved.weights)
    if learner_names(saved) == [name]:
        others = tuple(f"{other}/" for other in named)
        weights = {key: array for key, array in saved.weights.items() if not key.startswith(others)}
    config = {key: value for key, value in saved.config.items() if key not in LINEUP_KEYS}
    # A frozen policy may have another algorithm, so it stores every key itself.
    config["policy"] = (config["policy"] if named[name]["learns"] else {}) | own_keys(entry)
    return replace(saved, config=config, spaces=named[name]["spaces"], weights=weights)


def select_start(start: Checkpoint, name: str | None, source: str) -> Checkpoint:
    """Return the policy of `init` that a run with one policy starts from."""
    return select_policy(start, choose_policy(start, name, source, "init_policy=NAME"))


def select_init(init: InitRun, name: Any) -> InitRun:
    """Return `init` with the keys of the policy that `select_start` will take from it."""
    if not (init.folder and init.config.get("policies")):
        return init
    start = init.folder.checkpoints.choose("best")
    approve_models(start, init.folder)
    config = select_start(start, name and str(name), init.name).config
    inherit_approval({"policy": config["policy"]})
    return replace(init, config=config)


def approve_models(saved: Checkpoint, folder: RunFolder) -> None:
    """Refuse another run whose models have not been approved, and let this one find their code."""
    taken = ("python_path", "policy", "policies")
    approved_config({key: saved.config[key] for key in taken if key in saved.config}, folder)
    extend_import_path(import_path_of(saved.config))


def inherit_approval(keys: Mapping[str, Any]) -> None:
    """Approve models that `approve_models` has passed, under the keys that now name them."""
    approvals.remember(approvals.programs_in(keys))
