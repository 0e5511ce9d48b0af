"""Reads the ticks, crosses and short answers that stand in the place of words in lore."""

import re
import unicodedata

from tiltyard.monsters.lore.english import one_of

_TICKS = "\N{CHECK MARK}\N{HEAVY CHECK MARK}\N{WHITE HEAVY CHECK MARK}"
_CROSSES = (
    "\N{BALLOT X}\N{HEAVY BALLOT X}\N{CROSS MARK}\N{HEAVY MULTIPLICATION X}\N{NO ENTRY}"
    "\N{NO ENTRY SIGN}\N{THUMBS DOWN SIGN}"
)
_READ = _TICKS + "<>=+|\N{LESS-THAN OR EQUAL TO}\N{GREATER-THAN OR EQUAL TO}\N{RIGHTWARDS ARROW}"
_DENYING = re.compile(rf"[{_CROSSES}]|\[ \]|!=|<>|(?<!\w)!(?=\w)")
_YES = re.compile(rf"(?:{one_of('yes, y, true, always, often, usually')}|[{_TICKS}])\W*", re.I)
_NO = re.compile(rf"(?:{one_of('no, n, false, never, rarely, seldom')}|[{_CROSSES}])\W*", re.I)


def answer_as_lead_in(text: str) -> str | None:
    """Return `Always:` for a yes or a tick, and `Never:` for a no or a cross."""
    if "?" in text:
        return None
    return "Always:" if _YES.fullmatch(text) else "Never:" if _NO.fullmatch(text) else None


def doubt_of_signs(text: str, may_be_adorned: bool = False) -> str | None:
    """Say why a text is not read, if it has a sign that may deny it or limit it.

    A heading `may_be_adorned` with a picture, so only a sign of denial counts in one.
    """
    signs = _DENYING.findall(text)
    if not may_be_adorned:
        signs += [o for o in text if unicodedata.category(o) in ("So", "Sm") and o not in _READ]
    return f'the sign "{signs[0]}" may change what it means' if signs else None
