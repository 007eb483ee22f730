"""Learns the calls that an operation makes to the store and the catalog, and fails one at a time.

Each trial starts a new server on a restored bucket and state, so its caches are cold and it makes the same
calls. A second server, the witness, has no caches and no proxies, and reads what the trial has left.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psycopg
from fault_gates import Case, CatalogRelay, Gate, StoreRelay, Trap, cases_of
from server_probes import column, rows, wait_until
from services import Minio, Postgres, running_minio, running_postgres
from tarn_server import Server

NO_CACHES = 'cache_size = "0"\ndata_cache = "0"\ndisk_cache = "0"\n'
NEXT_ROW = (99, 99)
LONG_AGO = "2020-01-01T00:00:00Z"


@dataclass(frozen=True)
class Operation:
    """Every table has the columns `id` and `v`. `after` has the rows of each table that it changes."""

    setup: tuple[str, ...]
    sql: str
    """Statements, with semicolons between them. `{name}` is one of `Lake.facts`."""
    after: dict[str, dict[int, int] | None]
    hudi_versions: int = 100
    """How many of a Hudi table's last commits it must leave readable."""
    is_in_steps: bool = False
    """Whether a failure may leave its earlier steps committed."""


class TableState(NamedTuple):
    """What tells a table's old self from its new, and is the same in every trial."""

    rows: list[tuple]
    versions: list[list[tuple]]
    refs: dict[str, int]
    statistics_files: int


class Image(NamedTuple):
    objects: dict[str, tuple[str, bytes]]
    state: dict[str, bytes]


