"""The soak's writers. Each keeps its tables at a constant size, and knows what they must hold."""

import random
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping

import adbc_driver_flightsql.dbapi as flight
import pyarrow as pa
from pipeline_steps import assert_sound, create_sequence, position, spelled, start
from server_probes import refusal, rows, scalar, wait_until
from tarn_server import Server

KEYS = 2000
SHORT_HISTORY = {
    "snapshot.keep.duration": "20s",
    "write.metadata.previous-versions-max": 10,
    "write.metadata.delete-after-commit.enabled": "true",
}
MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}


def iceberg(more: Mapping[str, object] | None = None) -> str:
    return f"TBLPROPERTIES ({spelled(SHORT_HISTORY | dict(more or {}))})"


def hudi(kind: str) -> str:
    options = {"type": kind, "primaryKey": "id", "clean.retain_commits": 5}
    return f"USING hudi TBLPROPERTIES ({spelled(options)})"


class Writer(ABC):
    """Has one session for the whole run, so what a session never lets go of adds up."""

    def __init__(self, server: Server) -> None:
        self.server, self.db, self.random = server, server.connect(), random.Random(0)

    @abstractmethod
    def step(self, turn: int) -> None: ...

    @abstractmethod
    def check(self) -> None: ...


class Ledger(Writer):
    """Takes turns at UPDATE, DELETE, INSERT and MERGE, and reads its totals back after each."""

    def __init__(self, server: Server, table: str, clauses: str) -> None:
        super().__init__(server)
        self.table, self.values, self.is_hudi = table, dict.fromkeys(range(KEYS), 0), "hudi" in clauses
        self.db.execute(f"CREATE TABLE {table} (id BIGINT, value BIGINT, note STRING) {clauses}")
        self.db.execute(f"INSERT INTO {table} SELECT id, 0, 'first' FROM range({KEYS})")

    def step(self, turn: int) -> None:
        keys = self.random.sample(sorted(self.values), 20)
        listed, gone = ", ".join(map(str, keys)), sorted(set(range(KEYS)) - set(self.values))
        match turn % 4:
            case 0:
                self.db.execute(f"UPDATE {self.table} SET value = value + {turn} WHERE id IN ({listed})")
                self.values |= {key: self.values[key] + turn for key in keys}
            case 1:
                self.db.execute(f"DELETE FROM {self.table} WHERE id IN ({listed})")
                self.values = {key: value for key, value in self.values.items() if key not in keys}
            case 2:
                new = ", ".join(f"({key}, {turn}, 'turn {turn}')" for key in gone[::2])
                self.db.execute(f"INSERT INTO {self.table} VALUES {new}")
                self.values |= dict.fromkeys(gone[::2], turn)
            case 3:
                source = ", ".join(f"({key}, {turn}, 'turn {turn}')" for key in keys + gone)
                self.db.execute(
                    f"MERGE INTO {self.table} t USING (VALUES {source}) s (id, value, note) ON t.id = s.id"
                    " WHEN MATCHED THEN UPDATE SET value = s.value"
                    " WHEN NOT MATCHED THEN INSERT (id, value, note) VALUES (s.id, s.value, s.note)"
                )
                self.values |= dict.fromkeys(keys + gone, turn)
        totals = self.db.execute(f"SELECT count(*), sum(value) FROM {self.table}", prepare=True).fetchone()
        assert totals == (len(self.values), sum(self.values.values())), self.table

    def check(self) -> None:
        found = rows(self.db, f"SELECT id, value FROM {self.table} ORDER BY id")
        assert found == sorted(self.values.items()), self.table
        if not self.is_hudi:
            assert_sound(self.db, self.table)


class Transfers(Writer):
    """Two transactions move money between two tables. One commits; the other conflicts or rolls back."""

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self.rival, self.moved = server.connect(), [0] * 100
        for table, more in (("checking", {}), ("savings", MERGE_ON_READ)):
            self.db.execute(f"CREATE TABLE {table} {iceberg(more)} AS SELECT id, 0 AS cents FROM range(100)")

    def step(self, turn: int) -> None:
        account = self.random.randrange(100)
        for db, cents in ((self.db, 1), (self.rival, 1000)):
            db.execute("BEGIN")
            db.execute("UPDATE checking SET cents = cents - %s WHERE id = %s", [cents, account])
            db.execute(f"SAVEPOINT s{turn}")
            db.execute("INSERT INTO savings VALUES (-1, 1)")
            db.execute(f"ROLLBACK TO s{turn}")
            db.execute("UPDATE savings SET cents = cents + %s WHERE id = %s", [cents, account])
        self.db.execute("COMMIT")
        self.moved[account] += 1
        if turn % 2:
            refusal(self.rival, "COMMIT", "40001")
        else:
            self.rival.execute("ROLLBACK")

    def check(self) -> None:
        for table, sign in (("checking", -1), ("savings", 1)):
            expected = [(account, sign * cents) for account, cents in enumerate(self.moved)]
            assert rows(self.db, f"SELECT * FROM {table} ORDER BY id") == expected, table
            assert_sound(self.db, table)


