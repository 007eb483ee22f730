"""Tables on object stores: their whole life, other engines, and paths."""

import io
import json
from datetime import UTC, datetime, timedelta

import duckdb_peer
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from azurite import running_azurite
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable
from rest_catalog import BASE_PATH
from server_probes import column, refusal, rows, scalar, wait_until, warehouse_files
from services import Minio, running_minio
from storage_options import storage_settings, use_new_catalog
from tarn_server import Server, metadata_file

ODD_VALUES = ["a b", "a/b", "a+b", "100%", "%2F", "q?x=1&y#z", "é漢😀", "..", "a\\b", "*[x]", "", None]


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with running_azurite(tmp_path_factory.mktemp("azurite")) as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, minio):
    folder = tmp_path_factory.mktemp("server")
    # A catalog's login must win over the server's. If one is ever missed, no real service is asked.
    env = dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], f"127.0.0.1:{minio.port}")
    env |= dict.fromkeys(["IDENTITY_ENDPOINT", "HTTPS_PROXY"], minio.endpoint)
    env |= {"AZURE_STORAGE_ACCOUNT_KEY": "d3Jvbmc=", "HOME": str(folder)}
    with Server(folder / "data", storage_settings(folder, options=minio.options), env) as running:
        yield running
    assert "panicked" not in running.log_path.read_text()
    assert warehouse_files(running) == set()


@pytest.fixture
def bucket(minio):
    return minio.bucket()


@pytest.fixture
def catalog(db, bucket):
    """It has no storage options but the server's."""
    return use_new_catalog(db, f"s3://{bucket}/w", {})


@pytest.fixture
def duck(minio):
    with duckdb_peer.connect() as connection:
        connection.execute(
            f"CREATE SECRET (TYPE s3, KEY_ID '{minio.access_key}', SECRET '{minio.secret_key}', "
            f"ENDPOINT '127.0.0.1:{minio.port}', REGION '{minio.region}', URL_STYLE 'path', USE_SSL false)"
        )
        yield connection


def key(location):
    return location.split("/", 3)[3]


def make_public(minio, bucket):
    resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    policy = {"Version": "2012-10-17", "Statement": [statement]}
    minio.client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))


def change_rows(db, version=2, mode="merge-on-read"):
    """Makes `t` with every kind of DML, and gives the rows that it must have."""
    modes = ", ".join(f"'write.{kind}.mode' = '{mode}'" for kind in ("delete", "update", "merge"))
    db.execute(
        f"CREATE TABLE t PARTITIONED BY (part) TBLPROPERTIES ('format-version' = '{version}', {modes}) "
        "AS SELECT id, id % 2 AS part, 0 AS n FROM range(3)"
    )
    db.execute("INSERT OVERWRITE t SELECT id, id % 2, 1 FROM range(5)")
    db.execute("INSERT INTO t VALUES (5, 1, 1)")
    db.execute("DELETE FROM t WHERE id = 0")
    db.execute("UPDATE t SET n = 2 WHERE id = 1")
    db.execute(
        "MERGE INTO t USING (VALUES (2), (6)) s (id) ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET n = 3 WHEN NOT MATCHED THEN INSERT VALUES (s.id, 0, 4)"
    )
    return [(1, 1, 2), (2, 0, 3), (3, 1, 1), (4, 0, 1), (5, 1, 1), (6, 0, 4)]


def assert_whole_life(db, warehouse, options, stored_keys, **table):
    use_new_catalog(db, warehouse, options)
    expected = change_rows(db, **table)
    assert rows(db, "SELECT * FROM t ORDER BY id") == expected
    assert all(path.startswith(f"{warehouse}/") for path in column(db, "SELECT file_path FROM t.files"))

    db.execute("CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true'))")
    db.execute("CALL system.expire_snapshots('t', older_than => now(), retain_last => 1)")
    live = set(map(key, column(db, "SELECT file_path FROM t.files")))
    assert len(live) == 2
    assert {name for name in stored_keys() if "/data/" in name} == live
    assert rows(db, "CALL system.remove_orphan_files('t')") == []
    assert rows(db, "SELECT * FROM t ORDER BY id") == expected
    assert rows(db, "CALL system.verify_table('t')") == []

    db.execute("DROP TABLE t PURGE")
    assert stored_keys() == set()


