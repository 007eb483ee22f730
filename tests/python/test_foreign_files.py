"""Files from writers that know nothing of Iceberg, and what Tarn writes when a table asks for a format."""

import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from foreign_files import table_of
from pyarrow import orc
from pyiceberg.table import StaticTable
from server_probes import column, local_path, refusal, rows
from table_editor import TableEditor
from tarn_server import metadata_file

# In nanoseconds, as Arrow reads INT96 unless told otherwise, the first and the last overflow.
MOMENTS = [
    datetime(1, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(2024, 2, 29, 13, 30, 0, 123456),
    datetime(9999, 12, 31, 23, 59, 59, 999999),
]


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


def mapped(field_id, *names, fields=()):
    return {"field-id": field_id, "names": names, "fields": list(fields)}


def name_mapping(*fields):
    return f", 'schema.name-mapping.default' = '{json.dumps(fields)}'"


def write_plain_orc(path, records):
    kinds = {
        "unmapped": pa.string(),
        "tags": pa.list_(pa.struct([("n", pa.int16())])),
        "old_name": pa.string(),
        "id": pa.int8(),
        "price": pa.decimal128(5, 2),
        "day": pa.date32(),
    }
    orc.write_table(pa.Table.from_pylist(records, pa.schema(kinds)), path)


def write_plain_avro(path, records):
    tag = {"type": "record", "name": "tag", "fields": [{"name": "n", "type": "int"}]}
    kinds = {
        "unmapped": "string",
        "tags": ["null", {"type": "array", "items": tag}],
        "old_name": ["string", "null"],
        "id": "int",
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
        "day": {"type": "int", "logicalType": "date"},
    }
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, records)


@pytest.mark.parametrize(("suffix", "write"), [("orc", write_plain_orc), ("avro", write_plain_avro)])
def test_a_file_without_field_ids_is_read_by_the_name_mapping(db, tmp_path, suffix, write):
    common = {"unmapped": "x", "price": Decimal("-1.28"), "day": date(1969, 12, 31)}
    records = [{"id": 1, "old_name": "a", "tags": [{"n": 7}]}, {"id": 2, "old_name": None, "tags": None}]
    write(tmp_path / f"plain.{suffix}", [record | common for record in records])
    mapping = name_mapping(
        mapped(1, "id"),
        mapped(2, "name", "old_name"),
        mapped(3, "price"),
        mapped(4, "day"),
        mapped(6, "tags", fields=[mapped(7, "element", fields=[mapped(8, "n")])]),
    )
    columns = "name STRING, price DECIMAL(20, 2), day DATE, unmapped STRING, tags ARRAY<STRUCT<m: BIGINT>>"
    table_of(db, columns, tmp_path / f"plain.{suffix}", 2, mapping)
    db.execute("ALTER TABLE t ADD COLUMN added INT DEFAULT 5")
    assert rows(db, "SELECT id, name, price, day, unmapped, tags[1].m, added FROM t ORDER BY id") == [
        (1, "a", common["price"], common["day"], None, 7, 5),
        (2, None, common["price"], common["day"], None, None, 5),
    ]


def test_arrows_orc_is_refused_if_it_has_fractions_of_a_second_before_1970(db, tmp_path):
    """Unlike Java, it stores them as negative numbers, which the ORC library would misread."""

    def table_with(name, moments):
        orc.write_table(pa.table({"id": range(len(moments)), "t": moments}), tmp_path / name)
        mapping = name_mapping(mapped(1, "id"), mapped(2, "t"))
        table_of(db, "t TIMESTAMP", tmp_path / name, len(moments), mapping)

    moments = [datetime(1900, 1, 1), datetime(1969, 12, 31, 23, 59, 59), datetime(1970, 1, 1, 0, 0, 0, 1)]
    table_with("whole.orc", moments)
    assert column(db, "SELECT t FROM t ORDER BY id") == moments
    table_with("fraction.orc", [datetime(1969, 12, 31, 23, 59, 58, 999999)])
    assert "fraction.orc" in refusal(db, "SELECT t FROM t", "XX001")


