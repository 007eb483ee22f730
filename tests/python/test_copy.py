"""COPY, from and to clients and files."""

import csv
import gzip
import io
import json
import os
import random
import shutil
import struct
import subprocess
from datetime import date, datetime
from decimal import Decimal

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from postgres_wire import Wire
from server_probes import PATIENCE_SECONDS, column, refusal, rows, scalar, wait_until, warehouse_files
from tarn_command import tarn
from test_cli_shell import CTRL_C, PROMPT, shell
from typed_values import SAMPLES

PEOPLE = "id INT, name STRING"
needs_psql = pytest.mark.skipif(not shutil.which("psql"), reason="psql is not on PATH")


@pytest.fixture
def db(module_server):
    with module_server.connect() as connection:
        yield connection


@pytest.fixture
def notices(db):
    heard = []
    db.add_notice_handler(lambda notice: heard.append(notice.message_primary))
    return heard


def create(db, columns, rest=""):
    db.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({columns}) {rest}")


def loaded(db):
    return rows(db, "SELECT * FROM t ORDER BY 1")


def copy_in(db, data, options="", target="t"):
    """Gives the number of rows that the server reports."""
    with db.cursor() as cursor:
        with cursor.copy(f"COPY {target} FROM STDIN {options}") as copy:
            copy.write(data)
        return cursor.rowcount


def copy_out(db, source, options=""):
    with db.cursor().copy(f"COPY {source} TO STDOUT {options}") as copy:
        return b"".join(copy)


def refused_copy(db, data, options, sqlstate):
    with pytest.raises(psycopg.Error) as caught:
        copy_in(db, data, options)
    assert caught.value.sqlstate == sqlstate, caught.value
    assert loaded(db) == []
    return str(caught.value)


