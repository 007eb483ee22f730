"""Rewriting data files: the options, what stays the same, and other writers at the same time."""

import fcntl
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from threading import Event

import psycopg
import pyarrow as pa
import pytest
from random_dml import mode_properties
from server_probes import column, local_path, metric, rows, scalar, wait_until, warehouse_files
from table_editor import TableEditor
from tarn_server import Server

ALL = {"rewrite-all": "true"}
THREADS = 2


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("compaction") / "data", ["--threads", str(THREADS)]) as running:
        yield running
    assert "panicked" not in running.log_path.read_text()


@pytest.fixture(autouse=True)
def table_ends_sound(db):
    yield
    if scalar(db, "SELECT count(*) FROM information_schema.tables WHERE table_name = 't'"):
        faults = rows(db, "CALL system.verify_table('t')")
        db.execute("DROP TABLE t")
        assert faults == []


def rewrite(db, options=None, **arguments):
    """Gives how many data files were rewritten, added and given up, and how many delete files went."""
    given = [f"{name} => '{value}'" for name, value in {"table": "t", **arguments}.items()]
    if options:
        given.append(f"options => map({', '.join(f'{k!r}, {str(v)!r}' for k, v in options.items())})")
    ((rewritten, added, _, failed, deletes),) = rows(
        db, f"CALL system.rewrite_data_files({', '.join(given)})"
    )
    return rewritten, added, failed, deletes


def create(db, version=2, mode="merge-on-read", partitioning="PARTITIONED BY (p)"):
    db.execute(f"CREATE TABLE t (id INT, p INT) {partitioning} WITH ({mode_properties(version, mode)})")


def fill(db, files, partitions=1, size=10):
    """Gives each partition that many files, each of `size` rows. Gives the ids."""
    each = partitions * size
    for start in range(0, files * each, each):
        db.execute(f"INSERT INTO t SELECT id, id % {partitions} FROM range({start}, {start + each})")
    return list(range(files * each))


def ids(db):
    return column(db, "SELECT id FROM t ORDER BY id")


def files_by_partition(db):
    return dict(rows(db, "SELECT p, count(DISTINCT _file) FROM t GROUP BY p"))


def delete_keys(db, keys, partition):
    table = TableEditor(db, "t")
    table.start_snapshot()
    table.add_equality_deletes({1: pa.array(keys, pa.int32())}, partition)
    table.save()


@contextmanager
def held_shut(path):
    """Makes whoever opens the file wait, by a lease. Gives a test of whether someone is waiting."""
    with path.open("rb") as file:
        try:
            # The holder is sent a signal, and the usual one would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except (AttributeError, OSError):
            pytest.skip("pausing a rewrite needs Linux's file leases")
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK


