"""The lore store: each file's passages, with hybrid search by keyword and by embedding."""

import hashlib
import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.lore import models
from tiltyard.monsters.lore.databases import Database, Postgres, SQLite
from tiltyard.monsters.lore.english import STOP_WORDS, sentences, stem_set, stems
from tiltyard.monsters.lore.passages import Passage, PassageKind, topic_of
from tiltyard.runs.files import check_format
from tiltyard.runs.paths import POSTGRES, without_password

FORMAT = 2
IN_MEMORY = ":memory:"
_MAX_RESULTS, _MAX_QUERY = 1000, 2000
_EMBEDDING_BATCH = 2000  # passages, whose vectors are in memory together

_CANDIDATES = 50  # from each way of searching, at the least
_WORDS_WEIGHT = 1.5  # It is over 1, so that having every word beats being only similar.
_RANK_OFFSET = 60


@contextmanager
def open_store(
    location: str, *, create: bool = False, embedder: str | None = None
) -> Iterator["LoreStore"]:
    """Open the store in a SQLite file or at a postgresql:// URL, and close it at the end."""
    name = without_password(location)
    try:
        database = _connect(location, create)
    except sqlite3.Error as error:
        raise BadInput(f"Cannot open the lore store {name}: {error}.") from None
    with closing(database.connection):
        try:
            yield LoreStore(database, name, create, embedder)
        except database.failure as error:
            cause = str(error).partition("\n")[0]
            raise BadInput(f"The lore store {name} cannot be used: {cause}.") from None


def _connect(location: str, create: bool) -> Database:
    if location.lower().startswith(POSTGRES):
        return Postgres(location)
    if "://" in location:
        raise BadInput("A lore store is a SQLite file, or a postgresql:// URL.")
    path = Path(location).expanduser()
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise _no_store(location)
    return SQLite(path)


def _no_store(name: str) -> BadInput:
    return BadInput(f"There is no lore store at {name}. `tiltyard lore add PATH` makes one.")