def psql(server, script):
    command = ["psql", server.pg_url, "--no-psqlrc", "-At"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    return subprocess.run(
        command, input=script, capture_output=True, text=True, env=env, timeout=PATIENCE_SECONDS
    )


FRAGMENTS = [*",;|\t\n\r\"'\\ {}", "\r\n", '""', r"\N", r"\.", r"\x41", "NULL", "é", "😀", "\b\f\v", "a"]
# Each column's type in Tarn, its type on the wire, and its values. Strings are drawn at random.
AWKWARD = {
    "b": ("BOOLEAN", "bool", SAMPLES["boolean"].values),
    "i": ("INT", "int4", [-(2**31), *SAMPLES["int"].values]),
    "l": ("BIGINT", "int8", [-(2**63), *SAMPLES["long"].values]),
    "f": ("FLOAT", "float4", [-1.5, 0.25, 1024.5, float("inf")]),
    "d": ("DOUBLE", "float8", [5e-324, 1.7976931348623157e308, 0.1 + 0.2, float("-inf"), float("nan")]),
    "n": ("DECIMAL(38, 2)", "numeric", [Decimal("9" * 36 + ".99"), *SAMPLES["decimal38"].values]),
    "day": ("DATE", "date", [date(1, 1, 1), *SAMPLES["date"].values]),
    "clock": ("TIME", "time", SAMPLES["time"].values),
    "moment": ("TIMESTAMP", "timestamp", SAMPLES["timestamp"].values),
    "zoned": ("TIMESTAMPTZ", "timestamptz", SAMPLES["timestamptz"].values),
    "u": ("UUID", "uuid", SAMPLES["uuid"].values),
    "fixed": ("FIXED(3)", "bytea", SAMPLES["fixed"].values),
    "bytes": ("BINARY", "bytea", [rb"\x41", *SAMPLES["binary"].values]),
    "numbers": ("ARRAY<INT>", "int4[]", [[], [None], [1, None, -3]]),
    "words": ("ARRAY<STRING>", "text[]", [[], [""], [None, "NULL"], FRAGMENTS]),
    "s": ("STRING", "text", None),
}
AWKWARD_COLUMNS = "id INT, " + ", ".join(f"{name} {kind}" for name, (kind, _, _) in AWKWARD.items())
WIRE_TYPES = ["int4", *(wire for _, wire, _ in AWKWARD.values())]


def awkward_rows():
    chance = random.Random(int(os.environ.get("TEST_TARN_SEED", 1)))

    def value(choices):
        if chance.random() < 0.15:
            return None
        return (
            chance.choice(choices) if choices else "".join(chance.choices(FRAGMENTS, k=chance.randrange(4)))
        )

    return [(at, *(value(choices) for _, _, choices in AWKWARD.values())) for at in range(150)]


def comparable(table):
    return [
        ["NaN" if isinstance(value, float) and value != value else value for value in row] for row in table
    ]


def write_rows(db, table, options):
    with db.cursor().copy(f"COPY t FROM STDIN {options}") as copy:
        copy.set_types(WIRE_TYPES)
        for row in table:
            copy.write_row(row)


@pytest.fixture(scope="module")
def awkward(module_server):
    """The rows of the table `awkward`."""
    with module_server.connect() as db:
        create(db, AWKWARD_COLUMNS)
        write_rows(db, awkward_rows(), "(FORMAT binary)")
        db.execute("ALTER TABLE t RENAME TO awkward")
    return comparable(awkward_rows())


@pytest.mark.parametrize("options", ["", "(FORMAT binary)"])
def test_psycopg_writes_and_reads_rows_of_every_type(db, options):
    create(db, AWKWARD_COLUMNS)
    write_rows(db, awkward_rows(), options)
    assert comparable(loaded(db)) == comparable(awkward_rows())
    with db.cursor().copy(f"COPY (SELECT * FROM t ORDER BY id) TO STDOUT {options}") as copy:
        copy.set_types(WIRE_TYPES)
        assert comparable(copy.rows()) == comparable(awkward_rows())


@pytest.mark.parametrize(
    "options",
    [
        "(DELIMITER '|', NULL '(none)', HEADER)",
        "(FORMAT csv)",
        "(FORMAT csv, HEADER, DELIMITER ';', QUOTE '''', ESCAPE '\\', NULL 'NULL')",
        "(FORMAT json)",
        "(FORMAT binary)",
    ],
)
def test_awkward_values_survive_a_round_trip_through_the_client(db, awkward, options):
    create(db, AWKWARD_COLUMNS)
    assert copy_in(db, copy_out(db, "awkward", options), options) == len(awkward)
    assert comparable(loaded(db)) == awkward


@pytest.mark.parametrize("name", ["a.txt.bz2", "a.csv", "a.tsv.gz", "a.csv.xz", "a.jsonl.zst", "a.parquet"])
def test_awkward_values_survive_a_round_trip_through_a_file(db, awkward, tmp_path, name):
    create(db, AWKWARD_COLUMNS)
    assert db.execute(f"COPY awkward TO '{tmp_path / name}'").rowcount == len(awkward)
    assert db.execute(f"COPY t FROM '{tmp_path / name}'").rowcount == len(awkward)
    assert comparable(loaded(db)) == awkward


@pytest.mark.parametrize("form", ["text", "csv", "json", "binary"])
def test_structs_maps_and_variants_survive_a_round_trip(db, form):
    columns = "id INT, s STRUCT<a: INT, b: ARRAY<STRING>>, m MAP<INT, DATE>, l ARRAY<ARRAY<INT>>, v VARIANT"
    create(db, columns, "WITH ('format-version' = '3')")
    expected = [
        (1, {"a": None, "b": ['"\\\n', None]}, {"7": "2024-02-29"}, [[1], [], None], {"k": [1, "two"]}),
        (2, None, {}, [], "12"),
        (3, None, None, None, None),
    ]
    copy_in(
        db,
        "".join(json.dumps(dict(zip(["id", *"smlv"], row, strict=True))) for row in expected),
        "(FORMAT json)",
    )
    copy_in(db, copy_out(db, "t", f"(FORMAT {form})"), f"(FORMAT {form})")
    assert loaded(db) == [row for row in expected for _ in range(2)]


def test_pythons_csv_module_and_tarn_read_each_other(db):
    table = [[str(at), f"{fragment}x{fragment}"] for at, fragment in enumerate(FRAGMENTS)]
    written = io.StringIO()
    csv.writer(written).writerows(table)
    create(db, PEOPLE)
    copy_in(db, written.getvalue(), "CSV")
    assert loaded(db) == [(int(at), name) for at, name in table]
    printed = copy_out(db, "(SELECT * FROM t ORDER BY id)", "CSV").decode()
    assert list(csv.reader(io.StringIO(printed, newline=""))) == table


@pytest.mark.parametrize(
    "options, printed",
    [
        ("", '\\N\t\ta,"b"\\t\\\\\tt\n'),
        ("(FORMAT csv, HEADER)", 'n,e,s,b\n,"","a,""b""\t\\",t\n'),
        ("WITH DELIMITER AS '|' NULL AS '-' CSV FORCE QUOTE *", '-|""|"a,""b""\t\\"|"t"\n'),
    ],
)
def test_rows_print_as_postgres_prints_them(db, options, printed):
    query = """(SELECT NULL AS n, '' AS e, 'a,"b"' || chr(9) || chr(92) AS s, true AS b)"""
    assert copy_out(db, query, options).decode() == printed


def test_the_text_format_reads_postgres_escapes(db):
    create(db, PEOPLE)
    copy_in(db, b"1\t\\101\\x42\\q\\303\\251\n2\ta\\\nb\n3\t\\\\N\n4\t\\N\n5\t\n\\.\n")
    assert loaded(db) == [(1, "ABqé"), (2, "a\nb"), (3, "\\N"), (4, None), (5, "")]


@pytest.mark.parametrize("options", ["(FORMAT csv)", "(FORMAT csv, HEADER)", "(HEADER)"])
def test_rows_that_look_like_blank_lines_or_the_end_marker_are_kept(db, options):
    values = ["", " ", "\\.", "\\. ", "z", None]
    create(db, "s STRING")
    with db.cursor().copy("COPY t FROM STDIN") as copy:
        for value in values:
            copy.write_row([value])
    assert copy_in(db, copy_out(db, "t", options), options) == len(values)
    assert loaded(db) == [(value,) for value in values for _ in range(2)]


def test_a_row_may_be_cut_anywhere_between_messages(db):
    create(db, PEOPLE)
    with db.cursor().copy("COPY t FROM STDIN CSV") as copy:
        for byte in '1,"😀\r\n""x"""\r\n2,é'.encode():
            copy.write(bytes([byte]))
    assert loaded(db) == [(1, '😀\r\n"x"'), (2, "é")]


def test_columns_that_are_not_listed_take_their_defaults(db):
    create(db, 'id INT, "Full Name" STRING, tier INT DEFAULT 3', "WITH ('format-version' = '3')")
    copy_in(db, "Ada\t1\n", target='t ("Full Name", id)')
    assert loaded(db) == [(1, "Ada", 3)]
    assert copy_out(db, 't (tier, "Full Name")') == b"3\tAda\n"


@pytest.mark.parametrize("header", ["a,b", ","])
def test_a_header_of_other_names_is_passed_over(db, header):
    create(db, PEOPLE)
    copy_in(db, f"{header}\n1,Ada\n", "CSV HEADER")
    assert loaded(db) == [(1, "Ada")]


@pytest.mark.parametrize(
    "data, options, sqlstate, parts",
    [
        ('1,"a\nb"\nx,c\n', "CSV", "22P02", ["line 3", '"id"', '"x"']),
        ("id,name\n1,a\n99999999999,b\n", "CSV HEADER", "22003", ["line 3", '"id"', "99999999999"]),
        ("1\ta\n\\N\tb\n", "", "23502", ["line 2", '"id"']),
        ("1,a\n2\n", "CSV", "22P04", ["line 2", '"name"']),
        ("1,a\n2,b,c\n", "CSV", "22P04", ["line 2", "field 3"]),
        ('1,a\n2,"b\n3,c\n', "CSV", "22P04", ["line 2", "quote"]),
        ("1,a\n2,b\r3,c\n", "CSV", "22P04", ["line 2", "carriage return"]),
        ("1\ta\n\\.\n2\tb\n", "", "22P04", ["line 3", "\\."]),
        (b"1,a\n2,\xe9\n", "CSV", "22021", ["line 2", "ENCODING"]),
        ("a,b\n1,a\n", "(FORMAT csv, HEADER match)", "22P04", ["header", "id, name"]),
        ('{"id": 1}\n{"id": 1.5}', "(FORMAT json)", "22P02", ["line 2", '"id"', "1.5"]),
        ('{"id": 1}\n{"id": 2, "age": 3}', "(FORMAT json)", "22P04", ["line 2", '"age"']),
        (b"1,a\n", "BINARY", "22P04", ["signature"]),
    ],
)
def test_bad_input_is_named_by_line_and_column_and_commits_nothing(db, data, options, sqlstate, parts):
    create(db, "id INT NOT NULL, name STRING")
    message = refused_copy(db, data, options, sqlstate)
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    "kind, value",
    [
        ("DECIMAL(4, 2)", "100"),
        ("DECIMAL(4, 2)", "-"),
        ("DOUBLE", "1,5"),
        ("DOUBLE", "1e400"),
        ("DATE", "01/02/2024"),
        ("DATE", "2023-02-29"),
        ("TIME", "930"),
        ("STRUCT<a: INT>", '{"b": 1}'),
    ],
)
def test_a_value_that_its_column_cannot_hold_is_refused(db, kind, value):
    create(db, f"v {kind}")
    with pytest.raises(psycopg.DataError, match='line 2: column "v"'):
        copy_in(db, f"\\N\n{value}\n")
    assert loaded(db) == []


