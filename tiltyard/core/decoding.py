"""The one way from a user's bytes to text."""

import codecs
from pathlib import Path

from tiltyard.core.errors import BadInput


def decode_text(content: bytes, path: Path) -> str:
    """Decode UTF-8, or UTF-16 with a byte order mark. `path` names the file in the error."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from None