@pytest.mark.parametrize(
    ("scheme", "version", "mode"),
    [("s3", 2, "merge-on-read"), ("s3a", 3, "merge-on-read"), ("s3n", 2, "copy-on-write")],
)
def test_a_tables_life_on_s3(db, minio, bucket, scheme, version, mode):
    warehouse = f"{scheme}://{bucket}/w"
    assert_whole_life(db, warehouse, minio.options, lambda: minio.keys(bucket), version=version, mode=mode)


def test_a_tables_life_on_oss_by_its_s3_protocol(module_server, minio, bucket):
    options = {
        "oss.endpoint": minio.endpoint,
        "oss.region": minio.region,
        "oss.access-key-id": minio.access_key,
        "oss.access-key-secret": minio.secret_key,
        "s3.path-style-access": "true",
    }
    with module_server.connect() as db:
        assert_whole_life(db, f"oss://{bucket}/w", options, lambda: minio.keys(bucket))


def test_a_tables_life_on_gcs_by_its_xml_protocol(db, minio, bucket):
    make_public(minio, bucket)
    options = {"gcs.service.host": minio.endpoint, "gcs.no-auth": "true"}
    assert_whole_life(db, f"gs://{bucket}/w", options, lambda: minio.keys(bucket))


@pytest.mark.parametrize(("scheme", "service", "login"), [("abfss", "dfs", "key"), ("wasbs", "blob", "sas")])
def test_a_tables_life_on_azure(azurite, db, scheme, service, login):
    container, host = azurite.container(), f"{azurite.account}.{service}.core.windows.net"
    logins = {
        "key": {"adls.auth.shared-key.account.key": azurite.key},
        # The token wins over another account's key.
        "sas": {f"adls.sas-token.{host}": azurite.sas_token(container), "adls.account-key": "b3RoZXI="},
    }
    options = {"adls.endpoint": azurite.endpoint} | logins[login]
    assert_whole_life(db, f"{scheme}://{container}@{host}/w", options, lambda: azurite.keys(container))


def test_a_missing_container_is_named(azurite, db):
    options = {"adls.endpoint": azurite.endpoint, "adls.account-key": azurite.key}
    use_new_catalog(db, f"abfss://absent@{azurite.account}.dfs.core.windows.net", options)
    message = refusal(db, "CREATE TABLE t (id INT)", "58P01")
    assert "abfss://absent@" in message and "does not exist" in message


def test_a_public_bucket_is_read_without_keys(db, module_server, minio, bucket, catalog):
    db.execute("CREATE TABLE t AS SELECT 7 AS id")
    make_public(minio, bucket)
    file = metadata_file(db, "t")
    db.execute("DROP TABLE t")
    with module_server.connect() as other:
        use_new_catalog(other, f"s3://{bucket}/w", {"s3.endpoint": minio.endpoint, "s3.anonymous": "true"})
        other.execute(f"CALL system.register_table('t', '{file}')")
        assert rows(other, "SELECT * FROM t") == [(7,)]


def test_a_catalog_and_its_keys_outlast_a_kill(tmp_path, minio, bucket):
    with Server(tmp_path / "data") as first, first.connect() as db:
        catalog = use_new_catalog(db, f"s3://{bucket}", minio.options)
        db.execute("CREATE TABLE t AS SELECT 1 AS id")
    with Server(tmp_path / "data") as second, second.connect() as db:
        db.execute(f"INSERT INTO {catalog}.t VALUES (2)")
        assert column(db, f"SELECT id FROM {catalog}.t ORDER BY id") == [1, 2]


def test_a_rollback_deletes_its_objects(db, minio, bucket, catalog):
    db.execute("CREATE TABLE t (id INT)")
    before = minio.keys(bucket)
    db.execute("BEGIN; INSERT INTO t VALUES (1)")
    assert minio.keys(bucket) > before
    db.execute("ROLLBACK")
    wait_until(lambda: minio.keys(bucket) == before, "the transaction's objects are gone")


def test_orphan_removal_takes_only_old_unused_objects_in_the_tables_folder(db, minio, bucket, catalog):
    db.execute(f"CREATE TABLE t LOCATION 's3://{bucket}/t' AS SELECT 1 AS id")
    last_week = (datetime.now(UTC) - timedelta(days=7)).isoformat()
    backdating = Minio(minio.port).client
    backdating.meta.events.register(
        "before-sign.s3.PutObject",
        lambda request, **_: request.headers.add_header("X-Minio-Source-Mtime", last_week),
    )
    for name in minio.keys(bucket):
        content = minio.client.get_object(Bucket=bucket, Key=name)["Body"].read()
        backdating.put_object(Bucket=bucket, Key=name, Body=content)
    orphans = {"t/data/old.parquet", "t/data/p=a b%2F+é#/old.parquet"}
    for name in [*orphans, "t/data/_hidden", "t2/data/neighbour.parquet"]:
        backdating.put_object(Bucket=bucket, Key=name, Body=b"x")
    minio.client.put_object(Bucket=bucket, Key="t/data/young.parquet", Body=b"x")
    before = minio.keys(bucket)

    assert set(map(key, column(db, "CALL system.remove_orphan_files('t')"))) == orphans
    assert minio.keys(bucket) == before - orphans
    assert rows(db, "SELECT * FROM t") == [(1,)]