class Events(Writer):
    """Appends by COPY, by a batch and by Flight's ingest, to ever new partitions, and drops the old ones."""

    TURNS_KEPT, ROWS = 30, 50

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self.turns = range(0)
        self.db.execute(
            f"CREATE TABLE events (turn BIGINT, n BIGINT) PARTITIONED BY (truncate(10, turn)) {iceberg()}"
        )

    def step(self, turn: int) -> None:
        new = [(turn, n) for n in range(self.ROWS)]
        match turn % 3:
            case 0:
                with self.db.cursor().copy("COPY events FROM STDIN") as copy:
                    copy.write("".join(f"{turn}\t{n}\n" for turn, n in new))
            case 1:
                self.db.cursor().executemany("INSERT INTO events VALUES (%s, %s)", new)
            case 2:
                with flight.connect(self.server.flight_url, autocommit=True) as db, db.cursor() as cursor:
                    cursor.adbc_ingest("events", pa.table([*zip(*new, strict=True)], ["turn", "n"]), "append")
        self.turns = range(self.turns.start, turn + 1)
        if turn % 5 == 0:
            self.turns = self.turns[-self.TURNS_KEPT :]
            self.db.execute("DELETE FROM events WHERE turn < %s", [self.turns.start])

    def check(self) -> None:
        expected = [(turn, n) for turn in self.turns for n in range(self.ROWS)]
        assert rows(self.db, "SELECT * FROM events ORDER BY turn, n") == expected
        assert_sound(self.db, "events")


class Pipelines(Writer):
    """One pipeline upserts a sequence by its remainders, and a second sums up the first one's changes."""

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        upserts = iceberg({"write.upsert.enabled": "true"})
        self.db.execute(f"CREATE TABLE latest (id BIGINT PRIMARY KEY NOT ENFORCED, n BIGINT) {upserts}")
        self.db.execute(f"CREATE TABLE sums (digit BIGINT PRIMARY KEY NOT ENFORCED, n BIGINT) {iceberg()}")
        create_sequence(self.db, "numbers", rate=200)
        pace = {"commit_interval": "1s", "max_snapshots": 20}
        start(self.db, f"INSERT INTO latest SELECT n % {KEYS}, n FROM numbers", "upserts", **pace)
        start(self.db, "INSERT INTO sums SELECT id % 10, sum(n) FROM latest GROUP BY 1", "summing", **pace)

    def step(self, turn: int) -> None:
        status = "SELECT state, last_error FROM system.pipelines WHERE name IN ('upserts', 'summing')"
        assert (found := rows(self.db, status)) == [("running", None)] * 2, found
        count, least, most = rows(self.db, "SELECT count(*), min(n), max(n) FROM latest")[0]
        assert count == 0 or count == most - least + 1 == min(most, KEYS), (count, least, most)

    def check(self) -> None:
        self.db.execute("ALTER PIPELINE upserts PAUSE")
        last = position(self.db, "upserts")["rows"]
        kept = range(1, last + 1)[-KEYS:]
        assert rows(self.db, "SELECT * FROM latest ORDER BY n") == [(n % KEYS, n) for n in kept]
        sums = [(digit, sum(n for n in kept if n % 10 == digit)) for digit in range(10)]
        wait_until(lambda: rows(self.db, "SELECT * FROM sums ORDER BY digit") == sums, "the sums are right")
        assert_sound(self.db, "latest")


class Definitions(Writer):
    """Makes and drops objects of every kind, each under a name that has never been used."""

    def step(self, turn: int) -> None:
        run, schema = self.db.execute, f"s{turn}" if turn % 2 else "public"
        table, view, source = (f"{schema}.passing_{kind}{turn}" for kind in ("table", "view", "source"))
        run(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        run(f"CREATE TABLE {table}_old AS SELECT id FROM checking")
        run(f"ALTER TABLE {table}_old RENAME TO {table}")
        run(f"ALTER TABLE {table} ADD COLUMN c{turn} INT")
        run(f"CREATE VIEW {view} AS SELECT id FROM {table}")
        create_sequence(self.db, source, end=50)
        start(self.db, f"INSERT INTO {table} (id) SELECT n FROM {source}", f"p{turn}")
        wait_until(lambda: scalar(self.db, f"SELECT count(*) FROM {view}") == 150, "the pipeline has ended")
        run(f"DROP PIPELINE p{turn}")
        run(f"DROP TABLE {source}")
        run(f"DROP VIEW {view}")
        run(f"DROP TABLE {table} PURGE")
        run(f"CREATE TABLE {table}_hudi (id BIGINT) {hudi('mor')}")
        run(f"INSERT INTO {table}_hudi VALUES (1)")
        run(f"DROP TABLE {table}_hudi PURGE")
        # By design, dropping a view or a namespace deletes nothing.
        folder = self.server.data_dir / "warehouse/lake" / schema
        shutil.rmtree(next(folder.glob(f"passing_view{turn}-*")))
        if schema != "public":
            run(f"DROP SCHEMA {schema}")
            folder.rmdir()

    def check(self) -> None:
        left = "SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'passing%'"
        assert rows(self.db, left) == []


def writers(server: Server) -> list[tuple[Writer, float]]:
    """Each with the seconds between its steps."""
    buckets = "PARTITIONED BY (bucket(4, id))"
    return [
        (Ledger(server, "copied", iceberg()), 2),
        (Ledger(server, "merged", iceberg(MERGE_ON_READ)), 2),
        (Ledger(server, "vectors", f"{buckets} {iceberg(MERGE_ON_READ | {'format-version': 3})}"), 2),
        (Ledger(server, "hudi_copied", hudi("cow")), 3),
        (Ledger(server, "hudi_merged", hudi("mor")), 2),
        (Transfers(server), 3),
        (Events(server), 1),
        (Pipelines(server), 2),
        (Definitions(server), 5),
    ]
