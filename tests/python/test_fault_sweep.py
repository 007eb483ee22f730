"""Whichever call of a writing operation fails, and however, its tables are their old selves or their new."""

import json
import os
import random
import re
import traceback
from collections import Counter

import psycopg
import pytest
from fault_gates import WAYS, Case
from fault_sweep import SUCCESS, Operation, Sweep, Told, running_lake
from random_dml import mode_properties
from server_probes import column

SWEEP = os.environ.get("SWEEP")
JOURNAL = os.environ.get("SWEEP_JOURNAL", os.devnull)
SEED = os.environ.get("TEST_TARN_SEED", "1")

ROWS = {1: 0, 2: 0, 3: 0, 4: 0}
WITHOUT_1 = {2: 0, 3: 0, 4: 0}
FILL = ("INSERT INTO {} VALUES (1, 0), (2, 0)", "INSERT INTO {} VALUES (3, 0), (4, 0)")
MANUAL = "'self-optimizing.enabled' = 'false'"
MERGE = """MERGE INTO t USING (VALUES (1, 7), (2, 8), (5, 9)) AS s (id, v) ON t.id = s.id
           WHEN MATCHED AND s.v = 7 THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v
           WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v)"""
CHANGES = {
    "delete": ("DELETE FROM t WHERE id = 1", WITHOUT_1),
    "update": ("UPDATE t SET v = 7 WHERE id = 1", ROWS | {1: 7}),
    "merge": (MERGE, WITHOUT_1 | {2: 8, 5: 9}),
}
INSERTS = {
    "insert": ("INSERT INTO t VALUES (5, 5)", ROWS | {5: 5}),
    "overwrite": ("INSERT OVERWRITE t VALUES (5, 5)", {5: 5}),
}


def iceberg(version=2, mode="copy-on-write", name="t", layout=""):
    properties = f"{mode_properties(version, mode)}, {MANUAL}, 'write.wap.enabled' = 'true'"
    create = f"CREATE TABLE {name} (id INT, v INT) {layout} LOCATION '{{lake}}/{name}'"
    return (f"{create} TBLPROPERTIES ({properties})", *(sql.format(name) for sql in FILL))


def hudi_options(kind):
    return f"TBLPROPERTIES (type = '{kind}', primaryKey = 'id', 'tarn.lease-ms' = '300', {MANUAL})"


def hudi(kind):
    return (f"CREATE TABLE t (id INT, v INT) USING hudi {hudi_options(kind)}", *(s.format("t") for s in FILL))


def on_t(setup, sql, after=ROWS, **more):
    return Operation(setup, sql, {"t": after}, **more)


PLAIN, WITH_DELETES = iceberg(), (*iceberg(2, "merge-on-read"), "DELETE FROM t WHERE id = 1")
STAGED = (*PLAIN, "SET spark.wap.id = 'w'", "INSERT INTO t VALUES (5, 5)")
BRANCHED = (*PLAIN, "SET spark.wap.branch = b", "INSERT INTO t VALUES (5, 5)")
LOOSE_FILE = "COPY (SELECT 5::INT AS id, 5::INT AS v) TO '{lake}/%s/a.parquet'"
IMPORTABLE, FOLDER = (*PLAIN, LOOSE_FILE % "in"), "'`parquet`.`{lake}/in`'"
SOURCE = (f"CREATE TABLE source WITH ({MANUAL}) AS SELECT 5::INT AS id, 5::INT AS v",)
PIPE = "CREATE PIPELINE p WITH ('commit-interval' = '50ms') AS INSERT INTO t SELECT * FROM source"
FIRST = {1: 0, 2: 0}
MODES = {"copy": PLAIN, "positions": iceberg(2, "merge-on-read"), "vectors": iceberg(3, "merge-on-read")}
REWRITE_ALL = "options => map('rewrite-all', 'true')"

