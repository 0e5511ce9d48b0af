"""The routes of the Rules view. They keep no state: the page holds the draft."""

import shlex
from functools import lru_cache
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.core.yaml_text import read_text
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.signing import key_name, read_private_key, sign_text
from tiltyard.monsters.runtime.bundle import MANIFEST, ORIGIN
from tiltyard.monsters.studio import rule_editor
from tiltyard.monsters.studio.library import Library
from tiltyard.monsters.studio.routes import Answer
from tiltyard.monsters.studio.rule_drafts import Draft, Forms, merged
from tiltyard.monsters.studio.rule_versions import SavedVersions, Version, check_version
from tiltyard.monsters.studio.subject import Subject


class RuleRoutes:
    """`file` is a path from the folder, or "" for the monster's own rules."""

    def __init__(self, library: Library, key_path: Path | None) -> None:
        self._folder = library.folder
        self._library = library
        self._key_path = key_path
        self._key = read_private_key(key_path) if key_path else None

    def rules(self, monster: str, file: str | None) -> Answer:
        """Return a file as an unedited draft. With no `file`, that is the latest version."""
        subject = self._subject(monster)
        saved = SavedVersions(self._folder, subject.stem)
        own = Version(subject.rules.version, "", self._folder.find(monster).stat().st_mtime_ns)
        file = saved.latest(own).file if file is None else file
        path = self._folder.find(file or monster)
        found = {"file": file, "folder": str(self._folder.root)}
        try:
            opened, draft = self._open(monster, file)
        except BadInput as error:
            following = saved.free_after(saved.latest(own).name)
            return found | {"unreadable": str(error), "following": following}
        latest = saved.latest(Version(opened.version, file, path.stat().st_mtime_ns))
        return found | {
            "draft": draft.model_dump(),
            "version": opened.version,
            "signature": self._signature(opened),
            "later": latest.file if latest.file != file else None,
            "following": saved.free_after(latest.name),
            "command": self._command(monster, file) if file and not opened.is_altered else None,
        }

    def merge_rules(self, monster: str, file: str, draft: Draft) -> Answer:
        return merged(draft, self._open(monster, file)[0]).model_dump()

    def check_rules(self, monster: str, forms: Forms) -> Answer:
        outline = self._subject(monster).monster.outline
        return {"mistakes": rule_editor.mistakes(forms, outline)}

    def review_rules(self, monster: str, forms: Forms) -> Answer:
        return rule_editor.review(self._subject(monster), forms)

    def preview_rules(self, monster: str, forms: Forms) -> Answer:
        fights = self._library.evidence(monster, "all")
        return rule_editor.preview(self._subject(monster), forms, fights)

    def save_rules(
        self, monster: str, file: str, draft: Draft, version: str, force: bool = False
    ) -> Answer:
        """Return the new `file`, or what stood in its way: `problems`, or a file that `changed`."""
        subject = self._subject(monster)
        check_version(version)
        if self._has_changed(monster, file, draft):
            return {"changed": True}
        text = rule_editor.revised(subject, draft.opened(file or monster), version, draft.forms)
        if self._key and not force:
            findings = rule_editor.review(subject, draft.forms)["findings"]
            if problems := [one["message"] for one in findings if one["isProblem"]]:
                return {"problems": problems}
        text = sign_text(text, self._key) if self._key else text
        return {"file": SavedVersions(self._folder, subject.stem).save(version, text)}

    def _subject(self, monster: str) -> Subject:
        return self._library.experience(monster).subject

    def _open(self, monster: str, file: str) -> tuple[RuleFile, Draft]:
        if not file:
            return _opened(self._subject(monster).rules.text, f"{monster}/rules.yaml")
        if not (path := self._folder.find(file)).is_file():
            raise BadInput(f"There is no file {file}.")
        return _opened(read_text(path), file)

    def _has_changed(self, monster: str, file: str, draft: Draft) -> bool:
        """A file that is gone or broken has nothing to add, so the draft can be saved as it is."""
        try:
            return self._open(monster, file)[0].text != draft.text
        except BadInput:
            return False

    def _signature(self, file: RuleFile) -> str:
        if not file.seal.is_intact:
            return "changed since it was signed" if file.is_altered else "unsigned"
        is_anothers = self._key and key_name(self._key) != file.seal.signer
        return "signed by another key" if is_anothers else "signed"

    def _command(self, monster: str, file: str) -> str | None:
        """Return the command that tries the rules. A players' copy has nothing to update from."""
        path, monster = self._folder.find(monster), _as_argument(monster)
        if not (path / MANIFEST).is_file():
            return shlex.join(["tiltyard", "eval", monster, f"rules.file={file}"])
        if not (path / ORIGIN).is_dir():
            return None
        key = ["--key", str(self._key_path)] if self._key_path else []
        rules = ["--rules", _as_argument(file)]
        return shlex.join(["tiltyard", "bundle", "update", monster, *rules, *key])


@lru_cache(4)
def _opened(text: str, source: str) -> tuple[RuleFile, Draft]:
    file = RuleFile.of(text, source)
    return file, Draft(text=text, forms=rule_editor.forms_of(file))


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith(("-", "~")) else path
