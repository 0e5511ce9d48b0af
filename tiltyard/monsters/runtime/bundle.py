"""A bundle: a monster's files, a manifest of their hashes, and a signature of that manifest."""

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
ORIGIN = "origin"  # the run that it came from, which players need not have
MOST_BYTES = 2**28  # of each file
# This file tells git to leave the line endings alone. It is not signed, and need not be there.
GIT_ATTRIBUTES, NO_CONVERSION = ".gitattributes", b"* -text\n"
_PURPOSE = b"tiltyard bundle 1\n"  # so that nothing else signed with the key passes for one
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")

RELEASE_FORMAT = 1
RELEASE, BUNDLES = "release.json", "bundles"
_BUNDLE_ID = re.compile("[0-9a-f]{12}")  # and so no path that leads out of the channel
# A platform with no id to give gives one of these to all: nothing, "n/a", or a GUID of zeros.
_NO_ID = re.compile(r"\s*(n/a|[0-]{16,})?\s*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Bundle:
    path: Path
    id: str
    signer: bytes  # the public key
    manifest: dict[str, Any]
    files: dict[str, bytes]  # as they were signed, with the manifest and its signature

    @classmethod
    def read(cls, folder: str | os.PathLike[str], trusted: bytes | None = None) -> Self:
        """Check a bundle. With no key to trust, it is only known to be as its signer left it."""
        path = Path(folder).expanduser()
        if not (path / MANIFEST).is_file():
            raise BadInput(f"{folder} is no bundle: it has no {MANIFEST}.")
        found, signature = _read_file(path, MANIFEST), _read_file(path, SIGNATURE)
        written = found.replace(b"\r\n", b"\n")  # a manifest is signed with line feeds alone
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
            elif found != written:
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
        facts = {name: one for name, one in self.manifest.items() if name not in ("files", ORIGIN)}
        return {
            "id": self.id,
            "signer": self.signer.hex(),
            "public_key": self.signer.hex(),
            **facts,
        }

    def copy_to(self, folder: Path) -> None:
        for name, content in (self.files | {GIT_ATTRIBUTES: NO_CONVERSION}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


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


class Arm(NamedTuple):
    bundle: str  # its id
    label: str  # of the release's step, by which telemetry counts as evidence for it


def arm_of(release: Mapping[str, Any], player: str) -> Arm:
    """A player who has the candidate at one step has it at every later one."""
    digest = hashlib.sha256(f"{release['salt']}:{player}".encode(errors="replace")).digest()
    is_chosen = int.from_bytes(digest[:4], "big") % 100 < release["percent"]
    return Arm(release["candidate" if is_chosen else "stable"], release["label"])


def read_arm(channel: Path, player: str) -> Arm:
    if not is_player_id(player):
        raise BadInput(
            f"Following a release needs the player's own id. All players with the id {player!r} "
            "would get the same bundle."
        )
    release = read_versioned(channel / RELEASE, RELEASE_FORMAT)
    try:
        arm = arm_of(release, player)
        has_texts = all(isinstance(one, str) and one for one in (release["salt"], arm.label))
        if has_texts and 0 <= release["percent"] <= 100 and _BUNDLE_ID.fullmatch(arm.bundle):
            return arm
    except (LookupError, TypeError):
        pass
    raise BadInput(f"{channel / RELEASE} is damaged.")


def is_player_id(player: object) -> bool:
    return player is not None and not _NO_ID.fullmatch(str(player))


def is_bundle(folder: str | os.PathLike[str]) -> bool:
    return Path(folder, MANIFEST).expanduser().is_file()


def sign_bundle(folder: Path, facts: Mapping[str, Any], key: Ed25519PrivateKey) -> None:
    (folder / GIT_ATTRIBUTES).write_bytes(NO_CONVERSION)
    hashes = hashes_below(folder)
    del hashes[GIT_ATTRIBUTES]
    origin = {name: hashes.pop(name) for name in list(hashes) if name.startswith(f"{ORIGIN}/")}
    written = json_bytes({"format": FORMAT, **facts, "files": hashes, ORIGIN: origin}, indent=1)
    (folder / MANIFEST).write_bytes(written)
    public, signature = key.public_key().public_bytes_raw(), key.sign(_PURPOSE + written)
    (folder / SIGNATURE).write_text(f"{public.hex()} {signature.hex()}")


def json_bytes(values: object, indent: int | None = None) -> bytes:
    """UTF-8 without escapes, which spares the cores from decoding any."""
    return json.dumps(values, ensure_ascii=False, allow_nan=False, indent=indent).encode()


def hashes_below(folder: Path) -> dict[str, str]:
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return {path.relative_to(folder).as_posix(): sha256(path.read_bytes()) for path in files}


def restore_line_endings(content: bytes, digest: str) -> bytes | None:
    """Return the content with the line endings that give it this hash, or None if none do."""
    if sha256(content) == digest:
        return content
    with_line_feeds = content.replace(b"\r\n", b"\n")
    forms = with_line_feeds, with_line_feeds.replace(b"\n", b"\r\n")
    return next((one for one in forms if sha256(one) == digest), None)


def sha256(content: bytes) -> str:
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
