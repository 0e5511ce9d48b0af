"""Files in a local folder or below an s3:// address, for inputs and results.

S3 is reached by `pyarrow.fs`. It and boto3 are imported on first use, as a local run needs neither.
"""

import io
import os
import re
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self
from urllib.parse import parse_qsl

from tiltyard.core.errors import BadInput
from tiltyard.core.options import option
from tiltyard.runs import files
from tiltyard.runs.files import ScratchFolder, parse_versioned
from tiltyard.runs.paths import is_url, join_location, persistent_path

_CHUNK = 16 * 2**20  # bytes in one request
# An address that has been through a `Path` has only one of its two slashes.
_ADDRESS = re.compile(r"s3://?(?P<path>[\w.-]+(/[^?]*)?)(?P<options>\?.*)?", re.I | re.A | re.S)
# S3 answers with these if the object has changed, is being changed, or has gone.
_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_scratch = cache(ScratchFolder)


def open_store(place: str | os.PathLike[str]) -> "FileStore":
    """Return the store for a folder or an s3:// address."""
    if is_url(place):
        return S3Store.at(place)
    if (folder := persistent_path(place)).is_file():
        raise BadInput(f"{place} is a file. Give a folder, or s3://BUCKET/NAME.")
    return LocalStore(folder)


def location_of(out: str | os.PathLike[str]) -> Path | str:
    """Return the address in its plain form, or the absolute path that outlasts a job."""
    return str(S3Store.at(out)) if is_url(out) else persistent_path(out)


def require_empty(out: str | os.PathLike[str]) -> Path | str:
    """Return the location for a result, or raise `BadInput` if it holds something already."""
    if list_entries(location := location_of(out)):
        raise BadInput(
            f"{out} holds something already. Give a new or empty folder as {option('out')}."
        )
    return location


def list_entries(out: Path | str) -> set[str]:
    """Return the names in a folder, or a file's own name."""
    if isinstance(out, str):
        return S3Store.at(out).entries()
    return {path.name for path in (out.iterdir() if out.is_dir() else [out]) if path.exists()}


def local_copy(location: str | os.PathLike[str], name: str = "") -> Path:
    """Return a file, or the file of that name in a folder. One on S3 is downloaded first."""
    if not is_url(location):
        return Path(location, name).expanduser()
    address = join_location(str(location), name) if name else location
    start, mark, options = str(address).partition("?")
    folder, _, name = start.rpartition("/")
    path = _scratch().path / uuid.uuid4().hex / name
    S3Store.at(folder + mark + options).download(name, path)
    return path


def local_folder(location: str | os.PathLike[str]) -> Path:
    """Return a folder. One on S3 is downloaded first, and lasts as long as this process."""
    if not is_url(location):
        return Path(location).expanduser()
    store = S3Store.at(location)
    path = _scratch().path / uuid.uuid4().hex
    for name in store.names():
        store.download(name, path / name)
    return path


