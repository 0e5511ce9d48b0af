"""Which bundle of a release a player gets."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tiltyard.core.errors import BadInput
from tiltyard.runs.files import read_versioned

FORMAT = 1
RELEASE, BUNDLES = "release.json", "bundles"
_BUNDLE_ID = re.compile("[0-9a-f]{12}")  # and so no path that leads out of the channel
# A platform with no id to give gives one of these to all: nothing, "n/a", or a GUID of zeros.
_NO_ID = re.compile(r"\s*(n/a|[0-]{16,})?\s*", re.IGNORECASE | re.ASCII)


class Arm(NamedTuple):
    bundle: str  # its id
    label: str  # of the release's step, by which telemetry counts as evidence for it


def arm_of(release: Mapping[str, Any], player: str) -> Arm:
    """A player who has the candidate at one step has it at every later one."""
    digest = hashlib.sha256(f"{release['salt']}:{player}".encode(errors="replace")).digest()
    is_chosen = int.from_bytes(digest[:4], "big") % 100 < release["percent"]
    return Arm(release["candidate" if is_chosen else "stable"], release["label"])


def is_player_id(player: object) -> bool:
    return player is not None and not _NO_ID.fullmatch(str(player))


def read_arm(channel: Path, player: str) -> Arm:
    if not is_player_id(player):
        raise BadInput(
            f"Following a release needs the player's own id. All players with the id {player!r} "
            "would get the same bundle."
        )
    release = read_versioned(channel / RELEASE, FORMAT)
    try:
        arm = arm_of(release, player)
        has_texts = all(isinstance(one, str) and one for one in (release["salt"], arm.label))
        if has_texts and 0 <= release["percent"] <= 100 and _BUNDLE_ID.fullmatch(arm.bundle):
            return arm
    except (LookupError, TypeError):
        pass
    raise BadInput(f"{channel / RELEASE} is damaged.")
