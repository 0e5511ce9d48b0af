"""A store of families: one backbone, and an adapter for each. Each opens as a run does."""

import math
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.monsters.bundles.minimal_run import write_minimal_run
from tiltyard.runs.files import read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import persistent_path

if TYPE_CHECKING:
    from tiltyard.workloads.text.agent import TextAgent

FORMAT = 1
CARD, NEAREST = "family.json", "nearest"
_BACKBONE = ("model", "model_kwargs", "quantize", "lora_rank", "lora_alpha", "lora_targets")


class FamiliesConfig(Section):
    """The keys `families.*`."""

    store: str | None = None  # where the last language model's adapter goes
    start: str | None = None  # a family's name, or nearest


class Families:
    """The adapters in the folder that `families.store` named."""

    def __init__(self, store: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(store):
            raise BadInput(f"A store of families is a folder, not {store}.")
        self._path = persistent_path(Path(store).expanduser())
        if self._path.is_file():
            raise BadInput(f"{store} is a file. A store of families is a folder.")

    def list(self) -> dict[str, dict[str, Any]]:
        """Return each family's species, game, backbone and scores, by its name."""
        cards = sorted(self._path.glob(f"[!.]*/{CARD}"))
        return {card.parent.name: read_versioned(card, FORMAT) for card in cards}

    def load(self, name: str) -> "TextAgent":
        """Return a family's language model. Those loaded together share one backbone."""
        from tiltyard.training.stored import load

        agent: TextAgent = load(self._folder(name))
        return agent

    def _folder(self, name: str) -> Path:
        if folder_name(name) not in (known := self.list()):
            raise unknown_name("family", name, known)
        return self._path / folder_name(name)


class FamilyStore(Families):
    """A store of families, with the methods that training uses."""

    def check(self, policy: Mapping[str, Any], start: str | None) -> None:
        """Refuse a policy with another backbone than the store's, or an unknown `start`."""
        if policy["lora_rank"] is None:
            raise BadInput("A family is an adapter, so families.store needs a policy.lora_rank.")
        for name, card in self.list().items():
            theirs = card["backbone"]
            for key in (key for key in _BACKBONE if _shared(theirs, key) != _shared(policy, key)):
                value = "null" if theirs.get(key) is None else theirs[key]
                raise BadInput(
                    f"The family {name} in {self._path} has policy.{key}={value}. "
                    "A store's families share one backbone: give the same, or another store."
                )
        if start and start.lower() != NEAREST:
            self._folder(start)

    def start(self, name: str, family: str, moves: Mapping[str, int]) -> Path | None:
        """Return the family to start from.

        The nearest is the monster's own, or else the one whose plans use its moves most alike.
        """
        if name.lower() != NEAREST:
            return self._folder(name)
        likeness = {key: _cosine(moves, card["moves"]) for key, card in self.list().items()}
        if folder_name(family) in likeness:
            return self._path / folder_name(family)
        return self._path / max(likeness, key=likeness.__getitem__) if likeness else None

    def add(self, family: str, run: RunFolder, card: Mapping[str, Any]) -> Path:
        """Store the run's best adapter in place of that family's earlier one."""
        self._path.mkdir(parents=True, exist_ok=True)
        saved = run.checkpoints.choose("best")
        final = self._path / folder_name(family)
        if final.exists() and not (final / CARD).exists():
            raise BadInput(f"{final} is in the way of the family {family}. Move it, and resume.")
        backbone = {key: saved.config["policy"].get(key) for key in _BACKBONE}
        with tempfile.TemporaryDirectory(dir=self._path, prefix=".") as scratch:
            copy = write_minimal_run(run, saved, Path(scratch, "new"))
            whole = {"format": FORMAT, **card, "backbone": backbone, "run": str(run.location)}
            write_atomically(copy.path / CARD, to_json(whole, indent=1))
            if final.exists():
                final.rename(Path(scratch, "old"))
            copy.path.rename(final)
        return final


def _shared(policy: Mapping[str, Any], key: str) -> Any:
    """Each family notes its own commit of a Hub's model, and loads on that."""
    if key != "model_kwargs":
        value = policy.get(key)  # An older card has neither `quantize` nor `lora_targets`.
        return set(value) if isinstance(value, list | tuple) else value
    return {name: value for name, value in policy[key].items() if name != "revision"}


def folder_name(family: str) -> str:
    """Return the name of a family's folder in a store."""
    return re.sub(r"\W+", "-", family.lower()).strip("-")[:80] or "unnamed"


def _cosine(ours: Mapping[str, int], theirs: Mapping[str, int]) -> float:
    shared = sum(count * theirs.get(move, 0) for move, count in ours.items())
    return shared and shared / math.hypot(*ours.values()) / math.hypot(*theirs.values())