class LoreStore:
    """The passages of many files, in one database with one embedding model."""

    def __init__(self, database: Database, name: str, create: bool, embedder: str | None) -> None:
        self._database, self.name = database, name
        self.embedder = embedder or models.DEFAULT_EMBEDDER
        if not self._exists():
            if not create:
                raise _no_store(name)
            return
        stored_format, self.embedder = database.run("SELECT format, embedder FROM lore_settings")[0]
        check_format(stored_format, FORMAT, name)
        if embedder not in (None, self.embedder):
            raise BadInput(f"{name} was made with --embedder {self.embedder}. Make another store.")

    def _exists(self) -> bool:
        return ("lore_settings",) in self._database.run(self._database.tables)

    def _is_format_1(self) -> bool:
        """Tell whether it is an old store, which is upgraded only when something is added."""
        return bool(self._database.run("SELECT 1 FROM lore_settings WHERE format = 1"))

    def add(self, files: Mapping[Path, Sequence[Passage]]) -> dict[str, int]:
        """Replace each file's passages with these, all or none, and count the changes."""
        database, counts = self._database, Counter(added=0, removed=0)
        with database.writing():
            if not self._exists():
                for statement in database.schema:
                    database.run(statement)
                database.run("INSERT INTO lore_settings VALUES (?, ?)", [1, self.embedder])
            if self._is_format_1():
                for statement in database.upgrade:
                    database.run(statement)
                database.run("UPDATE lore_settings SET format = ?", [FORMAT])
            for file, passages in files.items():
                added, removed = self._replace(str(file), passages)
                counts.update(added=added, removed=removed)
            if self.embedder != models.NONE:
                self._embed_missing()
        return {"files": len(files), **counts, "passages": len(self)}

    def _replace(self, source: str, passages: Sequence[Passage]) -> tuple[int, int]:
        """Make these the file's passages. Return how many are new, and how many have gone."""
        database = self._database
        wanted = {passage.id: passage for passage in passages}
        digest = hashlib.sha256(" ".join(wanted).encode()).hexdigest()
        query = "SELECT * FROM lore_sources WHERE source = ? OR digest = ?"
        known = dict(database.run(query, [source, digest]))
        moved = [path for path in known if source not in known and not Path(path).exists()]
        if moved:
            for table in ("lore_sources", "lore_passages"):
                database.run(f"UPDATE {table} SET source = ? WHERE source = ?", [source, moved[0]])
        database.run("DELETE FROM lore_sources WHERE source = ?", [source])
        database.run("INSERT INTO lore_sources VALUES (?, ?)", [source, digest])
        return self._write_passages(source, wanted)

    def _write_passages(self, source: str, wanted: Mapping[str, Passage]) -> tuple[int, int]:
        database = self._database
        query = "SELECT id, place, topics, context, position FROM lore_passages WHERE source = ?"
        stored = {key: tuple(rest) for key, *rest in database.run(query, [source])}
        gone = [(source, key) for key in stored if key not in wanted]
        new, changed = [], []
        for position, (key, passage) in enumerate(wanted.items()):
            topics = "|".join(["", *passage.topics, ""])
            metadata = passage.place, topics, json.dumps(passage.context), position
            if key not in stored:
                words = " ".join(stems(passage.search_text))
                content = passage.kind, json.dumps(passage.headings), passage.text, words
                new.append((*metadata, source, key, *content))
            elif stored[key] != metadata:
                changed.append((*metadata, source, key))
        database.run_each("DELETE FROM lore_passages WHERE source = ? AND id = ?", gone)
        database.run_each(
            "UPDATE lore_passages SET place = ?, topics = ?, context = ?, position = ? "
            "WHERE source = ? AND id = ?",
            changed,
        )
        database.run_each(
            "INSERT INTO lore_passages (place, topics, context, position, source, id, kind, "
            "headings, body, stems) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            new,
        )
        return len(new), len(gone)

    def _embed_missing(self) -> None:
        """Give vectors to the passages that are new, and to those that format 1 stored."""
        database = self._database
        has_sentences = "SELECT 1 FROM lore_sentences own WHERE own.number = lore_passages.number"
        missing = list(self._rows(f"NOT EXISTS ({has_sentences})").items())
        for first in range(0, len(missing), _EMBEDDING_BATCH):
            part = dict(missing[first : first + _EMBEDDING_BATCH])
            vectors = _embed_passages(self.embedder, list(part.values()))
            wholes, sentences = [], []
            for number, (whole, rows) in zip(part, vectors, strict=True):
                wholes.append((database.pack(whole), number))
                sentences += [(number, database.pack(row)) for row in rows]
            database.run_each("UPDATE lore_passages SET embedding = ? WHERE number = ?", wholes)
            database.run_each("INSERT INTO lore_sentences VALUES (?, ?)", sentences)

    def remove(self, path: Path) -> dict[str, int]:
        """Remove what came from a file or a folder, and count the changes."""
        database, before = self._database, len(self)
        with database.writing():
            sources = database.run("SELECT source FROM lore_sources")
            gone = [row for row in sources if Path(row[0]).is_relative_to(path.resolve())]
            if not gone:
                raise BadInput(f"Nothing in {self.name} came from {path}.")
            for table in ("lore_sources", "lore_passages"):
                database.run_each(f"DELETE FROM {table} WHERE source = ?", gone)
        left = len(self)
        return {"files": len(gone), "added": 0, "removed": before - left, "passages": left}

    def __len__(self) -> int:
        return int(self._database.run("SELECT count(DISTINCT id) FROM lore_passages")[0][0])

    def search(
        self, query: str, limit: int, *, encounters_of: str | None = None
    ) -> list[tuple[Passage, float]]:
        """Return passages and their scores, the best first."""
        if not (query.strip() and len(query) <= _MAX_QUERY and 1 <= limit <= _MAX_RESULTS):
            raise BadInput(
                f"A search takes 1 to {_MAX_QUERY:,} characters, and gives 1 to "
                f"{_MAX_RESULTS:,} results."
            )
        where, values = ("TRUE", []) if encounters_of is None else _where_about(encounters_of, "=")
        if not self._database.run(f"SELECT 1 FROM lore_passages WHERE {where} LIMIT 1", values):
            return []
        words = list(dict.fromkeys(word for word in stems(query) if word not in STOP_WORDS))
        count = max(2 * limit, _CANDIDATES)
        scores: dict[int, float] = {}
        if encounters_of is not None:  # Where too few match, the latest make up the number.
            latest = f"SELECT number, 0 FROM lore_passages WHERE {where} ORDER BY number DESC"
            scores = dict(self._database.run(f"{latest} LIMIT ?", [*values, limit]))
        if words:
            scores |= _reciprocal_ranks(self._database.keyword_search(words, where, values, count))
        similar = self._vector_scores(query, where, values, count)
        passages = self._read(f"number IN ({', '.join(map(str, [-1, *scores, *similar]))})")
        if similar:
            idf, least = self._idf(words), min(similar.values())
            for number, passage in passages.items():
                score = similar.get(number, least) + _keyword_score(passage, idf)
                scores[number] = scores.get(number, 0) + score
        best = sorted(passages, key=lambda number: (-scores[number], passages[number].id))
        return [(passages[number], scores[number]) for number in best[:limit]]

    def _vector_scores(
        self, query: str, where: str, values: list[Any], count: int
    ) -> dict[int, float]:
        """Score the passages that are nearest in meaning, if the store has an embedder."""
        if self.embedder == models.NONE:
            return {}
        vectors = f"SELECT number, embedding FROM lore_passages WHERE {where}"
        if not self._is_format_1():
            vectors += (
                " UNION ALL SELECT number, lore_sentences.embedding "
                f"FROM lore_passages JOIN lore_sentences USING (number) WHERE {where}"
            )
            values = values * 2
        vector = models.embed(self.embedder, [query])[0]
        return _scale_similarities(self._database.vector_search(vector, vectors, values, count))

    def _idf(self, words: Sequence[str]) -> dict[str, float]:
        """Return each word's inverse document frequency, as BM25 has it."""
        ((total,),) = self._database.run("SELECT count(*) FROM lore_passages")
        counts = {word: self._database.document_frequency(word) for word in words}
        return {word: math.log(1 + (total - n + 0.5) / (n + 0.5)) for word, n in counts.items()}

    def about(self, species: str) -> list[Passage]:
        """Return what stands under a species' name or mentions it in prose, except encounters."""
        return list(self._read(*_where_about(species, "!=")).values())

    def _read(self, where: str, values: Sequence[Any] = ()) -> dict[int, Passage]:
        """Return passages by their numbers. What two files both say is there once."""
        by_id: dict[str, tuple[int, Passage]] = {}
        for number, passage in self._rows(where, values).items():
            by_id.setdefault(passage.id, (number, passage))
        return dict(by_id.values())

    def _rows(self, where: str, values: Sequence[Any] = ()) -> dict[int, Passage]:
        """Return passages by their numbers, file by file and in each file's own order."""
        last = "NULL, number" if self._is_format_1() else "context, position"
        columns = f"source, number, headings, body, kind, place, topics, {last}"
        rows = self._database.run(f"SELECT {columns} FROM lore_passages WHERE {where}", values)
        rows.sort(key=lambda row: (Path(row[0]), row[-1]))
        return {row[1]: _decode_passage(*row[2:-1]) for row in rows}


