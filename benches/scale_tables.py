"""The dimensions of a table and of a catalog. Each function measures its operations at the size `n`."""

import pyarrow as pa
from optimizing_lake import OptimizedLake
from scale_meter import Growth, Meter
from scale_statements import listed

MERGE_ON_READ = ", ".join(f"'write.{verb}.mode' = 'merge-on-read'" for verb in ("delete", "update", "merge"))
# Or old metadata files would take gigabytes.
FEW_VERSIONS = (
    "'write.metadata.previous-versions-max' = '5', 'write.metadata.delete-after-commit.enabled' = 'true'"
)
TABLES = "namespaces/public/tables"


def change_one_row(meter: Meter, value: str = "v") -> None:
    """On a table `t` that has the ids 1 to 3 once each."""
    meter.query("Look up a row", "SELECT * FROM t WHERE id = 1", 1)
    meter.change("`UPDATE` a row", f"UPDATE t SET {value} = 7 WHERE id = 1", 1)
    merge = f"MERGE INTO t USING (SELECT 2 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET {value} = 7"
    meter.change("`MERGE` a row", merge, 1)
    meter.change("`DELETE` a row", "DELETE FROM t WHERE id = 3", 1)
    meter.change("`INSERT` a row", f"INSERT INTO t (id, {value}) VALUES (3, 3)", 1)


def inspect(meter: Meter, *tables: str) -> None:
    for table in tables:
        meter.query(f"`t.{table}`", f"SELECT * FROM t.{table}", None)
    meter.rest("REST load", f"{TABLES}/t")
    meter.change("`verify_table`", "CALL system.verify_table('t')", 0)


def maintain(meter: Meter, table: str = "t") -> None:
    """Procedures need a table's namespace, unless it is `public`."""
    meter.change("`ANALYZE`", f"ANALYZE {table}")
    for procedure, more, rows in (
        ("rewrite_manifests", "", 1),
        ("rewrite_data_files", ", options => map('rewrite-all', 'true')", 1),
        ("remove_orphan_files", "", 0),
        ("expire_snapshots", ", now() + INTERVAL '1' DAY", 1),
    ):
        meter.change(f"`{procedure}`", f"CALL system.{procedure}('{table}'{more})", rows)
    meter.change("`DROP TABLE … PURGE`", f"DROP TABLE {table} PURGE")


