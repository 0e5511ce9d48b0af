"""Finds the files of lore at a path, and turns each into passages according to its format."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.core.tables import SUFFIXES as TABLES
from tiltyard.core.tables import read_table
from tiltyard.core.text_files import decode_text
from tiltyard.monsters.arena.open5e import read_creatures
from tiltyard.monsters.lore import records
from tiltyard.monsters.lore.passages import Passage
from tiltyard.monsters.lore.prose import markdown_passages, text_passages

_MAX_FILES, _MAX_FILE_BYTES, _MAX_PASSAGES = 20_000, 2**26, 200_000
_PROSE = {".md": markdown_passages, ".markdown": markdown_passages, ".txt": text_passages}
SUFFIXES = (*_PROSE, *TABLES)
_CREATURES = "creature.json"
_OPEN5E = ("creatureaction.json", "creatureactionattack.json", "creaturetrait.json")


def load_lore(path: Path) -> dict[Path, list[Passage]]:
    """Return the passages of each file at a path, which may be a file or a folder."""
    found, count = {}, 0
    for file in _find_files(path.resolve()):
        passages = {}
        for passage in _load_file(file):
            passages[passage.id] = passage
            if count + len(passages) > _MAX_PASSAGES:
                raise BadInput(f"{path} has over {_MAX_PASSAGES:,} passages, the limit.")
        found[file] = list(passages.values())
        count += len(passages)
    if not count:
        raise BadInput(f"{path} holds no lore: there is no paragraph or row in it.")
    return found


def _find_files(path: Path) -> list[Path]:
    if not path.exists():
        raise BadInput(f"Cannot read {path}: there is no such file or folder.")
    if path.is_dir():
        files = sorted(_walk(path))
    elif path.suffix.lower() in SUFFIXES:
        files = [path]
    else:
        raise BadInput(f"{path} is no lore that can be read. Save it as {', '.join(SUFFIXES)}.")
    if not files:
        raise BadInput(f"The folder {path} has no lore ({', '.join(SUFFIXES)}).")
    return list(dict.fromkeys(map(_main_file, files)))


def _walk(folder: Path) -> Iterator[Path]:
    count = 0
    for file in folder.rglob("*"):
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if file.suffix.lower() in SUFFIXES and not is_hidden and file.is_file():
            if (count := count + 1) > _MAX_FILES:
                raise BadInput(f"{folder} has over {_MAX_FILES:,} files, the limit.")
            yield file


def _main_file(file: Path) -> Path:
    """Return the file that stands for this one. All of Open5e's files are one source."""
    siblings = file.parent.iterdir() if file.name.lower() in _OPEN5E else ()
    return next((sibling for sibling in siblings if sibling.name.lower() == _CREATURES), file)


def _load_file(file: Path) -> Iterable[Passage]:
    if (size := file.stat().st_size) > _MAX_FILE_BYTES:
        raise BadInput(f"{file} is over {_MAX_FILE_BYTES // 2**20} MiB, the limit.")
    if not size:
        return ()
    siblings = file.parent.iterdir() if file.name.lower() == _CREATURES else ()
    if any(sibling.name.lower() in _OPEN5E for sibling in siblings):
        return chain.from_iterable(map(records.creature_passages, read_creatures(file.parent)))
    if reader := _PROSE.get(file.suffix.lower()):
        text = decode_text(file.read_bytes(), file).replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in text:
            raise BadInput(f"{file} is not UTF-8 text. Save it as UTF-8.")
        return reader(text.replace("\N{NO-BREAK SPACE}", " "), file)
    return _table_passages(file)


def _table_passages(file: Path) -> Iterator[Passage]:
    for row in read_table(file, records.COLUMNS):
        read = records.telemetry_passages if "telemetry" in row.values else records.record_passages
        yield from read(row.values, file.name + row.place.removeprefix(str(file)), file.stem)
