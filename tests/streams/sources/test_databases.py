"""Queries as input. PostgreSQL's test needs a server, whose address is in EVERMEANS_POSTGRES."""

import os
import socket
import sqlite3
import traceback
from contextlib import closing

import adbc_driver_postgresql.dbapi
import duckdb
import pytest

from evermeans import InputError, StreamingKMeans
from evermeans.streams import ingest

CREATE = "CREATE TABLE trips (id INTEGER, city TEXT, fare DECIMAL(9, 2), km NUMERIC(9, 1))"
INSERT = "INSERT INTO trips VALUES (1, 'Oslo', 1.25, 2), (2, 'Bergen', 3.75, 6.0), (3, NULL, NULL, 1)"


def check_database(run, address):
    arguments = ["-k", "1", "--missing", "skip", address, "--query"]

    assert run(["fit", *arguments, "SELECT * FROM trips"]).lines == ["cluster,size,fare,km", "0,2,2.5,4.0"]
    labelled = run(["label", *arguments, "SELECT city, fare FROM trips ORDER BY id"])
    assert labelled.lines == ["city,fare,cluster,distance", "Oslo,1.25,0,1.25", "Bergen,3.75,0,1.25", ",,,"]
    for query in "DELETE FROM trips RETURNING fare", "SELECT nope FROM trips", "SELECT * FROM trips WHERE id > 9":
        assert run(["fit", *arguments, query]).status == 2
    assert run(["fit", *arguments, "SELECT count(*) AS n FROM trips"]).lines[1] == "0,1,3.0"
    for ending in " -- it's all", "; -- all;\n", " /* all */ ; /* of it */", " WHERE '; --' <> 'x' -- all":
        assert run(["fit", *arguments, "SELECT count(*) AS n FROM trips" + ending]).lines[1] == "0,1,3.0"


@pytest.mark.parametrize(("scheme", "connect"), [("sqlite", sqlite3.connect), ("duckdb", duckdb.connect)])
def test_a_database_in_a_file_is_read_and_never_written(run, tmp_path, scheme, connect):
    with closing(connect(path := str(tmp_path / "my trips.db"))) as connection:
        connection.execute(CREATE)
        connection.execute(INSERT)
        connection.commit()

    check_database(run, f"{scheme}:///my trips.db")

    assert sum(r.rows for r in ingest(f"{scheme}://{path}", StreamingKMeans(1), query="SELECT km FROM trips")) == 3
    assert "also an input" in run(["fit", "-k1", f"{scheme}://{path}", "--query", "SELECT 1", "--log", path]).messages
    assert "no such file" in run(["fit", "-k1", f"{scheme}:///other.db", "--query", "SELECT 1"]).messages
    assert "--query" in run(["fit", "-k1", f"{scheme}:///my trips.db"]).messages


def test_a_sqlite_column_of_numbers_and_text_is_not_lost_as_text(run, tmp_path):
    (tmp_path / "a.db").touch()
    done = run(["fit", "-k1", "sqlite:///a.db", "--query", "SELECT 1.5 AS x, 1 AS y UNION ALL SELECT '', 2"])
    assert 'row 1 (counting from 0), column "x": "" is text, among numbers' in done.messages


@pytest.mark.skipif("EVERMEANS_POSTGRES" not in os.environ, reason="no PostgreSQL server in EVERMEANS_POSTGRES")
def test_postgresql(run):
    address = os.environ["EVERMEANS_POSTGRES"]
    with adbc_driver_postgresql.dbapi.connect(address, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in "DROP TABLE IF EXISTS trips", CREATE, INSERT:
            cursor.execute(statement)

    check_database(run, address)

    assert run(["fit", "-k1", address, "--query", "COMMIT; DELETE FROM trips"]).status == 2
    assert run(["fit", "-k1", address, "--query", "SELECT count(*) AS n FROM trips;"]).lines[1] == "0,1,3.0"
    key = "123e4567-e89b-12d3-a456-426614174000"
    keyed = run(["label", "-k1", address, "--key", "id", "--query", f"SELECT '{key}'::uuid AS id, 1 AS x"])
    assert keyed.lines[1] == f"{key},1,0,0"


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://ann:hunter2@127.0.0.1:{port}/db",
        "postgresql://ann:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql+psycopg://127.0.0.1:{port}/db?password=hunter2%zz",
        " jdbc:PostgreSQL://ann:hunter2@127.0.0.1:{port}/db",
        "mysql://ann:hunter2@127.0.0.1:{port}/db",
    ],
)
def test_no_message_or_traceback_shows_a_password(address):
    with socket.socket() as unused:  # bound but not listening, so that the connection is refused
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError) as raised:
            list(ingest(address.format(port=unused.getsockname()[1]), StreamingKMeans(1), query="SELECT 1"))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
