"""The two databases that can hold lore. Only their indexes differ, and `store.py` has the rest."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.payloads import Array
from tiltyard.runs.paths import without_password

_LOCK_SECONDS = 60  # to wait for another writer
_CONNECT_SECONDS = 10
_VECTOR_BATCH = 10_000  # vectors in memory at once
_COLUMNS = "id TEXT, source TEXT, place TEXT, kind TEXT, topics TEXT, headings TEXT, body TEXT"
_TABLES = (
    "CREATE TABLE lore_settings (format INTEGER, embedder TEXT)",
    "CREATE TABLE lore_sources (source TEXT PRIMARY KEY, digest TEXT)",
)
_BY_SOURCE = "CREATE UNIQUE INDEX lore_by_source ON lore_passages (source, id)"
_NEW_COLUMNS = (
    "ALTER TABLE lore_passages ADD COLUMN context TEXT",
    "ALTER TABLE lore_passages ADD COLUMN position BIGINT",  # in its file
    "UPDATE lore_passages SET position = number",
)
_BY_PASSAGE = "CREATE INDEX lore_by_passage ON lore_sentences (number)"


class Database(ABC):
    """A connection. Statements have `?` for their values, and a `where` is never a user's text."""

    connection: Any
    failure: type[Exception]
    schema: tuple[str, ...]  # makes format 1
    upgrade: tuple[str, ...]  # takes format 1 to format 2
    lock: tuple[str, ...]  # begins a transaction that no other writer shares
    tables: str  # lists their names
    placeholder: str  # stands for a value in the driver's own statements

    def run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Execute a statement, and return its rows."""
        cursor = self.connection.execute(statement.replace("?", self.placeholder), values)
        return list(cursor.fetchall()) if cursor.description else []

    def run_each(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Execute a statement once for each row of values."""
        self.connection.cursor().executemany(statement.replace("?", self.placeholder), rows)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock for writing, and commit at the end unless something was raised."""
        try:
            for statement in self.lock:
                self.run(statement)
            yield
        except BaseException:
            self.connection.rollback()
            raise
        self.connection.commit()

    @abstractmethod
    def pack(self, vector: Array) -> Any:
        """Return a vector as the database stores it."""

    @abstractmethod
    def keyword_search(
        self, stems: Sequence[str], where: str, values: list[Any], limit: int
    ) -> list[int]:
        """Return the numbers of the passages that have any of these stems, the best first."""

    @abstractmethod
    def document_frequency(self, stem: str) -> int:
        """Count the passages that have this stem."""

    @abstractmethod
    def vector_search(
        self, vector: Array, vectors: str, values: list[Any], limit: int
    ) -> dict[int, float]:
        """Return the nearest passages' numbers, each with the similarity of its nearest vector.

        `vectors` is a query for rows of `number` and `embedding`. The best passage comes first.
        """


class SQLite(Database):
    """A file, with FTS5 for keywords and exact search in NumPy for vectors."""

    failure = sqlite3.Error
    schema = (
        *_TABLES,
        f"CREATE TABLE lore_passages (number INTEGER PRIMARY KEY, {_COLUMNS}, stems TEXT, "
        "embedding BLOB)",
        _BY_SOURCE,
        "CREATE VIRTUAL TABLE lore_index USING fts5(stems, content=lore_passages)",
        "CREATE TRIGGER lore_added AFTER INSERT ON lore_passages BEGIN "
        "INSERT INTO lore_index (rowid, stems) VALUES (new.number, new.stems); END",
        "CREATE TRIGGER lore_removed AFTER DELETE ON lore_passages BEGIN INSERT INTO lore_index "
        "(lore_index, rowid, stems) VALUES ('delete', old.number, old.stems); END",
    )
    upgrade = (
        *_NEW_COLUMNS,
        "CREATE TABLE lore_sentences (number INTEGER, embedding BLOB)",
        _BY_PASSAGE,
        "CREATE TRIGGER lore_sentences_removed AFTER DELETE ON lore_passages BEGIN "
        "DELETE FROM lore_sentences WHERE number = old.number; END",
    )
    lock = ("BEGIN IMMEDIATE",)
    tables = "SELECT name FROM sqlite_master"
    placeholder = "?"

    def __init__(self, path: Path | str) -> None:
        self.connection = sqlite3.connect(path, _LOCK_SECONDS, isolation_level=None)

    def pack(self, vector: Array) -> bytes:
        return vector.astype("<f4").tobytes()

    def keyword_search(
        self, stems: Sequence[str], where: str, values: list[Any], limit: int
    ) -> list[int]:
        rows = self.run(
            "SELECT number FROM (SELECT rowid AS hit, rank FROM lore_index WHERE lore_index MATCH ?"
            f") CROSS JOIN lore_passages ON number = hit WHERE {where} ORDER BY rank, id LIMIT ?",
            [" OR ".join(f'"{stem}"' for stem in stems), *values, limit],
        )
        return [number for (number,) in rows]

    def document_frequency(self, stem: str) -> int:
        query = "SELECT count(*) FROM lore_index WHERE lore_index MATCH ?"
        return int(self.run(query, [f'"{stem}"'])[0][0])

    def vector_search(
        self, vector: Array, vectors: str, values: list[Any], limit: int
    ) -> dict[int, float]:
        cursor, best = self.connection.execute(vectors, values), dict[int, float]()
        while rows := cursor.fetchmany(_VECTOR_BATCH):
            numbers, packed = zip(*rows, strict=True)
            similarities = np.frombuffer(b"".join(packed), "<f4").reshape(len(rows), -1) @ vector
            for number, similarity in zip(numbers, similarities.tolist(), strict=True):
                best[number] = max(similarity, best.get(number, similarity))
        return dict(sorted(best.items(), key=lambda pair: (-pair[1], pair[0]))[:limit])


class Postgres(Database):
    """A PostgreSQL server, with its text search for keywords and pgvector for vectors."""

    schema = (
        "CREATE EXTENSION IF NOT EXISTS vector",
        *_TABLES,
        f"CREATE TABLE lore_passages (number BIGSERIAL PRIMARY KEY, {_COLUMNS}, stems TEXT, "
        "embedding vector, terms tsvector GENERATED ALWAYS AS (to_tsvector('simple', stems)) "
        "STORED)",
        _BY_SOURCE,
        "CREATE INDEX lore_index ON lore_passages USING gin (terms)",
    )
    upgrade = (
        *_NEW_COLUMNS,
        "CREATE TABLE lore_sentences (number BIGINT REFERENCES lore_passages ON DELETE CASCADE, "
        "embedding vector)",
        _BY_PASSAGE,
    )
    lock = ("BEGIN", "SELECT pg_advisory_xact_lock(hashtext('tiltyard lore'))")
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    placeholder = "%s"

    def __init__(self, url: str) -> None:
        require_extra("postgres", "psycopg")
        import psycopg

        self.failure = psycopg.Error
        try:
            self.connection = psycopg.connect(
                url, autocommit=True, connect_timeout=_CONNECT_SECONDS
            )
        except psycopg.Error as error:
            cause = without_password(str(error).partition("\n")[0])
            raise BadInput(f"Cannot reach {without_password(url)}: {cause}") from None

    def pack(self, vector: Array) -> str:
        return str(vector.tolist())

    def keyword_search(
        self, stems: Sequence[str], where: str, values: list[Any], limit: int
    ) -> list[int]:
        """Weigh each word by its rarity as BM25 does, since ts_rank knows nothing of that."""
        rows = self.run(
            "WITH found AS (SELECT number, id, ts_rank(terms, word, 1) AS rank, "
            "count(*) OVER (PARTITION BY stem) AS holders "
            "FROM unnest(?::text[]) stem, plainto_tsquery('simple', stem) word, lore_passages "
            f"WHERE terms @@ word AND {where}) "
            "SELECT number FROM found GROUP BY number, id ORDER BY sum(rank * ln(1 + "
            "((SELECT count(*) FROM lore_passages) - holders + 0.5) / (holders + 0.5))) DESC, id "
            "LIMIT ?",
            [list(stems), *values, limit],
        )
        return [number for (number,) in rows]

    def document_frequency(self, stem: str) -> int:
        query = "SELECT count(*) FROM lore_passages WHERE terms @@ plainto_tsquery('simple', ?)"
        return int(self.run(query, [stem])[0][0])

    def vector_search(
        self, vector: Array, vectors: str, values: list[Any], limit: int
    ) -> dict[int, float]:
        rows = self.run(  # <#> is the negative of the inner product.
            f"SELECT number, -min(embedding <#> ?::vector) AS best FROM ({vectors}) vectors "
            "GROUP BY number ORDER BY best DESC, number LIMIT ?",
            [self.pack(vector), *values, limit],
        )
        return dict(rows)
