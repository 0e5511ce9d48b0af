"""The monster that is being judged, from a bundle or a run."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tiltyard.monsters.bundles.field import Field
from tiltyard.monsters.game.contract import find_breach
from tiltyard.monsters.game.declaration import Declaration, Side
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.studio.atlas import Atlas


@dataclass(eq=False)
class Subject:
    monster: Monster
    declaration: Declaration
    side_name: str
    rules: RuleFile
    find_field: Callable[[], Field]  # only when it is to play, since a players' copy has no game
    pipeline: Path | None = None  # the run with the plans that it was taught from

    @cached_property
    def field(self) -> Field:
        return self.find_field()

    @cached_property
    def replay_breach(self) -> str | None:
        """Where one seed of its game gives two different fights, if it does."""
        return find_breach(self.field.source, self.field.terms, ["seeds"])

    @cached_property
    def can_restore(self) -> bool:
        """Whether a fight of its game goes on from a save as it would have."""
        return not find_breach(self.field.source, self.field.terms, ["saving"])

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas(self.side)

    @cached_property
    def rulebook(self) -> Rulebook:
        return Rulebook(self.rules, self.monster.outline)

    @property
    def side(self) -> Side:
        return self.declaration.sides[self.side_name]

    @property
    def side_number(self) -> int:
        return self.declaration.number(self.side_name)

    @property
    def species(self) -> str:
        return str(self.monster.described["species"])

    @property
    def stem(self) -> str:
        """The species, for a file's name."""
        return re.sub(r"[^\w-]+", "-", self.species)[:60]

    @cached_property
    def actions(self) -> list[str]:
        return self.monster.outline.tree.labels
