"""From the keys `agents`, `policies` and `eval.opponent` to the player in each seat of a game."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

import torch

from tiltyard.actors.multi_agent.players import RANDOM, Lineup, PlayerSpec, script_parameters
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.references import is_reference, resolve
from tiltyard.core.spaces import Spaces
from tiltyard.envs.probe import Environment
from tiltyard.policies.base import PolicyConfig
from tiltyard.policies.blueprint import Blueprint, check_weights, read_weights
from tiltyard.policies.registry import is_policy, read_policy_config, stored_name
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.control import rllib
from tiltyard.workloads.control.clone_start import is_clone, take_over
from tiltyard.workloads.control.config import MODEL_KEYS, POLICY_NAME, ControlRun
from tiltyard.workloads.control.named_policies import (
    MAIN,
    ORIGIN_KEYS,
    approve_models,
    choose_policy,
    inherit_approval,
    learner_names,
    own_keys,
    select_policy,
    stored_policies,
)
from tiltyard.workloads.control.plan import as_trained


class LineupReader:
    """Finds each player that a config names, with the weights that it starts from.

    `start` is the checkpoint of `init`, or with `is_own` that of this run itself.
    """

    def __init__(
        self,
        config: ControlRun,
        environment: Environment,
        start: Checkpoint | None,
        source: str,
        *,
        is_own: bool,
        read_anew: Collection[str] = (),
    ) -> None:
        assert environment.seats
        self._config, self._environment, self._seats = config, environment, environment.seats
        self._start, self._source = start, source
        self._own = start if is_own else None
        self.entries: dict[str, dict[str, Any]] = dict(config.policies)
        self._outdated = {
            name for name in self.entries if self.entries[name].get("init") in read_anew
        }
        self.starts: dict[str, tuple[Checkpoint | None, str]] = {}  # of the learning policies
        self.policies: dict[str, PlayerSpec] = {}  # every one that has a network
        self.agents: dict[str, list[str]] = {}  # that each of those plays
        self._others: dict[tuple[str, int], PlayerSpec] = {}
        self._script_names: dict[str, str] = {}
        self._runs: dict[str, Checkpoint] = {}
        self._values = self._assigned()
        self.seats = tuple(self._player(value, seat) for seat, value in enumerate(self._values))
        if not self.starts:
            raise BadInput("No agent is left to a policy that learns. Give one in agents.")

    def lineup(self, opponents: Iterable[str] = (), only: str | None = None) -> Lineup:
        """Return the seats and their sides, with `only` that policy's sides if it is given."""
        sides = self._sides(only)
        open_seats = [i for i in range(len(self.seats)) if any(i not in side for side in sides)]
        found = {}
        for value in opponents:
            if not open_seats:
                raise BadInput(f"eval.opponent={value} has no seat: all agents are on one side.")
            self._refuse_learner_as_opponent(value)
            players = {seat: self._player(value, seat) for seat in open_seats}
            found[players[open_seats[0]].name] = players
        return Lineup(self.seats, sides, found)

    def refuse_unused(self) -> None:
        """Refuse a policy that plays nowhere, since its name is probably misspelt."""
        for name in (name for name in self.entries if name not in self.policies):
            raise BadInput(
                f"policies.{name} plays no agent.{suggest(name, self.policies)} "
                f"Give it one, as in agents.{self._seats.agents[-1]}={name}."
            )

    def _assigned(self) -> list[str]:
        """An agent's own name beats a pattern, and a longer pattern beats a shorter one."""
        values = [MAIN] * len(self._seats.agents)
        names = {agent.lower() for agent in self._seats.agents}
        for pattern in sorted(self._config.agents, key=lambda key: (key in names, len(key))):
            for seat in self._matching(pattern, "agents"):
                values[seat] = self._config.agents[pattern]
        return values

    def _matching(self, pattern: str, key: str) -> list[int]:
        agents, pattern = self._seats.agents, pattern.lower()
        names = [agent.lower() for agent in agents]
        if found := [
            i for i, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)
        ]:
            return found
        listed = ", ".join(agents[:8]) + " and more" * (len(agents) > 8)
        raise BadInput(
            f"{key} names {pattern}, but {self._environment.source.name} has no such agent."
            f"{suggest(pattern, agents)} It has {listed}."
        )

    def _sides(self, only: str | None) -> tuple[frozenset[int], ...]:
        names = [only] if only else list(self.starts)
        ours = frozenset(i for i, spec in enumerate(self.seats) if spec.name in names)
        if not ours:
            raise BadInput(f"The policy {only} plays no agent of this game.")
        if teams := [self._team(patterns) for patterns in self._config.self_play.teams]:
            for seat in (seat for seat in ours if sum(seat in team for team in teams) != 1):
                raise BadInput(f"self_play.teams must put {self._seats.agents[seat]} in one team.")
            return tuple(team & ours for team in teams if team & ours)
        if len(set(self.seats)) == 1:
            # PettingZoo names the agents of a team red_0, red_1 and so on.
            kinds = [re.sub(r"_\d+$", "", agent) for agent in self._seats.agents]
            if len(set(kinds)) == 1:
                return tuple(frozenset([seat]) for seat in sorted(ours))
            return tuple(
                frozenset(i for i in ours if kinds[i] == kind) for kind in dict.fromkeys(kinds)
            )
        return tuple(frozenset(i for i in ours if self.seats[i].name == name) for name in names)

    def _team(self, patterns: str | Iterable[str]) -> frozenset[int]:
        listed = [patterns] if isinstance(patterns, str) else patterns
        return frozenset(i for each in listed for i in self._matching(each, "self_play.teams"))

    def _refuse_learner_as_opponent(self, value: str) -> None:
        is_name = re.fullmatch(POLICY_NAME, value) and value != RANDOM
        if is_name and not self.entries.get(value, {}).get("frozen"):
            raise BadInput(
                f"eval.opponent={value} is not random, and no frozen policy has that name. Give a "
                f"script as module:function, and a run's folder as ./{value}."
            )

    def _player(self, value: str, seat: int) -> PlayerSpec:
        spaces, agent = self._seats.spaces[seat], self._seats.agents[seat]
        if value == RANDOM or is_reference(value):
            if (key := (value, id(spaces))) not in self._others:
                is_random = value == RANDOM
                self._others[key] = (
                    PlayerSpec(RANDOM, spaces) if is_random else self._script(value, spaces)
                )
            return self._others[key]
        name = value if re.fullmatch(POLICY_NAME, value) else self._name_for_run(value, agent)
        agents = self.agents.setdefault(name, [])
        if not agents:
            build = self._frozen if self.entries.get(name, {}).get("frozen") else self._learning
            self.policies[name] = build(name, replace(self._environment, spaces=spaces), agent)
        elif (first := self._seats.spaces[self._seats.agents.index(agents[0])]) is not spaces:
            kind = (
                "action" if first.observation.space == spaces.observation.space else "observation"
            )
            raise BadInput(
                f"The agents of the policy {name} need the same {kind}_space. {agents[0]} has "
                f"{getattr(first, kind).space}, and {agent} has {getattr(spaces, kind).space}. "
                f"Give them policies of their own, as in agents.{agent}=other."
            )
        agents += [agent] * (agent not in agents)
        return self.policies[name]

    def _script(self, reference: str, spaces: Spaces) -> PlayerSpec:
        script = resolve(reference, "agents" if reference in self._values else "eval.opponent")
        script_parameters(script, reference)
        if reference not in self._script_names:
            self._script_names[reference] = self._unused_name(
                reference.partition(":")[2].split()[0]
            )
        return PlayerSpec(self._script_names[reference], spaces, script=script)

    def _unused_name(self, text: str) -> str:
        stem = re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("-_")[:56] or "opponent"
        taken = {RANDOM, MAIN, *self.entries, *self._values, *self._script_names.values()}
        names = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    def _name_for_run(self, path: str, agent: str) -> str:
        """Return the frozen policy that stands for a run in this agent's seat, adding it if new."""
        kept = stored_policies(self._own) if self._own else {}
        same = {
            name: entry
            for name, entry in self.entries.items()
            if entry.get("frozen") and entry.get("init") == path and name not in self._outdated
        }
        for name in (name for name in same if agent in kept.get(name, {}).get("agents", ())):
            return name
        saved = self._read_run(path)
        theirs = choose_policy(saved, None, path, "policies.NAME.init_policy=...", agent)
        for name in (name for name in same if same[name].get("init_policy") == theirs):
            return name
        name = self._unused_name(
            PurePath(path).name + f"-{theirs}" * (len(learner_names(saved)) > 1)
        )
        self.entries[name] = {"frozen": True, "init": path, "init_policy": theirs}
        return name

    def _read_run(self, path: str) -> Checkpoint:
        if path not in self._runs:  # It is read once, since a live run may replace its best.
            folder = RunFolder.existing(path)
            self._runs[path] = saved = folder.checkpoints.choose("best")
            if not ControlRun.has_model_of(saved.config):
                raise BadInput(f"{path} trained a language model, which cannot play an agent.")
            approve_models(saved, folder)
        return self._runs[path]

    def _first_weights(self, name: str, agent: str) -> tuple[Checkpoint | None, str]:
        """Return what a policy that is new to this run starts from, and its name for messages."""
        entry = self.entries.get(name, {})
        wanted, saved, source = entry.get("init_policy"), self._start, self._source
        if path := entry.get("init"):
            saved, source = self._read_run(path), path
        elif saved is None:
            return None, source
        elif not self._own:
            wanted = wanted or self._config.init_policy
            if "policies" in saved.config:
                approve_models(saved, RunFolder.existing(str(self._config.init)))
        wanted = wanted or (name if name in stored_policies(saved) else None)
        theirs = choose_policy(saved, wanted, source, f"policies.{name}.init_policy=...", agent)
        return select_policy(saved, theirs), source

    def _learning(self, name: str, environment: Environment, agent: str) -> PlayerSpec:
        base, entry = self._config.to_values()["policy"], self.entries.get(name, {})
        if self._own:
            if name not in (names := learner_names(self._own)):
                raise BadInput(
                    f"This run trained {', '.join(names)}, and no policy {name}. To train that, "
                    "start another run with init=RUN."
                )
            start: Checkpoint | None = select_policy(self._own, name)
            source = self._source
        else:
            start, source = self._first_weights(name, agent)
            # `policy` itself has taken over the model of `init`, so only what differs is added.
            general = self._start.config["policy"] if self._start and "init" not in entry else base
            if inherited := start and _model_keys(start.config["policy"], general, base):
                inherit_approval({"policies": {name: inherited}})
                entry = self.entries[name] = inherited | entry
        is_called_one = is_policy(name) and "init" not in entry  # as in agents.player_1=dqn
        algorithm = str(entry.get("name", name if is_called_one else base["name"]))
        if stored_name(algorithm) != base["name"]:
            raise BadInput(
                f"The policy {name} cannot learn by {algorithm}: all that learn use the one "
                f"algorithm of policy.name, {base['name']}. Train it in a run of its own, and give "
                f"that run's folder as agents.{agent}."
            )
        if name == "frozen":
            raise BadInput(
                f"The policy that is named frozen would learn. Give a run's folder as "
                f"agents.{agent}, or policies.frozen.frozen=true."
            )
        policy = self._policy_config(name, base | own_keys(entry))
        if start and not self._own and is_clone(start.config) and "init" in entry:
            start = take_over(start, policy, self._config.seed, source)
        self.starts[name] = start, source
        spaces = as_trained(self._config, environment, start, source).spaces
        return PlayerSpec(name, spaces, Blueprint.of(policy, spaces, rllib.adapt_model))

    def _frozen(self, name: str, environment: Environment, agent: str) -> PlayerSpec:
        entry = self.entries[name]
        before = self._own.config.get("policies", {}).get(name, {}) if self._own else {}
        origin, given = {key: entry[key] for key in ORIGIN_KEYS if key in entry}, own_keys(entry)
        is_kept = self._own is not None and name in stored_policies(self._own)
        is_kept &= all(before.get(key) == entry.get(key) for key in ORIGIN_KEYS)
        if self._own and is_kept:
            saved: Checkpoint | None = select_policy(self._own, name)
            source = self._source
        else:  # What came with its former weights goes with them.
            given = {key: value for key, value in given.items() if before.get(key) != value}
            saved, source = self._first_weights(name, agent)
        values = (saved.config if saved else self._config.to_values())["policy"] | given
        policy = self._policy_config(name, values)
        self.entries[name] = origin | policy.model_dump(mode="json", by_alias=True)
        if not is_kept:
            inherit_approval({"policies": {name: own_keys(self.entries[name])}})
        spaces = as_trained(self._config, environment, saved, source).spaces
        blueprint = Blueprint.of(policy, spaces, rllib.adapt_model)
        torch.manual_seed(int(seeds.generator(self._config.seed, name).integers(2**32)))
        network = blueprint.network()
        weights = saved.weights if saved else read_weights(network)
        check_weights(network, weights, source)
        return PlayerSpec(name, spaces, blueprint, weights)

    @staticmethod
    def _policy_config(name: str, values: dict[str, Any]) -> PolicyConfig:
        try:
            return read_policy_config({"policy": values})
        except BadInput as error:
            message = re.sub(r"\bpolicy\.(?=\w)", f"policies.{name}.", str(error))
            valid = f"Valid: {', '.join(ORIGIN_KEYS)}, name,"
            raise BadInput(message.replace("Valid: name,", valid)) from None


def _model_keys(
    theirs: dict[str, Any], general: dict[str, Any], known: Collection[str]
) -> dict[str, Any]:
    """Return the keys that say what their weights compute, where those differ from `general`."""
    keys = (key for key in ("model", "model_kwargs", *MODEL_KEYS) if key in theirs and key in known)
    return {key: theirs[key] for key in keys if theirs[key] != general.get(key)}
