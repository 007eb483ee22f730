"""The soak's passing clients. Each connects, does one kind of thing, and leaves nothing that should last."""

import http.client
import json
import os
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import adbc_driver_flightsql.dbapi as flight
import psycopg
from server_probes import refusal, rows, scalar
from tarn_server import Server

ENDLESS_ROWS = "SELECT id FROM range(1000000000000)"
ENDLESS_WORK = "SELECT max(id % 7) FROM range(1000000000000)"
REST = "/api/iceberg/rest/v1/lake/namespaces/public/tables"


def hang_up(db: psycopg.Connection) -> None:
    """Ends a connection with no word to the server, as the death of a client does."""
    with socket.fromfd(db.fileno(), socket.AF_INET, socket.SOCK_STREAM) as link:
        link.shutdown(socket.SHUT_RDWR)
    db.close()


def http_connection(server: Server) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection(server.http_url.removeprefix("http://")))


def request(server: Server, method: str, path: str, body: object = None, status: int = 200) -> bytes:
    with http_connection(server) as link:
        link.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        reply = link.getresponse()
        content = reply.read()
    assert reply.status == status, content
    return content


def reads(server: Server, turn: int) -> None:
    """Leaves a prepared statement and a held cursor open."""
    with server.connect(application_name=f"visit {turn}") as db:
        balance = "SELECT sum(c.cents + s.cents) FROM checking c JOIN savings s USING (id) WHERE id < %s"
        assert db.execute(balance, [turn % 100 + 1], prepare=True).fetchall() == [(0,)]
        db.execute("DECLARE held CURSOR WITH HOLD FOR SELECT * FROM merged")
        assert len(rows(db, "FETCH 10 FROM held")) == 10
        with db.transaction(), db.cursor(f"c{turn}") as cursor:
            assert len(cursor.execute("SELECT * FROM vectors").fetchmany(10)) == 10
        with db.cursor().copy("COPY checking TO STDOUT") as copy:
            assert len(list(copy.rows())) == 100


def browses(server: Server, turn: int) -> None:
    with server.connect() as db:
        assert scalar(db, "SELECT count(*) FROM information_schema.columns WHERE table_name = 'copied'") == 3
        assert scalar(db, "SELECT count(*) FROM pg_class WHERE relname = 'copied'") == 1
        for table in ("system.table_health", "system.queries", "merged.files", "copied.snapshots"):
            assert rows(db, f"SELECT * FROM {table} LIMIT {turn + 1}")


def fails(server: Server, turn: int) -> None:
    with server.connect() as db:
        refusal(db, f"SELEC {turn}", "42601")
        refusal(db, f"SELECT * FROM missing{turn}", "42P01")
        refusal(db, "INSERT INTO events SELECT -1, 1 / (20000 - id) FROM range(30000)", "22012")
        db.execute("SET statement_timeout = '10ms'")
        refusal(db, ENDLESS_WORK, "57014")


def cancels(server: Server, turn: int) -> None:
    with server.connect() as db:
        ended = threading.Event()

        def cancel() -> None:
            while not ended.wait(0.02):
                db.cancel_safe()

        canceller = threading.Thread(target=cancel)
        canceller.start()
        try:
            refusal(db, ENDLESS_WORK if turn % 2 else f"CREATE TABLE never{turn} AS {ENDLESS_ROWS}", "57014")
        finally:
            ended.set()
            canceller.join()


def vanishes(server: Server, turn: int) -> None:
    """Hangs up in a transaction that has written files: while idle, while reading, or within a COPY."""
    db = server.connect()
    db.execute("CREATE TEMPORARY TABLE own AS SELECT 1 AS id")
    db.execute("BEGIN")
    db.execute("INSERT INTO events VALUES (-1, -1)")
    if turn % 3 == 1:
        assert next(stream := db.cursor().stream(ENDLESS_ROWS))
        db.pgconn.finish()
        with suppress(psycopg.Error):
            stream.close()
        return
    if turn % 3 == 2:
        db.pgconn.exec_(b"COPY events FROM STDIN")
        db.pgconn.put_copy_data(b"-1\t-1\n" * 5000)
        db.pgconn.flush()
    hang_up(db)


def keeps_temporary_tables(server: Server, turn: int) -> None:
    with server.connect() as db:
        db.execute(f"CREATE TEMPORARY TABLE own{turn} AS SELECT id FROM range(100)")
        db.execute(f"DELETE FROM own{turn} WHERE id < 10")
        assert scalar(db, f"SELECT count(*) FROM own{turn}") == 90
        if turn % 2:
            db.execute(f"DROP TABLE own{turn}")


def spills(server: Server, turn: int) -> None:
    """Sorts more than a statement's memory holds, and leaves with most of it unread."""
    with server.connect() as db, db.transaction(), db.cursor("sorted") as cursor:
        cursor.execute("SELECT id, repeat('x', 300) || id AS note FROM range(400000) ORDER BY id % 7, note")
        assert cursor.fetchone()[0] == 0
        # The runs that are being merged have no names any more.
        opened = [os.path.realpath(link) for link in Path(f"/proc/{server.process.pid}/fd").iterdir()]
        assert any("/spill/datafusion" in path for path in opened)


def uses_flight(server: Server, turn: int) -> None:
    """Leaves a transaction open and a result unread."""
    with flight.connect(server.flight_url, autocommit=False) as db, db.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM checking WHERE id < ?", (turn % 100,))
        assert cursor.fetchall() == [(turn % 100,)]
        cursor.executemany("INSERT INTO events VALUES (?, ?)", [(-1, 1), (-1, 2)])
        cursor.execute("SELECT id FROM range(300000)")
        assert cursor.fetchone()


def uses_rest(server: Server, turn: int) -> None:
    name, field = f"rest{turn}", {"id": 1, "name": "id", "type": "long", "required": False}
    assert b"copied" in request(server, "GET", REST)
    request(server, "GET", f"{REST}/copied")
    request(server, "GET", f"{REST}/{name}", status=404)
    request(server, "POST", REST, {"name": name, "schema": {"type": "struct", "fields": [field]}})
    change = {"action": "set-properties", "updates": {"turn": str(turn)}}
    request(server, "POST", f"{REST}/{name}", {"requirements": [], "updates": [change]})
    request(server, "DELETE", f"{REST}/{name}?purgeRequested=true", status=204)


def uses_http_sql(server: Server, turn: int) -> None:
    count = {"sql": "SELECT count(*) FROM savings WHERE id < CAST($1 AS INT)", "parameters": [f"{turn % 99}"]}
    lines = map(json.loads, request(server, "POST", "/api/sql", count).splitlines())
    assert {"rows": [[f"{turn % 99}"]]} in lines
    with http_connection(server) as link:
        link.request(
            "POST", "/api/sql", json.dumps({"sql": ENDLESS_ROWS}), {"Content-Type": "application/json"}
        )
        assert b"columns" in link.getresponse().readline()


# Each with the seconds between its visits.
VISITS: list[tuple[Callable[[Server, int], None], float]] = [
    (reads, 2),
    (browses, 5),
    (fails, 4),
    (cancels, 5),
    (vanishes, 3),
    (keeps_temporary_tables, 2),
    (spills, 120),
    (uses_flight, 3),
    (uses_rest, 2),
    (uses_http_sql, 3),
]
