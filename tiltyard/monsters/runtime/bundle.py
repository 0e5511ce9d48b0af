"""A bundle: a monster's files, a manifest of their hashes, and a signature of that manifest."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tiltyard.core.errors import BadInput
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
        found, signature = _content(path, MANIFEST), _content(path, SIGNATURE)
        written = found.replace(b"\r\n", b"\n")  # a manifest is signed with line feeds alone
        signer = _signer(path, written, signature)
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
            if (content := as_hashed(_content(path, name), digest)) is not None:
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


def seal(folder: Path, facts: Mapping[str, Any], key: Ed25519PrivateKey) -> None:
    (folder / GIT_ATTRIBUTES).write_bytes(NO_CONVERSION)
    hashes = hashes_below(folder)
    del hashes[GIT_ATTRIBUTES]
    origin = {name: hashes.pop(name) for name in list(hashes) if name.startswith(f"{ORIGIN}/")}
    written = as_written({"format": FORMAT, **facts, "files": hashes, ORIGIN: origin}, indent=1)
    (folder / MANIFEST).write_bytes(written)
    public, signature = key.public_key().public_bytes_raw(), key.sign(_PURPOSE + written)
    (folder / SIGNATURE).write_text(f"{public.hex()} {signature.hex()}")


def as_written(values: object, indent: int | None = None) -> bytes:
    """UTF-8 without escapes, which spares the cores from decoding any."""
    return json.dumps(values, ensure_ascii=False, allow_nan=False, indent=indent).encode()


def hashes_below(folder: Path) -> dict[str, str]:
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return {path.relative_to(folder).as_posix(): sha256(path.read_bytes()) for path in files}


def as_hashed(content: bytes, digest: str) -> bytes | None:
    """Return the content with the line endings that give it this hash, or None if none do."""
    if sha256(content) == digest:
        return content
    with_line_feeds = content.replace(b"\r\n", b"\n")
    forms = with_line_feeds, with_line_feeds.replace(b"\n", b"\r\n")
    return next((one for one in forms if sha256(one) == digest), None)


def is_bundle(folder: str | os.PathLike[str]) -> bool:
    return Path(folder, MANIFEST).expanduser().is_file()


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _signer(path: Path, manifest: bytes, written: bytes) -> bytes:
    try:
        public, signature = (bytes.fromhex(part.decode()) for part in written.split())
        Ed25519PublicKey.from_public_bytes(public).verify(signature, _PURPOSE + manifest)
    except (ValueError, InvalidSignature):
        raise _tampered(path, f"{MANIFEST} does not match its signature") from None
    return public


def _content(path: Path, name: str) -> bytes:
    if not (_NAME.fullmatch(name) and (path / name).is_file()):
        raise _tampered(path, f"{name} is missing")
    if (path / name).stat().st_size > MOST_BYTES:
        raise _tampered(path, f"{name} is over {MOST_BYTES // 2**20} MiB")
    return (path / name).read_bytes()


def _tampered(path: Path, how: str) -> BadInput:
    return BadInput(f"The bundle {path} has been changed since it was signed: {how}.")
