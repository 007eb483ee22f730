"""Pipelines over datagen, files and lake tables: statements, queries, changes of schema, and bad records."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pipeline_probes import pipeline, pipelines, wait_for_rows, wait_for_state
from pipeline_steps import (
    UPSERT,
    Inbox,
    assert_sound,
    compact,
    create_sequence,
    current_snapshot,
    let_intervals_pass,
    own_catalog,
    position,
    refused,
    spelled,
    start,
    table_metadata,
    wait_for_true,
)
from server_probes import column, http_get, local_path, metric, refusal, rows, scalar, wait_until
from tarn_server import Server, metadata_file
from test_psql import psql

COPY_INBOX = "INSERT INTO t SELECT * FROM inbox"
COPY_NUMBERS = "INSERT INTO t SELECT * FROM numbers"
COPY_SOURCE = "INSERT INTO t SELECT * FROM source"
ALL = "SELECT * FROM t ORDER BY 1"
KEYED = "id INT, v INT, PRIMARY KEY (id) NOT ENFORCED"


@pytest.fixture
def db(module_server):
    with own_catalog(module_server) as connection:
        yield connection


@pytest.fixture
def inbox(db, tmp_path):
    """A folder of JSON files, and an empty table `t` with the same columns."""
    db.execute("CREATE TABLE t (id INT, v INT)")
    return Inbox(db, tmp_path, "id INT, v INT")


@pytest.fixture
def copying(db, inbox):
    """The same, with a pipeline `p` that has copied the row (1, 10)."""
    inbox.put({"id": 1, "v": 10})
    start(db, COPY_INBOX)
    wait_for_rows(db, ALL, [(1, 10)])
    return inbox


def failure(db, name="p"):
    return wait_for_state(db, name, "failed")["last_error"]


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def column_types(db):
    metadata = table_metadata(db)
    schema = next(s for s in metadata["schemas"] if s["schema-id"] == metadata["current-schema-id"])
    return {field["name"]: field["type"] for field in schema["fields"]}


# Statements


def test_a_pipeline_whose_source_ends_is_finished(db):
    create_sequence(db, "numbers", end=250)
    db.execute("CREATE TABLE t (n BIGINT)")
    start(db, COPY_NUMBERS)
    row = wait_for_state(db, "p", "finished")
    assert column(db, ALL) == list(range(1, 251))
    assert (row["owner"], row["records"], row["rejected"], row["last_error"]) == ("admin", 250, 0, None)
    assert row["target"].split(".")[-1] == "t" and "numbers" in row["query"]
    assert row["commits"] == scalar(db, "SELECT count(*) FROM t.snapshots")
    assert position(db) == {"rows": 250}
    assert rows(db, "SHOW PIPELINES") == rows(db, "SELECT * FROM system.pipelines")
    assert_sound(db)


def test_a_paused_pipeline_commits_nothing_and_resumes_where_it_stopped(db):
    create_sequence(db, "numbers")
    db.execute("CREATE TABLE t (n BIGINT)")
    start(db, COPY_NUMBERS)
    wait_for_true(db, "SELECT count(*) > 0 FROM t")
    db.execute("ALTER PIPELINE p PAUSE")
    stored = scalar(db, "SELECT count(*) FROM t")
    let_intervals_pass()
    assert column(db, ALL) == list(range(1, stored + 1))
    assert (pipeline(db, "p")["state"], position(db)) == ("paused", {"rows": stored})

    db.execute("ALTER PIPELINE p RESUME")
    wait_for_true(db, f"SELECT count(*) > {stored} FROM t")
    found = column(db, ALL)
    assert found == list(range(1, len(found) + 1))


def test_a_paused_pipeline_whose_table_is_away_at_the_start_keeps_its_source_once_it_is_back(tmp_path):
    with Server(tmp_path / "data") as server, server.connect() as db:
        db.execute("CREATE TABLE source AS SELECT 1 AS n; CREATE TABLE t (n INT)")
        start(db, "INSERT INTO t SELECT * FROM source")
        wait_for_rows(db, ALL, [(1,)])
        db.execute("ALTER PIPELINE p PAUSE; INSERT INTO source VALUES (2); INSERT INTO source VALUES (3)")
        metadata = local_path(metadata_file(db, "t"))
    away = metadata.rename(tmp_path / "away")
    with Server(tmp_path / "data") as server, server.connect() as db:
        let_intervals_pass()
        assert position(db) is None
        away.rename(metadata)
        wait_until(lambda: position(db), "the position is known")
        db.execute("CALL system.expire_snapshots('source', now() + INTERVAL '1' DAY)")
        db.execute("ALTER PIPELINE p RESUME")
        wait_for_rows(db, ALL, [(1,), (2,), (3,)])


def test_a_dropped_pipeline_stops_and_leaves_its_tables(db, copying):
    db.execute("DROP PIPELINE p")
    copying.put({"id": 2, "v": 20})
    let_intervals_pass()
    assert (pipelines(db), rows(db, ALL)) == ([], [(1, 10)])

    # Another pipeline of the same name has a position of its own.
    start(db, COPY_INBOX)
    wait_for_rows(db, ALL, [(1, 10), (1, 10), (2, 20)])


def test_an_insert_from_an_unbounded_source_starts_a_pipeline_and_names_it(db, inbox):
    db.execute("SET 'execution.checkpointing.interval' = '100ms'")
    result = db.execute("INSERT INTO t (v, id) SELECT id, v FROM inbox")
    assert [described.name for described in result.description] == ["pipeline"]
    ((name,),) = result.fetchall()
    inbox.put({"id": 1, "v": 10})
    wait_for_rows(db, ALL, [(10, 1)])
    assert pipeline(db, name)["state"] == "running"


def test_a_pipeline_outlives_its_connector_table(db, copying):
    db.execute("ALTER PIPELINE p PAUSE")
    db.execute("DROP TABLE inbox")
    db.execute("ALTER PIPELINE p RESUME")
    copying.put({"id": 2, "v": 20})
    wait_for_rows(db, ALL, [(1, 10), (2, 20)])


def test_names_that_are_taken_or_unknown_are_refused(db, inbox):
    start(db, COPY_INBOX, "taken")
    assert "taken" in refused(db, f"CREATE PIPELINE taken AS {COPY_INBOX}")
    db.execute(f"CREATE PIPELINE IF NOT EXISTS taken AS {COPY_INBOX} WHERE id = 777")
    assert "777" not in pipeline(db, "taken")["query"]
    for sql in ("ALTER PIPELINE absent PAUSE", "ALTER PIPELINE absent RESUME", "DROP PIPELINE absent"):
        assert "absent" in refused(db, sql)
    db.execute("DROP PIPELINE IF EXISTS absent")


def test_a_pipeline_that_cannot_work_is_refused_and_not_kept(db, inbox):
    for sql, sqlstate in {
        "CREATE PIPELINE p AS INSERT INTO absent SELECT * FROM inbox": "42P01",
        "CREATE PIPELINE p AS INSERT INTO t SELECT * FROM absent": "42P01",
        "CREATE PIPELINE p AS INSERT INTO t SELECT id, absent FROM inbox": "42703",
        "CREATE PIPELINE p": "42601",
        "ALTER PIPELINE p STOP": "42601",
    }.items():
        refusal(db, sql, sqlstate)
    for option, value in {
        "comit-interval": "1s",
        "commit-interval": "soon",
        "index-memory": "plenty",
        "max-snapshots": "-1",
        "start-snapshot-id": "1",
    }.items():
        assert option in refused(db, f"CREATE PIPELINE p WITH ('{option}' = '{value}') AS {COPY_INBOX}")
    refused(db, "CREATE PIPELINE p AS INSERT INTO t SELECT id, v, v AS w FROM inbox")
    refused(db, "CREATE PIPELINE p AS INSERT INTO t VALUES (1, 10)")
    refused(db, "CREATE PIPELINE p AS INSERT OVERWRITE t SELECT * FROM inbox")
    assert (pipelines(db), rows(db, ALL)) == ([], [])


def test_pipelines_and_connector_tables_are_no_part_of_a_transaction(db, inbox):
    start(db, COPY_INBOX)
    for sql in (
        f"CREATE PIPELINE other AS {COPY_INBOX}",
        COPY_INBOX,
        "ALTER PIPELINE p PAUSE",
        "DROP PIPELINE p",
        "CREATE TABLE g (n INT) WITH ('connector' = 'datagen')",
        "DROP TABLE inbox",
    ):
        db.execute("BEGIN")
        refusal(db, sql, "25001")
        db.execute("ROLLBACK")
    assert [(row["name"], row["state"]) for row in pipelines(db)] == [("p", "running")]


@pytest.mark.skipif(not shutil.which("psql"), reason="psql is not on PATH")
def test_a_flink_script_runs_as_written_and_settles_at_200_changing_rows(module_server, db):
    script = f"""
        SET 'execution.runtime-mode' = 'streaming';
        SET 'execution.checkpointing.interval' = '200ms';
        SET 'table.dynamic-table-options.enabled' = 'true';
        SET 'sql-client.execution.result-mode' = 'tableau';

        CREATE TABLE source (id INT, amount DOUBLE, note STRING, op_time TIMESTAMP(3)) WITH (
          'connector' = 'datagen', 'rows-per-second' = '5000', 'fields.id.min' = '1', 'fields.id.max' = '200'
        );
        CREATE CATALOG iceberg WITH (
          'type' = 'iceberg', 'catalog-type' = 'rest', 'uri' = '{module_server.http_url}/api/iceberg/rest'
        );
        USE CATALOG iceberg;
        CREATE DATABASE IF NOT EXISTS `sales`;
        CREATE TABLE IF NOT EXISTS `sales`.`orders` (
          `id` INT, `amount` DOUBLE, `note` STRING, `op_time` TIMESTAMP(3), PRIMARY KEY (`id`) NOT ENFORCED
        ) WITH ('format-version' = '2', 'write.upsert.enabled' = 'true');
        INSERT INTO sales.orders SELECT * FROM default_catalog.default_database.source;
    """
    done = psql(module_server, "--set", "ON_ERROR_STOP=1", script=script)
    assert done.returncode == 0, done.stderr
    (running,) = pipelines(db)
    assert running["name"] in done.stdout

    ids, each_once = "SELECT id FROM lake.sales.orders ORDER BY id", [(key,) for key in range(1, 201)]
    wait_for_rows(db, ids, each_once)
    notes = "SELECT note FROM lake.sales.orders"
    old = set(column(db, notes))
    wait_until(lambda: old.isdisjoint(column(db, notes)), "every row has changed")
    assert rows(db, ids) == each_once


# Connector tables


def datagen(columns, options, kind="TABLE"):
    return f"CREATE {kind} g ({columns}) WITH ({spelled({'connector': 'datagen'} | options)})"


def test_datagen_keeps_to_its_ranges_lengths_and_null_rates(db):
    options = {"number-of-rows": 500, "fields.i.min": -2, "fields.i.max": 2, "fields.d.min": 5}
    options |= {"fields.d.max": 6, "fields.s.length": 7, "fields.b.length": 3}
    options |= {"fields.never.null-rate": 1, "fields.half.null-rate": 0.5}
    columns = "i INT, f DOUBLE, d DECIMAL(5, 2), s STRING, wide STRING, b BINARY, never INT, half BOOLEAN"
    db.execute(datagen(columns, options))
    i, f, d, s, wide, b, never, half = zip(*rows(db, "SELECT * FROM g"), strict=True)
    assert len(i) == 500 and set(i) == {-2, -1, 0, 1, 2}
    assert 0 <= min(f) < max(f) <= 1 and Decimal(5) <= min(d) < max(d) <= Decimal(6)
    assert [set(map(len, values)) for values in (s, wide, b)] == [{7}, {100}, {3}]
    assert (set(never), set(half)) == ({None}, {None, True, False})


def test_datagen_times_are_now_or_within_max_past(db):
    db.execute(datagen("a TIMESTAMPTZ, b TIMESTAMPTZ", {"number-of-rows": 200, "fields.b.max-past": "1h"}))
    before = datetime.now(UTC) - timedelta(seconds=1)
    present, past = zip(*rows(db, "SELECT * FROM g"), strict=True)
    assert before <= min(present) and max(present + past) <= datetime.now(UTC)
    assert before - timedelta(hours=1) <= min(past) < before - timedelta(minutes=30)


def test_datagen_ends_with_its_shortest_sequence_and_a_bare_insert_loads_it_at_once(db):
    options = {"fields.a.kind": "sequence", "fields.a.start": -1, "fields.a.end": 1}
    options |= {"fields.b.kind": "sequence", "fields.b.start": 10, "fields.b.end": 99}
    db.execute(datagen("a INT, b BIGINT", options))
    db.execute("CREATE TABLE t (a INT, b BIGINT)")
    assert db.execute("INSERT INTO t SELECT * FROM g").rowcount == 3
    assert (rows(db, ALL), pipelines(db)) == ([(-1, 10), (0, 11), (1, 12)], [])
    assert rows(db, "SELECT max(a), sum(b) FROM g") == [(1, 33)]


def test_bad_definitions_of_connector_tables_are_refused(db, tmp_path):
    files = {"connector": "filesystem", "path": tmp_path}
    for options, word in [
        ({"connector": "pigeon"}, "pigeon"),
        ({"rows-per-minute": 1}, "rows-per-minute"),
        ({"rows-per-second": "many"}, "rows-per-second"),
        ({"fields.absent.min": 1}, "absent"),
        ({"fields.n.kind": "spiral"}, "kind"),
        ({"fields.n.kind": "sequence", "fields.n.end": 5}, "start"),
        ({"fields.n.min": 5, "fields.n.max": 1}, "min"),
        ({"fields.n.null-rate": 2}, "null-rate"),
        ({"connector": "filesystem", "format": "json"}, "path"),
        (files, "format"),
        (files | {"format": "xml"}, "xml"),
        (files | {"format": "csv", "csv.colour": "red"}, "colour"),
    ]:
        assert word in refused(db, datagen("n INT", options))
    assert "watermark" in refused(db, datagen("ts TIMESTAMP, WATERMARK FOR ts AS ts", {}))
    assert "computed" in refused(db, datagen("n INT, twice AS n * 2", {}))
    refusal(db, "SELECT * FROM g", "42P01")


def test_a_connector_table_shows_its_definition_and_is_hidden_from_other_engines(rest):
    create_sequence(rest.db, "numbers", end=4)
    shown = scalar(rest.db, "SHOW CREATE TABLE numbers")
    assert rest.names("namespaces/public/tables") == []
    refusal(rest.db, "CREATE TABLE numbers (n INT)", "42P07")
    rest.db.execute("DROP TABLE numbers")
    refusal(rest.db, "SELECT * FROM numbers", "42P01")
    rest.db.execute(shown)
    assert scalar(rest.db, "SELECT sum(n) FROM numbers") == 10


def test_a_temporary_connector_table_lasts_for_its_session(module_server, db):
    db.execute(datagen("n INT", {"number-of-rows": 3}, "TEMPORARY TABLE"))
    assert scalar(db, "SELECT count(*) FROM g") == 3
    with module_server.connect(dbname=db.info.dbname) as other:
        refusal(other, "SELECT * FROM g", "42P01")


def test_a_select_from_an_unbounded_source_streams_until_its_limit(db, inbox):
    db.execute(datagen("n INT", {"fields.n.min": 1, "fields.n.max": 2}))
    assert column(db, "SELECT n * 10 FROM g WHERE n > 1 LIMIT 5") == [20] * 5

    inbox.put({"id": 1, "v": 10})
    with db.transaction():
        db.execute("DECLARE c CURSOR FOR SELECT v FROM inbox LIMIT 2")
        assert column(db, "FETCH 1 FROM c") == [10]
        inbox.put({"id": 2, "v": 20}, {"id": 3, "v": 30})
        assert column(db, "FETCH ALL FROM c") == [20]


def test_a_select_that_needs_all_of_an_unbounded_source_is_refused(db, inbox):
    refusal(db, "SELECT count(*) FROM inbox", "0A000")
    refusal(db, "SELECT id, sum(v) FROM inbox GROUP BY id", "0A000")
    refusal(db, "SELECT * FROM inbox ORDER BY id LIMIT 1", "0A000")
    refused(db, "CREATE TABLE whole AS SELECT * FROM inbox")
    refused(db, "CREATE VIEW watched AS SELECT * FROM inbox; SELECT * FROM watched")


# Files


@pytest.mark.parametrize(
    ("kind", "options", "first", "second"),
    [
        ("json", {}, '{"s": "a", "id": 1, "other": 0}\n', '{"id": 2}\n'),
        ("csv", {}, "s,id\na,1\n", "id,s\n2,\n"),
        (
            "csv",
            {"csv.field-delimiter": "|", "csv.quote-character": "~", "csv.null-literal": "n/a"},
            "1|~a~\n",
            "2|n/a\n",
        ),
        ("parquet", {}, parquet(s=["a"], id=[1], other=[0]), parquet(id=[2], s=pa.array([None], "string"))),
    ],
    ids=["json", "csv", "csv with options", "parquet"],
)
def test_old_and_new_files_are_read_by_column_names(db, tmp_path, kind, options, first, second):
    inbox = Inbox(db, tmp_path, "id BIGINT, s STRING", {"format": kind} | options)
    db.execute("CREATE TABLE t (id BIGINT, s STRING)")
    inbox.write(f"first.{kind}", first)
    start(db, COPY_INBOX)
    wait_for_rows(db, ALL, [(1, "a")])
    inbox.write(f"deeper/second.{kind}", second)
    wait_for_rows(db, ALL, [(1, "a"), (2, None)])


def test_a_late_file_with_an_old_name_and_time_is_read(db, copying, tmp_path):
    late = tmp_path / "000.json"
    late.write_text('{"id": 2, "v": 20}\n')
    os.utime(late, (10**9, 10**9))
    late.rename(copying.folder / late.name)
    wait_for_rows(db, ALL, [(1, 10), (2, 20)])


def test_hidden_empty_and_other_files_add_nothing_and_read_ones_can_go(db, copying):
    (copying.folder / "part-000.json").unlink()
    for name in (".hidden.json", "_temporary.json", "notes.txt"):
        copying.put({"id": 9, "v": 9}, name=name)
    copying.write("empty.json", "")
    copying.put({"id": 2, "v": 20})
    wait_for_rows(db, ALL, [(1, 10), (2, 20)])


def test_a_file_that_changes_after_it_was_read_fails_the_pipeline(db, copying):
    copying.put({"id": 1, "v": 10}, {"id": 2, "v": 20}, name="part-000.json")
    assert "part-000.json" in failure(db)
    assert rows(db, ALL) == [(1, 10)]


def test_files_are_read_once_without_a_monitor_interval_and_can_give_their_names(db, tmp_path):
    columns = "id INT, name STRING METADATA FROM 'file.name', `file.path` STRING METADATA"
    inbox = Inbox(db, tmp_path, columns, {"source.monitor-interval": None})
    paths = [inbox.put({"id": key}) for key in (1, 2)]
    found = rows(db, "SELECT * FROM inbox ORDER BY id")
    assert [(name, local_path(path)) for _, name, path in found] == [(path.name, path) for path in paths]
    db.execute("CREATE TABLE t (id INT)")
    assert db.execute("INSERT INTO t SELECT id FROM inbox").rowcount == 2
    assert pipelines(db) == []


# Queries


def test_a_pipeline_filters_computes_and_unnests(db, tmp_path):
    inbox = Inbox(db, tmp_path, "id INT, tags ARRAY<STRING>")
    db.execute("CREATE TABLE t (tag STRING, id BIGINT, note STRING)")
    query = "SELECT id * 10, upper(tag) FROM (SELECT id, unnest(tags) AS tag FROM inbox) u WHERE id <> 2"
    start(db, f"INSERT INTO t (id, tag) {query}")
    inbox.put_rows("id, tags", [(1, ["a", "b"]), (2, ["c"]), (3, []), (4, ["d"])])
    wait_for_rows(db, ALL, [("A", 10, None), ("B", 10, None), ("D", 40, None)])


@pytest.mark.parametrize(
    ("query", "first", "second"),
    [
        ("SELECT i.id, d.v FROM inbox i JOIN d ON d.id = i.v", [(1, 70)], [(4, 80)]),
        ("SELECT i.id, d.v FROM d JOIN inbox i ON d.id = i.v", [(1, 70)], [(4, 80)]),
        (
            "SELECT i.id, d.v FROM inbox i LEFT JOIN d ON d.id = i.v",
            [(1, 70), (2, None)],
            [(3, None), (4, 80)],
        ),
        ("SELECT * FROM inbox WHERE v IN (SELECT id FROM d)", [(1, 7)], [(4, 8)]),
        ("SELECT * FROM inbox i WHERE NOT EXISTS (SELECT 1 FROM d WHERE d.id = i.v)", [(2, 8)], [(3, 7)]),
    ],
    ids=["inner", "stream second", "left", "in", "not exists"],
)
def test_each_batch_is_joined_to_the_lake_table_as_it_is_then(db, inbox, query, first, second):
    db.execute("CREATE TABLE d AS SELECT 7 AS id, 70 AS v")
    start(db, f"INSERT INTO t {query}")
    inbox.put_rows("id, v", [(1, 7), (2, 8)])
    wait_for_rows(db, ALL, first)
    db.execute("UPDATE d SET id = 8, v = 80")
    inbox.put_rows("id, v", [(3, 7), (4, 8)])
    wait_for_rows(db, ALL, first + second)


def test_queries_that_need_the_whole_input_are_refused_with_the_reason(db, inbox):
    db.execute(f"CREATE TABLE keyed ({KEYED})")
    db.execute("CREATE TABLE d (id INT, v INT)")
    db.execute(datagen("id INT", {}))
    for insert, word in {
        "t SELECT * FROM inbox ORDER BY id": "order by",
        "t SELECT * FROM inbox LIMIT 5": "limit",
        "t SELECT DISTINCT id, v FROM inbox": "distinct",
        "t SELECT id, row_number() OVER (ORDER BY v) FROM inbox": "window",
        "t SELECT * FROM inbox UNION ALL SELECT * FROM d": "union",
        "t SELECT i.id, i.v FROM inbox i JOIN g ON g.id = i.id": "stream",
        "t SELECT d.id, i.v FROM d LEFT JOIN inbox i ON d.id = i.id": "join",
        "t SELECT d.id, i.v FROM inbox i FULL JOIN d ON d.id = i.id": "join",
        "keyed SELECT id, max(v) FROM inbox GROUP BY id": "max",
        "keyed SELECT id, count(DISTINCT v) FROM inbox GROUP BY id": "distinct",
    }.items():
        assert word in refusal(db, f"CREATE PIPELINE p AS INSERT INTO {insert}", "0A000").lower(), insert
    for insert in (
        "t SELECT id, count(*) FROM inbox GROUP BY id",
        "keyed SELECT count(*), v FROM inbox GROUP BY v",
        "keyed SELECT id, count(*) FROM inbox GROUP BY id, v",
    ):
        assert "key" in refused(db, f"CREATE PIPELINE p AS INSERT INTO {insert}"), insert
    assert pipelines(db) == []


def test_groups_follow_inserts_updates_and_deletes(db):
    db.execute("CREATE TABLE source (id INT, city STRING, v INT, PRIMARY KEY (id) NOT ENFORCED)")
    columns = "city STRING, n BIGINT, known BIGINT, total BIGINT, mean DOUBLE"
    db.execute(f"CREATE TABLE t ({columns}, PRIMARY KEY (city) NOT ENFORCED)")
    db.execute("INSERT INTO source VALUES (1, 'a', 10), (2, 'a', 20), (3, 'b', 5), (4, 'b', NULL)")
    start(db, "INSERT INTO t SELECT city, count(*), count(v), sum(v), avg(v) FROM source GROUP BY city")
    wait_for_rows(db, ALL, [("a", 2, 2, 30, 15.0), ("b", 2, 1, 5, 5.0)])
    for sql, expected in {
        "UPDATE source SET city = 'a', v = 30 WHERE id = 3": [("a", 3, 3, 60, 20.0), ("b", 1, 0, None, None)],
        "DELETE FROM source WHERE id IN (1, 4)": [("a", 2, 2, 50, 25.0)],
        "INSERT INTO source VALUES (5, 'b', 1), (6, 'a', -50)": [("a", 3, 3, 0, 0.0), ("b", 1, 1, 1, 1.0)],
        "TRUNCATE TABLE source": [],
    }.items():
        db.execute(sql)
        wait_for_rows(db, ALL, expected)
    assert scalar(db, "SELECT count(*) FROM t_state_p") == 0
    assert_sound(db)


def test_a_group_enters_and_leaves_by_having(db):
    db.execute("CREATE TABLE source (k INT, price DECIMAL(6, 2))")
    db.execute("CREATE TABLE t (k INT, total DECIMAL(16, 2), PRIMARY KEY (k) NOT ENFORCED)")
    db.execute("INSERT INTO source VALUES (1, 0.10), (1, 0.20), (2, 5.00)")
    start(db, "INSERT INTO t SELECT k, sum(price) FROM source GROUP BY k HAVING count(*) > 1")
    wait_for_rows(db, ALL, [(1, Decimal("0.30"))])
    db.execute("UPDATE source SET k = 2 WHERE price = 0.10")
    wait_for_rows(db, ALL, [(2, Decimal("5.10"))])


def test_groups_of_appended_rows_add_up_across_commits(db):
    create_sequence(db, "numbers", end=500)
    db.execute("CREATE TABLE t (a BIGINT, b BIGINT, total BIGINT, PRIMARY KEY (a, b) NOT ENFORCED)")
    start(db, "INSERT INTO t SELECT n % 2, n % 3, sum(n) FROM numbers GROUP BY n % 2, n % 3")
    expected = sorted((n % 2, n % 3, sum(range(n, 501, 6))) for n in range(1, 7))
    wait_for_rows(db, "SELECT * FROM t ORDER BY a, b", expected)


# A lake table as the source


@pytest.fixture
def source(db):
    """A keyed table of two rows, an empty `t` like it, and the snapshot that has the rows."""
    db.execute(f"CREATE TABLE source ({KEYED})")
    db.execute(f"CREATE TABLE t ({KEYED})")
    db.execute("INSERT INTO source VALUES (1, 10), (2, 20)")
    return current_snapshot(db, "source")


def test_a_keyed_copy_follows_its_source_and_rows_leave_by_the_filter(db, source):
    start(db, f"{COPY_SOURCE} WHERE v < 100")
    wait_for_rows(db, ALL, [(1, 10), (2, 20)])
    db.execute("UPDATE source SET v = v * 6")
    wait_for_rows(db, ALL, [(1, 60)])
    compact(db, "source")
    db.execute("UPDATE source SET id = id + 1, v = id")
    wait_for_rows(db, ALL, [(2, 1), (3, 2)])
    db.execute("DELETE FROM source WHERE id = 2")
    wait_for_rows(db, ALL, [(3, 2)])


def test_a_target_with_another_key_follows_by_the_old_rows(db, source):
    assert "random" in refused(db, "CREATE PIPELINE p AS INSERT INTO t SELECT v * random(), id FROM source")
    start(db, "INSERT INTO t SELECT v, id FROM source")
    wait_for_rows(db, ALL, [(10, 1), (20, 2)])
    db.execute("UPDATE source SET v = v + 10")
    wait_for_rows(db, ALL, [(20, 1), (30, 2)])


def test_a_pipeline_can_start_after_a_snapshot(db, source):
    db.execute("INSERT INTO source VALUES (3, 30)")
    start(db, COPY_SOURCE, start_snapshot_id=source)
    wait_for_rows(db, ALL, [(3, 30)])


def test_a_hint_makes_a_lake_table_a_stream_in_a_select_or_an_insert(db, source):
    db.execute("UPDATE source SET v = 11 WHERE id = 1")
    options = {"streaming": "true", "monitor-interval": "100ms", "start-snapshot-id": source}
    stream = f"source /*+ OPTIONS({spelled(options)}) */"
    assert rows(db, f"SELECT * FROM {stream} LIMIT 2") == [(1, 10, "UPDATE_BEFORE"), (1, 11, "UPDATE_AFTER")]

    db.execute("SET 'execution.checkpointing.interval' = '100ms'")
    db.execute(f"INSERT INTO t SELECT * FROM {stream}")
    db.execute("INSERT INTO source VALUES (3, 30)")
    wait_for_rows(db, ALL, [(1, 11), (3, 30)])


def test_a_delete_in_the_source_stops_a_pipeline_whose_target_has_no_key(db, source):
    db.execute("ALTER TABLE t DROP PRIMARY KEY")
    start(db, COPY_SOURCE)
    wait_for_rows(db, ALL, [(1, 10), (2, 20)])
    db.execute("DELETE FROM source WHERE id = 1")
    assert "key" in failure(db)
    assert rows(db, ALL) == [(1, 10), (2, 20)]


# Bad records


def test_a_bad_record_fails_the_pipeline_until_it_is_mended(db, copying):
    copying.put({"id": 2, "v": 20}, {"id": 3, "v": "thirty"}, name="bad.json")
    error = failure(db)
    assert "bad.json" in error and "thirty" in error
    assert rows(db, ALL) == [(1, 10)]

    copying.put({"id": 2, "v": 20}, {"id": 3, "v": 30}, name="bad.json")
    db.execute("ALTER PIPELINE p RESUME")
    wait_for_rows(db, ALL, [(1, 10), (2, 20), (3, 30)])


def test_a_value_that_the_query_refuses_fails_the_pipeline_with_its_position(db, inbox):
    start(db, "INSERT INTO t SELECT id, 100 / v FROM inbox")
    inbox.put({"id": 1, "v": 0}, name="bad.json")
    error = failure(db)
    assert "bad.json" in error and "zero" in error.lower()


def test_bad_records_of_every_kind_go_to_the_dead_letter_table(module_server, db, tmp_path):
    inbox = Inbox(db, tmp_path, "id BIGINT, v INT, mark STRING")
    db.execute("CREATE TABLE t (id INT NOT NULL, v INT)")
    start(db, "INSERT INTO t SELECT id, 100 / v FROM inbox", "sifted", dead_letter_table="dead")
    bad = [(2, "text", "undecodable"), (3, 0, "divided"), (None, 1, "missing"), (2**40, 1, "overflowing")]
    path = inbox.put_rows("id, v, mark", [(1, 10, ""), *bad, (4, 20, "")])
    wait_for_rows(db, ALL, [(1, 10), (4, 5)])

    dead = rows(db, "SELECT pipeline, position, error, record, failed_at FROM dead")
    assert sorted(json.loads(record)["mark"] for *_, record, _ in dead) == sorted(mark for *_, mark in bad)
    assert len({place for _, place, *_ in dead}) == 4
    for name, place, error, _, failed_at in dead:
        assert name == "sifted" and path.name in place and error and failed_at
    wait_for_rows(db, "SELECT rejected, state FROM system.pipelines", [(4, "running")])
    assert metric(module_server, 'tarn_pipeline_rejected_total{pipeline="sifted"}') == 4


def test_a_batch_of_only_bad_records_is_not_read_again(db, inbox):
    start(db, COPY_INBOX, dead_letter_table="dead")
    inbox.put({"id": "one"})
    wait_for_rows(db, "SELECT count(*) FROM dead", [(1,)])
    db.execute("ALTER PIPELINE p PAUSE")
    db.execute("ALTER PIPELINE p RESUME")
    inbox.put({"id": 2, "v": 20})
    wait_for_rows(db, ALL, [(2, 20)])
    assert scalar(db, "SELECT count(*) FROM dead") == 1


def test_a_broken_file_fails_the_pipeline_despite_a_dead_letter_table(db, tmp_path):
    inbox = Inbox(db, tmp_path, "id INT, s STRING", {"format": "csv"})
    db.execute("CREATE TABLE t (id INT, s STRING)")
    start(db, COPY_INBOX, dead_letter_table="dead")
    inbox.write("broken.csv", 'id,s\n1,fine\n2,"never closed\n3,lost\n')
    assert "broken.csv" in failure(db)


def test_a_dead_letter_table_in_another_catalog_is_refused(db, inbox):
    sql = f"CREATE PIPELINE p WITH ('dead-letter-table' = 'lake.public.dead') AS {COPY_INBOX}"
    assert "catalog" in refused(db, sql)


# Changes of schema


@pytest.mark.parametrize(
    ("evolves", "expected"), [("true", [(1, None), (2, "007")]), ("false", [(1,), (2,)])]
)
def test_a_new_csv_column_is_text_or_is_left_out(db, tmp_path, evolves, expected):
    options = {"connector": "filesystem", "path": tmp_path, "format": "csv", "schema.evolution": evolves}
    db.execute(f"CREATE TABLE files (id INT) WITH ({spelled(options)})")
    db.execute("CREATE TABLE t (id INT)")
    (tmp_path / "a.csv").write_text("id\n1\n")
    (tmp_path / "b.csv").write_text("code,ID\n007,2\n")
    start(db, "INSERT INTO t SELECT * FROM files")
    wait_for_rows(db, "SELECT * FROM t ORDER BY id", expected)


def test_new_json_fields_reach_the_target_with_schema_evolution(db, tmp_path):
    inbox = Inbox(db, tmp_path, "id INT", {"schema.evolution": "true"})
    db.execute("CREATE TABLE t (id INT)")
    start(db, COPY_INBOX)
    inbox.put({"id": 1})
    wait_for_rows(db, ALL, [(1,)])
    inbox.put({"id": 2, "b": True, "n": 7, "x": 0.5, "s": "new"})
    wait_for_rows(
        db, "SELECT id, b, n, x, s FROM t ORDER BY id", [(1, *[None] * 4), (2, True, 7, 0.5, "new")]
    )
    assert column_types(db) == {"id": "int", "b": "boolean", "n": "long", "x": "double", "s": "string"}

    db.execute("ALTER PIPELINE p PAUSE")
    db.execute("ALTER PIPELINE p RESUME")
    inbox.put({"s": "later", "id": 3})
    wait_for_rows(db, "SELECT b, n, x, s FROM t WHERE id = 3", [(None, None, None, "later")])


def test_columns_that_are_widened_in_parquet_are_widened_in_the_target(db, tmp_path):
    columns = "n INT, x FLOAT, d DECIMAL(4, 2)"
    inbox = Inbox(db, tmp_path, columns, {"format": "parquet"})
    db.execute(f"CREATE TABLE t ({columns})")
    start(db, COPY_INBOX)
    small, large = (1, 0.5, Decimal("1.25")), (2**40, 0.1, Decimal("123456.75"))
    narrow, wide = ("int32", "float32", pa.decimal128(4, 2)), ("int64", "float64", pa.decimal128(8, 2))
    for name, row, types, expected in [("a", small, narrow, [small]), ("b", large, wide, [small, large])]:
        n, x, d = (pa.array([value], kind) for value, kind in zip(row, types, strict=True))
        inbox.write(f"{name}.parquet", parquet(n=n, x=x, d=d))
        wait_for_rows(db, ALL, expected)
    assert (column_types(db)["n"], column_types(db)["x"]) == ("long", "double")


def test_a_lake_source_passes_on_its_new_and_widened_columns(db, source):
    start(db, COPY_SOURCE)
    wait_for_rows(db, ALL, [(1, 10), (2, 20)])
    db.execute("ALTER TABLE source ADD COLUMN note STRING, ALTER COLUMN v TYPE BIGINT")
    db.execute(f"UPDATE source SET v = {2**40}, note = 'new' WHERE id = 2")
    wait_for_rows(db, "SELECT id, v, note FROM t ORDER BY id", [(1, 10, None), (2, 2**40, "new")])


def test_new_files_follow_the_targets_new_partitioning(db, copying):
    db.execute("ALTER TABLE t ADD PARTITION FIELD v")
    copying.put_rows("id, v", [(2, 20), (3, 30), (4, 20)])
    wait_for_rows(db, ALL, [(1, 10), (2, 20), (3, 30), (4, 20)])
    assert sorted(rows(db, "SELECT spec_id, record_count FROM t.data_files")) == [(0, 1), (1, 1), (1, 2)]
    assert_sound(db)


def test_a_pipeline_goes_on_when_its_target_gains_or_renames_a_column(db, copying):
    db.execute("ALTER TABLE t SET TBLPROPERTIES ('format-version' = '3')")
    db.execute("ALTER TABLE t RENAME COLUMN v TO amount")
    db.execute("ALTER TABLE t ADD COLUMN status STRING DEFAULT 'old' FIRST")
    db.execute("ALTER TABLE t ALTER COLUMN status SET DEFAULT 'new'")
    copying.put({"id": 2, "v": 20})
    wait_for_rows(db, "SELECT id, amount, status FROM t ORDER BY id", [(1, 10, "old"), (2, 20, "new")])
    assert list(column_types(db)) == ["status", "id", "amount"]


def test_a_pipeline_fails_when_its_target_loses_a_column(db, copying):
    db.execute("ALTER TABLE t DROP COLUMN v")
    copying.put({"id": 2, "v": 20})
    assert "column" in failure(db)
    assert rows(db, ALL) == [(1,)]


def test_a_pipeline_fails_when_its_target_is_dropped_and_spares_the_next_of_that_name(db, copying):
    db.execute("DROP TABLE t")
    db.execute("CREATE TABLE t (id INT, v INT)")
    copying.put({"id": 2, "v": 20})
    assert failure(db)
    assert rows(db, ALL) == []


# Upkeep and watching


def test_an_idle_pipeline_commits_nothing(db, copying):
    db.execute(f"CREATE TABLE follower ({KEYED})")
    start(db, "INSERT INTO follower SELECT * FROM t", "follow")
    wait_for_rows(db, "SELECT * FROM follower", [(1, 10)])
    before = [metadata_file(db, table) for table in ("t", "follower")]
    let_intervals_pass()
    assert [metadata_file(db, table) for table in ("t", "follower")] == before
    wait_for_rows(db, "SELECT state, commits, lag FROM system.pipelines", [("running", 1, 0)] * 2)


def test_a_busy_pipeline_caps_its_own_snapshots_and_metadata_files(db):
    create_sequence(db, "numbers")
    db.execute("CREATE TABLE t (n BIGINT) WITH ('write.metadata.previous-versions-max' = '3')")
    db.execute("INSERT INTO t VALUES (0)")
    by_hand = current_snapshot(db)
    db.execute("CREATE TABLE kept (n BIGINT) WITH ('write.metadata.delete-after-commit.enabled' = 'false')")
    start(db, COPY_NUMBERS, max_snapshots=5)
    start(db, "INSERT INTO kept SELECT * FROM numbers", "keeper", max_snapshots=0)
    wait_for_true(db, "SELECT min(commits) >= 12 FROM system.pipelines")
    db.execute("ALTER PIPELINE p PAUSE")
    db.execute("ALTER PIPELINE keeper PAUSE")

    snapshots = column(db, "SELECT snapshot_id FROM t.snapshots")
    assert by_hand in snapshots and 4 <= len(snapshots) - 1 <= 6
    assert len(list(local_path(metadata_file(db, "t")).parent.glob("*.metadata.json"))) == 4
    assert column(db, ALL) == list(range(position(db)["rows"] + 1))
    assert_sound(db)
    assert scalar(db, "SELECT count(*) FROM kept.snapshots") == pipeline(db, "keeper")["commits"]
    assert table_metadata(db, "kept")["properties"]["write.metadata.delete-after-commit.enabled"] == "false"


def test_the_system_table_and_the_metrics_show_the_same(module_server, db, inbox):
    def value(name, labels=""):
        return metric(module_server, f'tarn_pipeline_{name}{{pipeline="watched"{labels}}}')

    began = datetime.now(UTC) - timedelta(seconds=1)
    start(db, COPY_INBOX, "watched")
    assert pipeline(db, "watched")["last_commit_at"] is None
    inbox.put_rows("id, v", [(1, 10), (2, 20), (3, 30)])
    wait_for_rows(db, "SELECT records, rejected, commits, lag FROM system.pipelines", [(3, 0, 1, 0)])
    assert began < pipeline(db, "watched")["last_commit_at"] <= datetime.now(UTC)
    assert [value(name) for name in ("records_total", "rejected_total", "commits_total")] == [3, 0, 1]
    assert 'tarn_pipeline_lag{pipeline="watched"} 0' in http_get(module_server, "/metrics")[1]
    assert (value("state", ',state="running"'), value("state", ',state="paused"')) == (1, 0)

    db.execute("ALTER PIPELINE watched PAUSE")
    assert (value("state", ',state="running"'), value("state", ',state="paused"')) == (0, 1)
    db.execute("DROP PIPELINE watched")
    assert "watched" not in http_get(module_server, "/metrics")[1]


# Rights


class TestRights:
    """Ada may read `inbox` and insert into `t`, and Bob may do nothing."""

    @pytest.fixture(scope="class")
    @classmethod
    def module_server(cls, tmp_path_factory):
        with Server(tmp_path_factory.mktemp("rights") / "data", env={"TARN_ADMIN_PASSWORD": "pw"}) as running:
            with running.connect() as admin:
                admin.execute("CREATE USER ada PASSWORD 'pw'")
                admin.execute("CREATE USER bob PASSWORD 'pw'")
            yield running
        assert "panicked" not in running.log_path.read_text()

    @pytest.fixture
    def ada(self, module_server, db, inbox):
        db.execute("GRANT SELECT ON inbox TO ada")
        db.execute("GRANT INSERT ON t TO ada")
        with module_server.connect(user="ada", dbname=db.info.dbname) as connection:
            yield connection

    @pytest.fixture
    def bob(self, module_server, db):
        db.execute("GRANT USAGE ON SCHEMA public TO bob")
        with module_server.connect(user="bob", dbname=db.info.dbname) as connection:
            yield connection

    def test_a_pipeline_needs_rights_on_all_its_tables(self, db, ada):
        db.execute(f"CREATE TABLE upserted ({KEYED}) WITH ({UPSERT})")
        db.execute("GRANT INSERT ON upserted TO ada")
        db.execute("CREATE TABLE d (id INT, v INT)")
        create_sequence(db, "numbers")
        for rest in (
            "AS INSERT INTO d SELECT * FROM inbox",
            "AS INSERT INTO upserted SELECT * FROM inbox",
            "AS INSERT INTO t SELECT * FROM d",
            "AS INSERT INTO t SELECT n, n FROM numbers",
            f"AS {COPY_INBOX} WHERE id IN (SELECT id FROM d)",
            f"WITH ('dead-letter-table' = 'dead') AS {COPY_INBOX}",
        ):
            refusal(ada, f"CREATE PIPELINE p {rest}", "42501")
        refusal(ada, "SELECT * FROM numbers LIMIT 1", "42501")
        refusal(ada, "DROP TABLE inbox", "42501")
        assert pipelines(db) == []

    def test_only_its_owner_or_a_superuser_sees_or_changes_a_pipeline(self, db, ada, bob):
        start(ada, COPY_INBOX)
        assert pipeline(ada, "p")["owner"] == pipeline(db, "p")["owner"] == "ada"
        assert pipelines(bob) == rows(bob, "SHOW PIPELINES") == []
        for sql in ("ALTER PIPELINE p PAUSE", "ALTER PIPELINE p RESUME", "DROP PIPELINE p"):
            refused(bob, sql)
        assert pipeline(db, "p")["state"] == "running"
        db.execute("ALTER PIPELINE p PAUSE")
        assert pipeline(ada, "p")["state"] == "paused"
        ada.execute("DROP PIPELINE p")
        assert pipelines(db) == []

    def test_a_pipeline_fails_when_its_owner_loses_a_right(self, db, ada, inbox):
        start(ada, COPY_INBOX)
        inbox.put({"id": 1, "v": 10})
        wait_for_rows(db, ALL, [(1, 10)])
        db.execute("REVOKE INSERT ON t FROM ada")
        inbox.put({"id": 2, "v": 20})
        assert "INSERT" in failure(db)
        assert rows(db, ALL) == [(1, 10)]

        db.execute("GRANT INSERT ON t TO ada")
        ada.execute("ALTER PIPELINE p RESUME")
        wait_for_rows(db, ALL, [(1, 10), (2, 20)])

    def test_only_the_owner_of_a_target_can_add_columns_to_it(self, db, ada, tmp_path):
        growing = Inbox(db, tmp_path, "id INT, v INT", {"schema.evolution": "true"}, "growing")
        db.execute("GRANT SELECT ON growing TO ada")
        start(ada, "INSERT INTO t SELECT * FROM growing")
        growing.put({"id": 1, "v": 10, "note": "new"})
        assert "own" in failure(db).lower()
        assert list(column_types(db)) == ["id", "v"]

        db.execute("ALTER TABLE t OWNER TO ada")
        ada.execute("ALTER PIPELINE p RESUME")
        wait_for_rows(db, "SELECT id, v, note FROM t", [(1, 10, "new")])

    def test_every_connector_but_datagen_needs_external_access(self, db, bob, tmp_path):
        db.execute("GRANT CREATE ON SCHEMA public TO bob")
        create_sequence(bob, "numbers", end=3)
        assert scalar(bob, "SELECT sum(n) FROM numbers") == 6
        options = spelled({"connector": "filesystem", "path": tmp_path, "format": "json"})
        for kind in ("TABLE", "TEMPORARY TABLE"):
            sql = f"CREATE {kind} files (id INT) WITH ({options})"
            assert "EXTERNAL ACCESS" in refusal(bob, sql, "42501")
