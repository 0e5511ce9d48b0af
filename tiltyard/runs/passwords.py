"""Takes the password out of a database's URL, for messages and for all that a run stores."""

import re
from collections.abc import Mapping
from typing import Any

POSTGRES = ("postgresql://", "postgres://")


def without_password(text: str) -> str:
    """Return the URL without its password, which PGPASSWORD or ~/.pgpass can then supply."""
    text = re.sub(r"(://[^:/]*):.*@", r"\1@", text)
    return re.sub(r"(?<=[?&])password=[^&]*&|[?&]password=[^&]*$", "", text)


def without_passwords(values: Any) -> Any:
    """Return nested values in which no PostgreSQL URL has its password."""
    if isinstance(values, Mapping):
        return {key: without_passwords(value) for key, value in values.items()}
    if isinstance(values, list):
        return list(map(without_passwords, values))
    is_url = isinstance(values, str) and values.lower().startswith(POSTGRES)
    return without_password(values) if is_url else values