def columns(meter: Meter, n: int) -> None:
    declared = listed(n, lambda at: f"c{at} {('BIGINT', 'STRING', 'DOUBLE', 'INT')[at % 4]}")
    meter.change("`CREATE TABLE`", f"CREATE TABLE t (id BIGINT PRIMARY KEY NOT ENFORCED, {declared})")
    meter.change("`INSERT … VALUES`", f"INSERT INTO t VALUES (0, {listed(n, '{0}')})", 1)
    meter.change(
        "`INSERT … SELECT`", f"INSERT INTO t SELECT id, {listed(n, 'id AS c{0}')} FROM range(1, 100)", 99
    )
    meter.query("`SELECT *`", "SELECT * FROM t", 100)
    meter.query("Select each by name", f"SELECT {listed(n, 'c{0}')} FROM t", 100)
    meter.query("Select one", "SELECT c0 FROM t", 100)
    meter.query("`ORDER BY … LIMIT`", "SELECT * FROM t ORDER BY c0 LIMIT 5", 5)
    meter.query("`DISTINCT`", "SELECT DISTINCT * FROM t", 100)
    meter.query("Aggregate each", f"SELECT {listed(n, 'max(c{0})')} FROM t WHERE id % 2 = 0", 1)
    meter.query("Join", "SELECT * FROM t JOIN t u USING (id)", 100)
    meter.query("`UNION ALL`", "SELECT * FROM t UNION ALL SELECT * FROM t", 200)
    meter.query("Window", "SELECT *, row_number() OVER (ORDER BY id) FROM t", 100)
    meter.change("`CREATE TABLE … AS`", "CREATE TABLE u AS SELECT * FROM t")
    meter.change("`CREATE VIEW`", "CREATE VIEW v AS SELECT * FROM t")
    meter.query("Read the view", "SELECT * FROM v", 100)
    meter.change("`COPY TO`", f"COPY t TO '{meter.folder}/t.csv'", 100)
    meter.change("`COPY FROM`", f"COPY u FROM '{meter.folder}/t.csv'", 100)
    change_one_row(meter, "c0")
    both = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    meter.prepare("CREATE TABLE s AS SELECT * FROM t")
    meter.change("`MERGE` every column", f"MERGE INTO t USING s ON t.id = s.id {both}", 100)
    meter.change("Upsert", "INSERT INTO t SELECT * FROM s ON CONFLICT (id) DO UPDATE SET c0 = 1", 100)
    meter.change("Add a column", "ALTER TABLE t ADD COLUMN more INT")
    meter.change("Add 200 columns", f"ALTER TABLE u ADD COLUMNS ({listed(200, 'd{0} INT')})")
    meter.change("Rename a column", "ALTER TABLE t RENAME COLUMN c1 TO other")
    meter.query("`DESCRIBE`", "DESCRIBE t", None)
    meter.psql("\\d t")
    described = "SELECT * FROM information_schema.columns WHERE table_name = 't'"
    meter.query("`information_schema.columns`", described, n + 2)
    meter.change(
        "Hudi: create", "CREATE TABLE h USING hudi TBLPROPERTIES (primaryKey = 'id') AS SELECT * FROM s"
    )
    meter.query("Hudi: `SELECT *`", "SELECT * FROM h", 100)
    inspect(meter, "files")
    maintain(meter)


def partitions(meter: Meter, n: int) -> None:
    meter.prepare("CREATE TABLE t (id BIGINT, v BIGINT, part BIGINT) PARTITIONED BY (part)")
    fill = f"SELECT id, id, id % {n} FROM range({3 * n})"
    meter.change("`INSERT` into each", f"INSERT INTO t {fill}", 3 * n)
    meter.restart()
    meter.change("First scan", "SELECT * FROM t", 3 * n)
    meter.query("Group by partition", "SELECT part, sum(v) FROM t GROUP BY part", n)
    meter.query(
        "Half of them by `IN`", f"SELECT * FROM t WHERE part IN ({listed(n // 2, '{0}')})", n // 2 * 3
    )
    change_one_row(meter)
    meter.change("`UPDATE` in each", f"UPDATE t SET v = 0 WHERE id % {3 * n} < {n}", n)
    meter.prepare("SET spark.sql.sources.partitionOverwriteMode = dynamic")
    meter.change("`INSERT OVERWRITE` of each", f"INSERT OVERWRITE t {fill}", 3 * n)
    meter.prepare(f"ALTER TABLE t SET TBLPROPERTIES ({MERGE_ON_READ})")
    meter.change("A delete file in each", f"DELETE FROM t WHERE id >= {2 * n}", n)
    meter.query("Scan with those", "SELECT * FROM t WHERE part IS NOT NULL", 2 * n)
    meter.change("`compute_partition_stats`", "CALL system.compute_partition_stats('t')", 1)
    inspect(meter, "partitions", "files", "position_deletes")
    meter.restart_optimizing()
    maintain(meter)


def append_rows(meter: Meter, n: int) -> None:
    meter.prepare(*(f"INSERT INTO t VALUES ({at}, {at})" for at in range(n)))


