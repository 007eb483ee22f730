"""What expiry and orphan removal delete, and what they must leave, as the files on disk show."""

import json
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi
from server_probes import column, local_path, refusal, rows, scalar, wait_until
from table_editor import POSITION_DELETES, TableEditor
from tarn_server import Server, metadata_file

HOUR, DAY = 3600, 24 * 3600
ALL = "older_than => TIMESTAMP '9999-01-01 00:00:00'"


def call(db, procedure, *arguments):
    return rows(db, call_sql(procedure, *arguments))


def call_sql(procedure, *arguments):
    return f"CALL system.{procedure}({', '.join(['table => ' + repr('t'), *arguments])})"


def expire(db, *arguments):
    """Data, position delete and equality delete files, manifests, their lists, and statistics."""
    return call(db, "expire_snapshots", *arguments)[0]


def remove_orphans(db, *arguments):
    return {local_path(path) for (path,) in call(db, "remove_orphan_files", *arguments)}


def ago(seconds):
    return f"older_than => TIMESTAMP '{time.strftime('%F %T', time.gmtime(time.time() - seconds))}'"


def head(db, ref="main"):
    return scalar(db, f"SELECT snapshot_id FROM t.refs WHERE name = '{ref}'")


def overwrite(db, *values, ref="main"):
    """Makes a snapshot for each value, with one file that no other snapshot has."""
    made = []
    for value in values:
        db.execute(f"INSERT OVERWRITE t.branch_{ref} VALUES ({value})")
        made.append(head(db, ref))
    return made


def ids(db, table="t"):
    return column(db, f"SELECT id FROM {table} ORDER BY id")


def snapshots(db):
    return set(column(db, "SELECT snapshot_id FROM t.snapshots"))


def folder(db):
    return local_path(metadata_file(db, "t")).parents[1]


def files(top, pattern="*"):
    return {path for path in top.rglob(pattern) if path.is_file()}


def stored_ids(db):
    """Those in the Parquet files of the table's folder, whatever refers to them."""
    tables = (pq.ParquetFile(path).read() for path in files(folder(db), "*.parquet"))
    return sorted(key for table in tables for key in table["id"].to_pylist())


def assert_sound(db):
    assert call(db, "verify_table") == []


def make_old(top, seconds=10 * DAY):
    for path in files(top) if top.is_dir() else [top]:
        os.utime(path, (time.time() - seconds,) * 2)


def stray(path, seconds=10 * DAY):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("stray")
    make_old(path, seconds)
    return path


def edit_metadata(db, edit):
    """Registers an edited copy of the table's metadata file in the table's place."""
    path = local_path(metadata_file(db, "t"))
    metadata = json.loads(path.read_text())
    edit(metadata)
    path = path.with_name(f"00099-{uuid.uuid4()}.metadata.json")
    path.write_text(json.dumps(metadata))
    db.execute("DROP TABLE t")
    db.execute(f"CALL system.register_table('t', '{path}')")


def backdate(db, days):
    """Makes each snapshot that is a key of `days` that many days old."""

    def edit(metadata):
        # A later entry for the same snapshot is a rollback to it.
        first_logged = {entry["snapshot-id"]: entry for entry in reversed(metadata["snapshot-log"])}
        for entry in [*metadata["snapshots"], *first_logged.values()]:
            entry["timestamp-ms"] -= days.get(entry["snapshot-id"], 0) * DAY * 1000

    edit_metadata(db, edit)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """With one thread, a statement puts all its deletion vectors in one file."""
    with Server(tmp_path_factory.mktemp("expiry") / "data", ["--threads", "1"]) as running:
        yield running
    assert "panicked" not in running.log_path.read_text()


@pytest.fixture(autouse=True)
def no_table_is_left(db):
    yield
    for name in column(db, "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"):
        db.execute(f"DROP TABLE {name}")


@pytest.fixture
def t(db):
    db.execute("CREATE TABLE t (id INT) TBLPROPERTIES ('write.wap.enabled' = 'true')")


