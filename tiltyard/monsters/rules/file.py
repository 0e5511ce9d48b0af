"""A rule file as it is written, and the keys `rules.*` that name one."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import read_text
from tiltyard.monsters.game.documents import Document, DocumentPart, Format
from tiltyard.monsters.rules.signing import check_trust, read_signature

FORMAT = 1
MOST_RULES = 1000
LONGEST_ID, LONGEST_VERSION = 100, 40
HARD_VERBS, SOFT_VERBS = ("never", "only"), ("prefer", "avoid")
VERBS = (*HARD_VERBS, *SOFT_VERBS)
PENALTY = 0.1
WEIGHT, MOST_WEIGHT = 10.0, 20


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


NonEmptyText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_as_text)
]
Actions = Annotated[tuple[NonEmptyText, ...], BeforeValidator(_as_list)]


class Rule(DocumentPart):
    """One rule. `never` and `only` make it hard, and `prefer` and `avoid` make it soft."""

    id: NonEmptyText = Field(max_length=LONGEST_ID)
    reason: NonEmptyText
    when: NonEmptyText = "always"
    never: Actions = ()
    only: Actions = ()
    prefer: Actions = ()
    avoid: Actions = ()
    weight: float = Field(WEIGHT, gt=0, le=MOST_WEIGHT)

    @model_validator(mode="before")
    @classmethod
    def _refuse_empty_condition(cls, values: Any) -> Any:
        pairs = values.items() if isinstance(values, dict) else ()
        if any(str(key).lower() == "when" and value is None for key, value in pairs):
            raise ValueError("has a rule whose `when` is empty. Write a condition, or `always`")
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(bool(getattr(self, verb)) for verb in VERBS) != 1:
            raise ValueError(f"has {self.id!r}, which needs exactly one of {', '.join(VERBS)}")
        if self.is_hard and "weight" in self.model_fields_set:
            raise ValueError(
                f"has {self.id!r}, a hard rule with a weight. Only soft rules have one"
            )
        return self

    @property
    def verb(self) -> str:
        """The one of `never`, `only`, `prefer` and `avoid` that the rule has."""
        return next(verb for verb in VERBS if getattr(self, verb))

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of the actions that follow the verb."""
        return self.never or self.only or self.prefer or self.avoid

    @property
    def is_hard(self) -> bool:
        """Whether the rule masks actions, and does not merely score them."""
        return self.verb in HARD_VERBS


class _RuleSchema(DocumentPart):
    format: Format = 1
    version: NonEmptyText = Field(max_length=LONGEST_VERSION)
    rules: tuple[Rule, ...] = Field((), max_length=MOST_RULES)


@dataclass(frozen=True)
class RuleFile:
    """A validated rule file. Its names are checked later, against a game."""

    text: str
    document: Document  # Its text is what is signed, so it lacks the signature line.
    version: str
    rules: tuple[Rule, ...]
    penalty: float
    signer: str | None  # the key that the signature line names, whether or not it verifies
    is_intact: bool

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], trusted_key: str | None = None, penalty: float = PENALTY
    ) -> Self:
        """Read a rule file. Given a `trusted_key`, refuse one that this key has not signed."""
        return cls.of(read_text(Path(path).expanduser()), os.fspath(path), trusted_key, penalty)

    @classmethod
    def of(
        cls, text: str, source: str, trusted_key: str | None = None, penalty: float = PENALTY
    ) -> Self:
        """Parse a rule file's text. Messages call the file `source`."""
        signed = read_signature(text)
        document = Document(signed.body, source)
        if trusted_key is not None:
            check_trust(signed, trusted_key, source)
        written = document.read(_RuleSchema, FORMAT)
        seen: dict[str, int] = {}
        for number, rule in enumerate(written.rules):
            if (first := seen.setdefault(rule.id.lower(), number)) != number:
                taken = f"the id {rule.id!r} is taken, on line {document.line(['rules', first])}."
                raise document.problem(["rules", number, "id"], taken)
        version = document.as_written(["version"]) or written.version  # 1.10 is not 1.1.
        return cls(text, document, version, written.rules, penalty, signed.signer, signed.is_intact)

    @property
    def sha256(self) -> str:
        """The digest of the text, which signing does not change."""
        return hashlib.sha256(self.document.text.encode()).hexdigest()

    @property
    def is_altered(self) -> bool:
        """Whether the file has been changed since it was signed."""
        return self.signer is not None and not self.is_intact

    def describe(self) -> str:
        """Return the version and the digest, and what has become of the signature."""
        used = str(self.identity())
        altered = f"{used.removesuffix('unsigned')}changed since it was signed"
        return altered if self.is_altered else used

    def identity(self) -> "RulesUsed":
        """Return the version, the digest and the signer, as a run records them."""
        signer = self.signer if self.is_intact else None
        return RulesUsed(version=self.version, sha256=self.sha256, signer=signer)


class RulesUsed(Section):
    """The identity of the rules that a run was trained under."""

    version: str
    sha256: str
    signer: str | None

    def __str__(self) -> str:
        signed = f"signed by {self.signer}" if self.signer else "unsigned"
        return f"version {self.version} ({self.sha256[:12]}), {signed}"


class RulesConfig(Section):
    """The keys `rules.*`."""

    file: str | None = None
    trusted_key: str | None = None
    penalty: float = Field(PENALTY, ge=0)  # the cost of breaking a rule of the default weight
    used: RulesUsed | None = None  # The run fills this in.

    def read_file(self, default: Path | None) -> RuleFile | None:
        """Read `rules.file`, or else the game's default rules if it has any."""
        if (path := self.file or default) is not None:
            return RuleFile.read(path, self.trusted_key, self.penalty)
        if self.trusted_key is not None:
            raise BadInput("rules.trusted_key needs the signed rules as rules.file.")
        return None