def snapshots(meter: Meter, n: int) -> None:
    meter.prepare(f"CREATE TABLE t (id BIGINT, v BIGINT) WITH ({FEW_VERSIONS})")
    append_rows(meter, n)
    first = meter.db.execute("SELECT snapshot_id FROM t.snapshots WHERE parent_id IS NULL").fetchone()[0]
    meter.restart()
    meter.change("First scan", "SELECT * FROM t", n)
    meter.query("The first version", f"SELECT * FROM t VERSION AS OF {first}", 1)
    meter.query("`table_changes`", f"SELECT * FROM table_changes('t', {first})", n - 1)
    with meter.server.connect() as other:
        other.execute("BEGIN; UPDATE t SET v = 0 WHERE id = 0")
        change_one_row(meter)
        meter.measure("`COMMIT` after others", lambda: other.execute("COMMIT"))
    meter.change("Add a column", "ALTER TABLE t ADD COLUMN more INT")
    inspect(meter, "snapshots", "history", "metadata_log_entries", "files", "all_manifests")
    meter.restart_optimizing()
    maintain(meter)


def references(meter: Meter, n: int) -> None:
    meter.prepare(f"CREATE TABLE t (id BIGINT, v BIGINT) WITH ({FEW_VERSIONS})")
    for at in range(n):
        kind = "TAG" if at % 2 else "BRANCH"
        meter.prepare(f"INSERT INTO t VALUES ({at}, {at})", f"ALTER TABLE t CREATE {kind} r{at}")
    meter.change("Create a branch", "ALTER TABLE t CREATE BRANCH more")
    meter.change("Write to it", "INSERT INTO t.branch_more VALUES (-1, -1)", 1)
    meter.query("Read a tag", "SELECT * FROM t VERSION AS OF 'r1'", 2)
    change_one_row(meter)
    inspect(meter, "refs")
    meter.restart_optimizing()
    maintain(meter)


def schemas(meter: Meter, n: int) -> None:
    meter.prepare(f"CREATE TABLE t (id BIGINT, v BIGINT, c0 INT) WITH ({FEW_VERSIONS})")
    meter.prepare("INSERT INTO t SELECT id, id, id FROM range(10)")
    meter.prepare(*(f"ALTER TABLE t RENAME COLUMN c{at} TO c{at + 1}" for at in range(n)))
    meter.restart()
    meter.change("First scan", "SELECT * FROM t", 10)
    meter.change("Add a column", "ALTER TABLE t ADD COLUMN more INT")
    change_one_row(meter)
    inspect(meter, "files")
    maintain(meter)


def delete_files(meter: Meter, n: int) -> None:
    """With as many data files and no partitions, so that each delete file might be of any data file."""
    with OptimizedLake(meter.server) as lake:
        meter.prepare(f"USE {lake.name}")
        meter.prepare(f"CREATE TABLE t (id BIGINT, v BIGINT) WITH ({MERGE_ON_READ}, {FEW_VERSIONS})")
        meter.prepare(*(f"INSERT INTO t SELECT id, id FROM range({at}0, {at + 1}0)" for at in range(n)))
        meter.change("A position delete file for each", "DELETE FROM t WHERE id % 10 = 9", n)
        meter.change("Another for each", "DELETE FROM t WHERE id % 10 = 8", n)
        meter.query("Scan with those", "SELECT * FROM t", 8 * n)
        every = f"CALL system.rewrite_position_delete_files('{lake.name}.t', map('rewrite-all', 'true'))"
        meter.change("`rewrite_position_delete_files`", every, 1)
        meter.prepare("ALTER TABLE t SET TBLPROPERTIES ('format-version' = '3')")
        meter.change("A vector for each", "DELETE FROM t WHERE id % 10 = 7", n)
        lake.delete_keys(*({1: pa.array([10 * at + 6])} for at in range(n)))
        meter.query("Scan with equality deletes too", "SELECT * FROM t", 6 * n)
        change_one_row(meter)
        meter.change("`verify_table`", f"CALL system.verify_table('{lake.name}.t')")
        maintain(meter, f"{lake.name}.t")


