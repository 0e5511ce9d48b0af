"""What a run takes for granted in the user's program, carried to the process of a trial."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cloudpickle
import gymnasium

from tiltyard.core.errors import BadInput
from tiltyard.core.references import extend_import_path, registered_objects
from tiltyard.policies.registry import register_policy, registered_policies
from tiltyard.runs import approvals


@dataclass(frozen=True)
class Surroundings:
    folder: Path
    import_path: list[str]
    home: str | None  # the user's real one, where a private Ray has hidden it
    definitions: bytes  # pickled apart, since they can be read only with the import path in place
    approved: frozenset[str]

    @classmethod
    def here(cls, keys: object, home: str | None) -> Self:
        """Of the objects that were given in Python, it takes those that `keys` names."""
        named = {name: thing for name, thing in registered_objects().items() if name in repr(keys)}
        try:
            definitions = cloudpickle.dumps((named, registered_policies(), gymnasium.registry))
        except Exception as error:
            raise BadInput(
                "An environment, model or policy holds something that cannot be sent to a trial: "
                f"{error}. Create that inside its constructor."
            ) from None
        path = [str(Path(folder).absolute()) for folder in sys.path]
        return cls(Path.cwd(), path, home, definitions, approvals.approved_digests())

    def enter(self) -> None:
        if self.home is not None:
            os.environ["HOME"] = self.home
        with suppress(OSError):  # another node may have no such folder
            os.chdir(self.folder)
        approvals.adopt(self.approved)
        extend_import_path(self.import_path)
        named, policies, environments = cloudpickle.loads(self.definitions)
        registered_objects().update(named)
        for name, policy in policies.items():
            register_policy(name, policy)
        gymnasium.registry.update(environments)