STATEMENTS = {
    **{name: on_t(PLAIN, *insert) for name, insert in INSERTS.items()},
    **{f"{name}_{mode}": on_t(MODES[mode], *CHANGES[name]) for mode in MODES for name in CHANGES},
    "ctas": on_t((), f"CREATE TABLE t WITH ({MANUAL}) AS SELECT 5::INT AS id, 5::INT AS v", {5: 5}),
    "drop_purge": on_t(PLAIN, "DROP TABLE t PURGE", None),
    "transaction": Operation(
        PLAIN + iceberg(2, "merge-on-read", "u"),
        "BEGIN; INSERT INTO t VALUES (5, 5); DELETE FROM u WHERE id = 1; COMMIT",
        {"t": ROWS | {5: 5}, "u": WITHOUT_1},
    ),
}


def call(name, arguments, setup=PLAIN, after=ROWS, table="t", **more):
    return {name: Operation(setup, f"CALL system.{name}({arguments})", {table: after}, **more)}


PROCEDURES = {
    **call("rollback_to_snapshot", "'t', {first}", after=FIRST),
    **call("rollback_to_timestamp", "'t', to_timestamp_millis({after_first})", after=FIRST),
    **call("set_current_snapshot", "'t', {first}", after=FIRST),
    **call("cherrypick_snapshot", "'t', {last}", STAGED, ROWS | {5: 5}),
    **call("publish_changes", "'t', 'w'", STAGED, ROWS | {5: 5}),
    **call("fast_forward", "'t', 'main', 'b'", BRANCHED, ROWS | {5: 5}),
    **call("expire_snapshots", "'t', now(), 2", (*PLAIN, CHANGES["update"][0], MERGE), CHANGES["merge"][1]),
    **call("remove_orphan_files", "'t'", (*WITH_DELETES, LOOSE_FILE % "t/data"), WITHOUT_1),
    **call("rewrite_data_files", f"'t', {REWRITE_ALL}", WITH_DELETES, WITHOUT_1),
    **call("rewrite_position_delete_files", f"'t', {REWRITE_ALL}", WITH_DELETES, WITHOUT_1),
    **call("rewrite_manifests", "'t'"),
    **call("compute_table_stats", "'t'"),
    **call("compute_partition_stats", "'t'", iceberg(layout="PARTITIONED BY (v)")),
    **call("rewrite_table_path", "'t', '{lake}/t', '{lake}/copy'", WITH_DELETES, WITHOUT_1),
    **call("register_table", "'u', '{metadata}'", (*PLAIN, "DROP TABLE t"), table="u"),
    **call("add_files", f"'t', {FOLDER}", IMPORTABLE, ROWS | {5: 5}),
    **call("snapshot", f"{FOLDER}, 'u'", IMPORTABLE, {5: 5}, "u"),
    **call("migrate", "'u', location => '{lake}/in'", IMPORTABLE, {5: 5}, "u"),
}
LOGGED = (*hudi("mor"), "DELETE FROM t WHERE id = 1")
HUDI = {
    **{
        f"hudi_{name}_{kind}": on_t(hudi(kind), *it)
        for kind in ("cow", "mor")
        for name, it in (INSERTS | CHANGES).items()
    },
    "hudi_ctas": on_t(
        (), f"CREATE TABLE t USING hudi {hudi_options('cow')} AS SELECT 5::INT AS id, 5::INT AS v", {5: 5}
    ),
    **call("run_compaction", "'run', 't'", LOGGED, WITHOUT_1),
    **call("run_clean", "'t', 1", (*hudi("cow"), "DELETE FROM t WHERE id = 1"), WITHOUT_1, hudi_versions=1),
    **call(
        "archive_commits",
        "'t', 2, 1",
        (*hudi("cow"), "DELETE FROM t WHERE id = 1", "CALL run_clean('t', 1)"),
        WITHOUT_1,
        hudi_versions=1,
    ),
}
BACKGROUND = {
    "pipeline": on_t(PLAIN + SOURCE, PIPE, ROWS | {5: 5}),
    # Its first commit has no rows, only the position to start from.
    "pipeline_hudi": on_t(hudi("mor") + SOURCE, PIPE, ROWS | {5: 5}, is_in_steps=True),
    "optimizing": on_t(WITH_DELETES, "START OPTIMIZING t FULL", WITHOUT_1),
}
THREE_PARTS = (
    *iceberg(2, "merge-on-read", layout="PARTITIONED BY (v)"),
    "INSERT INTO t VALUES (5, 1), (6, 1), (7, 2), (8, 2)",
    "DELETE FROM t WHERE id IN (1, 5, 7)",
)
PARTIAL = "options => map('rewrite-all', 'true', 'partial-progress.enabled', 'true')"
# The tag's snapshot needs a file that the update has replaced, and the statistics are of the last snapshot.
LITTERED = (
    *PLAIN,
    "ALTER TABLE t CREATE TAG kept",
    "ANALYZE t",
    CHANGES["update"][0],
    MERGE,
    "ANALYZE t",
    LOOSE_FILE % "t/data",
)
KEEP_ONE = "'clean.retain_commits' = '1', 'archive.min_commits' = '2', 'archive.max_commits' = '3'"
IN_STEPS = {
    **{
        f"partial_{name}": on_t(
            THREE_PARTS, f"CALL system.{name}('t', {PARTIAL})", WITHOUT_1 | {6: 1, 8: 2}, is_in_steps=True
        )
        for name in ("rewrite_data_files", "rewrite_position_delete_files")
    },
    "vacuum": on_t(LITTERED, "VACUUM t RETAIN 0 MINUTES", CHANGES["merge"][1], is_in_steps=True),
    "hudi_vacuum": on_t(
        (
            *hudi("cow"),
            INSERTS["overwrite"][0],
            *(sql.format("t") for sql in FILL),
            f"ALTER TABLE t SET TBLPROPERTIES ({KEEP_ONE})",
        ),
        "VACUUM t",
        ROWS | {5: 5},
        hudi_versions=1,
    ),
}
FAMILIES = {
    "statements": STATEMENTS,
    "procedures": PROCEDURES,
    "hudi": HUDI,
    "background": BACKGROUND,
    "steps": IN_STEPS,
}
OPERATIONS = {name: operation for family in FAMILIES.values() for name, operation in family.items()}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    with running_lake(tmp_path_factory.mktemp("sweep")) as running:
        yield running