def test_snapshots_stay_five_days_and_the_current_one_for_ever(db, t):
    first, second, third = overwrite(db, 1, 2, 3)
    backdate(db, {first: 6, second: 4})
    assert expire(db) == (1, 0, 0, 1, 1, 0)
    assert (snapshots(db), stored_ids(db)) == ({second, third}, [2, 3])

    backdate(db, {second: 400, third: 400})
    expire(db)
    assert (snapshots(db), stored_ids(db), ids(db)) == ({third}, [3], [3])
    assert_sound(db)


def test_the_tables_properties_set_the_age_and_the_count_unless_arguments_do(db, t):
    made = overwrite(db, 1, 2, 3, 4, 5)
    backdate(db, dict(zip(made, [30, 20, 15, 10, 9], strict=True)))
    db.execute(f"ALTER TABLE t SET TBLPROPERTIES ('history.expire.max-snapshot-age-ms' = '{25 * DAY}000')")
    expire(db)
    assert stored_ids(db) == [2, 3, 4, 5]
    db.execute("ALTER TABLE t SET TBLPROPERTIES ('history.expire.min-snapshots-to-keep' = '3')")
    expire(db, ALL)
    assert stored_ids(db) == [3, 4, 5]
    expire(db, ALL, "retain_last => 2")
    assert (snapshots(db), stored_ids(db)) == (set(made[3:]), [4, 5])


@pytest.mark.parametrize(
    "retention, kept",
    [
        ("", [13]),
        ("WITH SNAPSHOT RETENTION 3 SNAPSHOTS", [11, 12, 13]),
        ("WITH SNAPSHOT RETENTION 25 DAYS", [12, 13]),
        ("WITH SNAPSHOT RETENTION 1 SNAPSHOTS 35 DAYS", [11, 12, 13]),
        ("WITH SNAPSHOT RETENTION 4 SNAPSHOTS 1 DAYS", [1, 11, 12, 13]),
    ],
)
def test_a_branch_keeps_what_is_within_its_count_or_its_age(db, t, retention, kept):
    made = overwrite(db, 1)
    db.execute(f"ALTER TABLE t CREATE BRANCH dev {retention}")
    made += overwrite(db, 11, 12, 13, ref="dev")
    overwrite(db, 2, 3)
    backdate(db, dict(zip(made, [40, 30, 20, 10], strict=True)))
    expire(db, ALL)
    assert stored_ids(db) == sorted([3, *kept])
    assert sorted(key for s in snapshots(db) for key in ids(db, f"t VERSION AS OF {s}")) == stored_ids(db)
    assert ids(db, "t.branch_dev") == [13]


def test_a_tag_keeps_its_snapshot_alone_and_only_while_it_lives(db, t):
    made = overwrite(db, 1, 2, 3, 4, 5, 6)
    db.execute(f"ALTER TABLE t CREATE TAG lasting AS OF VERSION {made[1]}")
    db.execute(f"ALTER TABLE t CREATE TAG outlived AS OF VERSION {made[2]} RETAIN 7 DAYS")
    db.execute(f"ALTER TABLE t CREATE BRANCH stale AS OF VERSION {made[3]} RETAIN 7 DAYS")
    db.execute(f"ALTER TABLE t CREATE TAG living AS OF VERSION {made[4]} RETAIN 9 DAYS")
    backdate(db, dict.fromkeys(made, 8))
    expire(db)
    assert column(db, "SELECT name FROM t.refs ORDER BY 1") == ["lasting", "living", "main"]
    assert (stored_ids(db), ids(db, "t.tag_lasting"), ids(db, "t.tag_living")) == ([2, 5, 6], [2], [5])

    db.execute("ALTER TABLE t SET TBLPROPERTIES ('history.expire.max-ref-age-ms' = '1')")
    expire(db)
    assert column(db, "SELECT name FROM t.refs ORDER BY 1") == ["living", "main"]
    assert stored_ids(db) == [5, 6]


def test_snapshots_expire_by_id_unless_a_reference_names_them(db, t):
    first, second, third = overwrite(db, 1, 2, 3)
    made_at = scalar(db, f"SELECT made_current_at FROM t.history WHERE snapshot_id = {second}")
    db.execute(f"ALTER TABLE t CREATE TAG start AS OF VERSION {first}")
    assert "start" in refusal(db, call_sql("expire_snapshots", f"snapshot_ids => array({first})"), "22023")
    assert "main" in refusal(db, call_sql("expire_snapshots", f"snapshot_ids => array({third})"), "22023")
    expire(db, f"snapshot_ids => array({second})")
    assert stored_ids(db) == [1, 3]
    assert str(third) in refusal(db, f"SELECT * FROM t VERSION AS OF {second}", "42704")
    # The snapshot before the gap was not the table at that time.
    refusal(db, f"SELECT * FROM t TIMESTAMP AS OF '{made_at}'", "42704")


