"""A plan's folder: what `plan` writes, and `run` and `status` read."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from tiltyard.core.decoding import decode_text
from tiltyard.core.errors import BadInput
from tiltyard.integrations.aws.sagemaker.config import ANY_ACCOUNT
from tiltyard.integrations.aws.sagemaker.names import Names
from tiltyard.runs.files import read_versioned, write_atomically

FORMAT = 1
PLAN, DEFINITION = "plan.json", "state-machine.json"
STATES_POLICY, JOB_POLICY = "iam-policy.json", "iam-job-policy.json"
ARCHIVE, PRICE_TABLE = "project.tar", "prices.csv"
_LAST = "execution.txt"
_NEEDED = {"names", "project", "given_roles", "estimate", "digests"}


@dataclass(frozen=True)
class PlanFiles:
    path: Path
    summary: dict[str, Any]
    names: Names

    @classmethod
    def at(cls, path: str) -> Self:
        if not (file := Path(path, PLAN).expanduser()).is_file():
            raise BadInput(f"{path} has no {PLAN}. Make it: tiltyard aws plan RECIPE --out {path}")
        summary = read_versioned(file, FORMAT)
        if not (summary.keys() >= _NEEDED and set(summary["names"]) == {*Names.__annotations__}):
            raise BadInput(f"{file} is damaged, or not Tiltyard's. Plan into another folder.")
        return cls(file.parent, summary, Names(**summary["names"]))

    def edited(self) -> list[str]:
        """The documents that are no longer as they were planned."""
        return [
            name
            for name, digest in self.summary["digests"].items()
            if (self.path / name).exists() and digest_of(self._read(name)) != digest
        ]

    @property
    def last_execution(self) -> str | None:
        """That was started from here. Other plans may share the state machine."""
        path = self.path / _LAST
        return path.read_text().strip() if path.exists() else None

    def note_execution(self, name: str) -> None:
        write_atomically(self.path / _LAST, f"{name}\n")

    def in_account(self, account: str) -> Self:
        if self.names.account not in (ANY_ACCOUNT, account):
            raise BadInput(
                f"The plan is for the account {self.names.account}, and these credentials are "
                f"for {account}."
            )
        names = {key: _filled(one, account) for key, one in asdict(self.names).items()}
        return type(self)(self.path, self.summary, Names(**names))

    def document(self, name: str) -> str:
        """As it stands, since its owner may have edited it."""
        return _filled(json.dumps(self._read(name), indent=1), self.names.account)

    def _read(self, name: str) -> Any:
        path = self.path / name
        text = decode_text(path.read_bytes(), path)
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path} is not JSON: {error}.") from None


def digest_of(document: object) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def _filled(text: str, account: str) -> str:
    return re.sub(rf"(?<![\w.]){ANY_ACCOUNT}(?!\w)", account, text)