def test_files_are_merged_and_split_to_the_target_size_and_then_left_alone(db):
    db.execute("CREATE TABLE t (id BIGINT, pad STRING)")
    for start in range(0, 60_000, 6000):
        db.execute(f"INSERT INTO t SELECT id, md5(id::text) FROM range({start}, {start + 6000})")
    for target in (400_000, 200_000):
        options = {"target-file-size-bytes": target, "max-file-size-bytes": target * 4 // 3}
        before = scalar(db, "SELECT count(*) FROM t.files")
        rewritten, added, *_ = rewrite(db, options | (ALL if target == 200_000 else {}))
        sizes = column(db, "SELECT file_size_in_bytes FROM t.files ORDER BY 1")
        assert (rewritten, added) == (before, len(sizes))
        assert len(sizes) > THREADS
        # The last file of each thread holds what is left.
        assert all(0.75 * target <= size <= 1.33 * target for size in sizes[THREADS:]), sizes
        assert rewrite(db, options) == (0, 0, 0, 0)
    assert rows(db, "SELECT count(DISTINCT id), count(*) FROM t WHERE pad = md5(id::text)") == [(60_000,) * 2]


@pytest.mark.parametrize(
    ("files", "strategy", "rewritten"),
    [(2, {}, 0), (3, {}, 3), (2, {"strategy": "sort", "sort_order": "id"}, 2)],
)
def test_files_that_pass_the_target_together_are_rewritten_only_for_a_gain(db, files, strategy, rewritten):
    db.execute("CREATE TABLE t (id BIGINT, pad STRING)")
    for start in range(0, files * 6000, 6000):
        db.execute(f"INSERT INTO t SELECT id, md5(id::text) FROM range({start}, {start + 6000})")
    target = scalar(db, "SELECT max(file_size_in_bytes) FROM t.files") * 10 // 6
    options = {"target-file-size-bytes": target, "max-file-size-bytes": target * 11 // 10}
    assert rewrite(db, options, **strategy)[0] == rewritten
    assert scalar(db, "SELECT count(*) FROM t.files") == 2


def test_a_partition_needs_min_input_files(db):
    create(db)
    kept = fill(db, 3, partitions=3)
    db.execute("INSERT INTO t VALUES (100, 0), (101, 1)")
    db.execute("INSERT INTO t VALUES (102, 0)")
    assert rewrite(db) == (5, 1, 0, 0)
    assert files_by_partition(db) == {0: 1, 1: 4, 2: 3}
    assert rewrite(db, {"min-input-files": 4}) == (4, 1, 0, 0)
    assert rewrite(db, {"min-input-files": 1}) == (3, 1, 0, 0)
    assert ids(db) == [*kept, 100, 101, 102]


@pytest.mark.parametrize("version", [2, 3])
def test_deletes_are_reason_enough_by_their_share_or_their_number(db, version):
    create(db, version)
    fill(db, 1, partitions=4)
    # Partition p loses p rows of its ten.
    db.execute("DELETE FROM t WHERE id / 4 < p")
    kept = [key for key in range(40) if key // 4 >= key % 4]
    for options, left in [
        ({}, [1, 2]),
        ({"delete-ratio-threshold": 0.2}, [1]),
        ({"delete-file-threshold": 1}, []),
    ]:
        assert rewrite(db, options) == (1, 1, 0, 1)
        assert column(db, "SELECT partition.p FROM t.delete_files ORDER BY 1") == left
        assert ids(db) == kept
    assert scalar(db, "SELECT sum(record_count) FROM t.files") == len(kept)


def test_where_picks_whole_files_and_loses_none_of_their_other_rows(db):
    create(db)
    kept = fill(db, 3, partitions=2)
    db.execute("DELETE FROM t WHERE id IN (0, 39)")
    assert rewrite(db, ALL, where="p = 1 AND id BETWEEN 15 AND 25") == (2, 1, 0, 1)
    assert files_by_partition(db) == {0: 3, 1: 2}
    assert rewrite(db, ALL, where="id > 1000") == (0, 0, 0, 0)
    assert ids(db) == [key for key in kept if key not in (0, 39)]


@pytest.mark.parametrize("where", ["false", "p = 0 AND p = 1", "p = NULL"])
def test_a_where_that_no_row_can_match_picks_no_file(db, where):
    create(db)
    fill(db, 1, partitions=2)
    assert rewrite(db, ALL, where=where) == (0, 0, 0, 0)


def test_output_spec_id_writes_under_an_older_spec(db):
    create(db)
    kept = fill(db, 2, partitions=3)
    db.execute("ALTER TABLE t REPLACE PARTITION FIELD p WITH truncate(30, id)")
    db.execute("DELETE FROM t WHERE id = 0")
    layout = "SELECT spec_id, record_count FROM t.files ORDER BY 2"
    assert rewrite(db) == (6, 2, 0, 1)
    assert rows(db, layout) == [(1, 29), (1, 30)]
    assert rewrite(db, ALL | {"output-spec-id": 0}) == (2, 3, 0, 0)
    assert rows(db, layout) == [(0, 19), (0, 20), (0, 20)]
    assert column(db, "SELECT id FROM t WHERE p = 0 ORDER BY id") == kept[3::3]
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="spec 7"):
        rewrite(db, {"output-spec-id": 7})


def test_max_files_to_rewrite_follows_the_job_order(db):
    create(db)
    kept = fill(db, 3, partitions=2)
    db.execute("INSERT INTO t VALUES (100, 1)")
    assert rewrite(db, ALL | {"max-files-to-rewrite": 6, "rewrite-job-order": "files-desc"}) == (6, 2, 0, 0)
    assert files_by_partition(db) == {0: 2, 1: 1}
    assert ids(db) == [*kept, 100]


def test_partial_progress_commits_in_steps(db):
    create(db)
    kept = fill(db, 2, partitions=6)
    options = ALL | {"partial-progress.enabled": "true", "partial-progress.max-commits": 3}
    assert rewrite(db, options) == (12, 6, 0, 0)
    steps = "SELECT summary['deleted-data-files'] FROM t.snapshots WHERE operation = 'replace'"
    assert column(db, steps) == ["4", "4", "4"]
    assert ids(db) == kept


@pytest.mark.parametrize("tolerated", [1, 0])
def test_partial_progress_gives_up_only_the_step_that_loses_a_conflict(server, db, tolerated):
    create(db)
    kept = [key for key in fill(db, 2, partitions=3) if key != 1]
    options = ALL | {"partial-progress.enabled": "true", "partial-progress.max-failed-commits": tolerated}
    contested = local_path(scalar(db, "SELECT _file FROM t WHERE id = 1"))
    with (
        server.connect() as compactor,
        server.connect(autocommit=False) as deleter,
        ThreadPoolExecutor() as pool,
    ):
        deleter.execute("DELETE FROM t WHERE id = 1")
        before = warehouse_files(server, "*.parquet")
        with held_shut(contested) as is_wanted:
            running = pool.submit(rewrite, compactor, options)
            wait_until(is_wanted, "the rewrite opens the file")
            deleter.commit()
        if tolerated:
            assert running.result() == (4, 2, 2, 0)
        else:
            with pytest.raises(psycopg.errors.SerializationFailure, match="stay committed"):
                running.result()
    assert files_by_partition(db) == {0: 1, 1: 2, 2: 1 if tolerated else 2}
    assert len(warehouse_files(server, "*.parquet") - before) == 1 + tolerated
    assert ids(db) == kept


def test_z_order_prunes_by_both_columns_and_a_sort_by_its_first(db):
    def share_read(where):
        plan = "\n".join(column(db, f"EXPLAIN ANALYZE SELECT max(pad) FROM t WHERE {where}"))
        files = scalar(db, "SELECT count(*) FROM t.files")
        assert files >= 12
        return 1 - int(re.search(r"files_pruned=(\d+)", plan)[1]) / files

    # The columns differ in type and by far in magnitude, and x crosses zero.
    db.execute("""
        CREATE TABLE t AS
        SELECT (id % 256 - 100)::int AS x, (id / 256) * 1e9::double AS y, md5(id::text) AS pad
        FROM (SELECT id * 7919 % 65536 AS id FROM range(65536))
    """)
    digest = "SELECT count(*), count(DISTINCT pad), sum(x), sum(y) FROM t"
    before, options = rows(db, digest), ALL | {"target-file-size-bytes": 50_000}
    rewrite(db, options, strategy="sort", sort_order="x, y")
    assert share_read("x = 50") < 0.2
    assert share_read("y = 150e9") == 1
    rewrite(db, options, strategy="sort", sort_order="zorder(x, y)")
    assert share_read("x = 50") <= 0.5
    assert share_read("y = 150e9") <= 0.5
    assert rows(db, digest) == before


@pytest.mark.parametrize("order", [None, "id DESC", "zorder(id, p)"])
def test_rows_keep_their_ids_and_their_last_updates(db, order):
    create(db, 3)
    fill(db, 3, partitions=2)
    db.execute("DELETE FROM t WHERE id % 7 = 0")
    db.execute("UPDATE t SET p = 1 - p WHERE id % 5 = 0")
    lineage = "SELECT id, p, _row_id, _last_updated_sequence_number FROM t ORDER BY id"
    before = rows(db, lineage)
    assert {sequence for *_, sequence in before} == {1, 2, 3, 5}
    for _ in range(2):
        assert rewrite(db, ALL, **({"strategy": "sort", "sort_order": order} if order else {}))[1] == 2
        assert rows(db, lineage) == before
    db.execute("INSERT INTO t VALUES (100, 0)")
    assert scalar(db, "SELECT count(DISTINCT _row_id) FROM t") == len(before) + 1


def test_a_rewrite_that_was_planned_before_an_upgrade_changes_no_row_id(server, db):
    create(db)
    fill(db, 2, partitions=2)
    lineage = "SELECT id, _row_id FROM t ORDER BY id"
    with server.connect(autocommit=False) as compactor:
        rewrite(compactor, ALL)
        db.execute("ALTER TABLE t SET TBLPROPERTIES ('format-version' = '3')")
        db.execute("INSERT INTO t VALUES (100, 0)")
        before = rows(db, lineage)
        with suppress(psycopg.errors.SerializationFailure):
            compactor.commit()
    assert rows(db, lineage) == before


@pytest.mark.parametrize("copy", ["OPTIMIZE t", "UPDATE t SET p = 1 WHERE id = 0"])
def test_rows_that_were_copied_before_they_had_ids_do_not_lose_those_they_get(server, db, copy):
    create(db)
    fill(db, 6, partitions=2)
    db.execute("ALTER TABLE t SET TBLPROPERTIES ('format-version' = '3')")
    lineage = "SELECT id, _row_id FROM t ORDER BY id"
    with server.connect(autocommit=False) as copier:
        copier.execute(copy)
        db.execute("INSERT INTO t VALUES (1000, 0)")
        before = rows(db, lineage)
        with pytest.raises(psycopg.errors.SerializationFailure, match="gave the rows their ids"):
            copier.commit()
    db.execute(copy)
    assert rows(db, lineage) == before


def test_equality_deletes_are_applied_and_go_once_no_older_file_is_left(db):
    create(db)
    fill(db, 1, partitions=2, size=3)
    delete_keys(db, [0, 1], {})
    db.execute("INSERT INTO t VALUES (0, 0)")
    assert rewrite(db, ALL, where="p = 0") == (2, 1, 0, 0)
    assert ids(db) == [0, 2, 3, 4, 5]
    assert rewrite(db, {"delete-file-threshold": 1}) == (1, 1, 0, 1)
    assert rows(db, "SELECT content, sum(record_count) FROM t.files GROUP BY 1") == [(0, 5)]
    assert ids(db) == [0, 2, 3, 4, 5]


@pytest.mark.parametrize("partition", [{"p": 0}, {}], ids=["scoped", "global"])
@pytest.mark.parametrize("keeps_sequence", [True, False])
def test_an_equality_delete_committed_during_a_rewrite_still_applies(server, db, partition, keeps_sequence):
    create(db)
    kept = fill(db, 2)[1:]
    with server.connect(autocommit=False) as compactor:
        assert rewrite(compactor, ALL | {"use-starting-sequence-number": keeps_sequence}) == (2, 1, 0, 0)
        delete_keys(db, [0], partition)
        if keeps_sequence:
            compactor.commit()
        else:
            with pytest.raises(psycopg.errors.SerializationFailure):
                compactor.commit()
    assert files_by_partition(db) == {0: 1 if keeps_sequence else 2}
    assert ids(db) == kept


@pytest.mark.parametrize("scope", ["old", "new"])
def test_a_rewrite_to_another_spec_conflicts_with_a_scoped_equality_delete(server, db, scope):
    """One of the old spec would no longer reach its rows, and one of the new would reach too many."""
    create(db)
    fill(db, 1, size=3)
    db.execute("ALTER TABLE t REPLACE PARTITION FIELD p WITH truncate(100, id) AS block")
    if scope == "new":
        # The editor copies the newest manifest, so this gives the delete the new spec.
        db.execute("INSERT INTO t VALUES (50, 0)")
    with server.connect(autocommit=False) as compactor:
        assert rewrite(compactor, ALL, where="id < 3")[:2] == (1, 1)
        delete_keys(db, [0], {"p": 0} if scope == "old" else {"block": 0})
        before = ids(db)
        assert before == ([1, 2] if scope == "old" else [0, 1, 2, 50])
        with pytest.raises(psycopg.errors.SerializationFailure):
            compactor.commit()
    assert ids(db) == before


@pytest.mark.parametrize("version, mode", [(2, "copy-on-write"), (2, "merge-on-read"), (3, "merge-on-read")])
@pytest.mark.parametrize("first", ["rewrite", "delete"])
def test_of_a_rewrite_and_a_delete_in_the_same_file_the_later_commit_fails(server, db, version, mode, first):
    create(db, version, mode)
    kept = fill(db, 2)
    with server.connect(autocommit=False) as compactor, server.connect(autocommit=False) as deleter:
        rewrite(compactor, ALL)
        deleter.execute("DELETE FROM t WHERE id = 0")
        winner, loser = (compactor, deleter) if first == "rewrite" else (deleter, compactor)
        winner.commit()
        with pytest.raises(psycopg.errors.SerializationFailure):
            loser.commit()
    assert ids(db) == (kept if first == "rewrite" else kept[1:])


def test_a_rewrite_commits_over_inserts_and_changes_of_other_files(server, db):
    create(db, 3)
    kept = fill(db, 2, partitions=2)
    with server.connect(autocommit=False) as compactor:
        rewrite(compactor, ALL, where="p = 0")
        db.execute("INSERT INTO t VALUES (100, 0), (101, 0)")
        db.execute("DELETE FROM t WHERE id IN (1, 101)")
        db.execute("CALL system.rewrite_manifests('t')")
        compactor.commit()
    assert files_by_partition(db) == {0: 2, 1: 2}
    assert ids(db) == [0, *kept[2:], 100]


@pytest.mark.parametrize("version, mode", [(2, "merge-on-read"), (3, "copy-on-write"), (3, "merge-on-read")])
def test_upkeep_beside_live_writers_loses_no_row_and_brings_none_back(server, db, version, mode):
    create(db, version, mode)
    kept, writers_done = fill(db, 3, partitions=2), Event()

    def write(statements):
        with server.connect() as connection:
            for sql in statements:
                assert connection.execute(sql).rowcount == 1

    def keep_up():
        with server.connect() as connection:
            while True:
                is_last = writers_done.is_set()
                rewrite(connection, ALL)
                rewrite(connection, ALL | {"partial-progress.enabled": "true"}, sort_order="id")
                connection.execute(
                    "CALL system.rewrite_position_delete_files('t', map('rewrite-all', 'true'))"
                )
                connection.execute("CALL system.rewrite_manifests('t')")
                connection.execute("VACUUM t RETAIN 0 HOURS")
                if is_last:
                    return

    with ThreadPoolExecutor(3) as pool:
        upkeep = pool.submit(keep_up)
        inserts = pool.submit(write, [f"INSERT INTO t VALUES ({key}, {key % 2})" for key in range(100, 115)])
        deletes = pool.submit(write, [f"DELETE FROM t WHERE id = {key}" for key in range(10)])
        try:
            inserts.result(), deletes.result()
        finally:
            writers_done.set()
        upkeep.result()
    assert ids(db) == [*kept[10:], *range(100, 115)]
    assert rows(db, "SELECT content, count(*) FROM t.files GROUP BY 1") == [(0, 2)]


def test_a_sort_larger_than_the_memory_limit_gives_files_that_do_not_overlap(tmp_path):
    count = 100_000
    args = ["--memory-limit", "64MiB", "--threads", "2"]
    with Server(tmp_path / "data", args) as server, server.connect() as db:
        # About 100 MB in memory.
        db.execute(f"""
            CREATE TABLE t AS SELECT id, lpad(id::text, 7, '0') || repeat('x', 1000) AS key
            FROM (SELECT id * 7919 % {count} AS id FROM range({count}))
        """)
        rewrite(db, ALL | {"target-file-size-bytes": 100_000}, strategy="sort", sort_order="key DESC")
        ranges = rows(
            db,
            "SELECT min(id), max(id), count(*), count(DISTINCT id + _pos) FROM t GROUP BY _file ORDER BY 1",
        )
        assert len(ranges) > 1
        assert (ranges[0][0], ranges[-1][1]) == (0, count - 1)
        assert all(below[1] + 1 == above[0] for below, above in pairwise(ranges))
        assert all(size == high - low + 1 and steps == 1 for low, high, size, steps in ranges)
        wait_until(lambda: metric(server, "tarn_query_memory_bytes") == 0, "no memory is held")
        wait_until(
            lambda: not any(p.is_file() for p in server.data_dir.glob("spill/**/*")), "no spill is left"
        )