@pytest.mark.parametrize("zone", [None, UTC], ids=["timestamp", "timestamptz"])
def test_int96_is_read_at_any_depth_and_in_any_year(db, tmp_path, zone):
    moment, kind = pa.timestamp("us"), "TIMESTAMPTZ" if zone else "TIMESTAMP"
    data = {
        "id": pa.array(range(len(MOMENTS)), pa.int32()),
        "at": pa.array(MOMENTS, moment),
        "s": pa.array([{"at": at} for at in MOMENTS], pa.struct([("at", moment)])),
        "l": pa.array([[None, at] for at in MOMENTS], pa.list_(moment)),
        "m": pa.array([[("k", at)] for at in MOMENTS], pa.map_(pa.string(), moment)),
    }
    file = tmp_path / "old.parquet"
    pq.write_table(pa.table(data), file, use_deprecated_int96_timestamps=True, store_schema=False)
    assert pq.ParquetFile(file).schema.column(1).physical_type == "INT96"
    db.execute(f"""CREATE OR REPLACE TABLE old_{kind} (id INT, "at" {kind}, s STRUCT<"at": {kind}>,
                   l ARRAY<{kind}>, m MAP<STRING, {kind}>)""")
    db.execute(f"CALL system.add_files('old_{kind}', '`parquet`.`{tmp_path}`')")

    select = f"""SELECT "at", s."at", l[2], m['k'] FROM old_{kind}"""
    expected = [(at.replace(tzinfo=zone),) * 4 for at in MOMENTS]
    assert rows(db, f"{select} ORDER BY id") == expected
    assert rows(db, f"""{select} WHERE "at" > '9000-01-01'""") == expected[3:]
    assert rows(db, f"""{select} WHERE s."at" < '1970-01-01' ORDER BY id""") == expected[:2]
    assert rows(db, f"CALL system.verify_table('old_{kind}')") == []


def test_read_parquet_reads_int96_in_any_year(db, tmp_path):
    file = tmp_path / "old.parquet"
    pq.write_table(pa.table({"t": MOMENTS}), file, use_deprecated_int96_timestamps=True, store_schema=False)
    found = column(db, f"SELECT t FROM read_parquet('{file}') ORDER BY t")
    assert [moment.replace(tzinfo=None) for moment in found] == MOMENTS


@pytest.mark.parametrize("int96", [False, True], ids=["int64", "int96"])
def test_another_writers_nanoseconds_are_kept(db, tmp_path, int96):
    nanos, file = [-1, 0, 1510871468000001001], tmp_path / "nanos.parquet"
    kinds = {"id": pa.int32(), "wall": pa.timestamp("ns"), "instant": pa.timestamp("ns", "UTC")}
    fields = [
        pa.field(name, kind, metadata={"PARQUET:field_id": str(at)})
        for at, (name, kind) in enumerate(kinds.items(), 1)
    ]
    data = pa.table([[0, 1, 2], nanos, nanos], pa.schema(fields))
    pq.write_table(data, file, use_deprecated_int96_timestamps=int96, store_schema=False)
    table_of(db, "wall TIMESTAMP_NS, instant TIMESTAMPTZ_NS", file, 3)
    assert rows(db, "SELECT wall::bigint, instant::bigint FROM t ORDER BY id") == [(n, n) for n in nanos]
    assert column(db, "SELECT id FROM t WHERE wall > TIMESTAMP '2017-11-16 22:31:08.000001'") == [2]
    assert column(db, "SELECT id FROM t WHERE instant < '1970-01-01'") == [0]


def test_a_write_to_an_orc_table_adds_parquet_and_says_so(db):
    notices = []
    db.execute("CREATE TABLE asks_for_orc (id INT) TBLPROPERTIES ('write.format.default' = 'orc')")
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary.lower()))
    for statement in [
        "INSERT INTO asks_for_orc VALUES (1), (2), (3)",
        "UPDATE asks_for_orc SET id = 4 WHERE id = 1",
        "CALL system.rewrite_data_files(table => 'asks_for_orc', options => map('rewrite-all', 'true'))",
    ]:
        db.execute(statement)
        assert len(notices) == 1, statement
        assert "parquet" in notices[0]
        assert "orc" in notices.pop().replace("asks_for_orc", "")
    assert column(db, "SELECT id FROM asks_for_orc ORDER BY id") == [2, 3, 4]
    assert column(db, "SELECT DISTINCT file_format FROM asks_for_orc.all_files") == ["PARQUET"]
    assert notices == []


def test_avro_files_roll_over_at_the_target_size_and_duckdb_reads_them(db, duck):
    db.execute("""CREATE TABLE rolled TBLPROPERTIES ('write.format.default' = 'avro',
                  'write.avro.compression-codec' = 'uncompressed', 'write.target-file-size-bytes' = '200000')
                  AS SELECT id, repeat('x', 40) AS pad FROM range(20000)""")
    files = rows(db, "SELECT file_path, file_size_in_bytes, record_count FROM rolled.files")
    assert len(files) > 1
    for path, size, count in files:
        assert local_path(path).stat().st_size == size
        assert duck.execute(f"SELECT count(*) FROM read_avro('{local_path(path)}')").fetchall() == [(count,)]
    assert sum(count for *_, count in files) == 20000