def test_staged_and_rolled_back_snapshots_stay_while_they_are_young(db, t):
    first, _ = overwrite(db, 1, 2)
    call(db, "rollback_to_snapshot", f"snapshot_id => {first}")
    for key, name in [(3, "old"), (4, "young")]:
        db.execute(f"SET spark.wap.id = {name}")
        db.execute(f"INSERT INTO t VALUES ({key})")
    db.execute("RESET spark.wap.id")
    old = scalar(db, "SELECT snapshot_id FROM t.snapshots WHERE summary['wap.id'] = 'old'")
    backdate(db, {first: 7, old: 6})
    overwrite(db, 5)
    expire(db)
    # The young staged snapshot has the file of its expired parent.
    assert stored_ids(db) == [1, 2, 4, 5]

    call(db, "publish_changes", "wap_id => 'young'")
    expire(db, ALL)
    assert stored_ids(db) == ids(db) == [4, 5]
    assert_sound(db)


def test_manifests_and_files_that_a_retained_snapshot_shares_stay(db, t):
    for key in range(3):
        db.execute(f"INSERT INTO t VALUES ({key})")
    before, lists = (
        files(folder(db)),
        column(db, "SELECT manifest_list FROM t.snapshots ORDER BY committed_at"),
    )
    assert expire(db, ALL) == (0, 0, 0, 0, 2, 0)
    assert before - files(folder(db)) == set(map(local_path, lists[:2]))

    call(db, "rewrite_manifests")
    assert expire(db, ALL) == (0, 0, 0, 3, 1, 0)
    assert stored_ids(db) == ids(db) == [0, 1, 2]
    assert_sound(db)


def test_a_puffin_file_stays_until_its_last_vector_goes(db):
    db.execute("CREATE TABLE t (id INT) WITH ('format-version' = '3', 'write.delete.mode' = 'merge-on-read')")
    db.execute("INSERT INTO t VALUES (1), (2), (3)")
    db.execute("INSERT INTO t VALUES (4), (5), (6)")
    db.execute("DELETE FROM t WHERE id IN (1, 4)")
    # Tarn writes a file for each vector, and Spark one for all of a task's.
    editor = TableEditor(db, "t")
    first, second = (entry["data_file"] for _, entry in editor.live(POSITION_DELETES))
    shared = local_path(first["file_path"])
    second["content_offset"] += shared.stat().st_size
    shared.write_bytes(shared.read_bytes() + local_path(second["file_path"]).read_bytes())
    for vector in (first, second):
        vector.update(file_path=first["file_path"], file_size_in_bytes=shared.stat().st_size)
    editor.save()

    db.execute("DELETE FROM t WHERE id = 2")
    assert expire(db, ALL)[:3] == (0, 0, 0)
    assert shared.exists()
    assert ids(db) == [3, 5, 6]

    db.execute("DELETE FROM t WHERE id = 5")
    assert expire(db, ALL)[:3] == (0, 1, 0)
    assert not shared.exists()
    assert ids(db) == [3, 6]


def test_the_folder_of_a_partition_goes_with_its_last_file(db):
    db.execute("CREATE TABLE t (id INT, a INT, b INT) PARTITIONED BY (a, b)")
    db.execute("INSERT INTO t VALUES (1, 1, 1), (2, 1, 2), (3, 2, 1)")
    db.execute("DELETE FROM t WHERE id > 1")
    expire(db, ALL)
    data = folder(db) / "data"
    assert {str(path.relative_to(data)) for path in data.rglob("*=*")} == {"a=1", "a=1/b=1"}
    db.execute("INSERT INTO t VALUES (4, 2, 1)")
    assert ids(db) == [1, 4]