def test_bytes_of_the_wrong_length_for_a_fixed_column_are_refused(db):
    create(db, "v FIXED(3)")
    assert 'column "v" is fixed(3)' in refused_copy(db, "abc\nab\n", "", "22P02")


@pytest.mark.parametrize(
    "row, part",
    [
        (struct.pack("!hii", 1, 4, 7), "1 values for 2 columns"),
        (struct.pack("!hiqi", 2, 8, 7, -1), '"id"'),
        (struct.pack("!hiii", 2, 4, 7, 5) + b"ab", "ends"),
    ],
    ids=["width", "type", "cut"],
)
def test_a_bad_binary_row_is_named(db, row, part):
    create(db, PEOPLE)
    start = b"PGCOPY\n\xff\r\n\0" + bytes(8) + struct.pack("!hiii", 2, 4, 1, -1)
    with pytest.raises(psycopg.DataError, match=f"row 2.*{part}|{part}.*row 2"):
        copy_in(db, start + row, "BINARY")
    assert loaded(db) == []


def test_a_bad_value_after_megabytes_leaves_no_files_and_a_usable_connection(db, module_server):
    create(db, PEOPLE)
    before, good = warehouse_files(module_server), f'1,"{"x" * 100}\n"\n' * 20_000
    assert "line 40001:" in refused_copy(db, f"{good}x,y\n{good}", "CSV", "22P02")
    wait_until(lambda: warehouse_files(module_server) <= before, "the files are removed")
    assert copy_in(db, good, "CSV") == 20_000
    assert scalar(db, "SELECT count(*) FROM t.snapshots") == 1