def test_two_spellings_of_one_folder_overlap(db, bucket, catalog):
    db.execute(f"CREATE TABLE t (id INT) LOCATION 's3://{bucket}/t'")
    refusal(db, f"CREATE TABLE u (id INT) LOCATION 's3a://{bucket}/t/u'", "55006")


def test_one_bucket_name_on_two_servers_is_two_buckets(db, minio, bucket, tmp_path):
    with running_minio(tmp_path) as other:
        other.client.create_bucket(Bucket=bucket)
        names = []
        for n, store in enumerate([minio, other]):
            names.append(use_new_catalog(db, f"s3://{bucket}/{n}", store.options))
            db.execute(f"CREATE TABLE t AS SELECT {n} AS id")
        assert rows(db, f"SELECT * FROM {names[0]}.t a, {names[1]}.t b") == [(0, 1)]
        assert [{name[0] for name in store.keys(bucket)} for store in (minio, other)] == [{"0"}, {"1"}]


@pytest.mark.parametrize("version", [2, 3])
def test_duckdb_and_pyiceberg_read_what_tarn_wrote(db, minio, catalog, duck, version):
    expected = change_rows(db, version)
    file = metadata_file(db, "t")
    assert duck.execute(f"FROM iceberg_scan('{file}') ORDER BY id").fetchall() == expected
    scanned = StaticTable.from_metadata(file, minio.options).scan().to_arrow()
    assert sorted(tuple(row.values()) for row in scanned.to_pylist()) == expected


def test_tarn_reads_what_duckdb_wrote(server, db, catalog, duck):
    options = f"TYPE iceberg, ENDPOINT '{server.http_url}{BASE_PATH}', AUTHORIZATION_TYPE 'none'"
    duck.execute(f"ATTACH '{catalog}' AS tarn ({options}, ACCESS_DELEGATION_MODE 'none')")
    duck.execute("CREATE TABLE tarn.public.t AS SELECT range AS id FROM range(4)")
    duck.execute("DELETE FROM tarn.public.t WHERE id = 2")
    assert column(db, "SELECT id FROM t ORDER BY id") == [0, 1, 3]
    assert rows(db, "CALL system.verify_table('t')") == []


def test_odd_partition_values_pass_between_pyiceberg_tarn_and_duckdb(db, minio, bucket, catalog, duck):
    data = pa.table({"id": range(len(ODD_VALUES)), "part": ODD_VALUES})
    with SqlCatalog("peer", uri="sqlite:///:memory:", warehouse=f"s3://{bucket}/py", **minio.options) as peer:
        peer.create_namespace("ns")
        table = peer.create_table("ns.t", data.schema)
        table.update_spec().add_identity("part").commit()
        table.append(data)
    assert column(db, f"SELECT part FROM iceberg_scan('{table.location()}') ORDER BY id") == ODD_VALUES

    db.execute(f"CALL system.register_table('t', '{table.metadata_location}')")
    db.execute("INSERT INTO t SELECT id + 100, part FROM t")
    file = metadata_file(db, "t")
    assert set(map(key, column(db, "SELECT file_path FROM t.files"))) <= minio.keys(bucket)
    assert column(db, "SELECT part FROM t ORDER BY id") == ODD_VALUES * 2
    scanned = StaticTable.from_metadata(file, minio.options).scan().to_arrow()
    assert scanned.sort_by("id")["part"].to_pylist() == ODD_VALUES * 2
    assert column(duck, f"SELECT part FROM iceberg_scan('{file}') ORDER BY id") == ODD_VALUES * 2

    db.execute("DROP TABLE t PURGE")
    assert {name for name in minio.keys(bucket) if name.endswith(".parquet")} == set()


