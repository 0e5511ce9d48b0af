"""What a side's declaration may add for the studio: how a fight is drawn."""

from pydantic import Field, FiniteFloat

from tiltyard.monsters.game.documents import DocumentPart, Identifier


class MapPart(DocumentPart):
    """By default, from any features named x, y, health and foe."""

    at: tuple[str, ...] | None = Field(None, max_length=2)
    entities: tuple[str, ...] | None = Field(None, max_length=2)
    relative: bool = False  # an entity's place is measured from the chooser's
    health: str | None = None  # whose loss is damage
    foe: str | None = None  # a flag, without which every entity is one
    kinds: tuple[str, ...] = ()  # flags, which name an entity
    landmarks: dict[Identifier, tuple[FiniteFloat, FiniteFloat, FiniteFloat]] = Field(
        {}
    )  # x, y, radius

    def named(self) -> tuple[list[str], list[str]]:
        """The chooser's features, and an entity's."""
        own, entity = [*(self.at or ()), self.health], [*(self.entities or ()), self.foe]
        return list(filter(None, own)), [*filter(None, entity), *self.kinds]