def test_a_copy_that_the_client_gives_up_commits_nothing(db):
    create(db, PEOPLE)
    with pytest.raises(KeyError), db.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write("1\tAda\n\\.\n")
        raise KeyError
    assert loaded(db) == []


def test_a_copy_whose_client_vanishes_commits_nothing(db, module_server):
    create(db, PEOPLE)
    running = "SELECT count(*) FROM system.queries WHERE state = 'running' AND query LIKE 'COPY%'"
    with Wire(module_server.pg_port) as wire:
        wire.start_query("COPY t FROM STDIN")
        assert wire.receive() == "G"
        wire.send("d", b"1\tAda\n")
        wait_until(lambda: scalar(db, running) == 1, "the COPY runs")
    wait_until(lambda: scalar(db, running) == 0, "the COPY ends")
    assert loaded(db) == []


@pytest.mark.parametrize("data, replies", [(b"1\ta\n", ["C COPY 1", "Z I"]), (b"x\ta\n", ["E 22P02", "Z I"])])
def test_copy_in_the_extended_protocol_ends_with_one_ready_message(db, module_server, data, replies):
    create(db, PEOPLE)
    with Wire(module_server.pg_port) as wire:
        wire.parse("COPY t FROM STDIN")
        wire.bind()
        wire.execute()
        wire.send("S")
        assert [wire.receive() for _ in range(3)] == ["1", "2", "G"]
        wire.send("d", data)
        wire.send("c")
        assert wire.sync() == replies
        assert wire.query("SELECT 7") == ["T", "D 7", "C SELECT 1", "Z I"]