@pytest.mark.parametrize(
    "key", ["write.format.default", "write.avro.compression-codec", "write.metadata.compression-codec"]
)
def test_an_unknown_format_or_codec_is_refused(db, key):
    assert key in refusal(
        db, f"CREATE OR REPLACE TABLE bad (id INT) TBLPROPERTIES ('{key}' = 'csv')", "22023"
    )


def test_gzipped_metadata_is_written_while_the_property_asks_for_it(db, duck):
    db.execute("CREATE TABLE packed (id INT) TBLPROPERTIES ('write.metadata.compression-codec' = 'gzip')")
    db.execute("INSERT INTO packed VALUES (1)")
    file = local_path(metadata_file(db, "packed"))
    assert file.name.endswith(".gz.metadata.json")
    assert len(json.loads(gzip.decompress(file.read_bytes()))["snapshots"]) == 1
    assert StaticTable.from_metadata(str(file)).scan().to_arrow()["id"].to_pylist() == [1]
    assert duck.execute(f"FROM iceberg_scan('{file}', metadata_compression_codec = 'gzip')").fetchall() == [
        (1,)
    ]
    assert rows(db, f"SELECT * FROM iceberg_scan('{file.parents[1]}')") == [(1,)]

    db.execute("ALTER TABLE packed UNSET TBLPROPERTIES ('write.metadata.compression-codec')")
    plain = local_path(metadata_file(db, "packed"))
    assert plain.name.startswith("00002-")
    assert json.loads(plain.read_text())["metadata-log"][-1]["metadata-file"].endswith(file.name)


def test_uuid_summaries_in_javas_order_hide_no_row(db):
    keys = [f"{first}0000000-0000-0000-0000-000000000001" for first in "1f"]
    db.execute("CREATE TABLE signed (id INT, u UUID) PARTITIONED BY (u)")
    db.execute(f"INSERT INTO signed VALUES (0, '{keys[0]}'), (1, '{keys[1]}')")
    editor = TableEditor(db, "signed")
    summary = editor.manifests[0].listed["partitions"][0]
    summary["lower_bound"], summary["upper_bound"] = summary["upper_bound"], summary["lower_bound"]
    editor.save()
    assert [column(db, f"SELECT id FROM signed WHERE u = '{key}'") for key in keys] == [[0], [1]]


def test_a_commit_fills_in_a_missing_partition_summary(db):
    db.execute("CREATE TABLE bare (k INT) PARTITIONED BY (k)")
    db.execute("INSERT INTO bare VALUES (1)")
    editor = TableEditor(db, "bare")
    editor.manifests[0].listed["partitions"] = None
    editor.save()
    db.execute("INSERT INTO bare VALUES (2)")
    assert [len(m.listed["partitions"]) for m in TableEditor(db, "bare").manifests] == [1, 1]


def test_an_unknown_transform_is_ignored_by_reads(db):
    db.execute("CREATE TABLE odd (id INT) PARTITIONED BY (bucket(4, id))")
    db.execute("INSERT INTO odd VALUES (1), (2)")
    editor = TableEditor(db, "odd")
    editor.metadata["partition-specs"][0]["fields"][0]["transform"] = "zorder"
    editor.save()
    assert column(db, "SELECT id FROM odd WHERE id = 2") == [2]
    refusal(db, "INSERT INTO odd VALUES (3)", "0A000")


def test_a_manifest_that_is_listed_again_inherits_the_new_sequence_number(db):
    """Java keeps its manifests when it tries a commit again, and the first try may have been read."""
    db.execute("CREATE TABLE again AS SELECT 1 AS id")
    assert column(db, "SELECT sequence_number FROM again.entries") == [1]
    editor = TableEditor(db, "again")
    editor.manifest_list.records[0].update(sequence_number=2, min_sequence_number=2)
    listed, file = editor.new_path(".avro"), editor.new_path(".metadata.json")
    editor.manifest_list.write(listed)
    editor.snapshot.update({"manifest-list": listed.as_uri(), "sequence-number": 2})
    file.write_text(json.dumps(editor.metadata | {"last-sequence-number": 2}))
    db.execute("DROP TABLE again")
    db.execute(f"CALL system.register_table('again', '{file}')")
    assert column(db, "SELECT sequence_number FROM again.entries") == [2]
