"""Whose bundles may be loaded for players."""

import os
from typing import NamedTuple, Self

from tiltyard.core.errors import BadInput
from tiltyard.monsters.rules.signing import KEY_FORMS, trusted_bytes


class Trust(NamedTuple):
    """A key always holds. `any_signer` counts only where there is none."""

    key: bytes | None
    any_signer: bool

    @classmethod
    def of(cls, key: str | os.PathLike[str] | None, any_signer: bool) -> Self:
        """Read the key. A blank one, such as an unset variable gives, is no key."""
        if not isinstance(any_signer, bool):  # the text "false" is true
            raise BadInput(f"any_signer is True or False, not {any_signer!r}.")
        if key is None or (isinstance(key, str) and not key.strip()):
            return cls(None, any_signer)
        return cls(trusted_bytes(key), any_signer)

    def key_to_load(
        self, key_option: str = "trusted_key", any_option: str = "any_signer=True"
    ) -> bytes | None:
        """Return the key that must have signed, or None if the caller takes any signer."""
        if self.key is None and not self.any_signer:
            raise BadInput(
                f"Loading a bundle needs a trusted key. Give {key_option}: {KEY_FORMS}. "
                f"To take a bundle from anybody, give {any_option}."
            )
        return self.key

    def key_to_follow(self) -> bytes:
        if self.key is None:
            raise BadInput(
                f"Following a release needs a trusted key. Give trusted_key: {KEY_FORMS}."
            )
        return self.key