def test_iceberg_scan_takes_a_metadata_file_or_a_folder(db, bucket, catalog):
    db.execute(f"CREATE TABLE t LOCATION 's3://{bucket}/t' AS SELECT 1 AS id")
    first = metadata_file(db, "t")
    db.execute("INSERT INTO t VALUES (2)")
    for path, ids in {first: [1], f"s3://{bucket}/t": [1, 2], f"s3a://{bucket}/t/": [1, 2]}.items():
        assert column(db, f"SELECT id FROM iceberg_scan('{path}') ORDER BY id") == ids, path
    assert "absent" in refusal(db, f"SELECT * FROM iceberg_scan('s3://{bucket}/absent')", "58P01")


def put_parquet(minio, bucket, name, ids):
    content = io.BytesIO()
    pq.write_table(pa.table({"id": ids}), content)
    minio.client.put_object(Bucket=bucket, Key=name, Body=content.getvalue())


def test_read_parquet_takes_an_object_a_glob_or_a_folder(db, minio, bucket):
    for n, name in enumerate(["in/a1", "in/a2", "in/b [é] 50%", "in/deep/a3", "in2/a4"]):
        put_parquet(minio, bucket, f"{name}.parquet", [n])
    minio.client.put_object(Bucket=bucket, Key="in/_SUCCESS", Body=b"")
    for pattern, ids in {
        "in/a1.parquet": [0],
        "in/b [é] 50%.parquet": [2],
        "in/a?.parquet": [0, 1],
        "in/*.parquet": [0, 1, 2],
        "in/**/a*.parquet": [0, 1, 3],
        "in*/a[14].parquet": [0, 4],
        "in": [0, 1, 2, 3],
        "in/": [0, 1, 2, 3],
        "": [0, 1, 2, 3, 4],
    }.items():
        assert column(db, f"SELECT id FROM read_parquet('s3://{bucket}/{pattern}') ORDER BY 1") == ids, (
            pattern
        )
    assert "*.nothing" in refusal(db, f"SELECT * FROM read_parquet('s3://{bucket}/*.nothing')", "58P01")


def test_folder_markers_are_not_files(db, minio, bucket, catalog):
    put_parquet(minio, bucket, "in/a.parquet", [1])
    for marker in ("in/", "in/empty/", "in/old_$folder$"):
        minio.client.put_object(Bucket=bucket, Key=marker, Body=b"")
    assert column(db, f"SELECT id FROM read_parquet('s3://{bucket}/in/*')") == [1]
    db.execute("CREATE TABLE t (id BIGINT)")
    db.execute(f"CALL system.add_files('t', '`parquet`.`s3://{bucket}/in`')")
    assert column(db, "SELECT id FROM t") == [1]


def test_read_parquet_sees_an_object_that_was_replaced(db, minio, bucket):
    for ids in ([1], [2], [3, 4, 5]):
        put_parquet(minio, bucket, "a.parquet", ids)
        assert column(db, f"SELECT id FROM read_parquet('s3://{bucket}/a.parquet')") == ids


def test_the_path_map_leads_from_any_store_to_any_other(db, minio, bucket, catalog, tmp_path):
    local, copy = tmp_path / "local", minio.bucket()
    db.execute(f"CREATE TABLE on_disk LOCATION '{local}/t' AS SELECT 1 AS id")
    for path in list(local.rglob("*.*")):
        minio.client.put_object(Bucket=copy, Key=f"up/{path.relative_to(local)}", Body=path.read_bytes())
        path.unlink()
    db.execute(f"CREATE TABLE on_s3 LOCATION 's3://{bucket}/t' AS SELECT 2 AS id")
    for name in minio.keys(bucket):
        (tmp_path / "down" / name).parent.mkdir(parents=True, exist_ok=True)
        minio.client.download_file(bucket, name, tmp_path / "down" / name)
        minio.client.delete_object(Bucket=bucket, Key=name)

    path_map = {f"file://{local}/": f"s3://{copy}/up/", f"s3://{bucket}/": f"{tmp_path}/down/"}
    settings = storage_settings(tmp_path, options=minio.options, path_map=path_map)
    with Server(tmp_path / "data", settings) as mapped, mapped.connect() as session:
        for name, folder, value in [("on_disk", f"s3://{copy}/up/t", 1), ("on_s3", tmp_path / "down/t", 2)]:
            assert scalar(session, f"SELECT id FROM iceberg_scan('{folder}')") == value
            session.execute(f"CALL system.register_table('{name}', '{metadata_file(db, name)}')")
            session.execute(f"INSERT INTO {name} VALUES (10)")
            assert scalar(session, f"SELECT sum(id) FROM iceberg_scan('{folder}')") == value + 10
    assert (list(local.rglob("*.*")), minio.keys(bucket)) == ([], set())