def _decode_passage(
    headings: str, text: str, kind: PassageKind, place: str, topics: str, context: str | None
) -> Passage:
    above = json.loads(context or "null")
    metadata = place, tuple(topics.split("|")[1:-1]), None if above is None else tuple(above)
    return Passage(tuple(json.loads(headings)), text, kind, *metadata)


def _where_about(species: str, is_encounter: str) -> tuple[str, list[Any]]:
    """Return a WHERE clause and its values. A stem holds none of LIKE's wildcards."""
    topic = topic_of(species)
    named = "topics LIKE ? OR (kind IN ('prose', 'encounter') AND ' ' || stems || ' ' LIKE ?)"
    return f"kind {is_encounter} 'encounter' AND ({named})", [f"%|{topic}|%", f"% {topic} %"]


def _embed_passages(embedder: str, passages: Sequence[Passage]) -> Iterator[tuple[Array, Array]]:
    """Yield each passage's own vector, and a row for each of its sentences.

    One sentence is lost in the vector of a long passage. A sentence's row is the mean of its
    vector alone and its vector under the title, which says whom "it" means.
    """
    bare = [sentences(passage.text) for passage in passages]
    titled = [
        [replace(passage, text=sentence).search_text for sentence in group]
        for passage, group in zip(passages, bare, strict=True)
    ]
    texts = [passage.search_text for passage in passages]
    texts += [text for group in bare + titled for text in group]
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    vectors = models.embed(embedder, list(rows))
    for passage, *forms in zip(passages, bare, titled, strict=True):
        alone, under_title = (vectors[[rows[text] for text in form]] for form in forms)
        yield vectors[rows[passage.search_text]], (alone + under_title) / 2


def _reciprocal_ranks(ranking: Sequence[int]) -> dict[int, float]:
    """Turn an order into scores that are small enough to settle only near ties."""
    return {number: 1 / (_RANK_OFFSET + rank) for rank, number in enumerate(ranking, 1)}


def _scale_similarities(similarities: Mapping[int, float]) -> dict[int, float]:
    """Scale similarities so that the best is 1 and the fiftieth is 0, whatever a model's range."""
    nearest = list(similarities.values())[:_CANDIDATES]
    best, spread = nearest[0], (nearest[0] - nearest[-1]) or 1.0
    return {number: 1 - (best - score) / spread for number, score in similarities.items()}


def _keyword_score(passage: Passage, idf: Mapping[str, float]) -> float:
    """Score a passage by its share of the query's words, each weighed by its rarity.

    The share is squared, because a paraphrase has a word or two in common with many a passage by
    chance.
    """
    held = stem_set(passage.search_text)
    shared = sum(weight for stem, weight in idf.items() if stem in held)
    return _WORDS_WEIGHT * (shared / sum(idf.values())) ** 2 if shared else 0.0
