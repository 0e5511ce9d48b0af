"""Which bundle of a release a player gets."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tiltyard.core.errors import BadInput
from tiltyard.core.runs.files import read_versioned

FORMAT = 1
RELEASE, BUNDLES = "release.json", "bundles"


class Arm(NamedTuple):
    bundle: str  # its id
    label: str  # of the release's step, by which telemetry counts as evidence for it


def arm_of(release: Mapping[str, Any], player: str) -> Arm:
    """A player who has the candidate at one step has it at every later one."""
    digest = hashlib.sha256(f"{release['salt']}:{player}".encode(errors="replace")).digest()
    is_chosen = int.from_bytes(digest[:4], "big") % 100 < release["percent"]
    return Arm(release["candidate" if is_chosen else "stable"], release["label"])


def read_arm(channel: Path, player: str) -> Arm:
    release = read_versioned(channel / RELEASE, FORMAT)
    try:
        if re.fullmatch("[0-9a-f]{12}", (arm := arm_of(release, player)).bundle):
            return arm
    except (LookupError, TypeError):
        pass
    raise BadInput(f"{channel / RELEASE} is damaged.")
