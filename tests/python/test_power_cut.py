"""After a power cut drops what was not flushed, each acknowledged step is there, and no other is torn."""

import os
import random
import shutil
import traceback

import psycopg
import pytest
from disk_model import LUCKS, Disk
from power_cut import Recording
from random_dml import mode_properties

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not on PATH")

SWEEP = os.environ.get("SWEEP")
SEED = os.environ.get("TEST_TARN_SEED", "1")

MANUAL = "'self-optimizing.enabled' = 'false'"
FOUR_ROWS = "SELECT id::INT AS id, (id % 2)::INT AS v FROM range(4)"
REWRITE_ALL = "options => map('rewrite-all', 'true')"


def iceberg(name, version=2, mode="copy-on-write", layout="PARTITIONED BY (v)"):
    properties = f"{mode_properties(version, mode)}, {MANUAL}"
    return f"CREATE TABLE {name} {layout} TBLPROPERTIES ({properties}) AS {FOUR_ROWS}"


def hudi(name, kind):
    options = f"type = '{kind}', primaryKey = 'id', 'tarn.lease-ms' = '300', {MANUAL}"
    return f"CREATE TABLE {name} USING hudi PARTITIONED BY (v) TBLPROPERTIES ({options}) AS {FOUR_ROWS}"


CHANGES = (
    "INSERT INTO t VALUES (4, 0), (5, 2)",
    "DELETE FROM t WHERE id = 1",
    "UPDATE t SET v = 2 WHERE id = 0",
    """MERGE INTO t USING (VALUES (2, 0), (7, 3)) AS s (id, v) ON t.id = s.id
       WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v)""",
)
HUDI_UPKEEP = (
    "INSERT OVERWRITE t VALUES (8, 0)",
    "BEGIN; INSERT INTO t VALUES (9, 4); ROLLBACK",
    "INSERT INTO t VALUES (10, 0)",
    "CALL archive_commits('t', 1, 1)",
    "ALTER TABLE t SET TBLPROPERTIES ('clean.retain_commits' = '2')",
)
STORIES = {
    "copy_on_write": (
        iceberg("t"),
        *CHANGES,
        "INSERT OVERWRITE t VALUES (8, 0)",
        "VACUUM t RETAIN 0 MINUTES",
    ),
    "positions": (
        iceberg("t", 2, "merge-on-read"),
        *CHANGES,
        f"CALL system.rewrite_position_delete_files('t', {REWRITE_ALL})",
        f"CALL system.rewrite_data_files('t', {REWRITE_ALL})",
        "CALL system.rewrite_manifests('t')",
        "ANALYZE t",
        "CALL system.compute_partition_stats('t')",
        "CALL system.expire_snapshots('t', now(), 2)",
    ),
    "vectors": (iceberg("t", 3, "merge-on-read"), *CHANGES, "START OPTIMIZING t FULL"),
    "definitions": (
        "CREATE SCHEMA s",
        iceberg("s.t"),
        "CREATE TABLE u (id INT, v INT) TBLPROPERTIES ('write.data.path' = '{disk}/far/away')",
        "BEGIN; INSERT INTO u VALUES (1, 1); DELETE FROM s.t WHERE id = 1; COMMIT",
        "ALTER TABLE u ADD COLUMN w INT",
        "ALTER TABLE u CREATE TAG first",
        "ALTER TABLE s.t RENAME TO public.t",
        "COPY (SELECT 5::INT AS id, 5::INT AS v) TO '{disk}/loose/a.parquet'",
        "CALL system.add_files('u', '`parquet`.`{disk}/loose`')",
        f"CREATE OR REPLACE TABLE u AS {FOUR_ROWS}",
        "DROP TABLE t PURGE",
        "DROP SCHEMA s",
    ),
    "pipeline": (
        iceberg("source", layout=""),
        f"CREATE TABLE sink (id INT, v INT) WITH ({MANUAL})",
        "CREATE PIPELINE p WITH ('commit-interval' = '50ms') AS INSERT INTO sink SELECT * FROM source",
        "INSERT INTO source VALUES (4, 4)",
        "DROP PIPELINE p",
    ),
    "hudi_copy_on_write": (hudi("t", "cow"), *CHANGES, "CALL run_clean('t', 1)"),
    "hudi_merge_on_read": (hudi("t", "mor"), *CHANGES, "OPTIMIZE t", *HUDI_UPKEEP),
    "hudi_upkeep": (hudi("t", "cow"), *HUDI_UPKEEP),
    "hudi_catalog": (
        "CREATE CATALOG c WITH ('type' = 'hudi', 'mode' = 'dfs', 'catalog.path' = '{disk}/c')",
        "CREATE SCHEMA c.s",
        hudi("c.s.t", "cow"),
        "DROP TABLE c.s.t",
        "DROP SCHEMA c.s",
    ),
    "hadoop_catalog": (
        "CREATE CATALOG c WITH ('type' = 'hadoop', 'warehouse' = '{disk}/c')",
        "CREATE SCHEMA c.s",
        iceberg("c.s.t"),
        "INSERT INTO c.s.t VALUES (4, 2)",
        "DELETE FROM c.s.t WHERE id = 1",
        "CALL c.system.expire_snapshots('c.s.t', now(), 1)",
        "DROP TABLE c.s.t",
        "DROP SCHEMA c.s",
    ),
}


