"""A database's URL without its password, for messages and for all that a run stores."""

import re
from collections.abc import Mapping
from typing import Any

POSTGRES = ("postgresql://", "postgres://")


def without_password(text: str) -> str:
    """It still opens the database where PGPASSWORD or ~/.pgpass has the password."""
    text = re.sub(r"(://[^:/]*):.*@", r"\1@", text)
    return re.sub(r"(?<=[?&])password=[^&]*&|[?&]password=[^&]*$", "", text)


def without_passwords(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {key: without_passwords(value) for key, value in values.items()}
    if isinstance(values, list):
        return list(map(without_passwords, values))
    is_url = isinstance(values, str) and values.lower().startswith(POSTGRES)
    return without_password(values) if is_url else values
