"""The routes of the Rules view."""

import os
from typing import Annotated

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field

from tiltyard.core.errors import BadInput
from tiltyard.envs.game.rules.file import MOST_RULES, RuleFile
from tiltyard.studio import rule_editor
from tiltyard.studio.library import Library
from tiltyard.studio.routes import Answer
from tiltyard.studio.rule_editor import Form
from tiltyard.studio.subject import Subject

Forms = Annotated[list[Form], Field(max_length=MOST_RULES)]


class RuleRoutes:
    def __init__(self, library: Library, key: Ed25519PrivateKey | None) -> None:
        self._folder = library.folder
        self._library = library
        self._key = key

    def _subject(self, monster: str) -> Subject:
        return self._library.experience(monster).subject

    def _rule_file(self, monster: str, file: str | None) -> RuleFile:
        if not file:
            return self._subject(monster).rules
        if not (path := self._folder.find(file)).is_file():
            raise BadInput(f"There is no file {file}.")
        return RuleFile.read(path)

    def rules(self, monster: str, file: str | None) -> Answer:
        stem = self._subject(monster).stem
        saved = self._folder.root / "rules"
        opened = self._rule_file(monster, file)
        return rule_editor.as_forms(
            opened, lambda one: os.path.lexists(saved / f"{stem}-{one}.yaml")
        )

    def check_rules(self, monster: str, forms: Forms) -> Answer:
        outline = self._subject(monster).monster.outline
        return {"mistakes": rule_editor.mistakes(forms, outline)}

    def preview_rules(self, monster: str, file: str | None, forms: Forms) -> Answer:
        subject = self._subject(monster)
        rules = rule_editor.revised(
            self._rule_file(monster, file), "0", forms, subject.monster.outline
        )
        return rule_editor.preview(subject, rules, self._library.evidence(monster, "all"))

    def save_rules(
        self, monster: str, file: str | None, forms: Forms, version: str, sha256: str
    ) -> Answer:
        subject = self._subject(monster)
        old = self._rule_file(monster, file)
        if old.seal.sha256 != sha256:
            raise BadInput("Those rules have been changed since they were opened. Open them again.")
        rules = rule_editor.revised(old, version, forms, subject.monster.outline)
        name = f"rules/{subject.stem}-{version}.yaml"
        saved = rule_editor.save(rules, self._folder.find(name), self._key)
        return {"file": name, "text": saved.text, "signer": saved.identity().signer}