def outcome_of(sweep, case):
    try:
        return "passed" if sweep.trial(case) else "not reached"
    except (AssertionError, psycopg.Error) as error:
        return f"failed: {''.join(traceback.format_exception_only(error))}"


@pytest.mark.skipif(not SWEEP, reason="SWEEP is not set")
@pytest.mark.parametrize("name", OPERATIONS if SWEEP else ["all"])
def test_every_fault(lake, name):
    sweep, failures, tally = Sweep(lake, OPERATIONS[name]), [], Counter()
    with open(JOURNAL, "a+", buffering=1) as journal:
        journal.seek(0)
        earlier = [json.loads(line) for line in journal]
        for case in sweep.cases:
            if SWEEP != "all" and not re.search(SWEEP, str(case)):
                continue
            outcome = "passed"
            if [name, str(case), outcome] not in earlier:
                outcome = outcome_of(sweep, case)
                print(json.dumps([name, str(case), outcome]), file=journal)
            tally[outcome.partition(":")[0]] += 1
            if outcome.startswith("failed"):
                failures.append(f"{case} {outcome}")
    print(f"{name}: of {len(sweep.cases)} cases, {dict(tally)}")
    assert not failures, "\n".join(failures)


@pytest.mark.skipif(bool(SWEEP), reason="the sweep runs instead")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_sample_of_faults(lake, family):
    pick = random.Random(f"{SEED} {family}")
    name = pick.choice(list(FAMILIES[family]))
    sweep = Sweep(lake, OPERATIONS[name])
    for way in pick.sample(WAYS, 2):
        cases = [case for case in sweep.cases if case.call.writes and case.way == way] or sweep.cases
        # Unlike a shuffle, this doesn't depend on which other calls there were.
        cases.sort(key=lambda case: random.Random(f"{SEED} {case}").random())
        assert any(sweep.trial(case) for case in cases), f"no trial of {name} came to its call"