def test_copy_belongs_to_its_transaction(db, module_server):
    create(db, PEOPLE)
    with module_server.connect(autocommit=False) as writer:
        copy_in(writer, "1\tlost\n")
        writer.rollback()
        copy_in(writer, "2\tkept\n")
        assert (copy_out(writer, "t"), loaded(db)) == (b"2\tkept\n", [])
    assert loaded(db) == [(2, "kept")]


def test_copy_into_an_upsert_table_keeps_the_last_row_of_each_key(db):
    create(db, "id INT, turn INT, PRIMARY KEY (id)", "WITH ('write.upsert.enabled' = 'true')")
    copy_in(db, "0\t-1\n5\t-1\n")
    copy_in(db, "".join(f"{turn % 2}\t{turn}\n" for turn in range(20_000)))
    assert loaded(db) == [(0, 19_998), (1, 19_999), (5, -1)]


def test_a_query_that_fails_ends_the_stream_with_its_error(db):
    with pytest.raises(psycopg.errors.DivisionByZero):
        copy_out(db, "(SELECT 1 / (id - 9000) FROM range(10000))")
    assert copy_out(db, "(SELECT 1 AS n WHERE false)", "CSV HEADER") == b"n\n"


@pytest.mark.parametrize(
    "statement, part",
    [
        ("FROM STDIN (FORMAT xml)", "xml"),
        ("FROM STDIN (FORMAT parquet)", "files only"),
        ("FROM STDIN (FORMAT csv, FORCE_NULL (name))", "FORCE_NULL"),
        ("FROM STDIN (ON_ERROR ignore)", "on_error"),
        ("FROM STDIN WHERE id > 1", "WHERE"),
        ("FROM STDIN (DELIMITER '||')", "one ASCII character"),
        ("FROM PROGRAM 'true'", "PROGRAM"),
        ("TO STDOUT (ENCODING 'latin1')", "encoding"),
        ("TO STDOUT (DELIMITER 'n')", "delimiter"),
        ("TO STDOUT (FORMAT csv, NULL 'a,b')", "delimiter"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(db, statement, part):
    db.execute(f"CREATE TABLE IF NOT EXISTS people ({PEOPLE})")
    with pytest.raises(psycopg.Error, match=part), db.cursor().copy(f"COPY people {statement}"):
        pass


@needs_psql
def test_psql_copies_files_and_the_rows_in_a_script(db, module_server, tmp_path):
    create(db, PEOPLE)
    (tmp_path / "in.csv").write_bytes(b'\xef\xbb\xbfid,name\r\n1,"Lovelace, Ada"\r\n')
    (tmp_path / "bad.csv").write_text("4,a\nfive,b\n")
    script = [
        f"\\copy t from '{tmp_path}/in.csv' csv header",
        "COPY t (id, name) FROM stdin;\n2\t\\N\n\\.",
        'COPY t FROM stdin CSV;\n3,""\n\\.',
        f"\\copy t from '{tmp_path}/bad.csv' csv",
        f"\\copy (SELECT * FROM t ORDER BY id) to '{tmp_path}/out.csv' with (format csv, header)",
    ]
    done = psql(module_server, "\n".join(script))
    assert done.stdout.splitlines() == ["COPY 1", "COPY 1", "COPY 1", "COPY 3"]
    assert 'line 2: column "id"' in done.stderr
    assert (tmp_path / "out.csv").read_text() == 'id,name\n1,"Lovelace, Ada"\n2,\n3,""\n'


@pytest.mark.parametrize(
    "text",
    [
        "Ada,1.5\n",
        "Ada;1.5",
        "full_name,score\nAda,1.5\n",
        "SCORE|Full Name\r1.5|Ada\r",
        "sep=;\r\nfull_name;score;;\r\nAda; 1.5 ;;\r\n",
    ],
)
def test_a_files_header_and_delimiter_are_found(db, tmp_path, text):
    create(db, "full_name STRING, score DOUBLE")
    (tmp_path / "a.csv").write_text(text)
    db.execute(f"COPY t FROM '{tmp_path}/a.csv'")
    assert loaded(db) == [("Ada", 1.5)]


def test_titles_and_empty_rows_at_the_end_are_passed_over_with_a_notice(db, notices, tmp_path):
    create(db, PEOPLE)
    notices.clear()
    (tmp_path / "a.csv").write_text('Staff,\n\nid,name\n1,Ada\n,""\n,\n')
    db.execute(f"COPY t FROM '{tmp_path}/a.csv'")
    assert loaded(db) == [(1, "Ada"), (None, "")]
    title, empty = notices
    assert "1 line(s) above the header" in title and "1 row(s) with no values" in empty


def test_an_empty_row_among_others_needs_an_option(db, tmp_path):
    create(db, PEOPLE)
    (tmp_path / "a.csv").write_text("id,name\n,\n1,Ada\n")
    copy = f"COPY t FROM '{tmp_path}/a.csv'"
    assert "line 2 has no values; say with KEEP_EMPTY_ROWS" in refusal(db, copy, "22P04")
    db.execute(f"{copy} (KEEP_EMPTY_ROWS false)")
    assert loaded(db) == [(1, "Ada")]
    db.execute(f"{copy} (KEEP_EMPTY_ROWS)")
    assert loaded(db) == [(1, "Ada"), (1, "Ada"), (None, None)]


@pytest.mark.parametrize(
    "text, part",
    [
        ("name,town\nAda,London\n", "HEADER"),
        ("Ada;1,5\nBob;2,5\n", "DELIMITER"),
        ("Ada,London\nname,city\nBob,Paris\n", "SKIP"),
        ("name,city,age\nAda,London,36\n", '"age"'),
    ],
)
def test_a_file_whose_layout_is_in_doubt_is_refused(db, tmp_path, text, part):
    create(db, "name STRING, city STRING")
    (tmp_path / "a.csv").write_text(text)
    assert part in refusal(db, f"COPY t FROM '{tmp_path}/a.csv'", "22P04")


def test_options_give_the_spelling_of_text_numbers_and_dates(db, tmp_path):
    create(db, "name STRING, price DECIMAL(8, 2), day DATE, moment TIMESTAMP")
    (tmp_path / "a.csv").write_text("Müller €;1.234,50;01/02/2024;01/02/2024 9:05\n", "cp1252")
    options = "ENCODING 'WIN1252', DECIMAL_SEPARATOR ',', THOUSANDS '.', DATEFORMAT '%d/%m/%Y'"
    db.execute(f"COPY t FROM '{tmp_path}/a.csv' ({options})")
    assert loaded(db) == [("Müller €", Decimal("1234.50"), date(2024, 2, 1), datetime(2024, 2, 1, 9, 5))]


def test_the_files_of_a_pattern_load_together_or_not_at_all(db, tmp_path):
    create(db, PEOPLE)
    (tmp_path / "a.csv").write_text("id,name\n1,Ada\n")
    (tmp_path / "b.csv").write_text("name,id\nBob,two\n")
    assert "b.csv: line 2" in refusal(db, f"COPY t FROM '{tmp_path}/*.csv'", "22P02")
    (tmp_path / "b.csv").write_text("name,id\nBob,2\n")
    db.execute(f"COPY t FROM '{tmp_path}/*.csv'")
    assert loaded(db) == [(1, "Ada"), (2, "Bob")]


@pytest.mark.parametrize("name", ['a""b', 'a\\", 2 AS "b'])
def test_quotes_within_a_name_stay_part_of_it(db, tmp_path, name):
    spelled = '"' + name.replace('"', '""') + '"'
    db.execute(f"CREATE TABLE {spelled} AS SELECT 1 AS {spelled}")
    db.execute(f"COPY {spelled} ({spelled}) TO '{tmp_path}/a.parquet'")
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == {name: [1]}
    db.execute(f"COPY {spelled} FROM '{tmp_path}/a.parquet'")
    assert rows(db, f"SELECT * FROM {spelled}") == [(1,), (1,)]
    first = scalar(db, f"SELECT snapshot_id FROM {spelled}.snapshots WHERE parent_id IS NULL")
    with db.transaction():
        db.execute(f"DECLARE c CURSOR FOR SUBSCRIBE {spelled} FROM VERSION {first}")
        assert db.execute("FETCH 1 FROM c").description[0].name == name
    db.execute(f"DROP TABLE {spelled}")


def test_parquet_loads_by_name(db, tmp_path):
    create(db, f"{PEOPLE}, tier INT")
    pq.write_table(pa.table({"NAME": ["Ada"], "age": [36], "id": [1]}), tmp_path / "a.parquet")
    assert '"age"' in refusal(db, f"COPY t FROM '{tmp_path}/a.parquet'", "42703")
    db.execute(f"COPY t (id, name) FROM '{tmp_path}/a.parquet'")
    assert loaded(db) == [(1, "Ada", None)]


def test_other_programs_read_the_files_that_copy_writes(db, tmp_path):
    for name in ["a.csv.gz", "a.json", "a.parquet"]:
        db.execute(f"COPY (SELECT id, 'é,' AS s FROM range(9000) ORDER BY id) TO '{tmp_path / name}'")
    expected = [{"id": at, "s": "é,"} for at in range(9000)]
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == expected
    assert [json.loads(line) for line in (tmp_path / "a.json").read_text().splitlines()] == expected
    with gzip.open(tmp_path / "a.csv.gz", "rt") as text:
        assert [row | {"id": int(row["id"])} for row in csv.DictReader(text)] == expected


def test_a_file_is_replaced_only_by_a_whole_one(db, tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("old")
    refusal(db, f"COPY (SELECT 1 / (id - 9000) FROM range(10000)) TO '{file}'", "22012")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")
    db.execute(f"COPY (SELECT 1 AS n) TO '{file}'")
    assert column(db, f"SELECT n FROM read_csv('{file}')") == [1]


def test_copy_does_not_write_into_the_data_folder(db, module_server, tmp_path):
    (tmp_path / "link").symlink_to(module_server.data_dir)
    for folder in [module_server.data_dir, tmp_path / "link", tmp_path / "link" / "new"]:
        assert "data folder" in refusal(db, f"COPY (SELECT 1) TO '{folder}/a.csv'", "42501")
    assert not list(module_server.data_dir.rglob("a.csv"))


@pytest.mark.parametrize("remote", [False, True], ids=["in_process", "url"])
def test_tarn_sql_prints_a_copy_and_refuses_to_feed_one(module_server, tmp_path, remote):
    target = ["--url", module_server.pg_url] if remote else []
    script = "COPY (SELECT 'a,b' AS s) TO STDOUT CSV HEADER; CREATE TABLE fed (n INT); COPY fed FROM STDIN"
    status, out, error = tarn(tmp_path, "sql", *target, "--format", "csv", "-c", script)
    assert (status, out) == (1, 's\n"a,b"\n')
    assert "psql" in error


def test_tarn_sql_shows_at_a_terminal_how_long_a_statement_has_run(module_server, tmp_path):
    with shell(tmp_path, "--url", module_server.pg_url) as terminal:
        terminal.type("SELECT count(*) FROM range(1000000000000000) WHERE id % 7 = 8;\r")
        terminal.expect("running for 2 s\r")
        terminal.type(CTRL_C)
        terminal.expect("\x1b[K", "57014", PROMPT)