def test_statistics_go_with_their_snapshot(db):
    db.execute("CREATE TABLE t (id INT) PARTITIONED BY (id)")
    written = []
    for key in range(3):
        overwrite(db, key)
        procedures = ("compute_table_stats", "compute_partition_stats")
        written.append({local_path(call(db, name)[0][0]) for name in procedures})
    assert expire(db, ALL, "retain_last => 2")[5] == 2
    make_old(folder(db))
    assert remove_orphans(db) == set()
    assert set.union(*written) & files(folder(db)) == written[1] | written[2]
    metadata = json.loads(local_path(metadata_file(db, "t")).read_text())
    listed = metadata["statistics"] + metadata["partition-statistics"]
    assert {local_path(entry["statistics-path"]) for entry in listed} == written[1] | written[2]


def test_schemas_and_specs_stay_while_a_retained_snapshot_uses_them(db, t):
    def remaining():
        metadata = json.loads(local_path(metadata_file(db, "t")).read_text())
        schemas = sorted([field["name"] for field in schema["fields"]] for schema in metadata["schemas"])
        return schemas, sorted(spec["spec-id"] for spec in metadata["partition-specs"])

    overwrite(db, 1)
    db.execute("ALTER TABLE t ADD COLUMN p INT; ALTER TABLE t ADD PARTITION FIELD p")
    overwrite(db, "2, 2")
    db.execute("INSERT INTO t VALUES (3, 3); ALTER TABLE t CREATE TAG with_p")
    db.execute("ALTER TABLE t REPLACE PARTITION FIELD p WITH id; ALTER TABLE t RENAME COLUMN p TO q")
    expire(db, ALL, "clean_expired_metadata => true")
    assert remaining() == ([["id", "p"], ["id", "q"]], [1, 2])
    assert rows(db, "SELECT id FROM t.tag_with_p WHERE p = 3") == [(3,)]

    overwrite(db, "4, 4", "5, 5")
    db.execute("ALTER TABLE t DROP TAG with_p")
    expire(db, ALL)
    assert remaining() == ([["id", "p"], ["id", "q"]], [1, 2])
    expire(db, ALL, "clean_expired_metadata => true")
    assert remaining() == ([["id", "q"]], [2])


def test_a_write_never_commits_under_a_spec_id_that_was_given_out_again(server, db):
    db.execute("CREATE TABLE t (id INT, a INT, b INT)")
    db.execute("ALTER TABLE t ADD PARTITION FIELD a")
    with server.connect(autocommit=False) as writer:
        writer.execute("INSERT INTO t VALUES (1, 10, 20)")
        db.execute("ALTER TABLE t DROP PARTITION FIELD a")
        expire(db, "clean_expired_metadata => true")
        db.execute("ALTER TABLE t ADD PARTITION FIELD b")
        try:
            writer.commit()
        except psycopg.errors.SerializationFailure:
            db.execute("INSERT INTO t VALUES (1, 10, 20)")
    assert rows(db, "SELECT * FROM t WHERE b = 20") == [(1, 10, 20)]
    assert_sound(db)


def test_a_dry_run_counts_what_a_real_one_deletes_and_changes_nothing(db, t):
    overwrite(db, 1, 2, 3)
    orphan = stray(folder(db) / "data/orphan.parquet")
    before, version = files(folder(db)), metadata_file(db, "t")
    counts = expire(db, ALL, "dry_run => true")
    assert remove_orphans(db, "dry_run => true") == {orphan}
    assert rows(db, "VACUUM t RETAIN 0 HOURS DRY RUN") == [(*counts, 1)]
    assert (files(folder(db)), metadata_file(db, "t")) == (before, version)

    assert expire(db, ALL) == counts
    assert len(before - files(folder(db))) == sum(counts)
    assert remove_orphans(db) == {orphan}
    assert stored_ids(db) == [3]


def test_nothing_is_deleted_while_gc_is_disabled(db, t):
    made = overwrite(db, 1, 2)
    db.execute("ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'false')")
    stray(folder(db) / "data/orphan.parquet")
    before = files(folder(db))
    for sql in (call_sql("expire_snapshots", ALL), call_sql("remove_orphan_files"), "VACUUM t RETAIN 0 DAYS"):
        assert "gc.enabled" in refusal(db, sql, "55006")
    assert (files(folder(db)), snapshots(db)) == (before, set(made))


