"""Tables and files that are reached by path, and files that are missing or damaged."""

import shutil

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from server_probes import column, local_path, refusal, rows, scalar
from tarn_command import tarn
from tarn_server import Server, metadata_file


def test_a_dropped_table_can_be_registered_again_and_written(db):
    db.execute("CREATE TABLE t AS SELECT id FROM range(3)")
    snapshot, file = scalar(db, "SELECT snapshot_id FROM t.snapshots"), metadata_file(db, "t")
    register = f"CALL system.register_table(table => 'public.back', metadata_file => '{file}')"
    refusal(db, register, "55006")
    db.execute("DROP TABLE t")
    assert rows(db, register) == [(snapshot, 3, 1)]
    db.execute("INSERT INTO back VALUES (3)")
    assert column(db, "SELECT id FROM back ORDER BY id") == [0, 1, 2, 3]
    refusal(db, register, "42P07")


def test_iceberg_scan_reads_one_metadata_file_or_a_folders_latest(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    first = metadata_file(db, "t")
    db.execute("INSERT INTO t VALUES (2)")
    folder = local_path(first).parents[1]
    for path, ids in {first: [1], local_path(first): [1], folder: [1, 2], f"{folder}/": [1, 2]}.items():
        assert column(db, f"SELECT id FROM iceberg_scan('{path}') ORDER BY id") == ids
    db.execute("INSERT INTO t VALUES (3)")
    assert scalar(db, f"SELECT count(*) FROM iceberg_scan('{folder}')") == 3


def test_iceberg_scan_takes_the_highest_version_while_the_hint_is_being_rewritten(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    db.execute("INSERT INTO t VALUES (2)")
    folder = local_path(metadata_file(db, "t")).parent
    for hint, ids in {"0\n": [1], "": [1, 2]}.items():
        (folder / "version-hint.text").write_text(hint)
        assert column(db, f"SELECT id FROM iceberg_scan('{folder.parent}') ORDER BY id") == ids


def test_a_moved_table_is_read_through_the_path_map(tmp_path):
    create = f"CREATE TABLE t LOCATION '{tmp_path}/old/t' AS SELECT id FROM range(4)"
    assert tarn(tmp_path, "sql", "-c", create)[0] == 0
    shutil.move(tmp_path / "old", tmp_path / "new")
    (tmp_path / "tarn.toml").write_text(f'[storage.path_map]\n"file://{tmp_path}/old/" = "{tmp_path}/new/"')
    select = ("sql", "--format", "csv", "-c", "SELECT sum(id) AS n FROM iceberg_scan('new/t')")
    status, _, error = tarn(tmp_path, *select)
    assert status == 1 and f"{tmp_path}/old/t" in error
    assert tarn(tmp_path, *select, "--config", "tarn.toml") == (0, "n\n6\n", "")


def test_read_parquet_takes_a_file_a_glob_or_a_folder(db, tmp_path):
    home = tmp_path / "my files"
    (home / "deep").mkdir(parents=True)
    for n, name in enumerate(["a1", "a2", "b [é] 50%", "deep/a3"]):
        pq.write_table(pa.table({"Id": [n]}), home / f"{name}.parquet")
    (home / "_SUCCESS").touch()
    for pattern, ids in {
        "a1.parquet": [0],
        "b [é] 50%.parquet": [2],
        "a?.parquet": [0, 1],
        "*.parquet": [0, 1, 2],
        "**/a*.parquet": [0, 1, 3],
        "": [0, 1, 2, 3],
    }.items():
        assert column(db, f"SELECT id FROM read_parquet('{home}/{pattern}') ORDER BY id") == ids, pattern
    db.execute(f"CREATE TABLE t AS SELECT * FROM read_parquet('{home}/*.parquet')")
    assert scalar(db, "SELECT sum(id) FROM t") == 3


def test_read_parquet_sees_a_file_that_was_rewritten(db, tmp_path):
    for ids in ([1], [2], [3, 4, 5]):
        pq.write_table(pa.table({"id": ids}), tmp_path / "a.parquet")
        assert column(db, f"SELECT id FROM read_parquet('{tmp_path}/a.parquet')") == ids


@pytest.mark.parametrize("function", ["read_parquet", "iceberg_scan"])
def test_a_path_with_nothing_to_read_is_named(db, tmp_path, function):
    (tmp_path / "empty").mkdir()
    for name in ("absent.metadata.json", "empty", "*.nothing"):
        assert name in refusal(db, f"SELECT * FROM {function}('{tmp_path}/{name}')", "58P01")
    (tmp_path / "junk.metadata.json").write_text("neither Parquet nor JSON")
    assert "junk" in refusal(db, f"SELECT * FROM {function}('{tmp_path}/junk.metadata.json')", "XX001")


@pytest.fixture(scope="module")
def sound_tables(tmp_path_factory):
    """A data folder with no server on it, and a file of each kind with the table that needs it."""
    data = tmp_path_factory.mktemp("damage") / "data"
    with Server(data) as server, server.connect() as db:
        for version in (2, 3):
            db.execute(
                f"CREATE TABLE v{version} PARTITIONED BY (part) "
                f"TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = 'merge-on-read') "
                "AS SELECT id, id % 2 AS part FROM range(100)"
            )
            db.execute(f"DELETE FROM v{version} WHERE id = 7")
        metadata = local_path(metadata_file(db, "v2"))
        files = {
            "data": ("v2", scalar(db, "SELECT min(file_path) FROM v2.files WHERE content = 0")),
            "position_deletes": ("v2", scalar(db, "SELECT file_path FROM v2.files WHERE content = 1")),
            "deletion_vector": ("v3", scalar(db, "SELECT file_path FROM v3.files WHERE content = 1")),
            "manifest": ("v2", str(min(metadata.parent.glob("*-m.avro")))),
            "manifest_list": ("v2", scalar(db, "SELECT manifest_list FROM v2.snapshots WHERE parent_id > 0")),
            "metadata": ("v2", str(metadata)),
        }
    return data, files


def without_last_block(content):
    """An Avro file ends each block, and its header, with one marker, so this is still valid Avro."""
    marker = content[-16:]
    return content[: content.rfind(marker, 0, -16) + 16] if content.startswith(b"Obj") else content[:12]


@pytest.mark.parametrize(
    "kind", ["data", "position_deletes", "deletion_vector", "manifest", "manifest_list", "metadata"]
)
def test_a_missing_or_truncated_file_is_an_error_that_names_it(sound_tables, kind):
    data, files = sound_tables
    table, path = files[kind][0], local_path(files[kind][1])
    content, select = path.read_bytes(), f"SELECT sum(id) FROM {table}"
    # The server has cached nothing yet, and must not cache a failure.
    with Server(data) as server, server.connect() as db:
        try:
            path.unlink()
            assert path.name in refusal(db, select, "58P01")
            for damaged in (b"", content[:20], without_last_block(content)):
                path.write_bytes(damaged)
                with pytest.raises(psycopg.Error, match=path.name) as caught:
                    db.execute(select)
                assert caught.value.sqlstate in ("XX001", "58030"), caught.value
        finally:
            path.write_bytes(content)
        assert scalar(db, select) == sum(range(100)) - 7


def test_a_table_whose_files_are_gone_can_still_be_dropped(tmp_path):
    assert tarn(tmp_path, "sql", "-c", f"CREATE TABLE t LOCATION '{tmp_path}/t' AS SELECT 1 AS id")[0] == 0
    shutil.rmtree(tmp_path / "t")
    assert tarn(tmp_path, "sql", "-c", "DROP TABLE t") == (0, "DROP TABLE\n", "")