def tables(meter: Meter, n: int) -> None:
    meter.prepare(*(f"CREATE TABLE t{at} AS SELECT 1 AS id, 'a' AS a, 2.5 AS b" for at in range(n)))
    meter.restart()
    meter.change("`CREATE TABLE`", "CREATE TABLE t (id BIGINT, v BIGINT)", growth=Growth.NONE)
    meter.change("`INSERT`", "INSERT INTO t VALUES (1, 1)", 1, Growth.NONE)
    meter.query("`SELECT`", "SELECT * FROM t", 1, Growth.NONE)
    meter.change("Rename", "ALTER TABLE t0 RENAME TO u0", growth=Growth.NONE)
    meter.change("`DROP TABLE … PURGE`", "DROP TABLE u0 PURGE", growth=Growth.NONE)
    meter.change("`VACUUM`", "VACUUM t", growth=Growth.NONE)
    meter.repeat("Connect", lambda: meter.server.connect().close(), Growth.NONE)
    meter.rest("REST load", f"{TABLES}/t", Growth.NONE)
    meter.rest("REST list", TABLES)
    meter.query("`SHOW TABLES`", "SHOW TABLES", n)
    for view, rows in (("tables", n), ("columns", 3 * n - 1)):
        sql = f"SELECT * FROM information_schema.{view} WHERE table_schema = 'public'"
        meter.query(f"`information_schema.{view}`", sql, rows)
    for command in ("\\dt", "\\dt+", "\\d t", "\\dp"):
        meter.psql(command)
    meter.query("`system.ddl_history`", "SELECT * FROM system.ddl_history", n + 3)
    meter.restart_optimizing()
    meter.query("`system.table_health`", "SELECT * FROM system.table_health", n)
    meter.change("`INSERT`, self-optimizing", "INSERT INTO t VALUES (2, 2)", 1, Growth.NONE)
    meter.change("`DROP SCHEMA … CASCADE`", "DROP SCHEMA public CASCADE")


def namespaces(meter: Meter, n: int) -> None:
    meter.prepare(*(f"CREATE SCHEMA s{at}; CREATE VIEW s{at}.v AS SELECT 1 AS id" for at in range(n)))
    meter.restart()
    meter.change("`CREATE SCHEMA`", "CREATE SCHEMA s", growth=Growth.NONE)
    meter.change("`CREATE TABLE`", "CREATE TABLE s.t (id INT)", growth=Growth.NONE)
    meter.query("`SELECT`", "SELECT * FROM s0.v", 1, Growth.NONE)
    meter.query("`SHOW SCHEMAS`", "SHOW SCHEMAS", None)
    meter.rest("REST list", "namespaces")
    meter.query(
        "`information_schema.views`", "SELECT * FROM information_schema.views WHERE table_name = 'v'", n
    )
    for command in ("\\dn", "\\dv *.*", "\\d s.t"):
        meter.psql(command)
    meter.change("`DROP SCHEMA … CASCADE`", "DROP SCHEMA s CASCADE", growth=Growth.NONE)
    meter.restart_optimizing()


def hudi_commits(meter: Meter, n: int) -> None:
    meter.prepare(
        "CREATE TABLE t (id BIGINT, v BIGINT) USING hudi TBLPROPERTIES (type = 'mor', primaryKey = 'id')"
    )
    meter.prepare("INSERT INTO t SELECT id, id FROM range(1000)")
    append_rows(meter, n)
    use_hudi(meter, 1000)


def hudi_partitions(meter: Meter, n: int) -> None:
    layout = "USING hudi PARTITIONED BY (part) TBLPROPERTIES (type = 'mor', primaryKey = 'id')"
    meter.prepare(f"CREATE TABLE t (id BIGINT, v BIGINT, part BIGINT) {layout}")
    for name in ("`INSERT` into each", "Upsert into each"):
        meter.change(name, f"INSERT INTO t SELECT id, id, id % {n} FROM range({3 * n})", 3 * n)
    use_hudi(meter, 3 * n)


def use_hudi(meter: Meter, rows: int) -> None:
    meter.restart()
    meter.change("First scan", "SELECT * FROM t", rows)
    change_one_row(meter)
    meter.change("`OPTIMIZE`", "OPTIMIZE t")
    meter.change("`VACUUM`", "VACUUM t")