@contextmanager
def staged_folder(out: Path | str) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `out` if nothing is raised."""
    beside = out.parent if isinstance(out, Path) else None
    if beside:
        beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=beside, prefix=".") as scratch:
        (built := Path(scratch, "partial")).mkdir()
        yield built
        if isinstance(out, str):
            store = S3Store.at(out)
            for path in filter(Path.is_file, built.rglob("*")):
                with path.open("rb") as file:
                    store.upload(path.relative_to(built).as_posix(), file)
        elif not out.exists():
            built.rename(out)
        else:  # It may be the folder that the user's shell is in.
            for path in built.iterdir():
                path.rename(out / path.name)


class FileStore(ABC):
    """A tree of files, in which a reader finds a file's old content or its new, never a part.

    Names are relative to `location`, with `/` between their parts.
    """

    location: Path | str

    def __str__(self) -> str:
        return str(self.location)

    def place_of(self, name: str) -> Path | str:
        """Return the path or address of a file, as a user would write it."""
        return join_location(self.location, name)

    @abstractmethod
    def names(self, below: str = "") -> list[str]:
        """Return the sorted names of all files in the folder `below`, relative to that folder."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""

    def read_changing(self, name: str) -> bytes | None:
        """Read a file that others may be replacing at this moment."""
        return self.read(name)

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file, with any folders that lead to it."""

    @abstractmethod
    def replace_if(self, name: str, expected: bytes | None, content: bytes) -> bool:
        """Write a file only if it holds `expected`, in one atomic step, and return whether it did.

        If `expected` is None, the file must not exist yet.
        """

    def read_json(self, name: str, newest: int) -> dict[str, Any] | None:
        """Read a JSON object whose format is at most `newest`, or return None if there is none."""
        return self.parse(name, self.read(name), newest)

    def parse(self, name: str, content: bytes | None, newest: int) -> dict[str, Any] | None:
        """Do as `read_json` does, with content that has been read already."""
        return None if content is None else parse_versioned(content, newest, self.place_of(name))

    def write_json(self, name: str, values: object) -> None:
        """Write values as indented JSON."""
        self.write(name, json_bytes(values))


def json_bytes(values: object) -> bytes:
    """Return the bytes that `FileStore.write_json` stores for these values."""
    return files.to_json(values, indent=1).encode()


class LocalStore(FileStore):
    """A folder on this machine, where writes are renames and writers share a lock."""

    def __init__(self, folder: Path) -> None:
        self.location = self._folder = folder

    def names(self, below: str = "") -> list[str]:
        folder = self._folder / below
        paths = filter(Path.is_file, folder.rglob("[!.]*"))
        return sorted(path.relative_to(folder).as_posix() for path in paths)

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):  # It may go between the check and the read.
            return path.read_bytes() if (path := self._folder / name).is_file() else None
        return None

    def write(self, name: str, content: bytes) -> None:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, content, concurrent=True)

    def replace_if(self, name: str, expected: bytes | None, content: bytes) -> bool:
        self._folder.mkdir(parents=True, exist_ok=True)
        with files.folder_lock(self._folder):
            if is_unchanged := self.read(name) == expected:
                self.write(name, content)
        return is_unchanged


class S3Error(OSError):
    """A request to S3 failed. `strerror` holds the cause alone."""

    def __init__(self, address: str, cause: str) -> None:
        super().__init__(None, cause, address)

    def __str__(self) -> str:
        return f"Cannot reach {self.filename}: {self.strerror}."


class S3Store(FileStore):
    """The objects below an s3:// address. Conditional writes need boto3, as pyarrow has none."""

    def __init__(self, filesystem: Any, path: str, options: str) -> None:
        self.filesystem, self.path, self._options = filesystem, path, options
        self.location = f"s3://{path}{options}"

    @classmethod
    def at(cls, address: str | os.PathLike[str]) -> Self:
        """Connect to the bucket of that address."""
        from pyarrow import fs

        path, options = parse_address(os.fspath(address))
        # With a delayed opening, a small file takes one request and not three.
        query = f"{options}&" if options[1:] else "?"
        uri = f"s3://{path.partition('/')[0]}{query}allow_delayed_open=true"
        try:  # Only `from_uri` finds a bucket's region, and reads AWS_ENDPOINT_URL.
            filesystem, _ = fs.FileSystem.from_uri(uri)
        except (OSError, ValueError) as error:
            raise BadInput(f"Cannot open s3://{path}: {_cause(error)}.") from None
        return cls(filesystem, path, options)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, f"{self.path}/{name}", self._options)

    def entries(self) -> set[str]:
        """Return the names of the files and folders directly below the address."""
        return {info.base_name for info in self._list(recursive=False)}

    def names(self, below: str = "") -> list[str]:
        return sorted((self / below if below else self).names_by_age())

    def names_by_age(self, *, recursive: bool = True) -> list[str]:
        """Return the names of the files, oldest first, without any that would leave a folder."""
        dated = [(info.mtime_ns, info.path) for info in self._list(recursive) if info.is_file]
        names = [path.removeprefix(f"{self.path}/") for _, path in sorted(dated)]
        return [name for name in names if ".." not in name.split("/")]

    def read(self, name: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError), self._open(name) as stored:
            return bytes(stored.read())
        return None

    def download(self, name: str, path: Path) -> None:
        """Copy a file to `path`. If there is no such file, none is left at `path` either."""
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._errors(), self._open(name) as stored, path.open("wb") as file:
                shutil.copyfileobj(stored, file, _CHUNK)
        except FileNotFoundError:
            path.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        self.upload(name, io.BytesIO(content))

    def upload(self, name: str, content: BinaryIO) -> None:
        """Write what is left of an open file under that name."""
        target = f"{self.path}/{name}"
        with self._errors(), self.filesystem.open_output_stream(target, compression=None) as stored:
            shutil.copyfileobj(content, stored, _CHUNK)

    def read_changing(self, name: str) -> bytes | None:
        # This takes one request. pyarrow takes two, and the object may change between them.
        with self._boto_errors(), suppress(self._client.exceptions.NoSuchKey):
            return bytes(self._client.get_object(**self._bucket_and_key(name))["Body"].read())
        return None

    def replace_if(self, name: str, expected: bytes | None, content: bytes) -> bool:
        target = self._bucket_and_key(name)
        with self._boto_errors():
            try:
                condition = {"IfNoneMatch": "*"}
                if expected is not None:
                    stored = self._client.get_object(**target)
                    if stored["Body"].read() != expected:
                        return False
                    condition = {"IfMatch": stored["ETag"]}
                self._client.put_object(**target, Body=content, **condition)
            except self._client.exceptions.ClientError as error:
                if error.response.get("Error", {}).get("Code") not in _CONFLICTS:
                    raise
                # A request that is sent again, after its answer was lost, conflicts with itself.
                return self.read_changing(name) == content
        return True

    def move(self, name: str, new_name: str) -> None:
        """Give a file another name, by a copy within the bucket."""
        with self._errors():
            self.filesystem.move(f"{self.path}/{name}", f"{self.path}/{new_name}")

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""
        with self._errors(), suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.path}/{name}")

    def delete_folder(self, name: str) -> None:
        """Delete a folder with all that it holds, if it is there."""
        with self._errors(), suppress(FileNotFoundError):
            self.filesystem.delete_dir(f"{self.path}/{name}")

    def _open(self, name: str) -> Any:
        return self.filesystem.open_input_file(f"{self.path}/{name}")

    def _list(self, recursive: bool) -> list[Any]:
        from pyarrow import fs

        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self._errors():
            return list(self.filesystem.get_file_info(selector))

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        options = dict(parse_qsl(self._options[1:]))
        if endpoint := options.get("endpoint_override"):
            scheme = "" if "://" in endpoint else f"{options.get('scheme', 'https')}://"
            endpoint = scheme + endpoint
        is_verified = options.get("tls_verify_certificates", "true").lower() not in ("false", "0")
        return boto3.Session().client(
            "s3",
            region_name=self.filesystem.region or None,
            endpoint_url=endpoint,
            verify=is_verified and options.get("tls_ca_file_path"),
            # Not every store that speaks S3 takes boto3's newer checksums.
            config=Config(request_checksum_calculation="when_required"),
        )

    def _bucket_and_key(self, name: str) -> dict[str, str]:
        bucket, _, key = f"{self.path}/{name}".partition("/")
        return {"Bucket": bucket, "Key": key}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise S3Error(str(self), _cause(error)) from error

    @contextmanager
    def _boto_errors(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise S3Error(str(self), str(error).rstrip(".")[:300]) from error


def parse_address(address: str) -> tuple[str, str]:
    """Split an s3:// address into `BUCKET/KEY` and pyarrow's options, with their question mark."""
    if not address.lower().startswith("s3:"):
        scheme = address.partition("://")[0][-20:]
        raise BadInput(f"{scheme}:// is not supported. Give a folder, or s3://BUCKET/NAME.")
    match = _ADDRESS.fullmatch(address)
    parts = list(filter(None, match["path"].split("/"))) if match else []
    if match is None or {".", ".."} & set(parts) or not address.isprintable():
        # The message does not repeat the address, since it may hold a key.
        raise BadInput("An address has the form s3://BUCKET/NAME, with no credentials or `..`.")
    return "/".join(parts), match["options"] or ""


def _cause(error: Exception) -> str:
    """Return pyarrow's message without its account of which key and request it was."""
    text = " ".join(str(error).partition("(Request ID")[0].split())
    return text[max(0, text.find("AWS Error")) :].rstrip(".")[:300]