@pytest.mark.parametrize("damage", ["missing", "garbled"])
@pytest.mark.parametrize("kind", ["manifest", "list"])
def test_an_unreadable_part_of_a_retained_snapshot_stops_all_deletion(db, t, kind, damage):
    db.execute("INSERT INTO t VALUES (1)")
    overwrite(db, 2)
    # Saving gives the current snapshot's files names that no cache knows.
    table = TableEditor(db, "t")
    table.save()
    listed = table.manifest_list.records[0]
    path = local_path(listed["manifest_path"] if kind == "manifest" else table.snapshot["manifest-list"])
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(bytes(path.stat().st_size))
    make_old(folder(db))
    before = files(folder(db))
    for sql in (call_sql("expire_snapshots", ALL), call_sql("remove_orphan_files"), "VACUUM t RETAIN 0 DAYS"):
        with pytest.raises(psycopg.Error, match=path.name):
            db.execute(sql)
    assert files(folder(db)) == before


def test_an_expiry_deletes_only_once_it_commits(server, db, t):
    made = overwrite(db, 1, 2)
    with server.connect(autocommit=False) as other:
        assert expire(other, ALL)[0] == 1
        other.rollback()
        assert stored_ids(db) == [1, 2]

        expire(other, ALL)
        db.execute(f"ALTER TABLE t CREATE TAG late AS OF VERSION {made[0]}")
        with pytest.raises(psycopg.errors.SerializationFailure):
            other.commit()
        assert (stored_ids(db), ids(db, "t.tag_late")) == ([1, 2], [1])

        db.execute("ALTER TABLE t DROP TAG late")
        expire(other, ALL)
        other.commit()
    assert stored_ids(db) == [2]


def test_a_file_added_from_outside_the_tables_folder_is_never_deleted(db, t):
    sibling = Path(f"{folder(db)}-source")
    sibling.mkdir()
    pq.write_table(pa.table({"id": pa.array([1], pa.int32())}), sibling / "part.parquet")
    call(db, "add_files", f"source_table => '`parquet`.`{sibling}`'")
    assert ids(db) == [1]
    overwrite(db, 2)
    make_old(sibling)
    db.execute("VACUUM t RETAIN 0 HOURS")
    assert len(snapshots(db)) == 1
    assert files(sibling) == {sibling / "part.parquet"}


def test_a_running_query_keeps_its_snapshot(server, db):
    db.execute("CREATE TABLE t (id BIGINT)")
    for part in range(8):
        db.execute(f"INSERT INTO t SELECT id FROM range({part * 10000}, {part * 10000 + 10000})")
    read = head(db)
    overwrite(db, -1, -2)
    with dbapi.connect(server.flight_url, autocommit=True) as flight, flight.cursor() as cursor:
        # Far more than the buffers between the two hold, so the scan waits for its reader.
        cursor.execute(f"SELECT id, repeat('x', 2000) || id FROM t VERSION AS OF {read}")
        batches = cursor.fetch_record_batch()
        seen = batches.read_next_batch()["id"].to_pylist()
        expire(db, ALL)
        assert snapshots(db) == {read, head(db)}
        seen += [key for batch in batches for key in batch["id"].to_pylist()]
    assert sorted(seen) == list(range(80000))
    wait_until(lambda: expire(db, ALL)[0] > 0, "the query's files are deleted")
    assert stored_ids(db) == [-2]


@pytest.mark.parametrize("renamed", [False, True], ids=["same name", "renamed"])
def test_an_open_transaction_keeps_what_it_can_read(server, db, renamed):
    name = "earlier" if renamed else "t"
    db.execute(f"CREATE TABLE {name} (id INT); CREATE TABLE unrelated (id INT)")
    db.execute(f"INSERT INTO {name} VALUES (0)")
    db.execute(f"INSERT OVERWRITE {name} VALUES (1)")
    with server.connect(autocommit=False) as reader:
        # This fixes its view of every table.
        assert ids(reader, "unrelated") == []
        if renamed:
            db.execute("ALTER TABLE earlier RENAME TO t")
        overwrite(db, 2)
        expire(db, ALL)
        assert stored_ids(db) == [1, 2]
        assert ids(reader, name) == [1]
        reader.commit()
        expire(db, ALL)
        assert stored_ids(db) == [2]


