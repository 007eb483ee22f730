"""What was acknowledged survives a kill or a power cut. Anything else is whole or absent."""

import itertools
import random
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from server_probes import PATIENCE_SECONDS, rows, scalar, wait_until
from system_calls import finished_calls
from tarn_command import environment, tarn
from tarn_server import Server, tarn_binary

KILLS = 4
CLIENTS = 4
MODES = ["copy-on-write", "merge-on-read"]


def kill_during(server, clients, enough):
    """Runs each client in a loop on a connection of its own, and kills the server once `enough`."""

    def repeat(client):
        with suppress(ConnectionLost), server.connect() as db:
            while True:
                try:
                    client(db)
                except psycopg.OperationalError as error:
                    # Only what the server itself reports has a SQLSTATE.
                    raise error if error.sqlstate else ConnectionLost from None

    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(repeat, client) for client in clients]
        try:
            wait_until(lambda: enough() or any(task.done() for task in running), "enough has committed")
        finally:
            server.stop(signal.SIGKILL)
        for task in running:
            task.result()
    assert enough()


class ConnectionLost(Exception):
    pass


def test_inserts_are_whole_or_absent_after_kills(tmp_path):
    numbers, acknowledged = itertools.count(), set()

    def insert(db):
        number = next(numbers)
        db.execute("INSERT INTO t SELECT %s, id %% 3 FROM range(30)", [number])
        acknowledged.add(number)

    for kills in range(KILLS + 1):
        with Server(tmp_path / "data") as server:
            with server.connect() as db:
                db.execute("CREATE TABLE IF NOT EXISTS t (number INT, part INT) PARTITIONED BY (part)")
                stored = dict(rows(db, "SELECT number, count(*) FROM t GROUP BY number"))
                assert acknowledged <= stored.keys()
                assert set(stored.values()) <= {30}
                assert rows(db, "CALL system.verify_table('t')") == []
            if kills < KILLS:
                goal = len(acknowledged) + 6 + kills
                kill_during(server, [insert] * CLIENTS, lambda goal=goal: len(acknowledged) >= goal)


@pytest.mark.parametrize("mode", MODES)
def test_transfers_keep_their_sum_for_readers_and_through_kills(tmp_path, mode):
    amounts, numbers, acknowledged = random.Random(1), itertools.count(), set()
    totals = """
        SELECT (SELECT sum(balance) FROM a), (SELECT sum(balance) FROM b),
               (SELECT coalesce(sum(amount), 0) FROM ledger)
    """

    def transfer(db):
        number, amount = next(numbers), amounts.randint(1, 99)
        with suppress(psycopg.errors.SerializationFailure):
            with db.transaction():
                db.execute("UPDATE a SET balance = balance - %s WHERE id = %s", [amount, number % 3])
                db.execute("UPDATE b SET balance = balance + %s WHERE id = %s", [amount, number % 2])
                db.execute("INSERT INTO ledger VALUES (%s, %s)", [number, amount])
            acknowledged.add(number)

    def audit(db):
        ((a, b, moved),) = rows(db, totals)
        assert (a, b) == (3000 - moved, 3000 + moved)
        with db.transaction():
            assert scalar(db, "SELECT sum(balance) FROM a") + scalar(db, "SELECT sum(balance) FROM b") == 6000

    with Server(tmp_path / "data") as server, server.connect() as db:
        db.execute("CREATE TABLE ledger (number INT, amount INT)")
        for name in "ab":
            db.execute(
                f"CREATE TABLE {name} PARTITIONED BY (id) TBLPROPERTIES ('write.update.mode' = '{mode}') "
                "AS SELECT id, 1000 AS balance FROM range(3)"
            )
    for kills in range(KILLS):
        with Server(tmp_path / "data") as server:
            goal = len(acknowledged) + 2 + kills
            kill_during(server, [transfer] * 3 + [audit], lambda goal=goal: len(acknowledged) >= goal)
    with Server(tmp_path / "data") as server, server.connect() as db:
        audit(db)
        assert acknowledged <= {number for (number,) in rows(db, "SELECT number FROM ledger")}
        assert [rows(db, f"CALL system.verify_table('{name}')") for name in "ab"] == [[], []]


def test_a_transaction_open_at_a_kill_leaves_no_trace_in_the_catalog(server):
    db = server.connect()
    db.execute("CREATE TABLE kept AS SELECT 1 AS id")
    db.execute("BEGIN; CREATE TABLE new AS SELECT 2 AS id; DROP TABLE kept PURGE")
    server.stop(signal.SIGKILL)
    db.close()
    with Server(server.data_dir) as restarted, restarted.connect() as db:
        assert rows(db, "SELECT * FROM kept") == [(1,)]
        db.execute("CREATE TABLE new (id INT)")
        assert rows(db, "SELECT * FROM new") == []


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not on PATH")
@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE u PARTITIONED BY (part) AS SELECT * FROM v2",
        "INSERT INTO v2 VALUES (7, 7), (8, 0)",
        "UPDATE v2 SET part = 5 WHERE id = 1",
        "DELETE FROM v2 WHERE id = 1",
        "DELETE FROM v3 WHERE id = 1",
    ],
)
def test_files_and_folders_reach_the_disk_before_the_commit_does(tmp_path, statement):
    data, trace = tmp_path.resolve() / "data", tmp_path / "trace"
    setup = [
        f"CREATE TABLE v{version} PARTITIONED BY (part) "
        f"TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = 'merge-on-read') "
        "AS SELECT id, id % 2 AS part FROM range(4)"
        for version in (2, 3)
    ]
    assert tarn(tmp_path, "sql", "--data-dir", data, "-c", ";".join(setup))[0] == 0
    before = set((data / "warehouse").rglob("*"))
    strace = ["strace", "-f", "-y", "-o", trace, "-e", "trace=/sync|rename|mkdir|link|write"]
    subprocess.run(
        [*strace, tarn_binary(), "sql", "--data-dir", data, "-c", statement],
        env=environment(tmp_path),
        stdout=subprocess.DEVNULL,
        timeout=PATIENCE_SECONDS,
        check=True,
    )
    calls = [call.line for call in finished_calls(trace)]

    def first(pattern, after=-1):
        return next((at for at, call in enumerate(calls) if at > after and re.match(pattern, call)), None)

    def synced(path, after):
        return first(rf"f(data)?sync\(\d+<{re.escape(str(path))}>", after) or len(calls)

    made = {
        path: first(rf'(rename|mkdir|link).*"{re.escape(str(path))}".*= 0')
        for path in set((data / "warehouse").rglob("*")) - before
    }
    assert len(made) >= 4
    log = Path(f"{data}/catalog.db-wal")
    commit = first(rf"pwrite64\(\d+<{re.escape(str(log))}>", min(made.values()))
    for path, created in made.items():
        assert path.is_dir() or synced(path, created) < commit, f"the bytes of {path}"
        assert synced(path.parent, created) < commit, f"the name of {path}"
    acknowledged = first(r"write\(1<")
    last_write = max(at for at in range(acknowledged) if calls[at].startswith("pwrite64"))
    assert synced(log, last_write) < acknowledged
