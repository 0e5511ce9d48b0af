"""What a side's declaration may add for language models: what to tell them, and lore's words."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tiltyard.monsters.game.documents import DocumentPart, Identifier

Word = Annotated[str, Field(min_length=1, max_length=80)]


def _with_steps(facts: Any) -> Any:
    return dict.fromkeys(map(str, facts)) if isinstance(facts, list) else facts


class BriefingPart(DocumentPart):
    # Features, each with the step that it is rounded to. By default, all but the farther entities.
    facts: Annotated[
        dict[Word, Annotated[float, Field(gt=0)] | None], BeforeValidator(_with_steps)
    ] = Field({})
    stakes: tuple[Word, ...] = Field((), max_length=3)  # features whose change a step foretells
    targets: dict[Identifier, Identifier] = Field(
        {}
    )  # whom an action goes for, where that is not the nearest


class Circumstance(DocumentPart):
    when: str = Field(min_length=1)
    words: tuple[Word, ...] = Field(min_length=1)
    means: Word | None = None  # a plain sentence, by which a model knows other wordings
    if_feared: tuple[Identifier, ...] = ()  # what a monster with this weakness then avoids


class GlossaryPart(DocumentPart):
    circumstances: tuple[Circumstance, ...] = Field((), max_length=256)
    actions: dict[Identifier, tuple[Word, ...]] = Field({})