def test_an_open_write_keeps_the_history_that_its_commit_is_checked_against(server, db, t):
    db.execute("INSERT INTO t VALUES (1), (2)")
    with server.connect(autocommit=False) as writer:
        writer.execute("DELETE FROM t WHERE id = 1")
        db.execute("INSERT INTO t VALUES (3)")
        db.execute("INSERT INTO t VALUES (4)")
        make_old(folder(db))
        assert rows(db, "VACUUM t RETAIN 0 HOURS") == [(0,) * 7]
        writer.commit()
    db.execute("VACUUM t RETAIN 0 HOURS")
    assert stored_ids(db) == ids(db) == [2, 3, 4]


@pytest.mark.parametrize("version", [2, 3])
def test_orphan_removal_leaves_all_that_any_snapshot_or_the_log_refers_to(db, version):
    db.execute(f"""
        CREATE TABLE t (id INT, p STRING) PARTITIONED BY (p) TBLPROPERTIES ('format-version' = '{version}',
          'write.delete.mode' = 'merge-on-read', 'write.wap.enabled' = 'true')
    """)
    odd = ["a b", "a/b", "a%2Fb", "100%", "a+b", "a#b?c", "雪", "..", "_x", "", None]
    db.execute("INSERT INTO t SELECT id, p FROM unnest(%s::text[]) AS u (p), range(2)", [odd])
    db.execute("DELETE FROM t WHERE id = 0; ALTER TABLE t CREATE BRANCH dev")
    db.execute("INSERT INTO t.branch_dev VALUES (2, 'dev')")
    db.execute("SET spark.wap.id = held; INSERT INTO t VALUES (3, 'held'); RESET spark.wap.id")
    db.execute("ANALYZE t")
    overwrite(db, "4, 'last'")
    top = folder(db)
    stray(top / "metadata/version-hint.text")
    make_old(top)
    before = files(top)
    # One has the name of a live file, in another folder.
    names = ["data/x.parquet", "metadata/x.avro", "x", f"data/moved/{min(files(top, '*.parquet')).name}"]
    orphans = {stray(top / name) for name in [*names, "data/p=a%2Fb/a b.parquet", "data/_p=1/x.parquet"]}
    assert remove_orphans(db) == orphans
    assert files(top) == before


def test_metadata_files_that_left_the_log_are_orphans(db):
    db.execute("CREATE TABLE t (id INT) TBLPROPERTIES ('write.metadata.previous-versions-max' = '2')")
    overwrite(db, 1, 2, 3, 4)
    make_old(folder(db))
    versions = sorted(files(folder(db), "*.metadata.json"))
    assert remove_orphans(db) == set(versions[:2])
    assert sorted(files(folder(db), "*.metadata.json")) == versions[2:]


def test_orphans_stay_three_days_and_never_less_than_one(db, t):
    top = folder(db)
    hour, two_days, four_days = (stray(top / f"data/{age}", age) for age in (HOUR, 2 * DAY, 4 * DAY))
    assert "24 hours" in refusal(db, call_sql("remove_orphan_files", ago(23 * HOUR)), "22023")
    assert remove_orphans(db) == {four_days}
    assert rows(db, "VACUUM t RETAIN 0 HOURS") == [(0,) * 7]
    assert remove_orphans(db, ago(25 * HOUR)) == {two_days}
    assert files(top / "data") == {hour}


def test_hidden_files_other_tables_and_siblings_are_no_orphans(db, t):
    overwrite(db, 1)
    top = folder(db)
    db.execute("CREATE TABLE other AS SELECT 1 AS id")
    for inner in ("inner", "data/deep/inner"):
        shutil.copytree(local_path(metadata_file(db, "other")).parents[1], top / inner)
    for name in ("_SUCCESS", "data/.x.parquet.crc", "_temporary/0/x.parquet", ".staging/x.parquet"):
        stray(top / name)
    sibling = stray(Path(f"{top}2/data/x.parquet")).parents[1]
    make_old(top.parent)
    before = files(top.parent)
    orphan = stray(top / "inner2/x.parquet")

    assert remove_orphans(db, f"location => '{top}/inner/data'") == set()
    assert remove_orphans(db, f"location => '{top}/data'") == set()
    for outside in (sibling, top.parent, f"{top}/..", f"{top}/data/../../{sibling.name}"):
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            remove_orphans(db, f"location => '{outside}'")
    assert remove_orphans(db) == {orphan}
    assert files(top.parent) == before


