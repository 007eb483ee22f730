"""Records a server's system calls through a story of statements, and starts others on what a cut leaves."""

import bisect
import re
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psycopg
from disk_model import TRACED, Disk, Tree
from server_probes import column, rows, scalar, wait_until
from system_calls import SystemCall, finished_calls
from tarn_server import Server, tarn_binary

NEXT_ROW = (99, 99)
READY_FOR_QUERY = b"Z\0\0\0\x05I"
MARK = "the step is done"
SQLITE = {"TARN_STATE": None}


class TableState(NamedTuple):
    rows: list[tuple]
    definition: str
    history: list[tuple]


class LakeState(NamedTuple):
    """All that a story changes. Every table has the columns `id` and `v`."""

    names: list[str]
    tables: dict[str, TableState]


def rows_of(db: psycopg.Connection, table: str) -> list[tuple]:
    return sorted(rows(db, f"SELECT id, v FROM {table}"))


def table_state(db: psycopg.Connection, table: str) -> TableState:
    """Reads every retained snapshot of an Iceberg table, and fails if it is unsound."""
    definition = scalar(db, f"SHOW CREATE TABLE {table}")
    if "USING hudi" in definition:
        commits = f"""SELECT max(instant) FROM {table}.timeline
                      WHERE state ILIKE 'completed' AND action LIKE '%commit'"""
        options = rows(db, f"SHOW TBLPROPERTIES {table}")
        return TableState(rows_of(db, table), f"{definition} {options}", rows(db, commits))
    faults = rows(db, f"CALL system.verify_table('{table}')")
    assert not faults, f"verify_table finds {faults}"
    if table.endswith(".sink"):
        # A pipeline makes a lost commit again, as another snapshot.
        return TableState(rows_of(db, table), "", [])
    snapshots = column(db, f"SELECT snapshot_id FROM {table}.snapshots")
    parts = [f"SELECT {it}, id, v FROM {table} VERSION AS OF {it}" for it in snapshots]
    history = sorted(rows(db, " UNION ALL ".join(parts))) if parts else []
    history += rows(db, f"SELECT max(file) FROM {table}.metadata_log_entries")
    return TableState(rows_of(db, table), definition, history)


def await_pipeline(db: psycopg.Connection) -> list[str]:
    """A story's pipeline copies `source` to `sink`."""
    if pipelines := column(db, "SELECT name FROM system.pipelines"):
        wait_until(lambda: {*rows_of(db, "source")} <= {*rows_of(db, "sink")}, "the pipeline has caught up")
    return pipelines


def lake_state(db: psycopg.Connection) -> LakeState:
    names, tables = await_pipeline(db), {}
    for catalog in column(db, "SHOW CATALOGS"):
        names.append(catalog)
        # A Hadoop catalog takes any folder that is no table, such as a half-made one, for a nested namespace.
        for schema in (it for it in column(db, f"SHOW SCHEMAS IN {catalog}") if "." not in it):
            names.append(place := f"{catalog}.{schema}")
            for _, table, *_ in rows(db, f"SHOW TABLES IN {place}"):
                tables[f"{place}.{table}"] = table_state(db, f"{place}.{table}")
    return LakeState(names, tables)


def acknowledgements(calls: Sequence[SystemCall]) -> list[int]:
    """When the server began to send the last answer before each mark."""
    times, last_answer = [], None
    for call in calls:
        sent = b"".join(call.texts()[1:]) if call.name == "sendto" else b""
        if MARK.encode() in sent:
            times.append(last_answer)
        elif sent.endswith(READY_FOR_QUERY):
            last_answer = call.began
    return times


