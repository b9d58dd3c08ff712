"""Holds the source for a database: one query, read-only and streamed through ADBC. It needs the `databases` extra."""

import importlib
import os
import re
import sqlite3
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import xxhash

from evermeans.errors import InputError, MissingExtraError, printable, quote
from evermeans.streams.sources.files import regular_file_status
from evermeans.streams.sources.prefetch import Finish
from evermeans.streams.sources.protocol import BatchContent, WantedColumns

URL = re.compile(r".*?([a-z0-9]*)(?:\+\w+)?://(.*)", re.S | re.I)  # loose, so that no address is shown as a path
QUERY_PREFIX = "query "  # of a query's identity
IN_FILES = ("sqlite", "duckdb")
SQLITE_ROWS = 2**16  # in a batch; the driver takes each column's type from the first

POSTGRES_TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\r\n]*|/\*.*?\*/)|[eE]'(?:\\.|''|[^'])*'|'[^']*'|"[^"]*"|(\$\w*\$).*?\2|\w[\w$]*|.""", re.S
)


@dataclass(frozen=True)
class DatabaseSource:
    """This source is a database, whose rows are those of one query."""

    scheme: str
    address: str = field(repr=False)  # may hold a password
    is_live = False
    is_repeatable = True
    is_resumable = False

    def file_status(self) -> os.stat_result | None:
        """Return the status of a SQLite or DuckDB file."""
        return regular_file_status(file) if (file := self._file) else None

    def identity(self, query: str | None, source_id: str | None) -> str:
        """Name the query by a hash, so that neither the password nor the query's values are written down."""
        place = self._file or re.sub(r":[^/@]*@|password=[^&]*", "", self.address)
        words = (query or "").strip("; \t\r\n").split()
        return QUERY_PREFIX + xxhash.xxh3_128_hexdigest(ascii((str(place), words, source_id)).encode())

    def open(self, query: str | None, columns: WantedColumns, finish: Finish) -> BatchContent:
        """Return the query's rows."""
        return BatchContent(self.batches(query), is_batched=False)

    def batches(self, query: str | None) -> Generator[pa.RecordBatch, None, None]:
        """Run the query, and yield its rows as the driver batches them."""
        if self.scheme not in ("postgresql", "postgres", *IN_FILES):
            raise InputError("evermeans reads postgresql://, sqlite:/// and duckdb:/// addresses, and files.")
        if not query:
            raise InputError("say what to read with --query.")
        if self.scheme in IN_FILES and not self._file:
            raise InputError("there is no such file.")
        manager = _import("adbc_driver_manager")
        try:
            with self._connect() as connection, connection.cursor() as cursor:
                if self.scheme == "sqlite":
                    _refuse_mixed_columns(self._sqlite_uri, query)
                    cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(SQLITE_ROWS)})
                elif self.scheme != "duckdb":
                    cursor.execute("SET TRANSACTION READ ONLY")
                cursor.execute(query if self.scheme in IN_FILES else _as_subquery(query))
                yield from map(_with_plain_types, cursor.fetch_record_batch())
                return
        except (manager.Error, sqlite3.Error, pa.ArrowException, OSError) as error:
            cause = self._without_password(" ".join(str(error).split()))
        if "Type mismatch" in cause:
            cause += ". CAST that column in the query, and COALESCE it if it starts with many NULLs."
        raise InputError(printable(cause))  # out here, so that no traceback carries the driver's own words

    def _connect(self) -> Any:
        if self.scheme == "sqlite":
            return _import("adbc_driver_sqlite.dbapi").connect(self._sqlite_uri)
        if self.scheme == "duckdb":
            settings = {"path": str(self._file), "access_mode": "READ_ONLY"}
            driver = _import("adbc_driver_duckdb").driver_path()
            return _import("adbc_driver_manager.dbapi").connect(
                driver, entrypoint="duckdb_adbc_init", db_kwargs=settings
            )
        return _import("adbc_driver_postgresql.dbapi").connect(f"postgresql://{self.address}")

    @property
    def _file(self) -> Path | None:
        """Return the database's file, if it has one.

        After three slashes, a path is relative to SQLAlchemy's users and absolute to others.
        """
        paths = [Path(self.address.removeprefix("/")), Path(self.address)] if self.scheme in IN_FILES else []
        return next((path.resolve() for path in paths if os.path.isfile(path)), None)

    @property
    def _sqlite_uri(self) -> str:
        assert self._file
        return f"{self._file.as_uri()}?mode=ro"

    def _without_password(self, text: str) -> str:
        """Hide the password and each piece of it, since a driver quotes the part of an address that it misreads."""
        secrets = [self.address.rpartition("@")[0].partition(":")[2], *re.findall(r"password=([^&]*)", self.address)]
        forms = [form for secret in secrets for form in (secret, unquote(secret))]
        for piece in sorted({part for form in forms for part in [form, *re.split(r"[@:/?#&,\s]", form)]}, key=len)[
            ::-1
        ]:
            text = re.sub(rf"(?<![^\W_]){re.escape(piece)}(?![^\W_])", "***", text) if piece else text
        return text


def _refuse_mixed_columns(uri: str, query: str) -> None:
    """Refuse a SQLite column that mixes numbers and text: the driver would round the numbers to make them text."""
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        cursor = connection.execute(query)
        rows = cursor.fetchmany(SQLITE_ROWS)
        for position, (name, *_) in enumerate(cursor.description or ()):
            kinds = {type(row[position]) for row in rows}
            if str in kinds and kinds & {int, float}:
                row = next(row for row, cells in enumerate(rows) if isinstance(cells[position], str))
                cause = f"{quote(rows[row][position])} is text, among numbers. Use NULLIF or CAST on the column."
                raise InputError(cause, row, name)


def _as_subquery(query: str) -> str:
    """Return a query that PostgreSQL's driver can put in brackets: no semicolon ends it, and no comment is open."""
    end = len(query)
    for token in reversed(list(POSTGRES_TOKEN.finditer(query))):
        if token[0] == ";":
            end = token.start()
        elif not token["blank"]:
            break
    return query[:end] + "\n"


def _import(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtraError("databases") from None


def _with_plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Convert what PostgreSQL's driver leaves raw: NUMERIC, which has no fixed scale and comes as text, and UUIDs."""
    for position, column in enumerate(batch.schema):
        type_name = getattr(column.type, "type_name", None)
        if type_name == "numeric":
            batch = batch.set_column(position, column.name, batch.column(position).storage.cast(pa.float64()))
        elif type_name == "uuid":
            uuids = pa.uuid().wrap_array(batch.column(position).storage.cast(pa.binary(16)))
            batch = batch.set_column(position, column.name, uuids)
    return batch