@pytest.mark.parametrize("target", ["own data", "outside"])
def test_orphan_removal_deletes_nothing_through_a_symbolic_link(db, t, tmp_path, target):
    overwrite(db, 1)
    top, foreign = folder(db), stray(tmp_path / "elsewhere/precious.txt")
    make_old(top)
    (top / "link").symlink_to(top / "data" if target == "own data" else foreign.parent)
    remove_orphans(db)
    assert foreign.exists()
    assert ids(db) == [1]


def test_orphan_removal_refuses_a_folder_that_another_table_shares(db, t):
    top = folder(db)
    theirs = stray(top / "data/theirs.parquet")
    metadata = stray(top / "metadata/00007-theirs.metadata.json")
    metadata.write_text('{"table-uuid": "5f0c1f0e-6a53-4c35-9d0c-3a1f6d1f2b7a"}')
    with pytest.raises(psycopg.errors.ObjectInUse, match="00007-theirs.metadata.json is of another table"):
        remove_orphans(db)
    metadata.unlink()
    assert remove_orphans(db) == {theirs}


def test_a_table_whose_folder_holds_the_servers_own_files_does_not_remove_them(tmp_path):
    with Server(tmp_path / "data") as server, server.connect() as db:
        before = files(server.data_dir)
        assert server.data_dir / "catalog.db" in before
        with suppress(psycopg.errors.ObjectInUse, psycopg.errors.InvalidParameterValue):
            db.execute(f"CREATE TABLE t (id INT) LOCATION '{server.data_dir}'")
            make_old(server.data_dir)
            remove_orphans(db)
        assert before <= files(server.data_dir)


def test_files_that_an_open_transaction_has_added_are_no_orphans(server, db, t):
    incoming = folder(db) / "incoming"
    incoming.mkdir()
    pq.write_table(pa.table({"id": pa.array([1], pa.int32())}), incoming / "part.parquet")
    with server.connect(autocommit=False) as writer:
        writer.execute("INSERT INTO t VALUES (2)")
        call(writer, "add_files", f"source_table => '`parquet`.`{incoming}`'")
        make_old(folder(db))
        assert remove_orphans(db) == set()
        writer.commit()
    assert ids(db) == [1, 2]


def test_a_file_known_under_another_prefix_is_an_error_until_told_what_to_do(db, t):
    overwrite(db, 1)
    table, top = TableEditor(db, "t"), folder(db)
    ((_, entry),) = table.live()
    live = local_path(entry["data_file"]["file_path"])
    entry["data_file"]["file_path"] = f"tape://archive{live}"
    stale = [table.manifests[0].listed["manifest_path"], table.snapshot["manifest-list"]]
    table.save()
    make_old(top)
    before = files(top)

    assert "tape://archive" in refusal(db, call_sql("remove_orphan_files"), "22023")
    assert files(top) == before
    assert remove_orphans(db, "prefix_mismatch_mode => 'IGNORE'") >= set(map(local_path, stale))
    same = "equal_schemes => map('tape', 'file')", "equal_authorities => map('archive', '')"
    assert remove_orphans(db, *same) == set()
    assert live.exists()
    assert remove_orphans(db, "prefix_mismatch_mode => 'DELETE'") == {live}


def test_vacuum_expires_snapshots_and_then_removes_orphans(db, t):
    made = overwrite(db, 1, 2, 3, 4)
    backdate(db, dict(zip(made, [9, 6, 2], strict=False)))
    old, older = stray(folder(db) / "old", 4 * DAY), stray(folder(db) / "older", 8 * DAY)
    assert rows(db, "VACUUM t RETAIN 7 DAYS") == [(1, 0, 0, 1, 1, 0, 1)]
    assert (stored_ids(db), old.exists(), older.exists()) == ([2, 3, 4], True, False)
    db.execute("VACUUM t")
    assert (stored_ids(db), old.exists()) == ([3, 4], False)
    db.execute("VACUUM t RETAIN 24 HOURS")
    assert stored_ids(db) == ids(db) == [4]
    assert_sound(db)
