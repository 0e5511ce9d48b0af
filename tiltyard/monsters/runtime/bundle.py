"""Bundles, which are a monster's signed files: reading, signing, trust and releases' arms."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tiltyard.core.errors import BadInput
from tiltyard.monsters.rules.signing import KEY_FORMS, trusted_bytes
from tiltyard.runs.files import read_versioned

FORMAT = 1
MANIFEST, SIGNATURE = "manifest.json", "manifest.sig"
MONSTER, WEIGHTS, RULES = "monster.json", "weights.safetensors", "rules.yaml"
ORIGIN = "origin"  # This folder holds the run that it came from. Players do not need it.
MOST_BYTES = 2**28  # the limit for each file
# This file tells git to leave the line endings alone. It is not signed, and need not be there.
GIT_ATTRIBUTES, NO_CONVERSION = ".gitattributes", b"* -text\n"
_PURPOSE = b"tiltyard bundle 1\n"  # This keeps other signed data from passing for a bundle.
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")

RELEASE_FORMAT = 1
RELEASE, BUNDLES = "release.json", "bundles"
_BUNDLE_ID = re.compile("[0-9a-f]{12}")  # No path that leads out of the channel matches this.
# A platform with no id to give gives one of these to all: nothing, "n/a", or a GUID of zeros.
_NO_ID = re.compile(r"\s*(n/a|[0-]{16,})?\s*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Bundle:
    """A verified bundle: a monster's files, a manifest of their hashes, and its signature."""

    path: Path
    id: str
    signer: bytes  # the public key
    manifest: dict[str, Any]
    files: dict[str, bytes]  # These are as they were signed, and include the manifest.

    @classmethod
    def read(cls, folder: str | os.PathLike[str], trusted: bytes | None = None) -> Self:
        """Read and verify a bundle. Without a `trusted` key, any signer is accepted."""
        path = Path(folder).expanduser()
        if not (path / MANIFEST).is_file():
            raise BadInput(f"{folder} is no bundle: it has no {MANIFEST}.")
        on_disk, signature = _read_file(path, MANIFEST), _read_file(path, SIGNATURE)
        written = on_disk.replace(b"\r\n", b"\n")  # A manifest is signed with line feeds alone.
        signer = _verify_signature(path, written, signature)
        if trusted is not None and trusted != signer:
            raise BadInput(
                f"{folder} is signed by {signer.hex()}, which is not trusted. "
                f"The trusted key is {trusted.hex()}."
            )
        read_versioned(path / MANIFEST, FORMAT)
        manifest = json.loads(written)
        listed = manifest["files"] | (manifest[ORIGIN] if (path / ORIGIN).exists() else {})
        files = {MANIFEST: written, SIGNATURE: signature}
        for name, digest in listed.items():
            if (content := restore_line_endings(_read_file(path, name), digest)) is not None:
                files[name] = content
            elif on_disk != written:
                raise BadInput(
                    f"The line endings of the bundle {path} have been converted, as git does, and "
                    f"{name} cannot be restored. Copy the bundle again, with `* -text` in a "
                    f"{GIT_ATTRIBUTES} beside it."
                )
            else:
                raise _tampered(path, f"{name} does not match its hash")
        for extra in filter(Path.is_file, (path / ORIGIN).rglob("[!.]*")):
            if (name := extra.relative_to(path).as_posix()) not in listed:
                raise _tampered(path, f"{name} has been added")
        return cls(path, sha256(written)[:12], signer, manifest, files)

    def summary(self) -> dict[str, Any]:
        """Return the id, the signer and the manifest's facts, as `bundle check` shows them."""
        facts = {key: fact for key, fact in self.manifest.items() if key not in ("files", ORIGIN)}
        signer = self.signer.hex()
        return {"id": self.id, "signer": signer, "public_key": signer, **facts}

    def copy_to(self, folder: Path) -> None:
        """Write the verified files into a folder."""
        for name, content in (self.files | {GIT_ATTRIBUTES: NO_CONVERSION}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


class Trust(NamedTuple):
    """Whose bundles may be loaded. `any_signer` counts only if there is no key."""

    key: bytes | None
    any_signer: bool

    @classmethod
    def of(cls, key: str | os.PathLike[str] | None, any_signer: bool) -> Self:
        """Read the key. A blank one, such as an unset variable gives, is no key."""
        if not isinstance(any_signer, bool):  # The text "false" would count as true.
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
        """Return the trusted key, without which a release is never followed."""
        if self.key is None:
            raise BadInput(
                f"Following a release needs a trusted key. Give trusted_key: {KEY_FORMS}."
            )
        return self.key


class Arm(NamedTuple):
    """The side of a release's A/B split that a player is on."""

    bundle: str  # the bundle's id
    label: str  # This names the release's step, so that telemetry counts as evidence for it.


def arm_of(release: Mapping[str, Any], player: str) -> Arm:
    """Return a player's arm. A player who has the candidate at one step keeps it at later ones."""
    digest = hashlib.sha256(f"{release['salt']}:{player}".encode(errors="replace")).digest()
    is_chosen = int.from_bytes(digest[:4], "big") % 100 < release["percent"]
    return Arm(release["candidate" if is_chosen else "stable"], release["label"])


def read_arm(channel: Path, player: str) -> Arm:
    """Return a player's arm of the release in a channel, or raise `BadInput`."""
    if not is_player_id(player):
        raise BadInput(
            f"Following a release needs the player's own id. All players with the id {player!r} "
            "would get the same bundle."
        )
    release = read_versioned(channel / RELEASE, RELEASE_FORMAT)
    try:
        arm = arm_of(release, player)
        has_texts = all(isinstance(text, str) and text for text in (release["salt"], arm.label))
        if has_texts and 0 <= release["percent"] <= 100 and _BUNDLE_ID.fullmatch(arm.bundle):
            return arm
    except (LookupError, TypeError):
        pass
    raise BadInput(f"{channel / RELEASE} is damaged.")


def is_player_id(player: object) -> bool:
    """Say whether an id is a player's own, and not a platform's placeholder."""
    return player is not None and not _NO_ID.fullmatch(str(player))


def sign_bundle(folder: Path, facts: Mapping[str, Any], key: Ed25519PrivateKey) -> None:
    """Make a folder a bundle, by writing the manifest of its files and the signature."""
    (folder / GIT_ATTRIBUTES).write_bytes(NO_CONVERSION)
    hashes = hashes_below(folder)
    del hashes[GIT_ATTRIBUTES]
    origin = {name: hashes.pop(name) for name in list(hashes) if name.startswith(f"{ORIGIN}/")}
    written = json_bytes({"format": FORMAT, **facts, "files": hashes, ORIGIN: origin}, indent=1)
    (folder / MANIFEST).write_bytes(written)
    public, signature = key.public_key().public_bytes_raw(), key.sign(_PURPOSE + written)
    (folder / SIGNATURE).write_text(f"{public.hex()} {signature.hex()}")


def json_bytes(values: object, indent: int | None = None) -> bytes:
    """Return JSON in UTF-8 without escapes, so that the C++ and C# runtimes need decode none."""
    return json.dumps(values, ensure_ascii=False, allow_nan=False, indent=indent).encode()


def hashes_below(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of every file below a folder, by its relative path."""
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return {path.relative_to(folder).as_posix(): sha256(path.read_bytes()) for path in files}


def restore_line_endings(content: bytes, digest: str) -> bytes | None:
    """Return the content with the line endings that give it this hash, or None if none do."""
    if sha256(content) == digest:
        return content
    with_line_feeds = content.replace(b"\r\n", b"\n")
    forms = with_line_feeds, with_line_feeds.replace(b"\n", b"\r\n")
    return next((form for form in forms if sha256(form) == digest), None)


def sha256(content: bytes) -> str:
    """Return the SHA-256 digest in hex."""
    return hashlib.sha256(content).hexdigest()


def _verify_signature(path: Path, manifest: bytes, written: bytes) -> bytes:
    try:
        public, signature = (bytes.fromhex(part.decode()) for part in written.split())
        Ed25519PublicKey.from_public_bytes(public).verify(signature, _PURPOSE + manifest)
    except (ValueError, InvalidSignature):
        raise _tampered(path, f"{MANIFEST} does not match its signature") from None
    return public


def _read_file(path: Path, name: str) -> bytes:
    if not (_NAME.fullmatch(name) and (path / name).is_file()):
        raise _tampered(path, f"{name} is missing")
    if (path / name).stat().st_size > MOST_BYTES:
        raise _tampered(path, f"{name} is over {MOST_BYTES // 2**20} MiB")
    return (path / name).read_bytes()


def _tampered(path: Path, how: str) -> BadInput:
    return BadInput(f"The bundle {path} has been changed since it was signed: {how}.")