def disks_after(recording, cuts):
    """Each differing disk, and only once for the same promises."""
    seen = set()
    for cut in cuts:
        for name, luck in LUCKS.items():
            tree = recording.disk.after_cut(cut, luck, f"{SEED} {cut}")
            key = hash((frozenset(tree.items()), recording.steps_done(cut), len(recording.allowed(cut))))
            if key not in seen:
                seen.add(key)
                yield cut, name, tree


@pytest.mark.skipif(not SWEEP, reason="SWEEP is not set")
@pytest.mark.parametrize("story", STORIES if SWEEP else ["all"])
def test_every_cut(tmp_path, story):
    recording, failures, trials = Recording(tmp_path, STORIES[story]), [], 0
    for cut, luck, tree in disks_after(recording, recording.cuts):
        trials += 1
        try:
            recording.trial(cut, tree)
        except (AssertionError, RuntimeError, psycopg.Error) as error:
            failures.append(f"At {cut}, keeping {luck}: {''.join(traceback.format_exception_only(error))}")
    print(f"{story}: {len(recording.cuts)} cuts, {trials} disks, {len(failures)} failed")
    assert not failures, "\n".join(failures)


@pytest.mark.skipif(bool(SWEEP), reason="the sweep runs instead")
def test_a_sample_of_cuts(tmp_path):
    pick = random.Random(SEED)
    recording = Recording(tmp_path, STORIES[pick.choice(list(STORIES))])
    for luck in [*LUCKS.values()] * 2:
        cut = pick.choice([cut for cut in recording.cuts if recording.steps_done(cut)])
        recording.trial(cut, recording.disk.after_cut(cut, luck, SEED))


@pytest.mark.parametrize("story", ["hudi_upkeep", "hudi_catalog", "hadoop_catalog"])
def test_what_was_deleted_for_good_stays_deleted(tmp_path, story):
    recording = Recording(tmp_path, STORIES[story])
    for cut in recording.acknowledged[-2:]:
        recording.trial(cut, recording.disk.after_cut(cut, LUCKS["nothing"]))


def test_an_unfinished_hudi_table_does_not_keep_its_name_from_being_used(tmp_path):
    recording = Recording(tmp_path, STORIES["hudi_catalog"][:3])
    drafts = [it for it in recording.calls if it.name == "fsync" and it.texts()[0].endswith(b".tmp")]
    for name in (b".requested.", b".hoodie_partition_metadata.", b".commit.", b"hoodie.properties."):
        cut = [it.ended for it in drafts if name in it.texts()[0]][-1]
        assert not recording.trial(cut, recording.disk.before_cut(cut)).tables


@pytest.fixture(scope="module")
def insert(tmp_path_factory):
    return Recording(tmp_path_factory.mktemp("insert"), [iceberg("t"), CHANGES[0]])


def flushes_of(recording, ending):
    return [it for it in recording.calls if it.name == "fsync" and it.texts()[0].endswith(ending.encode())]


def test_a_commit_is_absent_until_the_catalog_is_flushed(insert):
    staged = flushes_of(insert, "/metadata")[-1].ended
    flush = min(call.ended for call in flushes_of(insert, "/catalog.db-wal") if call.ended > staged)
    cuts = flush, insert.acknowledged[-1]
    found = [insert.trial(cut, insert.disk.after_cut(cut, LUCKS["nothing"])) for cut in cuts]
    assert [len(it.tables["lake.public.t"].rows) for it in found] == [4, 6]


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        (".parquet", "verify_table finds"),
        ("/v=2", "verify_table finds .*missing_file"),
        ("/metadata", "no such file"),
        ("/catalog.db-wal", "a step is lost or torn"),
    ],
)
def test_a_missing_flush_would_be_noticed(insert, ending, complaint):
    ignored, cut = flushes_of(insert, ending), insert.acknowledged[-1]
    calls = [call for call in insert.calls if call not in ignored]
    with pytest.raises((AssertionError, psycopg.Error), match=complaint):
        insert.trial(cut, Disk(insert.disk.folder, calls).after_cut(cut, LUCKS["nothing"]))