class Lake:
    """A bucket and a state database, with the server under test before them."""

    def __init__(self, folder: Path, postgres: Postgres, minio: Minio, stack: ExitStack) -> None:
        self.folder, self.minio, self.bucket = folder, minio, minio.bucket()
        self.optimizes = False
        self.url = f"s3://{self.bucket}"
        # MinIO takes this for the time of change, so orphan removal spares no file for its youth.
        minio.client.meta.events.register(
            "before-sign.s3.PutObject",
            lambda request, **_: request.headers.add_header("X-Minio-Source-Mtime", LONG_AGO),
        )
        state = postgres.database()
        self.state = stack.enter_context(psycopg.connect(state, autocommit=True))
        self.state.execute("SET session_replication_role = replica")
        # A debug build takes longer over its SCRAM logins than over the rest of a trial.
        Path(column(self.state, "SHOW hba_file")[0]).write_text("host all all 127.0.0.1/32 trust\n")
        self.state.execute("SELECT pg_reload_conf()")
        self.gates = [Gate(minio.port, StoreRelay), Gate(postgres.port, CatalogRelay)]
        store, catalog = map(stack.enter_context, self.gates)
        gated = state.replace(f":{postgres.port}/", f":{catalog.port}/") + "?sslmode=disable"
        settings = f'state = "{gated}"\n[catalogs.lake]\nwarehouse = "{self.url}"\n'
        # With retries, no single fault would get past the store's client.
        options = {"s3.endpoint": f"http://127.0.0.1:{store.port}", "storage.max-retries": "0"}
        self.args = self.configure("subject", settings, options)
        witness = Server(folder / "witness", self.configure("witness", NO_CACHES, {}), {"TARN_STATE": None})
        self.witness = stack.enter_context(stack.enter_context(witness).connect())
        self.witness.prepare_threshold = None
        self.start()
        stack.callback(self.stop)
        self.stop()
        self.images = {(): self.image()}

    def configure(self, name: str, settings: str, options: dict[str, str]) -> list[str]:
        lines = [f'"{key}" = "{value}"' for key, value in (self.minio.options | options).items()]
        (self.folder / f"{name}.toml").write_text("\n".join([settings, "[storage.options]", *lines]))
        return ["--config", str(self.folder / f"{name}.toml")]

    def start(self) -> None:
        env = {"TARN_SELF_OPTIMIZING": str(self.optimizes).lower(), "TARN_STATE": None}
        self.server = Server(self.folder / "subject", self.args, env)
        self.db = self.server.connect()

    def stop(self) -> None:
        """Kills the server, and waits for the calls that it had under way."""
        self.server.stop()
        self.db.close()
        wait_until(lambda: all(gate.is_idle() for gate in self.gates), "the last call has ended")

    @contextmanager
    def trapped(self, case: Case | None) -> Iterator[Trap]:
        trap = Trap(case, self.server.stop)
        for gate in self.gates:
            gate.trap = trap
        try:
            yield trap
        finally:
            trap.unset()

    def etags(self) -> dict[str, str]:
        listed = self.minio.client.list_objects_v2(Bucket=self.bucket)
        return {entry["Key"]: entry["ETag"] for entry in listed.get("Contents", [])}

    def read(self, key: str) -> bytes:
        key = key.removeprefix(f"{self.url}/")
        return self.minio.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def write(self, key: str, content: bytes) -> None:
        self.minio.client.put_object(Bucket=self.bucket, Key=key, Body=content)

    def delete(self, keys: Sequence[str]) -> None:
        if keys:
            listed = {"Objects": [{"Key": key.removeprefix(f"{self.url}/")} for key in keys]}
            self.minio.client.delete_objects(Bucket=self.bucket, Delete=listed)

    def image(self) -> Image:
        state = {}
        for table in column(self.state, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
            with self.state.cursor().copy(f"COPY {table} TO STDOUT") as copy:
                state[table] = b"".join(copy)
        return Image({key: (etag, self.read(key)) for key, etag in self.etags().items()}, state)

    def restore(self, setup: tuple[str, ...]) -> None:
        """Starts a new server on what `setup` makes."""
        self.stop()
        if setup not in self.images:
            self.restore(())
            for sql in setup:
                self.db.execute(sql.format(lake=self.url))
            self.stop()
            self.images[setup] = self.image()
            self.delete(list(self.etags()))
        image, found = self.images[setup], self.etags()
        self.delete([key for key in found if key not in image.objects])
        for key, (etag, content) in image.objects.items():
            if found.get(key) != etag:
                self.write(key, content)
        with self.state.transaction():
            self.state.execute(";".join(f"DELETE FROM {table}" for table in image.state))
            for table, content in image.state.items():
                if content:
                    with self.state.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                        copy.write(content)
        self.server.log_path.write_text("")
        self.start()

    def locations(self) -> dict[str, str]:
        return dict(rows(self.state, "SELECT name, metadata_location FROM objects"))

    def facts(self) -> dict[str, object]:
        """`lake`, and the `metadata` file and `first` and `last` snapshots of the table in the folder `t`."""
        versions = [key for key in self.etags() if re.fullmatch(r"t/metadata/.*\.json", key)]
        if not versions:
            return {"lake": self.url}
        location = f"{self.url}/{max(versions)}"
        first, *_, last = sorted(json.loads(self.read(location))["snapshots"], key=sequence_number)
        ids = {"first": first["snapshot-id"], "last": last["snapshot-id"]}
        return {"lake": self.url, "metadata": location, "after_first": first["timestamp-ms"] + 1} | ids

    def current_rows(self, name: str) -> list[tuple] | None:
        location = self.locations().get(name)
        return location and rows(self.witness, f"SELECT id, v FROM {scan(location)} ORDER BY id, v")

    def versions(self, versions: Sequence[object]) -> list[list[tuple]]:
        parts = [f"SELECT {n}, id, v FROM seen VERSION AS OF {it}" for n, it in enumerate(versions)]
        found = sorted(rows(self.witness, " UNION ALL ".join(parts))) if parts else []
        return [[row[1:] for row in found if row[0] == n] for n in range(len(versions))]

    def inspect(self, name: str, hudi_versions: int) -> TableState | None:
        """Reads every retained version of a table, and fails if it is unsound."""
        if not (location := self.locations().get(name)):
            return None
        self.witness.execute("DROP TABLE IF EXISTS seen")
        if not location.endswith(".json"):
            self.witness.execute(f"CREATE TABLE seen USING hudi LOCATION '{hudi_folder(location)}'")
            commits = (
                "SELECT instant FROM seen.timeline WHERE state ILIKE 'completed' AND action LIKE '%commit'"
            )
            versions = self.versions(sorted(column(self.witness, commits))[-hudi_versions:])
            return TableState(self.current_rows(name), versions, {}, 0)
        self.witness.execute(f"CALL system.register_table('seen', '{location}')")
        faults = rows(self.witness, "CALL system.verify_table('seen')")
        assert not faults, f"verify_table finds {faults}"
        metadata = json.loads(self.read(location))
        ids = [it["snapshot-id"] for it in sorted(metadata.get("snapshots", []), key=sequence_number)]
        refs = {ref: ids.index(it["snapshot-id"]) for ref, it in metadata.get("refs", {}).items()}
        statistics = metadata.get("statistics", []) + metadata.get("partition-statistics", [])
        assert all(len(self.read(it["statistics-path"])) == it["file-size-in-bytes"] for it in statistics)
        versions = self.versions(ids)
        return TableState(versions[refs["main"]] if refs else [], versions, refs, len(statistics))


def sequence_number(snapshot: dict) -> int:
    return snapshot["sequence-number"]


def hudi_folder(location: str) -> str:
    return location.partition("/.hoodie/")[0]


def scan(location: str) -> str:
    is_iceberg = location.endswith(".json")
    return f"iceberg_scan('{location}')" if is_iceberg else f"hudi_scan('{hudi_folder(location)}')"


@contextmanager
def running_lake(folder: Path) -> Iterator[Lake]:
    with running_postgres(folder) as postgres, running_minio(folder) as minio, ExitStack() as stack:
        yield Lake(folder, postgres, minio, stack)


class Told(NamedTuple):
    """What the client heard, and which selves that allows."""

    selves: tuple[str, ...]
    message: str


SUCCESS = Told(("new",), "success")


def told_by(error: psycopg.Error) -> Told:
    is_unknown = error.sqlstate in (None, "40003")
    return Told(("old", "new") if is_unknown else ("old",), f"{error.sqlstate}: {error}")


class Sweep:
    """The trials of one operation. It first runs with no fault, which gives its calls and the new self."""

    def __init__(self, lake: Lake, operation: Operation) -> None:
        self.lake, self.operation = lake, operation
        self.is_pipeline = "PIPELINE" in operation.sql
        # The scheduler's own calls would be counted as those of any other operation.
        lake.optimizes = "OPTIMIZING" in operation.sql
        lake.restore(operation.setup)
        self.statements = operation.sql.format(**lake.facts()).split(";")
        self.selves = {"old": self.inspect()}
        trap, told = self.perform(None)
        assert told == SUCCESS, told.message
        self.selves["new"] = self.inspect()
        for name, expected in operation.after.items():
            found = self.selves["new"][name]
            assert (found and found.rows) == (expected and sorted(expected.items())), found
        self.steps = self.between() if operation.is_in_steps else {}
        self.selves |= self.steps
        assert any(call.writes for call in trap.calls), "the operation wrote nothing"
        self.cases = cases_of(trap.calls)

    def inspect(self) -> dict[str, TableState | None]:
        return {name: self.lake.inspect(name, self.operation.hudi_versions) for name in self.operation.after}

    def between(self) -> dict[str, dict[str, TableState]]:
        """Each step adds a version, but VACUUM commits once, and then deletes files."""
        old, new = self.selves["old"]["t"], self.selves["new"]["t"]
        counts = range(len(old.versions) + 1, len(new.versions))
        steps = [
            new._replace(
                rows=new.versions[n - 1],
                versions=new.versions[:n],
                refs=new.refs and new.refs | {"main": n - 1},
            )
            for n in counts
        ]
        return {f"step {n}": {"t": it} for n, it in enumerate(steps or [new], 1)}

    def perform(self, case: Case | None) -> tuple[Trap, Told]:
        lake, told = self.lake, SUCCESS
        with lake.trapped(case) as trap:
            try:
                for sql in self.statements:
                    lake.db.execute(sql)
                if lake.optimizes:
                    told = self.await_run()
                elif self.is_pipeline:
                    wait_until(lambda: lake.server.process.poll() or self.has_piped(), "the pipeline commits")
            except psycopg.Error as error:
                told = told_by(error)
        return trap, told

    def await_run(self) -> Told:
        ended = "SELECT state, error FROM system.optimizing_history WHERE is_manual AND state NOT LIKE '%ing'"
        found = []

        def has_ended() -> bool:
            has_failed = "self-optimizing failed" in self.lake.server.log_path.read_text()
            # The fault may hit this query instead.
            try:
                found.extend(rows(self.lake.db, ended))
            except psycopg.Error:
                if self.lake.db.closed:
                    raise
                return False
            return bool(found) or has_failed

        wait_until(has_ended, "the run ends")
        if not found:
            return Told(("old", "new"), "nothing: the run failed before it began, or as it was recorded")
        state, error = found[0]
        is_unknown = "may or may not" in (error or "")
        return SUCCESS if state == "finished" else Told(("old", "new") if is_unknown else ("old",), error)

    def has_piped(self, *more: tuple) -> bool:
        failed = column(self.lake.state, "SELECT error FROM pipelines WHERE state = 'failed'")
        assert not failed, f"the pipeline gave up: {failed}"
        return {*self.operation.after["t"].items(), *more} <= set(self.lake.current_rows("t"))

    def trial(self, case: Case) -> bool:
        """Says whether the operation came to the case's call. Polls and races make a few calls optional."""
        lake = self.lake
        lake.restore(self.operation.setup)
        trap, told = self.perform(case)
        try:
            trap.deliver("late")
            if trap.has_sprung and case.way == "crash":
                lake.stop()
                lake.start()
            lake.db.execute("ROLLBACK")
            is_piping = self.is_pipeline and bool(rows(lake.state, "SELECT 1 FROM pipelines"))
            if is_piping:
                wait_until(self.has_piped, "the pipeline commits")
            self.write_on(trap, self.judge(told), is_piping)
            assert "panicked" not in lake.server.log_path.read_text()
        except Exception as error:
            error.add_note(f"The client was told: {told.message}")
            raise
        finally:
            trap.released.set()
        return trap.has_sprung

    def judge(self, told: Told) -> list[str]:
        """Gives the selves that the tables may have from here on. A commit in doubt may still land."""
        found = self.inspect()
        allowed = ["new"] if told == SUCCESS else ["old", *self.steps, *told.selves[1:]]
        fitting = [name for name in allowed if self.selves[name] == found]
        assert fitting, f"not the {' or the '.join(allowed)} self: {found}\nof {self.selves}"
        return allowed[allowed.index(fitting[0]) :]

    def write_on(self, trap: Trap, selves: list[str], is_piping: bool) -> None:
        """The server must take another commit to each table, and build it on the right rows."""
        lake = self.lake
        written = [name for name in self.operation.after if name in lake.locations()]
        for name in ["source"] if is_piping else written:
            lake.db.execute(f"INSERT INTO {name} VALUES {NEXT_ROW}")
        if is_piping:
            wait_until(lambda: self.has_piped(NEXT_ROW), "the pipeline commits again")
        trap.deliver("later")
        found = {name: lake.current_rows(name) for name in written}
        allowed = [
            {name: [*it.rows, NEXT_ROW] for name, it in self.selves[own].items() if it} for own in selves
        ]
        assert found in allowed, f"after the next commit: {found}, not one of {allowed}"
        for name in written:
            assert rows(lake.db, f"SELECT id, v FROM {name} ORDER BY id, v") == found[name]