class Recording:
    """A story from a server's first start to its shutdown. `selves[n]` is the lake after `n` steps."""

    def __init__(self, folder: Path, story: Sequence[str]) -> None:
        self.data = folder.resolve() / "disk" / "data"
        self.story = [step.format(disk=self.data.parent) for step in story]
        trace, script = folder / "trace", folder / "traced"
        # With -D the server, and not strace, is the process that gets our signals.
        strace = ["strace", "-D", "-f", "-y", "-xx", "--seccomp-bpf", "-s", "1000000", "-o", str(trace)]
        command = [*strace, "-e", f"trace=sendto,{TRACED}", str(tarn_binary())]
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
        with Server(self.data, env=SQLITE | {"TARN_SELF_OPTIMIZING": "true"}, binary=script) as server:
            with server.connect(prepare_threshold=None) as db:
                self.selves = [lake_state(db), *(self.perform(db, step) for step in self.story)]
            assert server.stop(signal.SIGTERM) == 0
        last_line = re.compile(rf"^{server.process.pid} +\+\+\+ exited", re.MULTILINE)
        wait_until(lambda: last_line.search(trace.read_text()), "strace has written all")
        self.calls = calls = list(finished_calls(trace))
        self.disk, self.acknowledged = Disk(self.data.parent, calls), acknowledgements(calls)
        assert len(self.acknowledged) == len(story)
        end = calls[-1].ended
        server.log_path.unlink()
        assert self.disk.before_cut(end) == self.disk.read(), "the model has missed a change"
        # Between two of these, the changes that may be lost only grow in number.
        self.cuts = sorted({*self.disk.flushed, *self.acknowledged, end})

    def perform(self, db: psycopg.Connection, step: str) -> LakeState:
        db.execute(step)
        if step.startswith("START OPTIMIZING"):
            finished = "SELECT 1 FROM system.optimizing_history WHERE is_manual AND state = 'finished'"
            wait_until(lambda: rows(db, finished), "the run has finished")
        db.execute(f"SELECT '{MARK}' AS mark")
        return lake_state(db)

    def steps_done(self, cut: int) -> int:
        return bisect.bisect_right(self.acknowledged, cut)

    def allowed(self, cut: int) -> list[LakeState]:
        """A step that is under way may have happened or not. None is, just as an answer is sent."""
        done = self.steps_done(cut)
        return self.selves[done : done + (1 if cut in self.acknowledged else 2)]

    def describe(self, cut: int, tree: Tree) -> str:
        done, seen = self.steps_done(cut), self.disk.before_cut(cut)
        lost = [name for name in seen if name not in tree]
        damaged = [name for name in seen if tree.get(name, seen[name]) != seen[name]]
        back = [name for name in tree if name not in seen]
        last, following = ["the start", *self.story, "the shutdown"][done : done + 2]
        return f"Done: {last}\nNext: {following}\nLost: {lost}\nDamaged: {damaged}\nBack again: {back}"

    def trial(self, cut: int, tree: Tree) -> LakeState:
        """Starts a server on `tree`, and gives what it found there."""
        self.disk.rebuild(tree)
        try:
            with Server(self.data, env=SQLITE) as server, server.connect(prepare_threshold=None) as db:
                found, allowed = lake_state(db), self.allowed(cut)
                assert found in allowed, f"a step is lost or torn: {differences(found, allowed)}"
                write_on(db, allowed[allowed.index(found) :])
                # What an unfinished table has left must not keep its name from being used.
                if allowed[-1].tables.keys() > found.tables.keys():
                    make_again(db, self.story[self.steps_done(cut)], allowed[-1], found)
            assert "panicked" not in server.log_path.read_text()
        except Exception as error:
            error.add_note(self.describe(cut, tree))
            raise
        return found


def differences(found: LakeState, allowed: Sequence[LakeState]) -> str:
    def parts(state: LakeState) -> dict[str, object]:
        tables = state.tables.items()
        return {"names": state.names} | {
            f"{key} of {t}": it for t, own in tables for key, it in own._asdict().items()
        }

    own, lines = parts(found), []
    for other in map(parts, allowed):
        keys = [key for key in own | other if own.get(key) != other.get(key)]
        lines.append("; ".join(f"{key}: {own.get(key)}, not {other.get(key)}" for key in keys))
    return "\nor ".join(lines)


def write_on(db: psycopg.Connection, selves: Sequence[LakeState]) -> None:
    """Each table must take a commit. The next writer of a Hudi table completes one that was decided."""
    is_piping = bool(await_pipeline(db))
    for table in selves[0].tables:
        if not (is_piping and table.endswith(".sink")):
            db.execute(f"INSERT INTO {table} (id, v) VALUES {NEXT_ROW}")
    await_pipeline(db)
    for table in selves[0].tables:
        allowed = [[*it.tables[table].rows, NEXT_ROW] for it in selves if table in it.tables]
        assert (found := rows_of(db, table)) in allowed, f"{table} then has {found}, not one of {allowed}"


def make_again(db: psycopg.Connection, step: str, wanted: LakeState, found: LakeState) -> None:
    """If a Hudi table's first commit was decided, this finishes that one instead."""
    try:
        db.execute(step)
    except psycopg.errors.DuplicateTable:
        if "USING hudi" not in step:
            raise
    for table in wanted.tables.keys() - found.tables.keys():
        own = rows_of(db, table)
        # A table that is renamed has been written to.
        assert [it for it in own if it != NEXT_ROW] == wanted.tables[table].rows, f"{table} then has {own}"
