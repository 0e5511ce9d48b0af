"""The objects below one s3:// address, through pyarrow."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

from tiltyard.core.errors import BadInput

_CHUNK = 16 * 2**20  # bytes in one request
# A `Path` leaves one of the two slashes.
_ADDRESS = re.compile(r"s3://?(?P<path>[\w.-]+(/[^?]*)?)(?P<options>\?.*)?", re.I | re.A | re.S)


class S3Error(OSError):
    """`strerror` is the cause alone."""

    def __init__(self, address: str, cause: str) -> None:
        super().__init__(None, cause, address)

    def __str__(self) -> str:
        return f"Cannot reach {self.filename}: {self.strerror}."


def is_url(place: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(place) or os.fspath(place).lower().startswith("s3:/")


def join_location(location: Path | str, name: str) -> Path | str:
    """An address keeps its options at the end."""
    if isinstance(location, Path):
        return location / name
    start, mark, options = location.partition("?")
    return f"{start}/{name}{mark}{options}"


def parse_address(address: str) -> tuple[str, str]:
    """`BUCKET/KEY`, and pyarrow's options with their question mark."""
    if not address.lower().startswith("s3:"):
        scheme = address.partition("://")[0][-20:]
        raise BadInput(f"{scheme}:// is not supported. Give a folder, or s3://BUCKET/NAME.")
    match = _ADDRESS.fullmatch(address)
    parts = list(filter(None, match["path"].split("/"))) if match else []
    if match is None or {".", ".."} & set(parts) or not address.isprintable():
        # It is not repeated, since it may hold a key.
        raise BadInput("An address has the form s3://BUCKET/NAME, with no credentials or `..`.")
    return "/".join(parts), match["options"] or ""


@dataclass(frozen=True)
class Prefix:
    """Names are relative to it, with `/` between their parts."""

    files: Any  # pyarrow's file system
    path: str
    options: str

    @classmethod
    def at(cls, address: str | os.PathLike[str]) -> Self:
        from pyarrow import fs

        path, options = parse_address(os.fspath(address))
        # With a delayed opening, a small file takes one request and not three.
        query = f"{options}&" if options[1:] else "?"
        uri = f"s3://{path.partition('/')[0]}{query}allow_delayed_open=true"
        try:  # only this way in finds a bucket's region, and reads AWS_ENDPOINT_URL
            files, _ = fs.FileSystem.from_uri(uri)
        except (OSError, ValueError) as error:
            raise BadInput(f"Cannot open s3://{path}: {_cause(error)}.") from None
        return cls(files, path, options)

    def __str__(self) -> str:
        return f"s3://{self.path}{self.options}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    def entries(self) -> set[str]:
        """The files and folders directly below it."""
        return {info.base_name for info in self._list(recursive=False)}

    def names(self, *, recursive: bool = True) -> list[str]:
        """Of its files, oldest first."""
        found = [(info.mtime_ns, info.path) for info in self._list(recursive) if info.is_file]
        names = [path.removeprefix(f"{self.path}/") for _, path in sorted(found)]
        return [name for name in names if ".." not in name.split("/")]  # none may leave a mirror

    def _list(self, recursive: bool) -> list[Any]:
        from pyarrow import fs

        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self._errors():
            return list(self.files.get_file_info(selector))

    def read(self, name: str) -> bytes | None:
        with self._errors(), suppress(FileNotFoundError), self._open(name) as stored:
            return bytes(stored.read())
        return None

    def download(self, name: str, path: Path) -> None:
        """Leaves no file where there is no object."""
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._errors(), self._open(name) as stored, path.open("wb") as file:
                shutil.copyfileobj(stored, file, _CHUNK)
        except FileNotFoundError:
            path.unlink(missing_ok=True)

    def _open(self, name: str) -> Any:
        return self.files.open_input_file(f"{self.path}/{name}")

    def write(self, name: str, content: BinaryIO) -> None:
        """S3 shows the old object or the new, never a part."""
        target = f"{self.path}/{name}"
        with self._errors(), self.files.open_output_stream(target, compression=None) as stored:
            shutil.copyfileobj(content, stored, _CHUNK)

    def delete(self, name: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self.files.delete_file(f"{self.path}/{name}")

    def delete_folder(self, name: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self.files.delete_dir(f"{self.path}/{name}")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise S3Error(str(self), _cause(error)) from error


def _cause(error: Exception) -> str:
    """Without pyarrow's account of which key and request it was."""
    text = " ".join(str(error).partition("(Request ID")[0].split())
    return text[max(0, text.find("AWS Error")) :].rstrip(".")[:300]
