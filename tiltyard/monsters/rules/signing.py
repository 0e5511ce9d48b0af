"""Ed25519 keys, and the line that signs a rule file.

The signature covers all the rest of the text, comments too, but not what editors and git change
unasked: line endings, a byte-order mark, and blank space at the end.

A key has one name everywhere: the 64 hex digits of its public half, which can be given back
wherever a trusted key is asked for.
"""

import base64
import hashlib
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tiltyard.core.errors import BadInput
from tiltyard.core.machine import config_folder
from tiltyard.core.text_files import read_text

_LINE = re.compile(r"^signature: *ed25519 +(\S+) +(\S+) *$", re.MULTILINE)
_PURPOSE = b"tiltyard rules 1\n"  # This keeps other signed data from passing for rules.
# Anybody can forge a signature for the key of all zeros, which is a likely placeholder.
_KEY_NAME = re.compile("(?!0{64})[0-9a-fA-F]{64}")
KEY_FORMS = "a .pub file, or the 64 hex digits that `tiltyard bundle check` prints"


class SignedText(NamedTuple):
    """A rule file's text without its signature line, and what that line says of it."""

    body: str  # the text that is signed, and the only text that is read
    signer: str | None = None  # the name of the key in its signature line
    is_intact: bool = False


def read_signature(text: str) -> SignedText:
    """Split the signature line from a rule file's text, and verify it."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    body = _LINE.sub("", text).rstrip(" \t\n") + "\n"
    if not (lines := _LINE.findall(text)):
        return SignedText(body)
    try:
        public, signature = (base64.b64decode(part, validate=True) for part in lines[-1])
        key = Ed25519PublicKey.from_public_bytes(public)
    except ValueError:
        return SignedText(body, "an unreadable key")
    try:
        key.verify(signature, _PURPOSE + body.encode())
    except InvalidSignature:
        return SignedText(body, public.hex())
    return SignedText(body, public.hex(), True)


def sign_text(text: str, key: Ed25519PrivateKey) -> str:
    """Return a rule file's text with a new signature line in the place of any old one."""
    body = read_signature(text).body
    parts = key.public_key().public_bytes_raw(), key.sign(_PURPOSE + body.encode())
    written = " ".join(base64.b64encode(part).decode() for part in parts)
    whole = f"{body}signature: ed25519 {written}\n"
    return whole.replace("\n", "\r\n") if "\r\n" in text else whole


def check_trust(signed: SignedText, key: str | os.PathLike[str], source: str) -> None:
    """Raise `BadInput` unless the text is signed by the trusted key, and unchanged."""
    trusted = trusted_bytes(key).hex()
    if signed.signer is None:
        raise BadInput(f"{source} is not signed, and only rules signed by {trusted} are trusted.")
    if not signed.is_intact:
        raise BadInput(f"{source} has been changed since it was signed.")
    if signed.signer != trusted:
        raise BadInput(f"{source} is signed by {signed.signer}, not by the trusted key {trusted}.")


def trusted_bytes(key: str | os.PathLike[str]) -> bytes:
    """Return the public key that a .pub file holds, or that its hex digits name."""
    if not isinstance(key, str | os.PathLike):
        raise BadInput(f"A trusted key is {KEY_FORMS}, not {type(key).__name__}.")
    if is_key_name(text := os.fspath(key)):
        return bytes.fromhex(text.strip())
    if not os.path.isfile(path := os.path.expanduser(text)):  # noqa: PTH111, PTH113
        # Only one line is shown, in case a private key's text was given.
        shown = text.strip().partition("\n")[0][:200]
        raise BadInput(f"{shown!r} is no trusted key. Give {KEY_FORMS}.")
    public = _read_key(Path(path), serialization.load_pem_public_key)
    if not isinstance(public, Ed25519PublicKey):
        raise BadInput(f"{Path(path)} is no public Ed25519 key: give the .pub file.")
    return public.public_bytes_raw()


def is_key_name(text: str) -> bool:
    """Say whether the text is a public key's 64 hex digits."""
    return bool(_KEY_NAME.fullmatch(text.strip()))


def key_name(key: Ed25519PrivateKey) -> str:
    """Return the hex digits of a private key's public half."""
    return key.public_key().public_bytes_raw().hex()


def is_same_key(stored: str | None, name: str | None) -> bool:
    """Say whether a stored signer is the named key. 0.1.0 stored a fingerprint of the key."""
    if name is None or not is_key_name(name):
        return stored == name
    return stored in (name, hashlib.sha256(bytes.fromhex(name)).hexdigest()[:32])


def make_keys(stem: Path) -> tuple[Path, Path]:
    """Write STEM.key, which only its owner may read, and STEM.pub, and return their paths."""
    name = stem.name.removesuffix(".key").removesuffix(".pub")
    if not name or stem.is_dir():
        raise BadInput(f"Give the keys a name, as in {stem / 'studio'}.")
    private, public = stem.with_name(f"{name}.key"), stem.with_name(f"{name}.pub")
    for path in filter(os.path.lexists, (private, public)):
        raise BadInput(f"{path} exists already, and a key is never replaced. Give another name.")
    key = Ed25519PrivateKey.generate()
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    stem.parent.mkdir(parents=True, exist_ok=True)
    private.touch(0o600, exist_ok=False)
    private.write_bytes(secret)
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    public.write_bytes(key.public_key().public_bytes(pem, form))
    return private, public


def signing_key(path: str | os.PathLike[str] | None) -> Ed25519PrivateKey:
    """Read a private key. The default is the user's own, which is made on first use."""
    if path is None:
        path = config_folder() / "signing.key"
        if not path.exists():
            make_keys(path)
            warnings.warn(
                f"Made {path} to sign with. Keep it: games will trust no other.", stacklevel=1
            )
    return read_private_key(Path(path).expanduser())


def read_private_key(path: Path) -> Ed25519PrivateKey:
    """Read an Ed25519 private key from a PEM file that has no password."""
    key = _read_key(path, lambda pem: serialization.load_pem_private_key(pem, None))
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(f"{path} is no private Ed25519 key without a password: give the .key file.")
    return key


def _read_key(path: Path, load: Any) -> object:
    text = read_text(path)
    try:
        return load(text.encode())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
