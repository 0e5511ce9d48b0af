"""A plan's folder, which `aws plan` writes, and `aws run` and `aws status` read."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import decode_text
from tiltyard.integrations.aws.config import ANY_ACCOUNT, ResourceNames
from tiltyard.runs.files import read_versioned, write_atomically

FORMAT = 1
PLAN, DEFINITION = "plan.json", "state-machine.json"
STATES_POLICY, JOB_POLICY = "iam-policy.json", "iam-job-policy.json"
ARCHIVE, PRICE_TABLE = "project.tar", "prices.csv"
_LAST = "execution.txt"
_NEEDED = {"names", "project", "given_roles", "estimate", "digests"}


@dataclass(frozen=True)
class PlanFiles:
    """A plan as it is stored: the summary in `plan.json`, and the documents beside it."""

    path: Path
    summary: dict[str, Any]
    names: ResourceNames

    @classmethod
    def open(cls, path: str) -> Self:
        """Open the plan in a folder."""
        if not (file := Path(path, PLAN).expanduser()).is_file():
            raise BadInput(f"{path} has no {PLAN}. Make it: tiltyard aws plan RECIPE --out {path}")
        summary = read_versioned(file, FORMAT)
        if not (
            summary.keys() >= _NEEDED and set(summary["names"]) == {*ResourceNames.__annotations__}
        ):
            raise BadInput(f"{file} is damaged, or not Tiltyard's. Plan into another folder.")
        return cls(file.parent, summary, ResourceNames(**summary["names"]))

    def edited_documents(self) -> list[str]:
        """Return the names of the documents that have changed since they were planned."""
        return [
            name
            for name, digest in self.summary["digests"].items()
            if (self.path / name).exists() and digest_of(self._read(name)) != digest
        ]

    @property
    def last_execution(self) -> str | None:
        """The last execution started from this folder. Other plans may share its state machine."""
        path = self.path / _LAST
        return path.read_text().strip() if path.exists() else None

    def record_execution(self, name: str) -> None:
        """Remember that an execution was started from this folder."""
        write_atomically(self.path / _LAST, f"{name}\n")

    def in_account(self, account: str) -> Self:
        """Return the plan with the caller's account filled in, unless it is for another."""
        if self.names.account not in (ANY_ACCOUNT, account):
            raise BadInput(
                f"The plan is for the account {self.names.account}, and these credentials are "
                f"for {account}."
            )
        names = {key: _fill_account(value, account) for key, value in asdict(self.names).items()}
        return type(self)(self.path, self.summary, ResourceNames(**names))

    def document(self, name: str) -> str:
        """Return a document as JSON, with its owner's edits and with the account filled in."""
        return _fill_account(json.dumps(self._read(name), indent=1), self.names.account)

    def _read(self, name: str) -> Any:
        path = self.path / name
        text = decode_text(path.read_bytes(), path)
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path} is not JSON: {error}.") from None


def digest_of(document: object) -> str:
    """Return a digest of a JSON document that does not depend on its layout."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def _fill_account(text: str, account: str) -> str:
    return re.sub(rf"(?<![\w.]){ANY_ACCOUNT}(?!\w)", account, text)
