"""A release's evidence in words, for its history, the command line and the studio."""

from collections.abc import Mapping
from typing import Any

Found = Mapping[str, Any]

UNPUBLISHED = (
    "The channel's release.json does not say so, since a command was cut off or the file was "
    "changed. The next `release step` or `release rollback` writes it."
)
_VERDICTS = {
    "kept": "That is not enough to count against it.",
    "open": "That holds it until more players have reported.",
    "missed": "That is too many to be chance.",
}


def missed_objective(name: str, found: Found, percent: int) -> str:
    old, new = found["players"]
    return (
        f"it missed {name} at {percent}%, with {found['candidate']:.4g} for {new:,} players "
        f"against {found['stable']:.4g} for {old:,}, and a margin of {found['margin']:g}"
    )


def missed_invariant(name: str, found: Found) -> str:
    first = next(line for line in found["lines"] if line["player"])
    return f"{_counts(name, found)}, as in {report(first)}"


def would_roll_back(causes: list[str]) -> str:
    return f"A step would roll it back, because {'; '.join(causes)}."


def invariant_sentence(name: str, found: Found) -> str:
    if not found["candidate"]["met"]:
        return f"{name.capitalize()} in fights that name no player, which are no evidence."
    return f"{_counts(name, found).capitalize()}. {_VERDICTS[found['verdict']]}"


def _counts(name: str, found: Found) -> str:
    old, new = ("{met:,} of {players:,}".format(**found[arm]) for arm in ("stable", "candidate"))
    return f"{name} for {new} candidate players, and for {old} stable ones"


def report(line: Found) -> str:
    """Return where a line of telemetry is, who sent it, and what it says was broken."""
    who = f"player {line['player']:.40}" if line["player"] else "no player"
    said = {
        "violations": line["violations"],
        "invalid": line["fallbacks"].get("invalid"),
        "broken": line["broken"] and f"{line['broken']:.200}",
    }
    facts = ", ".join([who, *(f"{key}: {value}" for key, value in said.items() if value)])
    return f"{line['place'] or 'a fight'} ({' '.join(facts.split())})"