@pytest.fixture(scope="module")
def overwrite(lake):
    return Sweep(lake, OPERATIONS["overwrite"])


def commit_case(sweep, way):
    return Case(next(case.call for case in sweep.cases if case.call.what == "COMMIT"), way)


@pytest.mark.parametrize(("way", "lands"), [("error", False), ("late", True)])
def test_a_commit_in_doubt_is_reported_so_and_the_sweep_would_notice_a_lie(lake, overwrite, way, lands):
    lake.restore(overwrite.operation.setup)
    trap, told = overwrite.perform(commit_case(overwrite, way))
    trap.deliver("late")
    lake.stop()
    assert told.selves == ("old", "new")
    assert overwrite.judge(told)[0] == ("new" if lands else "old")
    with pytest.raises(AssertionError, match="not the (old|new) self"):
        overwrite.judge(Told(("old",), "failure") if lands else SUCCESS)


def test_a_failed_rewrite_in_steps_keeps_its_earlier_steps_and_is_no_success(lake):
    sweep = Sweep(lake, OPERATIONS["partial_rewrite_data_files"])
    writes = [case for case in sweep.cases if case.way == "error" and "UPDATE objects" in case.call.what]
    assert len(writes) == 3
    lake.restore(sweep.operation.setup)
    _, told = sweep.perform(writes[2])
    assert sweep.judge(told) == ["step 2"]
    with pytest.raises(AssertionError, match="not the new self"):
        sweep.judge(SUCCESS)


def test_a_pipeline_that_is_stored_is_no_failure_though_it_starts_late(lake):
    sweep = Sweep(lake, OPERATIONS["pipeline"])
    listings = [it for it in sweep.cases if "SELECT name, id, definition" in it.call.what]
    assert any([sweep.trial(case) for case in listings if case.way == "lost reply"])


@pytest.mark.parametrize(
    ("sql", "after"), [("ALTER PIPELINE p RESUME", ["running"]), ("DROP PIPELINE p", [])]
)
def test_an_order_to_a_pipeline_fails_only_if_it_is_not_stored(lake, sql, after):
    lake.optimizes, notices = False, []

    def attempt(case):
        lake.restore((*PLAIN, *SOURCE, PIPE, "ALTER PIPELINE p PAUSE"))
        lake.db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        with lake.trapped(case) as trap:
            try:
                lake.db.execute(sql)
                expected = after
            except psycopg.Error:
                expected = ["paused"]
        assert column(lake.state, "SELECT state FROM pipelines") == expected, case
        return trap.calls

    for call in attempt(None):
        if "SELECT name, id, definition" in call.what:
            attempt(Case(call, "error"))
    assert any("may take effect late" in notice for notice in notices)


def test_the_sweep_notices_a_second_commit_and_a_lost_file(lake, overwrite):
    lake.restore(overwrite.operation.setup)
    replaced = column(lake.db, "SELECT file_path FROM t.files")
    overwrite.perform(None)
    overwrite.judge(SUCCESS)
    lake.db.execute(overwrite.operation.sql)
    with pytest.raises(AssertionError, match="not the new self"):
        overwrite.judge(SUCCESS)
    lake.delete(replaced)
    with pytest.raises(psycopg.errors.UndefinedFile):
        overwrite.judge(SUCCESS)
    lake.delete(column(lake.db, "SELECT file_path FROM t.files"))
    with pytest.raises(AssertionError, match="verify_table finds .*missing_file"):
        overwrite.judge(SUCCESS)
